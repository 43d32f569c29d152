"""The view of one kind, fed by listings, events and answers in any order."""

import itertools

import pytest

from slackwater.kube.store import Store


def body(name="web", version=1, uid=None, namespace="shop"):
    return {
        "metadata": {
            "name": name,
            "namespace": namespace,
            "uid": uid or name,
            "resourceVersion": str(version),
        }
    }


def new_store(on_change=lambda: None) -> Store:
    return Store(lambda each: int(each["metadata"]["resourceVersion"]) + each.get("extra", 0), on_change)


@pytest.mark.parametrize("order", list(itertools.permutations([9, 10, 100])))
def test_the_newest_version_wins(order):
    store = new_store()
    for version in order:
        store.put(body(version=version))
    assert list(store) == [100]


def test_a_name_is_unique_only_in_its_namespace():
    store = new_store()
    store.put(body(version=1))
    store.put(body(version=2, uid="other", namespace="other"))
    assert (store.get("web", "shop"), store.get("web", "other"), store.get("web")) == (1, 2, None)


def test_a_deletion_and_a_successor_of_the_same_name_may_come_in_any_order():
    events = [("put", body(version=1)), ("remove", body(version=2)), ("put", body(version=3, uid="second"))]
    for order in itertools.permutations(events):
        store = new_store()
        for action, each in order:
            getattr(store, action)(each)
        assert list(store) == [3], order


def test_a_late_answer_does_not_revive_what_was_deleted():
    store = new_store()
    store.put(body("seen"))
    store.put(body("unseen"))
    store.remove(body("seen", 3))
    store.keep_only(set(), 5)
    store.put(body("seen", 2))
    store.put(body("unseen", 4))
    assert list(store) == []


def test_a_listing_drops_what_it_lacks_unless_that_is_newer():
    store = new_store()
    for name, version in (("listed", 1), ("gone", 2), ("newer", 9)):
        store.put(body(name, version))
    assert not store.synced
    store.keep_only({"shop/listed"}, 5)
    assert (list(store), store.synced) == ([1, 9], True)


def test_an_object_that_cannot_be_read_is_dropped_and_not_kept_stale():
    store = new_store()
    store.put(body())
    store.put(body(version=2) | {"extra": "text"})
    assert list(store) == []


def test_only_news_wakes_the_loop():
    wakes = []
    store = new_store(lambda: wakes.append(list(store)))
    store.put(body())
    store.put(body())
    store.remove(body())
    assert wakes == [[1], []]
