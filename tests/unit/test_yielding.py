"""When borrowers yield compute, when they have waited for long enough, and what NVML's figures mean."""

from types import SimpleNamespace

import pynvml
import pytest

from slackwater.agent.gpu import load
from slackwater.agent.journal import Journal
from slackwater.api.base import at
from slackwater.api.config import TakeBackSettings
from slackwater.api.ledger import RunOrder, RunReport, SignalTerms
from slackwater.api.reasons import Reason
from slackwater.decide.yielding import Bounds, Contention, Load, owner_load, waited_too_long

OWNER, JOB = 10, 20
NOW, DEFAULTS = 1_000_000, TakeBackSettings()
MEMORY, COMPUTE = Reason.OWNER_NEEDS_GPU_MEMORY, Reason.OWNER_NEEDS_GPU_COMPUTE


def states(loads, settings=DEFAULTS, *, per_process=True):
    """One for each second of the owner's load, beside a job that computes whenever it may."""
    state, seen = Contention(), []
    for second, percent in enumerate(loads):
        job = 0 if state.must_yield else 100 - percent
        sample = Load(percent + job, {OWNER: percent, JOB: job} if per_process else None)
        state = state.after(owner_load(sample, {JOB}, is_alone=state.must_yield), settings, second)
        seen.append(state)
    return seen


def yielded(*arguments, **more):
    return [second for second, state in enumerate(states(*arguments, **more)) if state.must_yield]


@pytest.mark.parametrize(
    ("loads", "seconds"),
    [
        pytest.param([0, 20] * 50, [], id="the job's own load and a lightly used owner cost nothing"),
        pytest.param([0, 21] + [0] * 20, range(1, 11), id="at once, and until ten quiet seconds have passed"),
        pytest.param(([90] + [0] * 8) * 5, range(45), id="right through the gaps of a burst"),
        pytest.param([21] + [16] * 20 + [15] * 20, range(30), id="until well below the threshold"),
    ],
)
def test_borrowers_yield(loads, seconds):
    assert yielded(loads) == list(seconds)


@pytest.mark.parametrize("per_process", [True, False])
def test_the_administrator_can_turn_yielding_off(per_process):
    assert yielded([100] * 90, TakeBackSettings(gpu_busy_percent=100), per_process=per_process) == []


def test_with_only_the_cards_figure_a_short_pause_tells_whose_load_it_is():
    assert yielded([0] * 70, per_process=False) == [30, 62]
    assert yielded([50] * 40 + [0] * 20, per_process=False) == list(range(30, 49))


def test_a_card_whose_load_cannot_be_read_lets_its_borrowers_go_on():
    unknown = owner_load(None, {JOB}, is_alone=True)
    busy = states([90])[-1]
    assert [busy.after(unknown, DEFAULTS, second).must_yield for second in (9, 10)] == [True, False]


def test_all_load_but_the_borrowers_is_the_owners():
    assert owner_load(Load(100, {OWNER: 15, 11: 15, JOB: 70}), {JOB}, is_alone=False) == Bounds(30, 30)


def test_a_card_is_reported_as_busy_only_for_what_lasts():
    bursts = states(([90] * 20 + [0] * 20) * 10)
    assert not any(state.is_busy_for_long for state in bursts)
    long_with_a_gap = states([90] * 100 + [0] * 30 + [90] * 70 + [0] * 100)
    assert [s for s, state in enumerate(long_with_a_gap) if state.is_busy_for_long] == list(range(60, 269))


def test_a_card_is_reported_as_busy_before_its_jobs_are_saved_however_soon_that_is():
    assert states([90] * 3, TakeBackSettings(gpu_save_after="2s"))[-1].is_busy_for_long


def leaves(seconds, *, worked=60, order=None, **fields):
    began = {"parked_since": at(NOW - seconds), "started_at": at(NOW - seconds - worked)}
    report = RunReport(**{"state": "Running", "since": at(0)} | began | fields)
    return waited_too_long(RunOrder(job="a/b", **order or {"transparent": True}), report, DEFAULTS, NOW)


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        pytest.param({"gpu_parked": 1, "reason": MEMORY}, MEMORY, id="parked"),
        pytest.param({"gpu_yielding": True}, COMPUTE, id="starved"),
        pytest.param({"gpu_parked": 1}, None, id="off the card for a periodic checkpoint"),
        pytest.param({"gpu_parked": 1, "gpu_yielding": True, "gpu_moving": True}, None, id="coming back"),
        pytest.param({"gpu_yielding": True, "state": "Stopping"}, None, id="leaving anyway"),
    ],
)
def test_a_job_gives_up_its_pod_after_five_minutes(fields, reason):
    assert (leaves(299, **fields), leaves(301, **fields)) == (None, reason)


def test_a_job_that_cannot_be_saved_waits_for_as_long_as_it_has_worked():
    disabled = {"transparent": False}
    saves_itself = disabled | {"signal": SignalTerms(signal="SIGTERM", grace_seconds=1, directory="/saved")}
    assert leaves(301, worked=3600, order=saves_itself, gpu_yielding=True) == COMPUTE
    waits = [leaves(seconds, worked=3600, order=disabled, gpu_yielding=True) for seconds in (3599, 3601)]
    assert waits == [None, COMPUTE]


def test_yielding_and_being_parked_are_one_wait_that_is_not_work(tmp_path, monkeypatch):
    clock = SimpleNamespace(time=lambda: NOW)
    monkeypatch.setattr("slackwater.agent.journal.time", clock)
    journal = Journal(tmp_path / "journal.json", lambda: None)
    changes = [{"gpu_yielding": True}, {"gpu_parked": 1}, {"gpu_yielding": False}, {"gpu_parked": None}]
    for index, change in enumerate(changes):
        clock.time = lambda index=index: NOW + 10 * index
        journal.write("pod", **change)
    assert journal.get("pod").seconds_parked(NOW + 1000) == 30


@pytest.mark.parametrize(
    ("card", "samples", "expected"),
    [
        (60, [(OWNER, 60), (0, 0), (JOB, 4_000_000)], Load(60, {OWNER: 60})),
        (0, pynvml.NVML_ERROR_NOT_FOUND, Load(0, {})),
        (60, pynvml.NVML_ERROR_NOT_FOUND, Load(60, None)),
        (60, pynvml.NVML_ERROR_NOT_SUPPORTED, Load(60, None)),
        (None, [], None),
    ],
)
def test_what_nvml_does_not_tell_is_not_taken_for_idleness(monkeypatch, card, samples, expected):
    def rates(_):
        if card is None:
            raise pynvml.NVMLError(pynvml.NVML_ERROR_GPU_IS_LOST)
        return SimpleNamespace(gpu=card)

    def by_process(*_):
        if isinstance(samples, int):
            raise pynvml.NVMLError(samples)
        return [SimpleNamespace(pid=pid, smUtil=percent) for pid, percent in samples]

    monkeypatch.setattr(pynvml, "nvmlDeviceGetHandleByUUID", str)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetUtilizationRates", rates)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetProcessUtilization", by_process)
    assert load.read("GPU-a") == expected
