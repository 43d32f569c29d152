"""A flash job is suspended with CRIU, and resumes in a new pod as the same process."""

import pytest

from tests.harness import objects
from tests.harness.api import condition
from tests.harness.space import assert_same_process
from tests.harness.waiting import eventually

LOCKED_DOWN = {
    "capabilities": {"drop": ["ALL"]},
    "allowPrivilegeEscalation": False,
    "seccompProfile": {"type": "RuntimeDefault"},
}
# Prints the rights, cgroups and namespaces of the placeholder and then of the job.
COMPARE = """
for pid in 1 $(grep -l '^NSpid:.[0-9]*.1$' /proc/[0-9]*/status | cut -d/ -f3 | grep -vx 1); do
  grep -E '^(Uid|Cap|NoNewPrivs|Seccomp:)' /proc/$pid/status; cat /proc/$pid/cgroup
  for ns in net ipc uts cgroup; do readlink /proc/$pid/ns/$ns; done; echo
done
"""


def test_a_job_resumes_as_the_same_process_again_and_again(space, node):
    space.create(objects.flash_job("job", node, capacity="Regular", main={"securityContext": LOCKED_DOWN}))
    _, before = space.await_steps("job")

    for restores in (1, 2):
        assert space.suspend("job")["lastCheckpointTime"]
        space.patch("FlashJob", "job", suspend=False)
        pod, after = space.await_steps("job")
        assert_same_process(before, after)
        assert space.job_status("job")["restores"] == restores
        before = after

    placeholder, restored = space.run_in(pod, COMPARE).strip().split("\n\n")
    assert restored == placeholder
    assert "Seccomp:\t2" in restored

    space.finish("job")
    status = space.await_phase("FlashJob", "job", "Succeeded")
    assert (status["exitCode"], status["lostWorkSeconds"], status["nodeName"]) == (0, 0, node)
    assert space.job_pods("job") == [pod]
    assert space.kubectl("logs", pod).endswith("finished\n")
