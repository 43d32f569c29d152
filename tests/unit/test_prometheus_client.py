"""The Prometheus client and its selectors, against a scripted server on loopback."""

import asyncio
import gzip
import socket
import traceback
from base64 import b64encode
from contextlib import suppress

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as Server
from hypothesis import given
from hypothesis import strategies as st

from slackwater.prometheus import client
from slackwater.prometheus.client import Endpoint, PrometheusError, TooLargeError, connect
from slackwater.prometheus.promql import Matcher, parse_matcher
from slackwater.prometheus.usage import container_usage

SECRET = "s3cr3t/word"
IN_URL = "s3cr3t%2Fword"


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr(client, "_RETRY_PAUSES", (0, 0, 0))


def success(*series, **more):
    return web.json_response(
        {"status": "success", "data": {"resultType": "matrix", "result": series}, **more}
    )


def failure(status, words="no"):
    return web.json_response({"status": "error", "error": words}, status=status)


async def one_query(prometheus):
    return await prometheus.query_range("up", 0, 1200, 300)


def talk(answer, work=one_query, url="http://{}", **settings):
    """The first contact succeeds, and `answer` makes each reply after it. Gives the result and requests."""
    requests = []

    async def handle(request):
        requests.append(request)
        reply = success() if len(requests) == 1 else answer(request)
        return await reply if asyncio.iscoroutine(reply) else reply

    async def main():
        application = web.Application()
        application.router.add_get("/{path:.*}", handle)
        async with Server(application, host="127.0.0.1", handler_cancellation=True) as server:
            try:
                async with connect(
                    Endpoint(url.format(f"127.0.0.1:{server.port}"), **settings)
                ) as prometheus:
                    return await work(prometheus)
            except PrometheusError as error:
                return error

    return asyncio.run(main()), requests[1:]


def refusal(endpoint):
    async def main():
        async with connect(endpoint):
            pass

    with pytest.raises(PrometheusError) as caught:
        asyncio.run(main())
    return "".join(traceback.format_exception(caught.value))


def test_the_url_gives_a_prefix_a_login_and_parameters():
    _, (request,) = talk(lambda _: success(), url=f"http://me:{IN_URL}@{{}}/prom/?tenant=a")
    assert (request.path, request.query["tenant"]) == ("/prom/api/v1/query_range", "a")
    assert request.headers["Authorization"] == "Basic " + b64encode(f"me:{SECRET}".encode()).decode()


def test_only_usable_points_are_given():
    points = [[0, "NaN"], [300, "1.5"], [600, "+Inf"], [900, "-1"], [1500, "1"]]
    reply = success({"metric": {"pod": "a"}, "values": points}, {"metric": {}, "values": points[:1]})
    (series,), _ = talk(lambda _: reply)
    assert (series.labels, series.time.tolist(), series.values.tolist()) == ({"pod": "a"}, [300], [1.5])


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        (
            lambda: web.Response(text="<!doctype html><form>"),
            "not a Prometheus .* a web page, such as a login",
        ),
        (lambda: web.json_response([]), "not a Prometheus"),
        (lambda: success({"metric": {}, "values": [["soon", {}]]}), "not a Prometheus"),
        (lambda: web.Response(status=404), "path prefix"),
        (lambda: web.Response(status=401), "401: it wants a token"),
        (lambda: failure(403, "no org id"), r"403 \(no org id\)"),
        (lambda: failure(400, "bad\x1b[2J\nregexp"), r"400 \(bad \[2J regexp\)"),
    ],
)
def test_a_lasting_failure_is_named_and_not_tried_again(reply, message):
    error, requests = talk(lambda _: reply())
    assert (type(error), len(requests)) == (PrometheusError, 1)
    with pytest.raises(PrometheusError, match=message):
        raise error


def test_a_passing_failure_is_tried_again_a_few_times():
    replies = iter([failure(503), failure(429, "rate limit exceeded"), success()])
    assert talk(lambda _: next(replies))[0] == []
    error, requests = talk(lambda _: failure(502))
    assert ("502" in str(error), len(requests)) == (True, 4)


@pytest.mark.parametrize(
    "reply",
    [
        lambda: failure(400, "exceeded maximum resolution of 11,000 points per timeseries"),
        lambda: failure(503, "query timed out in expression evaluation"),
        lambda: web.Response(status=504, text="<html>"),
        lambda: web.Response(body=gzip.compress(bytes(9 << 20), 1), headers={"Content-Encoding": "gzip"}),
    ],
)
def test_what_a_smaller_query_might_mend_is_told_apart(reply):
    assert isinstance(talk(lambda _: reply())[0], TooLargeError)


def test_a_silent_server_is_not_waited_for(monkeypatch):
    monkeypatch.setattr(client, "_QUERY_SECONDS", 0.01)
    error, _ = talk(lambda _: asyncio.Event().wait())
    assert isinstance(error, TooLargeError)
    assert "did not answer in 0.01 s" in str(error)


def test_a_redirect_is_not_followed():
    error, requests = talk(lambda _: web.Response(status=302, headers={"Location": "/login?state=abc"}))
    assert "redirects to /login, which is not followed" in str(error)
    assert len(requests) == 1


@pytest.mark.parametrize(
    "settings",
    [
        {"token": SECRET},
        {"basic_auth": ("me", SECRET)},
        {"headers": {"X-Key": SECRET}},
        {"url": f"http://me:{IN_URL}@{{}}"},
        {"url": f"http://{{}}?key={IN_URL}"},
    ],
)
def test_no_secret_is_shown_even_if_the_server_repeats_it(settings):
    error, _ = talk(
        lambda request: failure(401, f"{request.headers.get('Authorization')} {SECRET}"), **settings
    )
    shown = str(error) + repr(Endpoint(**{"url": "http://127.0.0.1", **settings}))
    assert "answered 401" in shown
    assert "s3cr3t" not in shown
    assert b64encode(f"me:{SECRET}".encode()).decode() not in shown


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"url": f"me:{IN_URL}@127.0.0.1"}, "must look like"),
        ({"url": f"http://me:{SECRET}@127.0.0.1"}, "percent-encoded"),
        ({"url": f"http://me:80/{SECRET}@127.0.0.1"}, "percent-encoded"),
        ({"token": f"{SECRET}\nmore"}, "one line"),
        ({"token": SECRET, "basic_auth": ("me", SECRET)}, "only one"),
    ],
)
def test_bad_settings_are_refused_without_being_repeated(settings, message):
    with pytest.raises(PrometheusError, match=message) as caught:
        Endpoint(**{"url": "http://127.0.0.1", **settings})
    assert "s3cr3t" not in str(caught.value)


@pytest.mark.parametrize("prefix", ["", "/prom", "/api/v1/tenant"])
@pytest.mark.parametrize("ending", ["", "/", "/api/v1", "/api/v1/", "/api/v1/query"])
def test_the_url_may_end_in_the_apis_own_path(prefix, ending):
    assert Endpoint(f"http://127.0.0.1{prefix}{ending}").address == f"http://127.0.0.1{prefix}"


def test_a_refused_connection_is_named():
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        shown = refusal(Endpoint(f"http://me:{IN_URL}@127.0.0.1:{unheard.getsockname()[1]}"))
    assert "connection refused. Check the host and port" in shown
    assert "s3cr3t" not in shown


def test_an_unknown_host_is_named(monkeypatch):
    def unknown(*_, **__):
        raise socket.gaierror(socket.EAI_NONAME, "unknown")

    monkeypatch.setattr(socket, "getaddrinfo", unknown)
    assert "DNS does not know its host" in refusal(Endpoint("http://prometheus.invalid"))


def namespaces_a_and_b(request):
    if "/label/" in request.path:
        return web.json_response({"status": "success", "data": ["a", "b"] * ("namespace" in request.path)})
    return None


async def every_namespace(prometheus):
    return [usage async for usage in container_usage(prometheus, 0, 3600)]


def test_warnings_and_failures_go_with_their_namespace():
    def answer(request):
        query = request.query.get("query", "")
        if 'namespace="b"' in query:
            return failure(422, "broken block")
        warnings = ["a store is away"] * ('namespace="a"' in query)
        return namespaces_a_and_b(request) or success(warnings=warnings)

    (a, b), _ = talk(answer, every_namespace)
    assert (a.warnings, a.error, b.warnings) == (("a store is away",), None, ())
    assert "broken block" in b.error


def test_a_server_that_has_gone_is_not_asked_for_every_namespace():
    def answer(request):
        reply = namespaces_a_and_b(request)
        if reply is not None:
            return reply
        return success() if "kube-system" in request.query["query"] else failure(502)

    error, requests = talk(answer, every_namespace)
    assert "502" in str(error)
    assert not any('namespace="b"' in request.query.get("query", "") for request in requests)


@given(st.sampled_from(["=", "!=", "=~", "!~"]), st.text('a"\\,{} \n\x00é😀'))
def test_any_value_survives_being_written_and_read(operator, value):
    matcher = Matcher("cluster", operator, value)
    assert parse_matcher(str(matcher)) == matcher


@given(st.text('ab="\\,{}~! ', max_size=12))
def test_whatever_is_accepted_is_one_matcher(text):
    with suppress(ValueError):
        matcher = parse_matcher(f"a={text}")
        assert matcher.label == "a"
        assert str(matcher).replace("\\\\", "").replace('\\"', "").count('"') == 2


@pytest.mark.parametrize("text", ["prod", 'a="b",c="d"', 'a="b"} or up{', "a=b,c=d", "a-b=c"])
def test_anything_but_one_matcher_is_refused(text):
    with pytest.raises(ValueError, match="not one label matcher"):
        parse_matcher(text)
