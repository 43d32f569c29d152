"""The local cluster is what the other tests take it to be."""

import json
import secrets
from collections.abc import Iterator

import pytest
from kubernetes.utils import parse_quantity

from tests.testbed.cluster import Cluster
from tests.testbed.steps import wait_until

pytestmark = pytest.mark.local

RESTRICTED = {
    "runAsUser": 1000,
    "runAsNonRoot": True,
    "readOnlyRootFilesystem": True,
    "allowPrivilegeEscalation": False,
    "capabilities": {"drop": ["ALL"]},
    "seccompProfile": {"type": "RuntimeDefault"},
}
LIST_CARDS = """
import json, os, uuid, pynvml
from cuda.bindings import driver

driver.cuInit(0)
pynvml.nvmlInit()
cuda = [driver.cuDeviceGetUuid(index)[1].bytes for index in range(driver.cuDeviceGetCount()[1])]
nvml = [pynvml.nvmlDeviceGetHandleByIndex(index) for index in range(pynvml.nvmlDeviceGetCount())]
print(json.dumps({
    "allocated": os.environ["NVIDIA_VISIBLE_DEVICES"].split(","),
    "cuda": [f"GPU-{uuid.UUID(bytes=card)}" for card in cuda],
    "nvml": [pynvml.nvmlDeviceGetUUID(card) for card in nvml],
}))
"""


class Pods:
    """Pods of the workload image, in a namespace that enforces Pod Security "restricted"."""

    def __init__(self, cluster: Cluster, namespace: str) -> None:
        self.cluster = cluster
        self.namespace = namespace

    def kubectl(self, *args: str, stdin: str | None = None) -> str:
        return self.cluster.kubectl(f"--namespace={self.namespace}", *args, stdin=stdin)

    def start(self, name: str, node: str, *python_args: str, **container_fields: object) -> None:
        container = {
            "name": "main",
            "image": self.cluster.workload_image,
            "command": ["python3", *python_args],
            "securityContext": RESTRICTED,
            **container_fields,
        }
        spec = {
            "containers": [container],
            "nodeSelector": {"kubernetes.io/hostname": node},
            "restartPolicy": "Never",
            "terminationGracePeriodSeconds": 1,
        }
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec}
        self.kubectl("create", "--filename=-", stdin=json.dumps(pod))

    def status(self, name: str, field: str) -> str:
        return self.kubectl("get", "pod", name, f"--output=jsonpath={{.status.{field}}}")

    def output(self, name: str) -> str:
        wait_until(lambda: self.status(name, "phase") in ("Succeeded", "Failed"), f"pod {name} has ended", 60)
        logs = self.kubectl("logs", name)
        assert self.status(name, "phase") == "Succeeded", logs
        return logs


@pytest.fixture(scope="module")
def pods(cluster: Cluster) -> Iterator[Pods]:
    pods = Pods(cluster, f"testbed-{secrets.token_hex(3)}")
    cluster.kubectl("create", "namespace", pods.namespace)
    cluster.kubectl("label", "namespace", pods.namespace, "pod-security.kubernetes.io/enforce=restricted")
    wait_until(lambda: pods.kubectl("get", "serviceaccount/default"), "the namespace takes pods")
    yield pods
    cluster.kubectl("delete", "namespace", pods.namespace, "--wait=false")


def test_the_api_server_is_kubernetes_1_34(cluster: Cluster) -> None:
    assert json.loads(cluster.kubectl("get", "--raw=/version"))["gitVersion"].startswith("v1.34.")


def test_each_node_offers_two_cpus_eleven_gib_and_two_gpus(cluster: Cluster) -> None:
    assert cluster.nodes == ["node-1", "node-2"]
    for node in json.loads(cluster.kubectl("get", "nodes", "--output=json"))["items"]:
        allocatable = node["status"]["allocatable"]
        offered = [parse_quantity(allocatable[name]) for name in ("cpu", "memory", "nvidia.com/gpu")]
        assert offered == [2, 11 << 30, 2]


def test_a_restricted_gpu_pod_sees_exactly_its_card(cluster: Cluster, pods: Pods) -> None:
    for node in cluster.nodes:
        pods.start(f"gpu-{node}", node, "-c", LIST_CARDS, resources={"limits": {"nvidia.com/gpu": 1}})

    first, second = (json.loads(pods.output(f"gpu-{node}")) for node in cluster.nodes)

    for seen in (first, second):
        assert len(seen["allocated"]) == 1
        assert seen["cuda"] == seen["nvml"] == seen["allocated"]
    assert first["allocated"] != second["allocated"]


def test_pods_and_the_api_server_reach_each_other(pods: Pods) -> None:
    pods.start("server", "node-1", "-m", "http.server", "8000")
    proxy = f"/api/v1/namespaces/{pods.namespace}/pods/server:8000/proxy/etc/debian_version"
    wait_until(lambda: pods.kubectl("get", f"--raw={proxy}"), "the API server reaches the pod", 60)
    connect = (
        "import os, socket;"
        f"socket.create_connection(('{pods.status('server', 'podIP')}', 8000), 10);"
        "socket.create_connection((os.environ['KUBERNETES_SERVICE_HOST'], 443), 10);"
        "print('connected')"
    )

    pods.start("client", "node-2", "-c", connect)

    assert pods.kubectl("exec", "server", "--", "python3", "-c", connect) == "connected\n"
    assert pods.output("client") == "connected\n"


def test_the_audit_log_says_who_wrote_what(cluster: Cluster, pods: Pods) -> None:
    pods.kubectl("create", "configmap", "audited")

    def writers() -> list[str]:
        lines = [line for line in cluster.audit_log.read_text().splitlines() if '"name":"audited"' in line]
        return [json.loads(line)["user"]["username"] for line in lines if pods.namespace in line]

    wait_until(writers, "the write is in the audit log", 10)
    assert writers() == ["admin"]


def test_a_node_has_no_route_out(cluster: Cluster) -> None:
    for node in cluster.nodes:
        assert cluster.on_node(node, "ip", "route", "show", "default") == ""


@pytest.mark.exhaustive
def test_gpus_are_offered_again_after_a_kubelet_restart(cluster: Cluster, pods: Pods) -> None:
    cluster.restart_kubelet("node-2")

    pods.start("after-restart", "node-2", "-c", LIST_CARDS, resources={"limits": {"nvidia.com/gpu": 2}})

    assert len(json.loads(pods.output("after-restart"))["cuda"]) == 2
