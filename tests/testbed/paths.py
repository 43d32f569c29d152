"""Where the testbed keeps things. Everything it writes is under `.testbed/` of the checkout."""

from pathlib import Path

SOURCES = Path(__file__).resolve().parent
CHECKOUT = SOURCES.parents[1]
TESTBED = CHECKOUT / ".testbed"

# Caches, which outlive `down`.
TOOLS = TESTBED / "tools"
S3_SERVER = TESTBED / "s3-server"
MACHINE_ROOT = TESTBED / "machine-root"
BUILDER = TESTBED / "builder"
IMAGES = TESTBED / "images"
GPU_DRIVER = TESTBED / "gpu-driver"
STAMPS = TESTBED / "stamps"
LOGS = TESTBED / "logs"
KUBECTL = TOOLS / "bin/kubectl"

# The running cluster.
CLUSTER = TESTBED / "cluster"
PKI = CLUSTER / "pki"
SHARED = CLUSTER / "shared"
KUBECONFIG = TESTBED / "kubeconfig"
KUBECTL_WRAPPER = TESTBED / "kubectl"
KUBECTL_CACHE = CLUSTER / "kubectl-cache"
AUDIT_LOG = LOGS / "control-plane/audit.log"
