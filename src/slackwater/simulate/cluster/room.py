"""One node's account of requests, kept as its kubelet does: a shrink is immediate, and growth must fit."""

from collections import defaultdict

from slackwater.simulate.cluster.steps import Size

_NOTHING = Size(0, 0)


class Room:
    def __init__(self, node: Size, job: Size) -> None:
        self._node, self._job = node, job
        self._wanted: dict[int, Size] = {}
        self._held: dict[int, Size] = {}
        self._unwanted = self._unheld = node
        self._growing_since: dict[int, float] = {}
        # How many jobs fit beside what the owners want.
        self.places = self._places()
        # By owner: each time at which what it held changed, with the new CPU and memory.
        self.history: dict[int, list[tuple[float, float, float]]] = defaultdict(list)
        # Seconds, for each growth that was blocked.
        self.waits: list[float] = []

    def ask(self, owner: int, wanted: Size, now: float) -> None:
        self._unwanted = _exchange(self._unwanted, self._wanted.get(owner, _NOTHING), wanted)
        self._wanted[owner] = wanted
        self.places = self._places()
        held = self._held.get(owner, _NOTHING)
        if wanted.cpu < held.cpu or wanted.memory < held.memory:
            self._hold(owner, Size(min(wanted.cpu, held.cpu), min(wanted.memory, held.memory)), now)
        if wanted.cpu > held.cpu or wanted.memory > held.memory:
            self._growing_since.setdefault(owner, now)
        else:
            self._end_wait(owner, now)

    def grow(self, jobs: int, now: float) -> None:
        """Grants each growth that fits, whole, beside this many jobs."""
        for owner in list(self._growing_since):
            left = _exchange(self._unheld, self._held.get(owner, _NOTHING), self._wanted[owner])
            if left.cpu >= jobs * self._job.cpu and left.memory >= jobs * self._job.memory:
                self._hold(owner, self._wanted[owner], now)
                self._end_wait(owner, now)

    def short(self, jobs: int) -> Size:
        """What the node lacks for all that the owners want and this many jobs. Negative: what is left."""
        return Size(
            jobs * self._job.cpu - self._unwanted.cpu, jobs * self._job.memory - self._unwanted.memory
        )

    def close(self, now: float) -> None:
        for owner in list(self._growing_since):
            self._end_wait(owner, now)

    def _places(self) -> int:
        return int(min(self._unwanted.cpu // self._job.cpu, self._unwanted.memory // self._job.memory))

    def _hold(self, owner: int, held: Size, now: float) -> None:
        self._unheld = _exchange(self._unheld, self._held.get(owner, _NOTHING), held)
        self._held[owner] = held
        self.history[owner].append((now, *held))

    def _end_wait(self, owner: int, now: float) -> None:
        if waited := now - self._growing_since.pop(owner, now):
            self.waits.append(waited)


def _exchange(free: Size, returned: Size, taken: Size) -> Size:
    return Size(free.cpu + returned.cpu - taken.cpu, free.memory + returned.memory - taken.memory)
