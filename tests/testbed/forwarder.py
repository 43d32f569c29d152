"""Carries connections from a loopback port of the host to a server of the control plane.

The listening socket is made in the host's network namespace and inherited by a process in the control
plane's, where its outgoing connections then start.
"""

import asyncio
import contextlib
import socket
import sys
from functools import partial

from tests.testbed import cgroups, network, paths
from tests.testbed.machine import detach

_CGROUP = "forwarder"


def start(*server_ports: int) -> list[int]:
    """Return the host's port for each."""
    cgroups.create(_CGROUP)
    with contextlib.ExitStack() as stack:
        listeners = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in server_ports]
        descriptors = tuple(listener.fileno() for listener in listeners)
        command = [
            *cgroups.joining(_CGROUP),
            *["nsenter", f"--target={network.CONTROL_PLANE.pid}", "--net", "setsid", "--fork"],
            *[
                sys.executable,
                "-m",
                "tests.testbed.forwarder",
                *map("{}:{}".format, descriptors, server_ports),
            ],
        ]
        detach(command, paths.LOGS / "forwarder.log", pass_fds=descriptors).wait()
        return [listener.getsockname()[1] for listener in listeners]


def is_running() -> bool:
    return bool(cgroups.processes(_CGROUP))


async def _copy(source: asyncio.StreamReader, target: asyncio.StreamWriter) -> None:
    with contextlib.closing(target), contextlib.suppress(OSError):
        while data := await source.read(1 << 16):
            target.write(data)
            await target.drain()


async def _forward(port: int, from_client: asyncio.StreamReader, to_client: asyncio.StreamWriter) -> None:
    with contextlib.closing(to_client), contextlib.suppress(OSError):
        from_server, to_server = await asyncio.open_connection("127.0.0.1", port)
        # asyncio does this by itself only for sockets that it has made.
        to_client.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        await asyncio.gather(_copy(from_client, to_server), _copy(from_server, to_client))


async def _serve(routes: list[str]) -> None:
    servers = []
    for route in routes:
        descriptor, port = map(int, route.split(":"))
        servers.append(
            await asyncio.start_server(partial(_forward, port), sock=socket.socket(fileno=descriptor))
        )
    await asyncio.gather(*(server.serve_forever() for server in servers))


if __name__ == "__main__":
    asyncio.run(_serve(sys.argv[1:]))
