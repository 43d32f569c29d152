"""The replay of GPU lending, its scores, and the files that it reads."""

import numpy as np
import pytest

from slackwater.api.quantities import GIB
from slackwater.simulate.files import read_gpu_trace
from slackwater.simulate.gpu.example import example_gpu_trace
from slackwater.simulate.gpu.replay import BASELINE, offers
from slackwater.simulate.gpu.report import lending_report
from slackwater.simulate.gpu.scores import Tally, following, standing, tally
from slackwater.simulate.gpu.study import study
from slackwater.simulate.render.page import as_html
from slackwater.simulate.trace import CardUse, GpuTrace, InputError

SIZE, HOUR = 48 * GIB, 3600
HEADER = "timestamp,workload,gpu_memory_used"


def card(*gib, step=HOUR, name="a"):
    return CardUse(name, step * np.arange(len(gib), dtype=float), GIB * np.array(gib, dtype=float))


def report_of(*cards):
    return lending_report(study(GpuTrace(cards, {}), SIZE, "Balanced", lambda *_: None), [], {})


def read(tmp_path, text):
    (tmp_path / "trace.csv").write_text(text)
    return read_gpu_trace(tmp_path / "trace.csv")


def test_no_offer_depends_on_a_later_sample():
    whole = example_gpu_trace(SIZE).cards[2]
    early, late = (offers(CardUse("a", whole.time[:n], whole.used[:n]), SIZE, 60) for n in (300, 600))
    assert len(set(early["Balanced"])) > 5
    assert all(np.array_equal(early[rule], late[rule][:300]) for rule in early)


def test_the_baseline_keeps_the_last_hours_peak_and_4_gib():
    offered = offers(card(30, 10, 20, 10, 46, step=HOUR / 2), SIZE, HOUR / 2)[BASELINE]
    assert list(offered / GIB) == [14, 14, 14, 24, 0]


def test_a_gap_in_the_data_ages_no_peak_out():
    interrupted = CardUse("a", np.array([0, 60, 9 * HOUR], dtype=float), GIB * np.array([40, 10, 10.0]))
    assert offers(interrupted, SIZE, 60)["Aggressive"][-1] < 8 * GIB


def test_a_run_of_overfull_samples_is_one_take_back_and_an_exact_fit_is_none():
    owner = card(47, 38, 39, 40, 10, 39)
    loans = following(owner, np.full(6, 10.0 * GIB))
    assert tally(owner, loans, SIZE, HOUR) == Tally(50 * GIB, (240 - 166) * GIB, 2, 5 / 24)


def test_a_standing_loan_shrinks_only_by_a_take_back():
    owner, offer = card(10, 10, 10, 30, 10, 10), GIB * np.array([20, 5, 5, 4, 9, 0.0])
    assert list(following(owner, offer) / GIB) == [0, 20, 5, 5, 4, 9]
    assert list(standing(owner, offer, SIZE) / GIB) == [0, 20, 20, 20, 4, 9]


@pytest.mark.parametrize("short", [card(10), card(10, 20, step=60)], ids=["one sample", "one minute"])
def test_a_trace_that_is_too_short_says_why_it_has_no_scores(short):
    report = report_of(short)
    assert report.data["scores"] is None
    assert report.data["unscored_reason"] in as_html(report)


def test_a_short_card_beside_a_full_one_leaves_nothing_to_divide_by():
    report = report_of(card(10, name="brief"), card(48, 48, name="full"))
    assert report.data["scores"]["balanced"] == {
        "lent_share": None,
        "take_backs": 0,
        "take_backs_per_gpu_day": 0,
    }
    assert "no memory idle" in as_html(report)


@pytest.mark.parametrize(
    "text",
    [
        f"{HEADER},gpu_utilization\n60,a,2147483648,0.5\n0,a,1073741824,\n",
        "Export\nWorkload;GPU memory used [MiB];Timestamp\na;1024;0\na;2048;60\n",
        f"{HEADER}\n0,a,1024 MiB\n30,a,\n60,a,2Gi\n60,a,2Gi\n",
    ],
)
def test_a_trace_is_read_as_tolerantly_as_any_other(tmp_path, text):
    (found,) = read(tmp_path, text).cards
    assert (found.name, list(found.time), list(found.used)) == ("a", [0, 60], [GIB, 2 * GIB])


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", f"start it with the header {HEADER}$"),
        ("timestamp,workload,cpu_request,cpu_usage,memory_request,memory_usage\n", "lacks gpu_memory_used"),
        (f"{HEADER}\n0,a,-1", "line 2: gpu_memory_used '-1' is negative"),
        (f"{HEADER}\n0,a,1Gi\n0,a,2Gi", "line 3: .* give each series its own workload name"),
        (f"{HEADER}\n0,a,1Gi\n0,b,70Gi", "'b' uses 70.00 GiB .* a card has 48Gi; .* --card-memory"),
        (f"{HEADER}\n0,a,31000", "31,000, which is too little to be bytes; .* gpu_memory_used_mib"),
    ],
)
def test_a_trace_that_cannot_be_used_gets_its_cause(tmp_path, text, words):
    with pytest.raises(InputError, match=words):
        report_of(*read(tmp_path, text).cards)
