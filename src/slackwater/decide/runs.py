"""What an agent does next with one pod of a flash job."""

from enum import Enum, auto

from slackwater.api.ledger import RunOrder, RunReport, RunState
from slackwater.api.reasons import Reason
from slackwater.decide.cluster import Pod


class Step(Enum):
    RESTORE = auto()
    # The last agent died during a restore, which may or may not have worked.
    SETTLE_RESTORE = auto()
    # The pod has to leave during its restore. Its image is as good as before.
    ABANDON_RESTORE = auto()
    SUSPEND = auto()
    CONFIRM_EXIT = auto()
    KILL = auto()


def next_step(
    order: RunOrder,
    report: RunReport | None,
    pod: Pod | None,
    stop: Reason | None,
    *,
    has_processes: bool,
    busy: bool = False,
) -> Step | None:
    """`stop` is why the pod has to leave, if it does. `busy` says that a step is under way."""
    state = report.state if report else RunState.RUNNING
    if busy:
        return Step.ABANDON_RESTORE if stop and state == RunState.RESTORING else None
    # A container can start after its pod was reported as stopped.
    if state == RunState.KILLING or (state.is_final and has_processes):
        return Step.KILL
    if state != RunState.RUNNING:
        return {RunState.STOPPING: Step.SUSPEND, RunState.RESTORING: Step.SETTLE_RESTORE}.get(state)
    if order.ended:
        return None if has_processes else Step.CONFIRM_EXIT
    if pod is None or pod.ended or pod.meta.deleting:
        return None
    if stop:
        return Step.SUSPEND
    restored = report is not None and report.restored_at is not None
    return Step.RESTORE if order.restore_from and not restored and pod.main.running else None
