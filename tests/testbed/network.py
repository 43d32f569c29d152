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
    _bring_up(CONTROL_PLANE)
    for node in NODES:
        attach(node)


def attach(node: Machine) -> None:
    # The kernel removes a dead node's link in its own time.
    CONTROL_PLANE.run("ip", "link", "delete", node.name, check=False)
    # The node has no name inside the control plane, so its namespace is passed as an open file.
    veth = f"ip link add {node.name} up master eth0 type veth peer eth0 netns /dev/fd/3"
    run("sh", "-c", f'exec "$@" 3</proc/{node.pid}/ns/net', "sh", *CONTROL_PLANE.command(*veth.split()))
    _bring_up(node)
    # kube-proxy only sees packets that have some route.
    _configure(node, f"route add {SERVICE_RANGE} dev eth0")
    node.run("sysctl", "net.ipv4.ip_forward=1")


def cut_off(node: Machine) -> None:
    """Its link stays up, and its packets go nowhere."""
    _configure(CONTROL_PLANE, f"link set {node.name} nomaster")


def bring_back(node: Machine) -> None:
    _configure(CONTROL_PLANE, f"link set {node.name} master eth0")


def _bring_up(machine: Machine) -> None:
    _configure(
        machine,
        "link set lo up",
        # Fixed, so that the others' neighbour tables are still right after a reboot.
        f"link set eth0 address 02:00:00:00:00:{MACHINES.index(machine) + 1:02}",
        f"address add {machine.address}/24 dev eth0",
        "link set eth0 up",
        *[f"route add {pod_range(node)} via {node.address}" for node in NODES if node != machine],
    )


def _configure(machine: Machine, *commands: str) -> None:
    machine.run("ip", "-batch", "-", stdin="\n".join(commands) + "\n")
