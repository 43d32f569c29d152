"""A report for a terminal, or for a program."""

import textwrap
import unicodedata
from collections.abc import Sequence

import orjson

from slackwater.simulate.render.figures import visible
from slackwater.simulate.report import Report, Table

_PROSE_COLUMNS = 100
# One very long name should not push every figure off the screen. The JSON and the page have it whole.
_NAME_COLUMNS = 64


def as_json(report: Report) -> str:
    options = orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE | orjson.OPT_SERIALIZE_NUMPY
    return orjson.dumps(report.data, option=options | orjson.OPT_NON_STR_KEYS).decode()


def as_text(report: Report) -> str:
    blocks = [visible(report.title), "\n".join(map(_prose, report.summary))]
    blocks += [_table(section) for section in report.sections if isinstance(section, Table)]
    if report.method:
        blocks.append("\n".join(["Method", *(_prose(item, "- ") for item in report.method)]))
    return "\n\n".join(filter(None, blocks)) + "\n"


def _prose(text: str, bullet: str = "") -> str:
    return textwrap.fill(
        visible(text),
        _PROSE_COLUMNS,
        initial_indent=bullet,
        subsequent_indent=" " * len(bullet),
        break_long_words=False,
        break_on_hyphens=False,
    )


def _table(table: Table) -> str:
    rows = [[_shortened(visible(cell)) for cell in row] for row in (table.header, *table.rows)]
    widths = [max(map(_width, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    lines = [visible(table.title), *(_line(row, widths, table.text_columns) for row in rows)]
    return "\n".join([*lines, _prose(table.note)] if table.note else lines)


def _line(row: Sequence[str], widths: Sequence[int], text_columns: int) -> str:
    cells = []
    for column, (cell, width) in enumerate(zip(row, widths, strict=True)):
        padding = " " * (width - _width(cell))
        cells.append(cell + padding if column < text_columns else padding + cell)
    return "  ".join(cells).rstrip()


def _shortened(text: str) -> str:
    """Keeps both ends, since generated names tend to differ at the end."""
    if _width(text) <= _NAME_COLUMNS:
        return text
    kept = _NAME_COLUMNS // 2
    while _width(short := f"{text[:kept]}...{text[-kept:]}") > _NAME_COLUMNS:
        kept -= 1
    return short


def _width(text: str) -> int:
    """The columns that a terminal gives it."""
    spacing = (c for c in text if unicodedata.category(c) not in ("Mn", "Me"))
    return sum(2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in spacing)
