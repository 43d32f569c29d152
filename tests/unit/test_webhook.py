"""The webhook's server and its certificate, over TLS on the loopback interface."""

import asyncio
import base64
import json
import ssl
from contextlib import asynccontextmanager

import aiohttp
import pytest

from slackwater.kube.client import ApiError
from slackwater.operator.certificate import (
    CONFIGURATION,
    HOST,
    OVERLAP_SECONDS,
    RENEW_AFTER_SECONDS,
    WEBHOOK,
    Certificates,
)
from slackwater.operator.view import View
from slackwater.operator.webhook import LARGEST_REVIEW, ROUTE, Webhook
from tests.unit import builders as a


class ApiServer:
    """Has the webhook's configuration, and answers a listing with `policies` or by raising it."""

    def __init__(self, policies=()):
        self.policies, self.bundle, self.writes, self.paths, self.watchers = policies, "", 0, [], []

    def set_bundle(self, text):
        self.bundle, self.writes = text, self.writes + 1
        webhook = {"name": WEBHOOK, "clientConfig": {"caBundle": base64.b64encode(text.encode()).decode()}}
        metadata = {"name": CONFIGURATION, "uid": "uid", "resourceVersion": self.writes}
        body = {"metadata": metadata, "webhooks": [webhook]}
        for watcher in self.watchers:
            watcher.source.store.put(body)
        return body

    def new_operator(self):
        self.watchers.append(Certificates(self, now=0))
        self.set_bundle(self.bundle)
        return self.watchers[-1]

    async def patch(self, _path, _type, body):
        return self.set_bundle(base64.b64decode(body["webhooks"][0]["clientConfig"]["caBundle"]).decode())

    async def send(self, _method, path):
        self.paths.append(path)
        if isinstance(self.policies, Exception):
            raise self.policies
        return {"items": list(self.policies)}


@asynccontextmanager
async def serving(server, view=None):
    """Gives the certificates, and a function that calls the webhook as an API server would."""
    certificates = server.new_operator()
    await certificates.step(0)
    webhook = Webhook(server, view or View(), lambda: "example/slackwater")
    async with webhook.listening(certificates.listening, 0, "127.0.0.1") as port:

        async def call(body, bundle=None):
            trust = ssl.create_default_context(cadata=bundle or server.bundle)
            data = body if isinstance(body, bytes) else json.dumps(body)
            url = f"https://127.0.0.1:{port}{ROUTE}"
            async with (
                aiohttp.ClientSession() as session,
                session.post(url, data=data, ssl=trust, server_hostname=HOST) as answer,
            ):
                return (await answer.json())["response"] if answer.ok else answer.status

        yield certificates, call


def review(pod=None, **fields):
    unnamed = a.merged(
        pod or a.gpu_owner(), {"metadata": {"name": None, "uid": None, "resourceVersion": None}}
    )
    return {"request": {"uid": "1", "operation": "CREATE", "namespace": "shop", "object": unnamed, **fields}}


def answer_to(body, server=None, view=None):
    async def ask():
        async with serving(server or ApiServer([a.lending_gpu()]), view) as (_, call):
            return await call(body)

    return asyncio.run(ask())


def test_a_policy_that_the_view_has_not_seen_yet_counts_and_users_text_stays_text():
    args = ['"},{"op":"remove","path":"/spec"}', "~1/\u2028\\"]
    answer = answer_to(review(a.pod("model", a.container(limits={"nvidia.com/gpu": "1"}, args=args))))
    patch = {step["path"]: step for step in json.loads(base64.b64decode(answer["patch"]))}
    assert (answer["uid"], answer["allowed"], answer["patchType"]) == ("1", True, "JSONPatch")
    assert patch.keys() == {"/spec/volumes", "/spec/initContainers", "/spec/containers"}
    assert patch["/spec/containers"]["value"][0]["args"] == args


def test_the_view_serves_when_policies_cannot_be_listed():
    view = View()
    view.policies.put(a.lending_gpu())
    assert "patch" in answer_to(review(), ApiServer(ApiError(429, "busy")), view)


@pytest.mark.parametrize(
    "body",
    [
        review(operation="UPDATE"),
        review(object=None),
        review(namespace="shop/../other"),
        review(a.merged(a.gpu_owner(), {"spec": {"containers": [{"name": 1, "resources": []}]}})),
    ],
    ids=["update", "no object", "bad namespace", "bad pod"],
)
def test_anything_but_a_new_pod_is_admitted_as_it_is(body):
    server = ApiServer([a.lending_gpu()])
    assert (answer_to(body, server), server.paths) == ({"uid": "1", "allowed": True}, [])


@pytest.mark.filterwarnings("ignore:Sending a large body")
@pytest.mark.parametrize(
    ("body", "status"),
    [(b"{", 400), (b"[]", 400), (b'{"request": {}}', 400), (b" " * (LARGEST_REVIEW + 1), 413)],
    ids=["not JSON", "a list", "no UID", "too large"],
)
def test_what_is_no_review_is_refused(body, status):
    assert answer_to(body) == status


def test_a_renewed_certificate_is_served_only_after_it_has_been_trusted_for_a_while():
    async def renew():
        server = ApiServer()
        async with serving(server) as (certificates, call):
            old = server.bundle
            await certificates.step(RENEW_AFTER_SECONDS - 1)
            assert server.bundle == old

            await certificates.step(RENEW_AFTER_SECONDS)
            new = server.bundle.replace(old, "")
            assert (await call(review(), old))["allowed"]

            await certificates.step(RENEW_AFTER_SECONDS + OVERLAP_SECONDS)
            assert (await call(review(), new))["allowed"]
            assert (await call(review()))["allowed"]
            with pytest.raises(aiohttp.ClientConnectorCertificateError):
                await call(review(), old)

    asyncio.run(renew())


@pytest.mark.parametrize("damage", ["", "not a certificate"])
def test_a_bundle_that_someone_has_overwritten_is_put_right(damage):
    server = ApiServer()
    certificates = server.new_operator()
    asyncio.run(certificates.step(0))
    own = server.bundle

    server.set_bundle(damage)
    asyncio.run(certificates.step(1))

    assert server.bundle == own
    assert (own.count("BEGIN"), "KEY" in own.split()) == (1, False)


def test_restarts_do_not_grow_the_bundle_and_two_operators_do_not_fight_over_it():
    server = ApiServer()
    for _ in range(3):
        asyncio.run(server.new_operator().step(0))
    writes = server.writes

    for certificates in server.watchers[1:]:
        asyncio.run(certificates.step(1))

    assert (server.writes, server.bundle.count("BEGIN")) == (writes, 2)


def test_nothing_is_written_while_there_is_no_configuration():
    server = ApiServer()
    asyncio.run(Certificates(server, now=0).step(0))
    assert server.writes == 0
