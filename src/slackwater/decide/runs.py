"""What an agent does next with one pod of a flash job."""

from enum import Enum, auto

from slackwater.api.ledger import RunOrder, RunReport, RunState
from slackwater.api.reasons import Reason
from slackwater.decide.cluster import Pod


class Step(Enum):
    RESTORE = auto()
    # The last agent died during a restore, which may or may not have worked.
    SETTLE_RESTORE = auto()
    SUSPEND = auto()
    CONFIRM_EXIT = auto()
    KILL = auto()


def next_step(
    order: RunOrder, report: RunReport | None, pod: Pod | None, stop: Reason | None, *, has_processes: bool
) -> Step | None:
    """For a pod that has no step under way. `stop` is why it has to leave, if it does."""
    state = report.state if report else RunState.RUNNING
    if state.is_final:
        # A container can start after its pod was reported as stopped.
        return Step.KILL if has_processes and state != RunState.EXITED else None
    if state == RunState.STOPPING:
        return Step.SUSPEND
    if state == RunState.RESTORING:
        return Step.SETTLE_RESTORE
    if order.ended:
        return None if has_processes else Step.CONFIRM_EXIT
    if pod is None or pod.ended or pod.meta.deleting:
        return None
    if stop:
        return Step.SUSPEND
    restored = report is not None and report.restored_at is not None
    return Step.RESTORE if order.restore_from and not restored and pod.main.running else None
