"""The agent writes into a directory that its tenant can write too."""

import os
import stat

import pytest

from slackwater.agent.checkpoint import contents, linux
from slackwater.agent.gpu.guard_directory import GuardDirectory

CARD = "GPU-aaaaaaaa-0123-4567-89ab-cdef01234567"


@pytest.fixture
def volume(tmp_path):
    (volume := tmp_path / "volume").mkdir()
    for file in (volume / "guard.so", volume / "gate", tmp_path / "outside"):
        file.write_bytes(bytes(4))
        file.chmod(0o600)
    return volume


def test_no_link_is_followed(volume):
    outside = volume.parent / "outside"
    for name in ("state", "state.new", "agent.sock", "agent.sock.new"):
        (volume / name).symlink_to(outside)

    directory = GuardDirectory(os.open(volume, os.O_PATH))
    directory.listen().close()
    for held in ({}, {CARD: 9}, {CARD: 5}):
        directory.tell(2, held)
    directory.close()

    assert (outside.read_bytes(), stat.S_IMODE(outside.stat().st_mode)) == (bytes(4), 0o600)
    assert (volume / "agent.sock").lstat().st_mode == stat.S_IFSOCK | 0o666
    state = "01000000 d0070000 aaaaaaaa0123456789abcdef01234567 0500000000000000"
    assert (volume / "state").read_bytes() == bytes.fromhex(state)


@pytest.mark.parametrize("make", [os.mkfifo, os.mkdir, lambda path: path.symlink_to("../outside")])
def test_a_gate_that_is_no_plain_file_is_refused(volume, make):
    (volume / "gate").unlink()
    make(volume / "gate")
    with pytest.raises(OSError, match="gate"):
        GuardDirectory(os.open(volume, os.O_PATH))


@pytest.mark.skipif(os.geteuid() != 0, reason="making a device needs root")
def test_no_device_is_opened_in_a_place_that_a_tenant_can_write(volume):
    (gate := volume / "gate").unlink()
    os.mknod(gate, stat.S_IFCHR | 0o600, os.makedev(0, 0))  # It has no driver, so opening it gives ENXIO.
    with pytest.raises(linux.WrongKindError, match="gate"):
        GuardDirectory(os.open(volume, os.O_PATH))
    with pytest.raises(contents.DamagedImage, match="not a regular file"):
        list(contents.Directory(volume).read("gate", 1))
    with pytest.raises(linux.WrongKindError):
        contents.sync(gate)
    linux.sync_filesystem(os.open(gate, os.O_PATH))
    assert os.fstatvfs(linux.clone_for_copying(str(volume))).f_flag & os.ST_NODEV
