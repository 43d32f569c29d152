"""Images on a node's own disk: their format, sealing, checking, room and removal."""

import asyncio
import hashlib
import json
import os
import shutil
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
from blake3 import blake3
from hypothesis import given
from hypothesis import strategies as st

from slackwater.agent.checkpoint import sealing
from slackwater.agent.checkpoint.contents import DamagedImage, Entry, UnreachableImage, checked, entries
from slackwater.agent.checkpoint.images import Images
from slackwater.api.config import ImageSettings
from slackwater.api.images import ImageReport
from tests.unit.image_nodes import DAMAGE, FILES, NAME, Node, draft, files_in, in_loop, until

STORED = Path(__file__).parent / "stored"
SAMPLE_DIGEST = "8f599046c2ef9caf2eb1c37f8622d00d3729a5a103b95960a167363340cfaee0"


def sha256(content):
    return hashlib.sha256(content).hexdigest()


def lone_node(root):
    return Node(root, "node", host="")


def with_sample(root, version):
    return shutil.copytree(STORED / f"image-v{version}", root / "node/images" / NAME)


@in_loop
async def test_an_image_exists_only_once_it_is_sealed_and_only_root_can_read_it(tmp_path):
    images = Images(tmp_path)
    (images.new_draft(NAME) / "left-by-an-earlier-attempt").touch()
    assert not images.is_complete(NAME)
    draft(images)
    assert (images.is_complete(NAME), images.exists(NAME), images.reports()) == (True, False, {})

    saved, image = await images.seal(NAME), images.path(NAME)

    assert files_in(image) == FILES
    assert saved.digest == sha256((image / "manifest.json").read_bytes())
    assert saved.size == sum(path.stat().st_size for path in image.iterdir())
    assert images.manifest(NAME).files["core-1.img"].blake3 == blake3(b"registers").hexdigest()
    assert images.reports() == {NAME: ImageReport(held=True)}
    assert {path.stat().st_mode & 0o077 for path in (image.parent, image, *image.iterdir())} == {0}


@in_loop
async def test_sealing_again_or_twice_at_once_gives_the_same_image(tmp_path):
    images = Images(tmp_path)
    draft(images)
    first, second = await asyncio.gather(images.seal(NAME), images.seal(NAME))
    assert first == second == await images.seal(NAME) == await Images(tmp_path).seal(NAME)


@in_loop
async def test_sealing_goes_on_when_its_caller_is_cancelled(tmp_path):
    images = Images(tmp_path)
    draft(images)
    caller = asyncio.create_task(images.seal(NAME))
    await asyncio.sleep(0)
    caller.cancel()
    await until(lambda: images.saved(NAME))
    assert files_in(images.path(NAME)) == FILES


@pytest.mark.parametrize("step", ["replace", "rename", "unlink"])
@in_loop
async def test_the_next_agent_finishes_a_seal_that_was_cut_off(tmp_path, monkeypatch, step):
    def die(*_, **__):
        raise OSError("killed")

    images = Images(tmp_path)
    draft(images)
    with monkeypatch.context() as patch:
        patch.setattr(Path, step, die)
        with pytest.raises(OSError, match="killed"):
            await images.seal(NAME)

    async with Node(tmp_path.parent, tmp_path.name, host="") as node:
        assert node.images.is_complete(NAME)
        await node.keeper.obtain(NAME, (await node.images.seal(NAME)).digest)
        assert (node.files(), node.keeper.reports()) == (FILES, {NAME: ImageReport(held=True)})


@in_loop
async def test_what_was_only_in_the_page_cache_does_not_count_after_a_reboot(tmp_path, monkeypatch):
    images = Images(tmp_path)
    draft(images, "sealed")
    draft(images, "drafted")
    await images.seal("sealed")
    with images.arrival("fetched", 0) as directory:
        shutil.copytree(images.path("sealed"), directory, dirs_exist_ok=True)
        images.adopt("fetched", directory)
    assert (images.exists("fetched"), list(images.reports())) == (True, ["sealed"])

    monkeypatch.setattr(sealing, "boot_identity", lambda: "another boot")
    images = Images(tmp_path)

    assert [images.is_complete(name) for name in ("sealed", "drafted", "fetched")] == [True, False, False]
    with pytest.raises(OSError, match="not completed since the node started"):
        await images.seal("drafted")


@pytest.mark.parametrize("make", [Path.mkdir, os.mkfifo, lambda path: path.symlink_to("core-1.img")])
@in_loop
async def test_only_regular_files_are_sealed(tmp_path, make):
    images = Images(tmp_path)
    draft(images)
    make(images.path(f"{NAME}.draft") / "odd")
    with pytest.raises(OSError, match="cannot hold 'odd'"):
        await images.seal(NAME)


@in_loop
async def test_an_image_of_format_1_is_restored_unverified(tmp_path):
    with_sample(tmp_path, 1)
    async with lone_node(tmp_path) as node:
        await node.keeper.obtain(NAME, None)
        manifest = node.images.manifest(NAME)
        assert (manifest.job, manifest.container_image) == ("team/job", "sha256:abc")
        assert (node.images.saved(NAME), node.keeper.reports()) == (None, {NAME: ImageReport(held=True)})


@in_loop
async def test_an_image_of_format_2_keeps_its_digest(tmp_path):
    with_sample(tmp_path, 2)
    async with lone_node(tmp_path) as node:
        await node.keeper.obtain(NAME, SAMPLE_DIGEST)
        saved = node.images.saved(NAME)
        assert (saved.digest, saved.parked_seconds, saved.gpu.driver) == (SAMPLE_DIGEST, 3, "580.65")
        assert (saved.platform.criu, node.images.manifest(NAME).card) == ("4.1.1", "GPU-1")


@in_loop
async def test_an_image_of_a_newer_format_is_kept_for_a_newer_agent(tmp_path):
    manifest = b'{"formatVersion": 3}'
    (with_sample(tmp_path, 2) / "manifest.json").write_bytes(manifest)
    async with lone_node(tmp_path) as node:
        with pytest.raises(UnreachableImage, match="has format 3, and this agent reads only up to 2"):
            await node.keeper.obtain(NAME, sha256(manifest))
        with pytest.raises(ValueError, match="has format 3"):
            node.images.manifest(NAME)
        assert node.on_disk() == [NAME]


@pytest.mark.parametrize("restarted", [False, True], ids=["running", "restarted"])
@pytest.mark.parametrize("kind", DAMAGE)
@in_loop
async def test_a_damaged_image_is_set_aside_and_reported_across_restarts(tmp_path, kind, restarted):
    harm, words = DAMAGE[kind]
    node = lone_node(tmp_path)
    saved = await node.save()
    harm(node.images.path(NAME))
    node = lone_node(tmp_path) if restarted else node

    with pytest.raises(DamagedImage, match="manifest" if restarted and "manifest" in kind else words):
        await node.keeper.obtain(NAME, saved.digest)

    assert f"{NAME}.damaged" in node.on_disk()
    report = node.keeper.reports()[NAME]
    assert (report.held, bool(report.problem)) == (False, True)
    assert lone_node(tmp_path).keeper.reports()[NAME] == report


@in_loop
async def test_a_whole_image_is_refused_under_another_digest(tmp_path):
    node = lone_node(tmp_path)
    await node.save()
    with pytest.raises(DamagedImage, match="does not match the recorded digest"):
        await node.keeper.obtain(NAME, "0" * 64)


@in_loop
async def test_an_image_that_is_nowhere_is_given_up(tmp_path):
    with pytest.raises(DamagedImage, match="not there; there is no other copy"):
        await lone_node(tmp_path).keeper.obtain(NAME, None)


@pytest.mark.parametrize(
    "name", ["../up", "/etc/passwd", "a/b", "..", ".unsynced", "manifest.json", "", "a\0", "a\n", "x" * 300]
)
def test_no_manifest_names_a_file_outside_its_image(name):
    manifest = json.dumps({"formatVersion": 2, "files": {name: {"size": 0, "blake3": ""}}}).encode()
    with pytest.raises(DamagedImage, match="bad entry"):
        entries(manifest, sha256(manifest))


_KEYS = st.sampled_from(["formatVersion", "files", "size", "blake3", "core.img"])
_VALUES = st.recursive(
    st.none() | st.integers(-1, 2) | st.floats() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(_KEYS, inner, max_size=3),
)


@given(
    _VALUES | st.fixed_dictionaries({"formatVersion": st.just(2), "files": st.dictionaries(_KEYS, _VALUES)})
)
def test_any_manifest_gives_sound_entries_or_a_named_error(stated):
    manifest = json.dumps(stated).encode()
    try:
        found = entries(manifest, sha256(manifest))
    except (DamagedImage, UnreachableImage) as error:
        assert "manifest" in str(error) or "format" in str(error)
    else:
        assert all(isinstance(entry.size, int) and entry.size >= 0 for entry in found)


@given(st.lists(st.binary(min_size=1, max_size=4), max_size=4), st.none() | st.binary(max_size=8))
def test_a_file_comes_through_whole_only_if_it_is_right(chunks, other):
    content, passed = b"".join(chunks), bytearray()
    expected = content if other is None else other
    try:
        for chunk in checked(chunks, Entry("file", len(expected), blake3(expected).hexdigest())):
            passed += chunk
    except DamagedImage:
        assert content != expected
        assert not passed or len(passed) < len(expected)
    else:
        assert passed == expected


@in_loop
async def test_images_drafts_and_arrivals_all_count_against_the_quota(tmp_path):
    images, settings = Images(tmp_path), ImageSettings(node_quota="10M", keep_free_percent=0)
    draft(images)
    saved = await images.seal(NAME)
    (images.new_draft("next") / "pages").write_bytes(bytes(1000))
    with images.arrival("coming", 2000):
        room, limit = images.room(settings)
    assert (room, "nodeQuota: 10M" in limit) == (10_000_000 - saved.size - 3000, True)
    assert images.room(ImageSettings(node_quota="1M"))[0] == 0


@pytest.mark.parametrize(("percent", "expected"), [(0, 300_000), (10, 210_000), (50, 0)])
def test_the_disk_is_measured_as_df_does(tmp_path, monkeypatch, percent, expected):
    # 600 blocks are used, 300 are available, and 100 are reserved.
    disk = SimpleNamespace(f_frsize=1000, f_blocks=1000, f_bfree=400, f_bavail=300)
    monkeypatch.setattr(os, "statvfs", lambda _: disk)
    room, limit = Images(tmp_path).room(ImageSettings(keep_free_percent=percent))
    assert (room, f"keepFreePercent: {percent}" in limit) == (expected, True)


@in_loop
async def test_what_is_neither_granted_nor_in_use_is_removed(tmp_path):
    earlier = lone_node(tmp_path)
    for name in (NAME, "in-use", "given-up", "damaged"):
        await earlier.save(name)
    earlier.images.mark_damaged("damaged", "a test")
    for name in ("being-written", "abandoned", "half-fetched"):
        earlier.images.new_draft(name)
    earlier.images.path("half-fetched.draft").rename(earlier.images.path(f"{NAME}.1a2b"))

    node = lone_node(tmp_path)
    node.in_use = {"in-use", "being-written"}
    async with node:
        await until(lambda: node.on_disk() == ["being-written.draft", "in-use", NAME])
        assert set(node.keeper.reports()) == {NAME, "in-use"}
        node.in_use = set()
        node.grant(images=())
        await until(lambda: not node.on_disk())
        assert (node.keeper.reports(), node.images.used()) == ({}, 0)


@in_loop
async def test_a_turn_does_not_list_the_disk(tmp_path, monkeypatch):
    node = lone_node(tmp_path)
    await node.save()
    with monkeypatch.context() as patch:
        patch.delattr(Path, "iterdir")
        node.grant()
        assert node.keeper.reports()[NAME].held


def test_the_log_of_a_failure_stays_for_a_week(tmp_path):
    images = Images(tmp_path)
    days = {"failed-lately": 6, "failed-long-ago": 8, "running": 8, "succeeded": 1}
    for uid, age in days.items():
        directory = images.logs(uid)
        (directory / "dump.log").touch()
        if uid == "succeeded":
            images.discard_logs(uid)
        os.utime(directory, (0, time.time() - age * 86400))
    images.logs("just-begun")

    images.remove_old_logs({"running"})

    assert {path.name for path in (tmp_path / "logs").iterdir()} == {"failed-lately", "running", "just-begun"}
