"""Requests that are left as their owners wrote them, however idle the pod is."""

import pytest

from slackwater.api.quantities import GIB
from tests.unit import builders as a
from tests.unit.fake_cluster import FakeCluster

DEPLOYED = (
    a.api_object("Deployment", "shop"),
    a.api_object("ReplicaSet", "shop-1", controller="Deployment/shop"),
    a.pod("web", a.container(), a.container("logs"), controller="ReplicaSet/shop-1"),
)
UTILIZATION = {"type": "Utilization", "averageUtilization": 60}
ABSOLUTE = {"type": "AverageValue", "averageValue": "500m"}
RESTARTS = [{"resourceName": "cpu", "restartPolicy": "RestartContainer"}]


def metric(target, container=None):
    if container:
        source = {"name": "cpu", "container": container, "target": target}
        return {"type": "ContainerResource", "containerResource": source}
    return {"type": "Resource", "resource": {"name": "cpu", "target": target}}


def idle(*objects, **spec) -> FakeCluster:
    resizing = a.resizing(resize={"resources": ["cpu", "memory"]}, **spec)
    return FakeCluster(*objects, resizing).measure().settle()


def without_resize_support():
    body = a.pod()
    del body["status"]["containerStatuses"][0]["resources"]
    return body


@pytest.mark.parametrize(
    ("reason", "objects"),
    [
        ("GuaranteedPod", [a.guaranteed()]),
        ("ResizeUnsupported", [a.pod(spec={"resources": {"requests": {"cpu": "1"}}})]),
        ("ResizeUnsupported", [without_resize_support()]),
        ("HoldsGPU", [a.pod("web", a.container(), a.container("gpu", limits={"nvidia.com/gpu": "1"}))]),
        ("HoldsGPU", [a.pod("web", a.container(limits={"nvidia.com/mig-1g.10gb": "1"}))]),
        ("RestartRequired", [a.pod("web", a.container(resizePolicy=RESTARTS))]),
        ("UtilizationHPA", [*DEPLOYED, a.hpa("Deployment/shop", metric(UTILIZATION))]),
        ("UtilizationHPA", [*DEPLOYED, a.hpa("ReplicaSet/shop-1", metric(ABSOLUTE), metric(UTILIZATION))]),
        ("ManagedByVPA", [*DEPLOYED, a.vpa("Deployment/shop")]),
        ("NearQuota", [a.pod(), a.quota({"requests.cpu": "1100m"}, {"requests.cpu": "1"})]),
        ("NearQuota", [a.pod(), a.quota({"cpu": "10"}, {"cpu": "9"})]),
    ],
)
def test_a_request_that_must_not_be_resized_says_why_and_lends_instead(reason, objects):
    cluster = idle(*objects, lend={"resources": ["cpu"]})
    assert (cluster.request(), cluster.decision().resize_reason) == (1000, reason)
    assert (cluster.decision().lend_reason, cluster.decision().slack) == ("Lending", "900m")


@pytest.mark.parametrize(("memory", "reason"), [(None, "BestEffortPod"), ("1Gi", "NoRequest")])
def test_a_request_is_never_added(memory, reason):
    cluster = idle(a.pod("web", a.container(cpu=None, memory=memory)))
    assert (cluster.request(), cluster.decision().resize_reason) == (0, reason)


@pytest.mark.parametrize(
    "scaler",
    [
        pytest.param(a.hpa("Deployment/shop", metric(ABSOLUTE)), id="absolute HPA"),
        pytest.param(a.hpa("Deployment/shop", {"type": "Pods", "pods": {"target": ABSOLUTE}}), id="custom"),
        pytest.param(a.hpa("Deployment/other", metric(UTILIZATION)), id="another workload's"),
        pytest.param(a.hpa("Deployment/shop", metric(UTILIZATION), namespace="x"), id="another namespace's"),
        pytest.param(a.vpa("Deployment/shop", "Off"), id="VPA that only recommends"),
    ],
)
def test_an_autoscaler_that_does_not_depend_on_the_request_holds_nothing(scaler):
    assert idle(*DEPLOYED, scaler).request() == 100


def test_an_hpa_holds_only_its_own_resource_and_container():
    cluster = idle(*DEPLOYED, a.hpa("Deployment/shop", metric(UTILIZATION, container="main")))
    assert (cluster.request(), cluster.request(container="logs")) == (1000, 100)
    assert cluster.request(resource="memory") < GIB


def test_an_hpa_that_comes_later_gets_the_original_request():
    cluster = idle(*DEPLOYED)
    assert cluster.request() == 100
    assert cluster.add(a.hpa("Deployment/shop", metric(UTILIZATION))).settle().request() == 1000


@pytest.mark.parametrize(
    ("limits", "expected"),
    [
        ({"min": {"cpu": "300m"}}, 300),
        ({"maxLimitRequestRatio": {"cpu": "4"}}, 500),
        ({"maxLimitRequestRatio": {"cpu": "3"}}, 667),
        ({"max": {"cpu": "4"}}, 100),
    ],
)
def test_a_shrink_stays_within_the_limit_range(limits, expected):
    assert idle(a.pod("web", a.container(limits={"cpu": "2"})), a.limit_range(**limits)).request() == expected


def test_another_namespaces_quota_holds_nothing():
    assert idle(a.pod(), a.quota({"cpu": "1"}, {"cpu": "1"}, namespace="other")).request() == 100


def test_a_quota_that_has_not_yet_seen_a_shrink_does_not_undo_it():
    cluster = idle(a.pod(), a.quota({"cpu": "2"}, {"cpu": "1"}))
    assert (cluster.request(), len(cluster.written_to("/resize"))) == (100, 1)


def test_requests_go_back_before_new_pods_fill_the_quota_that_they_freed():
    cluster = idle(a.pod(), a.quota({"cpu": "2"}, {"cpu": "1"}))
    cluster.add(a.pod("new", a.container(cpu="700m")), a.quota({"cpu": "2"}, {"cpu": "800m"})).settle()
    assert (cluster.request(), cluster.decision().resize_reason) == (1000, "NearQuota")


def test_a_quota_for_other_pods_holds_nothing_while_it_is_unused():
    scoped = a.merged(a.quota({"cpu": "500m"}, {"cpu": "0"}), {"spec": {"scopes": ["Terminating"]}})
    assert idle(a.pod(), scoped).request() == 100


def test_a_pod_is_still_seen_if_one_of_its_sizes_is_absurd():
    absurd = a.pod("web", a.container())
    absurd["spec"]["containers"][0]["resources"]["limits"] = {"ephemeral-storage": "1e999"}
    assert idle(absurd).request() == 100
