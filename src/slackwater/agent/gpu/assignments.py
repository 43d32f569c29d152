"""Which container the kubelet gave each card to. A tenant's own environment proves nothing."""

from pathlib import Path

import orjson

from slackwater.api.names import NVIDIA_GPU


def assigned_cards(device_plugin_dir: Path) -> dict[tuple[str, str], list[str]]:
    """Card UUIDs by pod UID and container name, from the device manager's own record."""
    try:
        record = orjson.loads((device_plugin_dir / "kubelet_internal_checkpoint").read_bytes())
        return {
            (entry["PodUID"], entry["ContainerName"]): [
                device
                for on_numa_node in entry["DeviceIDs"].values()
                for device in on_numa_node
                # A time-sliced share is named UUID::N, and has no card to itself.
                if device.startswith("GPU-") and "::" not in device
            ]
            for entry in record["Data"]["PodDeviceEntries"] or ()
            if entry["ResourceName"] == NVIDIA_GPU
        }
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        return {}
