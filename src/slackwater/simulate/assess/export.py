"""A trace to share: the histories without their names."""

from collections.abc import Iterable
from dataclasses import replace
from random import SystemRandom

from slackwater.simulate.files.limits import MOST_ROWS, MOST_WORKLOADS
from slackwater.simulate.trace import Workload


class Export:
    """It holds no more than a trace may, which also bounds its memory."""

    def __init__(self) -> None:
        self._histories: list[Workload] = []
        self._rows = 0
        self.left_out = 0

    def add(self, histories: Iterable[Workload]) -> None:
        for history in histories:
            if self._rows + len(history.time) > MOST_ROWS or len(self._histories) == MOST_WORKLOADS:
                self.left_out += 1
            else:
                self._histories.append(history)
                self._rows += len(history.time)

    def unnamed(self) -> list[Workload]:
        """Numbered by chance: the order of the names, or a hash of them, could be guessed back."""
        shuffled = SystemRandom().sample(self._histories, len(self._histories))
        digits = len(str(len(shuffled)))
        return [replace(each, name=f"workload-{n:0{digits}}") for n, each in enumerate(shuffled, 1)]
