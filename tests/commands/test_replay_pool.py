"""A large trace is replayed by several processes."""

import multiprocessing

import numpy as np

from slackwater.api.names import Resource
from slackwater.api.policy import Strategy
from slackwater.simulate import parallel
from slackwater.simulate.replay import replay
from tests.unit import load_shapes as shapes
from tests.unit.workloads import DAY

STRATEGIES = [Strategy.BALANCED, Strategy.AGGRESSIVE]


def test_a_pool_gives_the_same_results_in_the_same_order_and_leaves_no_process_behind(monkeypatch):
    monkeypatch.setattr(parallel, "_cores", lambda: 2)
    monkeypatch.setattr(parallel, "_SAMPLES_FOR_A_WORKER", 1000)
    workloads = [shapes.job([[1, 3, 2]] * 9)]
    for seed, days in enumerate([30, 2, 4, 3]):
        age = shapes.ages(days)
        workloads.append(shapes.service(age, shapes.noisy(shapes.daily_wave(age), seed=seed)))

    others = set(multiprocessing.active_children())
    for workload, pooled in zip(workloads, parallel.replay_each(workloads, STRATEGIES, DAY), strict=True):
        assert set(multiprocessing.active_children()) > others
        for strategy, alone in replay(workload, STRATEGIES, DAY).items():
            assert (pooled[strategy].kind, pooled[strategy].confidence) == (alone.kind, alone.confidence)
            assert all(np.array_equal(pooled[strategy].request[r], alone.request[r]) for r in Resource)
    assert set(multiprocessing.active_children()) == others
