"""Prints a line for each kernel feature that the cluster needs and cannot use."""

import os
import socket
import struct
import sys
from pathlib import Path

from tests.testbed import cgroups, sandbox

_RTM_NEWLINK = 16
_REQUEST_ACKNOWLEDGE_CREATE = 0x405
_IFLA_LINKINFO, _IFLA_INFO_KIND = 18, 1


def _add_link(kind: str) -> None:
    """`ip link add type KIND`, on a machine that may have no `ip`."""

    def attribute(number: int, value: bytes) -> bytes:
        return struct.pack("HH", 4 + len(value), number) + value + bytes(-len(value) % 4)

    body = bytes(16) + attribute(_IFLA_LINKINFO, attribute(_IFLA_INFO_KIND, kind.encode()))
    header = struct.pack("IHHII", 16 + len(body), _RTM_NEWLINK, _REQUEST_ACKNOWLEDGE_CREATE, 0, 0)
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, socket.NETLINK_ROUTE) as kernel:
        kernel.send(header + body)
        (status,) = struct.unpack_from("i", kernel.recv(4096), 16)
    if status:
        raise OSError(-status, os.strerror(-status))


def main(scratch: Path) -> None:
    try:
        sandbox.unshare_mounts()
        os.unshare(os.CLONE_NEWNET | os.CLONE_NEWPID | cgroups.CLONE_NEWCGROUP)
    except OSError as error:
        print(f"Namespaces cannot be made ({error}). Use a virtual machine or a privileged container.")
        return
    os.chdir(scratch)
    for name in ("lower", "upper", "work", "merged"):
        Path(name).mkdir()
    try:
        sandbox.mount("overlay", "merged", "overlay", options="lowerdir=lower,upperdir=upper,workdir=work")
    except OSError as error:
        print(f"overlayfs fails ({error}). Run `modprobe overlay`, and keep the checkout on ext4 or XFS.")
    for kind in ("bridge", "veth"):
        try:
            _add_link(kind)
        except OSError as error:
            print(f"A {kind} device cannot be made ({error}). Run `modprobe {kind}`.")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
