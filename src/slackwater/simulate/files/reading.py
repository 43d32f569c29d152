"""Reads a trace from a file."""

import csv
import gzip
import io
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

import numpy as np

from slackwater.api.names import Resource
from slackwater.simulate.files.formulas import unguard
from slackwater.simulate.trace import InputError, Trace, Workload

_NUMBERS = ("timestamp", "cpu_request", "cpu_usage", "memory_request", "memory_usage")


def read_trace(path: Path, progress: Callable[[str, int, int], None] | None = None) -> Trace:
    data = path.read_bytes()
    text = (gzip.decompress(data) if data.startswith(b"\x1f\x8b") else data).decode()
    samples = defaultdict(list)
    rows = csv.DictReader(io.StringIO(text, newline=""))
    for row in rows:
        try:
            numbers = [float(row[column]) for column in _NUMBERS]
            samples[unguard(row["workload"])].append([*numbers, float(row.get("run_started") or "nan")])
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(f"{path}, line {rows.line_num}: {error!r}") from None
    if not samples:
        raise InputError(f"{path} has no rows")
    workloads = []
    for name in sorted(samples):
        time, cpu_request, cpu, memory_request, memory, started = np.array(sorted(samples[name])).T.copy()
        request = {Resource.CPU: cpu_request, Resource.MEMORY: memory_request}
        usage = {Resource.CPU: cpu, Resource.MEMORY: memory}
        workloads.append(Workload(name, time, request, usage, None if np.isnan(started).any() else started))
    return Trace(tuple(workloads), {})
