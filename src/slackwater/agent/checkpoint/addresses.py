"""Moves the sockets that were bound to the old pod's address to the new pod's."""

import re
import struct
from collections.abc import Collection, Iterable
from pathlib import Path

from slackwater.agent.checkpoint.records import Record

# Fields of CRIU's file_entry and inet_sk_entry.
_INET_SOCKET, _SOURCE_ADDRESS = 4, 11
_V4_IN_V6 = bytes(10) + b"\xff\xff"
_V6_LOOPBACK, _V6_LINK_LOCAL = bytes(15) + b"\x01", b"\xfe\x80"


def own_addresses(pid: int) -> set[bytes]:
    """Those of the process's network namespace."""
    v4 = re.findall(r"([\d.]+)\n\s+/32 host LOCAL", Path(f"/proc/{pid}/net/fib_trie").read_text())
    v6_file = Path(f"/proc/{pid}/net/if_inet6")
    v6 = [line.split()[0] for line in v6_file.read_text().splitlines()] if v6_file.exists() else []
    return {*(bytes(map(int, each.split("."))) for each in v4), *map(bytes.fromhex, v6)}


def fit_sockets(files: Iterable[Record], own: Collection[bytes]) -> None:
    for socket in (part for entry in files for part in entry.parts(_INET_SOCKET)):
        words = socket.numbers(_SOURCE_ADDRESS)
        layout = f"={len(words)}I"
        bound = struct.pack(layout, *words)
        prefix = _V4_IN_V6 if bound.startswith(_V4_IN_V6) else b""
        old = bound.removeprefix(prefix)
        candidates = [each for each in own if len(each) == len(old) and _names_a_pod(each)]
        # With several there is no telling which. CRIU then says that it cannot bind the socket.
        if _names_a_pod(old) and old not in own and len(candidates) == 1:
            socket.put(_SOURCE_ADDRESS, *struct.unpack(layout, prefix + candidates[0]))


def _names_a_pod(address: bytes) -> bool:
    """Not the wildcard, loopback, multicast, broadcast or link-local."""
    if len(address) == 4:
        return address[0] not in (0, 127) and address[0] < 224
    special = address == _V6_LOOPBACK or address.startswith((_V6_LINK_LOCAL, b"\xff"))
    return any(address) and not special
