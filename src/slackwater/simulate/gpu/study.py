"""Replays every card of a trace, and scores it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from slackwater.api.names import Resource
from slackwater.api.quantities import GIB, MIB, describe_amount
from slackwater.simulate.files.text import show
from slackwater.simulate.gpu.replay import offers
from slackwater.simulate.gpu.scores import Tally, following, standing, tally
from slackwater.simulate.render.figures import moment, number
from slackwater.simulate.scores import typical_step
from slackwater.simulate.trace import CardUse, Floats, GpuTrace, InputError


@dataclass(frozen=True)
class Outcome:
    card: CardUse
    # Under the chosen strategy.
    offer: Floats
    # By strategy, and for the baseline.
    following: Mapping[str, Tally]
    standing: Mapping[str, Tally]


@dataclass(frozen=True)
class Study:
    size: int
    strategy: str
    step: float | None
    outcomes: Sequence[Outcome]


def study(trace: GpuTrace, size: int, strategy: str, progress: Callable[[str, int, int], None]) -> Study:
    _check_fit(trace, size)
    step = typical_step(trace.cards)
    outcomes: list[Outcome] = []
    for card in trace.cards:
        progress("replaying", len(outcomes), len(trace.cards))
        outcomes.append(_outcome(card, size, strategy, step or 0))
    return Study(size, strategy, step, outcomes)


def _outcome(card: CardUse, size: int, strategy: str, step: float) -> Outcome:
    by_rule = offers(card, size, step)
    return Outcome(
        card,
        by_rule[strategy],
        following={rule: tally(card, following(card, each), size, step) for rule, each in by_rule.items()},
        standing={
            rule: tally(card, standing(card, each, size), size, step) for rule, each in by_rule.items()
        },
    )


def _check_fit(trace: GpuTrace, size: int) -> None:
    fullest = max(trace.cards, key=lambda card: card.used.max())
    most = fullest.used.max()
    if most > size:
        raise InputError(
            f"{show(fullest.name)} uses {number(most / GIB, 4)} GiB at "
            f"{moment(fullest.time[fullest.used.argmax()])}, and a card has "
            f"{describe_amount(Resource.MEMORY, size)}; give the cards' size with --card-memory"
        )
    # nvidia-smi and DCGM count in MiB, and no CUDA context is as small as this.
    if 0 < most < MIB:
        raise InputError(
            f"the highest gpu_memory_used is {most:,.10g}, which is too little to be bytes; "
            "put the unit into the header, as in gpu_memory_used_mib"
        )
