"""Carries connections from a loopback port of the host to the API server.

The listening socket is made in the host's network namespace and inherited by a process in the control
plane's, where its outgoing connections then start.
"""

import asyncio
import contextlib
import socket
import sys

from tests.testbed import cgroups, network, paths
from tests.testbed.machine import detach

_CGROUP = "forwarder"


def start() -> int:
    """Return the port."""
    cgroups.create(_CGROUP)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        command = [
            *cgroups.joining(_CGROUP),
            *["nsenter", f"--target={network.CONTROL_PLANE.pid}", "--net", "setsid", "--fork"],
            *[sys.executable, "-m", "tests.testbed.forwarder", str(listener.fileno())],
        ]
        detach(command, paths.LOGS / "forwarder.log", pass_fds=(listener.fileno(),)).wait()
        return listener.getsockname()[1]


def is_running() -> bool:
    return bool(cgroups.processes(_CGROUP))


async def _copy(source: asyncio.StreamReader, target: asyncio.StreamWriter) -> None:
    with contextlib.closing(target), contextlib.suppress(OSError):
        while data := await source.read(1 << 16):
            target.write(data)
            await target.drain()


async def _forward(from_client: asyncio.StreamReader, to_client: asyncio.StreamWriter) -> None:
    with contextlib.closing(to_client), contextlib.suppress(OSError):
        from_server, to_server = await asyncio.open_connection("127.0.0.1", network.API_PORT)
        # asyncio does this by itself only for sockets that it has made.
        to_client.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        await asyncio.gather(_copy(from_client, to_server), _copy(from_server, to_client))


async def _serve(listener: socket.socket) -> None:
    server = await asyncio.start_server(_forward, sock=listener)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(_serve(socket.socket(fileno=int(sys.argv[1]))))
