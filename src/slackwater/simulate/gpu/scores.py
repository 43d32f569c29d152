"""How much of the idle memory was lent, and how often the owner ran into the loan."""

from collections.abc import Iterable
from dataclasses import astuple, dataclass

import numpy as np
from numpy.typing import NDArray

from slackwater.simulate.scores import ratio
from slackwater.simulate.trace import CardUse, Floats

_UNSCORED_SECONDS = 3600


@dataclass(frozen=True)
class Tally:
    """Bytes are summed over the scored samples."""

    lent: float = 0
    idle: float = 0
    take_backs: int = 0
    gpu_days: float = 0

    @property
    def lent_share(self) -> float | None:
        return ratio(self.lent, self.idle)

    @property
    def take_backs_per_gpu_day(self) -> float | None:
        return ratio(self.take_backs, self.gpu_days)


def total(tallies: Iterable[Tally]) -> Tally:
    return Tally(*map(sum, zip(*map(astuple, tallies), strict=True)))


def scored(card: CardUse) -> NDArray[np.bool_]:
    return card.time >= float(card.time[0]) + _UNSCORED_SECONDS


def following(card: CardUse, offer: Floats) -> Floats:
    """The loan at each sample, if it is always what was on offer after the sample before."""
    return np.where(scored(card), np.concatenate([[0], offer[:-1]]), 0.0)


def standing(card: CardUse, offer: Floats, size: int) -> Floats:
    """The same if borrowers take all that is on offer, and keep it until the owner runs into it."""
    loans, loan = following(card, offer), 0.0
    for sample, use in enumerate(card.used.data):
        loan = loans[sample] = max(loan, loans[sample])
        if use + loan > size:
            loan = 0
    return loans


def tally(card: CardUse, loans: Floats, size: int, step: float) -> Tally:
    counted = scored(card)
    used, lent = card.used[counted], loans[counted]
    overfull = (used + lent > size).astype(np.int8)
    return Tally(
        lent=float(lent.sum()),
        idle=float((size - used).sum()),
        take_backs=int(np.count_nonzero(np.diff(overfull, prepend=0) == 1)),
        gpu_days=len(used) * step / 86400,
    )
