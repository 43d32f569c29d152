"""The report of `slackwater simulate cluster`: the answer, the figures, and what they rest on."""

from collections.abc import Sequence
from dataclasses import asdict, fields

from slackwater.api.base import Json
from slackwater.api.names import Resource
from slackwater.api.quantities import describe_amount
from slackwater.simulate.cluster.answer import answer, loss_removed
from slackwater.simulate.cluster.backlog import LONGEST, SHORTEST
from slackwater.simulate.cluster.measures import Figures, ResourceFigures
from slackwater.simulate.cluster.owners import AWAY_AFTER_SECONDS
from slackwater.simulate.cluster.sections import sections
from slackwater.simulate.cluster.steps import Size
from slackwater.simulate.cluster.study import SCENARIOS, SIZINGS, Settings, Study, TooShort
from slackwater.simulate.render.figures import counted, span
from slackwater.simulate.report import Report

_TITLE = "Resizing and checkpointing on a simulated cluster"
_NO_FIGURES = dict.fromkeys(field.name for field in fields(Figures)) | {
    resource.value: dict.fromkeys(field.name for field in fields(ResourceFigures)) for resource in Resource
}


def report(result: Study | TooShort, settings: Settings, remarks: Sequence[str]) -> Report:
    if isinstance(result, TooShort):
        summary = [*remarks, f"Nothing was measured: {result.reason}."]
        return Report(_TITLE, summary, [], [], _data(None, settings, summary) | {"reason": result.reason})
    summary = [*remarks, *answer(result.figures), *_warnings(result, settings)]
    data = _data(result, settings, summary)
    return Report(_TITLE, summary, sections(result), _method(result, settings), data)


def _warnings(study: Study, settings: Settings) -> list[str]:
    warnings, cluster = [], study.cluster
    if all(figures.never_started_jobs == len(cluster.backlog.lengths) for figures in study.figures.values()):
        warnings.append("No job ever fitted beside the owners. Try a smaller --job-cpu or --job-memory.")
    if any(figures.missed_deadlines for figures in study.figures.values()):
        in_time = int(cluster.checkpoint_deadline * cluster.bandwidth // cluster.backlog.size.memory)
        warnings.append(
            f"A node's bandwidth is enough for {counted(in_time, 'dump')} within the deadline. When more "
            "jobs have to leave at once, they all miss it. See --bandwidth and --job-memory."
        )
    if cluster.period.seconds < LONGEST * settings.job_length:
        warnings.append(
            f"The {span(cluster.period.seconds)} measured are less than the longest jobs take, so little "
            "work could be finished or lost. Try a shorter --job-length."
        )
    return warnings


def _data(study: Study | None, settings: Settings, summary: Sequence[str]) -> Json:
    return {
        "summary": list(summary),
        "reason": None,
        "settings": {
            "job_length_seconds": settings.job_length,
            "bandwidth_bytes_per_second": settings.bandwidth,
            "delay_seconds": settings.delay,
            "warmup_seconds": settings.warmup,
            "seed": settings.seed,
        },
        "cluster": _cluster(study) if study else None,
        "scenarios": [
            {"requests": str(scenario.sizing), "checkpointing": scenario.checkpointing}
            | (asdict(study.figures[scenario]) if study else _NO_FIGURES)
            for scenario in SCENARIOS
        ],
        "loss_removed": {str(s): loss_removed(study.figures, s) if study else None for s in SIZINGS},
    }


def _cluster(study: Study) -> Json:
    cluster = study.cluster
    return {
        "start": cluster.period.start,
        "end": cluster.period.end,
        "workloads": sum(len(node.owners) for node in cluster.nodes),
        "nodes": len(cluster.nodes),
        "enlarged_nodes": _enlarged(study),
        "jobs": len(cluster.backlog.lengths),
        "node": _in_cores(study.node),
        "job": _in_cores(cluster.backlog.size),
        "capacity": _in_cores(study.capacity),
        "owners_requested": study.owners_requested._asdict(),
        "owners_used": study.owners_used._asdict(),
    }


def _in_cores(size: Size) -> Json:
    return {"cpu": size.cpu / 1000, "memory": int(size.memory)}


def _enlarged(study: Study) -> int:
    return sum(node.size != study.node for node in study.cluster.nodes)


def _described(size: Size) -> str:
    cpu, memory = (describe_amount(r, int(amount)) for r, amount in zip(Resource, size, strict=True))
    return f"{cpu} CPU and {memory}"


def _method(study: Study, settings: Settings) -> list[str]:
    cluster, length = study.cluster, settings.job_length
    owners = sum(len(node.owners) for node in cluster.nodes)
    enlarged = f" ({_enlarged(study):,} enlarged for a larger owner)" if _enlarged(study) else ""
    return [
        f"{counted(owners, 'workload')}, as one pod each, on {counted(len(cluster.nodes), 'node')} of "
        f"{_described(study.node)}{enlarged}. They are packed tightly by their own requests and never move. "
        "A cluster with more unrequested room would start higher and gain less.",
        f"After a warm-up of {span(settings.warmup)}, {span(cluster.period.seconds)} are measured. Every "
        "scenario has the same nodes, placement and jobs.",
        f"{counted(len(cluster.backlog.lengths), 'job')} wait from the start, more than the nodes could run. "
        f"Each requests {_described(cluster.backlog.size)}, uses all of it, and has from "
        f"{span(SHORTEST * length)} to {span(LONGEST * length)} of work (seed {settings.seed}). They take "
        "any unrequested room, with static requests too.",
        "Requests are Slackwater's own decisions, for both CPU and memory. A sample tells of the time before "
        f"it, and what is decided on seeing it takes effect {span(settings.delay)} later. A workload is away "
        f"between a Job's runs and when silent for over {span(AWAY_AFTER_SECONDS)} and three samples, and "
        "comes back with its own request.",
        "When an owner grows or arrives, the newest jobs leave, chosen by the operator's own rule. The owner "
        "has its room when they have gone. Without checkpointing a job stays for its grace of "
        f"{span(cluster.eviction_grace)}, and starts again from nothing on any node.",
        "A checkpoint is as large as the job's memory. A node's dumps and restores share "
        f"{describe_amount(Resource.MEMORY, settings.bandwidth)} a second, and their jobs hold their room "
        f"and do no work. After {span(cluster.checkpoint_deadline)} a dump ends in a kill, which loses the "
        "work since the last image. A job resumes only on its image's node. No checkpoint is periodic.",
        "Free room goes to evicted jobs before new ones. Slackwater has no queue that sees to this: new jobs "
        "that are already pending can take the room first, and suspended ones then wait longer.",
        "Work in unfinished jobs counts as useful unless it was lost. A node's use counts up to its size.",
        "Left out: peaks between samples and the agent's quick reaction to them, throttling and OOM kills on "
        "an overfull node, lending, early shrinks of a blocked owner's neighbours, caps on resizes and "
        "evictions, the time to start a pod, a checkpoint's fixed costs and other failures, and system pods.",
    ]
