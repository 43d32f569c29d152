"""Where a flash job's next pod can go, when that is not simply the scheduler's choice."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from slackwater.api.flashjob import Capacity, FlashJobSpec, SavedImage
from slackwater.api.ledger import CardReport, Loan
from slackwater.api.names import Resource
from slackwater.api.quantities import describe_amount
from slackwater.api.reasons import Reason
from slackwater.decide import copies, load_profiles
from slackwater.decide.cluster import Snapshot, grouped
from slackwater.decide.compatibility import card_misfit, node_misfit
from slackwater.decide.flash_pod import loan_size, needs, tolerates
from slackwater.decide.lending import borrowed
from slackwater.decide.node_plan import NodePlan

# They are listed in the pod's affinity. Where there are more, each new pod gets others.
_MOST_HOSTS = 100
# After a failed restore the other nodes get this long to take the job. Perhaps none ever can.
_OTHER_NODE_SECONDS = 120


@dataclass(frozen=True, slots=True)
class Place:
    node: str | None = None
    loan: Loan | None = None
    # The nodes that the scheduler may choose from, unless it may choose any.
    hosts: tuple[str, ...] = ()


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

    def place(
        self,
        namespace: str,
        spec: FlashJobSpec,
        image: SavedImage | None,
        turn: int = 0,
        load: str | None = None,
    ) -> Place | NoPlace:
        """`load` is the job's profile on a GPU."""
        if image and (cause := copies.why_unreachable(image, self._snapshot)):
            return NoPlace(Reason.WAITING_FOR_CHECKPOINT, cause)
        if image is None:
            return self._place_loan(namespace, spec, None, list(self._nodes), load) if spec.gpu else Place()
        able = self.able_nodes(spec, image)
        if not able:
            inabilities = {name: self.inability(name, spec, image) for name in self._snapshot.nodes}
            return NoPlace(Reason.NO_COMPATIBLE_NODE, f"No node can restore it: {_summary(inabilities)}.")
        if spec.gpu:
            on_card = image if spec.checkpoint.transparent else None
            return self._place_loan(namespace, spec, on_card, able, load)
        lacks = {name: self._lack(name, spec) for name in able}
        roomy = [name for name in able if not lacks[name]]
        if not roomy:
            return NoPlace(
                Reason.WAITING_FOR_CAPACITY, f"Of the nodes that can restore it, {_summary(lacks)}."
            )
        first = turn * _MOST_HOSTS % len(roomy)
        chosen = sorted(roomy[first:] + roomy[:first], key=lambda name: name not in image.nodes)[:_MOST_HOSTS]
        self._promise(spec, chosen[0])
        hosts = tuple(sorted(self._snapshot.nodes[name].host for name in chosen))
        return Place(chosen[0] if len(chosen) == 1 else None, hosts=hosts)

    def inability(self, name: str, spec: FlashJobSpec, image: SavedImage) -> str:
        """What keeps the node from ever restoring this image, however much room it has."""
        report = self._snapshot.report(name)
        if not self._is_selected(name, spec):
            return "does not match its nodeSelector"
        if image.digest is None:
            return "" if name == image.node_name else "cannot be sent an image of format 1"
        has_access = name in image.nodes or image.stored_in or (report and report.peer)
        if report is None or report.images is None or not has_access:
            return "has no agent that can fetch it"
        return node_misfit(image.platform, report.platform) if image.platform else ""

    def able_nodes(self, spec: FlashJobSpec, image: SavedImage) -> list[str]:
        """One that has failed with the image is left out for a while, if another takes pods."""
        able = [name for name in sorted(self._snapshot.nodes) if not self.inability(name, spec, image)]
        if not image.failed_at or self._snapshot.now - image.failed_at.timestamp() > _OTHER_NODE_SECONDS:
            return able
        return [name for name in able if name not in image.failed_on and not self._refusal(name, spec)] or [
            name for name in able if name in image.failed_on
        ]

    def hosts_for(self, spec: FlashJobSpec, image: SavedImage) -> list[str]:
        able = self.able_nodes(spec, image)
        return [self._snapshot.nodes[name].host for name in able if not self._lack(name, spec)]

    def still_lent(self, loan: Loan, namespace: str) -> bool:
        plan = self._nodes.get(loan.node_name)
        return any(
            lender.container.id == loan.owner_container_id and lender.admits(namespace, self._snapshot)
            for lender in (plan.gpu_lenders if plan else ())
        )

    def _place_loan(
        self,
        namespace: str,
        spec: FlashJobSpec,
        image: SavedImage | None,
        nodes: Sequence[str],
        load: str | None,
    ) -> Place | NoPlace:
        size, misfits, cards = loan_size(spec), {}, []
        for loan in self._cards(namespace, spec, nodes):
            if image and (misfit := card_misfit(image.gpu, loan.kind, is_same_card=loan.card == image.card)):
                misfits[loan.card] = misfit
            else:
                cards.append(loan)
        if misfits and not cards:
            return NoPlace(Reason.NO_COMPATIBLE_NODE, f"No lent card can restore it: {_summary(misfits)}.")
        cards.sort(key=lambda loan: (-loan.memory, loan.card))
        # A job may hold a little more than its loan, and the agent would not let that back onto a full card.
        needed = max(size, (image.gpu_memory or 0) if image else 0)
        large_enough = [card for card in cards if card.memory >= needed]
        if not large_enough:
            most = describe_amount(Resource.MEMORY, cards[0].memory if cards else 0)
            where = "a card that can restore it" if image else "any one card"
            wanted = describe_amount(Resource.MEMORY, needed)
            message = f"The job needs {wanted}. The most that {where} lends to this namespace is {most}."
            message += "" if cards else " The condition LendingGPU of the owners' policies says why."
            return NoPlace(Reason.WAITING_FOR_GPU_MEMORY, message)
        quiet = [card for card in large_enough if not self._report(card).busy]
        if not quiet:
            return NoPlace(Reason.OWNER_NEEDS_GPU_COMPUTE, "Every card that has room has a busy owner.")
        ranks = load_profiles.ranks(load, {card.card: self._report(card).load_profile for card in quiet})
        quiet.sort(key=lambda loan: (not (image and loan.card == image.card), ranks[loan.card]))
        for card in quiet:
            if not self._lack(card.node_name, spec):
                self._on_loan[card.card] += size
                self._promise(spec, card.node_name)
                return Place(card.node_name, card.model_copy(update={"memory": size}))
        node = quiet[0].node_name
        return NoPlace(
            Reason.WAITING_FOR_CAPACITY, f"A card on {node} has room, but that node {self._lack(node, spec)}."
        )

    def _report(self, loan: Loan) -> CardReport:
        lenders = self._nodes[loan.node_name].gpu_lenders
        return next(lender.cards[loan.card] for lender in lenders if loan.card in lender.cards)

    def _cards(self, namespace: str, spec: FlashJobSpec, nodes: Sequence[str]) -> Iterator[Loan]:
        """The largest loan that each card could still give this job."""
        for name in filter(self._nodes.__contains__, nodes):
            for lender in self._nodes[name].gpu_lenders if self._is_selected(name, spec) else ():
                if lender.offer.offered and lender.admits(namespace, self._snapshot):
                    for uuid, card in lender.cards.items():
                        unlent = max(0, card.lendable - self._on_loan[uuid])
                        yield Loan(
                            node_name=name,
                            card=uuid,
                            owner_container_id=lender.container.id,
                            memory=unlent,
                            kind=card.kind,
                        )

    def _is_selected(self, name: str, spec: FlashJobSpec) -> bool:
        node, selector = self._snapshot.nodes.get(name), spec.template["spec"].get("nodeSelector") or {}
        return node is not None and all(node.meta.labels.get(key) == value for key, value in selector.items())

    def _refusal(self, name: str, spec: FlashJobSpec) -> str:
        node = self._snapshot.nodes.get(name)
        if node is None or not node.schedulable or name not in self._nodes:
            return "takes no new pods"
        return next((f"has the taint {taint.key}" for taint in node.taints if not tolerates(spec, taint)), "")

    def _lack(self, name: str, spec: FlashJobSpec) -> str:
        if refusal := self._refusal(name, spec):
            return refusal
        node = self._snapshot.nodes[name]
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

    def _promise(self, spec: FlashJobSpec, node: str) -> None:
        for resource, amount in needs(spec).items():
            self._promised[node, spec.capacity, resource] += amount


def _summary(causes: Mapping[str, str]) -> str:
    """One node or card for each cause, and how many more share it."""
    by_cause = grouped(sorted(causes), causes.__getitem__)
    others = {
        cause: f" (and {len(names) - 1} more)" if names[1:] else "" for cause, names in by_cause.items()
    }
    return (
        "; ".join(f"{names[0]} {cause}{others[cause]}" for cause, names in by_cause.items())
        or "there is none"
    )
