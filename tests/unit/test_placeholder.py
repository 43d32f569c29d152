"""The program that a restore pod runs, as far as it works outside a container."""

import shutil
import subprocess
from pathlib import Path

import pytest

import slackwater
from slackwater.api.names import GUARD_DIRECTORY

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


@pytest.fixture
def with_guard(placeholder, tmp_path) -> Path:
    """The program next to a guard, as in the image."""
    (tmp_path / "guard.so").write_bytes(b"the guard")
    (tmp_path / "volume").mkdir()
    return Path(shutil.copy(placeholder, tmp_path))


@pytest.mark.parametrize("first", [[], ["install", "copy"]], ids=["alone", "with the placeholder"])
def test_the_guard_is_installed_for_any_user(with_guard, tmp_path, first):
    assert run(with_guard, *first, "guard", "volume", umask=0o077, cwd=tmp_path).returncode == 0
    files = (tmp_path / "volume").iterdir()
    assert {file.name: (file.read_bytes(), file.stat().st_mode & 0o777) for file in files} == {
        "guard.so": (b"the guard", 0o755),
        "gate": (bytes(4), 0o644),
        "ld.so.preload": (f"{GUARD_DIRECTORY}/guard.so\n".encode(), 0o644),
    }
    assert (tmp_path / "copy").exists() == bool(first)


def test_a_second_install_keeps_what_the_agent_wrote_into_the_gate(with_guard, tmp_path):
    (tmp_path / "volume/gate").write_bytes(b"\1\0\0\0")
    assert run(with_guard, "guard", tmp_path / "volume").returncode == 0
    assert (tmp_path / "volume/gate").read_bytes() == b"\1\0\0\0"


def test_a_missing_guard_is_named(placeholder, tmp_path):
    failed = run(placeholder, "guard", tmp_path)
    assert (failed.returncode, failed.stderr) == (
        1,
        f"{placeholder.parent}/guard.so: No such file or directory\n",
    )
