"""The agent's locks and unlocks. The job's processes, the CUDA worker, NVML and the clock are stand-ins."""

import asyncio
from types import SimpleNamespace

import pytest

from slackwater.agent.gpu import nvml, owner_loads, yielding
from slackwater.agent.gpu.parking import Parking
from slackwater.agent.journal import Journal
from slackwater.agent.tasks import Tasks
from slackwater.api.base import at
from slackwater.api.config import TakeBackSettings
from slackwater.api.ledger import CardReport, RunOrder, RunState
from slackwater.api.reasons import Reason
from slackwater.decide.yielding import Load
from tests.unit.builders import CARD
from tests.unit.test_gpu_loans import LOAN, PID, UID, in_event_loop

OWNER_PID, SETTINGS = 10, TakeBackSettings()


class Scene:
    def __init__(self, directory, monkeypatch):
        self._directory, self.now, self.owner_load, self.pids = directory, 0, 0, {PID}
        self.calls, self.failing = [], None
        order = RunOrder(job="shop/sweep", transparent=True, loan=LOAN)
        self.job = SimpleNamespace(uid=UID, order=order, pod=None, all_pids=lambda: self.pids)
        clock = SimpleNamespace(monotonic=lambda: self.now, time=lambda: self.now)
        for module in ("gpu.owner_loads", "gpu.yielding", "journal"):
            monkeypatch.setattr(f"slackwater.agent.{module}.time", clock)
        monkeypatch.setattr(owner_loads, "LoadReader", lambda _: SimpleNamespace(new_samples=self._samples))
        self.start_agent()

    def start_agent(self):
        self.journal, self.tasks = Journal(self._directory / "journal.json", lambda: None), Tasks()
        self.loads = owner_loads.OwnerLoads(self.journal, self._directory / "gpu-loads.json")
        parking = Parking(self.journal, SimpleNamespace(call=self._work))
        self.yielding = yielding.Yielding(self.loads, self.journal, parking, self.tasks, on_notice=list)

    async def run(self, seconds, owner_load):
        self.owner_load = owner_load
        for _ in range(seconds):
            self.now += 1
            look = SimpleNamespace(
                uuid=CARD,
                lender=SimpleNamespace(pod_uid="owner"),
                reading=nvml.Reading(0, 0, dict.fromkeys(self.pids, 1), shareable=True),
                borrowers={UID: SimpleNamespace(pids=self.pids)},
                tenants={UID: SimpleNamespace(used=1)},
            )
            self.yielding.watch([self.job], {CARD: look}, SETTINGS)
            await asyncio.sleep(0)

    def leaves_for(self, *, can_dump=True):
        return self.yielding.taken_back([self.job], SETTINGS, can_dump=lambda _: can_dump).get(UID)

    def _samples(self, _):
        return [Load(100, {OWNER_PID: self.owner_load, PID: 0 if self.calls else 70})]

    async def _work(self, operation, _arguments, _deadline):
        assert Journal(self._directory / "journal.json", list).get(UID).gpu_yielding
        self.calls.append(operation)
        return "the driver's word" if operation == self.failing else ""


@pytest.fixture
def scene(tmp_path, monkeypatch):
    return Scene(tmp_path, monkeypatch)


@in_event_loop
async def test_a_job_is_locked_once_for_each_process_that_comes_onto_the_card(scene):
    await scene.run(5, owner_load=0)
    await scene.run(5, owner_load=90)
    scene.pids = {PID, PID + 1}
    await scene.run(5, owner_load=90)
    await scene.run(20, owner_load=0)
    assert scene.calls == ["gpu_lock", "gpu_lock", "gpu_unlock"]
    assert (scene.journal.get(UID).gpu_yielding, scene.journal.get(UID).parked_seconds) == (False, 19)


@pytest.mark.parametrize(("owner_load", "last"), [(90, "gpu_lock"), (0, "gpu_unlock")])
@in_event_loop
async def test_the_next_agent_goes_on_or_unlocks(scene, owner_load, last):
    await scene.run(2, owner_load=90)
    scene.start_agent()
    await scene.run(20, owner_load)
    assert (scene.calls[-1], scene.journal.get(UID).gpu_yielding) == (last, bool(owner_load))


@in_event_loop
async def test_a_job_that_cannot_be_locked_has_to_leave_after_half_a_minute(scene):
    scene.failing = "gpu_lock"
    await scene.run(30, owner_load=90)
    assert scene.leaves_for() is None
    await scene.run(1, owner_load=90)
    assert scene.leaves_for() == Reason.OWNER_NEEDS_GPU_COMPUTE


@in_event_loop
async def test_a_job_that_cannot_be_unlocked_is_saved_in_the_end_if_its_node_can_do_that(scene):
    scene.failing = "gpu_unlock"
    await scene.run(1, owner_load=90)
    await scene.run(301, owner_load=0)
    assert (scene.leaves_for(), scene.leaves_for(can_dump=False)) == (Reason.OWNER_NEEDS_GPU_COMPUTE, None)


@pytest.mark.parametrize(
    ("transparent", "calls"), [(True, ["gpu_lock"]), (False, ["gpu_lock", "gpu_unlock"])]
)
@in_event_loop
async def test_a_job_that_has_to_leave_is_unlocked_only_if_it_saves_or_ends_by_itself(
    scene, transparent, calls
):
    scene.job.order = scene.job.order.model_copy(update={"transparent": transparent})
    await scene.run(1, owner_load=90)
    scene.journal.write(UID, RunState.STOPPING, deadline=at(1000))
    await scene.run(1, owner_load=90)
    assert scene.calls == calls


@in_event_loop
async def test_a_job_that_is_off_its_card_is_left_to_its_restore(scene):
    await scene.run(1, owner_load=90)
    scene.journal.write(UID, gpu_parked=1)
    await scene.run(5, owner_load=90)
    await scene.run(20, owner_load=0)
    assert (scene.calls, scene.journal.get(UID).gpu_yielding) == (["gpu_lock"], False)


@in_event_loop
async def test_profiles_leave_out_the_time_that_a_job_yields_and_outlast_the_agent(scene):
    await scene.run(60, owner_load=10)
    await scene.run(3600, owner_load=80)
    scene.start_agent()
    await scene.run(1, owner_load=80)
    plain = CardReport(owner_container_id="id", peak=0, lendable=0, reason=Reason.LENDING)
    report = scene.loads.added_to({CARD: plain})[CARD]
    assert (report.busy, report.load_profile) == (True, "88" + "-" * 22)
    assert scene.journal.get(UID).gpu_load_profile == "7" + "-" * 23
