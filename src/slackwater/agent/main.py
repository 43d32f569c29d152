"""The agent's loops: measure, decide, act."""

import asyncio
import os
import time
from pathlib import Path

from slackwater.agent import metrics
from slackwater.agent.borrowers import Borrowers
from slackwater.agent.ceiling import Ceiling
from slackwater.agent.cgroups import Cgroups
from slackwater.agent.checkpoint.drafts import CRIU_WORKER, Drafts
from slackwater.agent.checkpoint.images import Images
from slackwater.agent.checkpoint.readiness import Readiness
from slackwater.agent.checkpoint.restoring import Restoring
from slackwater.agent.checkpoint.saving import Saving
from slackwater.agent.gpu.cards import Cards
from slackwater.agent.gpu.loans import Loans
from slackwater.agent.gpu.parking import Parking
from slackwater.agent.histories import Histories
from slackwater.agent.job_pod import JobPod
from slackwater.agent.journal import Journal
from slackwater.agent.logs.keeper import keep_logs
from slackwater.agent.meter import SAMPLE_SECONDS, Measurement, Meter
from slackwater.agent.reporter import keep_reporting
from slackwater.agent.runs import Runs
from slackwater.agent.stores.keeper import Keeper
from slackwater.agent.tasks import Tasks
from slackwater.agent.view import View
from slackwater.agent.workers import keep_standing_by
from slackwater.api.base import at
from slackwater.api.ledger import LedgerSpec, LedgerStatus, RunOrder
from slackwater.api.names import Resource
from slackwater.decide.cluster import Pod
from slackwater.kube.client import connect
from slackwater.kube.credentials import Credentials, StartupError
from slackwater.kube.serve import Health, serve, woken
from slackwater.kube.watch import follow

_ARRIVAL_POLL_SECONDS = 0.02
_CARD_POLL_SECONDS = 0.1
# Within the DaemonSet's grace period. CRIU is safest left to finish.
_SHUTDOWN_SECONDS = 20

# The DaemonSet's mounts.
_CGROUPS = Path("/host/cgroup")
_STATE = Path("/var/lib/slackwater")
_DEVICE_PLUGINS = Path("/host/device-plugins")


class Agent:
    def __init__(self, view: View, health: Health, tasks: Tasks) -> None:
        self._view, self._health = view, health
        self._cgroups = Cgroups(_CGROUPS)
        if not self._cgroups.has_pods():
            raise StartupError(f"no kubepods cgroup under {_CGROUPS}; mount the node's /sys/fs/cgroup there")
        self._histories = Histories(_STATE / "history.json")
        self.journal = Journal(_STATE / "journal.json", view.changed.set)
        images, parking = Images(_STATE), Parking(self.journal)
        self._meter = Meter(self._cgroups, self._histories, view.reported)
        self._borrowers, self._ceiling = Borrowers(self._cgroups), Ceiling(self._cgroups, _STATE)
        self._cards = Cards(view, _DEVICE_PLUGINS, self._histories)
        self.keeper = Keeper(images, tasks, _STATE, os.environ.get("POD_IP", ""), view.changed.set)
        self.readiness = Readiness(_STATE, view.runtime)
        drafts = Drafts(self.journal, images, parking, self.readiness.platform)
        restoring = Restoring(self.journal, images, self.keeper, self.readiness.platform, self._job)
        self._runs = Runs(self.journal, Saving(self.journal, images, drafts, tasks), restoring, tasks)
        self._loans = Loans(self._cards, self.journal, parking, tasks)
        self._measurement: Measurement | None = None
        self._sampled_at: float | None = None

    async def protect_owners(self) -> None:
        try:
            while True:
                if self._view.whole:
                    self._turn(time.monotonic())
                self._health.turned(ready=self._measurement is not None)
                until_sample = (self._sampled_at or time.monotonic()) + SAMPLE_SECONDS - time.monotonic()
                await woken(
                    self._view.changed,
                    _ARRIVAL_POLL_SECONDS if self._borrowers.awaits_arrival else until_sample,
                )
        finally:
            self._histories.save()

    async def watch_cards(self) -> None:
        while True:
            jobs = [job for job in self._jobs() if job.order.loan]
            if self._view.whole:
                await self._loans.watch(jobs)
            await asyncio.sleep(_CARD_POLL_SECONDS if jobs else SAMPLE_SECONDS / 2)

    def report(self) -> LedgerStatus | None:
        cards = self._cards.reports()
        if self._measurement is None or cards is None:
            return None
        runs = self._view.grants.runs if self._view.grants else {}
        return LedgerStatus(
            reported_at=at(time.time()),
            checkpoints=self.readiness.summary,
            platform=self.readiness.offer,
            peer=self.keeper.peer,
            images=self.keeper.reports(),
            store=self.keeper.store_report,
            gpus=self._cards.driver,
            usage=self._measurement.usage,
            cards=cards,
            evictions={uid: reason for uid, reason in self._borrowers.leaving.items() if uid not in runs},
            runs=dict(self.journal.reports),
        )

    def _turn(self, now: float) -> None:
        grants = self._view.grants
        pods = self._view.pods().values()
        borrowers = [pod for pod in pods if pod.is_borrower]
        if self._sampled_at is None or now - self._sampled_at >= SAMPLE_SECONDS:
            self._sample(now)
            # Without a ledger it is not known who lends, and that is no reason to throw borrowers out.
            if grants and self._measurement:
                stopping = [uid for uid, run in self.journal.reports.items() if run.state.is_leaving]
                self._borrowers.share_out(borrowers, grants, self._measurement.room, stopping, now)
        if grants and self._measurement:  # First, since cgroup v1 lets no pod's quota exceed it.
            self._ceiling.keep(pods, grants, self._measurement.room)
        self._borrowers.confine(borrowers, grants or LedgerSpec(), now)
        if grants:
            jobs = self._jobs()
            self._runs.advance(jobs, grants, self._loans.taken_back(jobs) | self._borrowers.leaving)
            self.keeper.advance(grants, self._runs.images_in_use(grants))

    def _sample(self, now: float) -> None:
        measurement = self._meter.sample(self._view.owners(), now, time.time())
        # A rate takes two samples. After the first, every owner would look unmeasured.
        self._measurement, self._sampled_at = None if self._sampled_at is None else measurement, now
        metrics.ROOM[Resource.CPU].set(measurement.room[Resource.CPU] / 1000)
        metrics.ROOM[Resource.MEMORY].set(measurement.room[Resource.MEMORY])
        if self._view.grants:
            self._histories.keep_only(self._view.grants.owners)
        usages = (usage for of_pod in measurement.usage.values() for usage in of_pod.values())
        summary = [(usage.peak, usage.history_seconds) for usage in usages]
        self._histories.save_if_due(now, (summary, self._cards.reports()))

    def _jobs(self) -> list[JobPod]:
        runs = self._view.grants.runs if self._view.grants else {}
        pods = self._view.pods() if runs else {}
        return [self._job_pod(uid, order, pods.get(uid)) for uid, order in runs.items()]

    def _job(self, uid: str) -> JobPod | None:
        order = self._view.grants.runs.get(uid) if self._view.grants else None
        return self._job_pod(uid, order, self._view.pods().get(uid)) if order else None

    def _job_pod(self, uid: str, order: RunOrder, pod: Pod | None) -> JobPod:
        return JobPod(uid, order, pod, self._cgroups.pod(uid, pod.qos if pod else None))


async def run(credentials: Credentials, node: str, port: int) -> None:
    view, health, tasks = View(node), Health(), Tasks()
    agent = Agent(view, health, tasks)
    async with connect(credentials, "slackwater-agent") as client:
        loops = [
            agent.protect_owners(),
            agent.watch_cards(),
            agent.keeper.serve(),
            keep_standing_by(CRIU_WORKER, view.has_transparent_job),
            agent.readiness.try_until_passed(),
            keep_reporting(client, view, agent.report),
            keep_logs(client, view, _STATE, lambda: agent.journal.reports),
            *(follow(client, source) for source in view.sources),
        ]
        await serve(health, port, loops)
    await tasks.finish(_SHUTDOWN_SECONDS)
