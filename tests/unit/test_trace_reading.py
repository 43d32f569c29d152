"""Traces as people save them."""

import gzip
import os
from pathlib import Path

import pytest

from slackwater.simulate.files import read_trace, source
from tests.unit.trace_files import (
    BITBRAINS,
    CLEAN,
    HEADER,
    NOON,
    ROWS,
    SAMPLES,
    read,
    samples,
    table,
)

LINES = CLEAN.splitlines()
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


def each_line(change) -> str:
    return "".join(change(line) + "\n" for line in LINES)


def quoted(line: str, separator: str = ",") -> str:
    return separator.join(f'"{cell}"' for cell in line.split(","))


SAVED_AS = {
    "clean": CLEAN,
    "gzip under a plain name": gzip.compress(CLEAN.encode()),
    "joined gzips": b"".join(gzip.compress(table(row).encode()) for row in ROWS),
    "gzipped UTF-16": gzip.compress(CLEAN.encode("utf-16")),
    **{name: CLEAN.encode(name) for name in ("utf-8-sig", "utf-16-le", "utf-16-be", "utf-32", "cp1252")},
    "BOM before a quote": each_line(quoted).encode("utf-8-sig"),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "CR CR LF": CLEAN.replace("\n", "\r\r\n"),
    "no last line end": CLEAN.rstrip(),
    **{f"separated by {mark!r}": CLEAN.replace(",", mark) for mark in (";", "\t", "|", ", ", " ;\t")},
    "declared separator": "sep=~\n" + CLEAN.replace(",", "~"),
    "quotes": each_line(quoted),
    "padded quotes": each_line(lambda line: quoted(line, " , ")),
    "quotes after tabs": each_line(lambda line: quoted(line, ";\t")),
    "header in words": table(
        *ROWS, header="Time Stamp, WORKLOAD,CPU Request,cpuUsage,Memory-Request,memory usage"
    ),
    "reversed columns": each_line(lambda line: ",".join(line.split(",")[::-1])),
    "extra columns": table(*(f'7,{row},"a\nb"' for row in ROWS), header=f",{HEADER},note"),
    "trailing separators": each_line(lambda line: line + ",,"),
    "blank rows": table("", ROWS[0], "  ", ",,,,,", *ROWS[1:], " , , , , , ", '"",""'),
    "unsorted": table(*ROWS[::-1]),
    "title": 'Usage by timestamp, workload\n"May\n\n' + CLEAN,
    "Markdown fence": f"```csv\n{CLEAN}```\n",
    "joined files": b"".join(table(row).encode("utf-8-sig") for row in ROWS),
    "joined files with titles": "".join("Export,,,,,\n" + table(row) for row in ROWS),
    "joined files in other case": table(ROWS[0]) + table(*ROWS[1:], header=HEADER.upper()),
    "units on some rows": CLEAN.replace("536870912", "512Mi").replace("0.250", "250m"),
    "decimal commas": EUROPEAN,
    "thousands points": EUROPEAN.replace("1073741824", "1.073.741.824"),
    "thousands spaces in cp1252": EUROPEAN.replace("1500000", "1\xa0500\xa0000").encode("cp1252"),
    "thousands commas": CLEAN.replace("1500000", '"1,500,000"'),
}


@pytest.mark.parametrize("content", SAVED_AS.values(), ids=SAVED_AS)
def test_a_file_gives_the_same_samples_however_it_was_saved(tmp_path, content):
    trace = read(tmp_path, content)
    assert list(samples(trace).items()) == list(SAMPLES.items())
    assert trace.skipped == {}


@pytest.mark.parametrize(
    "spelling",
    [
        f"{NOON}.0",
        f"{NOON},0",
        "1.7051472E+09",
        "1,705,147,200",
        f"{NOON}000",
        f"{NOON}000000",
        f"{NOON}000000000",
        "2024-01-13T12:00:00Z",
        "2024-01-13 12:00:00",
        "2024-01-13T17:30:00.000000000+05:30",
        "2024-01-13 07:00-05",
        "2024-01-13 13:00:00 +0100 UTC",
        "20240113T120000Z",
        "2024/1/13 12:00 UTC",
        "13.01.2024 12:00",
        "13/01/2024 12:00:00",
        "1/13/24 12:00 PM",
        "1/13/2024, 12:00:00 AM -12:00",
        "13-Jan-2024 12:00",
        "January 13, 2024 12:00",
        "Sat, 13 Jan 2024 12:00:00 GMT",
    ],
)
def test_a_time_may_be_spelled_in_many_ways(tmp_path, spelling):
    assert samples(read(tmp_path, table(f'"{spelling}",a,1,1,1,1')))["a"][0][0] == NOON


@pytest.mark.parametrize(
    ("cpu", "cores", "memory", "size"),
    [
        ("250m", 0.25, "1Gi", 2**30),
        ("9m", 0.009, "1.5 GiB", 3 * 2**29),
        ("1500000n", 0.0015, "512M", 512e6),
        ("2 cores", 2, "512mb", 512e6),
        ("2.5E-1", 0.25, "1288490188800m", 1288490188.8),
        ("+.5", 0.5, "1'048'576", 2**20),
        ("-0.0", 0, "10,48,576 B", 2**20),
        ("007", 7, "1e3Ki", 1024e3),
    ],
)
def test_amounts_may_have_units(tmp_path, cpu, cores, memory, size):
    assert samples(read(tmp_path, table(f'0,a,1,{cpu},1,"{memory}"'))) == {"a": [[0, 1, cores, 1, size]]}


def test_a_unit_in_the_header_holds_for_bare_numbers(tmp_path):
    header = "timestamp (UTC),workload,cpu_request (m),cpu_usage_cores,Memory request [MiB],memory_usage_kib"
    assert samples(read(tmp_path, table("0,a,250,1,512,1Gi", header=header))) == {
        "a": [[0, 0.25, 1, 2**29, 2**30]]
    }


@pytest.mark.parametrize(
    ("last", "first_sample"),
    [
        ("13/01/2024;b;0,5;1;1;1", [1706745600, 1.5, 1, 2000, 1]),
        ("01/13/2024;b;0.5;1;1;1", [1704153600, 1500, 1, 2, 1]),
    ],
    ids=["day first with decimal commas", "month first with decimal points"],
)
def test_the_last_row_can_settle_how_the_first_is_read(tmp_path, monkeypatch, last, first_sample):
    monkeypatch.setattr(source, "BLOCK_CHARACTERS", 1)
    content = table("01/02/2024;a;1,500;1;2.000;1", last, header=HEADER.replace(",", ";"))
    assert samples(read(tmp_path, content))["a"] == [first_sample]


def test_a_point_is_decimal_unless_the_file_shows_otherwise(tmp_path):
    assert samples(read(tmp_path, table("0,a,1.500,1,1,1")))["a"][0][1] == 1.5


def test_names_stay_text(tmp_path):
    names = [
        "NA",
        "nan",
        "007",
        "7",
        "1e3",
        "-",
        "timestamp",
        "a,b",
        'say "hi"',
        "a\r\nb",
        "Web",
        "web",
        "支付",
    ]
    rows = ['0,"{}",1,1,1,1'.format(name.replace('"', '""')) for name in names]
    assert list(samples(read(tmp_path, table(*rows)))) == sorted(names)


def test_skipped_rows_are_counted_once_each_by_cause(tmp_path):
    gaps = [f"{NOON + 1},web,1,{cell},1,1" for cell in ("", "NaN", "N/A", "null")]
    rows = [
        *ROWS,
        *gaps,
        ",web,1,1,1,1",
        f"{NOON},,1,1,1,1",
        f"{NOON},gone,1,1,,",
        ROWS[0].replace("0.250", "250m"),
    ]
    trace = read(tmp_path, table(*rows))
    assert samples(trace) == SAMPLES
    assert trace.skipped == {
        "no cpu_usage": 4,
        "no timestamp": 1,
        "no workload": 1,
        "no memory_request": 1,
        "duplicate": 1,
    }


def test_run_started_is_kept_for_the_workloads_that_have_it(tmp_path):
    rows = [f"{ROWS[0]},2024-01-13 11:59", f"{ROWS[1]},", f"{ROWS[2]},{NOON + 300}", f"{ROWS[1]},"]
    service, job = read(tmp_path, table(*rows, header=f"{HEADER},run_started")).workloads
    assert (service.run_started, job.run_started.tolist()) == (None, [NOON - 60, NOON + 300])


def test_a_bitbrains_file_is_one_vm_in_cores_and_bytes(tmp_path):
    switched_off = f"{NOON + 300};\t0;\t0.0;\t0.0;\t0.0;\t0.0;\t0.0;\t0.0\n"
    idle = f"{NOON + 600};\t4;\t8000.0;\t0.0;\t0.0;\t2048.0;\t0.0;\t0.0\n"
    trace = read(tmp_path, BITBRAINS + switched_off + idle, "4.csv")
    assert samples(trace) == {"4": [[NOON, 4, 0.5, 2**21, 524800], [NOON + 600, 4, 0, 2**21, 0]]}
    assert trace.skipped == {"switched off": 1}


def test_a_directory_is_one_trace(tmp_path):
    files = {
        "vm.1.CSV": BITBRAINS.encode(),
        "vm.2.csv.gz": gzip.compress(BITBRAINS.encode()),
        "early.csv": table(*ROWS[:2]).encode(),
        "late.txt": table(ROWS[2]).replace(",", ";").encode(),
        **dict.fromkeys(["README.txt", "._early.csv", "plot.png"], b"no trace"),
    }
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    vm = [[NOON, 4, 0.5, 2**21, 524800]]
    assert samples(read_trace(tmp_path)) == SAMPLES | {"vm.1": vm, "vm.2": vm}


def test_a_pipe_is_read_like_a_file():
    reader, writer = os.pipe()
    with os.fdopen(reader, "rb"):
        with os.fdopen(writer, "wb") as pipe:
            pipe.write(gzip.compress(CLEAN.encode()))
        assert samples(read_trace(Path(f"/dev/fd/{reader}"))) == SAMPLES


def test_progress_rises_to_the_size_of_the_file(tmp_path):
    size = (tmp_path / "trace.csv").write_text(table(*(f"{time},a,1,1,1,1" for time in range(2000))))
    calls = []
    read_trace(tmp_path / "trace.csv", lambda *call: calls.append(call))
    assert calls == sorted(calls)
    assert calls[0] < calls[-1] == ("reading", size, size)
