"""What the agent reads from and keeps on its node's disk."""

import orjson
import pytest
from pydantic import TypeAdapter

from slackwater.agent.gpu.assignments import assigned_cards
from slackwater.agent.journal import Journal
from slackwater.agent.state import StateFile
from slackwater.api.ledger import RunState

DAMAGED = [b"", b"\0\0\0", b"{", b"null", b"[]", b'"text"', b"{}"]


def state_file(path) -> StateFile:
    return StateFile(path, TypeAdapter(dict[str, int]))


@pytest.mark.parametrize(
    "content",
    [*DAMAGED, b'{"formatVersion": 2, "entries": {"a": 1}}', b'{"formatVersion": 1, "entries": {"a": "x"}}'],
)
def test_a_damaged_state_file_is_an_empty_one_and_can_be_saved_over(tmp_path, content):
    path = tmp_path / "state.json"
    path.write_bytes(content)
    assert state_file(path).load() == {}
    state_file(path).save({"a": 1})
    assert state_file(path).load() == {"a": 1}


def test_a_save_that_fails_leaves_the_last_state_whole(tmp_path):
    file = state_file(tmp_path / "state.json")
    assert file.load() == {}
    file.save({"a": 1})
    (tmp_path / "state.new").mkdir()
    file.save({"a": 2})
    assert file.load() == {"a": 1}


def test_the_next_agent_finds_the_step_that_was_begun_and_knows_that_nothing_is_moving(tmp_path):
    Journal(tmp_path / "journal.json", lambda: None).write(
        "pod", RunState.STOPPING, gpu_parked=5, gpu_moving=True
    )
    report = Journal(tmp_path / "journal.json", lambda: None).get("pod")
    assert (report.state, report.gpu_parked, report.gpu_moving) == ("Stopping", 5, False)


def cards_in(directory, content: bytes):
    (directory / "kubelet_internal_checkpoint").write_bytes(content)
    return assigned_cards(directory)


def test_only_whole_nvidia_cards_count_as_assigned(tmp_path):
    entries = [
        {"PodUID": pod, "ContainerName": "main", "ResourceName": resource, "DeviceIDs": devices}
        for pod, resource, devices in [
            ("whole", "nvidia.com/gpu", {"0": ["GPU-a"], "1": ["GPU-b"]}),
            ("shared", "nvidia.com/gpu", {"0": ["GPU-c::1", "MIG-d"]}),
            ("whole", "example.com/nic", {"0": ["GPU-e"]}),
        ]
    ]
    found = cards_in(tmp_path, orjson.dumps({"Data": {"PodDeviceEntries": entries}}))
    assert found == {("whole", "main"): ["GPU-a", "GPU-b"], ("shared", "main"): []}


@pytest.mark.parametrize(
    "content", [*DAMAGED, b'{"Data": {"PodDeviceEntries": null}}', b'{"Data": {"PodDeviceEntries": [1]}}']
)
def test_a_damaged_record_of_devices_assigns_no_card(tmp_path, content):
    assert assigned_cards(tmp_path) == cards_in(tmp_path, content) == {}
