"""How a container comes to load the GPU guard, be it an owner's or a borrower's."""

import posixpath

from slackwater.api.base import Json
from slackwater.api.names import GUARD_DIRECTORY, GUARD_VOLUME

# Not the variable LD_PRELOAD, which would replace the image's own: nobody can read that at admission.
PRELOAD_FILE = "/etc/ld.so.preload"
PLACEHOLDER_IN_IMAGE = "/usr/local/libexec/slackwater/placeholder"
INSTALL_ARGUMENTS = ("guard", GUARD_DIRECTORY)
_LIBRARY = f"{GUARD_DIRECTORY}/guard.so"


def guard_volume() -> Json:
    """Not in memory: the agent knows it for the pod's own by its place on the node's disk."""
    return {"name": GUARD_VOLUME, "emptyDir": {}}


def guard_mount() -> Json:
    return {"name": GUARD_VOLUME, "mountPath": GUARD_DIRECTORY}


def obstacle(container: Json) -> str:
    """Why the container cannot be given the guard, if it cannot."""
    if any(path.startswith(f"{GUARD_DIRECTORY}/") for path in _mount_paths(container)):
        return f"it mounts a volume at {GUARD_DIRECTORY}"
    if _covers_preload_file(container) and _stated_preload(container) is None:
        return f"a volume covers {PRELOAD_FILE}, and its env gives no value for LD_PRELOAD"
    return ""


def load_guard(container: Json) -> None:
    """Changes a container that has no obstacle."""
    mounts = [guard_mount() | {"readOnly": True}]
    if _covers_preload_file(container) and (variable := _stated_preload(container)):
        variable["value"] = f"{variable.get('value') or ''} {_LIBRARY}".lstrip()
    else:
        mounts.append(mounts[0] | {"mountPath": PRELOAD_FILE, "subPath": "ld.so.preload"})
    container["volumeMounts"] = [*(container.get("volumeMounts") or ()), *mounts]


def _mount_paths(container: Json) -> list[str]:
    """Each begins and ends with one slash."""
    stated = (mount["mountPath"].lstrip("/") for mount in container.get("volumeMounts") or ())
    return [posixpath.normpath(f"/{path}").rstrip("/") + "/" for path in stated]


def _covers_preload_file(container: Json) -> bool:
    return any(f"{PRELOAD_FILE}/".startswith(path) for path in _mount_paths(container))


def _stated_preload(container: Json) -> Json | None:
    """Of several entries, the last one holds."""
    stated = [variable for variable in container.get("env") or () if variable["name"] == "LD_PRELOAD"]
    return stated[-1] if stated and not stated[-1].get("valueFrom") else None
