"""`slackwater simulate sizing` and its benchmark, as a user runs them."""

import csv
import json
import os
import signal
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest

from slackwater.simulate.files import write_trace
from tests.commands.conftest import SLACKWATER
from tests.unit.workloads import CPU, DAY, START, hours, workload

ROOT = Path(__file__).parents[2]
TIME = hours(10 * 24)
WORKLOADS = [
    workload(TIME, cpu=np.random.default_rng(n).lognormal(-1, 0.5, len(TIME)).clip(max=4), name=name)
    for n, name in enumerate(["a", "b", "日本"])
]


@pytest.fixture
def trace(tmp_path):
    write_trace(tmp_path / "trace.csv", WORKLOADS)
    return tmp_path / "trace.csv"


def rows_of(path):
    return list(csv.DictReader(path.read_text(encoding="utf-8").splitlines()))


def benchmark(*arguments):
    command = [sys.executable, "-m", "benchmarks", *arguments]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=300)


def test_with_no_trace_it_says_that_it_made_one_up(slackwater, open_page, tmp_path):
    ended = slackwater("simulate", "sizing", "--json", "--html", "page.html")
    assert "generated example" in ended.stderr
    assert "generated example" in open_page(tmp_path / "page.html").locator("header").text_content()
    assert json.loads(ended.stdout)["trace"]["generated"] is True


def test_the_decisions_that_it_writes_earn_the_scores_that_it_prints(slackwater, trace, tmp_path):
    printed = slackwater("simulate", "sizing", trace, "--json", "--decisions", "out.csv").stdout
    rows = rows_of(tmp_path / "out.csv")
    requests, usage = [], []
    for subject in WORKLOADS:
        own = {float(r["timestamp"]): float(r["cpu_request"]) for r in rows if r["workload"] == subject.name}
        for time, used in zip(subject.time, subject.usage[CPU], strict=True):
            if time > START + 7 * DAY:
                requests.append(own[max(decided for decided in own if decided < time)])
                usage.append(used)
    scores = json.loads(printed)["scores"]["cpu"]["slackwater"]
    assert scores["reserved"] == pytest.approx(np.mean(requests) / 4)
    assert scores["shortfall_rate"] == pytest.approx(np.greater(usage, requests).mean())


def test_the_strategy_and_the_warmup_reach_the_decisions(slackwater, trace):
    def reserved(*flags):
        printed = slackwater("simulate", "sizing", trace, "--json", *flags).stdout
        return json.loads(printed)["scores"]["cpu"]["slackwater"]["reserved"]

    assert reserved("--strategy", "AGGRESSIVE") < reserved("--strategy", "conservative") < 1
    assert reserved("--warmup", "30d") == 1


def test_a_short_trace_gets_its_decisions(slackwater, tmp_path):
    write_trace(tmp_path / "short.csv", [workload(hours(72))])
    ended = slackwater("simulate", "sizing", "short.csv", "--decisions", "out.csv")
    assert "There are no scores" in ended.stdout
    assert float(rows_of(tmp_path / "out.csv")[-1]["cpu_request"]) < 4


def test_skipped_rows_are_reported(slackwater, trace):
    trace.write_bytes(trace.read_bytes() + trace.read_bytes().splitlines(keepends=True)[-1] * 2)
    ended = slackwater("simulate", "sizing", trace, "--json")
    assert "Skipped 2 rows" in ended.stderr
    assert sum(json.loads(ended.stdout)["trace"]["skipped_rows"].values()) == 2


def test_a_terminal_that_lacks_a_names_characters_gets_escapes(slackwater, trace):
    ended = slackwater("simulate", "sizing", trace, env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert r"\u65e5\u672c" in ended.stdout


def test_a_closed_pipe_ends_it_quietly_and_the_page_is_still_written(trace, tmp_path):
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer) as pipe:
        command = [SLACKWATER, "simulate", "sizing", trace, "--html", "page.html"]
        ended = subprocess.run(command, cwd=tmp_path, stdout=pipe, stderr=subprocess.PIPE, timeout=300)
    assert (ended.returncode, ended.stderr) == (141, b"slackwater: wrote page.html\n")
    assert (tmp_path / "page.html").read_text(encoding="utf-8").endswith("</html>\n")


def test_an_interrupt_ends_it_quietly_and_keeps_an_earlier_result(tmp_path):
    (tmp_path / "out.csv").write_text("earlier")
    with subprocess.Popen(
        [SLACKWATER, "simulate", "sizing", "--decisions", "out.csv"],
        cwd=tmp_path,
        stderr=subprocess.PIPE,
        # A shell's background jobs ignore the signal, and so would their children.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        assert b"generated example" in process.stderr.readline()
        process.send_signal(signal.SIGINT)
        assert b"Traceback" not in process.stderr.read()
    assert process.returncode == 130
    assert [file.read_text() for file in tmp_path.iterdir()] == ["earlier"]


@pytest.mark.parametrize(
    ("arguments", "unwanted"),
    [
        (["--help"], {"numpy", "jinja2", "aiohttp"}),
        (["agent", "--node", "a"], {"numpy", "slackwater.simulate"}),
    ],
    ids=["help", "agent"],
)
def test_heavy_modules_load_only_where_they_are_needed(arguments, unwanted):
    environment = {"PYTHONPROFILEIMPORTTIME": "1"}
    ended = subprocess.run(
        [SLACKWATER, *arguments], env=environment, capture_output=True, text=True, timeout=60
    )
    imported = {line.rpartition("|")[2].strip() for line in ended.stderr.splitlines()}
    assert "slackwater.cli.main" in imported
    assert imported & unwanted == set()


def test_the_wheel_carries_the_page(tmp_path):
    command = [sys.executable, "-m", "hatchling", "build", "--target", "wheel", "--directory", tmp_path]
    subprocess.run(command, cwd=ROOT, check=True, capture_output=True, timeout=120)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        assert {f"slackwater/simulate/render/page.{kind}" for kind in ("css", "html.jinja")} <= set(
            wheel.namelist()
        )


def test_the_benchmark_ends_with_the_commands_own_scores_as_json(slackwater, trace):
    ended = benchmark("sizing", trace)
    assert ended.returncode == 0, ended.stderr
    figures = json.loads(ended.stdout.splitlines()[-1])
    report = json.loads(slackwater("simulate", "sizing", trace, "--json").stdout)
    assert all(isinstance(value, int | float) for value in figures.values())
    assert figures["targets_missed"] == ended.stdout.count("MISSED")
    for prefix in ("", "late_"):
        scores = report[f"{prefix}scores"]["cpu"]
        assert figures[f"{prefix}cpu_reserved_ratio"] == scores["slackwater"]["ratio_to_vpa"]
        assert figures[f"{prefix}vpa_cpu_shortfall_volume"] == scores["vpa"]["shortfall_volume"]


@pytest.mark.parametrize("name", ["", "speed"])
def test_an_unknown_benchmark_gets_the_list(name):
    ended = benchmark(name)
    assert ended.returncode == 2
    assert "\n  sizing  " in ended.stderr
