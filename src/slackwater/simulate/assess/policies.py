"""The ReclamationPolicies to start with. They only recommend, so applying them changes no pod."""

import re
import textwrap
from dataclasses import dataclass

import yaml

from slackwater.api.base import Json
from slackwater.api.names import API_VERSION, Resource
from slackwater.api.policy import ResizeMode, Strategy
from slackwater.simulate.assess.amounts import both, gains_in_words
from slackwater.simulate.assess.assessment import Assessment, Figures
from slackwater.simulate.scores import DAY, FLOORS

_NAMESPACE = re.compile(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?")
# What keeps a cluster running belongs to its administrator or its provider.
_SYSTEM = re.compile(r"(kube|openshift|gke|gmp)-.*|openshift|.*-system|tigera-operator")
_COMMENT_COLUMNS = 100

_PREFACE = (
    "Written by slackwater assess. Install Slackwater, then apply this file with kubectl apply -f. These"
    " policies only recommend, so no pod changes. Where policies overlap the most cautious holds, so leave"
    " out any namespace that is being resized already."
)


@dataclass(frozen=True)
class Proposal:
    namespace: str
    figures: Figures
    policy: Json


def propose(assessment: Assessment, strategy: Strategy) -> list[Proposal]:
    # A namespace in which nothing has run for a day may be gone, and applying would fail.
    lately = assessment.time[assessment.covered][-1] - DAY
    proposals = []
    for namespace, containers in assessment.namespaces.items():
        if _NAMESPACE.fullmatch(namespace) and not _SYSTEM.fullmatch(namespace):
            figures = assessment.figures(containers)
            if _has_gain(figures, strategy) and any(each.last_seen > lately for each in containers):
                proposals.append(
                    Proposal(namespace, figures, _policy(namespace, strategy, assessment.warmup))
                )
    return proposals


def as_yaml(proposals: list[Proposal], strategy: Strategy) -> str:
    if not proposals:
        return _comment("Written by slackwater assess. No namespace has anything to gain.")
    documents = (
        "".join(map(_comment, _advice(each.figures, strategy))) + yaml.safe_dump(each.policy, sort_keys=False)
        for each in proposals
    )
    return "---\n".join([_comment(_PREFACE), *documents])


def _has_gain(figures: Figures, strategy: Strategy) -> bool:
    if figures.strategies is None:
        return any(figures.gap[resource].idle >= FLOORS[resource] for resource in Resource)
    return any(each.freed + each.lendable >= FLOORS[r] for r, each in figures.strategies[strategy].items())


def _policy(namespace: str, strategy: Strategy, warmup: float) -> Json:
    hours, rest = divmod(round(warmup), 3600)
    return {
        "apiVersion": API_VERSION,
        "kind": "ReclamationPolicy",
        "metadata": {"name": "assessed", "namespace": namespace},
        "spec": {
            "strategy": strategy.value,
            "warmup": f"{hours}h" * bool(hours) + f"{rest}s" * bool(rest) or "0s",
            "resize": {"mode": ResizeMode.RECOMMEND.value, "resources": [r.value for r in Resource]},
        },
    }


def _advice(figures: Figures, strategy: Strategy) -> list[str]:
    check = "Next: after the warm-up, look at kubectl get reclamationpolicies -o wide."
    if figures.strategies is None:
        idle = both({resource: gap.idle for resource, gap in figures.gap.items()})
        return [f"{idle} are idle. There is too little history to say how much of it would be freed.", check]
    outlook = figures.strategies[strategy]
    steps = [
        check,
        "Then lend, which can always be taken back: add lend: {resources: [cpu, memory]} to spec.",
    ]
    if any(each.freed for each in outlook.values()):
        steps.append("To free the room for any pod, set mode: InPlace, at first for cpu alone.")
    return [*gains_in_words(strategy, outlook), *steps]


def _comment(text: str) -> str:
    return textwrap.fill(text, _COMMENT_COLUMNS, initial_indent="# ", subsequent_indent="# ") + "\n"
