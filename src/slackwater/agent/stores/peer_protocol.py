"""How agents talk: TLS 1.3, with certificates that the ledgers name one by one.

The client sends one line, `VERSION PURPOSE IMAGE`. The server answers one line, `ANSWER LENGTH`. After `ok`
come the manifest, of that length, and the files in the order of `contents.entries`. So no file is ever
asked for by name.
"""

import contextlib
import ssl
from collections.abc import Iterable
from enum import StrEnum
from pathlib import Path

PORT = 8443
VERSION = "slackwater/1"
LINE_LIMIT = 128
STALL_SECONDS = 30

# X509_V_FLAG_NO_CHECK_TIME. A certificate counts while a ledger names it, whatever the nodes' clocks say.
_NO_CHECK_TIME = 0x200000


class Purpose(StrEnum):
    COPY = "copy"
    RESTORE = "restore"
    # What was served did not match, so the server should check its own copy.
    DOUBT = "doubt"


class Answer(StrEnum):
    OK = "ok"
    REFUSED = "refused"
    BUSY = "busy"
    ABSENT = "absent"
    DAMAGED = "damaged"


def tls_context(key_file: Path, trusted: Iterable[str], *, server: bool) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER if server else ssl.PROTOCOL_TLS_CLIENT)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    context.check_hostname = False
    context.verify_mode = ssl.CERT_REQUIRED
    context.verify_flags |= _NO_CHECK_TIME
    if server:
        context.num_tickets = 0
    context.load_cert_chain(key_file)
    for certificate in trusted:
        with contextlib.suppress(ssl.SSLError, ValueError):  # One agent's bad certificate stops no other.
            context.load_verify_locations(cadata=ssl.PEM_cert_to_DER_cert(certificate))
    return context


def is_one_of(connection: ssl.SSLSocket, certificates: Iterable[str]) -> bool:
    """The handshake alone would also let in a certificate that one of them has signed."""
    shown = connection.getpeercert(binary_form=True)
    for certificate in certificates:
        with contextlib.suppress(ValueError):
            if ssl.PEM_cert_to_DER_cert(certificate) == shown:
                return True
    return False
