"""Puts an assessment into words and JSON."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict

from slackwater.api.base import Json
from slackwater.api.policy import Strategy, WorkloadKind
from slackwater.prometheus.usage import STEP_SECONDS
from slackwater.simulate.assess.amounts import both, gains_in_words
from slackwater.simulate.assess.assessment import Assessment, Figures
from slackwater.simulate.assess.containers import Assessed
from slackwater.simulate.assess.policies import Proposal
from slackwater.simulate.assess.sections import sections
from slackwater.simulate.render.figures import counted, moment, span
from slackwater.simulate.report import Report

_NAMED_AT_MOST = 5

_METHOD = (
    "Amounts are means over time, summed over replicas. A sample covers five minutes: CPU's mean, and"
    " memory's highest working set. The operator samples more often, so it may see higher CPU peaks and free"
    " less.",
    "Each container of a workload is replayed on its busiest pod. It frees nothing during its own warm-up,"
    " and a decision holds from the next sample on.",
    "The shortfall rate is the share of samples whose use was above the resized request, and the volume is"
    " the share of all use that was. Use counts up to the owner's request. Changes are for each container.",
    "Guaranteed pods, GPU holders, requests under a utilisation HPA and namespaces near their quota count as"
    " lendable, not as freed. VPAs, resize policies, pod-level resources and LimitRanges are not seen here;"
    " where they apply, less is freed.",
    "History does not show how a workload would have behaved under other requests, nor whether its node would"
    " have had room for it to grow back.",
)


def assessment_report(
    assessment: Assessment, address: str, strategy: Strategy, proposals: Sequence[Proposal], written_to: str
) -> Report:
    """`written_to` is the file that has the proposals, or empty."""
    times = assessment.time[assessment.covered]
    start, end = float(times[0]) - STEP_SECONDS, float(times[-1])
    workloads = len({each.workload for each in assessment.containers})
    summary = [
        f"Read {counted(workloads, 'workload')} in {counted(len(assessment.namespaces), 'namespace')}, from"
        f" {moment(start)} to {moment(end)}.",
        *remarks(assessment),
        *_findings(assessment, strategy),
        _next_step(assessment, strategy, proposals, written_to),
    ]
    data = {
        "prometheus": address,
        "start": start,
        "end": end,
        "step_seconds": STEP_SECONDS,
        "warmup_seconds": assessment.warmup,
        "strategy": str(strategy),
        "remarks": list(remarks(assessment)),
        "failed_namespaces": assessment.failed,
        "warnings": assessment.warnings,
        "total": _figures_json(assessment, assessment.total),
        "namespaces": [
            {"name": name, **_figures_json(assessment, assessment.figures(containers))}
            for name, containers in assessment.namespaces.items()
        ],
        "workloads": [_container_json(assessment, each) for each in assessment.containers],
        "policies": [each.policy for each in proposals],
    }
    title = f"Requests and use in {address}"
    return Report(title, summary, list(sections(assessment, strategy)), _METHOD, data)


def remarks(assessment: Assessment) -> Iterator[str]:
    """What is missing from the figures."""
    for error in list(dict.fromkeys(assessment.failed.values()))[:_NAMED_AT_MOST]:
        names = [name for name, its_error in assessment.failed.items() if its_error == error]
        yield f"Left out {_namespaces(names)}, which could not be read: {error}."
    if assessment.warnings:
        said = _some(list(dict.fromkeys(text for texts in assessment.warnings.values() for text in texts)))
        yield f"Data may be missing in {_namespaces(list(assessment.warnings))}. The server says: {said}."
    if assessment.empty:
        yield f"No container ran in {_namespaces(assessment.empty)}."
    for metric, pods in assessment.untraced.items():
        yield f"{counted(pods, 'pod')} could not be traced to a workload, for lack of {metric}."
    if assessment.without_cpu:
        yield f"{counted(assessment.without_cpu, 'container')} had too few CPU samples to be replayed."
    if missing := len(assessment.time) - assessment.steps:
        yield f"The look-back has no samples for {span(missing * STEP_SECONDS)}, which the means leave out."
    if assessment.doubtful_steps:
        yield (
            f"The means count {span(assessment.doubtful_steps * STEP_SECONDS)} without samples as time in"
            " which nothing ran. They are too low if the server was away, or scrapes over ten minutes apart."
        )


def _findings(assessment: Assessment, strategy: Strategy) -> Iterator[str]:
    gaps = assessment.total.gap
    yield (
        f"Pods requested {both({r: gap.requested for r, gap in gaps.items()})}, and used"
        f" {both({r: gap.used for r, gap in gaps.items()})}. Of the requests,"
        f" {both({r: gap.idle for r, gap in gaps.items()})} were idle."
    )
    if assessment.total.strategies is None:
        advice = " Try a shorter --warmup." if _has_cpu(assessment) else ""
        yield f"What would be freed is not known. {_too_short(assessment)}{advice}"
        return
    yield from gains_in_words(strategy, assessment.total.strategies[strategy])
    kinds = Counter(each.kind for each in assessment.containers)
    young = f", and {kinds[None]:,} with too little history to tell" if kinds[None] else ""
    yield f"Containers by kind: {', '.join(f'{kinds[kind]:,} {kind}' for kind in WorkloadKind)}{young}."


def _next_step(
    assessment: Assessment, strategy: Strategy, proposals: Sequence[Proposal], written_to: str
) -> str:
    if not proposals:
        return "No policy is proposed: no namespace but the system's own has anything to gain."
    policies = f"a policy that only recommends for {counted(len(proposals), 'namespace')}"
    covered = assessment.figures(c for each in proposals for c in assessment.namespaces[each.namespace])
    if covered.strategies and len(proposals) < len(assessment.namespaces):
        freed = both({resource: each.freed for resource, each in covered.strategies[strategy].items()})
        policies += f", which account for {freed} of what is freed"
    if written_to:
        return f"{written_to} has {policies}. Its comments give the next steps."
    return f"Add --policies policies.yaml to get {policies}."


def _has_cpu(assessment: Assessment) -> bool:
    return assessment.without_cpu < len(assessment.containers)


def _too_short(assessment: Assessment) -> str:
    if not _has_cpu(assessment):
        return "There are too few CPU samples."
    return f"The history is no longer than the warm-up of {span(assessment.warmup)}."


def _namespaces(names: Sequence[str]) -> str:
    return f"namespace{'s' * (len(names) > 1)} {_some(names)}"


def _some(names: Sequence[str]) -> str:
    more = len(names) - _NAMED_AT_MOST
    return ", ".join(names[:_NAMED_AT_MOST]) + (f" and {more:,} more" if more > 0 else "")


def _figures_json(assessment: Assessment, figures: Figures) -> Json:
    strategies = {
        str(strategy): {str(resource): asdict(each) for resource, each in outlook.items()}
        for strategy, outlook in (figures.strategies or {}).items()
    }
    return {
        "gap": {str(resource): asdict(gap) for resource, gap in figures.gap.items()},
        "strategies": strategies or None,
        "unscored_reason": None if strategies else _too_short(assessment),
    }


def _container_json(assessment: Assessment, assessed: Assessed) -> Json:
    return {
        "namespace": assessed.workload.namespace,
        "controller": assessed.workload.kind,
        "name": assessed.workload.name,
        "container": assessed.container,
        "kind": assessed.kind and str(assessed.kind),
        "pods": assessed.pods / assessment.steps,
        "not_resized": {str(resource): str(reason) for resource, reason in assessed.holds.items()},
        **_figures_json(assessment, assessment.figures([assessed])),
    }
