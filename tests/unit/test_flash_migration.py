"""A job's images: where they are copied, where the job may go on, and what a dead node costs."""

import pytest

from slackwater.api.ledger import HEARTBEAT_SECONDS
from tests.unit import builders as a
from tests.unit.builders import NODE, timestamp, uid_of
from tests.unit.fake_cluster import condition, gist
from tests.unit.two_nodes import JOB, OTHER, S3, Nodes

FIRST = uid_of("sweep-1")
PERIODIC = {"interval": "1m"}
SIGNAL = {"mode": "Signal"}


def suspended(*objects, **fields) -> Nodes:
    return Nodes(*objects, **fields).run_on().edit(JOB, spec={"suspend": True}).settle().leave()


def resumed(cluster) -> Nodes:
    return cluster.edit(JOB, spec={"suspend": False}).settle()


def allowed_nodes(cluster):
    affinity = cluster.get(f"pods/{cluster.job().pod_name}")["spec"]["affinity"]["nodeAffinity"]
    (term,) = affinity["requiredDuringSchedulingIgnoredDuringExecution"]["nodeSelectorTerms"]
    (requirement,) = term.get("matchExpressions") or term["matchFields"]
    return requirement["values"]


class TestWhereAJobGoesOn:
    def test_the_scheduler_chooses_among_the_compatible_nodes(self):
        cluster = suspended(names=(NODE, OTHER, "arm", "untried"))
        cluster.report("arm", platform={"architecture": "aarch64"}).report("untried", platform=None)
        assert allowed_nodes(resumed(cluster)) == [NODE, OTHER]

    def test_with_none_it_waits_and_says_why(self):
        cluster = suspended().report(NODE, platform=None).report(OTHER, platform={"kernel": "5.4"})
        shown = condition(resumed(cluster).job(), "Running")
        assert (shown.reason, cluster.names("pods")) == ("NoCompatibleNode", [])
        assert f"{NODE} has not passed its trial" in shown.message
        assert f"{OTHER} has an older kernel" in shown.message

    def test_a_saved_directory_needs_only_an_agent(self):
        cluster = resumed(
            suspended(checkpoint=SIGNAL, names=(NODE, OTHER, "old"))
            .report(OTHER, platform=None)
            .report("old", images=None)
        )
        assert allowed_nodes(cluster) == [NODE, OTHER]

    def test_only_the_node_that_restores_may_fetch_the_image(self):
        cluster = resumed(suspended(names=(NODE, OTHER, "node-3"))).start_pod("sweep-2", OTHER).settle()
        assert cluster.grants(NODE).transfers[FIRST].readers == (f"certificate of {OTHER}",)
        assert list(cluster.grants(OTHER).transfers[FIRST].sources) == [NODE]
        assert cluster.order("sweep-2", OTHER).restore_digest == cluster.job().image.digest
        assert cluster.grants("node-3").transfers == {}

    def test_a_pod_whose_nodes_are_full_is_made_anew_once_another_has_room(self):
        cluster = resumed(suspended().cordon(OTHER)).wait(600).settle()
        assert cluster.job().pod_name == "sweep-2"
        cluster.edit(f"nodes/{OTHER}", spec={"unschedulable": None}).settle().delete("pods/sweep-2").settle()
        assert (allowed_nodes(cluster), cluster.job().lost_work_seconds) == ([NODE, OTHER], 0)

    def test_a_restored_job_is_running_only_once_its_pod_can_be_reached(self):
        cluster = resumed(suspended()).edit("pods/sweep-2", spec={"nodeName": NODE}).settle()
        assert cluster.says("Running", restoredAt=timestamp(cluster.now)).job().phase == "Restoring"
        assert cluster.start_pod("sweep-2").settle().job().phase == "Running"

    def test_a_saved_pod_is_deleted_once_the_kubelet_has_seen_it_end(self):
        cluster = Nodes().run_on().save("Checkpointed")
        assert "deletionTimestamp" not in cluster.get("pods/sweep-1")["metadata"]
        assert "deletionTimestamp" in cluster.end_pod("sweep-1", 137).settle().get("pods/sweep-1")["metadata"]

    def test_a_drained_pod_that_is_gone_before_the_agent_reports_loses_nothing(self):
        cluster = Nodes().run_on().cordon().delete("pods/sweep-1").settle()
        job = cluster.save("Checkpointed", reason="PodDeleted").job()
        assert (job.lost_work_seconds, gist(job, "Suspended")) == (0, (True, "PodDeleted"))
        assert allowed_nodes(cluster) == [OTHER]


class TestCopies:
    def test_a_job_that_stays_suspended_gets_a_second_copy(self):
        cluster = suspended().carry_out()
        assert (cluster.held_by(OTHER), gist(cluster.job(), "Saved")) == (set(), (True, "Checkpointed"))
        cluster.wait(30).settle().carry_out()
        assert (cluster.held_by(OTHER), gist(cluster.job(), "Saved")) == ({FIRST}, (True, "Copied"))
        assert cluster.grants(NODE).transfers == {}

    def test_an_image_leaves_a_cordoned_node_at_once_and_outlives_it(self):
        cluster = resumed(suspended().cordon().carry_out().delete(f"nodes/{NODE}"))
        assert (allowed_nodes(cluster), cluster.job().lost_work_seconds) == ([OTHER], 0)

    def test_a_copy_is_not_given_up_while_its_nodes_ledger_is_written_anew(self):
        cluster = suspended().cordon().carry_out().delete(f"nodes/{NODE}").delete(f"nodeledgers/{OTHER}")
        assert (resumed(cluster).job().lost_work_seconds, cluster.grants(OTHER).images) == (0, (FIRST,))

    def test_a_copy_on_a_dead_node_does_not_count(self):
        assert gist(suspended().cordon().carry_out().fail(OTHER).job(), "Saved") == (True, "Checkpointed")

    def test_a_node_that_cannot_take_the_copy_is_relieved(self):
        cluster = suspended(names=(NODE, OTHER, "node-3")).cordon()
        (first,) = cluster.job().image.copies
        cluster.report(first, images={FIRST: {"problem": "no room"}}).settle()
        assert "no room" in condition(cluster.job(), "Saved").message
        assert cluster.wait(60).settle().job().image.copies not in ((), (first,))

    def test_with_a_shared_store_the_image_needs_no_node(self):
        cluster = resumed(suspended(a.config(checkpoints=S3)).carry_out().delete(f"nodes/{NODE}"))
        assert (cluster.grants(OTHER).transfers[FIRST].in_store, cluster.job().lost_work_seconds) == (True, 0)

    def test_a_store_that_is_no_longer_named_is_waited_for(self):
        cluster = suspended(a.config(checkpoints=S3)).carry_out().delete(f"nodes/{NODE}")
        job = resumed(cluster.delete("reclamationconfigs/default")).job()
        assert (gist(job, "Running"), job.image.id) == ((False, "WaitingForCheckpoint"), FIRST)

    def test_one_agent_removes_from_the_store_what_no_job_needs(self):
        cluster = suspended(a.config(checkpoints=S3))
        store = {"name": cluster.grants().checkpoints.store_name, "images": [FIRST, "orphan"]}
        cluster.report(NODE, store=store).settle()
        assert [cluster.grants(node).discard for node in (NODE, OTHER)] == [("orphan",), ()]
        assert gist(cluster.config(), "Store") == (True, "StoreAvailable")
        assert cluster.edit(JOB, status={"phase": "Unheard"}).settle().grants().discard == ()
        assert set(cluster.delete(JOB).settle().grants().discard) == {FIRST, "orphan"}

    def test_a_namespaces_quota_is_shared_by_its_jobs(self):
        cluster = suspended(a.config(checkpoints={"namespaceQuota": 2500})).add(a.flash_job("next")).settle()
        resumed(cluster).start_pod("sweep-2").start_pod("next-1").settle()
        assert [cluster.order(pod).max_image_size for pod in ("sweep-2", "next-1")] == [2500, 1500]


class TestADeadNode:
    def test_its_only_image_is_waited_for_until_the_node_is_given_up(self):
        cluster = resumed(suspended().fail(NODE)).wait(86400).settle()
        assert gist(cluster.job(), "Running") == (False, "WaitingForCheckpoint")
        job = cluster.fence(NODE).job()
        assert (job.image, job.lost_work_seconds) == (None, 100)

    def test_a_job_that_need_not_go_on_yet_keeps_its_image_there(self):
        assert suspended().fail(NODE, fenced=True).job().image.id == FIRST

    def test_it_costs_the_work_since_the_last_copy_and_not_the_time_until_someone_noticed(self):
        cluster = Nodes(checkpoint=PERIODIC).run_on().save().carry_out().wait(30).fail(NODE)
        job = cluster.wait(3600).settle().fence(NODE).job()
        assert (job.image.work_seconds, job.lost_work_seconds) == (100, 30 + HEARTBEAT_SECONDS)
        assert allowed_nodes(cluster.wait(5).settle()) == [OTHER]

    def test_the_last_copied_image_stays_until_the_next_is_copied(self):
        cluster = (
            Nodes(checkpoint=PERIODIC | {"onFailure": "Fail"}).run_on().save().carry_out().wait(60).save()
        )
        assert (cluster.job().image.work_seconds, cluster.job().earlier_image.work_seconds) == (160, 100)
        job = cluster.fail(NODE, fenced=True).job()
        assert (job.image.work_seconds, job.lost_work_seconds) == (100, 61)

    def test_images_that_come_faster_than_they_are_copied_do_not_stop_the_copy(self):
        cluster = Nodes(checkpoint=PERIODIC).run_on().save()
        wanted = list(cluster.grants(OTHER).transfers)
        assert list(cluster.wait(1).save().grants(OTHER).transfers) == wanted
        assert cluster.carry_out(OTHER).job().image.work_seconds == 101

    def test_an_image_that_its_node_has_dropped_is_not_waited_for(self):
        cluster = Nodes(a.config(checkpoints=S3), checkpoint=PERIODIC).run_on().save()
        cluster.report(images={cluster.job().image.id: None})
        assert cluster.wait(1).save().job().image.work_seconds == 101

    def test_a_process_that_outlived_its_fencing_is_killed_when_the_node_is_back(self):
        cluster = Nodes().run_on().fail(NODE, fenced=True).wait(5).settle()
        assert (cluster.job().pod_name, cluster.order("sweep-1").superseded) == ("sweep-2", True)

    def test_a_taint_on_a_node_that_still_answers_starts_no_twin(self):
        cluster = Nodes().run_on().fence(NODE).wait(600).settle()
        assert cluster.names("pods") == ["sweep-1"]
        job = cluster.delete("pods/sweep-1").settle().save("Checkpointed").job()
        assert (job.lost_work_seconds, job.image.id) == (0, FIRST)


class TestAFailedRestore:
    def fail_on(self, cluster, node):
        cluster.wait(5).settle().start_pod(cluster.job().pod_name, node).settle()
        return cluster.leave("Stopped", reason="RestoreFailed", message="criu ended with 1")

    def test_it_is_tried_on_one_more_node_and_then_the_image_is_kept_for_study(self):
        cluster = self.fail_on(resumed(suspended()), NODE).wait(5).settle()
        assert (allowed_nodes(cluster), cluster.job().lost_work_seconds) == ([OTHER], 0)
        job = self.fail_on(cluster, OTHER).job()
        assert (job.image, job.failed_image.id, job.lost_work_seconds) == (None, FIRST, 100)
        assert FIRST in cluster.grants(NODE).images

    def test_the_same_node_gets_the_second_try_if_no_other_takes_the_pod(self):
        cluster = self.fail_on(resumed(suspended()), NODE).wait(5).settle().wait(120).settle()
        assert allowed_nodes(cluster.delete("pods/sweep-3").settle()) == [NODE, OTHER]
        assert self.fail_on(cluster, NODE).job().image is None

    def test_with_fail_the_image_outlasts_the_job(self):
        cluster = self.fail_on(resumed(suspended(checkpoint={"onFailure": "Fail"})), NODE)
        assert (cluster.job().phase, cluster.grants().images) == ("Failed", (FIRST,))
        assert cluster.delete(JOB).settle().grants().images == ()

    def test_an_image_that_was_out_of_reach_is_tried_again(self):
        cluster = resumed(suspended(checkpoint={"onFailure": "Fail"})).start_pod("sweep-2", OTHER).settle()
        job = cluster.leave("Stopped", reason="WaitingForCheckpoint").wait(30).settle().job()
        assert (job.pod_name, job.image.id, job.lost_work_seconds) == ("sweep-3", FIRST, 0)


class TestPeriodicCheckpoints:
    def test_the_job_runs_on_and_is_not_restored_into_its_own_pod(self):
        cluster = Nodes(checkpoint=PERIODIC).run_on().save()
        assert (cluster.job().phase, cluster.job().last_checkpoint_time.timestamp()) == (
            "Running",
            cluster.now,
        )
        assert (cluster.order("sweep-1").restore_from, cluster.order("sweep-1").interval_seconds) == (
            None,
            60,
        )

    def test_a_restored_pod_stays_one_when_its_image_is_replaced(self):
        cluster = resumed(suspended(checkpoint=PERIODIC)).run_on(seconds=40).save()
        assert (cluster.order("sweep-2").restore_from, cluster.job().image.work_seconds) == (FIRST, 140)

    def test_one_that_fails_is_shown(self):
        job = Nodes(checkpoint=PERIODIC).run_on().says("Running", saveProblem="the disk is full").job()
        assert (job.phase, gist(job, "Saved")) == ("Running", (False, "CheckpointFailed"))

    @pytest.mark.parametrize("checkpoint", [PERIODIC, SIGNAL | PERIODIC])
    def test_a_program_that_fails_goes_on_from_the_last_one(self, checkpoint):
        job = Nodes(checkpoint=checkpoint).run_on().save().leave("Exited").job()
        assert (job.failures, job.image.work_seconds) == (1, 100)


@pytest.mark.parametrize(("saved_ago", "lost"), [(0, 0), (30, 30), (500, 100)])
def test_a_program_that_saves_itself_loses_what_it_did_after_that(saved_ago, lost):
    cluster = Nodes(checkpoint=SIGNAL).run_on()
    job = cluster.leave(taken_at=cluster.now - saved_ago, endedAt=timestamp(cluster.now)).job()
    assert (job.lost_work_seconds, job.image.work_seconds) == (lost, 100 - lost)


class TestAsForAJob:
    def test_the_deadline_fails_the_job_and_ends_its_pod_unsaved(self):
        cluster = Nodes(activeDeadlineSeconds=101).run_on().settle()
        assert cluster.job().phase == "Running"
        assert gist(cluster.wait(1).settle().job(), "Failed") == (True, "DeadlineExceeded")
        assert "deletionTimestamp" in cluster.get("pods/sweep-1")["metadata"]
        assert (cluster.order("sweep-1").unwanted, cluster.order("sweep-1").superseded) == (True, False)

    def test_it_starts_again_when_suspend_is_lifted(self):
        cluster = resumed(suspended(activeDeadlineSeconds=150).wait(3600).settle()).run_on(seconds=149)
        assert [cluster.wait(step).settle().job().phase for step in (0, 1)] == ["Running", "Failed"]

    @pytest.mark.parametrize("exit_code", [0, 1])
    def test_a_finished_job_is_deleted_after_its_time_to_live(self, exit_code):
        cluster = Nodes(ttlSecondsAfterFinished=60, backoffLimit=0).run_on(seconds=3600).settle()
        cluster.end_pod("sweep-1", exit_code).says("Exited")
        assert [cluster.wait(step).settle().names("flashjobs") for step in (59, 1)] == [["sweep"], []]
