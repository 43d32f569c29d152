"""The agent's next step for one pod of a flash job."""

import pytest

from slackwater.api.base import at
from slackwater.api.ledger import RunOrder, RunReport
from slackwater.api.reasons import Reason
from slackwater.decide.runs import Step, next_step, stop_reason
from slackwater.kube import parse
from tests.unit import builders as a

RUNNING = a.pod()
STARTING = a.pod(status={"phase": "Pending", "containerStatuses": None})
HELD = a.terminating(a.pod("web", a.container(lifecycle={"preStop": {}})))
STOP = Reason.OWNER_NEEDS_CPU


def step(
    state=None,
    pod=RUNNING,
    stop=None,
    processes=True,
    restored=False,
    busy=False,
    late=False,
    due=False,
    **order,
):
    report = state and RunReport(state=state, since=at(0), restored_at=at(0) if restored else None)
    ordered, seen = RunOrder(**{"job": "shop/sweep", "transparent": True} | order), pod and parse.pod(pod)
    reason = stop_reason(ordered, seen, stop, booted=a.NOW)
    return next_step(
        ordered, report, seen, reason, has_processes=processes, busy=busy, is_overdue=late, save_is_due=due
    )


def admitted(pod, seconds_after_boot):
    return a.merged(pod, {"status": {"startTime": a.timestamp(a.NOW + seconds_after_boot)}})


RULES = {
    "an undisturbed job is left alone": ({}, None),
    "one that has to leave is given notice": ({"stop": STOP}, Step.GIVE_NOTICE),
    "even during a periodic checkpoint": ({"stop": STOP, "busy": True}, Step.GIVE_NOTICE),
    "so is one whose pod is being deleted": ({"pod": HELD}, Step.GIVE_NOTICE),
    "unless the hook is the job's own": ({"pod": HELD, "transparent": False}, None),
    "one that was half started before a reboot is given up": (
        {"pod": admitted(STARTING, -60)},
        Step.GIVE_NOTICE,
    ),
    "but not one that came after it": ({"pod": admitted(STARTING, 5)}, None),
    "nor one that has started all the same": ({"pod": admitted(RUNNING, -60)}, None),
    "a periodic checkpoint is taken when due": ({"due": True}, Step.SAVE),
    "but not of a deleted job": ({"due": True, "unwanted": True}, None),
    "nor during another step": ({"due": True, "busy": True}, None),
    "whatever runs past the deadline is cut off": (
        {"state": "Stopping", "busy": True, "late": True},
        Step.KILL_OVERDUE,
    ),
    "a pod that the job has gone on without is killed": (
        {"superseded": True, "busy": True, "pod": HELD},
        Step.KILL,
    ),
    "a cut-off suspension is finished": ({"state": "Stopping", "pod": None}, Step.SUSPEND),
    "a deleted pod without the hook is left to the kubelet": (
        {"pod": a.terminating(RUNNING), "stop": STOP},
        None,
    ),
    "a running placeholder is restored into": ({"restore_from": "x"}, Step.RESTORE),
    "its image is fetched before it runs": ({"restore_from": "x", "pod": STARTING}, Step.RESTORE),
    "it is not restored twice": ({"restore_from": "x", "state": "Running", "restored": True}, None),
    "nor if it has to leave": ({"restore_from": "x", "stop": STOP}, Step.ABANDON_RESTORE),
    "a cut-off restore is settled first": ({"state": "Restoring", "stop": STOP}, Step.SETTLE_RESTORE),
    "a step under way is left to finish": ({"state": "Stopping", "stop": STOP, "busy": True}, None),
    "unless it is a restore that an owner waits for": (
        {"state": "Restoring", "restore_from": "x", "stop": STOP, "busy": True},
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
