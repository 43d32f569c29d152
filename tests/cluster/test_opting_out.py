"""Nothing is taken without opting in. Opting out asks every request back, and makes room for it."""

import pytest

from tests.harness import objects
from tests.harness.space import assert_same_process, new_space
from tests.harness.waiting import eventually, throughout


def test_only_selected_pods_are_touched_and_narrowing_gives_back(api, space, node):
    with new_space(api, "other") as other:
        other.start(objects.idle_pod("kept", node, cpu="400m", labels={"tier": "web"}))
        space.start(
            objects.idle_pod("kept", node, cpu="400m", labels={"tier": "web"}),
            objects.idle_pod("dropped", node, cpu="400m", labels={"tier": "web"}),
            objects.idle_pod("unselected", node, cpu="400m"),
        )
        space.create(objects.policy(selector={"matchLabels": {"tier": "web"}}, resize=objects.resizing()))
        for pod in ("kept", "dropped"):
            space.await_request(pod, lambda cpu: cpu < 100)

        space.patch("ReclamationPolicy", "policy", selector={"matchLabels": {"app": "kept"}})

        space.await_request("dropped", lambda cpu: cpu == 400)
        assert space.request("kept") < 100
        assert space.get("Pod", "unselected")["metadata"]["generation"] == 1
        assert other.get("Pod", "kept")["metadata"]["generation"] == 1


def test_paused_takes_nothing_new_and_release_puts_everything_back(api, space, node):
    space.start(objects.idle_pod("early", node, cpu="500m"))
    space.create(objects.policy(resize=objects.resizing(["cpu"]), lend=objects.lending("memory")))
    space.await_request("early", lambda cpu: cpu < 100)
    space.start(objects.pod("borrower", node, objects.container(limits={objects.MEMORY: "100Mi"})))

    with api.configured(mode="Paused"):
        space.start(objects.idle_pod("late", node, cpu="500m"))
        space.await_decision("late", "resizeReason", "Paused")
        assert (space.request("early") < 100, space.request("late")) == (True, 500)
        assert api.published(node, objects.MEMORY) == 100 << 20

        api.patch("ReclamationConfig", "default", {"spec": {"mode": "Release"}})

        space.await_request("early", lambda cpu: cpu == 500)
        eventually(lambda: "borrower" not in space.pods(), "the borrower is evicted")
        eventually(
            lambda: objects.MEMORY not in api.get("Node", node)["status"]["capacity"], "nothing is on offer"
        )
        space.await_reason("ReclamationPolicy", "policy", "Resizing", "Released")

        def taken():
            status = api.get("ReclamationConfig", "default")["status"]
            return status["resizedPods"] + status["borrowers"]

        eventually(lambda: taken() == 0, "the configuration shows that nothing is taken")


def test_a_flash_job_makes_room_for_a_request_that_is_asked_back(space, node):
    space.start(objects.idle_pod("web", node, cpu="1500m"))
    space.create(
        objects.policy(resize=objects.resizing(["cpu"])),
        objects.flash_job("job", node, cpu="1", capacity="Regular"),
    )
    _, before = space.await_steps("job")

    space.delete("ReclamationPolicy", "policy")

    space.await_request("web", lambda cpu: cpu == 1500)
    space.await_reason("FlashJob", "job", "Suspended", "OwnerNeedsRoom")
    space.await_reason("FlashJob", "job", "Running", "WaitingForCapacity")
    space.delete("Pod", "web")
    assert_same_process(before, space.await_steps("job")[1])


def test_a_pod_that_cannot_have_its_request_back_is_reported_until_it_can(api, space, node):
    space.start(objects.idle_pod("web", node, cpu="1500m"))
    space.create(objects.policy(app="web", resize=objects.resizing(["cpu"])))
    space.start(objects.idle_pod("squatter", node, cpu="1"))

    space.patch("ReclamationPolicy", "policy", resize={"mode": "Disabled"})
    assert (
        f"{space.name}/web"
        in space.await_reason("ReclamationPolicy", "policy", "GrowthBlocked", "GrowthBlocked")["message"]
    )
    space.delete("ReclamationPolicy", "policy")

    assert "Deferred" in eventually(lambda: space.events("web")["GrowthBlocked"], "the pod has an event")
    throughout(
        lambda: api.metric("operator", "slackwater_growth_blocked_pods") == 1, "it counts as blocked", 1
    )
    space.delete("Pod", "squatter")
    space.await_request("web", lambda cpu: cpu == 1500)
    eventually(lambda: api.metric("operator", "slackwater_growth_blocked_pods") == 0, "it no longer counts")


@pytest.mark.exhaustive
def test_eviction_is_the_last_resort_of_a_policy_that_allows_it(space, node):
    busy = objects.container("main", objects.program("owner"), {"cpu": "1500m"})
    pod = space.deploy(objects.deployment("web", node, busy))
    space.create(objects.policy(app="web", resize=objects.resizing(["cpu"], whenBlocked="Evict")))
    space.start(objects.idle_pod("squatter", node, cpu="1600m"))

    space.set_load(pod, cpu=1)

    space.await_reason("ReclamationPolicy", "policy", "GrowthBlocked", "GrowthBlocked")
    eventually(lambda: pod not in space.pods(), "the pod is evicted", timeout=90)
    assert "squatter" in space.pods()
