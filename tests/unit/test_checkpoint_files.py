"""Saving and bringing back a container's files. Ordinary directories stand in for an overlay's parts."""

import os
import stat
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest

from slackwater.agent.checkpoint import files

pytestmark = [
    pytest.mark.skipif(os.geteuid() != 0, reason="chroot needs root"),
    pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning"),
]

WHITEOUT, OPAQUE = object(), object()


@dataclass(frozen=True)
class Link:
    target: str


def make(directory: Path, content: dict) -> Path:
    directory.mkdir()
    for name, each in content.items():
        if name is OPAQUE:
            os.setxattr(directory, each, b"y")
        elif each is WHITEOUT:
            os.mknod(directory / name, stat.S_IFCHR, 0)
        elif isinstance(each, Link):
            (directory / name).symlink_to(each.target)
        elif isinstance(each, dict):
            make(directory / name, each)
        else:
            (directory / name).write_text(each)
    return directory


def read(path: Path):
    if path.is_symlink():
        return Link(str(path.readlink()))
    return {child.name: read(child) for child in path.iterdir()} if path.is_dir() else path.read_text()


@contextmanager
def opened(directory: Path):
    descriptor = os.open(directory, os.O_RDONLY | os.O_DIRECTORY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def copy_volume(source: Path, destination: Path) -> Path:
    with opened(source) as old, opened(destination) as new:
        files.save_volume(old, source.with_suffix(".tar"))
        files.unpack(new, source.with_suffix(".tar"))
    return destination


def copy_layer(tmp_path: Path, *, image: dict, upper: dict, seen: dict, mounts=()) -> dict:
    """`seen` is what the container saw of its image and its upper directory together."""
    archive = tmp_path / "layer.tar"
    with opened(make(tmp_path / "seen", seen)) as tree, opened(make(tmp_path / "upper", upper)) as changes:
        files.save_layer(tree, changes, mounts, archive)
    with opened(make(tmp_path / "new", image)) as tree:
        files.unpack(tree, archive)
    return read(tmp_path / "new")


@pytest.fixture
def outside(tmp_path):
    directory = make(tmp_path / "outside", {"secret": "the node's own"})
    yield directory
    assert read(directory) == {"secret": "the node's own"}


def test_a_volume_comes_back_with_its_content_owners_modes_times_and_links(tmp_path):
    odd_names = {os.fsdecode(b"caf\xe9"): "not UTF-8", "caf\u00e9 \n": "UTF-8", "x" * 200: "long"}
    content = {"deep": {"file": "data", "empty": {}}, "link": Link("deep/file"), **odd_names}
    old = make(tmp_path / "old", content)
    (old / "twin").hardlink_to(old / "deep/file")
    os.chown(old / "twin", 1234, 5678)
    (old / "twin").chmod(0o4750)
    os.utime(old / "twin", (1000, 1000))
    new = copy_volume(old, make(tmp_path / "new", {}))
    assert read(new) == content | {"twin": "data"}
    found = (new / "deep/file").stat()
    assert (found.st_uid, found.st_gid, stat.S_IMODE(found.st_mode), found.st_mtime) == (
        1234,
        5678,
        0o4750,
        1000,
    )
    assert (new / "twin").samefile(new / "deep/file")


def test_pipes_come_back_and_devices_do_not(tmp_path):
    old = make(tmp_path / "old", {"device": WHITEOUT})
    os.mkfifo(old / "pipe")
    new = copy_volume(old, make(tmp_path / "new", {}))
    assert [(path.name, path.is_fifo()) for path in new.iterdir()] == [("pipe", True)]


def test_a_saved_symlink_is_not_followed(tmp_path, outside):
    links = {"absolute": Link(str(outside)), "relative": Link("../outside/secret")}
    assert read(copy_volume(make(tmp_path / "old", links), make(tmp_path / "new", {}))) == links
    assert b"the node's own" not in (tmp_path / "old.tar").read_bytes()


def test_a_symlink_in_the_destination_is_replaced_and_not_written_through(tmp_path, outside):
    content = {"directory": {"secret": "the tenant's"}, "file": "the tenant's"}
    links = {"directory": Link(str(outside)), "file": Link("../outside/secret")}
    assert read(copy_volume(make(tmp_path / "old", content), make(tmp_path / "new", links))) == content


def test_a_directory_that_has_become_a_symlink_since_it_was_listed_does_not_lead_out(tmp_path, outside):
    with pytest.raises(RuntimeError, match="could not be copied"):
        copy_layer(tmp_path, image={}, upper={"d": {"secret": ""}}, seen={"d": Link(str(outside))})
    assert b"the node's own" not in (tmp_path / "layer.tar").read_bytes()


def test_an_archive_that_is_cut_short_is_an_error(tmp_path):
    copy_volume(make(tmp_path / "old", {"file": "x" * 100_000}), make(tmp_path / "new", {}))
    os.truncate(tmp_path / "old.tar", 50_000)
    with opened(tmp_path / "new") as tree, pytest.raises(RuntimeError, match="could not be copied"):
        files.unpack(tree, tmp_path / "old.tar")


LAYERS = {
    "added and changed files": (
        {"etc": {"same": "image", "changed": "image"}},
        {"etc": {"changed": "job"}, "added": "job"},
        {"etc": {"same": "image", "changed": "job"}, "added": "job"},
    ),
    "whiteouts": (
        {"file": "image", "tree": {"below": "image"}, "link": Link("kept"), "kept": {"below": "image"}},
        {"file": WHITEOUT, "tree": WHITEOUT, "link": WHITEOUT},
        {"kept": {"below": "image"}},
    ),
    "an opaque directory": (
        {"d": {"old": "image"}},
        {"d": {OPAQUE: "user.overlay.opaque", "new": {"below": "job"}}},
        {"d": {"new": {"below": "job"}}},
    ),
    "a renamed directory": (
        {"from": {"file": "image"}},
        {"from": WHITEOUT, "to": {OPAQUE: "user.overlay.redirect"}},
        {"to": {"file": "image"}},
    ),
    "changed types": (
        {"a": {"below": "image"}, "b": "image", "c": {"below": "image"}},
        {"a": "job", "b": {"below": "job"}, "c": Link("b")},
        {"a": "job", "b": {"below": "job"}, "c": Link("b")},
    ),
}


@pytest.mark.parametrize(("image", "upper", "seen"), LAYERS.values(), ids=LAYERS)
def test_the_new_container_sees_what_the_old_one_saw(tmp_path, image, upper, seen):
    assert copy_layer(tmp_path, image=image, upper=upper, seen=seen) == seen


def test_what_the_job_did_not_change_is_not_saved(tmp_path):
    seen = {"d": {"same": "image", "added": "job"}}
    assert copy_layer(tmp_path, image={}, upper={"d": {"added": "job"}}, seen=seen) == {"d": {"added": "job"}}


def test_the_new_pods_mounts_are_left_alone_even_below_an_opaque_directory(tmp_path):
    mounted = {"hosts": "new pod", "run": {"token": {"file": "new pod"}}}
    seen = {"hosts": "", "run": {"token": {}, "pid": "job"}}
    upper = seen | {"run": seen["run"] | {OPAQUE: "user.overlay.opaque"}}
    restored = copy_layer(tmp_path, image=mounted, upper=upper, seen=seen, mounts=["/hosts", "/run/token"])
    assert restored == {"hosts": "new pod", "run": {"token": {"file": "new pod"}, "pid": "job"}}


def test_deleted_files_do_not_come_back_beside_a_mount(tmp_path):
    upper = {"run": {OPAQUE: "user.overlay.opaque", "token": {}}}
    image, seen = {"run": {"old": "image", "token": {}}}, {"run": {"token": {}}}
    assert copy_layer(tmp_path, image=image, upper=upper, seen=seen, mounts=["/run/token"]) == seen
