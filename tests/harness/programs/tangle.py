"""Holds one of everything that real programs hold, and shows in every line whether each still works.

It has /scratch, /config, /secret and /volume, and ends when /tmp/finish appears.
"""

import fcntl
import json
import mmap
import multiprocessing
import os
import queue
import secrets
import select
import socket
import struct
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

identity = secrets.token_hex(4)
mark = identity.encode()
checks = {}


def keep(path, flags=os.O_RDWR | os.O_CREAT):
    return os.open(path, flags)


def descendants():
    """A child in a session of its own, and its child, hand a message round through pipes."""
    (asked, ask), (passed, pass_on), (answered, answer) = os.pipe(), os.pipe(), os.pipe()
    if os.fork() == 0:
        os.setsid()
        source, sink = (asked, pass_on) if os.fork() else (passed, answer)
        while True:
            os.write(sink, os.read(source, 100) + f" {os.getpid()}<{os.getppid()}".encode())

    def round_trip():
        os.write(ask, mark)
        return os.read(answered, 100)

    first = round_trip()
    return lambda: round_trip() == first


def worker_pool():
    pool = multiprocessing.get_context("fork").Pool(1)
    return lambda: pool.map(abs, [-1, -2]) == [1, 2]


def thread():
    asked, answered = queue.Queue(), queue.Queue()
    threading.Thread(
        target=lambda: [answered.put(each) for each in iter(asked.get, None)], daemon=True
    ).start()
    return lambda: asked.put(mark) or answered.get() == mark


def unread_data(reader, writer):
    os.write(writer, mark)
    poller = select.epoll()
    poller.register(reader, select.EPOLLIN)
    return lambda: bool(poller.poll(0)) and os.read(reader, 100) == mark and os.write(writer, mark) > 0


def own_address():
    return socket.gethostbyname(socket.gethostname())


def listener(family, bound, reached_at=None):
    server = socket.create_server(bound, family=family)
    server.settimeout(1)

    def answers():
        with socket.socket(family) as client:
            client.connect(reached_at() if reached_at else bound)
            with server.accept()[0] as accepted:
                client.sendall(mark)
                return accepted.recv(100) == mark

    return twice(answers)


def datagrams():
    server = socket.socket(type=socket.SOCK_DGRAM)
    server.bind(("", 7003))
    server.settimeout(1)
    return twice(lambda: server.sendto(mark, ("127.0.0.1", 7003)) and server.recv(100) == mark)


def twice(exchange):
    """A checkpoint cuts the one exchange that is under way."""

    def either():
        with suppress(OSError):
            if exchange():
                return True
        return exchange()

    return either


def counting(descriptor, read_back):
    """The file gets a number at each step, from where the last one left off."""
    written = []

    def is_whole():
        written.append(f"{len(written)}\n")
        os.write(descriptor, written[-1].encode())
        return read_back().startswith("".join(written).encode())

    return is_whole


def diary(path):
    return counting(keep(path), Path(path).read_bytes)


def deleted(path):
    descriptor = keep(path)
    Path(path).unlink()
    return counting(descriptor, lambda: os.pread(descriptor, 1 << 20, 0))


def mapped(path):
    Path(path).write_bytes(bytes(8))
    memory, file = mmap.mmap(keep(path), 8), Path(path)

    def is_shared():
        memory[:] = fresh = secrets.token_bytes(8)
        return file.read_bytes() == fresh

    return is_shared


def locks():
    fcntl.flock(keep("/tmp/flock"), fcntl.LOCK_EX)
    fcntl.lockf(keep("/scratch/lockf"), fcntl.LOCK_EX)
    second, other = keep("/tmp/flock"), keep("/scratch/lockf")

    def are_held():
        with suppress(BlockingIOError):
            fcntl.flock(second, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return False
        holder = fcntl.fcntl(other, fcntl.F_OFD_GETLK, struct.pack("hhqqi4x", fcntl.F_WRLCK, 0, 0, 0, 0))
        return struct.unpack_from("h", holder)[0] == fcntl.F_WRLCK

    return are_held


def steady_clock():
    readings = [time.monotonic()]
    return lambda: readings.append(time.monotonic()) or readings[-1] >= readings.pop(0)


checks["descendants"], checks["worker pool"], checks["thread"] = descendants(), worker_pool(), thread()
checks["pipe"] = unread_data(*os.pipe())
checks["socket pair"] = unread_data(*(each.detach() for each in socket.socketpair()))
checks["unix socket"] = listener(socket.AF_UNIX, "/var/run/tangle")  # /var/run is a symlink.
checks["abstract socket"] = listener(socket.AF_UNIX, "\0tangle")
checks["tcp on loopback"] = listener(socket.AF_INET, ("127.0.0.1", 7000))
checks["tcp on any address"] = listener(socket.AF_INET, ("", 7001), lambda: (own_address(), 7001))
checks["tcp on the pod's address"] = listener(
    socket.AF_INET, (own_address(), 7002), lambda: (own_address(), 7002)
)
checks["udp"] = datagrams()
for name in ("/tmp/diary", "/scratch/diary", "/dev/shm/diary", "/volume/diary", "/dev/termination-log"):
    checks[name] = diary(name)
checks["deleted file"], checks["deleted from a volume"] = deleted("/tmp/gone"), deleted("/volume/gone")
checks["mapped file"], checks["mapped from a volume"] = mapped("/scratch/mapped"), mapped("/volume/mapped")
checks["locks"], checks["clock"] = locks(), steady_clock()

held = {name: keep(name, os.O_RDONLY) for name in ("/config/value", "/secret/value", "/etc/hosts")}
results = keep("/volume/results", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
with socket.create_server(("127.0.0.1", 0)) as far_end:
    connection, _accepted = socket.create_connection(far_end.getsockname()), far_end.accept()

step = 0
while not Path("/tmp/finish").exists():
    step += 1
    os.write(results, f"{step}\n".encode())
    line = {
        "identity": identity,
        "step": step,
        "broken": [name for name, check in checks.items() if not check()],
        "connected": not select.select([connection], [], [], 0)[0],
        "held": {name: os.pread(descriptor, 1000, 0).decode() for name, descriptor in held.items()},
        "opened": {name: Path(name).read_text() for name in held},
    }
    print(json.dumps(line), flush=True)
    time.sleep(0.1)
sys.stdout.flush()
os._exit(0)
