"""The pod that runs a flash job, or that it resumes in."""

import copy
from collections.abc import Iterator
from typing import Any

from slackwater.api.base import Json
from slackwater.api.config import GpuSettings
from slackwater.api.flashjob import Capacity, FlashJobSpec, FlashJobStatus, SavedImage
from slackwater.api.names import API_VERSION, FLASH_JOB_LABEL, NVIDIA_GPU, Resource
from slackwater.api.quantities import format_amount, parse_amount
from slackwater.decide.cluster import Amounts, Meta, Taint

VISIBLE_DEVICES = "NVIDIA_VISIBLE_DEVICES"
PLACEHOLDER_VOLUME = "slackwater-placeholder"
PLACEHOLDER_DIRECTORY = "/.slackwater"
_PLACEHOLDER = f"{PLACEHOLDER_DIRECTORY}/placeholder"
_PLACEHOLDER_IN_IMAGE = "/usr/local/libexec/slackwater/placeholder"


def template_problem(spec: FlashJobSpec) -> str:
    """What the schema cannot catch. The API server checks the rest when the pod is created."""
    try:
        return next(_problems(spec), "")
    except (TypeError, AttributeError, LookupError, ValueError) as error:
        return f"spec.template is not a pod template: a field has the wrong form or is missing ({error})"


def _problems(spec: FlashJobSpec) -> Iterator[str]:
    pod, where = spec.template["spec"], "spec.template.spec"
    transparent = spec.checkpoint.transparent
    if pod.get("nodeName"):
        yield f"{where}.nodeName would bypass the scheduler; use a nodeSelector"
    if not isinstance(pod.get("nodeSelector") or {}, dict):
        yield f"{where}.nodeSelector must map labels to values"
    if pod.get("resources"):
        yield f"{where}.resources is not supported; set resources on the containers"
    for field in ("hostPID", "hostIPC", "shareProcessNamespace"):
        if transparent and pod.get(field):
            yield f"{where}.{field} cannot be checkpointed"
    if transparent and pod.get("hostUsers") is False:
        yield f"{where}.hostUsers: false cannot be checkpointed"
    for key in ("containers", "initContainers"):
        for index, container in enumerate(pod.get(key) or ()):
            for problem in _container_problems(container, spec, is_init=key == "initContainers"):
                yield f"{where}.{key}[{index}].{problem}"
    # A field of the wrong form must fail now, not when the job resumes.
    _tolerations(spec)
    saved = SavedImage(id="any", node_name="", container_image="", work_seconds=0)
    build_pod(Meta(""), spec, FlashJobStatus(node_name="any", image=saved), GpuSettings(), "")
    if any(volume["name"] == PLACEHOLDER_VOLUME for volume in pod.get("volumes") or ()):
        yield f"{where}.volumes: the name {PLACEHOLDER_VOLUME} is reserved"


def _container_problems(container: Json, spec: FlashJobSpec, *, is_init: bool) -> Iterator[str]:
    transparent = spec.checkpoint.transparent
    if container.get("name") == PLACEHOLDER_VOLUME:
        yield f"name: {PLACEHOLDER_VOLUME} is reserved"
    for field in ("restartPolicy",) if is_init else ("tty", "stdin", "restartPolicy"):
        if transparent and container.get(field):
            yield f"{field} cannot be checkpointed; remove it, or set checkpoint.mode: Disabled"
    added = ((container.get("securityContext") or {}).get("capabilities") or {}).get("add") or ()
    if transparent and not is_init and {"SYS_PTRACE", "CAP_SYS_PTRACE"} & set(added):
        yield "securityContext.capabilities: a container with SYS_PTRACE could take over its own restore"
    if any(variable["name"] == VISIBLE_DEVICES for variable in container.get("env") or ()):
        yield f"env may not set {VISIBLE_DEVICES}; ask for a loan with spec.gpu"
    if any(mount["mountPath"] == PLACEHOLDER_DIRECTORY for mount in container.get("volumeMounts") or ()):
        yield f"volumeMounts: {PLACEHOLDER_DIRECTORY} is reserved"
    for part in ("requests", "limits"):
        for name, quantity in _stated(container, part).items():
            try:
                parse_amount(name, quantity)
            except ValueError as error:
                yield f"resources.{part}.{name}: {error}"
            if name in {resource.reclaimed for resource in Resource}:
                yield f"resources.{part}.{name}: write ordinary requests, and set spec.capacity"
            if name.startswith("nvidia.com/") and (transparent or spec.gpu):
                yield f"resources.{part}.{name} needs checkpoint.mode: Disabled and no spec.gpu"
    for resource in Resource:
        if spec.capacity == Capacity.RECLAIMED and not is_init and not _borrowed(container, resource):
            yield f"resources.requests.{resource} is needed: a job on reclaimed capacity is held to it"


def needs(spec: FlashJobSpec) -> dict[Resource, int]:
    """What the job's pod asks of a node, in reclaimed or in ordinary resources."""
    amount_of = _borrowed if spec.capacity == Capacity.RECLAIMED else _requested
    totals = {r: sum(amount_of(c, r) for c in spec.template["spec"]["containers"]) for r in Resource}
    totals[Resource.MEMORY] += loan_size(spec)
    return totals


def loan_size(spec: FlashJobSpec) -> int:
    return parse_amount(Resource.MEMORY, spec.gpu.memory) if spec.gpu else 0


def tolerates(spec: FlashJobSpec, taint: Taint) -> bool:
    return taint.effect == "PreferNoSchedule" or any(
        each.get("key") in (None, "", taint.key)
        and each.get("effect") in (None, "", taint.effect)
        and (each.get("operator") == "Exists" or each.get("value", "") == taint.value)
        for each in _tolerations(spec)
    )


def _tolerations(spec: FlashJobSpec) -> list[Json]:
    """A pod that asks for a whole card is usually given this toleration. One with a loan asks for none."""
    own = [dict(each) for each in spec.template["spec"].get("tolerations") or ()]
    return [*own, {"key": NVIDIA_GPU, "operator": "Exists", "effect": "NoSchedule"}]


def build_pod(
    job: Meta,
    spec: FlashJobSpec,
    status: FlashJobStatus,
    gpu: GpuSettings,
    own_image: str,
    least_requests: Amounts | None = None,
) -> Json:
    template = copy.deepcopy(spec.template)
    pod, metadata = template["spec"], template.get("metadata", {})
    main = pod["containers"][0]
    pod["restartPolicy"] = "Never"
    if status.run and status.run.loan:
        main["env"] = [*(main.get("env") or ()), {"name": VISIBLE_DEVICES, "value": status.run.loan.card}]
        _reserve_host_memory(main, loan_size(spec))
        pod["tolerations"] = _tolerations(spec)
        if gpu.runtime_class_name:
            pod["runtimeClassName"] = gpu.runtime_class_name
    if spec.capacity == Capacity.RECLAIMED:
        for container in (*pod["containers"], *(pod.get("initContainers") or ())):
            _borrow(container, least_requests)
    if status.image:
        _wait_for_restore(pod, status.image.container_image, own_image)
    if status.node_name:
        _pin(pod, status.node_name)
    owner = {
        "apiVersion": API_VERSION,
        "kind": "FlashJob",
        "name": job.name,
        "uid": job.uid,
        "controller": True,
    }
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": status.pod_name,
            "namespace": job.namespace,
            "labels": metadata.get("labels", {}) | {FLASH_JOB_LABEL: job.name},
            "annotations": {"kubectl.kubernetes.io/default-container": main["name"]}
            | metadata.get("annotations", {}),
            "ownerReferences": [owner],
        },
        "spec": pod,
    }


def _stated(container: Json, part: str) -> Json:
    return (container.get("resources") or {}).get(part) or {}


def _requested(container: Json, resource: Resource) -> int:
    stated = _stated(container, "limits") | _stated(container, "requests")
    return parse_amount(resource, stated.get(resource, 0))


def _borrowed(container: Json, resource: Resource) -> int:
    """A borrower is held to what it borrows, and being held below a memory limit would kill it."""
    limit = parse_amount(resource, _stated(container, "limits").get(resource, 0))
    return max(_requested(container, resource), limit if resource == Resource.MEMORY else 0)


def _set_resources(container: Json, requests: Json, limits: Json) -> None:
    container["resources"] = (container.get("resources") or {}) | {"requests": requests, "limits": limits}


def _reserve_host_memory(container: Json, extra: int) -> None:
    memory, requests, limits = Resource.MEMORY, _stated(container, "requests"), _stated(container, "limits")
    requests = requests | {memory.value: format_amount(memory, _requested(container, memory) + extra)}
    if memory in limits:
        limits = limits | {memory.value: format_amount(memory, parse_amount(memory, limits[memory]) + extra)}
    _set_resources(container, requests, limits)


def _borrow(container: Json, least_requests: Amounts | None) -> None:
    amounts = {r.reclaimed: str(amount) for r in Resource if (amount := _borrowed(container, r))}
    requests, limits = (
        {name: value for name, value in _stated(container, part).items() if name not in list(Resource)}
        | amounts
        for part in ("requests", "limits")
    )
    # Left out, these would be refused by a quota, or filled in with a LimitRange's defaults.
    for resource, least in (least_requests or {}).items():
        if borrowed := _borrowed(container, Resource(resource)):
            requests[str(resource)] = format_amount(resource, least)
            limits[str(resource)] = format_amount(resource, max(borrowed, least))
    _set_resources(container, requests, limits)


def _wait_for_restore(pod: Json, image_id: str, own_image: str) -> None:
    """The template's init containers do not run again: what they made is in the checkpoint."""
    main, mount = pod["containers"][0], {"name": PLACEHOLDER_VOLUME, "mountPath": PLACEHOLDER_DIRECTORY}
    pod["volumes"] = [*(pod.get("volumes") or ()), {"name": PLACEHOLDER_VOLUME, "emptyDir": {}}]
    pod["initContainers"] = [
        {
            "name": PLACEHOLDER_VOLUME,
            "image": own_image,
            "imagePullPolicy": "IfNotPresent",
            "command": [_PLACEHOLDER_IN_IMAGE, "install", _PLACEHOLDER],
            "volumeMounts": [mount],
            # The job's own, so that the pod keeps its QoS class and passes the same admission.
            **{key: main[key] for key in ("resources", "securityContext") if key in main},
        }
    ]
    main.pop("args", None)
    main["command"] = [_PLACEHOLDER, "wait"]
    main["volumeMounts"] = [*(main.get("volumeMounts") or ()), mount | {"readOnly": True}]
    main["image"] = _by_digest(main["image"], image_id)
    if main.get("imagePullPolicy") != "Never":
        main["imagePullPolicy"] = "IfNotPresent"


def _by_digest(image: str, image_id: str) -> str:
    """An image that was loaded and not pulled has no digest to pull by. The agent compares IDs anyway."""
    name = image.partition("@")[0]
    repository = name.rpartition(":")[0] if ":" in name.rpartition("/")[2] else name
    pulled_from, _, digest = image_id.partition("@")
    return f"{repository}@{digest}" if digest and f"/{pulled_from}".endswith(f"/{repository}") else image


def _pin(pod: Json, node: str) -> None:
    """By affinity and not by nodeName, so that the scheduler still checks that the pod fits."""
    required: Any = pod
    for key in ("affinity", "nodeAffinity", "requiredDuringSchedulingIgnoredDuringExecution"):
        required[key] = required.get(key) or {}
        required = required[key]
    here = {"key": "metadata.name", "operator": "In", "values": [node]}
    required["nodeSelectorTerms"] = [
        term | {"matchFields": [*(term.get("matchFields") or ()), here]}
        for term in required.get("nodeSelectorTerms") or [{}]
    ]
