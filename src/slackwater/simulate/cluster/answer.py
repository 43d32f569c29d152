"""Says in sentences what aggressive resizing gained and cost, and what checkpointing changed."""

from collections.abc import Mapping

from slackwater.api.policy import Strategy
from slackwater.simulate.cluster.measures import Figures
from slackwater.simulate.cluster.study import SIZINGS, STATIC, Scenario
from slackwater.simulate.render.figures import counted, number, percent, span

Results = Mapping[Scenario, Figures]


def loss_removed(results: Results, sizing: str) -> float | None:
    """The share of the lost work that checkpointing saves, after its own cost. Negative where it loses."""
    without, saving = _pair(results, sizing)
    return 1 - saving.wasted_core_hours / without.wasted_core_hours if without.wasted_core_hours else None


def answer(results: Results) -> list[str]:
    static = results[Scenario(STATIC, False)]
    without, saving = _pair(results, Strategy.AGGRESSIVE)
    sentences = [
        "Against static requests, Aggressive resizing "
        f"{_moves('CPU utilisation', percent(static.cpu.utilisation), percent(without.cpu.utilisation))}, "
        f"{_moves('memory', percent(static.memory.utilisation), percent(without.memory.utilisation))}, and "
        f"{_moves('evictions of batch jobs', f'{static.evictions:,}', f'{without.evictions:,}')}."
    ]
    removed = loss_removed(results, Strategy.AGGRESSIVE)
    if removed is None:
        sentences.append("It loses no work, so checkpointing has nothing to remove.")
    else:
        sentences += [_loss(without), _checkpointing(without, saving, removed)]
    return [*sentences, *_where_checkpointing_loses(results), _owners(without, saving)]


def _pair(results: Results, sizing: str) -> tuple[Figures, Figures]:
    return results[Scenario(sizing, False)], results[Scenario(sizing, True)]


def _where_checkpointing_loses(results: Results) -> list[str]:
    pairs = {sizing: _pair(results, sizing) for sizing in SIZINGS}
    losers = {
        "useful": [s for s, (off, on) in pairs.items() if on.useful_core_hours < off.useful_core_hours],
        "finished": [s for s, (off, on) in pairs.items() if on.finished_core_hours < off.finished_core_hours],
    }
    return [
        f"There is less {kind} work with checkpointing than without under these requests: {', '.join(names)}."
        for kind, names in losers.items()
        if names
    ]


def _moves(what: str, before: str, after: str) -> str:
    return f"leaves {what} at {before}" if before == after else f"takes {what} from {before} to {after}"


def _loss(without: Figures) -> str:
    share = without.lost_core_hours / (without.lost_core_hours + without.useful_core_hours)
    return (
        f"Without checkpointing, the evictions lose {number(without.lost_core_hours)} core-hours, "
        f"{percent(share)} of the batch work done, which leaves {percent(without.cpu.useful_utilisation)} "
        "of the CPU in useful work."
    )


def _checkpointing(without: Figures, saving: Figures, removed: float) -> str:
    effect = f"removes {percent(removed)} of" if removed >= 0 else f"adds {percent(-removed)} to"
    missed = f" ({counted(saving.missed_deadlines, 'missed deadline')})" if saving.missed_deadlines else ""
    useful = percent(without.cpu.useful_utilisation), percent(saving.cpu.useful_utilisation)
    return (
        f"Checkpointing {effect} that loss, counting its own cost: {number(saving.overhead_core_hours)} "
        f"core-hours go to dumps and restores, and {number(saving.lost_core_hours)} are still lost{missed}. "
        f"It {_moves('useful CPU', *useful)}."
    )


def _owners(without: Figures, saving: Figures) -> str:
    waits = "No owner waits for a job to leave."
    if without.blocked_growths and saving.blocked_growths:
        plain, saved = (span(each.blocked_seconds / each.blocked_growths) for each in (without, saving))
        waits = (
            f"Under Aggressive, an owner whose growth is blocked waits {plain} on average without "
            f"checkpointing, and {saved} with it (at most {span(saving.longest_blocked_seconds)})."
        )
    elif blocked := max(without.blocked_seconds, saving.blocked_seconds):
        waits = f"Owners wait at most {span(blocked)} in all for jobs to leave."
    return (
        f"{waits} With checkpointing, {percent(saving.cpu.owner_shortfall)} of the owners' "
        f"CPU use and {percent(saving.memory.owner_shortfall)} of their memory use is above what they hold, "
        f"and a node is short of memory for {percent(saving.memory.overfull)} of its time."
    )
