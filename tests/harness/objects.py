"""Builders for API objects. A test passes only the fields that matter to it."""

from pathlib import Path

from slackwater.api.names import API_VERSION, Resource
from tests.testbed.images import WORKLOAD

CPU, MEMORY = Resource.CPU.reclaimed, Resource.MEMORY.reclaimed
IDLE = ["sh", "-c", "trap exit TERM; sleep infinity & wait"]
SPIN = ["sh", "-c", "trap exit TERM; while :; do :; done"]


def program(name):
    return ["python3", "-c", (Path(__file__).parent / "programs" / f"{name}.py").read_text()]


def container(name="main", command=IDLE, requests=None, limits=None, **more):
    resources = {"requests": requests or {}, "limits": limits or {}}
    return {"name": name, "image": WORKLOAD.name, "command": command, "resources": resources, **more}


def pod_spec(node, *containers, **more):
    selector = {"nodeSelector": {"kubernetes.io/hostname": node}} if node else {}
    return {"containers": list(containers), "terminationGracePeriodSeconds": 2, **selector, **more}


def pod(name, node, *containers, labels=None, **more):
    metadata = {"name": name, "labels": {"app": name, **(labels or {})}}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": metadata,
        "spec": pod_spec(node, *containers, **more),
    }


def idle_pod(name, node, cpu="1", memory="1Gi", **more):
    return pod(name, node, container(requests={"cpu": cpu, "memory": memory}), **more)


def owner(name, node, cpu="1", memory="2Gi", gpus=0):
    """A pod whose load Space.set_load steers."""
    limits = {"nvidia.com/gpu": gpus} if gpus else None
    return pod(name, node, container("main", program("owner"), {"cpu": cpu, "memory": memory}, limits))


def borrower(name, node, millicores, memory, command=IDLE, **more):
    return pod(name, node, container(command=command, limits={CPU: millicores, MEMORY: memory}), **more)


def deployment(name, node, *containers, **more):
    template = {"metadata": {"labels": {"app": name}}, "spec": pod_spec(node, *containers, **more)}
    spec = {"replicas": 1, "selector": {"matchLabels": {"app": name}}, "template": template}
    return {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name}, "spec": spec}


def custom(kind, name, spec):
    return {"apiVersion": API_VERSION, "kind": kind, "metadata": {"name": name}, "spec": spec}


def policy(name="policy", app=None, **spec):
    selector = {"selector": {"matchLabels": {"app": app}}} if app else {}
    return custom("ReclamationPolicy", name, {"warmup": "2s", "strategy": "Aggressive", **selector, **spec})


def resizing(resources=("cpu", "memory"), **more):
    return {"mode": "InPlace", "resources": list(resources), "interval": "1s", **more}


def lending(*resources, **gpu):
    return {"resources": list(resources or ("cpu", "memory")), **({"gpu": gpu} if gpu else {})}


def config(**spec):
    return custom("ReclamationConfig", "default", spec)


def flash_job(name, node, command=None, cpu="500m", memory="256Mi", main=None, pod=None, **spec):
    """`main` and `pod` hold further fields of the container and of the pod's spec."""
    only = container("main", command or program("job"), {"cpu": cpu, "memory": memory}, **(main or {}))
    return custom("FlashJob", name, {"template": {"spec": pod_spec(node, only, **(pod or {}))}, **spec})


def gpu_job(name, node, gib, **spec):
    """Its loan has a GiB to spare, for its context."""
    env = {"env": [{"name": "GPU_GIB", "value": str(gib)}]}
    return flash_job(name, node, main=env, gpu={"memory": f"{gib + 1}Gi"}, **{"capacity": "Regular", **spec})
