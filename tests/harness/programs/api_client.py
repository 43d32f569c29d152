"""Asks the API server who it is, with the token that it reads each time and with its very first."""

import hashlib
import itertools
import json
import os
import ssl
import time
import urllib.error
import urllib.request
from pathlib import Path

ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
SERVER = f"https://{os.environ['KUBERNETES_SERVICE_HOST']}:{os.environ['KUBERNETES_SERVICE_PORT']}"
trust = ssl.create_default_context(cafile=ACCOUNT / "ca.crt")
trust.verify_flags &= ~ssl.VERIFY_X509_STRICT


def pod_of(token):
    request = urllib.request.Request(
        f"{SERVER}/apis/authentication.k8s.io/v1/selfsubjectreviews",
        json.dumps({"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"}).encode(),
        {"Authorization": f"Bearer {token}", "Content-Type": "application/json"},
    )
    try:
        with urllib.request.urlopen(request, timeout=5, context=trust) as answer:
            return json.load(answer)["status"]["userInfo"]["extra"]["authentication.kubernetes.io/pod-name"][
                0
            ]
    except urllib.error.HTTPError as refusal:
        return refusal.code
    except OSError:  # A checkpoint has cut the connection.
        return None


with (ACCOUNT / "token").open() as held_open:
    first = held_open.read()
    for step in itertools.count(1):
        token = (ACCOUNT / "token").read_text()
        line = {"step": step, "pod": pod_of(token), "first": pod_of(first)}
        print(json.dumps(line | {"token": hashlib.sha256(token.encode()).hexdigest()}), flush=True)
        time.sleep(0.2)
