import signal
import sys
import time

from kubernetes.client import ApiException

from tests.demo import scenes
from tests.harness.api import Api
from tests.harness.space import new_space
from tests.harness.waiting import eventually
from tests.testbed.cluster import Cluster, ClusterError


def _being_deleted(api):
    names = (
        each["metadata"]["name"] for each in api.list("Namespace") if each["status"]["phase"] != "Active"
    )
    return [name for name in names if name.startswith("demo-")]


def main():
    # So that a terminated demo cleans up as an interrupted one does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        api = Api(Cluster.local())
        with api.configured(takeBack={"throttleFor": "8s"}):
            for number, scene in enumerate((scenes.resize, scenes.lend, scenes.flash_job, scenes.gpu), 1):
                print(f"\n=== Scene {number}: {scene.__doc__}", flush=True)
                began = time.monotonic()
                with new_space(api, "demo") as space:
                    scene(space, api.cluster.nodes[-1])
                print(f"  ({time.monotonic() - began:.0f} s)")
        eventually(lambda: not _being_deleted(api), "the demo's namespaces are gone")
    except (AssertionError, ApiException, ClusterError) as error:
        return f"\nThe scene did not happen: {error}"
    except KeyboardInterrupt:
        return "\nInterrupted."
    print("\nAll four scenes happened, and their objects and settings are removed.")
    print("The cluster is still up: try .testbed/kubectl, or stop it with `make down`.")
    return 0


sys.exit(main())
