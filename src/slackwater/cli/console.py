"""Notices and progress go to standard error, so that standard output holds only the result."""

import sys
import time

# Work that ends sooner needs no progress.
_QUIET_SECONDS = 2


def notice(message: str) -> None:
    print(f"slackwater: {message}", file=sys.stderr)


class Progress:
    """Call it as often as is convenient: `progress("replaying", 40, 250)`."""

    def __init__(self) -> None:
        self._shown_at = time.monotonic()

    def __call__(self, activity: str, done: int, total: int) -> None:
        if time.monotonic() - self._shown_at >= _QUIET_SECONDS:
            self._shown_at = time.monotonic()
            notice(f"{activity}: {100 * done // max(total, 1)}%")
