"""Starts CRIU, and says why it failed."""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NoReturn

from slackwater.agent.checkpoint import linux

NATIVE_PROGRAMS = Path("/usr/local/libexec/slackwater")
POD_NAMESPACES = ("net", "ipc", "uts")
_SHARED_OPTIONS = (
    "--no-default-config",
    "--manage-cgroups=ignore",
    "--file-locks",
    "--link-remap",
    # The new pod has another address, so connections come back closed. Listening sockets go on listening.
    "--tcp-close",
    "--network-lock=skip",
    "--skip-in-flight",
    f"--action-script={NATIVE_PROGRAMS}/criu-hook",
)


class Criu:
    def __init__(self, action: str, image: Path, logs: Path) -> None:
        self._action, self._log = action, logs / f"{action}.log"
        self._places = (f"--images-dir={image}", f"--work-dir={logs}", f"--log-file={self._log}")

    def become(
        self, options: Iterable[str], namespaces: Iterable[int], for_hook: Mapping[str, str]
    ) -> NoReturn:
        for namespace in namespaces:
            linux.enter(namespace)
        # If CRIU is killed its children live on, and must not keep the agent waiting on our pipe.
        os.dup2(os.open(self._log, os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND, 0o600), 2)
        environment = {**os.environ, **for_hook, "LD_PRELOAD": f"{NATIVE_PROGRAMS}/socket-options.so"}
        os.execvpe("criu", ["criu", self._action, *_SHARED_OPTIONS, *self._places, *options], environment)

    def check(self, exit_code: int) -> None:
        if exit_code:
            said = cause(self._log.read_text(errors="replace") if self._log.exists() else "")
            raise RuntimeError(
                f"criu {self._action} ended with {exit_code}: {said} (the node keeps {self._log})"
            )


def cause(log: str) -> str:
    # CRIU tries to raise its own file limit, and goes on if it may not.
    lines = [line for line in log.splitlines() if "NOFILE for self" not in line]
    errors = [found[1] for line in lines if (found := re.search(r"Error \(\S+\): (.*)", line))]
    return "; ".join(errors[:3] or lines[-1:])
