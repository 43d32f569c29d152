"""The real agent and the real guard together, on one emulated card of 80 GiB."""

import os
import struct
from pathlib import Path
from uuid import UUID

import pytest

from tests.gpu.harness import GIB, wait_until
from tests.testbed import gpu_driver
from tests.testbed.gpu_node import CARD, OWNER, SOCKET, gpu_node
from tests.unit.builders import uid_of

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="cgroups and mounts need root")
exhaustive = pytest.mark.exhaustive


def request(card=CARD, version=1, gib=70):
    return struct.pack("<HHI16sQ", version, 1, 30_000, UUID(card[4:]).bytes, gib * GIB).hex()


@pytest.fixture
def node(environment):
    with gpu_node(Path(environment["LD_LIBRARY_PATH"])) as node:
        yield node


def start(node, loans, *, transparent=True, **terms):
    """Gives the owner's process, and by name the jobs, which have nearly filled their loans in GiB."""
    node.terms |= terms
    owner = node.start_process()
    jobs = {name: node.lend(name, gib * GIB, transparent=transparent) for name, gib in loans.items()}
    for name, job in jobs.items():
        job.call("open_context")
        job.call("fill", loans[name] * GIB - GIB // 2)
    owner.call("open_context")
    node.start_agent()
    wait_until(node.card_report)
    return owner, jobs


def gets(owner, gib):
    return not owner.call("grow", [gib * GIB])["failed"]


def calls(node, name):
    """The processes that the driver has been given that call for."""
    lines = [line.split() for line in node.driver_calls.read_text().splitlines()]
    return [int(line[1]) for line in lines if (line[0], line[2]) == (name, "began")]


def slow_down(node, seconds_per_gib):
    gpu_driver.create_cards(node.directory / "cards", [CARD], seconds_per_gib=seconds_per_gib)


def test_only_the_owner_takes_back_and_only_whom_it_needs(node):
    strangers = [node.start_process(OWNER, "helper"), node.start_process("other")]
    owner, jobs = start(node, {"small": 8, "middle": 16, "large": 32})
    assert owner.call("free_bytes") > 79 * GIB

    assert [each.call("ask", SOCKET, request()) for each in strangers] == ["N", "N"]
    assert owner.call("ask", SOCKET, request(CARD.replace("aaaa", "bbbb"))) == "N"
    assert owner.call("ask", SOCKET, request(version=2)) == "N"
    assert not gets(owner, 80)
    assert calls(node, "Lock") == []

    strangers[0].begin("flood", SOCKET, request())
    owner.call("connect", SOCKET, 200)
    assert gets(owner, 36)
    assert strangers[0].call("nothing") > 0
    assert calls(node, "Checkpoint") == [jobs["middle"].pid]
    assert node.run_report("middle")["reason"] == "OwnerNeedsGPUMemory"

    assert gets(owner, 43)
    owner.call("shrink")
    assert all(job.call("is_intact") for job in jobs.values())
    counted = f'slackwater_agent_gpu_stall_seconds_count{{card="{CARD}",outcome="room_made"}}'
    assert counted in node.agent.call("metrics")


def test_a_borrower_that_cannot_be_locked_is_killed_before_the_owner_gives_up(node):
    owner, jobs = start(node, {"hung": 40, "bystander": 8}, maxStallSeconds=2)
    jobs["hung"].call("hang")

    assert gets(owner, 60)

    assert jobs["hung"].process.wait() == -9
    assert node.run_report("hung")["reason"] == "CheckpointFailed"
    assert jobs["bystander"].call("is_intact")


@exhaustive
def test_a_checkpoint_that_is_known_to_be_too_slow_is_not_waited_for(node):
    owner, jobs = start(node, {"slow": 40})
    slow_down(node, 0.05)
    assert gets(owner, 60)
    slow_down(node, 0)
    owner.call("shrink")
    assert jobs["slow"].call("is_intact")
    node.terms["maxStallSeconds"] = 2
    node.show()
    wait_until(lambda: (node.volume / "state").read_bytes()[4:8] == struct.pack("<I", 2000))

    assert gets(owner, 60)

    assert (len(calls(node, "Lock")), jobs["slow"].process.wait()) == (1, -9)


@exhaustive
def test_a_surge_during_a_restore_waits_for_it_and_a_small_call_does_not(node):
    owner, jobs = start(node, {"job": 40})
    assert gets(owner, 60)
    slow_down(node, 0.05)
    owner.call("shrink")
    wait_until(lambda: calls(node, "Restore"))

    assert gets(owner, 1)
    assert node.run_report("job")["gpu_moving"]
    slow_down(node, 0)
    assert gets(owner, 70)

    owner.call("shrink")
    assert jobs["job"].call("is_intact")


@exhaustive
def test_nothing_moves_back_until_the_call_that_asked_has_returned(node):
    _, jobs = start(node, {"job": 40})
    caller = node.start_process()
    assert caller.call("ask", SOCKET, request()) == "R"
    wait_until(lambda: node.card_report()["peak"] < GIB)
    jobs["job"].begin("is_intact")
    assert not jobs["job"].has_answered(within=0.5)

    caller.kill()

    assert jobs["job"].finish()


@exhaustive
def test_a_job_that_starts_into_the_owners_surge_waits_for_its_memory(node):
    owner, _ = start(node, {"other": 1})
    assert gets(owner, 70)
    late = node.lend("late", 20 * GIB)
    node.show()
    late.begin("open_context")
    late.begin("fill", 19 * GIB)
    wait_until(lambda: node.run_report("late").get("gpu_parked"))

    owner.call("shrink")

    assert (late.finish(), late.finish(), late.call("is_intact")) == (None, None, True)


@exhaustive
def test_a_job_without_checkpoints_is_ended_for_the_owner(node):
    owner, jobs = start(node, {"job": 40}, transparent=False)
    assert gets(owner, 60)
    assert jobs["job"].process.wait() == -15


@exhaustive
@pytest.mark.parametrize(("container", "guarded"), [("main", False), ("helper", True)])
def test_a_process_that_cannot_ask_clears_the_card(node, container, guarded):
    _, jobs = start(node, {"job": 8})
    stranger = node.start_process("other", guarded=False)
    stranger.call("open_context")
    wait_until(lambda: node.card_report()["peak"] >= GIB // 2)
    assert node.card_report()["reason"] != "Unguarded"

    newcomer = node.start_process(OWNER, container, guarded=guarded)
    newcomer.call("open_context")

    wait_until(lambda: jobs["job"].pid in calls(node, "Checkpoint"))
    assert (node.card_report()["reason"], node.card_report()["lendable"]) == ("Unguarded", 0)
    newcomer.kill()
    wait_until(lambda: node.card_report()["reason"] != "Unguarded")


@exhaustive
def test_the_agent_writes_to_no_other_volume_in_the_guards_place(node):
    node.volume = node.volume.rename(node.directory / "host-path")
    start(node, {})
    assert node.card_report()["reason"] == "Unguarded"
    assert {each.name for each in node.volume.iterdir()} == {"guard.so", "gate"}


@exhaustive
def test_an_agent_that_stops_clears_the_card_and_the_next_brings_the_job_back(node):
    owner, jobs = start(node, {"job": 40})

    node.stop_agent()

    assert gets(owner, 79)
    owner.call("shrink")
    node.start_agent()
    assert jobs["job"].call("is_intact")


@exhaustive
def test_a_request_outlasts_a_killed_agent_even_with_the_api_server_down(node):
    owner, jobs = start(node, {"job": 40})
    slow_down(node, 10)
    owner.begin("grow", [60 * GIB])
    wait_until(lambda: calls(node, "Checkpoint"))
    workers = Path(f"/proc/{node.agent.pid}/task/{node.agent.pid}/children").read_text().split()
    for pid in (node.agent.pid, *workers):
        os.kill(int(pid), 9)
    slow_down(node, 0)

    node.start_agent(with_api_server=False)

    assert not owner.finish()["failed"]
    owner.call("shrink")
    node.show()
    assert jobs["job"].call("is_intact")


@exhaustive
def test_a_surge_during_a_periodic_checkpoint_keeps_the_job_off_the_card(node):
    owner, jobs = start(node, {"job": 40})
    slow_down(node, 0.01)
    node.agent.call("save", uid_of("job"))
    wait_until(lambda: calls(node, "Checkpoint"))

    assert gets(owner, 60)

    wait_until(lambda: node.run_report("job").get("reason") == "OwnerNeedsGPUMemory")
    assert calls(node, "Restore") == []
    owner.call("shrink")
    assert jobs["job"].call("is_intact")
