"""`slackwater simulate gpu-lending`, as a user runs it."""

import csv
import json
import sys

import pytest

from slackwater.api.quantities import GIB
from slackwater.cli.main import main
from slackwater.simulate.gpu.example import example_gpu_trace


def test_the_example_has_a_page_and_its_decisions_earn_its_scores(slackwater, open_page, tmp_path):
    flags = [
        "--card-memory=80Gi",
        "--strategy=aggressive",
        "--json",
        "--html=page.html",
        "--decisions=out.csv",
    ]
    ended = slackwater("simulate", "gpu-lending", *flags)
    page = open_page(tmp_path / "page.html")
    assert "generated example" in ended.stderr
    assert "generated example" in page.locator("header").text_content()
    assert page.locator(".lines path").first.bounding_box()["width"] > 300

    rows = csv.DictReader((tmp_path / "out.csv").read_text().splitlines())
    decided = {(row["workload"], float(row["timestamp"])): int(row["gpu_memory_lent"]) for row in rows}
    lent = idle = take_backs = samples = 0
    for card in example_gpu_trace(80 * GIB).cards:
        loan, was_over = 0, False
        for time, used in zip(card.time, card.used, strict=True):
            if time >= card.time[0] + 3600:
                is_over = bool(used + loan > 80 * GIB)
                lent, idle, samples = lent + loan, idle + 80 * GIB - used, samples + 1
                take_backs, was_over = take_backs + (is_over and not was_over), is_over
            loan = decided.get((card.name, time), loan)
    assert take_backs > 0
    assert json.loads(ended.stdout)["scores"]["aggressive"] == pytest.approx(
        {
            "lent_share": lent / idle,
            "take_backs": take_backs,
            "take_backs_per_gpu_day": take_backs * 1440 / samples,
        }
    )


@pytest.mark.parametrize(
    ("flags", "code", "words"),
    [(["--card-memory=48"], 2, "such as 80Gi"), (["--html", "gpu.csv"], 1, "would replace the trace")],
)
def test_a_slip_is_named_and_costs_no_trace(tmp_path, monkeypatch, capsys, flags, code, words):
    (tmp_path / "gpu.csv").write_text("timestamp,workload,gpu_memory_used\n0,a,1Gi\n")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.argv", ["slackwater", "simulate", "gpu-lending", *flags])
    with pytest.raises(SystemExit, match=str(code)):
        sys.exit(main())
    assert words in capsys.readouterr().err
