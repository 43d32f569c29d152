"""Builds the GPU guard as the image does, for tests and benchmarks."""

import functools
import re
import shutil
import subprocess
import tempfile
from collections.abc import Mapping
from pathlib import Path

HERE = Path(__file__).parent
SOURCE_DIR = HERE.parents[2] / "src/slackwater/native/guard"


@functools.cache
def _compiled() -> bytes:
    with tempfile.TemporaryDirectory() as scratch:
        subprocess.run(["sh", SOURCE_DIR / "build.sh", Path(scratch, "guard.so")], check=True)
        return Path(scratch, "guard.so").read_bytes()


def build(out_dir: Path) -> Path:
    """Put guard.so into out_dir. It is compiled once for each process."""
    out_dir.mkdir(parents=True, exist_ok=True)
    # Renamed into place, because rewriting a loaded library crashes the processes that use it.
    draft = out_dir / "guard.so.new"
    draft.write_bytes(_compiled())
    draft.chmod(0o755)
    return Path(shutil.move(draft, out_dir / "guard.so"))


def install(directory: Path) -> Path:
    """Fill a directory as `placeholder guard` fills a pod's volume, and give the path to preload."""
    guard = build(directory)
    if not (directory / "gate").exists():
        (directory / "gate").write_bytes(bytes(4))
    return guard


def hooked_names() -> set[str]:
    """The driver's functions that the guard takes, without their per-thread forms."""
    return set(re.findall(r"\b(?:cu|nvml)[A-Z]\w+(?=,)", (SOURCE_DIR / "hooks.h").read_text()))


def compile_helper(source: str, output: Path, *flags: str | Path, compiler: str = "gcc") -> Path:
    """Compile one of the C files in this directory."""
    subprocess.run([compiler, "-O2", "-Wall", "-Werror", "-o", output, HERE / source, *flags], check=True)
    return output


def call_cost_ns(guard: Path, environment: Mapping[str, str]) -> float:
    """What the guard adds to an allocation that succeeds, in an owner whose gate is as it is now.

    The driver here answers at once, since the emulation's own microseconds would drown the difference.
    """
    plain = {name: value for name, value in environment.items() if name != "LD_PRELOAD"}
    with tempfile.TemporaryDirectory() as scratch:
        driver = compile_helper("instant_driver.c", Path(scratch, "instant.so"), "-shared", "-fPIC")
        program = compile_helper("call_cost.c", Path(scratch, "call-cost"), "-ldl")
        without, with_guard = (
            float(subprocess.check_output([program, driver], env=variables))
            for variables in (plain, plain | {"LD_PRELOAD": str(guard)})
        )
    return with_guard - without
