"""On one card: how much may be lent, and which borrowers are suspended or may come back."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from slackwater.api.images import GpuKind
from slackwater.api.ledger import CardReport, Loan
from slackwater.api.quantities import GIB
from slackwater.api.reasons import Reason
from slackwater.decide.gpu_forecast import Reserve

# A CUDA context takes hundreds of MiB that its program never sees, so a loan is not held to the byte.
_CONTEXT_ALLOWANCE = GIB
# How long a move's rate counts, and of how many jobs it takes to judge one that has not been moved.
_MEASURED_SECONDS, _SEVERAL_JOBS = 1800, 3


@dataclass(frozen=True, slots=True)
class Card:
    """In bytes. `usable` is the card's memory less the driver's reserve."""

    usable: int
    free: int
    reserve: Reserve
    # Still held by borrowers' processes that have ended.
    draining: int = 0
    # Every borrower has to leave, whatever room there is.
    vacate: bool = False


@dataclass(frozen=True, slots=True)
class Tenant:
    """A borrower on the card."""

    pod_uid: str
    loan: int
    used: int
    # While it is suspended, what it needs to come back.
    parked: int | None = None
    # It is on its way off the card, because it has been taken back or killed.
    leaving: bool = False
    # Its state is on its way back, or off for a checkpoint. It cannot be hurried.
    in_transit: bool = False
    returning: bool = False
    # It has not been taken back. If it is parked, that is for a checkpoint or after a restore.
    keeps_room: bool = False
    # It can leave the card only by ending.
    must_end: bool = False
    # How long it is expected to take until it is off the card; 0 if nothing is known.
    seconds: float = 0

    @property
    def is_present(self) -> bool:
        return not self.leaving and (self.parked is None or self.in_transit or self.keeps_room)

    @property
    def is_paused(self) -> bool:
        return self.parked is not None and self.keeps_room and not self.in_transit

    @property
    def claim(self) -> int:
        return max(self.loan, self.used, self.parked or 0)

    @property
    def may_take(self) -> int:
        """Even when taken back: until it is locked, and if it had no GPU state to lock it by."""
        is_off = self.parked and not (self.used or self.in_transit or self.leaving)
        return 0 if is_off else self.claim - self.used

    @property
    def exceeds_loan(self) -> bool:
        return self.used > self.loan + _CONTEXT_ALLOWANCE


@dataclass(frozen=True, slots=True)
class Demand:
    """What the owner's stalled calls add up to."""

    size: int = 0
    # Some call needs more than is free, and it is not known how much.
    step: bool = False
    # Seconds until those in the way have to be killed.
    patience: float = math.inf
    # What no restore may count on, since these calls may yet take it.
    promised: float = 0
    # Some call of unknown size can neither go on beside a restore, nor wait any longer.
    behind_restores: bool = False


NO_DEMAND = Demand()


@dataclass(frozen=True, slots=True)
class Moves:
    suspend: tuple[str, ...] = ()
    resume: tuple[str, ...] = ()
    # Those whose memory the owner is waiting for, whether or not they can be moved yet.
    in_the_way: tuple[str, ...] = ()
    # Those of them that will not be gone in time.
    kill: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Measurement:
    """Of one move off a card, or onto it. `at` is from a monotonic clock."""

    pod_uid: str
    size: int
    seconds: float
    at: float


def card_report(
    reserve: Reserve,
    owner_container_id: str,
    kind: GpuKind | None,
    *,
    shareable: bool,
    warm: bool,
    unguarded: bool = False,
    tested: bool = True,
) -> CardReport:
    if not shareable:
        reason = Reason.CARD_NOT_SHAREABLE
    elif unguarded:
        reason = Reason.UNGUARDED
    elif not tested:
        reason = Reason.DRIVER_UNTESTED
    elif not warm:
        reason = Reason.WARMING_UP
    else:
        reason = Reason.LENDING if reserve.lendable else Reason.NO_SLACK
    return CardReport(
        owner_container_id=owner_container_id,
        peak=reserve.peak,
        lendable=reserve.lendable if reason == Reason.LENDING else 0,
        reason=reason,
        kind=kind,
    )


def loan_stands(loan: Loan, reports: Mapping[str, CardReport]) -> bool:
    report = reports.get(loan.card)
    return (
        report is not None
        and report.owner_container_id == loan.owner_container_id
        and report.reason not in (Reason.CARD_NOT_SHAREABLE, Reason.UNGUARDED)
    )


def moves_on(card: Card, tenants: Sequence[Tenant], demand: Demand = NO_DEMAND) -> Moves:
    """`tenants` come oldest first. A loan counts in full even while unused: it may be filled at once."""
    present = sorted((tenant for tenant in reversed(tenants) if tenant.is_present), key=_cost)
    # A suspended job can start another CUDA process, and a suspension can have been cut short.
    awaited = [tenant for tenant in tenants if tenant.leaving or (tenant.used and not tenant.is_present)]
    unfilled = sum(tenant.claim - tenant.used for tenant in present)
    spare = card.free - unfilled - card.reserve.headroom - demand.size
    coming_free = card.draining + sum(tenant.used for tenant in awaited)

    awaited += present if card.vacate else _gentlest(present, -spare - coming_free, demand.patience)
    if demand.step and not card.draining and not any(tenant.used for tenant in awaited):
        awaited += _gentlest([tenant for tenant in present if tenant.used], 1, demand.patience)
    if demand.behind_restores and demand.patience <= 0:
        stuck = tuple(tenant.pod_uid for tenant in tenants if tenant.returning)
        return Moves(in_the_way=stuck, kill=stuck)
    if awaited or card.vacate or demand.step:
        return Moves(
            suspend=tuple(tenant.pod_uid for tenant in awaited if not (tenant.leaving or tenant.in_transit)),
            in_the_way=tuple(tenant.pod_uid for tenant in awaited if tenant.used),
            kill=tuple(tenant.pod_uid for tenant in _too_late(card, awaited, tenants, demand)),
        )
    spare -= sum(tenant.may_take for tenant in tenants if not tenant.is_present)
    # Those that cannot come back from a checkpoint are suspended, so that they show and wait as such.
    paused = [tenant for tenant in present if tenant.is_paused]
    if crowded_out := _fewest(paused, -spare - card.draining, _claim):
        return Moves(suspend=tuple(tenant.pod_uid for tenant in crowded_out))
    return Moves(resume=_may_resume(card, tenants, spare - demand.promised))


def expected_seconds(measured: Iterable[Measurement], pod_uid: str, size: int, now: float) -> float:
    """It errs low, since a borrower is killed on its word. One slow job says nothing about another.

    A move has a fixed cost too, so a much smaller one says nothing either.
    """
    like = [each for each in measured if 2 * each.size >= size > 0 and now - each.at < _MEASURED_SECONDS]
    jobs = {each.pod_uid for each in like}
    if pod_uid not in jobs and len(jobs) < _SEVERAL_JOBS:
        return 0
    return min(each.seconds * size / each.size for each in like)


def _cost(tenant: Tenant) -> tuple[bool, bool, bool, int]:
    """Those that are off the card or going anyway, then those above their loan, then the least to copy."""
    is_going = tenant.is_paused or (tenant.in_transit and not tenant.returning)
    return tenant.returning, not is_going, tenant.used <= tenant.loan, tenant.used


def _gentlest(cheapest_first: Sequence[Tenant], shortfall: int, patience: float) -> list[Tenant]:
    """A job is ended only for the room that suspensions cannot make."""
    ended = [tenant for tenant in cheapest_first if tenant.must_end or tenant.seconds > max(0, patience)]
    kept = [tenant for tenant in cheapest_first if tenant not in ended]
    chosen = _fewest(ended, shortfall - sum(map(_claim, kept)), _claim)
    return chosen + _fewest(kept, shortfall - sum(map(_claim, chosen)), _claim)


def _fewest(cheapest_first: Sequence[Tenant], shortfall: int, frees: Callable[[Tenant], int]) -> list[Tenant]:
    """Of the smallest sets that will do, the one with the cheapest members. All, if none will."""

    def needed(among: Sequence[Tenant], amount: int) -> float:
        for count, size in enumerate(sorted(map(frees, among), reverse=True)):
            if amount <= 0:
                return count
            amount -= size
        return len(among) if amount <= 0 else math.inf

    chosen: list[Tenant] = []
    count = needed(cheapest_first, shortfall)
    for index, tenant in enumerate(cheapest_first):
        if len(chosen) + 1 + needed(cheapest_first[index + 1 :], shortfall - frees(tenant)) <= count:
            chosen.append(tenant)
            shortfall -= frees(tenant)
    return chosen


def _claim(tenant: Tenant) -> int:
    return tenant.claim


def _too_late(
    card: Card, awaited: Sequence[Tenant], tenants: Sequence[Tenant], demand: Demand
) -> list[Tenant]:
    """Only as many as the stalled calls need. An owner is not kept waiting for a checkpoint that is lost."""

    def blocks(tenant: Tenant) -> int:
        return tenant.claim if tenant.returning else tenant.used

    late = sorted((each for each in awaited if each.seconds >= demand.patience and blocks(each)), key=_cost)
    in_time = card.draining + sum(blocks(tenant) for tenant in awaited if tenant not in late)
    free = card.free - sum(tenant.claim - tenant.used for tenant in tenants if tenant.returning)
    shortfall = demand.size - free - in_time if demand.size else 0
    return _fewest(late, max(shortfall, int(demand.step and not in_time)), blocks)


def _may_resume(card: Card, tenants: Sequence[Tenant], spare: float) -> tuple[str, ...]:
    """A restore into too little memory is fatal, so both the forecast and the card itself must have room."""
    unlent = card.reserve.lendable - sum(tenant.claim for tenant in tenants if tenant.is_present)
    absent = [tenant for tenant in tenants if not tenant.is_present]
    resume = [tenant.pod_uid for tenant in tenants if tenant.is_paused and spare >= 0]
    for tenant in absent:
        more = tenant.claim - tenant.may_take
        if tenant.claim <= unlent and more <= spare:
            resume.append(tenant.pod_uid)
            unlent, spare = unlent - tenant.claim, spare - more
    return tuple(resume)
