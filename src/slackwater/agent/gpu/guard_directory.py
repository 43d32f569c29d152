"""The emptyDir that an owner shares with the agent. native/guard/protocol.h has the formats.

The tenant can write there too, so no link is followed, no device opened, and no file mapped or waited for.
"""

import contextlib
import fcntl
import os
import socket
import stat
import struct
from collections.abc import Mapping
from pathlib import Path
from uuid import UUID

from slackwater.agent.checkpoint import linux
from slackwater.api.names import GUARD_DIRECTORY, GUARD_VOLUME

VERSION = 1
_LIBRARY, _SOCKET, _STATE, _GATE = "guard.so", "agent.sock", "state", "gate"
_HEADER, _CARD, _FLAG = struct.Struct("<II"), struct.Struct("<16sQ"), struct.Struct("<I")
# A flood can put no more than this many connections ahead of an owner's.
_BACKLOG = 256


def reach(pid: int, pod_uid: str) -> int:
    """A writable copy of the container's mount. It spoils the calling thread, which must end afterwards."""
    flags = os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW
    with contextlib.ExitStack() as opened:
        directory = os.open(f"/proc/{pid}/root{GUARD_DIRECTORY}", flags)
        opened.callback(os.close, directory)
        # A pod may have put any volume there, and one that it may only read must not be written for it.
        if not _origin(pid, directory).endswith(f"/{pod_uid}/volumes/kubernetes.io~empty-dir/{GUARD_VOLUME}"):
            raise OSError(f"{GUARD_DIRECTORY} is not the pod's emptyDir {GUARD_VOLUME}")
        namespace = linux.open_namespace(pid, "mnt")
        opened.callback(os.close, namespace)
        linux.unshare_directories()
        linux.enter(namespace)
        os.fchdir(directory)
        return linux.clone_mount(".", writable=True)


def _origin(pid: int, directory: int) -> str:
    """The directory that its mount shows, within that mount's file system."""
    details = Path(f"/proc/self/fdinfo/{directory}").read_text().split()
    mount = details[details.index("mnt_id:") + 1]
    table = Path(f"/proc/{pid}/mountinfo").read_bytes().decode(errors="replace")
    rows = (line.split(" ") for line in table.split("\n"))
    return next((row[3] for row in rows if row[0] == mount), "")


class GuardDirectory:
    def __init__(self, descriptor: int) -> None:
        """Takes the descriptor over."""
        self._directory = descriptor
        try:
            self.library = os.stat(_LIBRARY, dir_fd=descriptor, follow_symlinks=False)
            self._gate = self._open(_GATE, os.O_RDWR, stat.S_IFREG)
        except OSError:
            os.close(descriptor)
            raise
        self._state, self._listed = b"", frozenset[str]()
        self._state_file: int | None = None
        self._gated: bool | None = None

    def listen(self) -> socket.socket:
        listener, draft = socket.socket(socket.AF_UNIX), self._draft(_SOCKET)
        try:
            listener.setblocking(False)
            listener.bind(str(linux.path_of(self._directory) / draft))
            bound = self._open(draft, os.O_PATH, stat.S_IFSOCK)
            try:
                linux.path_of(bound).chmod(0o666)
            finally:
                os.close(bound)
            listener.listen(_BACKLOG)
            self._publish(draft, _SOCKET)
        except OSError:
            listener.close()
            raise
        return listener

    def tell(self, max_stall: float, held: Mapping[str, int]) -> None:
        """`held` is what borrowers hold of each card that has a loan."""
        state = _HEADER.pack(VERSION, min(round(max_stall * 1000), 2**32 - 1)) + b"".join(
            _CARD.pack(UUID(card.removeprefix("GPU-")).bytes, size) for card, size in sorted(held.items())
        )
        if self._state_file is None or held.keys() != self._listed:
            self._replace_state(state)
        elif state != self._state:  # In place, since a rename can wait 100 ms for a busy disk.
            os.pwrite(self._state_file, state, 0)
        self._state, self._listed = state, frozenset(held)

    def use_gate(self, gated: bool) -> None:
        """While it is in use, the guard holds a shared lock on it during each allocation."""
        if gated != self._gated:
            os.pwrite(self._gate, _FLAG.pack(gated), 0)
            self._gated = gated

    def shut_gate(self) -> bool:
        """True once no allocation is under way, and each further one asks first."""
        try:
            fcntl.flock(self._gate, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return bool(self._gated)

    def open_gate(self) -> None:
        fcntl.flock(self._gate, fcntl.LOCK_UN)

    def close(self) -> None:
        for descriptor in (self._state_file, self._gate, self._directory):
            if descriptor is not None:
                os.close(descriptor)

    def _replace_state(self, state: bytes) -> None:
        draft = self._draft(_STATE)
        file = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o644, dir_fd=self._directory)
        try:
            os.fchmod(file, 0o644)
            os.write(file, state)
            self._publish(draft, _STATE)
        except OSError:
            os.close(file)
            raise
        if self._state_file is not None:
            os.close(self._state_file)
        self._state_file = file

    def _open(self, name: str, flags: int, kind: int) -> int:
        return linux.open_only([kind], name, flags | os.O_NONBLOCK, dir_fd=self._directory)

    def _draft(self, name: str) -> str:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(f"{name}.new", dir_fd=self._directory)
        return f"{name}.new"

    def _publish(self, draft: str, name: str) -> None:
        os.replace(draft, name, src_dir_fd=self._directory, dst_dir_fd=self._directory)
