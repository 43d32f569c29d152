"""Requests shrink in place and come back, and only where that is safe."""

import pytest

from slackwater.api.quantities import GIB, MIB
from tests.harness import objects
from tests.harness.api import condition
from tests.harness.space import new_space
from tests.harness.waiting import eventually


def test_a_request_shrinks_grows_and_returns_without_a_restart(api, space, node):
    web = objects.owner("web", node, cpu="1500m", memory="2Gi")
    web["spec"]["containers"][0]["resources"]["limits"] = {"cpu": "2", "memory": "3Gi"}
    space.start(web)
    space.create(objects.idle_pod("waiting", node, cpu="600m"))
    assert "Insufficient cpu" in space.await_unschedulable("waiting")
    before = space.get("Pod", "web")

    space.create(objects.policy(app="web", resize=objects.resizing(mode="Recommend")))
    row = space.await_decision("web", "resizeReason", "Recommended")
    assert (row["original"], row["current"], row["recommended"]) == ("1500m", "1500m", "75m")
    assert space.get("Pod", "web")["metadata"]["generation"] == before["metadata"]["generation"]

    space.patch("ReclamationPolicy", "policy", resize={"mode": "InPlace"})
    shrunk = space.await_request("web", lambda cpu: cpu < 200)
    assert space.request("web", "memory") < 200 * MIB
    space.await_phase("Pod", "waiting", "Running")
    eventually(lambda: space.policy_status()["freed"]["cpu"] == f"{1500 - shrunk}m", "the status adds up")
    assert f"{1500 - shrunk}m" in space.kubectl("get", "reclamationpolicies")
    assert api.metric("operator", f'slackwater_freed_cpu_cores{{node="{node}"}}') == (1500 - shrunk) / 1000

    space.delete("Pod", "waiting")
    space.set_load("web", cpu=1, memory=400)
    space.await_request("web", lambda cpu: cpu > 400)
    space.await_request("web", lambda memory: memory > 400 * MIB, "memory")

    space.delete("ReclamationPolicy", "policy")
    space.await_request("web", lambda cpu: cpu == 1500)
    space.await_request("web", lambda memory: memory == 2 * GIB, "memory")
    after = space.get("Pod", "web")
    assert after["spec"] == before["spec"]
    assert after["status"]["qosClass"] == "Burstable"
    assert (
        space.container_status("web")["containerID"]
        == before["status"]["containerStatuses"][0]["containerID"]
    )
    eventually(
        lambda: {"Shrunk", "Grown", "Restored"} <= space.events("web").keys(), "each step has its event"
    )


def test_an_owners_own_edit_becomes_the_request_to_return_to(space, node):
    space.start(objects.idle_pod("web", node, cpu="1"))
    space.create(objects.policy(resize=objects.resizing(["cpu"], interval="1h")))
    space.await_request("web", lambda cpu: cpu < 100)

    edit = {"spec": {"containers": [{"name": "main", "resources": {"requests": {"cpu": "700m"}}}]}}
    space.api.patch("Pod", "web", edit, space.name, "/resize")
    space.await_decision("web", "original", "700m")
    space.patch("ReclamationPolicy", "policy", resize={"interval": "1s"})
    space.await_request("web", lambda cpu: cpu < 100)
    space.delete("ReclamationPolicy", "policy")

    space.await_request("web", lambda cpu: cpu == 700)


@pytest.mark.local
def test_a_refused_resize_is_reported_and_evicts_nothing(space, node):
    space.create({
        "apiVersion": "v1",
        "kind": "LimitRange",
        "metadata": {"name": "floor"},
        "spec": {"limits": [{"type": "Pod", "min": {"cpu": "900m"}}]},
    })  # fmt: skip
    pod = space.deploy(objects.deployment("web", node, objects.container(requests={"cpu": "1"})))
    space.create(objects.policy(resize=objects.resizing(["cpu"], whenBlocked="Evict")))

    space.await_decision(pod, "resizeReason", "ResizeRefused")
    assert (
        "minimum cpu usage per Pod"
        in condition(space.get("ReclamationPolicy", "policy"), "Resizing")["message"]
    )
    space.delete("LimitRange", "floor")

    space.await_request(pod, lambda cpu: cpu < 100)
    assert space.pods() == [pod]


def hpa(name, target):
    metric = {"type": "Resource", "resource": {"name": "cpu", "target": target}}
    scaled = {"apiVersion": "apps/v1", "kind": "Deployment", "name": name}
    spec = {"scaleTargetRef": scaled, "minReplicas": 1, "maxReplicas": 2, "metrics": [metric]}
    return {
        "apiVersion": "autoscaling/v2",
        "kind": "HorizontalPodAutoscaler",
        "metadata": {"name": name},
        "spec": spec,
    }


class TestOnePolicyOverManyKindsOfPod:
    SIZE = {"cpu": "150m", "memory": "1Gi"}  # noqa: RUF012

    @pytest.fixture(scope="class")
    @classmethod
    def mixed(cls, api, node):
        def sized(name="main", **more):
            return objects.container(name, requests=cls.SIZE, **more)

        restarts = [{"resourceName": "memory", "restartPolicy": "RestartContainer"}]
        with new_space(api, "mixed") as space:
            space.create(
                hpa("utilization", {"type": "Utilization", "averageUtilization": 60}),
                hpa("absolute", {"type": "AverageValue", "averageValue": "500m"}),
                objects.deployment("utilization", node, sized()),
                objects.deployment("absolute", node, sized()),
            )
            space.start(
                objects.pod("guaranteed", node, sized(limits=cls.SIZE)),
                objects.pod("best-effort", node, objects.container()),
                objects.pod("restarting", node, sized(resizePolicy=restarts)),
                objects.pod(
                    "java", node, sized("jvm"), initContainers=[sized("proxy", restartPolicy="Always")]
                ),
                objects.pod("floored", node, sized("cache")),
                objects.pod("disputed", node, sized()),
            )
            exceptions = [
                {"name": "jvm", "resources": ["cpu"], "min": {"cpu": "100m"}},
                {"name": "cache", "min": {"memory": "600Mi"}},
            ]
            space.create(
                objects.policy("cautious", app="disputed"),
                objects.policy(resize=objects.resizing(), containers=exceptions),
            )
            space.await_request("floored", lambda cpu: cpu < 150, container="cache")
            yield space

    @pytest.mark.parametrize(
        ("app", "container", "resource", "reason"),
        [
            ("utilization", "main", "cpu", "UtilizationHPA"),
            ("guaranteed", "main", "cpu", "GuaranteedPod"),
            ("guaranteed", "main", "memory", "GuaranteedPod"),
            ("restarting", "main", "memory", "RestartRequired"),
            ("java", "jvm", "memory", "Excluded"),
            ("disputed", "main", "cpu", "Overruled"),
        ],
    )
    def test_a_request_is_kept_and_the_status_says_why(self, mixed, app, container, resource, reason):
        (pod,) = mixed.pods(f"app={app}")

        row = mixed.await_decision(pod, "resizeReason", reason, resource, container)

        assert row["current"] == mixed.container_status(pod, container)["resources"]["requests"][resource]
        assert row["current"] == self.SIZE[resource]

    @pytest.mark.parametrize(
        ("app", "container", "resource", "lowest", "highest"),
        [
            ("absolute", "main", "cpu", 10, 75),
            ("utilization", "main", "memory", 32 * MIB, 100 * MIB),
            ("restarting", "main", "cpu", 10, 75),
            ("java", "jvm", "cpu", 100, 100),
            ("java", "proxy", "cpu", 10, 75),
            ("floored", "cache", "memory", 600 * MIB, 600 * MIB),
        ],
    )
    def test_the_request_beside_it_still_shrinks(self, mixed, app, container, resource, lowest, highest):
        (pod,) = mixed.pods(f"app={app}")

        mixed.await_request(pod, lambda amount: lowest <= amount <= highest, resource, container)

        assert mixed.container_status(pod, container)["restartCount"] == 0

    def test_a_best_effort_pod_is_skipped(self, mixed):
        mixed.await_decision("best-effort", "resizeReason", "BestEffortPod")

        pod = mixed.get("Pod", "best-effort")
        assert (pod["metadata"]["generation"], pod["status"]["qosClass"]) == (1, "BestEffort")

    def test_no_limit_is_added(self, mixed):
        pods = [pod for pod in mixed.api.list("Pod", mixed.name) if pod["metadata"]["name"] != "guaranteed"]

        assert len(pods) == 7
        assert not [
            each for pod in pods for each in pod["spec"]["containers"] if "limits" in each["resources"]
        ]

    def test_describe_shows_what_was_taken_and_why_not(self, mixed):
        described = mixed.kubectl("describe", "reclamationpolicy", "policy")

        assert condition(mixed.get("ReclamationPolicy", "policy"), "Resizing")["status"] == "True"
        assert all(word in described for word in ("Shrunk", "GuaranteedPod", "UtilizationHPA", "Freed"))
