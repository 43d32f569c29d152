"""The models of VPA and KRR, against their rules spelled out one sample at a time."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from slackwater.api.quantities import GIB
from slackwater.simulate import peers
from slackwater.simulate.scores import FLOORS
from tests.unit.workloads import CPU, DAY, HOUR, MEMORY, START, hours, workload

FIRST_BUCKET = {CPU: 0.01, MEMORY: 1e7}
pytestmark = pytest.mark.filterwarnings("error")


def wandering(seed, samples, steps):
    random = np.random.default_rng(seed)
    level = np.exp(
        random.normal(0, 0.2, (2, samples)).cumsum(axis=1) / 2 + random.normal(0, 0.3, (2, samples))
    )
    return workload(
        START + (random.choice(steps, samples) + random.integers(0, 9, samples)).cumsum(),
        cpu=level[0],
        memory=level[1] * GIB,
        cpu_request=np.repeat(random.choice([0.005, 1, 4, 16], 3), samples)[::3],
    )


def bucket_edge(resource, value):
    first = FIRST_BUCKET[resource]
    return first * (1.05 ** (math.floor(math.log(1 + value * 0.05 / first, 1.05)) + 1) - 1) / 0.05


def vpa_by_the_book(subject):
    histories = {CPU: {}, MEMORY: {}}
    asked = {CPU: math.inf, MEMORY: math.inf}
    for index, time in enumerate(subject.time):
        days = (time - subject.time[0]) / DAY
        age = max(days, 1 / DAY)
        targets, outside, drift = {}, False, 0
        for resource, history in histories.items():
            own = subject.request[resource][index]
            when = days if resource == CPU else math.floor(days)
            edge = bucket_edge(resource, min(subject.usage[resource][index], own))
            history[when] = max(history.get(when, 0), edge)
            edges = np.array(list(history.values()))
            weights = np.exp2(np.array(list(history)) - when)[edges.argsort()].cumsum()
            found = np.sort(edges)[np.searchsorted(weights, weights[-1] * np.array([0.5, 0.9, 0.95]))]
            bounds = 1.15 * found * [(1 + 0.001 / age) ** -2, 1, 1 + 1 / age]
            low, targets[resource], high = np.minimum(np.maximum(bounds, FLOORS[resource]), own)
            request = min(asked[resource], own)
            outside |= not low <= request <= high
            drift += abs(targets[resource] - request) / request
        if outside or (age >= 0.5 and drift >= 0.1):
            asked = targets
        yield asked


@pytest.mark.parametrize(
    ("seed", "samples", "steps"),
    [(1, 700, [300]), (2, 600, [60, HOUR]), (3, 150, [HOUR, 5 * HOUR]), (4, 60, [HOUR] * 19 + [2000 * DAY])],
    ids=["steady", "uneven", "sparse", "years of silence"],
)
def test_vpa_follows_its_rules(seed, samples, steps):
    subject = wandering(seed, samples, steps)
    expected, decided = list(vpa_by_the_book(subject)), peers.vpa(subject)
    assert len({asked[CPU] for asked in expected}) > 2
    for resource in (CPU, MEMORY):
        assert decided[resource] == pytest.approx([asked[resource] for asked in expected])


def test_vpa_settles_on_the_edge_of_the_bucket_plus_its_margin():
    decided = peers.vpa(workload(hours(48), cpu=0.015, memory=2.5e7))
    assert decided[CPU][[0, -1]] == pytest.approx([math.inf, 0.0205 * 1.15])
    assert decided[MEMORY][-1] == pytest.approx(3.1525e7 * 1.15)


def test_vpa_still_adapts_after_ten_years():
    time = START + DAY * np.arange(3650)
    decided = peers.vpa(workload(time, cpu=np.where(time < time[-10], 2, 0.5)))[CPU]
    assert decided[[-11, -1]] == pytest.approx([1.15 * bucket_edge(CPU, use) for use in (2, 0.5)])


def test_krr_waits_for_the_first_daily_run_with_a_hundred_samples():
    decided = peers.krr(workload(hours(200), cpu=np.arange(200) / 100), trace_start=START)
    assert np.isinf(decided[CPU][:120]).all()
    assert decided[CPU][120:144] == pytest.approx(0.95 * 1.20)
    assert decided[CPU][144] == pytest.approx(0.95 * 1.44)


def test_krr_forgets_a_peak_after_fourteen_days():
    memory = np.where(np.arange(480) == 30, 4 * GIB, GIB)
    decided = peers.krr(workload(hours(480), memory=memory), trace_start=START)[MEMORY]
    assert decided[[16 * 24 - 1, 16 * 24]] == pytest.approx([1.15 * 4 * GIB, 1.15 * GIB])


def test_krr_keeps_its_last_advice_through_a_silence():
    time = [*hours(130), START + 10**12]
    assert peers.krr(workload(time), trace_start=START)[CPU][-1] == 0.5


@given(st.integers(0, 999), st.integers(2, 600))
def test_the_request_at_a_sample_does_not_depend_on_it_or_on_later_ones(seed, known):
    whole = wandering(seed, 600, [300, HOUR])
    use = {r: np.append(whole.usage[r][: known - 1], 0) for r in (CPU, MEMORY)}
    cut = workload(whole.time[:known], use[CPU], use[MEMORY], whole.request[CPU][:known])
    for peer in (peers.vpa, lambda subject: peers.krr(subject, START)):
        for resource, decided in peer(cut).items():
            assert decided[:-1].tolist() == peer(whole)[resource][: known - 1].tolist()
