"""Puts a study of GPU lending into words, tables, plots and JSON."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from slackwater.api.base import Json
from slackwater.api.names import Resource
from slackwater.api.quantities import GIB, describe_amount
from slackwater.simulate.gpu.replay import BASELINE, GAP_STEPS
from slackwater.simulate.gpu.scores import Tally, following, total
from slackwater.simulate.gpu.study import Outcome, Study
from slackwater.simulate.render.figures import counted, moment, number, percent
from slackwater.simulate.report import BarPlot, Report, Table, TimePlot

_LISTED_CARDS = 10
_RATE = "Take-backs a GPU-day"

_METHOD = (
    "Each workload is one card's owner, under guard: Required and with no relendAfter. A decision uses no "
    "later sample, and holds from the next sample on. Each card's first hour is not scored.",
    "Lent is a share of the memory that owners left idle. A take-back is a run of consecutive samples in "
    "which the owner's use and the loan together are more than the card.",
    "The baseline keeps the last hour's peak, and 4 GiB more.",
    "Borrowers want all that is on offer, in any size. Peaks between two samples and the time that a "
    "checkpoint takes are left out.",
)

Scores = Mapping[str, Tally]


def lending_report(study: Study, remarks: Sequence[str], source: Json) -> Report:
    """`remarks` and `source` say where the trace came from, for people and for programs."""
    outcomes = study.outcomes
    scores, standing = _totals([o.following for o in outcomes]), _totals([o.standing for o in outcomes])
    samples = sum(len(outcome.card.time) for outcome in outcomes)
    start, end = min(o.card.time[0] for o in outcomes), max(o.card.time[-1] for o in outcomes)
    has_scores = scores[BASELINE].gpu_days > 0
    too_short = "No card has a sample after its first hour."
    summary = [
        *remarks,
        f"Replayed {counted(len(outcomes), 'card')} of {describe_amount(Resource.MEMORY, study.size)} and "
        f"{counted(samples, 'sample')}, from {moment(start)} to {moment(end)}.",
        _finding(study.strategy, scores) if has_scores else f"There are no scores. {too_short}",
    ]
    extent = {"workloads": len(outcomes), "samples": samples, "start": start, "end": end}
    data = {
        "trace": source | extent | {"step_seconds": study.step},
        "card_memory_bytes": study.size,
        "strategy": str(study.strategy),
        "unscored_reason": None if has_scores else too_short,
        **_scores_json(scores, standing),
        "workloads": [
            {"name": o.card.name, "samples": len(o.card.time), **_scores_json(o.following, o.standing)}
            for o in outcomes
        ],
    }
    sections = list(_sections(study, scores, standing)) if has_scores else []
    return Report("Lending GPU memory", summary, sections, _METHOD, data)


def _totals(of_cards: Sequence[Scores]) -> Scores:
    return {rule: total(scores[rule] for scores in of_cards) for rule in of_cards[0]}


def _finding(strategy: str, scores: Scores) -> str:
    own, baseline = scores[strategy], scores[BASELINE]
    if not own.idle:
        return "The owners left no memory idle."
    return (
        f"{strategy} would lend {percent(own.lent_share)} of the idle memory, with "
        f"{number(own.take_backs_per_gpu_day)} take-backs a GPU-day. The baseline would lend "
        f"{percent(baseline.lent_share)}, with {number(baseline.take_backs_per_gpu_day)}."
    )


def _sections(study: Study, scores: Scores, standing: Scores) -> Iterator[Table | TimePlot | BarPlot]:
    tables = {"Loans that follow the offer": scores, "Loans that stand until taken back": standing}
    notes = (
        "A loan shrinks with the offer, and that is not counted as a take-back.",
        "A loan grows with the offer, and only a take-back lowers it, as with long jobs and a full queue.",
    )
    for (title, each), note in zip(tables.items(), notes, strict=True):
        yield Table(title, ["Rule", "Lent", _RATE, "Take-backs"], _rows(each), note=note)
    shares = {name: [100 * (t.lent_share or 0) for t in each.values()] for name, each in tables.items()}
    yield BarPlot("Lent", "% of the idle memory", list(scores), shares)
    rates = {name: [t.take_backs_per_gpu_day or 0 for t in each.values()] for name, each in tables.items()}
    yield BarPlot("Take-backs", "a GPU-day", list(scores), rates)

    scored = [outcome for outcome in study.outcomes if outcome.following[BASELINE].gpu_days]
    ranked = sorted(scored, key=lambda outcome: -outcome.following[study.strategy].take_backs)
    worst = {outcome.card.name: outcome.following[study.strategy] for outcome in ranked[:_LISTED_CARDS]}
    note = f"Under {study.strategy}, with loans that follow the offer."
    if len(worst) < len(study.outcomes):
        note += f" --json lists all {len(study.outcomes):,}."
    header = ["Workload", "Lent", _RATE, "Take-backs"]
    yield Table("The cards with most take-backs", header, _rows(worst), note=note)
    # The worst case comes first, so that the pictures do not flatter.
    yield _card_plot(study, ranked[0], "The card with most take-backs.")
    if len(ranked) > 1:
        yield _card_plot(study, ranked[len(ranked) // 2], "The median card by take-backs.")


def _rows(scores: Scores) -> list[list[str]]:
    return [
        [name, percent(each.lent_share), number(each.take_backs_per_gpu_day), f"{each.take_backs:,}"]
        for name, each in scores.items()
    ]


def _card_plot(study: Study, outcome: Outcome, note: str) -> TimePlot:
    card, step = outcome.card, study.step or 0
    lines = {
        f"Not lent under {study.strategy}": study.size - following(card, outcome.offer),
        "Used": card.used,
    }
    gaps = np.flatnonzero(np.diff(card.time) > GAP_STEPS * step) + 1
    return TimePlot(
        f"GPU memory of {card.name}",
        "GiB",
        np.insert(card.time, gaps, card.time[gaps - 1] + step).data,
        {name: np.insert(values / GIB, gaps, np.nan).data for name, values in lines.items()},
        f"{note} Use above the other line is a take-back.",
    )


def _scores_json(scores: Scores, standing: Scores) -> Json:
    def each_rule(tallies: Scores) -> Json:
        return {
            rule.lower(): {
                "lent_share": each.lent_share,
                "take_backs": each.take_backs,
                "take_backs_per_gpu_day": each.take_backs_per_gpu_day,
            }
            for rule, each in tallies.items()
        }

    gpu_days = scores[BASELINE].gpu_days
    return {
        "gpu_days": gpu_days,
        "scores": each_rule(scores) if gpu_days else None,
        "standing_scores": each_rule(standing) if gpu_days else None,
    }
