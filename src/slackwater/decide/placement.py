"""Where a flash job's next pod can go, when that is not simply the scheduler's choice."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from slackwater.api.flashjob import Capacity, FlashJobSpec, SavedImage
from slackwater.api.ledger import Loan
from slackwater.api.names import Resource
from slackwater.api.quantities import describe_amount
from slackwater.api.reasons import Reason
from slackwater.decide.cluster import Snapshot
from slackwater.decide.flash_pod import loan_size, needs, tolerates
from slackwater.decide.lending import borrowed
from slackwater.decide.node_plan import NodePlan


@dataclass(frozen=True, slots=True)
class Place:
    node: str | None = None
    loan: Loan | None = None


@dataclass(frozen=True, slots=True)
class NoPlace:
    reason: Reason
    message: str


class Placer:
    """Serves one pass over the jobs, and counts each place that it gives out against the next."""

    def __init__(self, snapshot: Snapshot, nodes: Mapping[str, NodePlan]) -> None:
        self._snapshot = snapshot
        self._nodes = nodes
        self._promised: Counter[tuple[str, Capacity, Resource]] = Counter()
        self._on_loan: Counter[str] = Counter()
        # By pod where there is one, so that a loan in both a ledger and a status counts once.
        loans = {
            uid: order.loan
            for name in snapshot.ledgers
            for uid, order in snapshot.standing_orders(name).items()
        }
        for job in snapshot.jobs:
            if job.status and job.status.run:
                loans[job.status.run.pod_uid or job.meta.uid] = job.status.run.loan
        for loan in filter(None, loans.values()):
            self._on_loan[loan.card] += loan.memory

    def place(self, namespace: str, spec: FlashJobSpec, image: SavedImage | None) -> Place | NoPlace:
        if spec.gpu:
            return self._place_loan(namespace, spec, image)
        if image is None:
            return Place()
        if lack := self._lack(image.node_name, spec):
            return NoPlace(
                Reason.WAITING_FOR_CAPACITY, f"Its checkpoint is on {image.node_name}, which {lack}."
            )
        return self._promise(spec, image.node_name)

    def still_lent(self, loan: Loan, namespace: str) -> bool:
        plan = self._nodes.get(loan.node_name)
        return any(
            lender.container.id == loan.owner_container_id and lender.admits(namespace, self._snapshot)
            for lender in (plan.gpu_lenders if plan else ())
        )

    def _place_loan(self, namespace: str, spec: FlashJobSpec, image: SavedImage | None) -> Place | NoPlace:
        size = loan_size(spec)
        cards = sorted(self._cards(namespace, spec, image), key=lambda loan: (-loan.memory, loan.card))
        large_enough = [card for card in cards if card.memory >= size]
        if not large_enough:
            most = describe_amount(Resource.MEMORY, cards[0].memory if cards else 0)
            where = f"its checkpoint's card, {image.card}," if image else "any one card"
            wanted = describe_amount(Resource.MEMORY, size)
            message = f"The job needs {wanted}. The most that {where} lends to this namespace is {most}."
            message += "" if cards else " The condition LendingGPU of the owners' policies says why."
            return NoPlace(Reason.WAITING_FOR_GPU_MEMORY, message)
        for card in large_enough:
            if not self._lack(card.node_name, spec):
                self._on_loan[card.card] += size
                return self._promise(spec, card.node_name, card.model_copy(update={"memory": size}))
        node = large_enough[0].node_name
        return NoPlace(
            Reason.WAITING_FOR_CAPACITY, f"A card on {node} has room, but that node {self._lack(node, spec)}."
        )

    def _cards(self, namespace: str, spec: FlashJobSpec, image: SavedImage | None) -> Iterator[Loan]:
        """The largest loan that each card could still give this job."""
        selector = spec.template["spec"].get("nodeSelector") or {}
        for name, plan in self._nodes.items():
            node = self._snapshot.nodes.get(name)
            if node is None or any(node.meta.labels.get(key) != value for key, value in selector.items()):
                continue
            for lender in plan.gpu_lenders:
                if lender.offer.offered and lender.admits(namespace, self._snapshot):
                    for uuid, card in lender.cards.items():
                        if image is None or image.card == uuid:
                            unlent = max(0, card.lendable - self._on_loan[uuid])
                            yield Loan(
                                node_name=name,
                                card=uuid,
                                owner_container_id=lender.container.id,
                                memory=unlent,
                            )

    def _lack(self, name: str, spec: FlashJobSpec) -> str:
        node = self._snapshot.nodes.get(name)
        if node is None or not node.schedulable or name not in self._nodes:
            return "takes no new pods"
        if taint := next((taint for taint in node.taints if not tolerates(spec, taint)), None):
            return f"has the taint {taint.key}"
        pods = self._snapshot.active_pods_on[name]
        for resource, amount in needs(spec).items():
            if spec.capacity == Capacity.RECLAIMED:
                free, kind = (
                    self._nodes[name].offered[resource] - borrowed(pods, resource),
                    resource.reclaimed,
                )
            else:
                free, kind = (
                    node.allocatable.get(resource, 0) - sum(p.request(resource) for p in pods),
                    resource,
                )
            if amount and amount > free - self._promised[name, spec.capacity, resource]:
                return f"has less than {describe_amount(resource, amount)} of {kind} free"
        return ""

    def _promise(self, spec: FlashJobSpec, node: str, loan: Loan | None = None) -> Place:
        for resource, amount in needs(spec).items():
            self._promised[node, spec.capacity, resource] += amount
        return Place(node, loan)
