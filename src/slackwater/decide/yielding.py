"""When borrowers leave a card's compute to its owner, and when one has waited for long enough to leave."""

import math
from collections.abc import Mapping, Set
from dataclasses import dataclass

from slackwater.api.config import TakeBackSettings
from slackwater.api.ledger import RunOrder, RunReport, RunState
from slackwater.api.quantities import parse_duration
from slackwater.api.reasons import Reason

# Longer than the gaps in an owner's burst, so that a job's status changes a few times a minute at most.
QUIET_SECONDS = 10
# Once it is busy, an owner is so until it falls below this part of the threshold.
_STILL_BUSY = 0.75
# Where only the card's figure is known, the borrowers are paused this often, to see whose load it is.
PROBE_SECONDS = 30
# A card is reported as busy, or as quiet again, after this long.
_SETTLE_SECONDS = 60


@dataclass(frozen=True, slots=True)
class Load:
    """The percent of the last second or so in which kernels ran."""

    card: int
    # None if the driver does not tell whose they were.
    by_pid: Mapping[int, int] | None

    def of(self, pids: Set[int]) -> int | None:
        if self.by_pid is None:
            return None
        return min(100, sum(percent for pid, percent in self.by_pid.items() if pid in pids))


@dataclass(frozen=True, slots=True)
class Bounds:
    least: int
    most: int


def owner_load(load: Load | None, borrower_pids: Set[int], *, is_alone: bool) -> Bounds:
    """All load but the borrowers' is the owner's. `is_alone` says that no borrower could compute."""
    if load is None:  # Or a card that never tells would be of no use to its borrowers.
        return Bounds(0, 0)
    known = load.of(load.by_pid.keys() - borrower_pids) if load.by_pid is not None else None
    return Bounds(load.card if is_alone else 0, load.card) if known is None else Bounds(known, known)


@dataclass(frozen=True, slots=True)
class Contention:
    """One owner's demand for its card's compute. Times are from a monotonic clock."""

    is_busy: bool = False
    last_busy: float = -math.inf
    changed: float = -math.inf
    # Since when the card has been busy with work that may be the owner's.
    in_doubt_since: float | None = None
    must_yield: bool = False
    # What `is_busy` has last been for some time. Such a card gets no new loan.
    is_busy_for_long: bool = False

    def after(self, owner: Bounds, settings: TakeBackSettings, now: float) -> "Contention":
        if settings.gpu_busy_percent == 100:
            return Contention()
        limit = settings.gpu_busy_percent * (_STILL_BUSY if self.is_busy else 1)
        last_busy = now if owner.least > limit else self.last_busy
        is_busy = now - last_busy < QUIET_SECONDS
        changed = self.changed if is_busy == self.is_busy else now
        doubt = None
        if owner.most > limit and not is_busy:
            doubt = now if self.in_doubt_since is None else self.in_doubt_since
        is_probing = doubt is not None and now - doubt >= PROBE_SECONDS
        # Before any job is saved for it, which would otherwise be put back onto the same card.
        is_settled = now - changed >= min(_SETTLE_SECONDS, parse_duration(settings.gpu_save_after) / 2)
        for_long = is_busy if is_settled else self.is_busy_for_long
        return Contention(is_busy, last_busy, changed, doubt, is_busy or is_probing, for_long)


def inherited(now: float) -> Contention:
    """For an agent that finds borrowers yielding, and has not yet seen their owner go quiet."""
    return Contention(is_busy=True, last_busy=now, changed=now, must_yield=True, is_busy_for_long=True)


def has_to_run(order: RunOrder, report: RunReport, *, is_deleted: bool) -> bool:
    """A program that saves or ends by itself needs its CUDA calls for that."""
    return not order.transparent and (is_deleted or report.state == RunState.STOPPING)


def waited_too_long(
    order: RunOrder, report: RunReport, settings: TakeBackSettings, now: float
) -> Reason | None:
    """Why a job that is off its card, or locked on it, has to give up its pod."""
    is_held = report.gpu_yielding or (report.reason is not None and report.gpu_parked)
    if not (is_held and report.parked_since) or report.gpu_moving or report.state != RunState.RUNNING:
        return None
    since, patience = report.parked_since.timestamp(), parse_duration(settings.gpu_save_after)
    if not order.keeps_progress and report.started_at:  # Starting again is worth it once waiting costs more.
        patience = max(patience, since - report.started_at.timestamp() - report.parked_seconds)
    # The stored time was rounded down.
    return report.reason or Reason.OWNER_NEEDS_GPU_COMPUTE if now - since >= patience + 1 else None
