"""Which card the trial of the driver may use without getting in anybody's way."""

from collections.abc import Mapping
from dataclasses import dataclass

from slackwater.api.quantities import GIB, MIB

# The trial takes a CUDA context, which is well under 1 GiB.
_LEAST_FREE = 3 * GIB
_LEAST_FREE_SHARE = 0.25
_STEADY_WITHIN = 256 * MIB


@dataclass(frozen=True, slots=True)
class Candidate:
    usable: int
    free: int
    free_before: int | None  # at the last look
    shareable: bool
    taken: bool  # a pod has it, or some process is on it
    lends: bool


def has_ample_room(free: int, usable: int) -> bool:
    return free >= max(_LEAST_FREE, usable * _LEAST_FREE_SHARE)


def obstacle(card: Candidate) -> str | None:
    if not card.shareable:
        return "under MIG, MPS or an exclusive compute mode"
    if card.taken and not card.lends:
        return "in use by a pod that lends no GPU memory"
    if not has_ample_room(card.free, card.usable):
        return "too full"
    if not card.taken:
        return None
    # An owner that is loading a model may want all of the card, or be sizing itself from what is free.
    if card.free_before is None or abs(card.free - card.free_before) > _STEADY_WITHIN:
        return "not yet seen in steady use"
    return None


def card_for_trial(cards: Mapping[str, Candidate]) -> str | None:
    fit = (uuid for uuid, card in cards.items() if not obstacle(card))
    return min(fit, key=lambda uuid: (cards[uuid].taken, -cards[uuid].free), default=None)
