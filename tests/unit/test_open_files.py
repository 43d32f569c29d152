"""A job's open files and bound sockets are fitted to its new pod. Directories stand in for its mounts."""

import os
import struct
from ipaddress import ip_address

import pytest

from slackwater.agent.checkpoint.addresses import fit_sockets, own_addresses
from slackwater.agent.checkpoint.mounts import Mount
from slackwater.agent.checkpoint.open_files import fit_files
from tests.unit.criu_records import record

OLD, NEW = "..2026_01_01_00_00_00.1", "..2026_02_02_00_00_00.2"


def fitted(path, size, point, root="/volume", saved=(), deleted=()):
    """Gives the path, the size and the mode that CRIU will expect."""
    entry = record(f3=record(f1=9, f6=bytes(path), f8=size, f10=0o100600))
    mounts = {"/": Mount("/", "/", "overlay", ""), str(point): Mount(str(point), root, "ext4", "")}
    fit_files([entry], [record(f1=each) for each in deleted], mounts, [str(each) for each in saved])
    return os.fsdecode(entry.part(3).text(6)), entry.part(3).number(8), entry.part(3).number(10)


@pytest.fixture
def file(tmp_path):
    (tmp_path / "file").write_text("12345")
    (tmp_path / "file").chmod(0o664)
    return tmp_path / "file"


def test_a_file_on_a_volume_may_have_grown_and_have_another_mode(file):
    assert fitted(file, 3, file.parent) == (str(file), 5, 0o100664)


def test_a_file_on_a_volume_must_not_have_shrunk_or_be_gone(file):
    with pytest.raises(RuntimeError, match="file open, which has shrunk from 6 to 5 bytes"):
        fitted(file, 6, file.parent)
    with pytest.raises(RuntimeError, match="other open, which is gone"):
        fitted(file.with_name("other"), 6, file.parent)


@pytest.mark.parametrize(
    "root", ["/pods/x/containers/main/0a1b2c3d", f"/{NEW}/key"], ids=["termination", "subPath"]
)
def test_a_file_that_the_kubelet_writes_may_have_any_size(file, root):
    assert fitted(file, 6, file, root)[1] == 5


def test_a_projected_file_is_found_in_the_new_pods_directory(tmp_path):
    (tmp_path / NEW).mkdir()
    (tmp_path / NEW / "token").write_text("new")
    (tmp_path / "..data").symlink_to(NEW)

    assert fitted(tmp_path / OLD / "token", 900, tmp_path)[:2] == (f"{tmp_path}/{NEW}/token", 3)


@pytest.mark.parametrize("where", ["layer", "scratch", "deleted"])
def test_a_file_that_is_in_the_image_must_be_as_it_was(file, where):
    point = f"{file.parent}-beside" if where == "layer" else file.parent
    options = {"layer": {}, "scratch": {"saved": [point]}, "deleted": {"deleted": [9]}}[where]
    assert fitted(file, 3, point, **options) == (str(file), 3, 0o100600)


def test_a_unix_socket_is_bound_by_its_real_path(tmp_path):
    (tmp_path / "link").symlink_to("/run")
    names = [f"{tmp_path}/link/s\0".encode(), b"\0abstract/link/s", b"relative\0", b""]
    entries = [record(f16=record(f11=name)) for name in names]

    fit_files(entries, [], {}, [])

    assert [entry.part(16).text(11) for entry in entries] == [b"/run/s\0", *names[1:]]


@pytest.mark.parametrize(
    ("bound", "own", "moved_to"),
    [
        ("10.0.1.5", "127.0.0.1 10.0.2.7 ::1 fd00::7", "10.0.2.7"),
        ("::ffff:10.0.1.5", "127.0.0.1 10.0.2.7", "::ffff:10.0.2.7"),
        ("fd00::5", "10.0.2.7 ::1 fe80::1 fd00::7", "fd00::7"),
        ("10.0.1.5", "10.0.1.5", None),
        ("10.0.1.5", "10.0.2.7 192.168.0.1", None),
        *[(same, "10.0.2.7 fd00::7", None) for same in ("0.0.0.0", "127.0.0.2", "239.1.1.1", "::", "::1")],
    ],
)
def test_only_the_old_pods_address_becomes_the_new_pods(bound, own, moved_to):
    def words(address):
        return [word for (word,) in struct.iter_unpack("=I", ip_address(address).packed)]

    entry = record(f4=record(f11=words(bound)))

    fit_sockets([entry], {ip_address(each).packed for each in own.split()})

    assert entry.part(4).numbers(11) == words(moved_to or bound)


def test_addresses_are_read_from_the_kernel():
    assert ip_address("127.0.0.1").packed in own_addresses(os.getpid())
