"""The cluster's machines and their network: a bridge inside the control plane, with no route out."""

from tests.testbed.machine import Machine
from tests.testbed.steps import run

CONTROL_PLANE = Machine("control-plane", "10.200.0.1")
NODES = [Machine("node-1", "10.200.0.11"), Machine("node-2", "10.200.0.12")]
MACHINES = [CONTROL_PLANE, *NODES]

API_PORT = 6443
API_SERVER = f"https://{CONTROL_PLANE.address}:{API_PORT}"
API_SERVICE_ADDRESS = "10.96.0.1"
DNS_SERVICE_ADDRESS = "10.96.0.10"
SERVICE_RANGE = "10.96.0.0/16"
POD_RANGE = "10.244.0.0/16"


def pod_range(node: Machine) -> str:
    return f"10.244.{NODES.index(node) + 1}.0/24"


def connect() -> None:
    _configure(CONTROL_PLANE, "link add eth0 type bridge")
    for node in NODES:
        # The node has no name inside the control plane, so its namespace is passed as an open file.
        veth = f"ip link add {node.name} up master eth0 type veth peer eth0 netns /dev/fd/3"
        run("sh", "-c", f'exec "$@" 3</proc/{node.pid}/ns/net', "sh", *CONTROL_PLANE.command(*veth.split()))
    for machine in MACHINES:
        _configure(
            machine,
            "link set lo up",
            f"address add {machine.address}/24 dev eth0",
            "link set eth0 up",
            *[f"route add {pod_range(node)} via {node.address}" for node in NODES if node != machine],
        )
    for node in NODES:
        # kube-proxy only sees packets that have some route.
        _configure(node, f"route add {SERVICE_RANGE} dev eth0")
        node.run("sysctl", "net.ipv4.ip_forward=1")


def _configure(machine: Machine, *commands: str) -> None:
    machine.run("ip", "-batch", "-", stdin="\n".join(commands) + "\n")
