"""A job that answers each SIGUSR1 with what it is, and ends with 7 on SIGTERM. It writes where it is told."""

import hashlib
import json
import os
import signal
import socket
import sys
import threading
from pathlib import Path

# A SIGCONT, which no checkpoint may cause, ends it too.
SIGNALS = {signal.SIGUSR1, signal.SIGTERM, signal.SIGCONT}

signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS)
memory = os.urandom(1 << 20) * 8
diaries = [Path(directory, "diary").open("w", buffering=1) for directory in sys.argv[1:]]  # noqa: SIM115
listener = socket.create_server(("127.0.0.1", 7000))
threading.Thread(target=threading.Event().wait, daemon=True).start()
for diary in diaries:
    os.fchmod(diary.fileno(), 0o640)


def refused(call):
    try:
        call()
    except OSError:
        return True
    return False


def listens():
    with socket.socket() as client:
        client.connect(listener.getsockname())
        with listener.accept()[0] as accepted:
            return accepted.getpeername() == client.getsockname()


def describe(name):
    found = Path(name).stat()
    return [Path(name).read_text().split(), found.st_uid, found.st_gid, oct(found.st_mode)]


def report(step):
    for diary in diaries:
        diary.write(f"{step}\n")
    # Opening its own output by name takes the same owner as the pipe's.
    Path("/dev/stderr").write_text(f"step {step}\n")
    facts = {
        "step": step,
        "pid": os.getpid(),
        "memory": hashlib.sha256(memory).hexdigest(),
        "threads": len(list(Path("/proc/self/task").iterdir())),
        "listens": listens(),
        "diaries": [describe(diary.name) for diary in diaries],
        "cgroup": Path("/proc/self/cgroup").read_text(),
        "memory_limit": Path("/sys/fs/cgroup/memory.max").read_text(),
        "hosts": Path("/etc/hosts").read_text(),
        "filtered": refused(lambda: os.getpriority(os.PRIO_PROCESS, 0)),
        "read_only": [
            point for point in ("/", "/proc/sys", "/sys/fs/cgroup") if os.statvfs(point).f_flag & os.ST_RDONLY
        ],
        "masked": Path("/proc/keys").is_char_device() and not any(Path("/sys/firmware").iterdir()),
    }
    print(json.dumps(facts))


step = 1
report(step)
while signal.sigwait(SIGNALS) == signal.SIGUSR1:
    step += 1
    report(step)
print("terminated", file=sys.stderr)
sys.exit(7)
