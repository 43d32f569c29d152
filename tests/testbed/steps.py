"""Running commands, waiting for conditions, and skipping work whose inputs have not changed."""

import hashlib
import shlex
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path


class ClusterError(Exception):
    """A failure whose message says all that the user needs."""


def run(
    *argv: str | Path,
    stdin: str | None = None,
    check: bool = True,
    timeout: float = 900,
    env: Mapping[str, str] | None = None,
    cwd: Path | None = None,
) -> str:
    """Return the command's standard output."""
    words = [str(word) for word in argv]
    try:
        result = subprocess.run(
            words,
            input=stdin or "",
            capture_output=True,
            text=True,
            errors="replace",
            timeout=timeout,
            env=env,
            cwd=cwd,
        )
    except subprocess.TimeoutExpired:
        raise ClusterError(f"{shlex.join(words)}\ndid not finish in {timeout:g} s") from None
    if check and result.returncode != 0:
        output = result.stdout[-4000:] + result.stderr[-4000:]
        raise ClusterError(f"{shlex.join(words)}\nexited with {result.returncode}:\n{output}")
    return result.stdout


def wait_until(condition: Callable[[], object], what: str, timeout: float = 120) -> None:
    """Poll until the condition holds. A failing command counts as "not yet"."""
    deadline = time.monotonic() + timeout
    while True:
        last_failure = ""
        try:
            if condition():
                return
        except ClusterError as error:
            last_failure = f"\n{error}"
        if time.monotonic() > deadline:
            raise ClusterError(f"Waited {timeout:g} s in vain until {what}.{last_failure}")
        time.sleep(0.2)


def in_parallel(*tasks: Callable[[], object]) -> None:
    with ThreadPoolExecutor(len(tasks)) as pool:
        for future in [pool.submit(task) for task in tasks]:
            future.result()


def say(message: str) -> None:
    sys.stderr.write(f"testbed: {message}\n")
    sys.stderr.flush()


@contextmanager
def announced(activity: str) -> Iterator[None]:
    say(f"{activity} ...")
    start = time.monotonic()
    yield
    say(f"{activity} took {time.monotonic() - start:.0f} s")


def fingerprint(*inputs: str | Path) -> str:
    """Digest strings, files and directory trees."""
    digest = hashlib.sha256()
    for item in inputs:
        if isinstance(item, str):
            digest.update(item.encode() + b"\0")
            continue
        for path in [item, *sorted(item.rglob("*"))]:
            if path.is_file() and "__pycache__" not in path.parts:
                digest.update(bytes(path.relative_to(item)) + b"\0" + path.read_bytes() + b"\0")
    return digest.hexdigest()


def is_current(stamp: Path, inputs: str) -> bool:
    return stamp.exists() and stamp.read_text() == inputs


def unless_current(stamp: Path, inputs: str, activity: str, work: Callable[[], object]) -> None:
    """Do the work, unless it last ran to its end with the same inputs."""
    if is_current(stamp, inputs):
        return
    stamp.unlink(missing_ok=True)
    with announced(activity):
        work()
    write(stamp, inputs)


def write(path: Path, text: str, mode: int = 0o644) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch(mode)
    path.chmod(mode)
    path.write_text(text)
