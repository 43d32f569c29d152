"""One GPU node without Kubernetes: the real agent, guard, processes and cgroups, on the emulated driver."""

import contextlib
import itertools
import json
import os
import select
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from slackwater.api.names import GUARD_DIRECTORY, GUARD_VOLUME, NVIDIA_GPU
from tests.testbed import cgroups, gpu_driver, gpu_guard, paths
from tests.testbed.cluster import ClusterError
from tests.testbed.steps import wait_until
from tests.unit import builders as a

CARD = "GPU-aaaaaaaa-0123-4567-89ab-cdef01234567"
SOCKET = f"{GUARD_DIRECTORY}/agent.sock"
OWNER = "model"
_PATIENCE_SECONDS = 60

# A root of its own that shows the machine's programs, with the guard's volume mounted as the webhook does.
_CONTAINER = f"""
set -e; root=$1 volume=$2 shown=$3; shift 3
mount -t tmpfs root "$root"
for each in $shown; do mkdir "$root$each"; mount --rbind "$each" "$root$each"; done
mkdir "$root{GUARD_DIRECTORY}"; mount --bind -o ro "$volume" "$root{GUARD_DIRECTORY}"
exec chroot "$root" "$@"
"""


class EndedError(Exception):
    pass


class Program:
    """`program.call(name, ...)` runs that function of tenant.py or agent.py in it."""

    def __init__(self, command: list, environment: dict[str, str], log: Path) -> None:
        with log.open("a") as errors:
            self.process = subprocess.Popen(
                command,
                env=environment,
                cwd=paths.CHECKOUT,
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
            )
        self.pid, self._log = self.process.pid, log

    def call(self, name: str, *arguments):
        self.begin(name, *arguments)
        return self.finish()

    def begin(self, name: str, *arguments) -> None:
        with contextlib.suppress(BrokenPipeError):
            self.process.stdin.write(json.dumps([name, *arguments]).encode() + b"\n")

    def has_answered(self, within: float = 0) -> bool:
        return bool(select.select([self.process.stdout], [], [], within)[0])

    def finish(self):
        if not self.has_answered(_PATIENCE_SECONDS) or not (line := self.process.stdout.readline()):
            raise EndedError(f"process {self.pid} gave no answer: {self._log.read_text()[-2000:]}")
        return json.loads(line)

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()
        self.process.stdin.close()
        self.process.stdout.close()


class GpuNode:
    """It has one card of 80 GiB, whose owner is the container `main` of the pod OWNER."""

    def __init__(self, directory: Path, pod_cgroups: Path, libraries: Path, seconds_per_gib: float) -> None:
        self.directory, self._pod_cgroups = directory, pod_cgroups
        self.volume = directory / a.uid_of(OWNER) / "volumes/kubernetes.io~empty-dir" / GUARD_VOLUME
        self.guard, self.driver_calls = gpu_guard.install(self.volume), directory / "driver-calls"
        self.terms = {"guardRequired": True, "relendAfterSeconds": 0, "maxStallSeconds": 30}
        self.is_injected, self.programs = True, []
        self._jobs, self._versions = {}, itertools.count(1)
        for name in ("state", "plugins", "root"):
            (directory / name).mkdir()
        self.driver_calls.touch()
        gpu_driver.create_cards(directory / "cards", [CARD], seconds_per_gib=seconds_per_gib)
        entry = {"PodUID": a.uid_of(OWNER), "ContainerName": "main", "ResourceName": NVIDIA_GPU}
        record = {"Data": {"PodDeviceEntries": [entry | {"DeviceIDs": {"0": [CARD]}}]}}
        (directory / "plugins/kubelet_internal_checkpoint").write_text(json.dumps(record))
        self.environment = {
            "PATH": os.environ["PATH"],
            "LD_LIBRARY_PATH": str(libraries),
            "EMULATED_GPU_DIR": str(directory / "cards"),
            "EMULATED_GPU_DEVICES": str(gpu_driver.expose_cards(directory / "dev", [0])),
            "DRIVER_CALL_LOG": str(self.driver_calls),
        }

    def start_agent(self, *, with_api_server: bool = True) -> None:
        self.agent = self._start([sys.executable, "-m", f"{__name__}.agent", self.directory], {}, "agent")
        if with_api_server:
            self.show()

    def stop_agent(self) -> None:
        """In good order, as on SIGTERM."""
        self.agent.process.stdin.close()
        assert self.agent.process.wait(_PATIENCE_SECONDS) == 0

    def start_process(self, pod: str = OWNER, container: str = "main", *, guarded: bool = True) -> Program:
        """Any such process can reach the owner's socket."""
        prefixes = (
            sys.prefix,
            sys.base_prefix,
            paths.CHECKOUT,
            self.directory,
            "/usr",
            "/etc",
            "/dev",
            "/proc",
        )
        places = (*prefixes, self.environment["LD_LIBRARY_PATH"], "/bin", "/lib", "/lib64")
        shown = " ".join({f"/{Path(each).parts[1]}" for each in places if Path(each).exists()})
        contained = ["unshare", "--mount", "sh", "-c", _CONTAINER, "sh", self.directory / "root"]
        preload = [f"LD_PRELOAD={GUARD_DIRECTORY}/guard.so"] if guarded else []
        return self._start_tenant(pod, container, [*contained, self.volume, shown, "env", *preload], {})

    def lend(self, name: str, loan: int, *, transparent: bool = True, guarded: bool = True) -> Program:
        """Grants the loan, and starts the job's process."""
        terms = {"nodeName": a.NODE, "card": CARD, "ownerContainerId": a.container_id(OWNER), "memory": loan}
        self._jobs[name] = {"job": f"shop/{name}", "transparent": transparent, "loan": terms}
        variables = {"LD_PRELOAD": str(self.guard), "SLACKWATER_GPU_LOAN": str(loan)} if guarded else {}
        return self._start_tenant(name, "main", [], variables)

    def end_loan(self, name: str) -> None:
        del self._jobs[name]

    def show(self) -> None:
        """Tells the agent of the pods, terms and loans as they are now."""
        mounts = [{"name": GUARD_VOLUME, "mountPath": GUARD_DIRECTORY}] if self.is_injected else []
        main = a.container(limits={NVIDIA_GPU: "1"}, volumeMounts=mounts)
        volumes = {"volumes": [{"name": GUARD_VOLUME, "emptyDir": {}}]}
        pods = [a.pod(OWNER, main, a.container("helper"), spec=volumes)]
        pods += [a.pod(name, age=-index) for index, name in enumerate(self._jobs)]
        owner = {"pod": f"shop/{OWNER}", "strategy": "Aggressive", "warmupSeconds": 0}
        spec = {
            "owners": {a.uid_of(OWNER): owner | {"containers": {"main": {"gpu": self.terms}}}},
            "runs": {a.uid_of(name): order for name, order in self._jobs.items()},
        }
        ledger = a.api_object("NodeLedger", a.NODE, namespace=None, spec=spec)
        for each in (*pods, ledger):
            each["metadata"]["resourceVersion"] = str(next(self._versions))
        self.agent.call("show", pods, ledger)

    def card_report(self) -> dict:
        return self.agent.call("cards").get(CARD, {})

    def run_report(self, name: str) -> dict:
        """From the agent's journal."""
        with contextlib.suppress(FileNotFoundError):
            entries = json.loads((self.directory / "state/journal.json").read_bytes())["entries"]
            return {key: value for key, value in entries.get(a.uid_of(name), {}).items() if value is not None}
        return {}

    def _start_tenant(self, pod: str, container: str, prefix: list, variables: dict[str, str]) -> Program:
        cgroup = self._pod_cgroups / f"pod{a.uid_of(pod)}" / a.container_id(pod, container)
        cgroup.mkdir(parents=True, exist_ok=True)
        joined = ["sh", "-c", 'echo $$ > "$0/cgroup.procs" && exec "$@"', cgroup]
        tenant = [sys.executable, "-P", Path(__file__).with_name("tenant.py")]
        return self._start([*joined, *prefix, *tenant], variables, pod)

    def _start(self, command: list, variables: dict[str, str], name: str) -> Program:
        self.programs.append(Program(command, self.environment | variables, self.directory / f"{name}.log"))
        return self.programs[-1]


@contextlib.contextmanager
def gpu_node(libraries: Path, seconds_per_gib: float = 0) -> Iterator[GpuNode]:
    """`libraries` has the emulated driver. Its cgroups are below the caller's own."""
    if os.geteuid():
        raise ClusterError("a GPU node needs root, for its cgroups and mounts")
    if cgroups.is_v2():
        own = cgroups.MOUNT / Path("/proc/self/cgroup").read_text().strip().partition("::/")[2]
    else:
        own = cgroups.callers_v1_cgroups()["memory"]
    with tempfile.TemporaryDirectory(prefix="gpu-node-") as name:
        directory = Path(name)
        top = own / directory.name
        (top / "kubepods/burstable").mkdir(parents=True)
        link = directory / ("cgroup" if cgroups.is_v2() else "cgroup/memory")
        link.parent.mkdir(exist_ok=True)
        link.symlink_to(top)
        node = None
        try:
            yield (node := GpuNode(directory, top / "kubepods/burstable", libraries, seconds_per_gib))
        finally:
            for program in node.programs if node else ():
                program.kill()
            wait_until(lambda: not cgroups.processes_below(top), "the node's cgroups are empty")
            for each, _, _ in os.walk(top, topdown=False):
                Path(each).rmdir()
