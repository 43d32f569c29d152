"""Images go through a volume that the agents share."""

import os
import shutil

import pytest

from slackwater.agent.checkpoint.contents import DamagedImage, UnreachableImage
from slackwater.agent.stores import worker
from slackwater.api.config import ImageSettings
from slackwater.api.images import ImageReport, StoreReport
from tests.unit.image_nodes import CLUSTER, DAMAGE, FILES, NAME, Node, files_in, flip, in_loop, until


@pytest.fixture
def volume(tmp_path):
    (tmp_path / "volume").mkdir()
    return tmp_path / "volume"


def node(root, name="holder"):
    return Node(root, name, host="", store="Volume")


def place(volume):
    return {"kind": "volume", "cluster": CLUSTER, "mount": str(volume)}


async def stored(root, volume):
    """Without a worker process, for speed."""
    holder = node(root)
    saved = await holder.save()
    worker.upload(place(volume), NAME, saved.digest, str(holder.images.path(NAME)))
    return saved


@in_loop
async def test_an_image_outlives_its_node(tmp_path, volume):
    async with node(tmp_path) as holder:
        saved = await holder.save()
        assert await holder.upload(saved) == ImageReport(held=True, stored_in="volume")
    assert node(tmp_path).keeper.reports()[NAME].stored_in == "volume", "a restart uploads it again"
    assert {path.stat().st_mode & 0o077 for path in volume.rglob("*")} == {0}
    shutil.rmtree(holder.state)

    async with node(tmp_path, "taker") as taker:
        taker.order(saved, in_store=True)
        await taker.keeper.obtain(NAME, saved.digest)
        assert taker.files() == FILES


@in_loop
async def test_a_missing_mount_is_named_and_never_made(tmp_path):
    async with node(tmp_path) as holder:
        report = await holder.upload(await holder.save())
        assert (report.held, "no volume is mounted" in report.problem) == (True, True)
        assert not (tmp_path / "volume").exists()

        (tmp_path / "volume").mkdir()
        assert await holder.report(lambda report: report.stored_in) == ImageReport(
            held=True, stored_in="volume"
        )


@in_loop
async def test_a_damaged_image_is_not_uploaded(tmp_path, volume):
    async with node(tmp_path) as holder:
        saved = await holder.save()
        flip(holder.images.path(NAME) / "pages-1.img")
        assert await holder.upload(saved) == ImageReport(problem="pages-1.img does not match its checksum")
        assert list((volume / CLUSTER).iterdir()) == []


def as_pipe(image):
    (image / "empty").unlink()
    os.mkfifo(image / "empty")


HARM = DAMAGE | {
    "a file is a pipe": (as_pipe, "not a regular file"),
    "all is gone": (shutil.rmtree, "manifest.json is missing"),
}


@pytest.mark.parametrize("kind", HARM)
@in_loop
async def test_an_altered_image_is_refused(tmp_path, volume, kind):
    harm, words = HARM[kind]
    saved, into = await stored(tmp_path, volume), tmp_path / "into"
    harm(volume / CLUSTER / NAME)
    into.mkdir()
    with pytest.raises(DamagedImage, match=words):
        worker.fetch(place(volume), NAME, saved.digest, str(into))
    assert not (into / "manifest.json").exists()


@in_loop
async def test_an_upload_replaces_whatever_has_its_name(tmp_path, volume):
    outside = tmp_path / "outside"
    outside.mkdir()
    (outside / "file").write_bytes(b"untouched")
    (volume / CLUSTER / f"{NAME}.abandoned").mkdir(parents=True)
    (volume / CLUSTER / NAME).symlink_to(outside)

    for _ in range(2):
        await stored(tmp_path, volume)

    assert [path.name for path in (volume / CLUSTER).iterdir()] == [NAME]
    assert (files_in(volume / CLUSTER / NAME), files_in(outside)) == (FILES, {"file": b"untouched"})


@pytest.mark.parametrize(("cluster", "name"), [("", NAME), ("..", NAME), (CLUSTER, "../up"), (CLUSTER, "")])
def test_no_name_leads_out_of_the_clusters_directory(tmp_path, volume, cluster, name):
    with pytest.raises(UnreachableImage, match="name"):
        worker.upload(place(volume) | {"cluster": cluster}, name, "0" * 64, str(tmp_path))
    assert list(volume.iterdir()) == []


@in_loop
async def test_an_empty_volume_or_none_at_all_does_not_prove_an_image_lost(tmp_path, volume):
    saved = await node(tmp_path).save()
    async with node(tmp_path, "taker") as taker:
        taker.order(saved, in_store=True)
        with pytest.raises(UnreachableImage, match="the volume has nothing of this cluster"):
            await taker.keeper.obtain(NAME, saved.digest)
        taker.grant(checkpoints=ImageSettings())
        with pytest.raises(UnreachableImage, match="no shared store is configured"):
            await taker.keeper.obtain(NAME, saved.digest)


@in_loop
async def test_the_collector_removes_exactly_what_it_is_told_to(tmp_path, volume):
    staying = [f"{CLUSTER}/{NAME}-1", f"{CLUSTER}/Notes", f"cluster-b/{NAME}"]
    for path in (*staying, f"{CLUSTER}/{NAME}", f"{CLUSTER}/{NAME}.1a", f"{CLUSTER}/unfinished.2b"):
        (volume / path).mkdir(parents=True)
    async with node(tmp_path) as collector:
        collector.grant(collects=True)
        listed = await until(lambda: collector.keeper.store_report)
        assert listed == StoreReport(name="volume", images=(NAME, f"{NAME}-1", "unfinished"))

        collector.grant(discard=(NAME, "unfinished", "long-gone"))
        await until(lambda: collector.keeper.store_report.images == (f"{NAME}-1",))
        assert {str(path.relative_to(volume)) for path in volume.glob("*/*")} == set(staying)

        volume.rename(tmp_path / "unmounted")
        collector.grant(discard=("another",))
        assert "no volume is mounted" in await until(lambda: collector.keeper.store_report.problem)
        assert collector.keeper.store_report.images == (f"{NAME}-1",)

        collector.grant(collects=False)
        assert collector.keeper.store_report is None
