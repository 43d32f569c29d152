"""The webhook's certificate. Its key lives only in this process, so there is no Secret to guard or lose."""

import asyncio
import base64
import logging
import os
import re
import secrets
import ssl
import subprocess
import tempfile
import time
from dataclasses import dataclass

from slackwater.api.base import Json
from slackwater.kube.client import STRATEGIC_PATCH, ApiError, Client
from slackwater.kube.credentials import StartupError
from slackwater.kube.serve import woken
from slackwater.kube.store import Store
from slackwater.kube.watch import Source
from slackwater.operator import metrics

log = logging.getLogger(__name__)

CONFIGURATION = "slackwater-guard"
WEBHOOK = "guard.slackwater.dev"
HOST = "slackwater-webhook.slackwater-system.svc"
_CONFIGURATIONS = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations"
_DAY = 86400
_VALID_DAYS = 90
RENEW_AFTER_SECONDS = 30 * _DAY
# For every API server to hear of a new certificate, before the old one is put away.
OVERLAP_SECONDS = 60
_RETRY_SECONDS = 5
_PEM = re.compile(f"{ssl.PEM_HEADER}\n[^-]+{ssl.PEM_FOOTER}\n")


@dataclass(frozen=True)
class Certificate:
    pem: str
    context: ssl.SSLContext
    made_at: float


class Certificates:
    """Keeps the one that is served in the configuration's caBundle, whoever removes it from there."""

    def __init__(self, client: Client, now: float) -> None:
        self._client = client
        self._changed = asyncio.Event()
        self._bundles: Store[str | None] = Store(_bundle_of, self._changed.set)
        self.source = Source(_CONFIGURATIONS, self._bundles, f"metadata.name={CONFIGURATION}")
        try:
            self._served = self._newest = _generate(now)
        except OSError as error:
            raise StartupError(f"the webhook cannot have a certificate: {error}") from None
        self._published_at: float | None = None
        # A listener keeps the context that it began with, but asks this at each handshake.
        self.listening = self._served.context
        self.listening.sni_callback = self._choose

    async def keep_published(self) -> None:
        while True:
            try:
                await self.step(time.time())
            except (ApiError, OSError) as error:
                metrics.FAILED_WRITES.labels("certificate").inc()
                log.warning("cannot publish the webhook's certificate: %s", error)
            await woken(self._changed, _RETRY_SECONDS)

    async def step(self, now: float) -> None:
        if now - self._newest.made_at >= RENEW_AFTER_SECONDS:
            self._newest, self._published_at = await asyncio.to_thread(_generate, now), None
        bundle = self._bundles.get(CONFIGURATION)
        if bundle is None:
            return
        trusted, own = _PEM.findall(bundle), dict.fromkeys([self._newest.pem, self._served.pem])
        if any(pem not in trusted for pem in own):
            # One other stays, or an operator that lingers on a lost node would fight with this one.
            await self._publish([*own, *[pem for pem in trusted if pem not in own][:1]])
        if self._published_at is None:
            self._published_at = now
        if now - self._published_at >= OVERLAP_SECONDS:
            self._served = self._newest

    async def _publish(self, pems: list[str]) -> None:
        """Only this field, which the manifests leave out, so that applying them again keeps it."""
        bundle = base64.b64encode("".join(pems).encode()).decode()
        patch = {"webhooks": [{"name": WEBHOOK, "clientConfig": {"caBundle": bundle}}]}
        path = f"{_CONFIGURATIONS}/{CONFIGURATION}"
        self._bundles.put(await self._client.patch(path, STRATEGIC_PATCH, patch))

    def _choose(self, connection: ssl.SSLSocket | ssl.SSLObject, *_: object) -> None:
        connection.context = self._served.context


def _bundle_of(configuration: Json) -> str | None:
    for webhook in configuration.get("webhooks") or ():
        if webhook["name"] == WEBHOOK:
            return base64.b64decode(webhook["clientConfig"].get("caBundle", "")).decode(errors="replace")
    return None


def _generate(now: float) -> Certificate:
    command = [
        *("openssl", "req", "-x509", "-config", os.devnull, "-days", str(_VALID_DAYS), "-nodes"),
        *("-keyout", "-", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"),
        *("-subj", f"/CN=slackwater-webhook-{secrets.token_hex(8)}"),
        *("-addext", f"subjectAltName=DNS:{HOST}", "-addext", "basicConstraints=critical,CA:FALSE"),
    ]
    # An API server's clock may be behind ours. Only OpenSSL 3.4 and later can date a certificate back.
    yesterday = time.strftime("%Y%m%d%H%M%SZ", time.gmtime(time.time() - _DAY))
    for dating in (("-not_before", yesterday), ()):
        ended = subprocess.run([*command, *dating], stdin=subprocess.DEVNULL, capture_output=True, text=True)
        if ended.returncode == 0:
            return Certificate(_PEM.findall(ended.stdout)[0], _serving(ended.stdout), now)
    raise OSError(f"openssl made no certificate: {ended.stderr.strip()}")


def _serving(key_and_certificate: str) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    # Python reads a key only from a file. This directory is in memory, and writable in any container.
    with tempfile.NamedTemporaryFile("w", dir="/dev/shm") as file:
        file.write(key_and_certificate)
        file.flush()
        context.load_cert_chain(file.name)
    return context
