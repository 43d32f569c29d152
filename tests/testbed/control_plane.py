"""etcd, the API server, the scheduler and the controller manager."""

import json

from tests.testbed import network, paths, s3
from tests.testbed.credentials import INSIDE as PKI
from tests.testbed.network import CONTROL_PLANE
from tests.testbed.steps import wait_until

_AUDIT_POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "omitStages": ["RequestReceived"],
    "rules": [{"level": "Metadata", "verbs": ["create", "update", "patch", "delete", "deletecollection"]}],
}
_ETCD = [
    "etcd",
    "--data-dir=/var/lib/etcd",
    "--listen-client-urls=http://127.0.0.1:2379",
    "--advertise-client-urls=http://127.0.0.1:2379",
    "--unsafe-no-fsync",  # The data does not outlive the cluster, and checkpoints keep the disk busy.
    "--log-level=warn",
]
_API_SERVER = [
    "kube-apiserver",
    "--etcd-servers=http://127.0.0.1:2379",
    f"--advertise-address={CONTROL_PLANE.address}",
    f"--secure-port={network.API_PORT}",
    f"--service-cluster-ip-range={network.SERVICE_RANGE}",
    "--allow-privileged",
    "--authorization-mode=Node,RBAC",
    "--enable-admission-plugins=NodeRestriction,OwnerReferencesPermissionEnforcement",
    "--enable-aggregator-routing",  # Reaches webhooks by pod address: no kube-proxy runs on this machine.
    f"--client-ca-file={PKI}/ca.crt",
    f"--token-auth-file={PKI}/tokens.csv",
    f"--tls-cert-file={PKI}/serving.crt",
    f"--tls-private-key-file={PKI}/serving.key",
    f"--kubelet-certificate-authority={PKI}/ca.crt",
    f"--kubelet-client-certificate={PKI}/kubelet-client.crt",
    f"--kubelet-client-key={PKI}/kubelet-client.key",
    "--kubelet-preferred-address-types=InternalIP",
    "--service-account-issuer=https://kubernetes.default.svc",
    f"--service-account-key-file={PKI}/service-accounts.crt",
    f"--service-account-signing-key-file={PKI}/service-accounts.key",
    "--audit-policy-file=/etc/testbed/audit-policy.json",
    "--audit-log-path=/var/log/audit.log",
    "--audit-log-maxsize=2000",  # In MB. Tests read one file, so it should not rotate under them.
]
_SINGLE_INSTANCE = ["--leader-elect=false", "--secure-port=0"]
_SCHEDULER = ["kube-scheduler", f"--kubeconfig={PKI}/kube-scheduler.kubeconfig", *_SINGLE_INSTANCE]
_CONTROLLER_MANAGER = [
    "kube-controller-manager",
    f"--kubeconfig={PKI}/kube-controller-manager.kubeconfig",
    *_SINGLE_INSTANCE,
    "--use-service-account-credentials",
    f"--service-account-private-key-file={PKI}/service-accounts.key",
    f"--root-ca-file={PKI}/ca.crt",
    # Deleting a namespace takes a few requests for every kind of resource.
    "--kube-api-qps=500",
    "--kube-api-burst=1000",
    # Tests wait for a dead node to be noticed. This is ten missed renewals of its lease.
    "--node-monitor-grace-period=20s",
    "--node-monitor-period=1s",
    # No volume is ever attached here, and these controllers poll.
    "--controllers=*,-persistentvolume-attach-detach-controller,-persistentvolume-expander-controller",
]


def boot() -> None:
    CONTROL_PLANE.add_file("/etc/testbed/audit-policy.json", json.dumps(_AUDIT_POLICY))
    for argv in (_ETCD, _API_SERVER, _SCHEDULER, _CONTROLLER_MANAGER):
        CONTROL_PLANE.add_service(argv[0], argv)
    s3.add_service()
    CONTROL_PLANE.boot(read_only={"/opt/s3": paths.S3_SERVER})


def start() -> None:
    CONTROL_PLANE.start("etcd", "kube-apiserver")
    ready = ["kubectl", f"--kubeconfig={PKI}/admin.kubeconfig", "get", "--raw=/readyz"]
    wait_until(lambda: CONTROL_PLANE.run(*ready), f"the API server is ready (see {CONTROL_PLANE.logs})")
    CONTROL_PLANE.start("kube-scheduler", "kube-controller-manager")
