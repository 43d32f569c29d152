"""Agents' image keepers on loopback, with the test in the operator's place."""

import asyncio
import contextlib
import functools
import random
import time

from slackwater.agent.checkpoint.images import Images, Manifest
from slackwater.agent.stores.errands import Mounts
from slackwater.agent.stores.keeper import Keeper
from slackwater.agent.tasks import Tasks
from slackwater.api.base import at
from slackwater.api.images import Transfer
from slackwater.api.ledger import LedgerSpec

NAME = "pod"
CLUSTER = "cluster-a"
MANIFEST = Manifest(job="team/job", container_image="sha256:abc", taken_at=at(1_800_000_000))
# The largest takes several chunks.
FILES = {"empty": b"", "core-1.img": b"registers", "pages-1.img": random.Random(0).randbytes(2_500_000)}


def flip(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


def relink(path):
    path.symlink_to(path.rename(path.parent.with_name("elsewhere")))


# What is done to a directory with FILES, and what a reader then says.
DAMAGE = {
    "a bit is flipped": (lambda image: flip(image / "pages-1.img"), "pages-1.img does not match"),
    "a file is cut short": (lambda image: (image / "core-1.img").write_bytes(b"re"), "has 2 of 9 bytes"),
    "a file has grown": (lambda image: (image / "empty").write_bytes(b"x"), "empty is longer"),
    "a file is gone": (lambda image: (image / "core-1.img").unlink(), "core-1.img is missing"),
    "a file is a link": (lambda image: relink(image / "core-1.img"), "core-1.img is not a regular file"),
    "the manifest is altered": (lambda image: flip(image / "manifest.json"), "does not match the recorded"),
    "the manifest is gone": (lambda image: (image / "manifest.json").unlink(), "manifest.json is missing"),
}


def in_loop(test):
    @functools.wraps(test)
    def run(*arguments, **fixtures):
        asyncio.run(asyncio.wait_for(test(*arguments, **fixtures), 60))

    return run


def draft(images, name=NAME, files=FILES):
    directory = images.new_draft(name)
    for file, content in files.items():
        (directory / file).write_bytes(content)
    images.complete(name, MANIFEST)


def files_in(directory):
    return {path.name: path.read_bytes() for path in directory.glob("[!.]*") if path.name != "manifest.json"}


def transfer(saved, *sources, readers=(), **more):
    return Transfer(
        digest=saved.digest,
        size=saved.size,
        sources={source.name: source.keeper.peer for source in sources},
        readers=tuple(reader.keeper.peer.certificate for reader in readers),
        **more,
    )


async def until(probe, seconds=20):
    deadline = time.monotonic() + seconds
    while not (result := probe()):
        assert time.monotonic() < deadline, f"waited in vain at line {probe.__code__.co_firstlineno}"
        await asyncio.sleep(0.005)
    return result


class Node:
    """Runs while its `async with` block does. A second one of the same name is its agent after a restart."""

    def __init__(self, root, name, host="127.0.0.1", port=0, **settings):
        self.name, self.state, self.in_use = name, root / name, set()
        self.images, self._tasks = Images(self.state), Tasks()
        mounts = Mounts(volume=root / "volume", s3_secret=root / "secret")
        self.keeper = Keeper(
            self.images, self._tasks, self.state, host, lambda: None, port=port, mounts=mounts
        )
        self.grants = LedgerSpec(cluster=CLUSTER, images=(NAME,), checkpoints=settings)
        self._expects_peer = host and not port

    async def __aenter__(self):
        self._loops = [asyncio.create_task(self.keeper.serve()), asyncio.create_task(self._turn())]
        await until(lambda: self.keeper.peer or not self._expects_peer)
        return self

    async def __aexit__(self, *_):
        for loop in reversed(self._loops):
            loop.cancel()
            with contextlib.suppress(asyncio.CancelledError):
                await loop
        await self._tasks.finish(5)

    async def save(self, name=NAME, files=FILES):
        self.grant(images=(*self.grants.images, name))
        draft(self.images, name, files)
        return await self.images.seal(name)

    def grant(self, **changes):
        self.grants = self.grants.model_copy(update=changes)
        self.keeper.advance(self.grants, self.in_use)

    def order(self, saved, *sources, **more):
        self.grant(transfers=self.grants.transfers | {saved.id: transfer(saved, *sources, **more)})

    async def report(self, is_right, name=NAME):
        return await until(lambda: (found := self.keeper.reports().get(name)) and is_right(found) and found)

    async def upload(self, saved):
        self.order(saved, upload=True)
        return await self.report(lambda report: report.stored_in or report.problem, saved.id)

    def on_disk(self):
        return sorted(path.name for path in (self.state / "images").iterdir())

    def files(self, name=NAME):
        return files_in(self.images.path(name))

    async def _turn(self):
        while True:
            self.keeper.advance(self.grants, self.in_use)
            await asyncio.sleep(0.01)
