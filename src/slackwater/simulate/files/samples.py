"""Gathers the rows of one or more files, and sorts them into workloads."""

from array import array
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from slackwater.simulate.files import limits
from slackwater.simulate.files.formulas import guard, unguard
from slackwater.simulate.files.header import RUN_STARTED, TIME
from slackwater.simulate.files.text import FileError, show, tidy
from slackwater.simulate.trace import Floats, InputError

Flags = NDArray[np.bool_]

_NAMELESS = 0
# Spreadsheets count days from 1900. These are 1995 and 2100.
_DAY_NUMBERS = (34_700, 73_050)


class Samples:
    """Rows stay in the order read, with those left out only marked, so that nothing is copied twice."""

    def __init__(self) -> None:
        # By the name as it is written, which is how nearly every cell has it.
        self._numbers = {"": _NAMELESS}
        self._workloads = array("I")
        self._lines = array("I")
        self._paths: list[Path] = []
        self._columns: list[dict[str, Floats]] = []
        self._kept: list[Flags] = []
        self._skipped: Counter[str] = Counter()

    def add_rows(self, lines: Sequence[int], names: Sequence[str]) -> None:
        if len(self._lines) + len(lines) > limits.MOST_ROWS:
            raise FileError(
                f"the trace is over the limit of {limits.MOST_ROWS:,} rows; split it by workload",
                lines[limits.MOST_ROWS - len(self._lines)],
            )
        try:
            numbers = list(map(self._numbers.__getitem__, names))
        except KeyError:
            numbers = self._number_each(lines, names)
        self._workloads.fromlist(numbers)
        self._lines.fromlist(list(lines))

    def add_values(self, path: Path, columns: dict[str, Floats], switched_off: Flags | None) -> None:
        """The values of the rows that were added since the last call."""
        kept = np.ones(len(columns[TIME]), np.bool_)
        causes = {} if switched_off is None else {"switched off": switched_off}
        causes |= {f"no {name}": np.isnan(values) for name, values in columns.items() if name != RUN_STARTED}
        causes["no workload"] = np.asarray(self._workloads)[len(self._workloads) - len(kept) :] == _NAMELESS
        for cause, rows in causes.items():
            self._skipped[cause] += int(np.count_nonzero(rows & kept))
            kept &= ~rows
        self._paths.append(path)
        self._columns.append(columns)
        self._kept.append(kept)

    @property
    def skipped(self) -> dict[str, int]:
        return dict(+self._skipped)

    def by_workload(self, path: Path) -> dict[str, dict[str, Floats]]:
        """Each workload's columns, in the order of names and then of time."""
        rows = np.flatnonzero(np.concatenate(self._kept)).astype(np.uint32)
        if not len(rows):
            causes = ", ".join(f"{count:,} with {cause!r}" for cause, count in self.skipped.items())
            raise InputError(
                f"{path}: " + (f"every row was skipped: {causes}" if causes else "there are no rows")
            )
        names = dict.fromkeys(name for columns in self._columns for name in columns)
        columns = {name: self._join(name) for name in names}
        # Sixteen bits or fewer sort in linear time.
        numbers = np.asarray(self._workloads).astype(np.min_scalar_type(len(self._numbers)))
        rows = rows[np.lexsort((columns[TIME][rows], numbers[rows]))]
        numbers = numbers[rows]
        for name in columns:
            columns[name] = columns[name][rows]
        self._check_times(columns[TIME], rows)
        bounds = [0, *np.flatnonzero(numbers[1:] != numbers[:-1]) + 1, len(rows)]
        by_number = [unguard(cell) for cell in self._numbers]
        spans = {by_number[numbers[a]]: slice(a, b) for a, b in pairwise(bounds)}
        return {
            workload: self._checked(workload, {name: c[span] for name, c in columns.items()}, rows[span])
            for workload, span in sorted(spans.items())
        }

    def _number_each(self, lines: Sequence[int], names: Sequence[str]) -> list[int]:
        numbers = dict.fromkeys(names, _NAMELESS)
        for cell in numbers:
            name = unguard(tidy(cell))
            numbers[cell] = self._numbers.setdefault(guard(name), len(self._numbers))
            if len(name) > limits.LONGEST_NAME:
                limit = f"{limits.LONGEST_NAME} characters; shorten it"
            elif numbers[cell] > limits.MOST_WORKLOADS:
                limit = f"{limits.MOST_WORKLOADS:,} workloads; split the trace"
            else:
                continue
            raise FileError(f"workload {show(cell)} is over the limit of {limit}", lines[names.index(cell)])
        return [numbers[cell] for cell in names]

    def _join(self, name: str) -> Floats:
        parts = [
            columns.pop(name) if name in columns else np.full(len(kept), np.nan)
            for columns, kept in zip(self._columns, self._kept, strict=True)
        ]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def _where(self, row: int) -> str:
        file = int(np.searchsorted(np.cumsum([len(kept) for kept in self._kept]), row, side="right"))
        return f"{self._paths[file]}, line {self._lines[row]}"

    def _check_times(self, time: Floats, rows: NDArray[np.uint32]) -> None:
        first, last = time.argmin(), time.argmax()
        if time[last] - time[first] > limits.LONGEST_YEARS * 365.25 * 86400:
            raise InputError(
                f"{self._where(rows[first])}: time {time[first]:.0f} is over the limit of "
                f"{limits.LONGEST_YEARS} years before {time[last]:.0f} ({self._where(rows[last])}); "
                "correct or remove the wrong one"
            )
        if _DAY_NUMBERS[0] <= time[first] < time[last] <= _DAY_NUMBERS[1] and (time % 1).any():
            raise InputError(
                f"{self._where(rows[first])}: time {time[first]} looks like a spreadsheet's count of days; "
                "format the column as yyyy-mm-dd hh:mm:ss, and save it again"
            )

    def _checked(self, name: str, columns: dict[str, Floats], rows: NDArray[np.uint32]) -> dict[str, Floats]:
        repeats = np.flatnonzero(np.diff(columns[TIME]) == 0) + 1
        if len(repeats):
            self._check_repeats(name, columns, rows, repeats)
            self._skipped["duplicate"] += len(repeats)
            columns = {column: np.delete(values, repeats) for column, values in columns.items()}
            rows = np.delete(rows, repeats)
        time, started = columns[TIME], columns.get(RUN_STARTED)
        if started is None or np.isnan(started).all():
            columns.pop(RUN_STARTED, None)
        elif not (in_order := started <= time).all():
            row = in_order.argmin()
            flaw = "empty" if np.isnan(started[row]) else f"{started[row]:.15g}, after the row's own time"
            raise InputError(
                f"{self._where(rows[row])}: {RUN_STARTED} of {show(name)} is {flaw}; "
                "give the start of its run on all of that workload's rows, or on none"
            )
        return columns

    def _check_repeats(
        self, name: str, columns: dict[str, Floats], rows: NDArray[np.uint32], repeats: NDArray[np.intp]
    ) -> None:
        for column, values in columns.items():
            same = np.isclose(values[repeats], values[repeats - 1], rtol=0, atol=0, equal_nan=True)
            if not same.all():
                row = repeats[same.argmin()]
                raise InputError(
                    f"{self._where(rows[row])}: {show(name)} has {column} {values[row]} at time "
                    f"{columns[TIME][row]:.15g}, but {values[row - 1]} in {self._where(rows[row - 1])}; "
                    "remove one row, or give each series its own workload name"
                )
