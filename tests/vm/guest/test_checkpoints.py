"""The agent carries a job from pod to pod on cgroup v2, whoever the job runs as."""

import json
import os
import signal
from dataclasses import replace
from pathlib import Path

import pytest

from slackwater.agent.processes import status_of
from slackwater.api.ledger import RunState, SignalTerms
from slackwater.api.reasons import Reason
from slackwater.decide.flash_pod import PLACEHOLDER_DIRECTORY, RECEIVING_DIRECTORY
from tests.vm.guest.agent import Agent, job_pod
from tests.vm.guest.oci import RESTRICTED, ROOT
from tests.vm.guest.pods import CGROUP_ROOT, SCRATCH

JOB = Path(__file__).with_name("job.py").read_text()
# Counts its own runs in a file, which it writes on SIGUSR2.
SAVES_ITSELF = f"""
runs=$(($(cat {SCRATCH}/runs 2>/dev/null || echo 0) + 1))
trap 'echo $runs >{SCRATCH}/runs; exit 0' USR2
echo $runs $(stat -c %u {SCRATCH}/runs 2>/dev/null); sleep infinity & wait
"""
RIGHTS = ("Uid", "Gid", "Groups", "CapInh", "CapPrm", "CapEff", "CapBnd", "CapAmb", "NoNewPrivs", "Seccomp")


def start_job(pod, security):
    writable = [SCRATCH, "/dev/shm", *([] if security.restricted else ["/opt"])]
    return pod.start("python3", "-c", JOB, *writable, security=security)


def start_placeholder(pod, security):
    return pod.start(f"{PLACEHOLDER_DIRECTORY}/placeholder", "wait", security=security)


def rights(pid):
    status = status_of(pid)
    return {key: status[key] for key in RIGHTS}


def surroundings(pid):
    namespaces = {kind: Path(f"/proc/{pid}/ns/{kind}").readlink() for kind in ("cgroup", "net", "ipc", "uts")}
    return namespaces | {
        name: Path(f"/proc/{pid}/{name}").read_text() for name in ("cgroup", "oom_score_adj", "limits")
    }


@pytest.mark.parametrize(
    ("security", "layout"),
    [pytest.param(RESTRICTED, "systemd", id="restricted"), pytest.param(ROOT, "cgroupfs", id="root")],
)
def test_a_job_resumes_as_the_same_process_twice(new_pod, tmp_path, security, layout):
    agent, pod = Agent(tmp_path), new_pod(layout)
    container = start_job(pod, security)
    first, job = json.loads(container.await_line()), job_pod(pod, container)
    first_rights = rights(container.pid)
    assert first_rights["Uid"] == [str(security.uid)] * 4
    assert first["filtered"] == ("/" in first["read_only"]) == security.restricted
    assert first["masked"]

    for step in (2, 3):
        report = agent.suspend(job)
        assert report.state == RunState.CHECKPOINTED, report.message
        assert container.exit_code() == -signal.SIGKILL
        assert not job.all_pids()

        pod = new_pod(layout)
        container = start_placeholder(pod, replace(security, open_files=2000 // step))
        job, limit = job_pod(pod, container, restore_from=job.uid), step * 128 << 20
        job.main().limit_memory(limit)
        report = agent.restore(job)
        assert report.state == RunState.RUNNING, report.message

        restored = job.job_process()
        assert job.main_pids() == {container.pid, restored}
        assert rights(restored) == first_rights
        assert surroundings(restored) == surroundings(container.pid)

        os.kill(container.pid, signal.SIGUSR1)
        steps = [str(each) for each in range(1, step + 1)]
        assert json.loads(container.await_line()) == first | {
            "step": step,
            "diaries": [[steps, *ownership] for _, *ownership in first["diaries"]],
            "memory_limit": f"{limit}\n",
            "hosts": f"127.0.0.1 {pod.uid}\n",
        }
        assert container.stderr.lines() == [f"step {step}"]

    os.kill(container.pid, signal.SIGTERM)
    assert container.exit_code() == 7
    assert container.stderr.lines()[-1] == "terminated"


def test_a_root_job_is_not_restored_into_a_restricted_pod(new_pod, tmp_path):
    agent, old, new = Agent(tmp_path), new_pod(), new_pod()
    container = start_job(old, ROOT)
    container.await_line()
    assert agent.suspend(job_pod(old, container)).state == RunState.CHECKPOINTED

    report = agent.restore(job_pod(new, start_placeholder(new, RESTRICTED), restore_from=old.uid))

    assert (report.state, report.reason) == (RunState.STOPPED, Reason.RESTORE_FAILED)
    assert report.message.endswith("user, groups, capabilities, privilege escalation, seccomp filter")


def test_an_agent_in_a_cgroup_namespace_of_its_own_can_restore(new_pod, tmp_path):
    agent, old, new = Agent(tmp_path, cgroup_namespace=True), new_pod(), new_pod()
    container = start_job(old, RESTRICTED)
    container.await_line()
    assert agent.suspend(job_pod(old, container)).state == RunState.CHECKPOINTED
    placeholder = start_placeholder(new, RESTRICTED)
    job = job_pod(new, placeholder, restore_from=old.uid)

    report = agent.restore(job)

    assert report.state == RunState.RUNNING, report.message
    assert surroundings(job.job_process()) == surroundings(placeholder.pid)


def test_a_periodic_checkpoint_leaves_the_job_running_and_has_its_files_of_that_time(new_pod, tmp_path):
    agent, old, new = Agent(tmp_path), new_pod(), new_pod()
    container = start_job(old, RESTRICTED)
    container.await_line()

    report = agent.save(job_pod(old, container))

    assert (report.state, report.save_problem) == (RunState.RUNNING, "")
    os.kill(container.pid, signal.SIGUSR1)
    second = json.loads(container.await_line(2))
    old.kill()

    placeholder = start_placeholder(new, RESTRICTED)
    restored = agent.restore(job_pod(new, placeholder, restore_from=report.saved.id))
    assert restored.state == RunState.RUNNING, restored.message
    os.kill(placeholder.pid, signal.SIGUSR1)
    assert json.loads(placeholder.await_line()) == second | {"hosts": f"127.0.0.1 {new.uid}\n"}


def test_the_trial_passes_and_leaves_nothing(tmp_path):
    mounts = Path("/proc/self/mountinfo").read_text()

    assert Agent(tmp_path, cgroup_namespace=True).passes_trial()

    assert Path("/proc/self/mountinfo").read_text() == mounts
    assert (CGROUP_ROOT / "agent/cgroup.procs").read_text() == ""
    assert not (tmp_path / "trial").exists()


def test_a_program_that_saves_itself_gets_its_directory_back(new_pod, tmp_path):
    agent, old, new = Agent(tmp_path), new_pod(), new_pod()
    terms = SignalTerms(signal="SIGUSR2", grace_seconds=60, directory=SCRATCH)
    container = old.start("sh", "-c", SAVES_ITSELF, security=RESTRICTED)
    assert container.await_line() == "1"

    report = agent.suspend(job_pod(old, container, signal=terms))
    assert report.state == RunState.CHECKPOINTED, report.message
    assert container.exit_code() == 0

    receive = (f"{PLACEHOLDER_DIRECTORY}/placeholder", "receive", "/dev/shm/placeholder")
    receiver = new.start(*receive, security=RESTRICTED, scratch_at=RECEIVING_DIRECTORY)
    report = agent.restore(job_pod(new, receiver, is_init=True, restore_from=old.uid, signal=terms))
    assert report.restored_at, report.message
    assert receiver.exit_code() == 0
    assert new.start("sh", "-c", SAVES_ITSELF, security=RESTRICTED).await_line() == f"2 {RESTRICTED.uid}"
