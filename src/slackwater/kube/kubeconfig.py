"""Credentials outside a cluster. Apart from the rest, because the official client is heavy to import."""

import kubernetes

from slackwater.kube.credentials import Credentials, StartupError


def from_kubeconfig() -> Credentials:
    loaded = kubernetes.client.Configuration()
    try:
        kubernetes.config.load_kube_config(client_configuration=loaded)
    except Exception as error:  # The client passes on whatever its YAML parser or a login plugin raises.
        raise StartupError(f"cannot read a kubeconfig (set KUBECONFIG): {error}") from error

    def token() -> str | None:
        header = loaded.get_api_key_with_prefix("BearerToken") or loaded.get_api_key_with_prefix(
            "authorization"
        )
        return str(header).rpartition(" ")[2] if header else None

    return Credentials(
        loaded.host, token, loaded.ssl_ca_cert, loaded.cert_file, loaded.key_file, loaded.verify_ssl
    )
