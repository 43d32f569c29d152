"""What `simulate sizing` makes of small and odd traces."""

import json

import numpy as np
import pytest

from slackwater.api.policy import Strategy
from slackwater.api.quantities import GIB
from slackwater.simulate.example import example_trace
from slackwater.simulate.render.page import as_html
from slackwater.simulate.render.text import as_text
from slackwater.simulate.sizing.compare import compare
from slackwater.simulate.sizing.report import sizing_report
from slackwater.simulate.sizing.timeline import USED, Timeline
from slackwater.simulate.trace import Trace
from tests.unit.workloads import CPU, DAY, HOUR, START, hours, workload

NINE_DAYS = hours(9 * 24)
pytestmark = pytest.mark.filterwarnings("error")


def report_of(*workloads):
    return sizing_report(compare(Trace(workloads, {}), Strategy.BALANCED, DAY), [], {})


@pytest.mark.parametrize(
    "workloads",
    [
        pytest.param([workload([START])], id="one row"),
        pytest.param([workload([0], name="a"), workload([START], name="b")], id="one row each"),
        pytest.param([workload(NINE_DAYS, cpu_request=0, memory_request=0)], id="no requests"),
        pytest.param([workload(NINE_DAYS, cpu=0, memory=0)], id="no use"),
        pytest.param([workload(NINE_DAYS, 0, 0, 0, 0)], id="nothing at all"),
        pytest.param([workload(NINE_DAYS, 1e15, 1e18, 1e15, 1e18)], id="huge"),
        pytest.param([workload([0, 0.001, 0.002, START])], id="a silence of decades"),
    ],
)
def test_an_odd_trace_gives_a_report_with_no_nan(workloads):
    report = report_of(*workloads)
    assert len(json.loads(json.dumps(report.data, allow_nan=False))["workloads"]) == len(workloads)
    shown = as_text(report) + as_html(report).partition("<body>")[2]
    assert "nan" not in shown
    assert "inf" not in shown


def test_a_short_trace_has_the_reason_in_place_of_scores():
    report = report_of(workload(hours(7 * 24 + 1)))
    assert (report.data["scores"], report.data["late_scores"]) == (None, None)
    assert report.data["unscored_reason"] == "The trace covers 7 days, and scoring begins after 7 days."
    assert report.data["unscored_reason"] in report.summary[-1]


def test_a_workload_that_ends_early_is_listed_and_leaves_the_scores_alone():
    lasting = workload(NINE_DAYS, name="lasting")
    data = report_of(workload(hours(30), name="early"), lasting).data
    assert {w["name"]: w["scores"] for w in data["workloads"]} == {"early": None, "lasting": data["scores"]}
    assert data["scores"] == report_of(lasting).data["scores"]
    assert sum(data["kinds"].values()) == 2


def test_a_lasting_rise_costs_more_when_decisions_are_late():
    data = report_of(workload(NINE_DAYS, memory=np.where(NINE_DAYS > START + 8 * DAY, 6 * GIB, GIB))).data
    for sizer in ("slackwater", "vpa"):
        on_time, late = (data[key]["memory"][sizer] for key in ("scores", "late_scores"))
        assert 0 < on_time["shortfall_rate"] < late["shortfall_rate"]
        assert late["ratio_to_vpa"] == late["reserved"] / data["late_scores"]["memory"]["vpa"]["reserved"]


def test_the_worst_workload_is_plotted_however_small():
    jump = np.where(NINE_DAYS[-9] == NINE_DAYS, 1, 0.01)
    large = [workload(NINE_DAYS, cpu=2, name=f"large-{n}") for n in range(2)]
    report = report_of(*large, workload(NINE_DAYS, cpu=jump, cpu_request=1, name="small"))
    assert "CPU of small" in [section.title for section in report.sections]


def test_totals_over_time_count_a_workload_only_while_it_runs():
    timeline = Timeline(START, START + 8 * HOUR, HOUR)
    timeline.add(workload(START + 900 * np.arange(33), cpu=1), {})
    timeline.add(workload(START + HOUR * np.array([0.5, 1.5, 6, 7]), cpu=2), {})
    assert timeline.totals[CPU][USED] == pytest.approx([2, 3, 2, 1, 1, 1, 3, 3])


def test_the_example_is_the_same_each_time_and_keeps_a_traces_promises():
    workloads, again = example_trace().workloads, example_trace().workloads
    assert [w.name for w in workloads] == sorted({w.name for w in workloads})
    assert any(w.run_started is not None for w in workloads)
    for one, other in zip(workloads, again, strict=True):
        assert np.array_equal(one.usage[CPU], other.usage[CPU])
        assert (np.diff(one.time) > 0).all()
        assert one.run_started is None or (one.run_started <= one.time).all()
        for values in (*one.usage.values(), *one.request.values()):
            assert values.shape == one.time.shape
            assert (np.isfinite(values) & (values >= 0)).all()
