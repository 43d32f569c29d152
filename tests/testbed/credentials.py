"""Certificates, tokens and kubeconfigs, made anew for each cluster."""

import base64
import json
import secrets
import sys
from pathlib import Path

from tests.testbed import network, paths
from tests.testbed.steps import run, write

INSIDE = "/etc/testbed/pki"
"""Where the machines see these files."""

_OPENSSL = Path(sys.base_prefix, "bin/openssl")
_USERS = {
    "admin": ("admin", "system:masters"),
    "kube-controller-manager": ("system:kube-controller-manager", ""),
    "kube-scheduler": ("system:kube-scheduler", ""),
    "kube-proxy": ("system:kube-proxy", ""),
    **{node.name: (f"system:node:{node.name}", "system:nodes") for node in network.NODES},
}


def create() -> None:
    paths.PKI.mkdir(mode=0o700)
    addresses = ["127.0.0.1", network.API_SERVICE_ADDRESS, *[each.address for each in network.MACHINES]]
    names = ",".join(["DNS:kubernetes.default.svc", *[f"IP:{address}" for address in addresses]])
    leaf = ["-CA", "ca.crt", "-CAkey", "ca.key", "-addext", "authorityKeyIdentifier=keyid"]
    authority = ["-addext", "basicConstraints=critical,CA:TRUE", "-addext", "keyUsage=critical,keyCertSign"]
    _certificate("ca", "/CN=slackwater-testbed", *authority)
    _certificate("serving", "/CN=serving", *leaf, "-addext", f"subjectAltName={names}")
    _certificate("kubelet-client", "/CN=kube-apiserver/O=system:masters", *leaf)
    _certificate("service-accounts", "/CN=service-accounts")

    token_lines = []
    for name, (user, group) in _USERS.items():
        token = secrets.token_hex(16)
        token_lines.append(",".join(filter(None, [token, user, user, group])) + "\n")
        write(paths.PKI / f"{name}.kubeconfig", _kubeconfig(token), 0o600)
    write(paths.PKI / "tokens.csv", "".join(token_lines), 0o600)


def write_host_kubeconfig(port: int) -> None:
    admin = (paths.PKI / "admin.kubeconfig").read_text()
    write(paths.KUBECONFIG, admin.replace(network.API_SERVER, f"https://127.0.0.1:{port}"), 0o600)


def _certificate(name: str, subject: str, *options: str) -> None:
    key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-noenc", "-keyout", f"{name}.key"]
    certificate = ["-x509", "-days", "3650", "-subj", subject, "-out", f"{name}.crt"]
    options = ("-addext", "subjectKeyIdentifier=hash", *options)
    run(_OPENSSL, "req", "-config", "/dev/null", *key, *certificate, *options, cwd=paths.PKI)


def _kubeconfig(token: str) -> str:
    authority = base64.b64encode((paths.PKI / "ca.crt").read_bytes()).decode()
    cluster = {"server": network.API_SERVER, "certificate-authority-data": authority}
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "testbed", "cluster": cluster}],
        "users": [{"name": "testbed", "user": {"token": token}}],
        "contexts": [{"name": "testbed", "context": {"cluster": "testbed", "user": "testbed"}}],
        "current-context": "testbed",
    }
    return json.dumps(config, indent=2)
