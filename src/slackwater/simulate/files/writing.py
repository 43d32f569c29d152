"""Writes traces and decisions as CSV, with numbers that read back to the same floats."""

import gzip
import re
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import BinaryIO

import numpy as np

from slackwater.api.names import Resource
from slackwater.simulate.files.creating import create
from slackwater.simulate.files.formulas import guard
from slackwater.simulate.trace import CardUse, Floats, Workload

_ROWS_AT_ONCE = 20_000
_NEEDS_QUOTES = re.compile(r'[",;\t\r\n]')


def write_trace(path: Path, workloads: Sequence[Workload]) -> None:
    columns = {"timestamp": [w.time for w in workloads]}
    for resource in Resource:
        columns[f"{resource}_request"] = [w.request[resource] for w in workloads]
        columns[f"{resource}_usage"] = [w.usage[resource] for w in workloads]
    if any(w.run_started is not None for w in workloads):
        columns["run_started"] = [
            np.full_like(w.time, np.nan) if w.run_started is None else w.run_started for w in workloads
        ]
    _write_table(path, [w.name for w in workloads], columns)


def write_decisions(
    path: Path, workloads: Sequence[Workload], requests: Sequence[Mapping[Resource, Floats]]
) -> None:
    """Writes each workload's first sample, and then those at which either amount changed."""
    columns: dict[str, list[Floats]] = {"timestamp": [], **{f"{r}_request": [] for r in Resource}}
    for workload, request in zip(workloads, requests, strict=True):
        changed = np.any([np.diff(request[r], prepend=np.nan) != 0 for r in Resource], axis=0)
        columns["timestamp"].append(workload.time[changed])
        for resource in Resource:
            columns[f"{resource}_request"].append(request[resource][changed])
    _write_table(path, [w.name for w in workloads], columns)


def write_gpu_decisions(path: Path, cards: Sequence[CardUse], loans: Sequence[Floats]) -> None:
    """Writes each card's first sample, and then those at which its loan changed."""
    changes = [np.diff(loan, prepend=np.nan) != 0 for loan in loans]
    columns = {
        "timestamp": [card.time[changed] for card, changed in zip(cards, changes, strict=True)],
        "gpu_memory_lent": [loan[changed] for loan, changed in zip(loans, changes, strict=True)],
    }
    _write_table(path, [card.name for card in cards], columns)


def _write_table(path: Path, names: Sequence[str], columns: Mapping[str, Sequence[Floats]]) -> None:
    """Each column has one array for each name. The first is the time, and the names follow it."""
    by_name = sorted(range(len(names)), key=names.__getitem__)
    time, *others = (np.concatenate([[], *(parts[i] for i in by_name)]) for parts in columns.values())
    cells = np.array([_name_cell(names[i]) for i in by_name], dtype=object)
    name = np.repeat(cells, [len(columns["timestamp"][i]) for i in by_name])
    order = np.argsort(time, kind="stable")
    with create(path) as file, _packed(file, path) as out:
        out.write((",".join(["timestamp", "workload", *list(columns)[1:]]) + "\n").encode())
        for start in range(0, len(order), _ROWS_AT_ONCE):
            rows = order[start : start + _ROWS_AT_ONCE]
            table = [_number_cells(time[rows]), name[rows], *(_number_cells(c[rows]) for c in others)]
            out.write(("\n".join(map(",".join, zip(*table, strict=True))) + "\n").encode())


def _name_cell(name: str) -> str:
    cell = guard(name)
    return '"' + cell.replace('"', '""') + '"' if _NEEDS_QUOTES.search(cell) else cell


def _number_cells(values: Floats) -> list[str]:
    """NaN is an empty cell. Adding zero drops the sign of a negative zero."""
    return [repr(value).removesuffix(".0").removesuffix("nan") for value in (values + 0.0).tolist()]


def _packed(file: BinaryIO, path: Path) -> gzip.GzipFile | nullcontext[BinaryIO]:
    if path.suffix.lower() != ".gz":
        return nullcontext(file)
    # With no name and no time in the header, the same rows give the same bytes.
    return gzip.GzipFile(filename="", mode="wb", compresslevel=6, fileobj=file, mtime=0)
