"""`python -m tests.gpu [pytest's options]` runs the contract, on the machine's NVIDIA driver if it has one.

It needs gcc and the project's dependencies. The project itself need not be installed.
"""

import importlib
import os
import shutil
import sys
from pathlib import Path

HERE = Path(__file__).parent
SOURCE = HERE.parents[1] / "src"
NEEDED = ("pytest", "pynvml", "slackwater.agent.gpu.cuda", "slackwater.agent.gpu.guard_server")


def has_real_card() -> bool:
    import pynvml

    try:
        pynvml.nvmlInit()
        return pynvml.nvmlDeviceGetCount() > 0
    except pynvml.NVMLError_LibraryNotFound:
        return False
    except pynvml.NVMLError as error:  # A pass on the emulation would be taken for the card's.
        sys.exit(f"NVIDIA's driver does not answer: {error}. SLACKWATER_GPU=emulated does without it.")


def main(options: list[str]) -> int:
    sys.path.insert(0, str(SOURCE))
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(SOURCE), os.environ.get("PYTHONPATH")]))
    try:
        pytest, *_ = map(importlib.import_module, NEEDED)
    except ImportError as error:
        sys.exit(f"{error}. Install pytest and requirements/runtime.txt.")
    if options == ["--can-run"]:
        return 0
    if not shutil.which("gcc"):
        sys.exit("gcc is missing. The suite builds the guard with it.")
    if "SLACKWATER_GPU" not in os.environ:
        os.environ["SLACKWATER_GPU"] = "real" if has_real_card() else "emulated"
    from tests.gpu.harness import CONTRACT, DRIVER

    print(f"The GPU contract, on the {DRIVER} driver")
    # The conftest above this directory is the cluster's.
    return pytest.main([f"--confcutdir={HERE}", "-rs", *(str(HERE / name) for name in CONTRACT), *options])


sys.exit(main(sys.argv[1:]))
