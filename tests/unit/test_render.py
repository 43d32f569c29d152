"""Reports as text and as JSON, and the geometry of their plots."""

import json
import math
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from slackwater.simulate.render import charts
from slackwater.simulate.render.figures import number, percent, span
from slackwater.simulate.render.text import as_json, as_text
from slackwater.simulate.report import BarPlot, Report, Table, TimePlot
from tests.unit.workloads import DAY, HOUR, START


def table_lines(*names):
    table = Table("Title", ["Name", "Cores"], [[name, "1.5"] for name in names])
    return as_text(Report("", [], [table], [], {})).split("\n")[3:-1]


@pytest.mark.parametrize(
    ("shown", "expected"),
    [
        (number(0), "0"),
        (number(0.99996), "1.00"),
        (number(12345.6), "12,346"),
        (number(-0.012345), "-0.0123"),
        (number(1e-9), "1.00e-09"),
        (number(None), "-"),
        (number(math.nan), "-"),
        (percent(0.000449), "0.0449%"),
        (span(DAY), "1 day"),
        (span(1.5 * HOUR), "1.5 hours"),
        (span(0), "0 seconds"),
    ],
)
def test_figures_for_people(shown, expected):
    assert shown == expected


def test_names_go_left_and_figures_right_whatever_their_script():
    assert table_lines("web", "日本語", "cafe\u0301") == [
        "web       1.5",
        "日本語    1.5",
        "cafe\u0301      1.5",
    ]


def test_a_name_cannot_move_the_cursor_or_reorder_the_line():
    assert table_lines("a\x1b[2J\n\u202e\x9bb") == [r"a\x1b[2J\n\u202e\x9bb    1.5"]


@pytest.mark.parametrize("filler", ["x", "語"])
def test_a_long_name_keeps_both_ends(filler):
    (line,) = table_lines(f"shop/{filler * 5000}-7")
    assert re.fullmatch(rf"shop/{filler}+\.\.\.{filler}+-7 +1\.5", line)
    assert len(line) < 80


@given(st.text(st.characters(categories=["Cc", "Cf", "Cs", "Zl", "Zp", "Ll"])))
def test_no_text_of_a_report_reaches_the_terminal_as_a_control_character(text):
    shown = as_text(Report(text, [text], [Table(text, [text], [[text]], note=text)], [text], {}))
    assert shown.replace("\n", "").isprintable()


def test_json_takes_numpy_numbers_and_has_no_nan():
    report = Report("", [], [], [], {"share": np.float64(0.1), "count": np.int64(3), "unknown": math.nan})
    assert json.loads(as_json(report)) == {"share": 0.1, "count": 3, "unknown": None}


def test_thinning_keeps_a_single_peak_a_single_dip_and_a_gap():
    values = np.random.default_rng(0).uniform(1, 2, 200_000)
    values[[12_345, 54_321, 99_999]] = 9, 0, np.nan
    kept = charts.thinned(np.linspace(0, 1, len(values)), values)
    assert {0, 12_345, 54_321, 99_999, 199_999} <= set(kept)
    assert len(kept) < 1100


def test_a_line_is_scaled_to_round_levels_and_broken_at_a_gap():
    drawn = charts.lines(TimePlot("", "", [0, 1, 2, 3, 4], {"use": [0, 4.5, math.nan, 5, 5]}))
    assert [(tick.place, tick.label) for tick in drawn.value_ticks] == [
        (100 - 20 * n, str(n)) for n in range(6)
    ]
    assert drawn.paths == {"use": "M0 2000h0L500 200M1500 0h0H2000"}


@pytest.mark.parametrize(
    ("length", "labels"),
    [
        (6 * HOUR, ["15 Nov", "02:00", "04:00"]),
        (4 * DAY, ["15 Nov", "16 Nov", "17 Nov", "18 Nov"]),
        (900 * DAY, ["Mar 2024", "Oct 2024", "Apr 2025", "Nov 2025"]),
    ],
)
def test_time_is_marked_at_round_moments(length, labels):
    drawn = charts.lines(TimePlot("", "", [START, START + length], {"use": [1, 1]}))
    assert [tick.label for tick in drawn.time_ticks] == labels


@given(st.floats(0, 1e15), st.floats(0, 1e15), st.floats(-1e18, 1e18), st.floats(-1e18, 1e18))
def test_a_line_stays_inside_its_axes(start, length, one, other):
    drawn = charts.lines(TimePlot("", "", [start, start + length], {"use": [one, other]}))
    assert all(0 <= int(n) <= charts.GRID for n in re.findall(r"-?\d+", drawn.paths["use"]))
    assert 2 <= len(drawn.value_ticks) <= 7


def test_a_plot_with_no_values_is_not_drawn():
    assert charts.lines(TimePlot("", "", [], {"use": []})) is None
    assert charts.lines(TimePlot("", "", [1], {"use": [math.nan]})) is None


def test_bars_share_one_scale():
    drawn = charts.bars(BarPlot("", "", ["CPU", "Memory"], {"a": [1, 4], "b": [0, math.nan]}))
    assert [(heading, [(bar.length, bar.label) for bar in bars]) for heading, bars in drawn] == [
        ("CPU", [(25, "1.00"), (0, "0")]),
        ("Memory", [(100, "4.00"), (0, "-")]),
    ]
