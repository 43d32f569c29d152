"""An emulated NVIDIA driver: builds its two libraries and sets up a node's cards.

docs/emulated-gpu.md says what it models.
"""

import contextlib
import enum
import hashlib
import json
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path

SOURCE_DIR = Path(__file__).parent
LIBRARY_SOURCE_DIRS = {"libcuda.so.1": ("node", "cuda"), "libnvidia-ml.so.1": ("node", "nvml")}
COMPILER_FLAGS = (
    *("-std=gnu11", "-D_GNU_SOURCE", "-O2", "-Wall", "-Wextra", "-Werror"),
    *("-shared", "-fPIC", "-pthread", "-fvisibility=hidden", "-Wl,-z,defs"),
    # As in NVIDIA's libraries, a preloaded hook sees a program's calls and not the driver's own.
    "-Wl,-Bsymbolic",
)
MAX_CARDS = 8  # as in node/cards.h
MODEL = "Emulated NVIDIA GPU"


class ComputeMode(enum.IntEnum):
    DEFAULT = 0
    PROHIBITED = 2
    EXCLUSIVE_PROCESS = 3


def build(out_dir: Path) -> None:
    """Compile libcuda.so.1 and libnvidia-ml.so.1 into out_dir, unless they are up to date."""
    stamp = out_dir / ".gpu-driver.sha256"
    digest = _source_digest()
    outputs = [stamp, *(out_dir / library for library in LIBRARY_SOURCE_DIRS)]
    if all(path.exists() for path in outputs) and stamp.read_text() == digest:
        return
    out_dir.mkdir(parents=True, exist_ok=True)
    # Renamed into place, because rewriting a loaded library crashes the processes that use it.
    with tempfile.TemporaryDirectory(dir=out_dir) as scratch:
        for library, directories in LIBRARY_SOURCE_DIRS.items():
            sources = sorted(path for name in directories for path in (SOURCE_DIR / name).glob("*.c"))
            built = Path(scratch, library)
            command = ["gcc", *COMPILER_FLAGS, f"-Wl,-soname,{library}", "-I", SOURCE_DIR, "-o", built]
            subprocess.run([*command, *sources], check=True)
            built.chmod(0o755)
            built.replace(out_dir / library)
    stamp.write_text(digest)


def create_cards(
    state_dir: Path, uuids: list[str], memory_bytes: int = 80 << 30, *, seconds_per_gib: float = 0.1
) -> None:
    """Make one node's state directory. Called again, it resets the cards' modes and keeps their users.

    seconds_per_gib is how long a checkpoint, and a restore, takes for each GiB that a process holds.
    """
    if len(uuids) > MAX_CARDS:
        raise ValueError(f"a node has at most {MAX_CARDS} cards, not {len(uuids)}")
    for uuid in uuids:
        if not re.fullmatch(r"GPU-[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", uuid):
            raise ValueError(f"{uuid!r} is not of the form GPU-01234567-89ab-cdef-0123-456789abcdef")
    state_dir.mkdir(parents=True, exist_ok=True)
    state_dir.chmod(0o755)
    for name in ("ledger", "locks"):
        (state_dir / name).touch()
        (state_dir / name).chmod(0o666)
    card = {
        "memory_bytes": memory_bytes,
        "seconds_per_gib": seconds_per_gib,
        "compute_mode": ComputeMode.DEFAULT,
        "mig": False,
        "utilisation": 0,
        "model": MODEL,
    }
    _write_cards(state_dir, [{"uuid": uuid, **card} for uuid in uuids])


def configure_card(
    state_dir: Path,
    uuid: str,
    *,
    compute_mode: ComputeMode | None = None,
    mig: bool | None = None,
    utilisation: int | None = None,
    model: str | None = None,
) -> None:
    """Change a card's modes, model or utilisation in percent. Running processes see the change at once."""
    cards = {card["uuid"]: card for card in map(json.loads, (state_dir / "cards").read_text().splitlines())}
    changes = {"compute_mode": compute_mode, "mig": mig, "utilisation": utilisation, "model": model}
    cards[uuid].update({name: value for name, value in changes.items() if value is not None})
    _write_cards(state_dir, list(cards.values()))


def set_process_load(pid: int, percent: int) -> None:
    """Make a process that has called cuInit this busy on its cards. It is idle while it is locked."""
    for descriptor in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            if descriptor.readlink().name.startswith("memfd:emulated-gpu-control"):
                with descriptor.open("r+b") as control:
                    control.write(percent.to_bytes(4, sys.byteorder))
                return
    raise ValueError(f"process {pid} has not called cuInit")


def expose_cards(device_dir: Path, indices: Iterable[int]) -> Path:
    """Leave only these cards' device files in a directory, as a runtime does in a container's /dev."""
    device_dir.mkdir(exist_ok=True)
    for device in device_dir.glob("nvidia*"):
        device.unlink()
    for index in indices:
        (device_dir / f"nvidia{index}").touch()
    return device_dir


def _write_cards(state_dir: Path, cards: list[dict]) -> None:
    """One JSON object a line. node/cards.c scans the keys in this order, and takes no booleans."""
    draft = state_dir / "cards.new"
    draft.write_text("".join(json.dumps({**card, "mig": int(card["mig"])}) + "\n" for card in cards))
    draft.chmod(0o644)
    draft.replace(state_dir / "cards")


def _source_digest() -> str:
    digest = hashlib.sha256(" ".join(COMPILER_FLAGS).encode())
    for path in sorted(SOURCE_DIR.glob("*/*.[ch]")):
        digest.update(path.name.encode() + path.read_bytes())
    return digest.hexdigest()
