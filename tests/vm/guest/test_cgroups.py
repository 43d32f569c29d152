"""The agent finds, measures and limits pods on cgroup v2."""

import os
import signal
import time
from pathlib import Path

import pytest

from slackwater.agent.cgroups import Cgroups
from slackwater.agent.strain import Strain
from slackwater.api.reasons import Reason
from slackwater.decide.cluster import Qos
from slackwater.decide.takeback import SMALLEST_CPU
from tests.testbed.steps import wait_until
from tests.vm.guest.pods import CGROUP_ROOT

MIB = 1 << 20
SPIN = ("sh", "-c", "echo ready; while :; do :; done")
# Each SIGUSR1 is answered with a line, once the next statement of its arguments has run.
STEPWISE = """
import os, signal, sys
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
for statement in ["", *sys.argv[1:]]:
    exec(statement)
    print("done")
    signal.sigwait([signal.SIGUSR1])
"""


def cgroup_of(pod):
    return Cgroups(CGROUP_ROOT).pod(pod.uid, pod.qos)


def counter(file, key):
    return int(dict(line.split() for line in file.read_text().splitlines())[key])


def stepwise(pod, *statements):
    container = pod.start("python3", "-c", STEPWISE, *statements)
    container.await_line()
    return container


def take_step(container):
    done = len(container.stdout.lines())
    os.kill(container.pid, signal.SIGUSR1)
    container.await_line(done + 1)


def is_stopped(pid):
    return "T (stopped)" in Path(f"/proc/{pid}/status").read_text()


def process_cpu_seconds(pid):
    return int(Path(f"/proc/{pid}/schedstat").read_text().split()[0]) / 1e9


@pytest.mark.parametrize("qos", list(Qos))
@pytest.mark.parametrize("layout", ["systemd", "cgroupfs"])
def test_pods_and_containers_are_found(new_pod, layout, qos):
    pod, cgroups = new_pod(layout, qos), Cgroups(CGROUP_ROOT)

    found = cgroups.pod(pod.uid, qos)

    assert cgroups.v2
    assert cgroups.has_pods()
    assert CGROUP_ROOT / found.path == pod.cgroup
    assert cgroups.pod(pod.uid) == found
    assert CGROUP_ROOT / found.container(pod.pause.id).path == pod.pause.cgroup
    assert found.container("0" * 64) is None
    assert cgroups.pod("no-such-pod") is None


def test_cpu_seconds_follow_the_containers_own_load(new_pod):
    pod = new_pod()
    busy = pod.start(*SPIN)
    busy.await_line()
    measured = [cgroup_of(pod), *(cgroup_of(pod).container(each.id) for each in (busy, pod.pause))]

    def readings():
        os.kill(busy.pid, signal.SIGSTOP)
        wait_until(lambda: is_stopped(busy.pid), "the load has stopped")
        return [process_cpu_seconds(busy.pid), *(cgroup.cpu_seconds() for cgroup in measured)]

    before = readings()
    os.kill(busy.pid, signal.SIGCONT)
    wait_until(lambda: process_cpu_seconds(busy.pid) > before[0] + 1, "the load has used a CPU second")
    used, *seen = (after - then for then, after in zip(before, readings(), strict=True))

    assert seen == pytest.approx([used, used, 0], abs=0.05)


def test_the_working_set_follows_memory_and_leaves_out_idle_page_cache(new_pod):
    pod = new_pod()
    container = stepwise(
        pod,
        "held = b'x' * (64 << 20)",
        "os.system('dd if=/dev/zero of=/scratch/file bs=1M count=64 conv=fsync')",
        "del held",
    )
    cgroup = cgroup_of(pod).container(container.id)
    idle = cgroup.working_set()

    growth = []
    for _ in range(3):
        take_step(container)
        growth.append((cgroup.working_set() - idle) / MIB)

    assert growth == pytest.approx([64, 64, 0], abs=8)
    assert counter(container.cgroup / "memory.stat", "file") >= 64 * MIB


def test_a_cpu_limit_throttles_and_can_be_raised_again(new_pod):
    pod = new_pod()
    pod.start(*SPIN).await_line()
    cgroup = cgroup_of(pod)

    def counters():
        return [counter(pod.cgroup / "cpu.stat", key) for key in ("nr_periods", "usage_usec", "nr_throttled")]

    def runs_at(least, most, *, throttled):
        """In millicores, over twenty of the kernel's periods. A busy host can spoil one such stretch."""
        before = counters()
        wait_until(lambda: counters()[0] >= before[0] + 20, "twenty periods have passed")
        periods, used, cut_short = (after - then for then, after in zip(before, counters(), strict=True))
        return least < used / periods / 100 < most and bool(cut_short) == throttled

    cgroup.limit_cpu(SMALLEST_CPU)
    assert (pod.cgroup / "cpu.max").read_text() == "1000 100000\n"

    cgroup.limit_cpu(100)
    wait_until(lambda: runs_at(70, 130, throttled=True), "the pod is held to its limit")

    cgroup.limit_cpu(2000)
    wait_until(lambda: runs_at(200, 2000, throttled=False), "the pod runs freely")


@pytest.mark.parametrize("limited", ["before", "after"])
def test_a_memory_limit_kills_whether_it_comes_before_or_after_the_growth(new_pod, limited):
    pod = new_pod()
    container = stepwise(pod, "held = b'x' * (16 << 20)", "held = b'x' * (96 << 20)")
    limit = 64 * MIB + 1

    if limited == "before":
        cgroup_of(pod).limit_memory(limit)
        take_step(container)
        os.kill(container.pid, signal.SIGUSR1)
    else:
        take_step(container)
        take_step(container)
        cgroup_of(pod).limit_memory(limit)

    assert container.exit_code() == -signal.SIGKILL
    assert counter(container.cgroup / "memory.events", "oom_kill") > 0
    assert int((pod.cgroup / "memory.max").read_text()) == 64 * MIB


def test_throttling_stalls_and_oom_kills_are_told_apart(new_pod):
    pod = new_pod()
    busy = pod.start(*SPIN)
    busy.await_line()
    cgroup = cgroup_of(pod).container(busy.id)

    def becomes(reason):
        strain = Strain(cgroup)
        wait_until(
            lambda: strain.look(time.monotonic(), time.time(), 0, starting=False).get("cpu") == reason,
            f"the container is {reason}",
        )

    cgroup.limit_cpu(100)
    becomes(Reason.THROTTLED)

    cgroup.limit_cpu(8000)
    rival = pod.start(*SPIN)
    for each in (busy, rival):
        os.sched_setaffinity(each.pid, {0})
    becomes(Reason.UNDER_PRESSURE)
    pod.kill()

    hungry = stepwise(other := new_pod(), "held = b'x' * (96 << 20)")
    cgroup = cgroup_of(other).container(hungry.id)
    cgroup.limit_memory(64 * MIB)
    assert cgroup.troubles().oom_kills == 0
    os.kill(hungry.pid, signal.SIGUSR1)
    assert hungry.exit_code() == -signal.SIGKILL
    assert cgroup.troubles().oom_kills > 0


def test_a_signal_reaches_all_of_a_container_and_nothing_else(new_pod):
    pod = new_pod()
    container = pod.start("sh", "-c", "sleep 1000 & echo ready; wait")
    container.await_line()
    child = int(Path(f"/proc/{container.pid}/task/{container.pid}/children").read_text())
    cgroup = cgroup_of(pod).container(container.id)
    assert cgroup.pids() == {container.pid, child}
    assert cgroup_of(pod).pids() == {container.pid, child, pod.pause.pid}

    cgroup.signal(signal.SIGSTOP)
    wait_until(lambda: is_stopped(container.pid) and is_stopped(child), "both processes are stopped")
    cgroup.signal(signal.SIGKILL)

    assert container.exit_code() == -signal.SIGKILL
    assert cgroup_of(pod).pids() == {pod.pause.pid}

    container.cgroup.rmdir()
    assert (cgroup.exists(), cgroup.pids()) == (False, set())
    with pytest.raises(OSError):
        cgroup.working_set()
