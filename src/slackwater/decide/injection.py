"""Which of a new pod's containers get the GPU guard, and the patch that gives it to them."""

import copy
from collections.abc import Iterable
from dataclasses import dataclass

from slackwater.api.base import Json
from slackwater.api.config import Mode
from slackwater.api.names import GUARD_VOLUME, NVIDIA_GPU
from slackwater.api.policy import GPU_MEMORY
from slackwater.decide import guard_mounts
from slackwater.decide.cluster import Pod, Policy
from slackwater.decide.terms import spec_of, terms_of, would_select

# The webhook's configuration leaves out the same ones.
_SYSTEM_NAMESPACES = ("kube-system", "slackwater-system")
_LISTS = ("volumes", "initContainers", "containers")
# Where the pod or its admission has chosen who a container is, the installer is the same.
_IDENTITY = ("runAsUser", "runAsGroup", "runAsNonRoot", "seLinuxOptions")


@dataclass(frozen=True, slots=True)
class Injection:
    patch: tuple[Json, ...] = ()
    # For whoever creates the pod.
    warnings: tuple[str, ...] = ()


def lending_containers(pod: Pod, policies: Iterable[Policy], mode: Mode) -> list[str]:
    """Paused and Observe inject too, so that lending can begin later with no restart."""
    specs = [spec_of(policy) for policy in policies if would_select(policy, pod)]
    if not specs or mode == Mode.RELEASE or pod.meta.namespace in _SYSTEM_NAMESPACES:
        return []
    terms = terms_of(specs)
    return [
        container.name
        for container in pod.long_running
        if container.limits.get(NVIDIA_GPU)
        and GPU_MEMORY in terms.lent
        and not terms.excludes(container.name, GPU_MEMORY)
    ]


def inject(pod: Pod, spec: Json, policies: Iterable[Policy], mode: Mode, own_image: str) -> Injection:
    """`spec` is the pod's whole one. Only what it lacks is added, so a second call changes nothing."""
    guarded = {container.name for container in pod.containers if container.guard_injected}
    wanted = set(lending_containers(pod, policies, mode)) - guarded
    changed = {key: copy.deepcopy(spec.get(key) or []) for key in _LISTS}
    containers = [*changed["containers"], *changed["initContainers"]]
    warnings, injected = [], []
    for container in (each for each in containers if each["name"] in wanted):
        if obstacle := _name_clash(spec) or guard_mounts.obstacle(container):
            warnings.append(f"Slackwater cannot give {container['name']} the GPU guard: {obstacle}")
        else:
            guard_mounts.load_guard(container)
            injected.append(container)
    if injected and not _named_guard(changed["volumes"]):
        changed["volumes"].append(guard_mounts.guard_volume())
    if injected and not _named_guard(changed["initContainers"]):
        changed["initContainers"].insert(0, _installer(injected[0], own_image))
    if injected:
        # Ahead of any sidecar, even one that another webhook has put first since.
        changed["initContainers"].sort(key=lambda container: container["name"] != GUARD_VOLUME)
    patch = (
        {"op": "add", "path": f"/spec/{key}", "value": changed[key]}
        for key in _LISTS
        if changed[key] != (spec.get(key) or [])
    )
    return Injection(tuple(patch), tuple(warnings))


def _named_guard(items: Iterable[Json] | None) -> Json:
    return next((item for item in items or () if item["name"] == GUARD_VOLUME), {})


def _name_clash(spec: Json) -> str:
    volume, installer = _named_guard(spec.get("volumes")), _named_guard(spec.get("initContainers"))
    if volume and "emptyDir" not in volume:
        return f"the pod has a volume {GUARD_VOLUME} of its own"
    if _named_guard(spec["containers"]) or (installer and installer.get("command") != _install_command()):
        return f"the pod has a container {GUARD_VOLUME} of its own"
    return ""


def _install_command() -> list[str]:
    return [guard_mounts.PLACEHOLDER_IN_IMAGE, *guard_mounts.INSTALL_ARGUMENTS]


def _installer(guarded: Json, own_image: str) -> Json:
    """It runs first and alone, with the sizes of one of the pod's own containers. So the pod's QoS class and
    its totals stay as they are, and any LimitRange or quota that admits that container admits it too."""
    resources, rights = guarded.get("resources") or {}, guarded.get("securityContext") or {}
    return {
        "name": GUARD_VOLUME,
        "image": own_image,
        "imagePullPolicy": "IfNotPresent",
        "command": _install_command(),
        "volumeMounts": [guard_mounts.guard_mount()],
        "resources": {
            part: {name: amount for name, amount in (resources.get(part) or {}).items() if "/" not in name}
            for part in ("requests", "limits")
        },
        "securityContext": {
            **{key: rights[key] for key in _IDENTITY if key in rights},
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
            "seccompProfile": {"type": "RuntimeDefault"},
        },
    }
