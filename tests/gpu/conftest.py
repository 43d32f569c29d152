"""SLACKWATER_GPU=real runs the contract on the machine's own driver, and leaves out the emulation's tests."""

import contextlib
import os
import tempfile
from pathlib import Path

import pytest

from tests.gpu.harness import CONTRACT, DRIVER, EMULATED_CARDS, Worker
from tests.gpu.scripted_agent import ScriptedAgent
from tests.testbed import gpu_driver, gpu_guard

if DRIVER not in ("emulated", "real"):
    raise pytest.UsageError(f"SLACKWATER_GPU must be 'emulated' or 'real', not {DRIVER!r}")
collect_ignore = (
    [path.name for path in Path(__file__).parent.glob("test_*.py") if path.name not in CONTRACT]
    if DRIVER == "real"
    else []
)
TIMINGS = pytest.StashKey[dict[str, float]]()


def pytest_terminal_summary(terminalreporter, config):
    if timings := config.stash.get(TIMINGS, None):
        terminalreporter.section(f"timings on the {DRIVER} driver")
        for what, seconds in timings.items():
            terminalreporter.line(f"{seconds * 1000:10.1f} ms  {what}")


@pytest.fixture
def timings(pytestconfig):
    """Seconds by what took them. They are printed at the end, and nothing is asserted of them."""
    return pytestconfig.stash.setdefault(TIMINGS, {})


@pytest.fixture(scope="session")
def state_dir():
    # Not under pytest's own temporary directory, which other users cannot enter.
    with tempfile.TemporaryDirectory(prefix="emulated-gpu-") as directory:
        gpu_driver.create_cards(Path(directory), EMULATED_CARDS, seconds_per_gib=0)
        yield Path(directory)


@pytest.fixture(scope="session")
def environment(state_dir, tmp_path_factory):
    if DRIVER == "real":
        return dict(os.environ)
    libraries = tmp_path_factory.mktemp("gpu-driver")
    gpu_driver.build(libraries)
    inherited = {name: value for name, value in os.environ.items() if not name.endswith("_VISIBLE_DEVICES")}
    return inherited | {
        "LD_LIBRARY_PATH": str(libraries),
        "EMULATED_GPU_DIR": str(state_dir),
        "EMULATED_GPU_DEVICES": str(gpu_driver.expose_cards(state_dir / "dev", range(len(EMULATED_CARDS)))),
    }


@pytest.fixture
def spawn(environment):
    """Starts workers that have not called the driver yet, and ends them after the test."""
    with contextlib.ExitStack() as workers:

        def start(launcher=(), **variables):
            return workers.enter_context(contextlib.closing(Worker(environment | variables, launcher)))

        yield start


@pytest.fixture(scope="session")
def agent(environment):
    """A process with no context, which reads NVML and calls the checkpoint API."""
    with contextlib.closing(Worker(environment)) as worker:
        worker.nvmlInit()
        worker.cuInit(0)
        yield worker


@pytest.fixture(scope="session")
def card(agent):
    """The UUID of CUDA's device 0."""
    return agent.device_uuids()[0]


@pytest.fixture(scope="session")
def twin(agent, card):
    """Another card of the same model."""
    alike = [each for each in agent.card_uuids() if agent.query(each, "Name") == agent.query(card, "Name")]
    if len(alike) < 2 or int(agent.nvmlSystemGetDriverVersion().split(".")[0]) < 580:
        pytest.skip("moving between cards takes two of one model, and driver 580")
    return next(each for each in alike if each != card)


@pytest.fixture
def spawn_job(spawn):
    """Starts workers with the primary context of device 0 current."""

    def start(**variables):
        worker = spawn(**variables)
        worker.open_context()
        return worker

    return start


@pytest.fixture
def job(spawn_job):
    return spawn_job()


@pytest.fixture(scope="session")
def guard():
    # Not under pytest's own temporary directory, which may be too long for a socket's path.
    with tempfile.TemporaryDirectory(prefix="guard-") as directory:
        yield gpu_guard.install(Path(directory))


@pytest.fixture
def script(guard, card):
    """The test plays the agent, which has lent some of the card."""
    with contextlib.closing(ScriptedAgent(guard.parent)) as scripted:
        scripted.tell({card: 0})
        yield scripted


@pytest.fixture(scope="module")
def owner(environment, guard):
    """A guarded process with a context, which the tests of a module share."""
    with contextlib.closing(Worker(environment | {"LD_PRELOAD": str(guard)})) as worker:
        worker.open_context()
        worker.nvmlInit()
        yield worker
