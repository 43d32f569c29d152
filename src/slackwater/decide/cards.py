"""On one card: how much may be lent, and which borrowers are suspended or may come back."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from slackwater.api.images import GpuKind
from slackwater.api.ledger import CardReport, Loan
from slackwater.api.policy import Strategy
from slackwater.api.quantities import GIB
from slackwater.api.reasons import Reason
from slackwater.decide.strategies import MARGINS

# A CUDA context takes hundreds of MiB that its program never sees, so a loan is not held to the byte.
_CONTEXT_ALLOWANCE = GIB


@dataclass(frozen=True, slots=True)
class Card:
    """In bytes. `usable` is the card's memory less the driver's reserve."""

    usable: int
    free: int
    owner_peak: int
    strategy: Strategy

    @property
    def headroom(self) -> int:
        return math.ceil(self.usable * MARGINS[self.strategy].gpu_headroom)

    @property
    def lendable(self) -> int:
        return max(0, self.usable - self.owner_peak - self.headroom)


@dataclass(frozen=True, slots=True)
class Tenant:
    """A borrower on the card."""

    pod_uid: str
    loan: int
    used: int
    # While it is suspended, what it needs to come back.
    parked: int | None = None
    # Its state is on its way off the card, because the owner needs the room.
    leaving: bool = False
    # Its state is on its way back, or off for a checkpoint. It cannot be hurried.
    in_transit: bool = False
    # It has not been taken back. If it is parked, that is for a checkpoint or after a restore.
    keeps_room: bool = False

    @property
    def is_present(self) -> bool:
        return self.parked is None or self.in_transit or self.keeps_room

    @property
    def is_paused(self) -> bool:
        return self.parked is not None and self.keeps_room and not self.in_transit

    @property
    def claim(self) -> int:
        return max(self.loan, self.used, self.parked or 0)

    @property
    def exceeds_loan(self) -> bool:
        return self.used > self.loan + _CONTEXT_ALLOWANCE


@dataclass(frozen=True, slots=True)
class Moves:
    suspend: tuple[str, ...] = ()
    resume: tuple[str, ...] = ()
    # Those whose memory the owner is waiting for, whether or not they can be moved yet.
    in_the_way: tuple[str, ...] = ()


def card_report(
    card: Card, owner_container_id: str, kind: GpuKind | None, *, shareable: bool, warm: bool
) -> CardReport:
    if not shareable:
        reason = Reason.CARD_NOT_SHAREABLE
    elif not warm:
        reason = Reason.WARMING_UP
    else:
        reason = Reason.LENDING if card.lendable else Reason.NO_SLACK
    lendable = card.lendable if reason == Reason.LENDING else 0
    return CardReport(
        owner_container_id=owner_container_id,
        peak=card.owner_peak,
        lendable=lendable,
        reason=reason,
        kind=kind,
    )


def loan_stands(loan: Loan, reports: Mapping[str, CardReport]) -> bool:
    report = reports.get(loan.card)
    return (
        report is not None
        and report.owner_container_id == loan.owner_container_id
        and report.reason != Reason.CARD_NOT_SHAREABLE
    )


def moves_on(card: Card, tenants: Sequence[Tenant]) -> Moves:
    """`tenants` come oldest first. A loan counts in full even while unused: it may be filled at once."""
    present = [tenant for tenant in tenants if tenant.is_present]
    on_their_way_out = sum(tenant.used for tenant in tenants if tenant.leaving)
    unfilled = sum(tenant.claim - tenant.used for tenant in present)
    spare = card.free + on_their_way_out - unfilled - card.headroom

    # A suspended job can start another CUDA process, and a suspension can have been cut short.
    stray = [tenant for tenant in tenants if tenant.used and not (tenant.is_present or tenant.leaving)]
    spare += sum(tenant.used for tenant in stray)
    awaited = [tenant for tenant in tenants if tenant.leaving] + stray
    # Those that can be moved now go first: those that are off already, those above their loan, the newest.
    for tenant in sorted(present, key=lambda t: (not t.in_transit, t.is_paused, t.used > t.loan))[::-1]:
        if spare < 0:
            awaited.append(tenant)
            spare += tenant.claim
    if awaited:
        return Moves(
            suspend=tuple(tenant.pod_uid for tenant in awaited if not (tenant.leaving or tenant.in_transit)),
            in_the_way=tuple(tenant.pod_uid for tenant in awaited if tenant.used),
        )

    # A restore into too little memory is fatal, so both the forecast and the card itself must have room.
    unlent = card.lendable - sum(tenant.claim for tenant in present)
    resume = [tenant.pod_uid for tenant in present if tenant.is_paused]
    for tenant in tenants:
        if not tenant.is_present and tenant.claim <= min(unlent, spare):
            resume.append(tenant.pod_uid)
            unlent, spare = unlent - tenant.claim, spare - tenant.claim
    return Moves(resume=tuple(resume))
