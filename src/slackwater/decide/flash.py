"""A flash job's lifecycle: one step from what its pod and its node's agent show.

The status is the only memory. It is written before any pod is created or deleted, and a run ends only when
its processes are known to be dead, so the job never runs twice at once.
"""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from slackwater.api.base import Finding, at, with_findings
from slackwater.api.flashjob import (
    FlashJobSpec,
    FlashJobStatus,
    OnFailure,
    Phase,
    Run,
    SavedImage,
)
from slackwater.api.ledger import RunOrder, RunReport, RunState
from slackwater.api.reasons import Reason
from slackwater.decide.cluster import Job, Meta, Pod, Snapshot
from slackwater.decide.flash_pod import template_problem
from slackwater.decide.placement import NoPlace, Placer

_SAVING_FAILURES = (Reason.CHECKPOINT_FAILED, Reason.RESTORE_FAILED, Reason.GPU_RESTORE_FAILED)
# Doubled after each failure. An interruption waits the shortest time, so that a node cannot spin the job.
_SHORTEST_RETRY_SECONDS = 2
_LONGEST_RETRY_SECONDS = 300
# A loan whose pod gets no node in this time is given up, and left to other jobs for as long again.
_UNUSED_LOAN_SECONDS = 60
_DEATH_BY_SIGNAL = 128


@dataclass(frozen=True)
class JobPlan:
    job: Job
    status: FlashJobStatus
    create_pod: bool = False
    delete_pods: tuple[Pod, ...] = ()


def plan_job(
    job: Job, pods: Sequence[Pod], snapshot: Snapshot, placer: Placer, in_the_way: Collection[str]
) -> JobPlan:
    """`pods` are those that the job controls. `in_the_way` has the UIDs of pods whose room an owner needs."""
    if job.spec is None:
        finding = Finding("Running", False, Reason.INVALID_SPEC, job.problem)
        status = job.status or FlashJobStatus()
        conditions = with_findings(status.conditions, [finding], job.meta.generation, snapshot.now)
        return JobPlan(job, status.model_copy(update={"conditions": conditions}))
    step = _Step(job.meta, job.spec, job.status or FlashJobStatus(), snapshot, placer)
    if step.status.run:
        step.follow(step.status.run, in_the_way)
    if step.status.run is None and step.status.phase not in (Phase.SUCCEEDED, Phase.FAILED):
        step.start(pods)
    status = step.finished()
    return JobPlan(
        job,
        status,
        create_pod=status.run is not None and status.run.pod_uid is None and not job.meta.deleting,
        delete_pods=tuple(pod for pod in pods if pod.meta.name != status.pod_name and not pod.meta.deleting),
    )


def run_order(job: Job, snapshot: Snapshot) -> tuple[str, str, RunOrder] | None:
    """The node, the pod's UID and the agent's order, for a job whose pod has a node."""
    status = job.status
    if not (job.spec and status and status.run and status.run.pod_uid and status.node_name):
        return None
    pod = snapshot.pod_by_uid.get(status.run.pod_uid)
    if pod and not _controls(job.meta, pod):
        return None  # Whoever can write a job's status must not be able to aim the agent at other pods.
    order = RunOrder(
        job=job.meta.path,
        transparent=job.spec.checkpoint.transparent,
        restore_from=status.image.id if status.image else None,
        loan=status.run.loan,
        stop_reason=status.run.stop_reason,
        ended=pod is None or pod.ended,
    )
    return status.node_name, status.run.pod_uid, order


class _Step:
    """Builds the next status."""

    def __init__(
        self, job: Meta, spec: FlashJobSpec, status: FlashJobStatus, snapshot: Snapshot, placer: Placer
    ) -> None:
        self._job, self._spec, self._snapshot, self._placer = job, spec, snapshot, placer
        self._findings: dict[str, Finding] = {}
        self.status = status

    def finished(self) -> FlashJobStatus:
        generation, now = self._job.generation, self._snapshot.now
        conditions = with_findings(self.status.conditions, self._findings.values(), generation, now)
        self._set(conditions=conditions, observed_generation=generation)
        return self.status

    def start(self, pods: Sequence[Pod]) -> None:
        if problem := template_problem(self._spec):
            return self._end(Phase.FAILED, Reason.INVALID_SPEC, problem)
        image = self.status.image
        if image and image.node_name not in self._snapshot.nodes:
            self._lose(
                Reason.RESTORE_FAILED, f"Node {image.node_name} is gone, and the checkpoint with it.", 0
            )
            if self.status.phase == Phase.FAILED:
                return None
        waiting = Phase.SUSPENDED if self.status.image else Phase.PENDING
        if self._spec.suspend:
            self._find("Suspended", True, Reason.SUSPEND_REQUESTED)
            return self._show(Phase.SUSPENDED, Reason.SUSPEND_REQUESTED)
        too_soon = self.status.retry_time and self._snapshot.now < self.status.retry_time.timestamp()
        if too_soon or any(not pod.ended for pod in pods):
            return self._set(phase=waiting)
        place = self._placer.place(self._job.namespace, self._spec, self.status.image)
        if isinstance(place, NoPlace):
            return self._show(waiting, place.reason, place.message)
        number = self.status.pods + 1
        self._set(pods=number, pod_name=f"{self._job.name}-{number}", node_name=place.node)
        self._set(run=Run(record_time=at(self._snapshot.now), loan=place.loan), retry_time=None)
        return self._show(waiting, Reason.STARTING)

    def follow(self, run: Run, in_the_way: Collection[str]) -> None:
        pod = self._snapshot.pod_by_path.get(f"{self._job.namespace}/{self.status.pod_name}")
        if self._wastes_loan(run, pod):
            self._set(retry_time=at(self._snapshot.now + _UNUSED_LOAN_SECONDS))
            return self._close_run()
        if run.pod_uid is None:
            if pod is None:
                return self._await_pod(run)
            if not _controls(self._job, pod):
                return self._close_run()  # The name is taken, so the next one is tried.
            run = run.model_copy(update={"pod_uid": pod.uid})
        elif pod and pod.uid != run.pod_uid:
            pod = None
        if pod and pod.node:
            self._set(node_name=pod.node)
        node_report = self._snapshot.report(self.status.node_name or "")
        report = node_report.runs.get(run.pod_uid or "") if node_report else None
        run = self._observed(run, pod, report, in_the_way)

        if report and report.state == RunState.CHECKPOINTED:
            return self._checkpointed(run, report)
        if report and report.state == RunState.STOPPED:
            return self._stopped(run, pod, report)
        if pod is None or pod.ended:
            return self._ended(run, pod, report)
        if run.stop_reason and not pod.node:
            return self._close_run()
        return self._show_progress(run, pod, report)

    def _wastes_loan(self, run: Run, pod: Pod | None) -> bool:
        unplaced = not pod.node if pod else run.pod_uid is None
        waited = self._snapshot.now - run.record_time.timestamp() if run.record_time else 0
        return run.loan is not None and unplaced and waited > _UNUSED_LOAN_SECONDS

    def _await_pod(self, run: Run) -> None:
        if self._stop_reason(run, ()):
            self._close_run()
        elif refusal := self._snapshot.refusals.get(self._job.uid):
            self._show(self.status.phase, Reason.POD_REFUSED, refusal)

    def _stop_reason(self, run: Run, in_the_way: Collection[str]) -> Reason | None:
        if self._spec.suspend:
            return Reason.SUSPEND_REQUESTED
        if run.loan and not self._placer.still_lent(run.loan, self._job.namespace):
            return Reason.LOAN_ENDED
        return Reason.OWNER_NEEDS_ROOM if run.pod_uid in in_the_way else None

    def _observed(
        self, run: Run, pod: Pod | None, report: RunReport | None, in_the_way: Collection[str]
    ) -> Run:
        if self.status.image:
            started = report.restored_at if report else None
        else:
            started = at(pod.main.started) if pod and pod.main.started else None
        resumes = max(run.resumes, report.resumes if report else 0)
        self._set(restores=self.status.restores + resumes - run.resumes)
        run = run.model_copy(
            update={
                "start_time": run.start_time or started,
                "resumes": resumes,
                # Once asked for, a suspension goes through: the agent may have begun it.
                "stop_reason": run.stop_reason or self._stop_reason(run, in_the_way),
            }
        )
        self._set(run=run)
        return run

    def _show_progress(self, run: Run, pod: Pod, report: RunReport | None) -> None:
        stopping = (report.reason if report and report.state.is_leaving else None) or run.stop_reason
        restoring = self.status.image is not None and run.start_time is None
        if stopping:
            self._show(Phase.SUSPENDING, stopping)
        elif not pod.node:
            reason = Reason.WAITING_FOR_CAPACITY if pod.unschedulable else Reason.STARTING
            self._show(Phase.SUSPENDED if restoring else Phase.PENDING, reason, pod.unschedulable)
        elif restoring or not (pod.main.running or run.start_time):
            waits_for = f"The container is waiting: {pod.main.state_reason}." if pod.main.state_reason else ""
            self._show(Phase.RESTORING if restoring else Phase.PENDING, Reason.STARTING, waits_for)
        elif report and report.gpu_parked is not None and report.reason:
            self._find("Suspended", True, report.reason)
            self._show(Phase.SUSPENDING if report.gpu_moving else Phase.SUSPENDED, report.reason)
        elif report and report.gpu_parked is not None:
            self._show(Phase.RESTORING, Reason.STARTING, "Its GPU memory is coming back.")
        else:
            self._find("Suspended", False, Reason.RESUMED if run.resumes else Reason.RUNNING)
            self._show(Phase.RUNNING, Reason.RUNNING)

    def _checkpointed(self, run: Run, report: RunReport) -> None:
        earlier = self.status.image.work_seconds if self.status.image else 0
        image = SavedImage(
            id=run.pod_uid or "",
            node_name=self.status.node_name or "",
            container_image=report.container_image,
            work_seconds=earlier + _worked(run, report, report.since.timestamp()),
            card=run.loan.card if run.loan else None,
        )
        self._set(image=image, last_checkpoint_time=report.since)
        self._find("Suspended", True, report.reason or Reason.CHECKPOINTED)
        self._find("Running", False, Reason.CHECKPOINTED)
        self._close_run()

    def _stopped(self, run: Run, pod: Pod | None, report: RunReport) -> None:
        reason = report.reason or Reason.INTERRUPTED
        if reason == Reason.LOAN_EXCEEDED:
            return self._failed(run, None, f"{reason}: {report.message}")
        # A pod that was removed under a checkpoint or a restore says nothing against either.
        if reason in _SAVING_FAILURES and _was_removed(pod):
            reason = Reason.INTERRUPTED
        return self._lose(
            reason, report.message or reason.meaning, _worked(run, report, report.since.timestamp())
        )

    def _ended(self, run: Run, pod: Pod | None, report: RunReport | None) -> None:
        interrupted = _was_removed(pod)
        succeeded = pod is not None and pod.phase == "Succeeded" and not interrupted
        # The agent sends no signal that a Transparent job could answer with a clean exit.
        transparent = self._spec.checkpoint.transparent
        self_evident = succeeded and transparent and (self.status.image is None or run.resumes > 0)
        node = self._snapshot.nodes.get(self.status.node_name or "")
        confirmed = node is None or node.out_of_service or (report is not None and report.state.is_final)
        if not (self_evident or confirmed):
            stopping = run.stop_reason or (report and report.state.is_leaving)
            self._show(Phase.SUSPENDING if stopping else self.status.phase, Reason.WAITING_FOR_AGENT)
        elif succeeded:
            self._set(exit_code=0)
            self._end(Phase.SUCCEEDED, Reason.COMPLETED)
        else:
            end = (pod and pod.main.finished) or (report.since.timestamp() if report else self._snapshot.now)
            name, unsaved = self.status.pod_name, _worked(run, report, end)
            if pod is None or interrupted:
                self._lose(Reason.INTERRUPTED, f"Pod {name} was removed, evicted or lost.", unsaved)
            elif report and report.reason and (pod.main.exit_code or 0) > _DEATH_BY_SIGNAL:
                reason = Reason.CHECKPOINT_FAILED if transparent else report.reason
                self._lose(reason, f"Pod {name} was killed while it had to leave ({report.reason}).", unsaved)
            else:
                failed = next((container for container in pod.containers if container.exit_code), pod.main)
                what = f"{name}: {failed.name} exited with {failed.exit_code} ({failed.state_reason})."
                self._failed(run, failed.exit_code, what)

    def _failed(self, run: Run, exit_code: int | None, what: str) -> None:
        failures = self.status.failures + 1
        self._set(failures=failures, exit_code=exit_code)
        if failures > self._spec.backoff_limit:
            return self._end(Phase.FAILED, Reason.BACKOFF_LIMIT_EXCEEDED, what)
        delay = min(_SHORTEST_RETRY_SECONDS * 2**failures, _LONGEST_RETRY_SECONDS)
        if run.start_time:  # Otherwise the program never ran here, and its image is as good as before.
            self._set(image=None)
        # The failed pod keeps its name, and so its logs, until the next one starts.
        self._set(run=None, retry_time=at(self._snapshot.now + delay))
        origin = "its checkpoint" if self.status.image else "the beginning"
        return self._show(Phase.PENDING, Reason.BACKING_OFF, f"{what} It starts again from {origin}.")

    def _lose(self, reason: Reason, cause: str, unsaved: int) -> None:
        image, lost = self.status.image, unsaved
        fails = reason in _SAVING_FAILURES and self._spec.checkpoint.on_failure == OnFailure.FAIL
        if image and (fails or reason == Reason.RESTORE_FAILED):
            lost += image.work_seconds
            self._set(image=None)
        if lost:
            self._set(lost_work_seconds=self.status.lost_work_seconds + lost)
            self._find("WorkLost", True, reason, f"{lost} s of work were lost. {cause}")
        if fails:
            return self._end(Phase.FAILED, reason, cause)
        self._close_run()
        self._set(retry_time=at(self._snapshot.now + _SHORTEST_RETRY_SECONDS))
        return self._find("Running", False, reason, cause)

    def _close_run(self) -> None:
        self._set(
            run=None, pod_name=None, node_name=self.status.image.node_name if self.status.image else None
        )

    def _end(self, phase: Phase, reason: Reason, message: str = "") -> None:
        self._set(run=None, image=None, retry_time=None)
        self._show(phase, reason, message)
        self._find("Suspended", False, reason, message)
        self._find("Complete" if phase == Phase.SUCCEEDED else "Failed", True, reason, message)

    def _show(self, phase: Phase, reason: Reason, message: str = "") -> None:
        self._set(phase=phase)
        self._find("Running", phase == Phase.RUNNING, reason, message)

    def _find(self, condition: str, holds: bool, reason: Reason, message: str = "") -> None:
        self._findings[condition] = Finding(condition, holds, reason, message)

    def _set(self, **fields: Any) -> None:
        self.status = self.status.model_copy(update=fields)


def _controls(job: Meta, pod: Pod) -> bool:
    controller = pod.meta.controller
    return pod.meta.namespace == job.namespace and controller is not None and controller.uid == job.uid


def _was_removed(pod: Pod | None) -> bool:
    return pod is None or pod.meta.deleting or pod.disrupted


def _worked(run: Run, report: RunReport | None, until: float) -> int:
    """Times have whole seconds, and work that began is never reported as none."""
    if run.start_time is None:
        return 0
    return max(
        1, math.ceil(until - run.start_time.timestamp()) - (report.seconds_parked(until) if report else 0)
    )
