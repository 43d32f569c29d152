"""How an owner's guard talks to the agent, whom the test plays, and what it does when that goes wrong."""

import os
import signal
import struct
from pathlib import Path

import pytest
from cuda.bindings.driver import CUresult

from tests.gpu.harness import GIB, MIB, fails_with, wait_until
from tests.gpu.scripted_agent import NO_MORE, ROOM_MADE

OUT_OF_MEMORY = CUresult.CUDA_ERROR_OUT_OF_MEMORY
TOO_MUCH = 1024 * GIB


def stall(owner, script):
    owner.begin("outcome_of_allocating", TOO_MUCH)
    stream = script.accept()
    assert stream.request().attempt == 1
    return stream


def result_of(owner):
    return owner.finish()[0]


def test_a_call_that_succeeds_or_is_wrong_asks_nothing(script, owner):
    owner.cuMemFree(owner.cuMemAlloc(MIB))
    with fails_with(CUresult.CUDA_ERROR_INVALID_VALUE):
        owner.cuMemAlloc(0)
    assert not script.was_asked()


@pytest.mark.parametrize(
    "spoil",
    [
        pytest.param(lambda state: state.unlink(), id="no state"),
        pytest.param(lambda state: os.truncate(state, 8), id="nothing lent"),
        pytest.param(lambda state: os.truncate(state, 0), id="empty"),
        pytest.param(lambda state: os.truncate(state, 20), id="cut short"),
        pytest.param(
            lambda state: state.write_bytes(struct.pack("<I", 2) + state.read_bytes()[4:]), id="version 2"
        ),
    ],
)
def test_without_a_known_loan_the_error_is_passed_on(script, owner, spoil):
    spoil(script.directory / "state")
    assert owner.outcome_of_allocating(TOO_MUCH)[0] == OUT_OF_MEMORY
    assert not script.was_asked()


@pytest.mark.parametrize("socket_left", [True, False], ids=["dead socket", "no socket"])
def test_without_an_agent_the_error_and_errno_are_passed_on(script, card, owner, socket_left):
    script.tell({})
    plain = owner.outcome_of_allocating(TOO_MUCH)
    script.tell({card: GIB}, max_stall_ms=2**32 - 1)
    script.die()
    if not socket_left:
        (script.directory / "agent.sock").unlink()
    assert owner.outcome_of_allocating(TOO_MUCH) == plain


@pytest.mark.parametrize("last", [NO_MORE, b"?"], ids=["no more", "an unknown answer"])
def test_it_asks_on_one_stream_until_there_is_no_more(script, owner, last):
    stream = stall(owner, script)
    for attempt in (2, 3):
        stream.answer(ROOM_MADE)
        assert stream.request().attempt == attempt
    stream.answer(last)
    assert result_of(owner) == OUT_OF_MEMORY
    assert stream.has_ended()


def test_a_silent_agent_is_given_up_after_max_stall(script, card, owner):
    script.tell({card: GIB}, max_stall_ms=100)
    assert owner.outcome_of_allocating(TOO_MUCH)[0] == OUT_OF_MEMORY
    stream = script.accept()
    assert stream.request().wait_ms <= 100
    assert stream.has_ended()


def test_an_agent_that_restarts_is_asked_again_with_the_time_that_is_left(script, owner):
    owner.take_signals()
    stream = stall(owner, script)
    stream.answer(ROOM_MADE)
    before = stream.request()
    # Stopped, so that its next request meets a closed stream.
    os.kill(owner.pid, signal.SIGSTOP)
    stream.answer(ROOM_MADE)
    script.die()
    os.kill(owner.pid, signal.SIGCONT)
    assert not owner.answers_within(0.05)
    script.start()

    stream = script.accept()
    after = stream.request()
    assert after.attempt == 1
    assert after.wait_ms < before.wait_ms
    stream.answer(NO_MORE)
    assert result_of(owner) == OUT_OF_MEMORY


def test_signals_do_not_end_the_wait(script, owner):
    owner.take_signals()
    stream = stall(owner, script)
    for _ in range(5):
        os.kill(owner.pid, signal.SIGUSR1)
        assert not owner.answers_within(0.01)
    stream.answer(NO_MORE)
    assert result_of(owner) == OUT_OF_MEMORY
    assert not script.was_asked()


def test_threads_wait_side_by_side_and_hold_up_no_other(script, owner):
    for _ in range(4):
        owner.in_background("outcome_of_allocating", TOO_MUCH)
    streams = [script.accept() for _ in range(4)]
    owner.churn(3)
    for stream in reversed(streams):
        stream.request()
        stream.answer(NO_MORE)
        assert stream.has_ended()
    assert [result for result, _ in owner.background_results()] == [OUT_OF_MEMORY] * 4


def test_a_child_forked_during_a_wait_does_not_keep_the_room(script, owner):
    owner.in_background("outcome_of_allocating", TOO_MUCH)
    stream = script.accept()
    stream.request()
    assert owner.fork_idle_child() == CUresult.CUDA_ERROR_NOT_INITIALIZED
    stream.answer(NO_MORE)
    assert stream.has_ended()
    owner.background_results()


def test_an_open_gate_lets_an_allocation_through_and_is_left_unlocked(script, owner):
    script.use_gate(True)
    owner.cuMemFree(owner.cuMemAlloc(MIB))
    with script.gate_shut():
        assert not script.was_asked()


def test_an_allocation_at_a_shut_gate_asks_first(script, agent, card, owner):
    script.use_gate(True)
    before = agent.users(card)[owner.pid]
    with script.gate_shut():
        owner.begin("cuMemAlloc", GIB)
        stream = script.accept()
        assert stream.request()[:3] == (0, card, GIB)
        assert agent.users(card)[owner.pid] == before
        stream.answer(ROOM_MADE)
        address = owner.finish()
    assert stream.has_ended()
    owner.cuMemFree(address)


def test_only_the_first_launch_of_a_graph_and_the_first_retain_stop_at_a_shut_gate(script, card, owner):
    graph = owner.take("unlaunched_graph", 2 * MIB)
    script.use_gate(True)
    with script.gate_shut():
        owner.begin("take", "launch_graph", graph)
        stream = script.accept()
        assert stream.request().attempt == 0
        stream.answer(ROOM_MADE)
        owner.finish()

        script.tell({card: GIB}, max_stall_ms=100)
        owner.take("launch_graph", graph)
        owner.take("primary_context_again")
        assert not script.was_asked()


def test_the_gate_cannot_be_shut_during_an_allocation(script, agent, owner):
    script.use_gate(True)
    agent.lock(owner.pid)  # So that the call stays in the driver.
    owner.begin("cuMemAlloc", MIB)
    gate = f":{(script.directory / 'gate').stat().st_ino} "
    wait_until(lambda: gate in Path("/proc/locks").read_text())
    with pytest.raises(BlockingIOError), script.gate_shut():
        pass
    agent.unlock(owner.pid)
    owner.cuMemFree(owner.finish())
