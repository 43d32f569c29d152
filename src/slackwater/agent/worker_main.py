"""The far side of workers.py. Workers import nothing heavy, since an owner may be waiting for them."""

import json
import sys
from collections.abc import Callable


def worker_main(*operations: Callable[..., None]) -> None:
    """A worker that is started without an operation waits for one on its first line, or for the end."""
    if not (name := sys.argv[1] if sys.argv[1:] else sys.stdin.readline().strip()):
        return
    operation = next(each for each in operations if each.__name__ == name)
    try:
        operation(**json.load(sys.stdin))
    except (OSError, RuntimeError) as error:
        sys.exit(str(error))
