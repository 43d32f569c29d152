"""The webhook gives opted-in pods the GPU guard, and is in no pod's way."""

import json

import pytest

from tests.harness import objects
from tests.harness.api import SYSTEM
from tests.harness.space import new_space
from tests.harness.waiting import eventually
from tests.testbed import paths

pytestmark = pytest.mark.local

CONFIGURATION = "mutatingwebhookconfiguration/slackwater-guard"
GUARD = "slackwater-guard"
LIBRARY = "/.slackwater-guard/guard.so"


def gpu_pod(name, node, main=None, **more):
    limits = {"nvidia.com/gpu": 1}
    return objects.pod(name, node, objects.container(limits=limits, **(main or {})), **more)


def lend_gpu(space, **more):
    space.create(objects.policy(lend=objects.lending("gpuMemory"), **more))


def dry_run(space, pod):
    return space.api.create(pod, space.name, dry_run="All")


def is_injected(pod):
    return GUARD in [each["name"] for each in pod["spec"].get("initContainers", ())]


def calls(api):
    """By the API server's own count."""
    series = 'apiserver_admission_webhook_admission_duration_seconds_count{name="guard.slackwater.dev"'
    return sum(int(line.split()[-1]) for line in api.text("/metrics").splitlines() if line.startswith(series))


def test_a_restricted_pod_that_fills_its_quota_starts_with_the_guard_and_its_own_preloads(api, node):
    sizes = {"cpu": "200m", "memory": "64Mi"}
    limits = {"limits": [{"type": "Container", "min": sizes, "max": sizes, "default": sizes}]}
    hard = {f"{part}.{name}": size for name, size in sizes.items() for part in ("requests", "limits")}
    rights = {
        "runAsNonRoot": True,
        "runAsUser": 1000,
        "allowPrivilegeEscalation": False,
        "readOnlyRootFilesystem": True,
        "capabilities": {"drop": ["ALL"]},
        "seccompProfile": {"type": "RuntimeDefault"},
    }
    main = {"securityContext": rights, "env": [{"name": "LD_PRELOAD", "value": "libresolv.so.2"}]}
    with new_space(api, "guarded", {"pod-security.kubernetes.io/enforce": "restricted"}) as space:
        for kind, spec in (("LimitRange", limits), ("ResourceQuota", {"hard": hard})):
            space.create({"apiVersion": "v1", "kind": kind, "metadata": {"name": "sizes"}, "spec": spec})
        eventually(lambda: space.get("ResourceQuota", "sizes")["status"]["used"], "the quota is in force")

        lend_gpu(space)
        space.start(gpu_pod("model", node, main))

        pod, maps = space.get("Pod", "model"), space.run_in("model", "cat /proc/1/maps")
        assert LIBRARY in maps
        assert "libresolv" in maps
        assert pod["status"]["qosClass"] == "Guaranteed"
        assert space.get("ResourceQuota", "sizes")["status"]["used"] == hard
        assert list(pod["metadata"]["annotations"]) == ["kubernetes.io/limit-ranger"]
        assert "finalizers" not in pod["metadata"]
        assert not any("hostPath" in volume for volume in pod["spec"]["volumes"])


def test_only_pods_with_gpus_are_asked_about_and_only_opted_in_ones_are_changed(api, space, node):
    lend_gpu(space, app="model")
    before = calls(api)

    assert not is_injected(dry_run(space, objects.idle_pod("model", node)))
    assert not is_injected(dry_run(space, gpu_pod("model", node, labels={"slackwater.dev/flash-job": "x"})))
    for namespace in (SYSTEM, "kube-system"):
        api.create(gpu_pod("model", node), namespace, dry_run="All")
    assert calls(api) == before

    assert not is_injected(dry_run(space, gpu_pod("other", node)))
    assert calls(api) > before
    sidecar = objects.container("encoder", limits={"nvidia.com/gpu": 1}, restartPolicy="Always")
    injected = dry_run(space, objects.idle_pod("model", node, initContainers=[sidecar]))
    assert is_injected(injected)
    assert dry_run(space, injected)["spec"] == injected["spec"]
    assert not space.pods()


@pytest.mark.exhaustive
def test_the_operator_keeps_its_certificate_in_the_bundle_and_may_touch_no_other_webhook(
    cluster, space, node
):
    def bundle():
        return cluster.kubectl("get", CONFIGURATION, "--output=jsonpath={.webhooks[0].clientConfig.caBundle}")

    def may(verb, what):
        operator = f"--as=system:serviceaccount:{SYSTEM}:slackwater-operator"
        return cluster.kubectl("auth", "can-i", verb, what, operator, check=False).strip() == "yes"

    lend_gpu(space)
    published, manifest = bundle(), paths.CHECKOUT / "manifests/components/gpu/webhook.yaml"
    for style in ("--server-side=true", "--server-side=false"):
        applied = cluster.kubectl("apply", style, "--dry-run=server", "-o=json", f"--filename={manifest}")
        assert published in applied

    removal = [{"op": "remove", "path": "/webhooks/0/clientConfig/caBundle"}]
    cluster.kubectl("patch", CONFIGURATION, "--type=json", f"--patch={json.dumps(removal)}")

    eventually(
        lambda: bundle() and is_injected(dry_run(space, gpu_pod("model", node))), "it is trusted again"
    )
    assert not may("patch", "mutatingwebhookconfiguration/another")
    assert not may("list", "mutatingwebhookconfigurations")


@pytest.mark.exhaustive
def test_without_the_operator_everybodys_pods_start_and_an_unguarded_one_is_told_to_restart(api, space, node):
    lend_gpu(space, app="model")

    with api.operator_stopped():
        space.start(gpu_pod("model", node), gpu_pod("other", node), objects.idle_pod("plain", node, "100m"))
        for agent in api.system_pods("agent", node):
            api.delete("Pod", agent["metadata"]["name"], SYSTEM)
        api.await_ready("agent", len(api.cluster.nodes))

    eventually(
        lambda: is_injected(dry_run(space, gpu_pod("next", node, labels={"app": "model"}))), "it is back", 5
    )
    advice = space.await_reason("ReclamationPolicy", "policy", "LendingGPU", "GuardUnavailable")
    assert "Restart it" in advice["message"]
    space.delete("Pod", "model")
    eventually(lambda: "model" not in space.pods(), "the pod is deleted")
    space.start(gpu_pod("model", node))
    space.await_reason("ReclamationPolicy", "policy", "LendingGPU", "Lending")


@pytest.mark.exhaustive
def test_a_pod_is_admitted_while_the_operator_is_out_of_reach(api, faults, space, node):
    lend_gpu(space)

    with faults.cut_off(api.operator_node()):
        assert not is_injected(dry_run(space, gpu_pod("model", node)))

    eventually(lambda: is_injected(dry_run(space, gpu_pod("model", node))), "the webhook is back")
