"""On one card: how much may be lent, and which borrowers are suspended or may come back."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from slackwater.api.policy import Strategy
from slackwater.decide.forecast import MARGINS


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
    # A suspension or a resumption is under way.
    leaving: bool = False
    returning: bool = False

    @property
    def claim(self) -> int:
        return max(self.loan, self.used, self.parked or 0)


@dataclass(frozen=True, slots=True)
class Moves:
    suspend: tuple[str, ...] = ()
    resume: tuple[str, ...] = ()


def moves_on(card: Card, tenants: Sequence[Tenant]) -> Moves:
    """`tenants` come oldest first. A loan counts in full even while unused: it may be filled at once."""
    present = [tenant for tenant in tenants if tenant.parked is None or tenant.returning]
    on_their_way_out = sum(tenant.used for tenant in tenants if tenant.leaving)
    unfilled = sum(tenant.claim - tenant.used for tenant in present)
    spare = card.free + on_their_way_out - unfilled - card.headroom

    # A suspended job can start another CUDA process, and a suspension can have been cut short.
    suspend = [t for t in tenants if t.parked is not None and t.used and not (t.leaving or t.returning)]
    spare += sum(tenant.used for tenant in suspend)
    # Those above their loan go first, then the newest.
    for tenant in reversed(sorted(present, key=lambda tenant: tenant.used > tenant.loan)):  # noqa: C413
        if spare < 0 and not tenant.returning:
            suspend.append(tenant)
            spare += tenant.claim
    if suspend or any(tenant.leaving for tenant in tenants):
        return Moves(suspend=tuple(tenant.pod_uid for tenant in suspend))

    # A restore into too little memory is fatal, so both the forecast and the card itself must have room.
    unlent = card.lendable - sum(tenant.claim for tenant in present)
    resume = []
    for tenant in tenants:
        if tenant not in present and tenant.claim <= min(unlent, spare):
            resume.append(tenant.pod_uid)
            unlent, spare = unlent - tenant.claim, spare - tenant.claim
    return Moves(resume=tuple(resume))
