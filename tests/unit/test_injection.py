"""Which pods get the GPU guard, and that nothing else about them changes."""

import copy

import pytest
from hypothesis import given
from hypothesis import strategies as st

from slackwater.api import crds
from slackwater.api.config import Mode
from slackwater.decide.injection import inject
from slackwater.kube import parse
from tests.unit import builders as a

GPU = {"nvidia.com/gpu": "1"}
GUARD = "slackwater-guard"
LIBRARY = "/.slackwater-guard/guard.so"
AT_ETC = [{"name": "settings", "mountPath": "/etc/"}]


def with_gpu(name="main", **fields):
    return a.container(name, limits=GPU, **fields)


def admitted(pod, *policies, mode=Mode.ACTIVE):
    """The pod as the API server would patch it, and the warnings."""
    read = [parse.custom(crds.POLICY, policy) for policy in policies]
    before = copy.deepcopy(pod)
    injection = inject(parse.pod(pod), pod["spec"], read, mode, "example/slackwater")
    assert pod == before
    changes = {step["path"].removeprefix("/spec/"): step["value"] for step in injection.patch}
    return pod | {"spec": pod["spec"] | changes}, injection.warnings


def guarded(pod):
    return {container.name for container in parse.pod(pod).containers if container.guard_injected}


@pytest.mark.parametrize("guard", ["Required", "BestEffort"])
def test_only_containers_that_can_lend_a_card_get_the_guard(guard):
    init = with_gpu("setup"), a.sidecar("encoder", limits=GPU), a.sidecar("proxy")
    pod = a.pod("model", with_gpu(), with_gpu("spared"), a.container("logs"), init=init, node="")
    policy = a.merged(
        a.lending_gpu(guard=guard), {"spec": {"containers": [{"name": "spared", "resources": []}]}}
    )

    result, warnings = admitted(pod, policy)

    assert (guarded(result), warnings) == ({GUARD, "main", "encoder"}, ())
    assert [each["name"] for each in result["spec"]["initContainers"]] == [GUARD, "setup", "encoder", "proxy"]
    assert result["spec"]["containers"][1:] == pod["spec"]["containers"][1:]


@pytest.mark.parametrize(
    ("pod", "policies"),
    [
        pytest.param(a.gpu_owner(), [], id="no policy"),
        pytest.param(a.pod(), [a.lending_gpu()], id="no GPU"),
        pytest.param(a.gpu_owner(), [a.lending()], id="lends no GPU memory"),
        pytest.param(a.gpu_owner(), [a.lending_gpu(), a.policy("other")], id="overruled"),
        pytest.param(a.gpu_owner(), [a.lending_gpu(), a.policy("other", warmup="soon")], id="unreadable"),
        pytest.param(a.gpu_owner(), [a.terminating(a.lending_gpu())], id="policy deleted"),
        pytest.param(a.gpu_owner(namespace="other"), [a.lending_gpu()], id="other namespace"),
        pytest.param(
            a.gpu_owner(),
            [a.lending(resources=("gpuMemory",), selector={"matchLabels": {"app": "other"}})],
            id="not selected",
        ),
        pytest.param(
            a.gpu_owner(labels={"slackwater.dev/flash-job": "x"}), [a.lending_gpu()], id="flash job"
        ),
        pytest.param(
            a.gpu_owner(namespace="slackwater-system"),
            [a.merged(a.lending_gpu(), {"metadata": {"namespace": "slackwater-system"}})],
            id="our own",
        ),
    ],
)
def test_a_pod_that_is_not_opted_in_is_left_alone(pod, policies):
    assert admitted(pod, *policies) == (pod, ())


@pytest.mark.parametrize("mode", Mode)
def test_only_release_stops_injection(mode):
    assert bool(guarded(admitted(a.gpu_owner(), a.lending_gpu(), mode=mode)[0])) == (mode != Mode.RELEASE)


def test_a_second_call_adds_only_what_another_webhook_has_made_necessary():
    once, _ = admitted(a.gpu_owner(), a.lending_gpu())
    assert admitted(once, a.lending_gpu()) == (once, ())

    once["spec"]["initContainers"].insert(0, a.sidecar("late", limits=GPU))
    twice, _ = admitted(once, a.lending_gpu())

    assert guarded(twice) == {GUARD, "main", "late"}
    assert [each["name"] for each in twice["spec"]["initContainers"]] == [GUARD, "late"]
    assert [twice["spec"][key] for key in ("containers", "volumes")] == [
        once["spec"][key] for key in ("containers", "volumes")
    ]


SIZES = st.sampled_from(
    [
        {"cpu": None, "memory": None, "limits": {}},
        {"cpu": "100m", "memory": None, "limits": {}},
        {"cpu": "2", "memory": "4Gi", "limits": {"cpu": "2", "memory": "4Gi"}},
        {"cpu": "1", "memory": "1Gi", "limits": {"memory": "8Gi", "ephemeral-storage": "1Gi"}},
    ]
)


@given(SIZES, st.lists(SIZES, max_size=2), st.lists(st.tuples(SIZES, st.booleans()), max_size=2))
def test_the_pod_keeps_its_qos_class_and_its_totals(main, others, init):
    pod = a.pod(
        "model",
        a.container(**main | {"limits": main["limits"] | GPU}),
        *(a.container(f"app-{n}", **sizes) for n, sizes in enumerate(others)),
        init=tuple(
            (a.sidecar if stays else a.container)(f"init-{n}", **s) for n, (s, stays) in enumerate(init)
        ),
    )

    def cost(body):
        total, names = parse.pod(body).total, ("cpu", "memory", "ephemeral-storage", *GPU)
        return a.qos_class(body["spec"]), [
            (total(lambda c, n=n: c.requests.get(n, 0)), total(lambda c, n=n: c.limits.get(n, 0)))
            for n in names
        ]

    result, _ = admitted(pod, a.lending_gpu())
    assert "main" in guarded(result)
    assert cost(result) == cost(pod)


def test_the_installer_has_the_containers_user_and_none_of_its_privileges_or_cards():
    rights = {"runAsUser": 7, "privileged": True, "capabilities": {"add": ["SYS_ADMIN"]}}
    result, _ = admitted(a.pod("model", with_gpu(securityContext=rights)), a.lending_gpu())
    (installer,) = result["spec"]["initContainers"]
    given_rights = installer["securityContext"]
    assert (given_rights["runAsUser"], given_rights["capabilities"]) == (7, {"drop": ["ALL"]})
    assert "privileged" not in given_rights
    assert installer["resources"] == {"requests": {"cpu": "1", "memory": "1Gi"}, "limits": {}}


@pytest.mark.parametrize(
    ("mounts", "own", "after"),
    [([], "a.so", "a.so"), (AT_ETC, 'a"$(B).so', f'a"$(B).so {LIBRARY}'), (AT_ETC, "", LIBRARY)],
)
def test_what_the_container_preloads_stays(mounts, own, after):
    pod = a.pod("model", with_gpu(env=[{"name": "LD_PRELOAD", "value": own}], volumeMounts=mounts))
    (main,) = admitted(pod, a.lending_gpu())[0]["spec"]["containers"]
    assert main["env"] == [{"name": "LD_PRELOAD", "value": after}]
    assert ("/etc/ld.so.preload" in [mount["mountPath"] for mount in main["volumeMounts"]]) == (not mounts)


@pytest.mark.parametrize(
    ("pod", "named"),
    [
        (a.pod("m", with_gpu(volumeMounts=AT_ETC)), "LD_PRELOAD"),
        (
            a.pod("m", with_gpu(volumeMounts=AT_ETC, env=[{"name": "LD_PRELOAD", "valueFrom": {"x": {}}}])),
            "LD_PRELOAD",
        ),
        (a.pod("m", with_gpu(volumeMounts=[{"name": "x", "mountPath": "/.slackwater-guard/x"}])), "mounts"),
        (a.gpu_owner(spec={"volumes": [{"name": GUARD, "configMap": {"name": "x"}}]}), "volume"),
        (a.gpu_owner(init=(a.container(GUARD),)), "container"),
        (a.pod("m", with_gpu(), a.container(GUARD)), "container"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_pod_that_the_guard_would_break_is_left_alone_and_told_why(pod, named):
    result, (warning,) = admitted(pod, a.lending_gpu())
    assert result == pod
    assert named in warning
