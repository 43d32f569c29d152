"""The agent's next step for one pod of a flash job."""

import pytest

from slackwater.api.base import at
from slackwater.api.ledger import RunOrder, RunReport
from slackwater.api.reasons import Reason
from slackwater.decide.runs import Step, next_step
from slackwater.kube import parse
from tests.unit import builders as a

RUNNING = a.pod()
STARTING = a.pod(status={"phase": "Pending", "containerStatuses": None})
STOP = Reason.OWNER_NEEDS_CPU


def step(state=None, pod=RUNNING, stop=None, processes=True, restored=False, busy=False, **order):
    report = state and RunReport(state=state, since=at(0), restored_at=at(0) if restored else None)
    ordered = RunOrder(job="shop/sweep", transparent=True, **order)
    return next_step(ordered, report, pod and parse.pod(pod), stop, has_processes=processes, busy=busy)


RULES = {
    "an undisturbed job is left alone": ({}, None),
    "one that has to leave is suspended": ({"stop": STOP}, Step.SUSPEND),
    "a cut-off suspension is finished": ({"state": "Stopping", "pod": None}, Step.SUSPEND),
    "a pod that is being deleted is left to the kubelet": (
        {"pod": a.terminating(RUNNING), "stop": STOP},
        None,
    ),
    "a running placeholder is restored into": ({"restore_from": "x"}, Step.RESTORE),
    "but not before it runs": ({"restore_from": "x", "pod": STARTING}, None),
    "nor twice": ({"restore_from": "x", "state": "Running", "restored": True}, None),
    "nor if it has to leave": ({"restore_from": "x", "stop": STOP}, Step.SUSPEND),
    "a cut-off restore is settled first": ({"state": "Restoring", "stop": STOP}, Step.SETTLE_RESTORE),
    "a step under way is left to finish": ({"state": "Stopping", "stop": STOP, "busy": True}, None),
    "unless it is a restore that an owner waits for": (
        {"state": "Restoring", "stop": STOP, "busy": True},
        Step.ABANDON_RESTORE,
    ),
    "a cut-off kill is finished": ({"state": "Killing", "processes": False}, Step.KILL),
    "an exit is not confirmed while a process lives": ({"ended": True, "pod": None}, None),
    "it is once none does": ({"ended": True, "pod": None, "processes": False}, Step.CONFIRM_EXIT),
    "what starts in a stopped pod is killed": ({"state": "Stopped", "restore_from": "x"}, Step.KILL),
    "so is what outlives its checkpoint": ({"state": "Checkpointed"}, Step.KILL),
    "a checkpoint is never reported as an exit": (
        {"state": "Checkpointed", "ended": True, "processes": False},
        None,
    ),
}


@pytest.mark.parametrize(("situation", "expected"), RULES.values(), ids=RULES)
def test_the_next_step(situation, expected):
    assert step(**situation) == expected
