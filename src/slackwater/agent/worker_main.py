"""The far side of workers.py. Workers import nothing heavy, since an owner may be waiting for them."""

import json
import sys
from collections.abc import Callable


def worker_main(*operations: Callable[..., None]) -> None:
    operation = next(each for each in operations if each.__name__ == sys.argv[1])
    try:
        operation(**json.load(sys.stdin))
    except (OSError, RuntimeError) as error:
        sys.exit(str(error))
