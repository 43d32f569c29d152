"""From use to figures and policies. The forecaster is replaced by one whose decisions are known."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import yaml

from slackwater.api.names import Resource
from slackwater.api.policy import PolicySpec, Strategy, WorkloadKind
from slackwater.api.quantities import GIB, parse_duration
from slackwater.api.reasons import Reason
from slackwater.decide.cluster import WorkloadId
from slackwater.prometheus.usage import ContainerUsage, NamespaceUsage
from slackwater.simulate.assess import containers, export
from slackwater.simulate.assess.assessment import Assessment, Outlook
from slackwater.simulate.assess.policies import as_yaml, propose
from slackwater.simulate.assess.report import assessment_report
from slackwater.simulate.replay import Replay
from slackwater.simulate.trace import InputError

CPU, MEMORY = Resource
STEPS, WARMUP = 600, 99 * 300
BALANCED = Strategy.BALANCED


@pytest.fixture(autouse=True)
def halving(monkeypatch):
    """Once warm it asks for half of each request, and a lender keeps three quarters."""

    def replay(workload, strategies, warmup, lending):
        warm = workload.time >= workload.time[0] + warmup
        request, kept = (
            {r: np.where(warm, share * own, own) for r, own in workload.request.items()}
            for share in (0.5, 0.75)
        )
        return dict.fromkeys(strategies, Replay(request, kept, WorkloadKind.CYCLIC, {}))

    monkeypatch.setattr(containers, "replay", replay)


def usage(steps=range(STEPS), *, cpu=0.5, request=2.0, pods=1, job=False, holds=None):
    time = 300.0 * (np.array(steps) + 1)
    used = {CPU: np.broadcast_to(cpu, time.shape), MEMORY: np.full_like(time, GIB / 2)}
    asked = {CPU: np.full_like(time, request), MEMORY: np.full_like(time, request * GIB)}
    total_used, total_asked = ({r: np.nan_to_num(each[r]) * pods for r in Resource} for each in (used, asked))
    started = time - 300 if job else None
    return ContainerUsage(
        time, used, asked, total_used, total_asked, np.full_like(time, pods), started, holds or {}
    )


def namespace(name, *usages, kind="Deployment"):
    return NamespaceUsage(name, {(WorkloadId(name, kind, f"w{n}"), "main"): u for n, u in enumerate(usages)})


def assess(*namespaces, warmup=WARMUP):
    assessment = Assessment(0, STEPS * 300, warmup)
    for each in namespaces:
        assessment.add(each, lambda *_: None)
    assessment.require_figures()
    return assessment


def history(of):
    return containers.assess_container(WorkloadId("shop", "Pod", "web"), "main", of, WARMUP)[1].history


def cpu_outlook(*namespaces):
    return assess(*namespaces).total.strategies[BALANCED][CPU]


def test_what_is_freed_is_over_all_replicas_and_the_risk_is_the_busiest_pods():
    cpu = np.full(STEPS, 0.5)
    # One peak falls in the warm-up, and one is above what the owner asked for.
    cpu[[50, 200, 300]] = 1.5, 1.5, 9
    assert cpu_outlook(namespace("shop", usage(cpu=cpu, pods=3))) == Outlook(
        freed=3,
        lendable=0,
        shortfall_rate=2 / 500,
        shortfall_volume=(0.5 + 1) / (498 * 0.5 + 1.5 + 2),
        changes_per_day=288 / 500,
    )


def test_a_young_workload_frees_nothing_during_its_own_warm_up():
    assert cpu_outlook(namespace("shop", usage(), usage(range(400, STEPS)))).freed == 1 + 100 / 500


def test_a_held_resource_lends_while_the_other_is_freed():
    outlook = assess(namespace("shop", usage(holds={CPU: Reason.UTILIZATION_HPA}))).total.strategies[BALANCED]
    assert outlook[CPU] == Outlook(0, 0.5, None, None, None)
    assert (outlook[MEMORY].freed, outlook[MEMORY].lendable) == (GIB, 0)


def test_static_pods_and_pods_without_requests_neither_free_nor_lend():
    assessment = assess(namespace("a", usage(), kind="Node"), namespace("b", usage(request=0)))
    assert [each.holds[CPU] for each in assessment.containers] == ["StaticPod", "NoRequest"]
    assert assessment.total.strategies[BALANCED][CPU] == Outlook(0, 0, None, None, None)
    assert vars(assessment.total.gap[CPU]) == {"requested": 2, "used": 1, "idle": 1.5}


@pytest.mark.parametrize(
    ("found", "requested"),
    [
        (usage([*range(100), *range(200, STEPS)]), 2),
        (usage(range(24)), 2),
        (usage(range(0, STEPS, 2), job=True), 1),
        (usage(range(0, STEPS, 4)), 0.5),
    ],
    ids=["a gap in the server", "the samples ended long ago", "a Job's rest", "a service that seldom runs"],
)
def test_time_without_samples_counts_unless_it_is_the_servers_gap(found, requested):
    assert assess(namespace("shop", found)).total.gap[CPU].requested == requested


@pytest.mark.parametrize("job", [False, True])
def test_silence_that_lowers_the_means_is_reported_unless_only_jobs_ran(job):
    assessment = assess(namespace("shop", usage(range(0, STEPS, 4), job=job)))
    report = assessment_report(assessment, "http://prometheus", BALANCED, [], "")
    assert any("They are too low if" in remark for remark in report.data["remarks"]) is not job


def test_a_long_history_without_cpu_is_not_blamed_on_the_warm_up():
    assessment = assess(namespace("shop", usage(cpu=np.nan)))
    report = assessment_report(assessment, "http://prometheus", BALANCED, [], "")
    assert report.data["total"]["unscored_reason"] == "There are too few CPU samples."
    assert "--warmup" not in " ".join(report.summary)


def test_a_later_start_up_keeps_its_memory_and_takes_the_cpu_before_it():
    fed = history(usage(range(4), cpu=[np.nan, 0.1, np.nan, 0.3]))
    assert (fed.time.tolist(), fed.usage[CPU].tolist()) == ([600, 900, 1200], [0.1, 0.1, 0.3])


def test_whatever_is_missing_is_in_the_report():
    assessment = assess(
        NamespaceUsage("big", error="it timed out"),
        replace(namespace("shop", usage(cpu=np.nan)), warnings=("a store is away",), untraced={"series": 2}),
    )
    report = assessment_report(assessment, "http://prometheus", BALANCED, [], "")
    assert report.data["remarks"] == [
        "Left out namespace big, which could not be read: it timed out.",
        "Data may be missing in namespace shop. The server says: a store is away.",
        "2 pods could not be traced to a workload, for lack of series.",
        "1 container had too few CPU samples to be replayed.",
    ]
    assert set(report.data["remarks"]) < set(report.summary)
    assert (report.data["workloads"][0]["kind"], report.data["workloads"][0]["strategies"]) == (None, None)


@pytest.mark.parametrize(
    ("found", "message"),
    [
        (NamespaceUsage("big", error="it timed out"), "no namespace could be read. For big: it timed out"),
        (namespace("shop", usage(request=0)), "kube_pod_container_resource_requests is missing"),
    ],
)
def test_nothing_to_assess_is_an_error(found, message):
    with pytest.raises(InputError, match=message):
        assess(found)


def test_a_policy_is_for_a_living_tenant_with_something_to_gain():
    assessment = assess(
        *(namespace(name, usage()) for name in ("shop", "kube-public", "istio-system", "x\nkind: Pod")),
        namespace("lender", usage(holds=dict.fromkeys(Resource, Reason.GUARANTEED_POD))),
        namespace("young", usage(range(590, STEPS))),
        namespace("gone", usage(range(200))),
        namespace("tight", usage(request=0.01)),
    )
    assert [each.namespace for each in propose(assessment, BALANCED)] == ["shop", "lender", "young"]


@pytest.mark.parametrize("warmup", [0, 90, 5400, 86400])
def test_policies_fit_the_model_and_the_crd(warmup):
    assessment = assess(namespace("123", usage()), namespace("no", usage()), warmup=warmup)
    policies = list(yaml.safe_load_all(as_yaml(propose(assessment, BALANCED), BALANCED)))
    crd = yaml.safe_load((Path(__file__).parents[2] / "crds/reclamationpolicies.yaml").read_text())["spec"]
    (version,) = crd["versions"]
    assert [policy["metadata"]["namespace"] for policy in policies] == ["123", "no"]
    for policy in policies:
        assert (policy["apiVersion"], policy["kind"]) == (
            f"{crd['group']}/{version['name']}",
            crd["names"]["kind"],
        )
        assert (
            policy["spec"].keys()
            <= version["schema"]["openAPIV3Schema"]["properties"]["spec"]["properties"].keys()
        )
        spec = PolicySpec.model_validate(policy["spec"])
        assert spec.model_dump(mode="json", by_alias=True, exclude_unset=True) == policy["spec"]
        assert parse_duration(spec.warmup) == warmup


def test_an_export_hides_the_order_of_the_names_and_stops_at_the_size_of_a_trace(monkeypatch):
    monkeypatch.setattr(export, "MOST_ROWS", 80)
    exported = export.Export()
    exported.add(history(usage(range(2), cpu=float(number))) for number in range(43))
    order = [each.usage[CPU][0] for each in exported.unnamed()]
    assert (sorted(order), exported.left_out) == (list(range(40)), 3)
    assert order != sorted(order)
