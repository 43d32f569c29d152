"""Guarded owners and borrowers on one card, however the borrowers come and reach it."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from kubernetes.client import ApiException

from slackwater.api import crds
from slackwater.api.config import ConfigSpec
from slackwater.api.quantities import GIB, parse_amount
from slackwater.decide.flash_pod import build_pod
from slackwater.kube import parse
from tests.harness import objects
from tests.harness.api import condition
from tests.harness.space import assert_same_process
from tests.harness.waiting import eventually
from tests.testbed import images

pytestmark = pytest.mark.local

LIBRARY = "/.slackwater-guard/guard.so"
CONTEXT = (
    "from cuda.bindings import driver as d; d.cuInit(0); d.cuCtxSetCurrent(d.cuDevicePrimaryCtxRetain(0)[1])"
)
CDI = {"runtimeClassName": "nvidia-cdi", "cdi": {}}


def start_owner(space, node, gib=1, **terms):
    """Gives its card."""
    space.create(objects.policy(app="owner", lend=objects.lending("gpuMemory", relendAfter="2s", **terms)))
    space.start(objects.owner("owner", node, cpu="300m", memory="256Mi", gpus=1))
    space.hold_gpu_memory("owner", gib)
    return space.run_in("owner", "echo $NVIDIA_VISIBLE_DEVICES").strip()


def whole_gib_offered(space):
    return parse_amount("memory", space.policy_status()["offered"]["gpuMemory"]) // GIB


@pytest.mark.exhaustive
def test_jobs_that_come_at_once_never_overfill_a_card(api, space, node):
    """Of 80 GiB the owner holds 60, a stranger 8 and the margin 8. Contexts leave room for 3 loans."""
    card = start_owner(space, node, gib=60, guard="BestEffort")
    stranger = objects.owner("stranger", node, cpu="100m", memory="256Mi")
    stranger["spec"]["containers"][0]["env"] = [{"name": "NVIDIA_VISIBLE_DEVICES", "value": card}]
    space.start(stranger)
    space.hold_gpu_memory("stranger", 8)
    eventually(lambda: whole_gib_offered(space) == 3, "the stranger is measured")
    brief = {"capacity": "Regular", "checkpoint": {"mode": "Disabled"}, "gpu": {"memory": "1Gi"}}
    jobs = [objects.flash_job(f"job-{n}", None, objects.IDLE, "10m", "16Mi", **brief) for n in range(16)]

    def full_without(gone):
        every = api.list("FlashJob", space.name)
        loans = {job["metadata"]["name"] for job in every if job.get("status", {}).get("run")}
        pods = api.list("Pod", space.name, "slackwater.dev/flash-job")
        assert len(loans) <= 3
        assert sum(pod["status"]["phase"] in ("Pending", "Running") for pod in pods) <= 3
        waiting = [job for job in every if condition(job, "Running")["reason"] == "WaitingForGPUMemory"]
        running = [job for job in every if job["status"]["phase"] == "Running"]
        return (len(running), len(waiting)) == (3, 13 - len(gone)) and loans

    with ThreadPoolExecutor(len(jobs)) as submitters:
        list(submitters.map(space.create, jobs))
    first = eventually(lambda: full_without(()), "three jobs run and the others wait")

    for name in first:
        space.delete("FlashJob", name)
    eventually(lambda: full_without(first), "three more have taken their places")


@pytest.mark.exhaustive
def test_a_loan_reaches_its_card_through_cdi_where_the_variable_is_ignored(api, space, node):
    card = start_owner(space, node)
    locked_out = objects.idle_pod("stranger", node, "10m", "16Mi", runtimeClassName="nvidia-cdi")
    locked_out["spec"]["containers"][0]["env"] = [{"name": "NVIDIA_VISIBLE_DEVICES", "value": card}]
    space.start(locked_out)
    assert space.run_in("stranger", "echo /dev/nvidia*") == "/dev/nvidia*\n"

    with api.configured(gpu=CDI):
        space.create(objects.gpu_job("job", None, gib=2))
        pod, before = space.await_steps("job")
        assert space.run_in(pod, "echo /dev/nvidia*") == space.run_in("owner", "echo /dev/nvidia*")
        card_size = space.run_in(pod, f"python3 -c '{CONTEXT}; print(d.cuMemGetInfo()[2])'")
        assert int(card_size) == 3 * GIB

        space.suspend("job")
        space.patch("FlashJob", "job", suspend=False)
        assert_same_process(before, space.await_steps("job")[1])


def test_no_tenant_names_a_card_through_cdi(api, space):
    every_card = {"annotations": {"cdi.k8s.io/mine": "nvidia.com/gpu=all"}}
    job, pod = objects.gpu_job("job", None, gib=1), objects.idle_pod("pod", "no-such-node")
    job["spec"]["template"]["metadata"] = every_card
    space.create(job, pod)

    for attempt in (
        lambda: space.create(pod | {"metadata": {"name": "second", **every_card}}),
        lambda: api.patch("Pod", "pod", {"metadata": every_card}, space.name),
        lambda: api.patch("Pod", "pod", {"metadata": every_card}, space.name, "/status"),
    ):
        with pytest.raises(ApiException, match="only Slackwater may give a pod a CDI device"):
            attempt()
    eventually(lambda: "cdi.k8s.io/mine" in space.events("job")["InvalidSpec"], "the job is refused")


@pytest.mark.exhaustive
def test_a_borrower_resumes_with_the_guard_of_the_release_that_it_started_under(cluster, space, node):
    start_owner(space, node)
    space.create(objects.gpu_job("job", None, gib=2))
    pod, before = space.await_steps("job")
    volumes = f"/var/lib/kubelet/pods/{space.get('Pod', pod)['metadata']['uid']}/volumes"
    cluster.on_node(
        node, "truncate", "--size=+1", f"{volumes}/kubernetes.io~empty-dir/slackwater-guard/guard.so"
    )
    older = space.run_in(pod, f"cksum {LIBRARY}")

    space.suspend("job")
    space.patch("FlashJob", "job", suspend=False)

    pod, after = space.await_steps("job")
    assert_same_process(before, after)
    assert space.run_in(pod, f"cksum {LIBRARY}") == older != space.run_in("owner", f"cksum {LIBRARY}")


@pytest.mark.exhaustive
def test_an_image_that_was_taken_without_the_guard_still_restores(api, space, node):
    """The job's first pod is made here, as releases before the guard made it."""
    card = start_owner(space, node)
    quota = {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "full"}}
    space.create(quota | {"spec": {"hard": {"pods": 1}}})
    eventually(lambda: space.get("ResourceQuota", "full")["status"]["used"], "the quota is in force")
    space.create(objects.gpu_job("job", None, gib=2))
    space.await_reason("FlashJob", "job", "Running", "PodRefused")

    with api.operator_stopped():
        space.delete("ResourceQuota", "full")
        job = parse.custom(crds.FLASH_JOB, space.get("FlashJob", "job"))
        unlent = job.status.model_copy(update={"run": None})
        pod = build_pod(job.meta, job.spec, unlent, ConfigSpec(), images.SLACKWATER.name)
        pod["spec"]["containers"][0]["env"].append({"name": "NVIDIA_VISIBLE_DEVICES", "value": card})
        eventually(lambda: api.create(pod, space.name), "the quota is gone")
    first, before = space.await_steps("job")
    assert LIBRARY not in space.run_in(first, "cat /proc/1/maps")

    space.suspend("job")
    space.patch("FlashJob", "job", suspend=False)

    second, after = space.await_steps("job")
    assert_same_process(before, after)
    assert LIBRARY in space.run_in(second, "cat /proc/self/maps")


@pytest.mark.exhaustive
def test_a_process_that_drops_the_guard_ends_the_loans_until_it_has_left_the_card(space, node):
    """This owner has its own mount at the preload file, so its guard comes through the variable."""
    owner = objects.owner("owner", node, cpu="300m", memory="256Mi", gpus=1)
    owner["spec"]["volumes"] = [{"name": "own", "emptyDir": {}}]
    owner["spec"]["containers"][0] |= {
        "env": [{"name": "LD_PRELOAD", "value": "libresolv.so.2"}],
        "volumeMounts": [{"name": "own", "mountPath": "/etc/ld.so.preload"}],
    }
    space.create(objects.policy(app="owner", lend=objects.lending("gpuMemory", relendAfter="2s")))
    space.start(owner)
    space.hold_gpu_memory("owner", 1)
    assert all(name in space.run_in("owner", "cat /proc/1/maps") for name in (LIBRARY, "libresolv"))
    space.create(objects.gpu_job("job", None, gib=2))
    _, before = space.await_steps("job")

    script = f"import signal; {CONTEXT}; signal.pause()"
    pid = space.run_in("owner", f"LD_PRELOAD= python3 -c '{script}' >/dev/null 2>&1 & echo $!")

    space.await_reason("ReclamationPolicy", "policy", "LendingGPU", "Unguarded")
    space.await_phase("FlashJob", "job", "Suspended")
    eventually(lambda: not space.job_pods("job"), "the borrower's pod is deleted")
    space.run_in("owner", f"kill {pid}")
    assert_same_process(before, space.await_steps("job")[1])
