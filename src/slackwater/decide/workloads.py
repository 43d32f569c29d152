"""Which workload a pod belongs to."""

from slackwater.decide.cluster import Container, Pod, Snapshot, WorkloadId


def workload_of(pod: Pod, snapshot: Snapshot) -> WorkloadId:
    namespace, controller = pod.meta.namespace, pod.meta.controller
    if controller is None:
        shared = pod.meta.labels.get(snapshot.settings.history.workload_label)
        return (
            WorkloadId(namespace, "Pods", shared) if shared else WorkloadId(namespace, "Pod", pod.meta.name)
        )
    # Each rollout and each scheduled run has a new one of these.
    if controller.kind in ("ReplicaSet", "Job") and (known := snapshot.controllers.get(controller.uid)):
        controller = known.meta.controller or controller
    return WorkloadId(namespace, controller.kind, controller.name)


def run_started(pod: Pod, container: Container) -> float | None:
    """Set for a Job's container. One that restarts begins its work again."""
    is_job = pod.meta.controller is not None and pod.meta.controller.kind == "Job"
    return (container.started or pod.meta.created) if is_job else None
