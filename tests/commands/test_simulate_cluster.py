"""`slackwater simulate cluster`, run as a user runs it."""

import json
import subprocess
import sys
from pathlib import Path

import pytest


def simulate(*arguments) -> subprocess.CompletedProcess:
    command = [Path(sys.executable).with_name("slackwater"), "simulate", "cluster", *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)


@pytest.fixture
def trace(tmp_path) -> Path:
    """Two days of four owners that ask for 2 CPUs and 4 GiB, idle, and use it all in the last two hours."""
    rows = [
        f"{1_700_000_000 + age},app-{n},2,{2 if age > 46 * 3600 else 0.1},{4 << 30},{200 << 20}\n"
        for age in range(0, 48 * 3600 + 1, 300)
        for n in range(4)
    ]
    path = tmp_path / "trace.csv"
    path.write_text("timestamp,workload,cpu_request,cpu_usage,memory_request,memory_usage\n" + "".join(rows))
    return path


def test_resizing_makes_room_for_jobs_and_checkpoints_save_them_when_the_owners_come_back(trace, tmp_path):
    page = tmp_path / "page.html"
    done = simulate(trace, "--json", "--html", page)
    assert done.returncode == 0, done.stderr
    result = json.loads(done.stdout)
    assert (result["cluster"]["nodes"], result["cluster"]["node"]) == (1, {"cpu": 8, "memory": 16 << 30})
    rows = {(row["requests"], row["checkpointing"]): row for row in result["scenarios"]}
    assert len(rows) == 8
    static, plain, saving = rows["Static", False], rows["Aggressive", False], rows["Aggressive", True]
    assert static["cpu"]["utilisation"] == pytest.approx((22 * 0.05 + 2) / 24)
    assert static["evictions"] == static["finished_jobs"] == 0
    assert plain["cpu"]["useful_utilisation"] > static["cpu"]["utilisation"]
    assert plain["mean_wait_seconds"] < static["mean_wait_seconds"] == 86400
    assert plain["lost_core_hours"] > saving["lost_core_hours"] == 0 < saving["overhead_core_hours"]
    assert result["summary"][0] in page.read_text()


def test_without_a_trace_it_says_that_it_uses_an_example():
    done = simulate()
    assert done.returncode == 0, done.stderr
    assert "generated example" in done.stderr
    assert "Against static requests, Aggressive resizing takes CPU utilisation from" in done.stdout


def test_a_trace_that_ends_within_the_warm_up_is_no_error(trace, tmp_path):
    done = simulate(trace, "--warmup", "3d", "--json", "--html", tmp_path / "page.html")
    assert done.returncode == 0, done.stderr
    assert "the trace covers 2 days" in json.loads(done.stdout)["reason"]


@pytest.mark.parametrize(
    ("flag", "value", "code", "message"),
    [
        ("--node-cpu", "0", 2, "'0' is not between 1m and 10000"),
        ("--job-memory", "4", 2, "write it as 512Mi or 64Gi"),
        ("--bandwidth", "1GB/s", 2, "'1GB/s' is not a quantity"),
        ("--job-length", "0s", 2, "shorter than 1s"),
        ("--seed", "-1", 2, "not a whole number from 0"),
        ("--job-cpu", "9", 1, "a job is larger than every node"),
    ],
)
def test_a_bad_value_is_refused_with_its_cause(trace, flag, value, code, message):
    done = simulate(trace, f"{flag}={value}")
    assert (done.returncode, done.stdout) == (code, "")
    assert message in done.stderr.splitlines()[-1]
