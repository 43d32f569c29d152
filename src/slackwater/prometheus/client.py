"""A small asynchronous client for Prometheus's query API."""

import asyncio
import os
import re
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import aiohttp
import numpy as np
import orjson
from numpy.typing import NDArray

from slackwater.api.base import Json
from slackwater.prometheus.endpoint import Endpoint, PrometheusError

__all__ = ["Endpoint", "Floats", "Prometheus", "PrometheusError", "Series", "TooLargeError", "connect"]

Floats = NDArray[np.float64]
_T = TypeVar("_T")

# About 270,000 points, which take some 50 MiB while they are parsed.
_REPLY_BYTES = 8 << 20
# Prometheus gives up on a query after two minutes, and its own answer says more than our timeout.
_QUERY_SECONDS = 130.0
_CONTACT_SECONDS = 15.0
_RETRY_PAUSES = (0.5, 2.0, 8.0)
_MOST_WARNINGS = 10
# How Prometheus, Thanos, Mimir and VictoriaMetrics say that a smaller query might do.
_TOO_LARGE = re.compile(r"too many samples|too large|exceed|\blimit\b|timed out|timeout", re.IGNORECASE)


class TooLargeError(PrometheusError):
    """A query over less time may succeed."""


class _PassingError(PrometheusError):
    """The same query may succeed in a moment."""


@dataclass(frozen=True, slots=True)
class Series:
    """There is at least one point, and every value is finite and not negative."""

    labels: Mapping[str, str]
    time: Floats
    values: Floats


class Prometheus:
    def __init__(self, session: aiohttp.ClientSession, endpoint: Endpoint) -> None:
        self.address = endpoint.address
        self._session = session
        self._endpoint = endpoint
        self._has_answered = False
        self._warnings: list[str] = []

    async def check(self) -> None:
        """Raises unless the server answers a query that costs nothing."""
        await self._get("query", {"query": "1"}, lambda data: data["resultType"], _CONTACT_SECONDS)

    async def query_range(self, query: str, first: int, last: int, step: int) -> list[Series]:
        def parse(data: Json) -> list[Series]:
            found = []
            for each in data["result"] or ():
                time, values = np.array(each["values"], dtype=np.float64).reshape(-1, 2).T
                usable = np.isfinite(values) & (values >= 0) & (first <= time) & (time <= last)
                if usable.any():
                    labels = {name: str(value) for name, value in each["metric"].items()}
                    found.append(Series(labels, time[usable], values[usable]))
            return found

        parameters = {"query": query, "start": str(first), "end": str(last), "step": str(step)}
        return await self._get("query_range", parameters, parse, _QUERY_SECONDS)

    async def label_values(self, label: str, selector: str, first: int, last: int) -> set[str]:
        """It reads only the index, so it may add values from a little outside these times."""
        parameters = {"match[]": selector, "start": str(first), "end": str(last)}
        return await self._get(
            f"label/{label}/values", parameters, lambda data: set(map(str, data or ())), _QUERY_SECONDS
        )

    def take_warnings(self) -> tuple[str, ...]:
        """What the server has warned of since the last call. Mostly it means that data is missing."""
        taken, self._warnings = tuple(self._warnings), []
        return taken

    async def _get(
        self, path: str, parameters: Mapping[str, str], parse: Callable[[Any], _T], seconds: float
    ) -> _T:
        pauses = list(_RETRY_PAUSES)
        while True:
            try:
                status, body = await self._send(path, parameters, seconds)
                return self._read(status, body, parse)
            except _PassingError:
                if not pauses:
                    raise
            await asyncio.sleep(pauses.pop(0))

    async def _send(self, path: str, parameters: Mapping[str, str], seconds: float) -> tuple[int, bytes]:
        try:
            async with self._session.get(
                f"{self.address}/api/v1/{path}",
                params=[*self._endpoint.parameters(), *parameters.items()],
                # Whoever a redirect leads to would be sent the extra headers.
                allow_redirects=False,
                timeout=aiohttp.ClientTimeout(total=seconds, sock_connect=_CONTACT_SECONDS),
            ) as response:
                if 300 <= response.status < 400:
                    raise self._redirected(response.headers.get("Location", ""))
                body = bytearray()
                async for chunk in response.content.iter_chunked(1 << 16):
                    body += chunk
                    if len(body) > _REPLY_BYTES:
                        raise TooLargeError(f"a reply of {self.address} is over {_REPLY_BYTES >> 20} MiB")
                return response.status, bytes(body)
        except (aiohttp.ClientError, TimeoutError, UnicodeError) as error:
            # aiohttp's errors carry the request, secrets included.
            raise self._unanswered(error, seconds) from None

    def _read(self, status: int, body: bytes, parse: Callable[[Any], _T]) -> _T:
        if status != 200:
            raise self._refused(status, body)
        try:
            answer = orjson.loads(body)
            if answer["status"] != "success":
                raise self._refused(status, body)
            result = parse(answer["data"])
            warnings = [self._endpoint.quoted(str(text)) for text in answer.get("warnings") or ()]
        except (ValueError, LookupError, TypeError, AttributeError):
            raise self._not_prometheus("a web page, such as a login" if b"<" in body[:20] else "") from None
        if answer.get("isPartial"):
            warnings.append("the reply is partial")
        self._warnings = list(dict.fromkeys(self._warnings + warnings))[:_MOST_WARNINGS]
        self._has_answered = True
        return result

    def _redirected(self, location: str) -> PrometheusError:
        target = re.sub(r"//[^/]*@", "//", re.split(r"[?#;]", location)[0])
        return PrometheusError(
            f"{self.address} redirects to {self._endpoint.quoted(target)}, which is not followed. If that is"
            " a login, give a token or use kubectl port-forward; otherwise give the URL that it leads to"
        )

    def _not_prometheus(self, answer: str) -> PrometheusError:
        return PrometheusError(
            f"{self.address} is not a Prometheus query API: it answers with {answer or 'something else'}."
            " Give the URL that comes before /api/v1/query, with its path prefix if it has one"
        )

    def _refused(self, status: int, body: bytes) -> PrometheusError:
        try:
            words = str(orjson.loads(body)["error"])
        except (ValueError, LookupError, TypeError):
            words = "" if b"<" in body[:20] else body.decode(errors="replace")
        words = self._endpoint.quoted(words)
        said = f"{self.address} answered {status}" + (f" ({words})" if words else "")
        if status in (401, 403):
            if self._endpoint.request_headers():
                return PrometheusError(f"{said}: check the token, password or headers, and their rights")
            return PrometheusError(f"{said}: it wants a token, a user and password, or a tenant's header")
        if status == 404:
            return self._not_prometheus("404")
        if status == 400 and "HTTPS" in words:
            return PrometheusError(f"{said}: begin the URL with https://")
        if status in (413, 504) or (status != 429 and _TOO_LARGE.search(words)):
            return TooLargeError(said)
        if status == 429 or status >= 500:
            return _PassingError(f"{said}: try again when it is less busy")
        return PrometheusError(said)

    def _unanswered(self, error: Exception, seconds: float) -> PrometheusError:
        if isinstance(error, aiohttp.ClientConnectorCertificateError):
            cause = getattr(error.certificate_error, "verify_message", "")
            return PrometheusError(
                f"the TLS certificate of {self.address} is not trusted ({cause}): give the CA file of its"
                " authority, and a host name that the certificate is for"
            )
        if isinstance(error, aiohttp.ClientSSLError):
            return PrometheusError(f"TLS with {self.address} failed: if it has none, use http://")
        if isinstance(error, TimeoutError) and not isinstance(error, aiohttp.ConnectionTimeoutError):
            return TooLargeError(f"{self.address} did not answer in {seconds:g} s: check its load")
        if isinstance(error, aiohttp.ClientConnectorDNSError | aiohttp.InvalidURL | UnicodeError):
            problem = "DNS does not know its host. Outside the cluster, use kubectl port-forward"
        elif isinstance(error, aiohttp.ClientConnectorError):
            cause = os.strerror(error.errno).lower() if error.errno else "no connection"
            problem = f"{cause}. Check the host and port, and that any kubectl port-forward still runs"
        elif isinstance(error, TimeoutError):
            problem = "connecting timed out. Check the host and port, and any firewall between"
        else:
            return _PassingError(f"{self.address} broke off, or does not speak HTTP: check its port and log")
        # At first contact the address is more likely wrong than the server away for a moment.
        kind = _PassingError if self._has_answered else PrometheusError
        return kind(f"cannot reach {self.address}: {problem}")


@asynccontextmanager
async def connect(endpoint: Endpoint) -> AsyncIterator[Prometheus]:
    """Raises PrometheusError unless a Prometheus answers there."""
    headers = {"User-Agent": "slackwater", **endpoint.request_headers()}
    connector = aiohttp.TCPConnector(ssl=endpoint.tls())
    async with aiohttp.ClientSession(connector=connector, headers=headers) as session:
        prometheus = Prometheus(session, endpoint)
        await prometheus.check()
        yield prometheus
