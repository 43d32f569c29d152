"""A handle on a running cluster, for tests and the demo."""

import json
import shutil
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from tests.testbed import images, network, paths
from tests.testbed.machine import Machine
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

    def on_node(
        self, node: str, *argv: str, stdin: str | None = None, check: bool = True, timeout: float = 120
    ) -> str:
        """Run a command as root in the node's namespaces, and return its standard output."""
        return self._machine(node).run(*argv, stdin=stdin, check=check, timeout=timeout)

    def restart_kubelet(self, node: str) -> None:
        """Return when the new kubelet answers and the device plugin has registered with it."""
        self._machine(node).restart("kubelet")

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
