"""What history is kept for: the pods that take each other's place."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True, order=True)
class WorkloadId:
    namespace: str
    # The controller's kind, or Pod for a pod that has none.
    kind: str
    name: str
