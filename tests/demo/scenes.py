"""Each scene says only what it has just read from the cluster, and raises if that is wrong."""

import textwrap

from slackwater.api.quantities import GIB, MIB, describe_amount
from tests.harness import objects
from tests.harness.objects import CPU, MEMORY
from tests.harness.space import assert_same_process
from tests.harness.waiting import eventually


def say(text):
    print(textwrap.fill(text, 110, initial_indent="  ", subsequent_indent="  "), flush=True)


def show(space, *arguments):
    print(
        f"\n    $ kubectl {' '.join(arguments)}\n{textwrap.indent(space.kubectl(*arguments), '    ')}",
        flush=True,
    )


def expect(holds, what):
    if not holds:
        raise AssertionError(f"expected that {what}")


def size(amount):
    return describe_amount("memory", amount)


def requests(space, pod):
    return f"{space.request(pod)}m of CPU and {size(space.request(pod, 'memory'))} of memory"


def resize(space, node):
    """Resize. An idle pod's requests shrink in place, and come back."""
    space.start(objects.owner("web", node, cpu="1500m", memory="2Gi"))
    container = space.container_status("web")["containerID"]
    say(f"Pod web is idle on {node}, and requests {requests(space, 'web')}.")
    space.create(objects.idle_pod("batch", node, cpu="600m"))
    say(f"Pod batch is Pending: {space.await_unschedulable('batch').partition('. ')[0]}.")

    space.create(objects.policy(app="web", resize=objects.resizing(mode="Recommend")))
    advice = space.await_decision("web", "resizeReason", "Recommended")
    expect(space.request("web") == 1500, "Recommend changes nothing")
    say(f"A policy in Recommend mode sees a peak of {advice['peak']} and advises {advice['recommended']}.")
    say(f"It only reports: web still requests {requests(space, 'web')}.")

    space.patch("ReclamationPolicy", "policy", resize={"mode": "InPlace"})
    space.await_request("web", lambda cpu: cpu < 500)
    space.await_request("web", lambda memory: memory < GIB, "memory")
    say(f"With mode InPlace, web requests {requests(space, 'web')}.")
    space.await_phase("Pod", "batch", "Running")
    say(f"Pod batch now runs on {space.get('Pod', 'batch')['spec']['nodeName']}.")
    show(space, "get", "reclamationpolicies")

    space.delete("Pod", "batch")
    space.set_load("web", cpu=1, memory=500)
    space.await_request("web", lambda cpu: cpu > 600)
    space.await_request("web", lambda memory: memory > 500 * MIB, "memory")
    say(f"Load rises to {space.cpu_use('web')}m, and the requests grow back to {requests(space, 'web')}.")

    space.delete("ReclamationPolicy", "policy")
    space.await_request("web", lambda cpu: cpu == 1500)
    space.await_request("web", lambda memory: memory == 2 * GIB, "memory")
    status = space.container_status("web")
    expect(status["containerID"] == container, "the container was never replaced")
    say(f"The policy is deleted: {requests(space, 'web')} again, after {status['restartCount']} restarts.")


def start_lender(space, node, name):
    space.start(objects.owner(name, node, cpu="600m", memory="1Gi"))
    space.create(objects.policy(name, app=name, lend=objects.lending()))
    space.await_decision(name, "lendReason", "Lending", policy=name)
    eventually(lambda: space.api.published(node, CPU) >= 450, "the slack is on the Node")
    cpu, memory = (space.api.published(node, resource) for resource in (CPU, MEMORY))
    offer = f"{cpu} millicores of {CPU} and {size(memory)} of {MEMORY}"
    say(f"Pod {name} requests {requests(space, name)}, and lends. Node {node} offers {offer}.")


def lend(space, node):
    """Lend. A plain pod runs on an owner's slack, until the owner wants it."""
    start_lender(space, node, "owner")
    space.start(objects.borrower("borrower", None, 300, "128Mi", objects.SPIN))
    placed = space.get("Pod", "borrower")["spec"]
    expect(placed["nodeName"] == node, "the borrower is beside its lender")
    held = space.cpu_use("borrower")
    expect(held < 360, "the borrower is held to its 300m")
    say(f"{placed['schedulerName']} puts a pod that borrows 300m on {node}. It spins, and gets {held}m.")

    space.set_load("owner", cpu=1)
    throttled = "slackwater_agent_throttled_borrowers"
    eventually(lambda: space.api.metric("agent", throttled, node), "the borrower is throttled")
    # Read from outside: a command inside a throttled pod would crawl.
    uid = space.get("Pod", "borrower")["metadata"]["uid"]
    roots = " ".join(
        f"/sys/fs/cgroup/{file.format(f'kubepods/besteffort/pod{uid}')}"
        for file in ("cpu/{}/cpu.cfs_quota_us", "{}/cpu.max")
    )

    def quota():
        return int(space.api.cluster.on_node(node, "sh", "-c", f"cat {roots}", check=False).split()[0]) // 100

    lowered = eventually(lambda: (now := quota()) < 150 and now, "the borrower's quota is lowered")
    say(f"The owner grows to {space.cpu_use('owner')}m. The borrower is throttled to {lowered}m.")
    eventually(lambda: "borrower" not in space.pods(), "the borrower is evicted")
    why = eventually(lambda: space.events("borrower")["OwnerNeedsCPU"], "the eviction has its reason")
    say(f"The owner stays busy, so the borrower has to go: {why}")


def tell_resumed(space, before):
    pod, after = space.await_steps("job")
    assert_same_process(before, after)
    first = after[0]
    say(
        f"It resumes in pod {pod} as process {first['identity']}, at step {first['step']}: memory and open "
        f"file intact, its threads counting on from {first['turns']}."
    )
    return after


def flash_job(space, node):
    """Flash job. An unmodified program is checkpointed, and goes on in a new pod."""
    start_lender(space, node, "owner")
    space.create(objects.flash_job("job", None, cpu="300m", memory="512Mi"))
    pod, lines = space.await_steps("job")
    say(f"The job runs on it in pod {pod}, as process {lines[-1]['identity']}, at step {lines[-1]['step']}.")

    saved = space.suspend("job")
    say(f"With suspend: true it is checkpointed at {saved['lastCheckpointTime']}, and its pod is deleted.")
    space.patch("FlashJob", "job", suspend=False)
    lines = tell_resumed(space, lines)

    space.set_load("owner", memory=600)
    why = space.await_reason("FlashJob", "job", "Suspended", "OwnerNeedsMemory")
    eventually(lambda: not space.job_pods("job"), "the job's pod is deleted")
    say(f"The owner grows, and the job is checkpointed again. {why['message']}")
    space.await_reason("FlashJob", "job", "Running", "WaitingForCapacity")
    show(space, "get", "flashjobs")
    start_lender(space, node, "second-owner")
    tell_resumed(space, lines)

    space.finish("job")
    status = space.await_phase("FlashJob", "job", "Succeeded")
    expect(
        (status["exitCode"], status["restores"], status["lostWorkSeconds"]) == (0, 2, 0), "no work was lost"
    )
    expect(space.log(status["podName"]).endswith("finished\n"), "the last pod keeps its log")
    say("It exits with {exitCode}, after {restores} restores and {lostWorkSeconds} s lost.".format(**status))
    show(space, "logs", status["podName"], "--tail=2")


def gpu(space, node):
    """GPU take-back, on an emulated card. A borrower leaves the card, and comes back with its data."""

    def card():
        uuid = space.run_in("owner", "echo $NVIDIA_VISIBLE_DEVICES").strip()
        return f"{space.card_use('owner', uuid) / GIB:.1f} GiB in use"

    space.create(objects.policy(app="owner", lend=objects.lending("gpuMemory", relendAfter="5s")))
    space.start(objects.owner("owner", node, cpu="300m", memory="256Mi", gpus=1))
    space.hold_gpu_memory("owner", 10)
    space.await_reason("ReclamationPolicy", "policy", "LendingGPU", "Lending")
    say(f"The owner was given the guard when it was created. Its card: {card()}.")
    say(f"The policy offers {space.policy_status()['offered']['gpuMemory']}.")
    space.create(objects.gpu_job("job", None, gib=6))
    pod, before = space.await_steps("job")
    say(f"A flash job borrows {space.get('FlashJob', 'job')['spec']['gpu']['memory']}. The card: {card()}.")

    space.hold_gpu_memory("owner", 78)
    space.await_phase("FlashJob", "job", "Suspended")
    why = space.await_reason("FlashJob", "job", "Suspended", "OwnerNeedsGPUMemory")
    parked = space.steps(pod)
    say(
        f"The owner surges. {why['message']} "
        f"The job is suspended at step {parked[-1]['step']}. The card: {card()}."
    )

    space.hold_gpu_memory("owner", 10)
    _, lines = space.await_steps("job", after=parked[-1]["step"])
    assert_same_process(before, lines[len(parked) :])
    restarts = space.container_status("owner")["restartCount"]
    expect(restarts == 0, "none of the owner's allocations failed")
    say(
        f"The surge passes, and the job goes on to step {lines[-1]['step']} with its GPU data intact. "
        f"The card: {card()}."
    )
    show(space, "get", "flashjobs")
