"""Broken, ambiguous and oversized traces."""

import gzip

import pytest

from slackwater.simulate.files import limits, read_trace
from slackwater.simulate.trace import InputError
from tests.unit.trace_files import BITBRAINS, CLEAN, HEADER, NOON, ROWS, read, table

PACKED = gzip.compress(CLEAN.encode())
WITH_RUNS = f"{HEADER},run_started"
BROKEN = {
    "empty": ("", "trace.csv: it is empty"),
    "no rows": (table(), "trace.csv: there are no rows"),
    "all skipped": (table("0,a,,1,1,1"), "every row was skipped: 1 with 'no cpu_request'"),
    "no header": ("\n".join(ROWS), f"line 1: '{NOON},web.* start the file with {HEADER}"),
    "header last": ("\n".join(sorted(CLEAN.splitlines())), "line 1: this row is above the header on line 4"),
    "missing column": ("Title\n" + CLEAN.replace("cpu_usage", "cpu"), "line 2: .* lacks cpu_usage; add"),
    "missing Bitbrains column": (BITBRAINS.replace("usage [KB]", "usage [MB]"), r"lacks Memory usage \[KB\]"),
    "doubled column": (table(header=f"{HEADER},CPU usage"), "line 1: columns 4 and 7 are both cpu_usage"),
    "unknown unit": (CLEAN.replace("cpu_usage", "cpu_usage (%)"), r"line 1: the unit of 'cpu_usage \(%\)'"),
    "second header differs": (
        CLEAN + "timestamp,workload,cpu_usage,cpu_request,memory_request,memory_usage",
        "line 5: this header differs from the one on line 1",
    ),
    "row of units": (table(",,cores,cores,MiB,MiB", *ROWS), "line 2: cpu_request 'cores' is not an amount"),
    "cut-off row": (CLEAN[:-15], "line 4: the header has 6 cells, but .* has 5; if it is cut off"),
    "unquoted comma": (table("0,a,1,0,5,1,1"), "line 2: .* has 7; put quotes"),
    "long and short rows": (table("0,a,1,1,1,1,1", "1,a,1,1,1"), "line 2: .* has 7"),
    "open quote": (table(ROWS[0], '0,"a,1,1,1,1', ROWS[1]), "line 3: a quote in .* is never closed"),
    "stray quotes": (table('0,"a,1,1,1,1', '1,"a,1,1,1,1'), "line 2: a quote in .* is never closed"),
    "line after a long cell": (table('0,"a\nb",1,1,1,1', "", "0,c,x,1,1,1"), "line 5: cpu_request 'x'"),
    "date order in doubt": (
        table("01/01/2024,a,1,1,1,1", "01/02/2024,a,1,1,1,1"),
        "line 3: timestamp '01/02/2024' can be read with the month first or .* write dates as 2024-01-31",
    ),
    "both date orders": (
        table("13/01/2024,a,1,1,1,1", "01/14/2024,a,1,1,1,1"),
        "line 3: timestamp '01/14/2024' implies the month first, but timestamp '13/01/2024' on line 2",
    ),
    "decimal mark in doubt": (table('0,a,"1,500",1,1,1'), "line 2: cpu_request '1,500' can be read with"),
    "both decimal marks": (
        table('0,a,"0,5",0.5,1,1'),
        "line 2: cpu_usage '0.5' implies a decimal point, but",
    ),
    "two rows for one time": (
        table(*ROWS, ROWS[0].replace("0.250", "0.3")),
        f"line 5: 'web' has cpu_usage 0.3 at time {NOON}, but 0.25 in .*trace.csv, line 2; remove one",
    ),
    "stray time": (table(*ROWS, "0,web,1,1,1,1"), "line 5: time 0 is over the limit of 10 years"),
    "spreadsheet days": (table("45304.5,a,1,1,1,1", "45304.6,a,1,1,1,1"), "line 2: time 45304.5 looks like"),
    "run start on some rows": (
        table("5,a,1,1,1,1,0", "6,a,1,1,1,1,", header=WITH_RUNS),
        "line 3: run_started of 'a' is empty",
    ),
    "run start too late": (
        table("5,a,1,1,1,1,6", header=WITH_RUNS),
        "line 2: run_started of 'a' is 6, after",
    ),
    "long name": (table(f"0,{'a' * 513},1,1,1,1"), "line 2: workload 'a+'... is over the limit of 512"),
    "long line": (CLEAN + "a" * 70_000, "line 5: .* over the limit of 65,536 characters"),
    "cut-off gzip": (PACKED[:-9], "trace.csv: the gzip data is cut off"),
    "wrong checksum": (PACKED[:-8] + bytes(8), "the gzip data is damaged"),
    "damaged gzip": (PACKED[:10] + b"\xff" * 20, "the gzip data is damaged"),
    "cut-off UTF-16": (CLEAN.encode("utf-16")[:-1], "UTF-16 .* damaged or cut off"),
    "xlsx": (b"PK\x03\x04\x14\x00", "an xlsx workbook .* save the sheet as CSV"),
    "gzipped twice": (gzip.compress(PACKED), "gzipped twice"),
    "tar": (gzip.compress(b"trace.csv".ljust(257, b"\0") + b"ustar\0"), "a tar archive; unpack it"),
}


@pytest.mark.parametrize(("content", "message"), BROKEN.values(), ids=BROKEN)
def test_a_broken_file_gets_its_line_and_cause(tmp_path, content, message):
    with pytest.raises(InputError, match=message) as raised:
        read(tmp_path, content)
    assert str(raised.value).startswith(str(tmp_path / "trace.csv"))


@pytest.mark.parametrize(
    ("column", "cell", "cause"),
    [
        *(("cpu_usage", cell, "is not an amount") for cell in ("inf", "true", "1_0", "1Gi", "5%", "\x1b[2J")),
        *(("cpu_usage", cell, "is too large") for cell in ("250000000", "250M", "1e999")),
        ("cpu_usage", "-0.1", "is negative"),
        ("cpu_usage", "1.2.3", "has a separator out of place"),
        ("memory_usage", "512m", "is in thousandths of a byte"),
        ("memory_usage", "2Pi", "is too large"),
        *(("timestamp", cell, "is not a time") for cell in ("Total", "-1", "2024-02-30", "12:00", "1,200")),
        ("timestamp", "2024-01-13 12:00 CET", "is not a time"),
        *(("timestamp", cell, "is not between") for cell in ("202401131200", "20240113120000", "1969-12-31")),
    ],
)
def test_a_bad_value_is_shown_with_its_column(tmp_path, column, cell, cause):
    row = dict(zip(HEADER.split(","), ROWS[2].split(","), strict=True)) | {column: f'"{cell}"'}
    with pytest.raises(InputError) as raised:
        read(tmp_path, table(*ROWS[:2], ",".join(row.values())))
    assert f"line 4: {column} {cell!r} {cause}" in str(raised.value)


def test_files_that_disagree_are_both_named(tmp_path):
    (tmp_path / "a.csv").write_text(table("0,web,1,1,1,1", "1,web,1,1,1,1"))
    (tmp_path / "b.csv").write_text(table("1,web,1,1,1,2"))
    with pytest.raises(InputError, match=r"b\.csv, line 2: .*a\.csv, line 3"):
        read_trace(tmp_path)


def test_a_directory_needs_a_trace_in_it(tmp_path):
    with pytest.raises(InputError, match=r"there are no \.csv"):
        read_trace(tmp_path)


@pytest.mark.parametrize(
    ("limit", "enough"), [("MOST_ROWS", 3), ("MOST_WORKLOADS", 2), ("MOST_BYTES", len(CLEAN.encode()))]
)
def test_a_trace_may_reach_a_limit_but_not_pass_it(tmp_path, monkeypatch, limit, enough):
    monkeypatch.setattr(limits, limit, enough)
    assert len(read(tmp_path, PACKED).workloads) == 2
    monkeypatch.setattr(limits, limit, enough - 1)
    with pytest.raises(InputError, match="over the limit"):
        read(tmp_path, PACKED)
