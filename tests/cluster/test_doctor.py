"""Every agent tries its GPU driver by itself, and `slackwater doctor` shows the result."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from slackwater.api.gpu_trial import Check
from tests.harness.waiting import eventually


@pytest.mark.local
def test_the_doctor_shows_each_gpu_nodes_pass_and_the_webhook(cluster):
    def doctor(*flags):
        command = [
            Path(sys.executable).with_name("slackwater"),
            "doctor",
            f"--kubeconfig={cluster.kubeconfig}",
        ]
        ended = subprocess.run([*command, *flags], capture_output=True, text=True, timeout=60)
        print(ended.stdout, ended.stderr)
        return ended.returncode == 0 and ended.stdout

    found = json.loads(eventually(lambda: doctor("--gpu", "-o", "json"), "every GPU node has passed"))
    assert found["webhook"]["state"] == "Installed"
    for node in found["nodes"]:
        assert [(check["name"], check["passed"]) for check in node["gpu"]["checks"]] == [
            (c, True) for c in Check
        ]
    table = eventually(doctor, "every node can restore")
    assert all(name in table for name in cluster.nodes)
