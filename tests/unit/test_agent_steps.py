"""The agent's steps on a flash job's pod. Its processes, its workers and its card are stand-ins."""

import asyncio
import signal
from types import SimpleNamespace

import orjson
import pytest

from slackwater.agent import endings, processes
from slackwater.agent.checkpoint import steps
from slackwater.agent.checkpoint.images import Images, Manifest
from slackwater.agent.gpu import cards, nvml, parking
from slackwater.agent.gpu.loans import Loans
from slackwater.agent.histories import Histories
from slackwater.agent.job_pod import JobPod, until
from slackwater.agent.journal import Journal
from slackwater.agent.runs import Runs
from slackwater.agent.tasks import Tasks
from slackwater.agent.workers import WorkError
from slackwater.api.ledger import LedgerSpec, Loan, Owner, RunOrder, RunState
from slackwater.api.quantities import GIB
from slackwater.api.reasons import Reason
from slackwater.kube import parse
from tests.unit import builders as a
from tests.unit.builders import CARD

JOB_PID, SANDBOX_PID = 4_000_001, 4_000_002
POD, OWNER_POD = parse.pod(a.pod("sweep-1")), parse.pod(a.gpu_owner())
LOAN = Loan(node_name="node", card=CARD, owner_container_id=OWNER_POD.main.id, memory=8 * GIB)


class Processes:
    """Stands in for the cgroup of a pod, and for that of its one container."""

    def __init__(self, pids, inner=None):
        self.own, self.inner, self.on_kill = set(pids), inner, lambda: None

    def container(self, _):
        return self.inner

    def pids(self):
        return self.own | (self.inner.pids() if self.inner else set())

    def entrances(self, _):
        return []

    def signal(self, number):
        if number == signal.SIGKILL:
            self.on_kill()
            self.own.clear()
            self.inner.own.clear()


class Node:
    """A worker's outcome is an error to raise, or "hangs". Otherwise it does its work at once."""

    def __init__(self, directory, monkeypatch):
        self.directory, self.outcomes, self.called = directory, {}, []
        self.cgroup = Processes([SANDBOX_PID], Processes([JOB_PID]))
        self.order = RunOrder(job="shop/sweep", transparent=True)
        self.owner_gib, self.job_gib, self.max_stall = 1, 0, 30
        self.images = Images(directory)
        for module in (steps, parking):
            monkeypatch.setattr(module, "run_worker", self._work)
        monkeypatch.setattr(processes, "container_init", lambda pids: min(pids, default=None))
        monkeypatch.setattr(processes, "restored_process", lambda _: None)
        monkeypatch.setattr(endings, "_SANDBOX_SECONDS", 0.05)
        monkeypatch.setattr(nvml, "start", lambda: 1)
        monkeypatch.setattr(nvml, "read", self._read)
        entry = {"PodUID": OWNER_POD.uid, "ContainerName": "main", "ResourceName": "nvidia.com/gpu"}
        record = {"Data": {"PodDeviceEntries": [entry | {"DeviceIDs": {"0": [CARD]}}]}}
        (directory / "kubelet_internal_checkpoint").write_bytes(orjson.dumps(record))
        self.start_agent()

    def start_agent(self):
        self.journal, tasks = Journal(self.directory / "journal.json", lambda: None), Tasks()
        parker = parking.Parking(self.journal)
        self.runs = Runs(self.journal, self.images, steps.Steps(self.journal, self.images, parker), tasks)
        watched = cards.Cards(
            SimpleNamespace(owners=self._owners), self.directory, Histories(self.directory / "h")
        )
        self.loans = Loans(watched, self.journal, parker, tasks)

    def ordered(self, **fields):
        self.order = self.order.model_copy(update=fields)
        return self

    @property
    def report(self):
        return self.journal.get(POD.uid)

    def play(self, *acts):
        """Turns the agent's loops until each act's condition holds. An act may also change the scene."""

        async def turn_until(act):
            while not act():
                jobs = [JobPod(POD.uid, self.order, POD, self.cgroup)]
                await self.loans.watch(jobs if self.order.loan else [])
                grants = LedgerSpec(runs={POD.uid: self.order}, images=("earlier",))
                self.runs.advance(jobs, grants, self.loans.taken_back(jobs))
                await asyncio.sleep(0.001)

        async def every_act():
            async with asyncio.timeout(20):
                for act in acts:
                    await turn_until(act)

        asyncio.run(every_act())
        return self.report

    def reaches(self, state):
        return lambda: self.report.state == state

    def then(self, **changes):
        return lambda: vars(self).update(changes) or True

    def _owners(self):
        terms = {"relendAfterSeconds": 0, "maxStallSeconds": self.max_stall}
        return [
            (
                OWNER_POD,
                Owner(
                    pod="shop/model",
                    strategy="Aggressive",
                    warmup_seconds=0,
                    containers={"main": {"gpu": terms}},
                ),
            )
        ]

    def _read(self, _):
        held = {JOB_PID: self.job_gib * GIB} if self.job_gib and self.cgroup.inner.pids() else {}
        return nvml.Reading(80 * GIB, (80 - self.owner_gib) * GIB - sum(held.values()), held, shareable=True)

    async def _work(self, _module, operation, _arguments, _deadline):
        self.called.append(operation)
        outcome = self.outcomes.get(operation)
        self.job_gib = 6 if operation == "gpu_restore" else self.job_gib
        if outcome == "hangs":
            await until(lambda: False, 3600)
        if outcome:
            raise outcome
        self.job_gib = 0 if operation == "gpu_checkpoint" else self.job_gib


@pytest.fixture
def node(tmp_path, monkeypatch):
    return Node(tmp_path, monkeypatch)


@pytest.fixture
def saved(node):
    node.images.new_draft("earlier")
    node.images.publish("earlier", Manifest(job="shop/sweep", container_image=POD.main.image_id))
    return node.ordered(restore_from="earlier")


@pytest.fixture
def borrower(node):
    node.job_gib = 6
    return node.ordered(loan=LOAN)


def test_a_job_is_killed_only_once_its_image_is_whole(node):
    whole_at_kill = []
    node.cgroup.on_kill = lambda: whole_at_kill.append(node.images.exists(POD.uid))
    node.ordered(stop_reason=Reason.SUSPEND_REQUESTED).play(node.reaches(RunState.CHECKPOINTED))
    assert whole_at_kill == [True]


def test_a_kill_is_on_record_before_it_happens(node):
    node.outcomes["checkpoint"] = WorkError("no room on the disk")
    on_disk = []
    node.cgroup.on_kill = lambda: on_disk.append(Journal(node.directory / "journal.json", None).get(POD.uid))
    report = node.ordered(stop_reason=Reason.SUSPEND_REQUESTED).play(node.reaches(RunState.STOPPED))
    assert [(each.state, each.reason) for each in on_disk] == [("Killing", "CheckpointFailed")]
    assert (report.reason, report.message) == ("CheckpointFailed", "no room on the disk")


def test_a_job_that_has_just_ended_by_itself_is_not_reported_as_lost(node):
    node.cgroup = Processes([], Processes([]))
    node.ordered(stop_reason=Reason.SUSPEND_REQUESTED).play(lambda: node.report.state.is_final)
    assert node.report.state == "Exited"


def test_a_pod_whose_process_cannot_be_found_is_killed_and_not_taken_for_dead(node):
    node.cgroup.inner.own.clear()
    report = node.ordered(stop_reason=Reason.SUSPEND_REQUESTED).play(lambda: node.report.state.is_final)
    assert (report.state, report.reason, node.cgroup.pids()) == ("Stopped", "CheckpointFailed", set())


def test_an_owner_does_not_wait_for_a_restore(saved):
    saved.outcomes["restore"] = "hangs"
    report = saved.play(
        saved.reaches(RunState.RESTORING),
        lambda: saved.ordered(stop_reason=Reason.OWNER_NEEDS_MEMORY),
        saved.reaches(RunState.STOPPED),
    )
    assert (report.reason, saved.cgroup.pids(), saved.images.exists("earlier")) == (
        "OwnerNeedsMemory",
        set(),
        True,
    )


def test_another_jobs_image_is_not_restored(saved):
    report = saved.ordered(job="elsewhere/sweep").play(saved.reaches(RunState.STOPPED))
    assert (report.reason, saved.called) == ("RestoreFailed", [])


def test_a_borrower_leaves_the_card_and_comes_back_under_the_next_agent(borrower):
    borrower.owner_gib = 70
    borrower.play(lambda: borrower.report.gpu_parked and not borrower.report.gpu_moving)
    borrower.start_agent()
    report = borrower.play(borrower.then(owner_gib=1), lambda: borrower.report.resumes)
    assert (borrower.called, report.gpu_parked, report.state) == (
        ["gpu_checkpoint", "gpu_restore"],
        None,
        "Running",
    )


def test_a_restore_that_hangs_on_the_card_is_killed_at_the_owners_deadline(borrower):
    borrower.outcomes["gpu_restore"] = "hangs"
    report = borrower.play(
        borrower.then(owner_gib=70),
        lambda: borrower.report.gpu_parked and not borrower.report.gpu_moving,
        borrower.then(owner_gib=1),
        lambda: "gpu_restore" in borrower.called,
        borrower.then(owner_gib=70, max_stall=0.01),
        borrower.reaches(RunState.STOPPED),
    )
    assert "deadline" in report.message


def test_a_job_that_has_not_used_the_card_yet_needs_no_driver_call_to_wait(borrower):
    borrower.job_gib, borrower.owner_gib = 0, 70
    report = borrower.play(lambda: borrower.report.gpu_parked is not None)
    assert (report.state, borrower.called) == ("Running", [])


def test_a_job_without_checkpoints_is_ended_and_not_parked(borrower, monkeypatch):
    monkeypatch.setattr(processes, "started_from_outside", lambda _: borrower.cgroup.inner.own.clear() or [])
    borrower.owner_gib = 70
    report = borrower.ordered(transparent=False).play(borrower.reaches(RunState.STOPPED))
    assert (report.reason, borrower.called) == ("OwnerNeedsGPUMemory", [])


def test_a_loan_ends_with_its_owners_container(borrower):
    stale = LOAN.model_copy(update={"owner_container_id": "an-earlier-one"})
    report = borrower.ordered(loan=stale).play(borrower.reaches(RunState.CHECKPOINTED))
    assert (report.reason, borrower.called) == ("LoanEnded", ["gpu_checkpoint", "checkpoint"])


def test_a_half_restored_process_is_not_taken_for_the_job(saved, monkeypatch):
    monkeypatch.setattr(processes, "restored_process", lambda _: JOB_PID)
    saved.journal.write(POD.uid, RunState.RESTORING)
    report = saved.play(lambda: saved.report.state in ("Running", "Stopped"))
    assert (report.state, report.reason, saved.images.exists("earlier")) == ("Stopped", "Interrupted", True)


def test_a_borrower_far_above_its_loan_is_killed(borrower):
    borrower.job_gib = 10
    report = borrower.play(borrower.reaches(RunState.STOPPED))
    assert (report.reason, report.message) == ("LoanExceeded", "It held 10Gi on a loan of 8Gi.")
