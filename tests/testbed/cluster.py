"""A handle on a running cluster, for tests and the demo."""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from tests.testbed import cgroups, images, network, paths
from tests.testbed.machine import Machine
from tests.testbed.node import SHARED_DIRECTORY, boot_again
from tests.testbed.s3 import S3Server
from tests.testbed.steps import ClusterError, run, wait_until

__all__ = ["Cluster", "ClusterError"]


@dataclass(frozen=True)
class Cluster:
    kubeconfig: Path
    kubectl_program: Path = paths.KUBECTL
    workload_image: str = images.WORKLOAD.name
    is_local: bool = False

    @classmethod
    def local(cls) -> "Cluster":
        """The cluster that `make up` has started."""
        if not paths.KUBECONFIG.exists():
            raise ClusterError("The local cluster is not up. Start it with `make up`.")
        return cls(paths.KUBECONFIG, is_local=True)

    @classmethod
    def given(cls, kubeconfig: Path) -> "Cluster":
        program = paths.KUBECTL if paths.KUBECTL.exists() else shutil.which("kubectl")
        if not program:
            raise ClusterError("`kubectl` is not on PATH.")
        cluster = cls(kubeconfig.resolve(), Path(program))
        cluster.kubectl("get", "--raw=/readyz", timeout=30)
        return cluster

    def kubectl(
        self, *args: str | Path, stdin: str | None = None, check: bool = True, timeout: float = 120
    ) -> str:
        """Return standard output. A failure raises ClusterError, with standard error in its message."""
        options = [f"--kubeconfig={self.kubeconfig}", f"--cache-dir={paths.KUBECTL_CACHE}"]
        return run(self.kubectl_program, *options, *args, stdin=stdin, check=check, timeout=timeout)

    @cached_property
    def nodes(self) -> list[str]:
        """The nodes that take ordinary pods."""
        nodes = json.loads(self.kubectl("get", "nodes", "--output=json"))["items"]
        if not self.is_local:
            nodes = [node for node in nodes if not node["spec"].get("taints")]
        return sorted(node["metadata"]["name"] for node in nodes)

    @property
    def audit_log(self) -> Path:
        """One JSON line for each write request to the API server."""
        self._require_local()
        return paths.AUDIT_LOG

    @cached_property
    def s3(self) -> S3Server:
        self._require_local()
        return S3Server()

    @property
    def shared_directory(self) -> str:
        """A path that leads to the same files on both nodes."""
        self._require_local()
        return SHARED_DIRECTORY

    def path_on(self, node: str, path: str) -> Path:
        """Where the host sees a file of a running node."""
        return Path(f"/proc/{self._machine(node).pid}/root{path}")

    def pod_cgroup(self, node: str, pod_uid: str) -> Path | None:
        """Where the host sees the pod's memory cgroup, while there is one."""
        pods = cgroups.memory_directory(self._machine(node).name) / "kubepods"
        places = (pods / qos / f"pod{pod_uid}" for qos in ("burstable", "besteffort", ""))
        return next((place for place in places if place.exists()), None)

    def on_node(
        self, node: str, *argv: str, stdin: str | None = None, check: bool = True, timeout: float = 120
    ) -> str:
        """Run a command as root in the node's namespaces, and return its standard output."""
        return self._machine(node).run(*argv, stdin=stdin, check=check, timeout=timeout)

    def restart_kubelet(self, node: str) -> None:
        """Return when the new kubelet answers and the device plugin has registered with it."""
        self._machine(node).restart("kubelet")
        self._await_kubelet(node)

    def kill_kubelet(self, node: str) -> None:
        self._machine(node).kill_service("kubelet")

    def start_kubelet(self, node: str) -> None:
        self._machine(node).start("kubelet")
        self._await_kubelet(node)

    def kill_node(self, node: str) -> None:
        """All of its processes at once."""
        self._machine(node).power_off()

    def boot_node(self, node: str) -> None:
        """After `kill_node`, with the disk that it had."""
        boot_again(self._machine(node))
        self._await_kubelet(node)

    @contextmanager
    def cut_off(self, node: str) -> Iterator[None]:
        """From the control plane and the other node. `on_node` still works."""
        network.cut_off(self._machine(node))
        try:
            yield
        finally:
            network.bring_back(self._machine(node))

    def _await_kubelet(self, node: str) -> None:
        def has_gpus() -> bool:
            metrics = self.kubectl("get", f"--raw=/api/v1/nodes/{node}/proxy/metrics")
            return 'kubelet_device_plugin_registration_total{resource_name="nvidia.com/gpu"}' in metrics

        wait_until(has_gpus, f"the kubelet of {node} is back")

    def _machine(self, node: str) -> Machine:
        self._require_local()
        return {machine.name: machine for machine in network.MACHINES}[node]

    def _require_local(self) -> None:
        if not self.is_local:
            raise ClusterError("Only the local cluster offers this. Mark the test `local`.")
