"""A node's checkpoint store. The dumps and restores that are under way share its bandwidth equally."""

from typing import Generic, TypeVar

Key = TypeVar("Key")


class Disk(Generic[Key]):
    def __init__(self, seconds_alone: float) -> None:
        self._seconds_alone = seconds_alone
        # A clock that runs slower the more transfers there are, and its reading at the end of each.
        # Images have one size, so transfers end in the order in which they began.
        self._served = 0.0
        self._ends: dict[Key, float] = {}
        self._as_of = 0.0

    def begin(self, key: Key, now: float) -> None:
        self._advance(now)
        self._ends[key] = self._served + self._seconds_alone

    def end(self, key: Key, now: float) -> None:
        """Whether or not it is complete."""
        self._advance(now)
        del self._ends[key]

    def next_complete(self) -> tuple[float, Key] | None:
        """Holds until a transfer begins or ends."""
        for key, end in self._ends.items():
            return self._as_of + max(0, end - self._served) * len(self._ends), key
        return None

    def _advance(self, now: float) -> None:
        if self._ends:
            self._served += (now - self._as_of) / len(self._ends)
        self._as_of = now
