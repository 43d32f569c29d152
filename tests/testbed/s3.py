"""MinIO on the control plane, as the S3 store. It runs only between `start` and `stop`."""

import json
import os
import secrets
from functools import cached_property

from tests.testbed import paths
from tests.testbed.network import CONTROL_PLANE
from tests.testbed.steps import ClusterError, wait_until, write

PORT = 9000

_SERVICE = "minio"
_KEYS = paths.PKI / "s3.json"
_HOST_PORT = paths.CLUSTER / "s3-port"


def add_service() -> None:
    access_key, secret_key = secrets.token_hex(10), secrets.token_hex(20)
    write(_KEYS, json.dumps({"AWS_ACCESS_KEY_ID": access_key, "AWS_SECRET_ACCESS_KEY": secret_key}), 0o600)
    settings = [f"MINIO_ROOT_USER={access_key}", f"MINIO_ROOT_PASSWORD={secret_key}"]
    settings += ["MINIO_UPDATE=off", "MINIO_CALLHOME_ENABLE=off", "MINIO_BROWSER=off"]
    server = ["/opt/s3/bin/minio", "server", f"--address=:{PORT}", "/var/lib/minio"]
    CONTROL_PLANE.add_service(_SERVICE, ["env", *settings, *server])


def record_host_port(port: int) -> None:
    write(_HOST_PORT, str(port))


def keys() -> dict[str, str]:
    """What the Secret slackwater-s3 holds."""
    return json.loads(_KEYS.read_text())


class S3Server:
    endpoint = f"http://{CONTROL_PLANE.address}:{PORT}"
    """As pods reach it."""
    bucket = "checkpoints"

    @property
    def host_endpoint(self) -> str:
        return f"http://127.0.0.1:{_HOST_PORT.read_text()}"

    @property
    def access_key(self) -> str:
        return keys()["AWS_ACCESS_KEY_ID"]

    @property
    def secret_key(self) -> str:
        return keys()["AWS_SECRET_ACCESS_KEY"]

    @cached_property
    def client(self):
        """A boto3 client."""
        import boto3
        from botocore.config import Config

        os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
        session = boto3.Session(self.access_key, self.secret_key, region_name="us-east-1")
        config = Config(proxies={}, retries={"total_max_attempts": 1}, s3={"addressing_style": "path"})
        return session.client("s3", endpoint_url=self.host_endpoint, config=config)

    def start(self) -> None:
        """Return when the bucket answers. It has what it had at the last `stop`."""
        CONTROL_PLANE.start(_SERVICE)
        wait_until(self._make_bucket, f"the S3 server answers (see {CONTROL_PLANE.logs})", timeout=60)

    def stop(self) -> None:
        """At once, in the middle of any request."""
        CONTROL_PLANE.kill_service(_SERVICE)

    def objects(self, prefix: str = "") -> list[str]:
        pages = self.client.get_paginator("list_objects_v2").paginate(Bucket=self.bucket, Prefix=prefix)
        return [entry["Key"] for page in pages for entry in page.get("Contents", ())]

    def read(self, key: str) -> bytes:
        return self.client.get_object(Bucket=self.bucket, Key=key)["Body"].read()

    def write(self, key: str, data: bytes) -> None:
        self.client.put_object(Bucket=self.bucket, Key=key, Body=data)

    def delete(self, key: str) -> None:
        self.client.delete_object(Bucket=self.bucket, Key=key)

    def _make_bucket(self) -> bool:
        from botocore.exceptions import BotoCoreError, ClientError

        try:
            if self.bucket not in [bucket["Name"] for bucket in self.client.list_buckets()["Buckets"]]:
                self.client.create_bucket(Bucket=self.bucket)
        except (BotoCoreError, ClientError) as error:
            raise ClusterError(str(error)) from None
        return True
