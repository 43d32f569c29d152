"""What a command found, before it is rendered as a table, as JSON or as a page."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from slackwater.api.base import Json


@dataclass(frozen=True)
class Table:
    title: str
    header: Sequence[str]
    # Formatted for people. The first `text_columns` are names, and the rest are figures.
    rows: Sequence[Sequence[str]]
    text_columns: int = 1
    note: str = ""


@dataclass(frozen=True)
class TimePlot:
    title: str
    unit: str
    # Epoch seconds, and each line's values at those times. NaN is a gap. Any length: the page thins them.
    time: Sequence[float]
    lines: Mapping[str, Sequence[float]]
    note: str = ""


@dataclass(frozen=True)
class BarPlot:
    title: str
    unit: str
    # Each group has one bar for each series.
    groups: Sequence[str]
    series: Mapping[str, Sequence[float]]
    note: str = ""


@dataclass(frozen=True)
class Report:
    title: str
    # The answer, in a few sentences.
    summary: Sequence[str]
    # The terminal shows only the tables.
    sections: Sequence[Table | TimePlot | BarPlot]
    # How the figures were made, and what they leave out.
    method: Sequence[str]
    # For --json: unrounded, with snake_case keys, and None for what is not known.
    data: Json
