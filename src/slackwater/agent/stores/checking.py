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
    abandoned = threading.Event()
    try:
        await asyncio.get_running_loop().run_in_executor(
            _THREADS, _read, images.path(name), digest, abandoned
        )
    except DamagedImage as error:
        images.mark_damaged(name, str(error))
    except OSError as error:
        problem = f"it cannot be read: {error.strerror}"
        if error.errno != errno.EIO:  # Anything else, such as a lack of memory, is not the image's fault.
            raise UnreachableImage(f"on this node {problem}") from error
        images.mark_damaged(name, problem)
    finally:
        abandoned.set()


def _read(directory: Path, digest: str, abandoned: threading.Event) -> None:
    source = Directory(directory)
    for entry in entries(source.manifest(), digest):
        for _ in checked(source.chunks(entry), entry):
            if abandoned.is_set():
                return
