"""Whatever happens to a job, its nodes and the operator: it runs once, and its work is accounted for."""

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from slackwater.api.ledger import HEARTBEAT_SECONDS
from tests.unit import builders as a
from tests.unit.builders import NODE, timestamp
from tests.unit.two_nodes import OTHER, S3, Nodes

nodes = st.sampled_from([NODE, OTHER])
is_running = precondition(lambda self: self.process is not None)


class Lifecycle(RuleBasedStateMachine):
    """The truth is kept here: where the process lives, how much it has worked, and what each image holds."""

    @initialize(has_store=st.booleans())
    def submit(self, has_store):
        config = [a.config(checkpoints=S3)] if has_store else []
        self.cluster = Nodes(*config, checkpoint={"interval": "1m"}).settle()
        self.process = None
        self.worked = self.progress = self.deaths = 0
        self.progress_in = {}
        self.schedule(NODE)

    def schedule(self, node):
        cluster, job = self.cluster, self.cluster.job()
        if not job.run or job.pod_name not in cluster.names("pods") or node in cluster.down:
            return
        if cluster.get(f"pods/{job.pod_name}")["spec"].get("nodeName") or node not in (
            job.run.nodes or [node]
        ):
            return
        assert self.process is None, "the job runs twice"
        cluster.start_pod(job.pod_name, node).settle().carry_out(node)
        image = cluster.order(job.pod_name, node).restore_from
        if image and image not in cluster.held_by(node):
            cluster.leave("Stopped", reason="WaitingForCheckpoint")
            return
        cluster.says("Running", **({"restoredAt": timestamp(cluster.now), "resumes": 1} if image else {}))
        self.process, self.progress = node, self.progress_in[image] if image else 0
        self.time_passes(7)

    @rule(node=nodes, seconds=st.sampled_from([3, 45]))
    def the_scheduler_and_the_kubelets_work(self, node, seconds):
        self.time_passes(seconds)
        for name in self.cluster.names("pods"):
            pod = self.cluster.get(f"pods/{name}")
            if "deletionTimestamp" in pod["metadata"] and name != self.cluster.job().pod_name:
                self.cluster.delete(f"pods/{name}").settle()
        self.schedule(node)

    def time_passes(self, seconds):
        if self.process:
            self.worked, self.progress = self.worked + seconds, self.progress + seconds
        self.cluster.wait(seconds).settle()

    @is_running
    @rule()
    def a_periodic_checkpoint(self):
        self.time_passes(5)
        self.progress_in[f"{self.cluster.job().run.pod_uid}-{int(self.cluster.now)}"] = self.progress
        self.cluster.save()

    @is_running
    @rule(pod_goes_first=st.booleans())
    def a_take_back_or_a_drain(self, pod_goes_first):
        job, self.process = self.cluster.job(), None
        self.progress_in[job.run.pod_uid] = self.progress
        if pod_goes_first:
            self.cluster.delete(f"pods/{job.pod_name}").settle().save("Checkpointed")
        else:
            self.cluster.leave()

    @is_running
    @rule()
    def a_checkpoint_fails(self):
        self.time_passes(1)
        self.process = None
        self.cluster.leave("Stopped", reason="CheckpointFailed")

    @precondition(lambda self: self.process is None and self.cluster.job().restoring)
    @rule(node=nodes)
    def a_restore_fails(self, node):
        job = self.cluster.job()
        if node in job.run.nodes and node not in self.cluster.down:
            self.cluster.start_pod(job.pod_name, node).settle().leave("Stopped", reason="RestoreFailed")

    @rule()
    def images_are_copied_and_collected(self):
        self.cluster.carry_out()

    @rule()
    def the_operator_restarts(self):
        self.cluster.restart_operator()
        self.cluster.settle()

    @rule(node=nodes, is_fenced=st.booleans())
    def a_node_is_cut_off_or_dies(self, node, is_fenced):
        if node in self.cluster.down:
            self.cluster.recover(node).settle()
        elif is_fenced:
            self.time_passes(1)
            self.cluster.fail(node)
            if self.process == node:
                self.process, self.deaths = None, self.deaths + 1
            self.time_passes(100)
            self.cluster.fence(node)
        else:
            pods = self.cluster.job().pods
            self.cluster.fail(node)
            self.time_passes(100)
            assert not self.process or self.cluster.job().pods == pods
            self.cluster.recover(node).wait(0).settle()

    @invariant()
    def every_second_is_saved_running_or_reported_lost(self):
        job = self.cluster.job()
        kept = self.progress if self.process else job.image.work_seconds if job.image else 0
        assert 0 <= kept + job.lost_work_seconds - self.worked <= self.deaths * HEARTBEAT_SECONDS
        assert (job.failures, job.phase == "Failed") == (0, False)

    @invariant()
    def an_image_holds_the_work_that_the_status_says_and_is_somewhere(self):
        job = self.cluster.job()
        for image in filter(None, (job.image, job.earlier_image)):
            assert image.work_seconds == self.progress_in[image.id]
            assert image.stored_in or any(image.id in self.cluster.held_by(node) for node in (NODE, OTHER))


TestLifecycle = Lifecycle.TestCase
TestLifecycle.settings = settings(max_examples=settings().max_examples // 2, stateful_step_count=20)
