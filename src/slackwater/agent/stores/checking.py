"""Verifying this node's own copy of an image."""

import asyncio
import errno
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from slackwater.agent.checkpoint.contents import DamagedImage, Directory, UnreachableImage, checked, entries
from slackwater.agent.checkpoint.images import Images

# Not the loop's own threads, for which a checkpoint with a deadline may be waiting.
_THREADS = ThreadPoolExecutor(16, "check")


async def check(images: Images, name: str, digest: str) -> None:
    """Sets the copy aside if it is damaged."""
    abandoned, copy, problem = threading.Event(), images.saved(name), ""
    try:
        await asyncio.get_running_loop().run_in_executor(
            _THREADS, _read, images.path(name), digest, abandoned
        )
    except DamagedImage as error:
        problem = str(error)
    except OSError as error:
        problem = f"it cannot be read: {error.strerror}"
        if error.errno != errno.EIO:  # Anything else, such as a lack of memory, is not the image's fault.
            raise UnreachableImage(f"on this node {problem}") from error
    finally:
        abandoned.set()
    # Another check may have been quicker, and a good copy may have come since.
    if problem and images.saved(name) is copy:
        images.mark_damaged(name, problem)


def _read(directory: Path, digest: str, abandoned: threading.Event) -> None:
    source = Directory(directory)
    for entry in entries(source.manifest(), digest):
        for _ in checked(source.chunks(entry), entry):
            if abandoned.is_set():
                return
