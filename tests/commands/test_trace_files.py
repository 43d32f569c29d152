"""Trace files that take a real process or real sizes."""

import gzip
import subprocess

import pytest

from slackwater.simulate.files import read_trace
from slackwater.simulate.trace import InputError
from tests.commands.conftest import SLACKWATER
from tests.unit.trace_files import CLEAN, NOON, table


@pytest.mark.parametrize("pipe", ["/dev/stdin", "-"])
def test_a_piped_trace_gives_piped_decisions_in_utf_8_in_any_locale_and_zone(pipe):
    ended = subprocess.run(
        [SLACKWATER, "simulate", "sizing", pipe, "--decisions", "/dev/stdout"],
        input=gzip.compress(CLEAN.replace(str(NOON), "2024-01-13 12:00").encode("utf-16")),
        env={"TZ": "EST5", "LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"},
        capture_output=True,
        timeout=60,
    )
    assert ended.returncode == 0, ended.stderr
    assert ended.stdout.decode().splitlines()[:3] == [
        "timestamp,workload,cpu_request,memory_request",
        f"{NOON},café,2,2147483648",
        f"{NOON},web,1.5,1073741824",
    ]


@pytest.mark.parametrize(
    ("filler", "level", "message"),
    [
        ("\n" * 2**20, 1, "lines so far are blank or repeated"),
        (f"0,a,1,1,1,{'1':>1000}\n" * 1000, 1, "lines so far are blank or repeated"),
        ("".join(f"{time},a,1,1,1,{'1':>50000}\n" for time in range(20)), 9, "over 200 times its size"),
        ("\0" * 2**20, 9, "over the limit of 65,536 characters"),
    ],
    ids=["line ends", "one row", "padding", "one line"],
)
def test_a_bomb_is_stopped_near_its_start(tmp_path, filler, level, message):
    (tmp_path / "bomb").write_bytes(
        gzip.compress(table().encode()) + gzip.compress(filler.encode(), level) * 500
    )
    shares = []
    with pytest.raises(InputError, match=message):
        read_trace(tmp_path / "bomb", lambda _, done, total: shares.append(done / total))
    assert max(shares) < 0.5
