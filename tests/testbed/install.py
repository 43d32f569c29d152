"""Installs Slackwater into a cluster from crds/ and manifests/."""

import json
import os
from pathlib import Path

from tests.testbed import images, paths
from tests.testbed.cluster import Cluster
from tests.testbed.steps import ClusterError, wait_until, write

NAMESPACE = "slackwater-system"
WORKLOADS = {"Deployment": "slackwater-operator", "DaemonSet": "slackwater-agent"}
_CRASHES_BEFORE_GIVING_UP = 3


def install(
    cluster: Cluster, manifests: Path, image_digest: str, s3_keys: dict[str, str] | None = None
) -> None:
    overlay = paths.TESTBED / "overlay"
    # The tag stays the same, so this annotation is what replaces the pods when the image has changed.
    template = {"metadata": {"annotations": {"testbed.slackwater.dev/image": image_digest}}}
    patches = [
        {"apiVersion": "apps/v1", "kind": kind, "metadata": {"name": name}, "spec": {"template": template}}
        for kind, name in WORKLOADS.items()
    ]
    kustomization = {
        "resources": [os.path.relpath(manifests, overlay)],
        "images": [{"name": "slackwater", "newName": images.SLACKWATER.repository, "newTag": "dev"}],
        "patches": [
            {"target": {"kind": patch["kind"], "name": patch["metadata"]["name"]}, "patch": json.dumps(patch)}
            for patch in patches
        ],
    }
    if s3_keys:
        literals = [f"{name}={value}" for name, value in s3_keys.items()]
        kustomization["secretGenerator"] = [
            {"name": "slackwater-s3", "namespace": NAMESPACE, "literals": literals}
        ]
        kustomization["generatorOptions"] = {"disableNameSuffixHash": True}
    write(overlay / "kustomization.yaml", json.dumps(kustomization), 0o600)
    cluster.kubectl("apply", "--server-side", "--force-conflicts", "--kustomize", overlay)
    try:
        _wait_until_ready(cluster)
    except ClusterError as error:
        raise ClusterError(f"Slackwater did not become ready.\n{error}\n{_diagnosis(cluster)}") from None


def _wait_until_ready(cluster: Cluster) -> None:
    def is_rolled_out(kind: str) -> bool:
        status = ["rollout", "status", f"{kind}/{WORKLOADS[kind]}", "--watch=false"]
        return "successfully rolled out" in cluster.kubectl(f"--namespace={NAMESPACE}", *status)

    def crashing_pods() -> list[str]:
        now = _restarts(cluster)
        return [pod for pod in now if now[pod] - earlier.get(pod, 0) >= _CRASHES_BEFORE_GIVING_UP]

    earlier = _restarts(cluster)
    wait_until(lambda: all(map(is_rolled_out, WORKLOADS)) or crashing_pods(), "its pods are ready")
    if crashing := crashing_pods():
        raise ClusterError(f"These pods keep exiting: {', '.join(crashing)}.")


def _restarts(cluster: Cluster) -> dict[str, int]:
    pods = json.loads(cluster.kubectl(f"--namespace={NAMESPACE}", "get", "pods", "--output=json"))["items"]
    return {
        pod["metadata"]["name"]: sum(
            each["restartCount"] for each in pod["status"].get("containerStatuses", [])
        )
        for pod in pods
    }


def _diagnosis(cluster: Cluster) -> str:
    def kubectl(*args: str) -> str:
        return cluster.kubectl(f"--namespace={NAMESPACE}", *args, check=False)

    sections = [kubectl("get", "pods", "--output=wide"), "\n".join(kubectl("events").splitlines()[-30:])]
    for pod in kubectl("get", "pods", "--output=name").split():
        sections.append(f"--- {pod}\n{kubectl('logs', pod, '--all-containers', '--tail=40')}")
    return "\n".join(sections)
