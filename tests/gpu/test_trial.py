"""The agent's trial of the driver, on a node with one emulated card."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from slackwater.api.gpu_trial import Check
from tests.gpu.harness import EMULATED_CARDS
from tests.testbed import gpu_driver, gpu_guard

pytestmark = pytest.mark.skipif(os.environ.get("SLACKWATER_GPU") == "real", reason="it sets up its own card")

CARD = EMULATED_CARDS[0]


@pytest.fixture
def node(tmp_path):
    gpu_driver.create_cards(tmp_path / "node", [CARD], seconds_per_gib=0)
    return {"EMULATED_GPU_DIR": str(tmp_path / "node")}


@pytest.fixture
def reports(environment, node, tmp_path):
    """Starts an agent, and gives its report after each attempt."""

    def run(guard=None, **settings):
        settings |= {"directory": str(tmp_path), "guard": guard or str(gpu_guard.build(tmp_path))}
        command = [sys.executable, Path(__file__).with_name("trial_agent.py"), json.dumps(settings)]
        printed = subprocess.check_output(command, env=environment | node, timeout=120)
        return [json.loads(line) for line in printed.splitlines()]

    return run


def assign_card(directory, pod):
    entry = {
        "PodUID": pod,
        "ContainerName": "main",
        "ResourceName": "nvidia.com/gpu",
        "DeviceIDs": {"0": [CARD]},
    }
    (directory / "kubelet_internal_checkpoint").write_text(
        json.dumps({"Data": {"PodDeviceEntries": [entry]}})
    )


def outcomes(report):
    return [(check["name"], check["passed"]) for check in report["checks"]]


def test_a_pass_holds_for_the_next_agent_but_not_for_another_driver(reports, tmp_path):
    assign_card(tmp_path, "a pod that has gone")
    (passed,) = reports()
    assert (passed["state"], passed["card"]) == ("Passed", CARD), passed
    assert outcomes(passed) == [(check, True) for check in Check]
    assert reports(guard="absent.so") == [passed]

    stored = tmp_path / "gpu-trial.json"
    assert Path("/proc/sys/kernel/random/boot_id").read_text().strip() in stored.read_text()
    stored.write_text(stored.read_text().replace(passed["driver"], "570.1"))
    (failed,) = reports(guard="absent.so")
    assert (failed["state"], outcomes(failed)) == ("Failed", [("Context", True), ("Guard", False)])
    assert "absent.so did not load" in failed["message"]


@pytest.mark.exhaustive
def test_a_card_is_used_only_once_its_owner_lends_and_is_steady(reports, spawn_job, node, tmp_path):
    assign_card(tmp_path, "owner")
    (starting,) = reports(pods=["owner"])
    assert starting["state"] == "Waiting"
    assert "lends no GPU memory" in starting["message"]

    owner = spawn_job(**node)
    address = owner.store(b"kept")
    first, second = reports(pods=["owner"], lending=[CARD], attempts=2)
    assert (first["state"], second["state"]) == ("Waiting", "Passed")
    assert owner.read(address, 4) == b"kept"


@pytest.mark.exhaustive
def test_a_driver_that_hangs_fails_the_trial_and_nothing_stays_on_the_card(reports, spawn, node, tmp_path):
    gpu_driver.create_cards(tmp_path / "node", [CARD], seconds_per_gib=100_000)
    (report,) = reports(check_seconds=4)
    assert (report["state"], outcomes(report)[-1]) == ("Failed", ("Checkpoint", False))
    assert "4 s" in report["message"]
    observer = spawn(**node)
    observer.nvmlInit()
    assert observer.users(CARD) == {}
