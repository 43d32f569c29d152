"""The program that a restore pod runs, as far as it works outside a container."""

import subprocess
from pathlib import Path

import pytest

import slackwater

SOURCE = Path(slackwater.__file__).parent / "native" / "placeholder.c"


@pytest.fixture(scope="module")
def placeholder(tmp_path_factory) -> Path:
    program = tmp_path_factory.mktemp("native") / "placeholder"
    subprocess.run(["gcc", "-static", "-Wall", "-Wextra", "-Werror", "-o", program, SOURCE], check=True)
    return program


def run(*command, **options):
    return subprocess.run(command, capture_output=True, text=True, timeout=30, **options)


@pytest.mark.parametrize("leftover", [None, b"x" * 2_000_000], ids=["fresh", "over an earlier attempt"])
def test_install_makes_a_copy_that_any_user_can_run(placeholder, tmp_path, leftover):
    copy = tmp_path / "copy"
    if leftover:
        copy.write_bytes(leftover)
    assert run(placeholder, "install", copy, umask=0o077).returncode == 0
    assert copy.read_bytes() == placeholder.read_bytes()
    assert copy.stat().st_mode & 0o777 == 0o755


def test_an_install_that_fails_says_where_and_why(placeholder, tmp_path):
    failed = run(placeholder, "install", tmp_path / "missing" / "copy")
    assert (failed.returncode, failed.stderr) == (1, f"{tmp_path}/missing/copy: No such file or directory\n")


@pytest.mark.parametrize("arguments", [[], ["install"], ["wait", "more"]])
def test_anything_else_shows_the_usage(placeholder, arguments):
    refused = run(placeholder, *arguments)
    assert (refused.returncode, refused.stderr.split()[0]) == (2, "usage:")
