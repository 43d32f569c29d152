"""Images go from agent to agent over real TLS on loopback, and to nobody else."""

import asyncio
import contextlib
import resource
import socket
import ssl
import threading
import tracemalloc

import pytest

from slackwater.agent.checkpoint.contents import DamagedImage, Directory, UnreachableImage
from slackwater.agent.stores import checking, errands, fetches, peer_server
from slackwater.agent.stores.peer_protocol import tls_context
from slackwater.api.images import ImageReport, Peer
from tests.unit.image_nodes import DAMAGE, FILES, NAME, Node, flip, in_loop, until


@contextlib.asynccontextmanager
async def pair(root, **settings):
    """The first has an image, and lets the second read it."""
    async with Node(root, "holder") as holder, Node(root, "taker", **settings) as taker:
        saved = await holder.save()
        holder.order(saved, readers=[taker])
        yield holder, taker, saved


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(fetches, "_GRANT_LAG_SECONDS", 0)


@pytest.fixture
def gate(monkeypatch):
    """Holders stop before each image's last file, until the gate is set."""
    gate, chunks = threading.Event(), Directory.chunks
    gate.waiting = []

    class Gated(Directory):
        def chunks(self, entry):
            if entry.name == "pages-1.img":
                gate.waiting.append(entry)
                gate.wait(20)
            return chunks(self, entry)

    monkeypatch.setattr(peer_server, "Directory", Gated)
    yield gate
    gate.set()


def connect(node):
    host, _, port = node.keeper.peer.address.rpartition(":")
    return socket.create_connection((host, int(port)), 5)


async def ask(node, context, request=f"slackwater/1 restore {NAME}\n"):
    """All that the node's agent answers."""

    def talk():
        with connect(node) as plain, contextlib.suppress(ssl.SSLError, ConnectionError):
            connection = context.wrap_socket(plain) if context else plain
            with connection, connection.makefile("rb") as stream:
                connection.sendall(request.encode())
                return stream.read()
        return b""

    return await asyncio.to_thread(talk)


def as_agent(node, towards):
    return tls_context(node.state / "peer.pem", [towards.keeper.peer.certificate], server=False)


@in_loop
async def test_a_second_node_gets_a_copy_and_reports_it(tmp_path):
    async with pair(tmp_path) as (holder, taker, saved):
        taker.order(saved, holder, fetch=True)
        assert await taker.report(bool) == ImageReport(held=True)
        assert (taker.files(), taker.images.saved(NAME)) == (FILES, saved)
        assert {path.stat().st_mode & 0o077 for path in taker.images.path(NAME).iterdir()} == {0}
        assert not taker.images.unsynced()


@in_loop
async def test_a_restore_reads_a_fetched_image_only_once_but_the_next_restore_checks_it(
    tmp_path, monkeypatch
):
    async with pair(tmp_path) as (holder, taker, saved):
        taker.order(saved, holder)
        with monkeypatch.context() as patch:
            patch.delattr(checking, "_read")
            await taker.keeper.obtain(NAME, saved.digest)
        await taker.report(lambda report: report.held)

        flip(taker.images.path(NAME) / "pages-1.img")
        await taker.keeper.obtain(NAME, saved.digest)

        assert (taker.files(), taker.images.damage(NAME)) == (
            FILES,
            "pages-1.img does not match its checksum",
        )
        assert await taker.report(lambda report: report.held) == ImageReport(held=True)


@in_loop
async def test_an_agent_holds_only_a_few_chunks_of_an_image_that_it_seals_checks_and_serves(tmp_path):
    files = {"pages-1.img": bytes(32 << 20)}
    async with pair(tmp_path) as (holder, taker, _):
        tracemalloc.start()
        try:
            saved = await holder.save("large", files)
            holder.order(saved, readers=[taker])
            taker.order(saved, holder)
            for node in (holder, taker):
                await node.keeper.obtain("large", saved.digest)
            assert tracemalloc.get_traced_memory()[1] < 8 << 20
        finally:
            tracemalloc.stop()


@pytest.mark.parametrize("kind", ["a bit is flipped", "a file is cut short", "the manifest is altered"])
@in_loop
async def test_a_damaged_copy_is_not_taken_and_its_holder_finds_out(tmp_path, kind):
    harm, words = DAMAGE[kind]
    async with pair(tmp_path) as (holder, taker, saved):
        harm(holder.images.path(NAME))
        taker.order(saved, holder)
        with pytest.raises(DamagedImage, match="node holder: "):
            await taker.keeper.obtain(NAME, saved.digest)
        assert words in (await holder.report(lambda report: not report.held)).problem
        assert await ask(holder, as_agent(taker, holder)) == b"damaged 0\n"
        await until(lambda: not taker.on_disk())


@in_loop
async def test_a_holder_cannot_pass_off_another_image(tmp_path):
    async with pair(tmp_path) as (holder, taker, _):
        expected = await holder.save("other", {"core-1.img": b"other registers"})
        taker.order(expected.model_copy(update={"id": NAME}), holder)
        with pytest.raises(DamagedImage, match="does not match the recorded digest"):
            await taker.keeper.obtain(NAME, expected.digest)
        assert not taker.images.exists(NAME)


@in_loop
async def test_an_image_is_given_up_only_when_every_source_has_answered(tmp_path):
    async with pair(tmp_path) as (holder, taker, saved), Node(tmp_path, "empty") as empty:
        empty.order(saved, readers=[taker])
        async with Node(tmp_path, "dead") as dead:
            pass
        taker.order(saved, empty, dead)
        with pytest.raises(
            UnreachableImage, match=r"empty: it is not there; node dead: .* cannot be reached"
        ):
            await taker.keeper.obtain(NAME, saved.digest)

        taker.order(saved, empty)
        with pytest.raises(DamagedImage, match="empty: it is not there"):
            await taker.keeper.obtain(NAME, saved.digest)

        taker.order(saved, empty, dead, holder)
        await taker.keeper.obtain(NAME, saved.digest)
        assert taker.files() == FILES


@in_loop
async def test_a_source_that_is_named_meanwhile_is_tried_before_giving_up(tmp_path, gate):
    async with pair(tmp_path) as (holder, taker, saved), Node(tmp_path, "good") as good:
        await good.save()
        good.order(saved, readers=[taker])
        flip(holder.images.path(NAME) / "pages-1.img")
        taker.order(saved, holder)
        restore = asyncio.create_task(taker.keeper.obtain(NAME, saved.digest))
        await until(lambda: gate.waiting)
        taker.order(saved, good)
        gate.set()
        await restore
        assert taker.files() == FILES


@in_loop
async def test_a_grant_that_lags_is_waited_for(tmp_path, monkeypatch):
    refusals, decline = [], peer_server._decline
    monkeypatch.setattr(peer_server, "_decline", lambda *asked: refusals.append(asked) or decline(*asked))
    async with pair(tmp_path) as (holder, taker, saved):
        holder.grant(transfers={"other": holder.grants.transfers[NAME]})
        taker.order(saved, holder)
        restore = asyncio.create_task(taker.keeper.obtain(NAME, saved.digest))
        await until(lambda: refusals)
        holder.order(saved, readers=[taker])
        await restore
        assert taker.files() == FILES


@in_loop
async def test_only_the_readers_of_that_very_image_get_it(tmp_path):
    async with pair(tmp_path) as (holder, taker, _), Node(tmp_path, "third") as third:
        anonymous = ssl.create_default_context(cadata=holder.keeper.peer.certificate)
        anonymous.check_hostname = False
        assert await ask(holder, anonymous) == b""
        assert await ask(holder, as_agent(third, holder)) == b""
        assert b"registers" not in await ask(holder, None)

        holder.order(await holder.save("other"), readers=[third])
        assert await ask(holder, as_agent(third, holder)) == b"refused 0\n"
        assert b"registers" in await ask(holder, as_agent(taker, holder))

        holder.grant(transfers={})
        assert await ask(holder, as_agent(taker, holder)) == b""


@in_loop
async def test_a_reader_gets_nothing_by_a_malformed_request(tmp_path):
    requests = [
        "slackwater/1 restore ../peer.pem",
        f"slackwater/2 restore {NAME}",
        f"slackwater/1 put {NAME}",
    ]
    async with pair(tmp_path) as (holder, taker, _):
        for request in (*requests, "", "é", "x" * 127):
            assert await ask(holder, as_agent(taker, holder), request + "\n") == b"refused 0\n"


@in_loop
async def test_one_bad_certificate_in_the_ledger_stops_no_other_reader(tmp_path):
    async with pair(tmp_path) as (holder, taker, _):
        good = holder.grants.transfers[NAME]
        bad = ("nonsense", f"{ssl.PEM_HEADER}\nAAAA\n{ssl.PEM_FOOTER}", f"{ssl.PEM_HEADER}\n{ssl.PEM_FOOTER}")
        holder.grant(transfers={NAME: good.model_copy(update={"readers": (*bad, *good.readers)})})
        assert b"registers" in await ask(holder, as_agent(taker, holder))


@in_loop
async def test_a_server_with_another_certificate_is_not_believed(tmp_path):
    async with pair(tmp_path) as (holder, taker, saved), Node(tmp_path, "heir") as heir:
        heir.order(saved, readers=[taker])
        holder.keeper.peer = Peer(
            address=heir.keeper.peer.address, certificate=holder.keeper.peer.certificate
        )
        taker.order(saved, holder)
        with pytest.raises(UnreachableImage, match="has another certificate"):
            await taker.keeper.obtain(NAME, saved.digest)


@in_loop
async def test_an_image_is_waited_for_while_either_agent_has_no_peer(tmp_path):
    async with pair(tmp_path) as (holder, taker, saved), Node(tmp_path, "older", host="") as older:
        older.order(saved, holder)
        with pytest.raises(UnreachableImage, match="this node's agent has no certificate"):
            await older.keeper.obtain(NAME, saved.digest)

        holder.keeper.peer = Peer(address="", certificate="")
        taker.order(saved, holder)
        with pytest.raises(UnreachableImage, match="node holder: its agent serves no images"):
            await taker.keeper.obtain(NAME, saved.digest)


@in_loop
async def test_idle_strangers_are_dropped_and_keep_no_agent_out(tmp_path, impatient):
    async with pair(tmp_path) as (holder, taker, saved):
        with contextlib.ExitStack() as stack:
            strangers = [stack.enter_context(connect(holder)) for _ in range(40)]
            taker.order(saved, holder)
            await taker.keeper.obtain(NAME, saved.digest)
            assert [stranger.recv(1) for stranger in strangers[:24]] == [b""] * 24


@in_loop
async def test_a_silent_stranger_is_dropped_in_time(tmp_path, monkeypatch):
    monkeypatch.setattr(peer_server, "_GREETING_SECONDS", 0.01)
    async with pair(tmp_path) as (holder, _, _):
        with connect(holder) as stranger:
            assert await asyncio.to_thread(stranger.recv, 1) == b""


@in_loop
async def test_a_refused_copy_is_reported_and_tried_again(tmp_path, impatient):
    async with pair(tmp_path) as (holder, taker, saved):
        holder.grant(transfers={})
        taker.order(saved, holder, fetch=True)
        assert await taker.report(bool) == ImageReport(problem="node holder: its agent refused this node")
        holder.order(saved, readers=[taker])
        assert await taker.report(lambda report: report.held) == ImageReport(held=True)


@in_loop
async def test_an_image_beyond_the_quota_is_waited_for(tmp_path):
    async with pair(tmp_path, node_quota="1Mi") as (holder, taker, saved):
        taker.order(saved, holder, fetch=True)
        with pytest.raises(UnreachableImage, match=r"2Mi does not fit into .*nodeQuota: 1Mi"):
            await taker.keeper.obtain(NAME, saved.digest)
        assert ("nodeQuota" in taker.keeper.reports()[NAME].problem, taker.on_disk()) == (True, [])


@in_loop
async def test_a_disk_that_takes_no_more_is_named_and_left_clean(tmp_path):
    async with pair(tmp_path) as (holder, taker, saved):
        taker.order(saved, holder)
        limits = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, limits[1]))
        try:
            with pytest.raises(UnreachableImage, match="this node's disk cannot be written"):
                await taker.keeper.obtain(NAME, saved.digest)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        await until(lambda: not taker.on_disk())


@in_loop
async def test_a_cancelled_restore_leaves_nothing_and_the_next_one_works(tmp_path, gate):
    async with pair(tmp_path) as (holder, taker, saved):
        taker.order(saved, holder)
        restore = asyncio.create_task(taker.keeper.obtain(NAME, saved.digest))
        await until(lambda: gate.waiting)
        restore.cancel()
        await until(lambda: not taker.on_disk())
        gate.set()
        await taker.keeper.obtain(NAME, saved.digest)
        assert taker.files() == FILES


@in_loop
async def test_a_restore_joins_its_own_copy_and_overtakes_the_others(tmp_path, gate):
    async with pair(tmp_path) as (holder, taker, first):
        second, queued, last = [await holder.save(name) for name in ("second", "queued", "last")]
        for saved in (first, second, queued, last):
            holder.order(saved, readers=[taker])
            taker.order(saved, holder, fetch=True)
        await until(lambda: len(gate.waiting) == 2)

        restores = asyncio.gather(*(taker.keeper.obtain(each.id, each.digest) for each in (first, last)))
        await until(lambda: len(gate.waiting) == 3)
        assert sorted(name.partition(".")[0] for name in taker.on_disk()) == ["last", NAME, "second"]
        gate.set()
        await restores
        await taker.report(lambda report: report.held, "queued")
        assert len(gate.waiting) == 4


@in_loop
async def test_a_transfer_that_stalls_is_ended(tmp_path, gate, monkeypatch):
    monkeypatch.setattr(errands, "_STALL_SECONDS", 0.2)
    async with pair(tmp_path) as (holder, taker, saved):
        taker.order(saved, holder)
        with pytest.raises(UnreachableImage, match=r"nothing moved for 0\.2 s"):
            await taker.keeper.obtain(NAME, saved.digest)


@in_loop
async def test_a_cut_connection_is_not_taken_for_damage(tmp_path, gate):
    async with pair(tmp_path) as (holder, taker, saved):
        taker.order(saved, holder)
        restore = asyncio.create_task(taker.keeper.obtain(NAME, saved.digest))
        await until(lambda: gate.waiting)
        holder.grant(images=(), transfers={})
        gate.set()
        with pytest.raises(UnreachableImage, match="the connection was cut"):
            await restore


@in_loop
async def test_an_agent_keeps_its_certificate_unless_the_file_is_damaged(tmp_path):
    async def certificate():
        async with Node(tmp_path, "node") as node:
            return node.keeper.peer.certificate

    first, key_file = await certificate(), tmp_path / "node/peer.pem"
    assert ("PRIVATE" in first, key_file.stat().st_mode & 0o077) == (False, 0)
    assert await certificate() == first
    key_file.write_text("damaged")
    assert await certificate() != first


@in_loop
async def test_an_agent_that_cannot_listen_goes_on_without_a_peer(tmp_path, caplog):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for host, words in (("", "POD_IP is not set"), ("127.0.0.1", "already in use")):
            async with Node(tmp_path, "node", host, taken.getsockname()[1]) as node:
                await until(lambda words=words: words in caplog.text)
                await node.keeper.obtain(NAME, (await node.save()).digest)
                assert node.keeper.peer is None
