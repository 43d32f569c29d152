"""Writing traces and decisions."""

import gzip
import os
import stat
from pathlib import Path

import numpy as np
import pytest

from slackwater.api.names import Resource
from slackwater.simulate.files import read_trace, write_decisions, write_trace
from tests.unit.trace_files import HEADER, samples, table, workload

WEB = [workload("web", [[0, 1, 0.25, 1024, 512]])]
WRITTEN = table("0,web,1,0.25,1024,512")


def test_decisions_are_the_first_sample_and_each_change_by_time_and_name(tmp_path):
    rows = [[time, 9, 9, 9, 9] for time in (10, 20, 30, 40.5)]
    requests = [
        {Resource.CPU: np.array([1, 1, 0.1 + 0.2, 0.1 + 0.2]), Resource.MEMORY: np.array([5.0, 5, 5, 2**40])},
        {Resource.CPU: np.array([2.0, 3, 2, 2]), Resource.MEMORY: np.zeros(4)},
    ]
    write_decisions(tmp_path / "out.csv", [workload("web", rows), workload('a,"é"', rows)], requests)
    assert (tmp_path / "out.csv").read_bytes().decode().split("\n") == [
        "timestamp,workload,cpu_request,memory_request",
        '10,"a,""é""",2,0',
        "10,web,1,5",
        '20,"a,""é""",3,0',
        '30,"a,""é""",2,0',
        "30,web,0.30000000000000004,5",
        "40.5,web,0.30000000000000004,1099511627776",
        "",
    ]


@pytest.mark.parametrize(
    ("name", "cell"),
    [
        *((name, f"'{name}") for name in ("=1+1", "+a", "-a", "@a", "'=a")),
        *((name, f'"\'{name}"') for name in ("\ta", "\ra")),
        ("a;=b", '"a;=b"'),
        ("'a", "'a"),
        ("a=b", "a=b"),
    ],
)
def test_a_spreadsheet_runs_no_name_and_the_name_comes_back(tmp_path, name, cell):
    write_trace(tmp_path / "out.csv", [workload(name, [[0, 1, 1, 1, 1]])])
    assert (tmp_path / "out.csv").read_bytes().decode() == table(f"0,{cell},1,1,1,1")
    assert list(samples(read_trace(tmp_path / "out.csv"))) == [name]


def test_run_started_is_written_only_if_a_workload_has_it(tmp_path):
    write_trace(tmp_path / "out.csv", [*WEB, workload("job", [[7, 1, 1, 1, 1]], run_started=[5])])
    expected = table("0,web,1,0.25,1024,512,", "7,job,1,1,1,1,5", header=f"{HEADER},run_started")
    assert (tmp_path / "out.csv").read_text() == expected


def test_a_gz_path_is_gzipped(tmp_path):
    write_trace(tmp_path / "out.csv.gz", WEB)
    assert gzip.decompress((tmp_path / "out.csv.gz").read_bytes()).decode() == WRITTEN


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    (tmp_path / "out.csv").write_text("old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match=r"No space left .*out\.csv"):
        write_trace(tmp_path / "out.csv", WEB)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"out.csv": "old"}


def test_a_link_and_its_targets_permissions_are_kept(tmp_path):
    (tmp_path / "target").touch(0o600)
    (tmp_path / "link").symlink_to("target")
    write_trace(tmp_path / "link", WEB)
    assert (tmp_path / "target").read_text() == WRITTEN
    assert stat.S_IMODE((tmp_path / "target").stat().st_mode) == 0o600


def test_redirected_standard_output_keeps_what_comes_before_and_after(capfd):
    print("before")
    write_trace(Path("/dev/stdout"), WEB)
    print("after")
    assert capfd.readouterr().out == f"before\n{WRITTEN}after\n"


def test_a_pipe_is_written_in_place():
    reader, writer = os.pipe()
    with os.fdopen(reader) as pipe:
        with os.fdopen(writer, "w"):
            write_trace(Path(f"/dev/fd/{writer}"), WEB)
        assert pipe.read() == WRITTEN
