"""Reading throttling, stalls and OOM kills from a cgroup."""

from collections import Counter

import pytest

from slackwater.agent.cgroups import Cgroups
from slackwater.agent.strain import Strain
from tests.unit.builders import DAY, NOW
from tests.unit.cgroup_trees import UID, Tree


class Watched:
    def __init__(self, root, *, v2=True, warmup=DAY, **earlier) -> None:
        self.tree, self.warmup, self.now, self.totals = Tree(root, v2), warmup, 0, Counter()
        self.tree.put(self.tree.pod())
        self.strain = Strain(Cgroups(root).pod(UID))
        self.first = self.run(0, **earlier)

    def run(self, seconds=5, *, starting=False, **troubles) -> dict:
        self.now += seconds
        self.totals.update(troubles)
        self.tree.put_troubles(self.tree.pod(), **self.totals)
        return self.strain.look(self.now, NOW + self.now, self.warmup, starting=starting)


@pytest.mark.parametrize(
    ("troubles", "expected"),
    [
        ({"periods": 50, "throttled": 15}, {"cpu": "Throttled"}),
        ({"periods": 50, "throttled": 14}, {}),
        ({"periods": 100, "throttled": 24}, {}),
        ({"periods": 7, "throttled": 7}, {}),
        ({"cpu_stall": 1}, {"cpu": "UnderPressure"}),
        ({"cpu_stall": 0.9}, {}),
        ({"periods": 50, "throttled": 50, "cpu_stall": 4}, {"cpu": "Throttled"}),
        ({"memory_stall": 0.5}, {"memory": "UnderPressure"}),
        ({"memory_stall": 0.4}, {}),
    ],
    ids=str,
)
def test_what_counts_as_strain_in_five_seconds(tmp_path, troubles, expected):
    assert Watched(tmp_path).run(**troubles) == expected


@pytest.mark.parametrize("v2", [True, False], ids=["v2", "v1"])
def test_throttling_and_kills_are_seen_in_either_version(tmp_path, v2):
    watched = Watched(tmp_path, v2=v2)
    assert (watched.run(), watched.strain.oom_killed) == ({}, None)
    assert watched.run(periods=50, throttled=50, oom_kills=1) == {"cpu": "Throttled"}
    watched.run()
    assert watched.strain.oom_killed == NOW + 10


def test_one_bad_moment_is_no_strain(tmp_path):
    watched = Watched(tmp_path)
    assert (watched.run(1, cpu_stall=0.9), watched.run(4)) == ({}, {})


def test_what_was_counted_before_the_first_look_is_no_news(tmp_path):
    watched = Watched(tmp_path, periods=900, throttled=900, memory_stall=60, oom_kills=2)
    assert (watched.first, watched.run(), watched.strain.oom_killed) == ({}, {}, None)


@pytest.mark.parametrize(("warmup", "lasts"), [(DAY, 3600), (600, 600), (1, 30)])
def test_strain_lasts_for_the_warm_up_and_at_most_an_hour(tmp_path, warmup, lasts):
    watched = Watched(tmp_path, warmup=warmup)
    watched.run(cpu_stall=5)
    assert (watched.run(lasts - 1), watched.run(1)) == ({"cpu": "UnderPressure"}, {})


def test_strain_that_returns_once_the_request_is_let_go_lasts_twice_as_long(tmp_path):
    watched = Watched(tmp_path)
    for lasts in (3600, 7200, 14400):
        watched.run(cpu_stall=5)
        assert (watched.run(lasts - 5), watched.run(5)) == ({"cpu": "UnderPressure"}, {})
    watched.run(DAY)
    watched.run(cpu_stall=5)
    assert watched.run(3600) == {}


def test_a_start_up_may_be_throttled_and_its_stalls_are_soon_forgotten(tmp_path):
    watched = Watched(tmp_path)
    assert watched.run(periods=50, throttled=50, cpu_stall=4, starting=True) == {}
    assert (watched.run(cpu_stall=4, starting=True), watched.run(30)) == ({"cpu": "UnderPressure"}, {})


def test_a_kernel_that_counts_none_of_it_shows_no_strain(tmp_path):
    tree = Tree(tmp_path)
    tree.put(tree.pod())
    strain = Strain(Cgroups(tmp_path).pod(UID))
    assert [strain.look(now, NOW + now, DAY, starting=False) for now in (0, 5)] == [{}, {}]
