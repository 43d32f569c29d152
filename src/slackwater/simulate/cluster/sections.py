"""The report's tables and plots."""

from collections.abc import Callable, Mapping

from slackwater.simulate.cluster.answer import Results, loss_removed
from slackwater.simulate.cluster.measures import Figures
from slackwater.simulate.cluster.study import SCENARIOS, SIZINGS, Scenario, Study
from slackwater.simulate.render.figures import UNKNOWN, number, percent, span
from slackwater.simulate.report import BarPlot, Table, TimePlot


def sections(study: Study) -> list[Table | TimePlot | BarPlot]:
    results = study.figures
    return [
        _utilisation(study),
        _bars(results, "CPU in useful work", "% of capacity", lambda f: 100 * f.cpu.useful_utilisation),
        _bars(results, "Memory in useful work", "% of capacity", lambda f: 100 * f.memory.useful_utilisation),
        _over_time(study, "CPU", 0),
        _over_time(study, "Memory", 1),
        _losses(results),
        _bars(results, "Evictions", "jobs", lambda f: f.evictions),
        _bars(results, "Lost work and checkpoint overhead", "core-hours", lambda f: f.wasted_core_hours),
        _progress(study),
        _owners(results),
        _bars(results, "Time that growth was blocked", "hours", lambda f: f.blocked_seconds / 3600),
    ]


def _utilisation(study: Study) -> Table:
    requested, used = study.owners_requested, study.owners_used
    return _table(
        study.figures,
        "Utilisation",
        {
            "CPU, all": lambda f: percent(f.cpu.utilisation),
            "CPU, useful": lambda f: percent(f.cpu.useful_utilisation),
            "Memory, all": lambda f: percent(f.memory.utilisation),
            "Memory, useful": lambda f: percent(f.memory.useful_utilisation),
        },
        "Use by owners and jobs, as a share of the nodes. Useful leaves out lost work, dumps and restores. "
        f"The owners' own requests are {percent(requested.cpu)} of the CPU and {percent(requested.memory)} "
        f"of the memory, and they use {percent(used.cpu)} and {percent(used.memory)}.",
    )


def _losses(results: Results) -> Table:
    table = _table(
        results,
        "Evictions and lost work",
        {
            "Evictions": lambda f: f"{f.evictions:,}",
            "Missed deadlines": lambda f: f"{f.missed_deadlines:,}",
            "Lost": lambda f: number(f.lost_core_hours),
            "Overhead": lambda f: number(f.overhead_core_hours),
        },
    )
    removed = [percent(loss_removed(results, s.sizing)) if s.checkpointing else UNKNOWN for s in SCENARIOS]
    return Table(
        table.title,
        [*table.header, "Loss removed"],
        [[*row, share] for row, share in zip(table.rows, removed, strict=True)],
        table.text_columns,
        "Lost work and the overhead of dumps and restores are in core-hours. The loss removed compares "
        "their sum with the work that is lost without checkpoints.",
    )


def _progress(study: Study) -> Table:
    return _table(
        study.figures,
        "Finished work and waiting",
        {
            "Finished": lambda f: f"{f.finished_jobs:,}",
            "Core-hours": lambda f: number(f.finished_core_hours),
            "Never started": lambda f: f"{f.never_started_jobs:,}",
            "Mean wait": lambda f: span(f.mean_wait_seconds),
            "After an eviction": lambda f: _span(f.mean_wait_after_eviction_seconds),
        },
        f"The mean wait is over all {len(study.cluster.backlog.lengths):,} jobs, and a job that is still "
        "waiting counts up to the end of the trace. It depends on the size of the backlog, so read it only "
        "against the other rows.",
    )


def _owners(results: Results) -> Table:
    return _table(
        results,
        "What it cost the owners",
        {
            "Blocked": lambda f: f"{f.blocked_growths:,}",
            "In all": lambda f: _span(f.blocked_seconds or None),
            "CPU short": lambda f: percent(f.cpu.owner_shortfall, 2),
            "Memory short": lambda f: percent(f.memory.owner_shortfall, 2),
            "CPU over": lambda f: percent(f.cpu.overfull, 2),
            "Memory over": lambda f: percent(f.memory.overfull, 2),
        },
        "Blocked: growths that waited for jobs to go. Short: the share of the owners' use, up to their own "
        "requests, that was above what they held. Over: the share of node time in which owners and jobs "
        "together needed more than the node has.",
    )


def _span(seconds: float | None) -> str:
    return UNKNOWN if seconds is None else span(seconds)


def _table(
    results: Results, title: str, columns: Mapping[str, Callable[[Figures], str]], note: str = ""
) -> Table:
    rows = [
        [str(s.sizing), "yes" if s.checkpointing else "no", *(cell(results[s]) for cell in columns.values())]
        for s in SCENARIOS
    ]
    return Table(title, ["Requests", "Checkpoints", *columns], rows, text_columns=2, note=note)


def _bars(results: Results, title: str, unit: str, value: Callable[[Figures], float]) -> BarPlot:
    series = {
        name: [value(results[Scenario(sizing, checkpointing)]) for sizing in SIZINGS]
        for name, checkpointing in (("Without checkpointing", False), ("With checkpointing", True))
    }
    return BarPlot(title, unit, list(map(str, SIZINGS)), series)


def _over_time(study: Study, resource: str, column: int) -> TimePlot:
    shares = {"Owners alone": study.owners_over_time}
    shares |= {str(sizing): study.over_time[Scenario(sizing, True)] for sizing in SIZINGS}
    lines = {name: (100 * share[:, column]).tolist() for name, share in shares.items()}
    note = "All use by owners and jobs, with checkpointing."
    return TimePlot(f"{resource} in use", "% of capacity", study.time.tolist(), lines, note)
