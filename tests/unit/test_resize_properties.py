"""What holds for any pod, any use, and whatever its owner does meanwhile."""

from hypothesis import given
from hypothesis import strategies as st

from slackwater.api.quantities import MIB
from slackwater.operator.writes import resize_patch
from tests.unit import builders as a
from tests.unit.fake_cluster import FakeCluster

RESOURCES = ("cpu", "memory")
UNITS = {"cpu": "m", "memory": "Mi"}


@st.composite
def containers(draw, name, **fields):
    requests, limits = {}, {}
    for resource, unit in UNITS.items():
        amount = draw(st.sampled_from([1000, 4000, 333, 12, 0]))
        requests[resource] = f"{amount}{unit}" if amount else None
        if amount and (factor := draw(st.sampled_from([1, 2, 0]))):
            limits[resource] = f"{amount * factor}{unit}"
    return a.container(name, **requests, limits=limits, **fields)


@st.composite
def pods(draw):
    init = draw(
        st.tuples() | st.tuples(containers("setup")) | st.tuples(containers("x", restartPolicy="Always"))
    )
    return a.pod("web", draw(containers("main")), init=init)


policies = st.builds(
    a.resizing,
    strategy=st.sampled_from(["Conservative", "Balanced", "Aggressive"]),
    resize=st.sampled_from([{"resources": list(RESOURCES), "interval": each} for each in ("0s", "5m")]),
    lend=st.sampled_from([{}, {"resources": list(RESOURCES)}]),
)
peaks = st.sampled_from([1, 40, 300, 900, 5000])
loads = st.lists(st.tuples(peaks, peaks), min_size=1, max_size=2)


def amounts(cluster, part):
    spec = cluster.get("pods/web")["spec"]
    return {(c["name"], r): a.stated(c, part, r) for c in a.all_containers(spec) for r in RESOURCES}


def pull_limits_down(cluster, originals):
    """The owner lowers the limits to its original requests, where that keeps the pod's class."""
    body = cluster.get("pods/web")
    for each in a.all_containers(body["spec"]):
        for resource in each["resources"].get("limits", ()):
            scale = MIB if resource == "memory" else 1
            each["resources"]["limits"][resource] = (
                f"{originals[each['name'], resource] // scale}{UNITS[resource]}"
            )
    if a.qos_class(body["spec"]) == body["status"]["qosClass"]:
        cluster.add(body)


@given(pods(), policies, loads, st.booleans())
def test_resizes_keep_class_and_limits_stay_within_the_original_and_come_to_rest(pod, policy, loads, edits):
    cluster = FakeCluster(pod, policy)
    originals = amounts(cluster, "requests")

    def check_each_pass():
        limits = amounts(cluster, "limits")
        for _ in range(4):
            wrote = cluster.reconcile()
            assert a.qos_class(cluster.get("pods/web")["spec"]) == pod["status"]["qosClass"]
            assert amounts(cluster, "limits") == limits
            for key, request in amounts(cluster, "requests").items():
                assert 0 < request <= originals[key] or request == originals[key]
            if not wrote:
                return
        raise AssertionError("the operator keeps writing")

    for cpu, memory in [(1, 1), *loads]:
        cluster.wait(600).measure(cpu=f"{cpu}m", memory=f"{memory}Mi")
        check_each_pass()
        assert cluster.request() >= min(cpu, originals["main", "cpu"] - 1)
        if edits:
            pull_limits_down(cluster, originals)
    cluster.delete("reclamationpolicies/policy")
    check_each_pass()
    assert all(originals[key] - request <= edits for key, request in amounts(cluster, "requests").items())
    assert cluster.grants().owners == {}


@given(pods(), policies, peaks)
def test_a_patch_names_only_requests_and_the_version_that_it_was_made_from(pod, policy, peak):
    cluster = FakeCluster(pod, policy).measure(cpu=f"{peak}m", memory=f"{peak}Mi")
    (sizing,) = cluster.plan().sizings
    patch = resize_patch(sizing)
    assert patch["metadata"] == {"resourceVersion": cluster.get("pods/web")["metadata"]["resourceVersion"]}
    for change in (*patch["spec"].get("containers", ()), *patch["spec"].get("initContainers", ())):
        assert change["name"] != "setup"
        assert (change.keys(), change["resources"].keys()) == ({"name", "resources"}, {"requests"})


@given(pods(), policies, peaks)
def test_one_pass_makes_the_whole_resize_and_a_new_operator_finds_nothing_to_do(pod, policy, peak):
    cluster = FakeCluster(pod, policy).measure(cpu=f"{peak}m", memory=f"{peak}Mi")
    cluster.reconcile()
    assert not any(sizing.changes for sizing in cluster.plan().sizings)
    cluster.settle().wait(10).restart_operator()
    assert cluster.reconcile() == []
