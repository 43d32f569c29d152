"""The virtual machine's kernel and disk, from Debian 13. It shares no file with the local cluster."""

import os
import shutil
from pathlib import Path

from tests.testbed import paths, software
from tests.testbed.steps import fingerprint, run, unless_current

DIRECTORY = paths.TESTBED / "vm"
ROOT = DIRECTORY / "root"
KERNEL = ROOT / "vmlinuz"
INITRD = ROOT / "initrd.img"
DISK = DIRECTORY / "disk.ext4"

_INIT = Path(__file__).with_name("init")
_OPTIONS = [
    *software.BOOTSTRAP_OPTIONS,
    "--include=catatonit,criu,initramfs-tools,iproute2,linux-image-amd64,python3,runc",
    # The usual initrd has every driver, and an emulated CPU is slow to unpack them.
    '--essential-hook=mkdir -p "$1"/etc/initramfs-tools/conf.d',
    '--essential-hook=echo MODULES=list >"$1"/etc/initramfs-tools/conf.d/small',
    '--essential-hook=mkdir -p "$1"/usr/share/initramfs-tools/modules.d',
    '--essential-hook=printf "%s\\n" virtio_pci virtio_blk ext4 >"$1"/usr/share/initramfs-tools/modules.d/vm',
]


def build() -> None:
    debian = fingerprint(software.DEBIAN_SUITE, *_OPTIONS)
    unless_current(DIRECTORY / "root.stamp", debian, "installing Debian for the virtual machine", _bootstrap)
    unless_current(DIRECTORY / "disk.stamp", fingerprint(debian, _INIT), "making its disk", _make_disk)


def _bootstrap() -> None:
    shutil.rmtree(ROOT, ignore_errors=True)
    DIRECTORY.mkdir(parents=True, exist_ok=True)
    # In a mount namespace of its own, so that an interrupted run leaves no mount behind.
    _run_sbin(
        "unshare", "--mount", "mmdebstrap", *_OPTIONS, software.DEBIAN_SUITE, ROOT, software.apt_source()
    )


def _make_disk() -> None:
    shutil.copyfile(_INIT, ROOT / "init")
    (ROOT / "init").chmod(0o755)
    DISK.unlink(missing_ok=True)
    _run_sbin("mkfs.ext4", "-q", "-O", "^has_journal", "-d", ROOT, DISK, "3G")


def _run_sbin(*argv: str | Path) -> None:
    run(*argv, env={**os.environ, "PATH": f"{os.environ['PATH']}:/usr/sbin:/sbin"})
