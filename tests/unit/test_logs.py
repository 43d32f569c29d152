"""What a job prints, from its node's files through the agent and the API to `slackwater logs`."""

import asyncio
import functools
import random
import re
import shutil
from pathlib import PurePosixPath

import pytest

from slackwater.agent.logs.files import on_node
from slackwater.api.base import at
from slackwater.api.images import Saved
from slackwater.api.joblog import BLOCK_BYTES, nanoseconds
from slackwater.api.quantities import MIB
from slackwater.cli.logs import reader
from slackwater.cli.logs.command import LogError
from slackwater.decide import logs as limits
from slackwater.decide.flash_pod import PLACEHOLDER_VOLUME
from slackwater.kube.client import ApiError
from tests.unit.fake_logs import World

NO_ANSWER = ApiError(0, "no answer")


@pytest.fixture
def world(tmp_path, monkeypatch):
    monkeypatch.setattr(reader, "_POLL_SECONDS", 0)
    world = World(tmp_path)
    yield world
    world.stop_agent()


def in_a_loop(test):
    @functools.wraps(test)
    def run(*args, **fixtures):
        asyncio.run(test(*args, **fixtures))

    return run


def nothing():
    pass


def numbered(first, count, width=1000):
    return b"".join(b"%*d\n" % (width, number) for number in range(first, first + count))


def noise(size):
    """It cannot be compressed."""
    return random.Random(size).randbytes(size).replace(b"<", b".") + b"\n"


async def run_pod(world, *outputs):
    world.start_pod()
    await world.turn()
    for output in outputs:
        world.say(output)
        await world.turn()
    world.delete_pod()
    await world.turn()


@in_a_loop
async def test_the_output_of_deleted_pods_and_of_the_live_one_is_one_log(world):
    await run_pod(world, b"one\n", b"\xff\x00\r\x1b[1m\n\ncut in ")
    await run_pod(world)
    world.start_pod()
    world.say(b"half\n")
    await world.turn()
    world.say(b"only the kubelet has this\n")

    assert await world.logs() == b"one\n\xff\x00\r\x1b[1m\n\ncut in half\nonly the kubelet has this\n"
    stamped = (await world.logs(timestamps=True, tail=2)).splitlines()
    assert [line[31:] for line in stamped] == [b"cut in half", b"only the kubelet has this"]
    assert all(re.match(rb"2027-01-15T08:00:00\.\d{9}Z ", line) for line in stamped)


@pytest.mark.parametrize("seed", range(25))
@in_a_loop
async def test_a_follower_gets_every_byte_once_whatever_happens(world, seed):
    chance, said = random.Random(seed), bytearray()

    def say():
        lines = numbered(len(said), chance.choice([0, 1, 3, 150]), chance.choice([1, 1, 1, 2000]))
        output = lines + chance.choice([b"", b"", b"half a line "])
        said.extend(output)
        world.say(output, one_stamp=seed % 2)

    def move():
        say()
        world.delete_pod()
        world.start_pod()

    def fail(failure):
        world.failure = failure

    def forget():
        if not list(world.file().parent.glob("*.gz")):
            (world.state / "output.json").write_text("damaged")
        world.restart_agent()

    happenings = [
        *[[say]] * 4,
        [lambda: (say(), world.rotate())],
        [lambda: (say(), world.rotate(), say())],
        [move],
        [world.restart_agent],
        [world.stop_agent, say, lambda: (move(), world.restart_agent())],
        [lambda: fail(NO_ANSWER), say, move, say, lambda: fail(None), nothing, nothing],
        [forget],
        [lambda: setattr(world, "now", world.now + 60)],
    ]
    world.start_pod()
    steps = [step for _ in range(12) for step in chance.choice(happenings)]

    followed = await world.logs(nothing, *steps, lambda: world.end_pod("Succeeded"), follow=True)

    assert re.sub(rb"<no answer[^>]*; trying again>", b"", followed) == said
    await world.turn()
    assert await world.logs() == said


@in_a_loop
async def test_output_is_stored_at_first_then_each_minute_and_at_each_checkpoint(world):
    world.start_pod()

    async def writes_after(seconds, output=b"line\n"):
        world.say(output)
        await world.turn(seconds)
        return len(world.writes)

    assert [await writes_after(seconds) for seconds in (1, 1, 50, 10, 1)] == [1, 1, 1, 2, 2]
    world.report(saved=Saved(id="a", digest="0" * 64, size=1, taken_at=at(0), container_image=""))
    assert [await writes_after(1), await writes_after(1), await writes_after(60)] == [3, 3, 4]
    assert await writes_after(600, b"") == 4
    assert len(world.pieces) == 1


@in_a_loop
async def test_nothing_is_left_on_the_node(world):
    await run_pod(world, b"one\n")
    await world.turn()

    assert not list(world.root.rglob("output/*"))
    assert "sweep" not in (world.state / "output.json").read_text()


@in_a_loop
async def test_a_piece_goes_with_its_job_and_not_to_the_next_of_that_name(world):
    await run_pod(world, b"old\n")
    (piece,) = world.pieces.values()
    assert [(o["kind"], o["uid"]) for o in piece["metadata"]["ownerReferences"]] == [("FlashJob", "job-uid")]

    world.job_uid = "another"

    assert b"old" not in await world.logs()


@in_a_loop
async def test_each_of_the_templates_containers_has_a_log_of_its_own(world):
    world.containers = ("main", "second", PLACEHOLDER_VOLUME)
    world.start_pod()
    for name in world.containers:
        world.say(f"{name}\n".encode(), name)
    await world.turn()
    world.delete_pod()
    await world.turn()

    assert [await world.logs(), await world.logs(container="second")] == [b"main\n", b"second\n"]
    assert {piece["spec"]["container"] for piece in world.pieces.values()} == {"main", "second"}
    with pytest.raises(LogError, match="no container third, only main, second"):
        await world.logs(container="third")


@pytest.mark.parametrize(("tail", "shown"), [(0, b""), (2, b"2\n3\n"), (9, b"1\n2\n3\n")])
@in_a_loop
async def test_a_tail_counts_across_pods_and_is_followed_by_all_that_is_new(world, tail, shown):
    await run_pod(world, b"1\n2\n")
    world.start_pod()
    world.say(b"3\n")
    await world.turn()

    ending = (lambda: world.say(b"4\n5\n6\n"), lambda: world.end_pod("Failed"))
    assert await world.logs(*ending, follow=True, tail=tail) == shown + b"4\n5\n6\n"


@in_a_loop
async def test_a_job_that_prints_without_end_is_held_to_a_rate_and_its_last_words_are_kept(world):
    world.start_pod()
    for _ in range(12):
        world.say(noise(MIB))
        await world.turn()
    world.say(b"last words\n")
    world.delete_pod()
    await world.turn()

    assert sum(len(write["spec"]["data"]) for write in world.writes) < 6.5 * MIB
    log = await world.logs()
    assert set(re.findall(rb"<[^>]*>", log)) == {
        b"<output of pod sweep-1 is missing here: it came too fast to be stored, or the agent was away>"
    }
    assert log.startswith(noise(MIB))
    assert log.endswith(b"\nlast words\n")


@in_a_loop
async def test_what_made_room_is_named_in_its_place(world, monkeypatch):
    monkeypatch.setattr(limits, "JOB_BYTES", 3 * 8192)
    for number in range(3):
        await run_pod(world, b"pod %d\n" % number)
    await run_pod(world, numbered(0, 3 * BLOCK_BYTES // 1000))
    world.prune()

    first, pods, _, middle, rest = re.split(rb"[<>]", await world.logs())

    assert first == b"pod 0\n"
    assert pods.startswith(b"nothing is stored of main in pods sweep-2 to sweep-3")
    assert middle == b"output of pod sweep-4 is missing here: it has made room for newer output"
    assert len(rest) > BLOCK_BYTES
    assert numbered(0, 3 * BLOCK_BYTES // 1000).endswith(rest)


@in_a_loop
async def test_a_follower_does_not_miss_what_is_pruned_behind_it(world, monkeypatch):
    monkeypatch.setattr(limits, "JOB_BYTES", 3 * 8192)
    world.start_pod()
    steps = [functools.partial(world.say, numbered(first, 300)) for first in range(0, 1500, 300)]

    def end():
        world.prune()
        world.say(b"end\n")
        world.delete_pod("Failed")

    assert await world.logs(*steps, end, follow=True) == numbered(0, 1500) + b"end\n"


@in_a_loop
async def test_a_dead_node_costs_the_end_of_one_pods_log(world):
    world.start_pod()
    world.say(b"stored\nhalf")
    await world.turn()
    world.say(b" lost\n")
    world.stop_agent()
    world.kubelet_failure = ApiError(500, "no route to host")
    missing = b"stored\nhalf\n<the last output of pod sweep-1 may be missing here: "
    assert await world.logs() == missing + b"no route to host>"

    world.delete_pod()
    shutil.rmtree(world.root / world.state.relative_to("/"))
    world.restart_agent()
    await run_pod(world, b"again\n")

    assert re.fullmatch(re.escape(missing) + rb"it was not stored[^>]*>again\n", await world.logs())


@in_a_loop
async def test_rotations_while_the_agent_is_away_are_named(world):
    world.start_pod()
    world.say(b"1\n")
    await world.turn()
    world.stop_agent()
    for output in (b"2\n", b"3\n", b"4\n"):
        world.rotate()
        world.say(output)

    assert re.fullmatch(rb"1\n<output of pod sweep-1 may be missing[^>]*>4\n", await world.logs())
    world.restart_agent()
    await world.turn()
    assert re.fullmatch(rb"1\n<output of pod sweep-1 is missing[^>]*away>3\n4\n", await world.logs())


@pytest.mark.parametrize(("lines", "doubted"), [(10, False), (1100, True)])
@in_a_loop
async def test_the_next_agent_stores_a_pod_that_was_deleted_meanwhile(world, lines, doubted):
    world.start_pod()
    await world.turn()
    world.stop_agent()
    world.say(numbered(0, lines))
    world.delete_pod()
    world.restart_agent()
    await world.turn()

    output, _, notice = (await world.logs()).partition(b"<")

    assert output == numbered(0, lines)
    assert notice.startswith(b"the last output of pod sweep-1 may be missing") == doubted


@in_a_loop
async def test_a_damaged_piece_costs_only_itself(world):
    await run_pod(world, b"1\n")
    await run_pod(world, b"2\n")
    next(iter(world.pieces.values()))["spec"]["data"] = "AAAA"

    assert await world.logs() == b"<output of pod sweep-1 is missing here: what is stored is damaged>2\n"


@in_a_loop
async def test_a_refusal_is_not_repeated_at_once_nor_for_ever(world, caplog):
    world.start_pod()
    world.say(b"1\n")
    world.failure = ApiError(403, "exceeded quota")
    for _ in range(20):
        await world.turn()
    assert caplog.text.count("exceeded quota") == 1

    world.delete_pod()
    await world.turn(30)
    await world.turn()
    assert "sweep" not in (world.state / "output.json").read_text()


@in_a_loop
async def test_a_follower_stops_when_its_job_is_replaced_or_it_loses_its_rights(world):
    world.start_pod()
    with pytest.raises(LogError, match="was deleted"):
        await world.logs(lambda: setattr(world, "job_uid", "another"), follow=True)
    with pytest.raises(LogError, match="is forbidden"):
        await world.logs(lambda: setattr(world, "failure", ApiError(403, "it is forbidden")), follow=True)


@in_a_loop
async def test_a_pod_that_only_has_the_name_is_not_read(world):
    world.start_pod()
    world.stop_agent()
    world.say(b"a stranger's\n")
    del world.pods["sweep-1"]["metadata"]["ownerReferences"]

    assert await world.logs() == b""


def test_links_on_the_node_are_followed_inside_its_root(tmp_path):
    (tmp_path / "var").mkdir()
    (tmp_path / "var/log").symlink_to("/data/log")
    (tmp_path / "data").symlink_to("../../disk")

    assert on_node(tmp_path, PurePosixPath("/var/log/pods")) == tmp_path / "disk/log/pods"


@pytest.mark.parametrize(
    ("stamp", "expected"),
    [
        (b"1970-01-01T00:00:01Z", 10**9),
        (b"1970-01-01T02:00:01.05+02:00", 1_050_000_000),
        (b"1970-13-01T00:00:01Z", None),
        (b"unable", None),
    ],
)
def test_timestamps(stamp, expected):
    assert nanoseconds(stamp) == expected
