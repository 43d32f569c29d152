"""The key and self-signed certificate by which other agents know this one."""

import os
import secrets
import ssl
import subprocess
from pathlib import Path

from slackwater.agent.checkpoint.contents import sync, write_private
from slackwater.agent.stores.peer_protocol import tls_context


def certificate_in(key_file: Path) -> str:
    """Makes the file if it is missing or unusable. It is kept, so a restart needs no new grants."""
    try:
        tls_context(key_file, [], server=True)
    except (FileNotFoundError, ssl.SSLError):
        unfinished = key_file.with_suffix(".new")
        write_private(unfinished, [_generate()])
        sync(unfinished)
        unfinished.replace(key_file)
    # Encoded anew, so that no part of the key can come along.
    text = key_file.read_text()
    start, end = text.index(ssl.PEM_HEADER), text.index(ssl.PEM_FOOTER) + len(ssl.PEM_FOOTER)
    return ssl.DER_cert_to_PEM_cert(ssl.PEM_cert_to_DER_cert(text[start:end]))


def _generate() -> bytes:
    command = [
        *("openssl", "req", "-x509", "-config", os.devnull, "-days", "36500", "-nodes", "-keyout", "-"),
        *("-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"),
        # OpenSSL looks trusted certificates up by subject, so no two may share one.
        *("-subj", f"/CN=slackwater-agent-{secrets.token_hex(8)}"),
        *("-addext", "basicConstraints=critical,CA:FALSE"),
    ]
    ended = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True)
    if ended.returncode:
        raise OSError(f"openssl made no certificate: {ended.stderr.decode(errors='replace').strip()}")
    return ended.stdout
