"""Which of an owner's stalled calls may go on, and what the others need of the card."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto

from slackwater.api.quantities import GIB, MIB
from slackwater.decide.cards import Card, Demand, Tenant

# Kept free beside a restore, since the driver rounds both the restore and the allocation up.
_CUSHION = 256 * MIB
# More than a context, or code, usually takes.
_AMPLE = 2 * GIB
# A killed process takes a while to give its memory back, so it is killed this much before `maxStall`.
_KILL_SHARE, _LONGEST_KILL_SECONDS = 0.25, 5


class Answer(Enum):
    ROOM_MADE = auto()
    NO_MORE = auto()


@dataclass(frozen=True, slots=True)
class Stall:
    """One call of the owner, from its first request until it has returned."""

    size: int | None
    # 0 for a call that has not been tried, because a borrower is being restored.
    failures: int
    # Seconds until those in its way have to be killed.
    patience: float
    # What was free, and what borrowers held, when it last asked.
    free_then: int
    held_then: int
    answered: bool = False

    @property
    def need(self) -> int | None:
        """A call that fails again although its size is free needs more than it says."""
        return None if self.size and self.failures > 1 and self.size <= self.free_then else self.size


def kill_margin(max_stall: float) -> float:
    return min(max_stall * _KILL_SHARE, _LONGEST_KILL_SECONDS)


def held_by(card: Card, tenants: Sequence[Tenant]) -> int:
    return card.draining + sum(tenant.used for tenant in tenants)


def weigh(
    card: Card, tenants: Sequence[Tenant], stalls: Sequence[Stall]
) -> tuple[list[Answer | None], Demand]:
    """`stalls` come oldest first. None means no answer yet, or none again."""
    held, restores = held_by(card, tenants), [tenant for tenant in tenants if tenant.returning]
    # Beside a restore, the other borrowers' unfilled loans are not free either: they may be filled first.
    is_unfinished = any(tenant.may_take for tenant in restores)
    spoken_for = sum(tenant.may_take for tenant in tenants) if is_unfinished else 0
    cushion = _CUSHION if restores else 0
    # What was granted may have been taken already. So it holds restores back, but takes nobody back.
    granted = sum(math.inf if stall.size is None else stall.size for stall in stalls if stall.answered)
    room = card.free - (spoken_for + cushion + granted if restores else 0)
    likely_room = card.free - spoken_for - cushion - sum(s.size or _AMPLE for s in stalls if s.answered)
    answers: list[Answer | None] = []
    size, step, patience, behind_restores = 0, False, math.inf, False

    for stall in stalls:
        answer, need = None, stall.need
        if stall.answered:
            pass
        elif need is None and not restores and (not stall.failures or held < stall.held_then):
            answer = Answer.ROOM_MADE
        elif need is None and not restores and not held:
            answer = Answer.NO_MORE
        elif need is None and not stall.failures and stall.patience <= 0 and likely_room >= _AMPLE:
            # It can wait no longer, and at worst it does to the restore what a kill would.
            answer, room = Answer.ROOM_MADE, -math.inf
        elif need is None:
            behind_restores |= bool(restores) and stall.patience <= 0
            step, patience = step or bool(stall.failures), min(patience, stall.patience)
        elif need <= room:
            answer, room = Answer.ROOM_MADE, room - need
        elif need > card.free + held and not is_unfinished:
            answer = Answer.NO_MORE
        elif size + need <= card.free + held:
            size, patience = size + need, min(patience, stall.patience)
        likely_room -= (need or _AMPLE) if answer == Answer.ROOM_MADE else 0
        answers.append(answer)
    # Nothing moves back until a call that has failed has got its memory.
    promised = sum(math.inf if stall.failures or stall.size is None else stall.size for stall in stalls)
    return answers, Demand(size and size + cushion, step, patience, promised, behind_restores)
