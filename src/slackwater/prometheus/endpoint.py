"""Where a Prometheus is, and the secrets that open it."""

import re
import ssl
from base64 import b64encode
from collections.abc import Mapping
from dataclasses import dataclass, field
from urllib.parse import SplitResult, parse_qsl, unquote, urlsplit

_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_HEADER_VALUE = re.compile(r"[ -~]*")
_API_PATH = re.compile(r"/api/v1(/query|/query_range)?$")


class PrometheusError(Exception):
    """The message names the cause and the fix, holds no secret, and is shown as it is."""


@dataclass(frozen=True, repr=False)
class Endpoint:
    # It may have a path prefix, a user and password, and parameters for every request.
    url: str
    token: str | None = None
    # The user and the password.
    basic_auth: tuple[str, str] | None = None
    headers: Mapping[str, str] = field(default_factory=dict)
    ca_file: str | None = None
    verify: bool = True

    def __post_init__(self) -> None:
        for name, value in self.request_headers().items():
            if not (_HEADER_NAME.fullmatch(name) and _HEADER_VALUE.fullmatch(value)):
                raise PrometheusError("the token and each header must be one line of ASCII text")

    def __repr__(self) -> str:
        return f"Endpoint({self.address!r})"

    @property
    def address(self) -> str:
        """The URL without what may be secret, and without the API's own path."""
        parts = self._parts()
        prefix = _API_PATH.sub("", parts.path.rstrip("/"))
        return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{prefix}"

    def parameters(self) -> list[tuple[str, str]]:
        return parse_qsl(self._parts().query)

    def request_headers(self) -> dict[str, str]:
        ways = [value for name, value in self.headers.items() if name.lower() == "authorization"]
        if self.token:
            ways.append(f"Bearer {self.token}")
        for login in self._logins():
            ways.append("Basic " + b64encode(":".join(login).encode(errors="surrogateescape")).decode())
        if len(ways) > 1:
            raise PrometheusError("give only one of a token, a password and an Authorization header")
        others = {name: value for name, value in self.headers.items() if name.lower() != "authorization"}
        return others | ({"Authorization": ways[0]} if ways else {})

    def tls(self) -> ssl.SSLContext:
        try:
            context = ssl.create_default_context(cafile=self.ca_file)
        except OSError as error:
            cause = "it holds no PEM certificate" if isinstance(error, ssl.SSLError) else error.strerror
            raise PrometheusError(f"the CA file {self.ca_file} cannot be used: {cause}") from None
        # Python 3.13 demands certificate extensions that many clusters' authorities lack.
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        if not self.verify:
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        return context

    def quoted(self, text: str) -> str:
        """Makes the server's words fit to show. A proxy may repeat the request's headers in them."""
        headers = self.request_headers()
        secrets = {*headers.values(), headers.get("Authorization", "").rpartition(" ")[2]}
        secrets |= {password or user for user, password in self._logins()}
        secrets |= {value for _, value in self.parameters()}
        for secret in sorted(filter(None, secrets), key=len, reverse=True):
            text = text.replace(secret, "***")
        return " ".join("".join(c if c.isprintable() else " " for c in text[:300]).split())

    def _logins(self) -> list[tuple[str, str]]:
        parts = self._parts()
        in_url = (unquote(parts.username or ""), unquote(parts.password or ""))
        return [login for login in (self.basic_auth, in_url) if login and any(login)]

    def _parts(self) -> SplitResult:
        # No message repeats the URL, since there is no telling which part of a bad one is the password.
        try:
            parts = urlsplit(self.url.strip())
            valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            valid = False
        if not valid or "@" in parts.path + parts.query + parts.fragment:
            raise PrometheusError(
                "the Prometheus URL must look like http://HOST:PORT or https://HOST/PREFIX,"
                " with any / ? # or @ in a password percent-encoded"
            )
        return parts
