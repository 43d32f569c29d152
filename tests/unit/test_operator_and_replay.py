"""The simulator's decisions are the operator's."""

import math
import random

import pytest

from slackwater.api.names import Resource
from slackwater.api.policy import Strategy
from slackwater.api.quantities import GIB, MIB
from slackwater.decide.forecast.history import History
from slackwater.simulate.replay import replay
from tests.unit import builders as a
from tests.unit.builders import DAY, NOW
from tests.unit.fake_cluster import FakeCluster
from tests.unit.pasts import BOTH, HOUR, STEP, replica, revision, stored, use
from tests.unit.workloads import workload

WARMUP = 3 * DAY


def samples(hours: int) -> list[tuple[int, int, int]]:
    """Times, millicores and MiB: a noisy daily wave, with spikes and two hours at a new level."""
    noise, rows = random.Random(1), []
    for time in range(NOW - WARMUP, NOW + hours * HOUR, STEP):
        level = 1 + 0.6 * math.sin(2 * math.pi * time / DAY)
        level *= 4.5 if 4 * HOUR < time - NOW < 6 * HOUR else 1.5 if noise.random() < 0.02 else 1
        cpu = round(400 * level * noise.uniform(0.7, 1.3))
        rows.append((time, cpu, round(700 * level * noise.uniform(0.95, 1.05))))
    return rows


@pytest.mark.parametrize(("lending", "hours"), [(False, 24), (True, 8)], ids=["resizing", "lending"])
def test_given_the_same_samples_both_decide_the_same(lending, hours):
    rows = samples(hours)
    times, millicores, mibs = zip(*rows, strict=True)
    trace = workload(times, [each / 1000 for each in millicores], [each * MIB for each in mibs])
    replayed = replay(trace, [Strategy.BALANCED], WARMUP, lending=lending)[Strategy.BALANCED]
    amounts, first = replayed.kept if lending else replayed.request, times.index(NOW)
    expected = [
        (round(1000 * cpu), int(memory))
        for cpu, memory in zip(*(amounts[resource][first:] for resource in Resource), strict=True)
    ]

    history = History()
    for time, cpu, mib in rows[: first + 1]:
        history.add(time, STEP if time > times[0] else 0, cpu, mib * MIB)
    policy = a.lending(warmup="72h") if lending else a.resizing(resize=BOTH, warmup="72h")
    pod = replica("web", "web-1", a.container(cpu="4", memory="8Gi"))
    cluster, decided = FakeCluster(revision(), pod, stored(history), policy).settle(), []
    for _, cpu, mib in rows[first:]:
        use(cluster, cpu=cpu, mib=mib).reconcile()
        decided.append(tuple(cluster.request(resource=r) - cluster.published(r) for r in Resource))
        cluster.now += STEP

    assert decided == expected
    assert len(set(decided)) > hours
    assert (4000, 8 * GIB) in decided, "the trace is meant to drift"
