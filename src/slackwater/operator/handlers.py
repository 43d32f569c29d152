"""Kopf's part: it watches the resources that users write, and hands each change to the view.

Only `on.event` is used. Every other kind of handler writes annotations or finalizers to users' objects.
"""

import asyncio
import logging
from typing import Any

import kopf

from slackwater.api.names import GROUP, VERSION
from slackwater.kube.credentials import Credentials
from slackwater.operator.view import View


async def run_kopf(view: View, credentials: Credentials) -> None:
    registry = kopf.OperatorRegistry()

    @kopf.on.login(registry=registry)
    async def log_in(**_: Any) -> kopf.ConnectionInfo:
        return kopf.ConnectionInfo(
            server=credentials.server,
            token=credentials.token(),
            ca_path=credentials.ca_file,
            certificate_path=credentials.certificate_file,
            private_key_path=credentials.key_file,
            insecure=not credentials.verify,
        )

    async def note_change(event: kopf.RawEvent, resource: kopf.Resource, **_: Any) -> None:
        store = view.fed_by_kopf[resource.plural].store
        (store.remove if event["type"] == "DELETED" else store.put)(dict(event["object"]))

    for plural in view.fed_by_kopf:
        kopf.on.event(GROUP, VERSION, plural, registry=registry)(note_change)

    settings = kopf.OperatorSettings()
    settings.posting.enabled = False
    settings.scanning.disabled = True  # It would need rights to every CRD.
    settings.watching.server_timeout = 300
    settings.watching.connect_timeout = 20
    logging.getLogger("kopf.objects").setLevel(logging.WARNING)

    # Kopf looks for our kinds only once, so their CRDs must be there by then.
    while not view.whole:  # noqa: ASYNC110 - the view's event belongs to the main loop
        await asyncio.sleep(0.1)
    await kopf.operator(registry=registry, settings=settings, standalone=True, clusterwide=True)
