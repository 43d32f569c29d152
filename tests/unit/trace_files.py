"""A small trace, and ways to save, read and compare it."""

from pathlib import Path

import numpy as np

from slackwater.api.names import Resource
from slackwater.simulate.files import read_trace
from slackwater.simulate.trace import Trace, Workload

HEADER = "timestamp,workload,cpu_request,cpu_usage,memory_request,memory_usage"
# 13 January 2024, 12:00 UTC.
NOON = 1705147200
ROWS = [
    f"{NOON},web,1.500,0.250,1073741824,536870912",
    f"{NOON},café,2,0.007,2147483648,1500000",
    f"{NOON + 300},web,1.500,1.125,1073741824,805306368",
]
CLEAN = "\n".join([HEADER, *ROWS, ""])
# Each sample is its time, and the request and use of CPU and then of memory.
SAMPLES = {
    "café": [[NOON, 2, 0.007, 2**31, 1.5e6]],
    "web": [[NOON, 1.5, 0.25, 2**30, 2**29], [NOON + 300, 1.5, 1.125, 2**30, 3 * 2**28]],
}
BITBRAINS_HEADER = (
    "Timestamp [ms];\tCPU cores;\tCPU capacity provisioned [MHZ];\tCPU usage [MHZ];\tCPU usage [%];\t"
    "Memory capacity provisioned [KB];\tMemory usage [KB];\tDisk read throughput [KB/s]"
)
BITBRAINS = f"{BITBRAINS_HEADER}\n{NOON};\t4;\t8000.0;\t1000.0;\t12.5;\t2048.0;\t512.5;\t0.0\n"


def table(*rows: str, header: str = HEADER) -> str:
    return "\n".join([header, *rows, ""])


def read(directory: Path, content: str | bytes, name: str = "trace.csv") -> Trace:
    (directory / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return read_trace(directory / name)


def columns(workload: Workload) -> list[np.ndarray]:
    return [workload.time, *(part[r] for r in Resource for part in (workload.request, workload.usage))]


def samples(trace: Trace) -> dict[str, list[list[float]]]:
    return {workload.name: np.transpose(columns(workload)).tolist() for workload in trace.workloads}


def workload(name: str, rows: list[list[float]], run_started: list[float] | None = None) -> Workload:
    time, cpu_request, cpu, memory_request, memory = np.array(rows, float).T
    request = {Resource.CPU: cpu_request, Resource.MEMORY: memory_request}
    usage = {Resource.CPU: cpu, Resource.MEMORY: memory}
    return Workload(name, time, request, usage, None if run_started is None else np.array(run_started, float))
