"""A bucket: PREFIX/CLUSTER/IMAGE/FILE. An image without its manifest is unfinished."""

import contextlib
import io
import os
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import boto3
import botocore.session
from boto3.s3.transfer import TransferConfig
from botocore import exceptions
from botocore.config import Config

from slackwater.agent.checkpoint.contents import (
    MANIFEST,
    MANIFEST_LIMIT,
    DamagedImage,
    Entry,
    Source,
    UnreachableImage,
)
from slackwater.agent.stores import watchdog
from slackwater.agent.stores.copying import verified_files

# One connection to Amazon gives about 90 MB/s, so several parts move at once.
_PART_BYTES = 8 << 20
_CONNECTIONS = 6
_MOST_PARTS = 10_000
# The parts that a killed worker leaves are billed, and MinIO finds them only by their exact key. So an empty
# object with this suffix stands beside each file while its parts go up.
_UNFINISHED = "~"


class Bucket:
    def __init__(
        self, secret: str, cluster: str, bucket: str, prefix: str, endpoint: str | None, region: str
    ) -> None:
        self._bucket = bucket
        self._root = "".join(f"{part}/" for part in (*prefix.split("/"), cluster) if part)
        with _explained():
            self._client = _connect(Path(secret), endpoint, region)

    @contextlib.contextmanager
    def open(self, name: str) -> Iterator[Source]:
        yield _Objects(self._client, self._bucket, f"{self._root}{name}/")

    def put(self, name: str, source: Source, digest: str) -> None:
        with _explained():
            for file, size, chunks in verified_files(source, digest):
                key = f"{self._root}{name}/{file}"
                if size < _PART_BYTES:
                    self._client.put_object(Bucket=self._bucket, Key=key, Body=b"".join(chunks))
                else:
                    self._put_in_parts(key, size, chunks)

    def names(self) -> set[str]:
        with _explained():
            folders = self._list("list_objects_v2", "CommonPrefixes", Prefix=self._root, Delimiter="/")
            return {folder["Prefix"].removeprefix(self._root).removesuffix("/") for folder in folders}

    def remove(self, name: str) -> None:
        folder = f"{self._root}{name}/"
        with _explained():
            self._client.delete_object(Bucket=self._bucket, Key=folder + MANIFEST)
            for each in self._list("list_objects_v2", "Contents", Prefix=folder):
                if each["Key"].endswith(_UNFINISHED):
                    self._abort_uploads(each["Key"].removesuffix(_UNFINISHED))
                self._client.delete_object(Bucket=self._bucket, Key=each["Key"])

    def _put_in_parts(self, key: str, size: int, chunks: Iterator[bytes]) -> None:
        config = TransferConfig(
            multipart_threshold=_PART_BYTES,
            multipart_chunksize=max(_PART_BYTES, size // _MOST_PARTS + 1),
            max_concurrency=_CONNECTIONS,
            preferred_transfer_client="classic",
        )
        config.max_in_memory_upload_chunks = _CONNECTIONS
        self._abort_uploads(key)
        self._client.put_object(Bucket=self._bucket, Key=key + _UNFINISHED)
        stream = io.BufferedReader(_Stream(chunks))
        self._client.upload_fileobj(
            stream, self._bucket, key, Config=config, Callback=lambda _: watchdog.feed()
        )
        self._client.delete_object(Bucket=self._bucket, Key=key + _UNFINISHED)

    def _abort_uploads(self, key: str) -> None:
        for each in self._list("list_multipart_uploads", "Uploads", Prefix=key):
            with contextlib.suppress(self._client.exceptions.NoSuchUpload):
                self._client.abort_multipart_upload(
                    Bucket=self._bucket, Key=each["Key"], UploadId=each["UploadId"]
                )

    def _list(self, operation: str, field: str, **query: str) -> Iterator[dict[str, Any]]:
        for page in self._client.get_paginator(operation).paginate(Bucket=self._bucket, **query):
            for item in page.get(field, ()):
                watchdog.feed()
                yield item


@dataclass(frozen=True)
class _Objects:
    client: Any
    bucket: str
    folder: str

    def manifest(self) -> bytes:
        return self._range(MANIFEST, 0, MANIFEST_LIMIT)

    def chunks(self, entry: Entry) -> Iterator[bytes]:
        parts: deque[Future[bytes]] = deque()
        with ThreadPoolExecutor(_CONNECTIONS) as pool:
            for start in range(0, entry.size, _PART_BYTES):
                parts.append(
                    pool.submit(self._range, entry.name, start, min(_PART_BYTES, entry.size - start))
                )
                if len(parts) == _CONNECTIONS:
                    yield parts.popleft().result()
            while parts:
                yield parts.popleft().result()

    def _range(self, file: str, start: int, length: int) -> bytes:
        with _explained():
            try:
                answer = self.client.get_object(
                    Bucket=self.bucket, Key=self.folder + file, Range=f"bytes={start}-{start + length - 1}"
                )
            except exceptions.ClientError as error:
                flaw = {"NoSuchKey": "missing", "InvalidRange": "too short"}.get(_code(error))
                if flaw:
                    raise DamagedImage(f"{file} is {flaw}") from None
                raise
            with contextlib.closing(answer["Body"]) as body:
                if answer.get("ContentLength", length + 1) > length:
                    raise UnreachableImage("S3 did not answer with the range that was asked for")
                # Without a length, the read also tells a cut connection from a short object.
                return bytes(body.read())


class _Stream(io.RawIOBase):
    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks, self._rest = filter(None, chunks), memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        rest = self._rest or memoryview(next(self._chunks, b""))
        count = min(len(buffer), len(rest))
        buffer[:count], self._rest = rest[:count], rest[count:]
        return count


def _connect(secret: Path, endpoint: str | None, region: str) -> Any:
    # The node's own cloud role is not the agent's to use.
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    core = botocore.session.Session()
    core.set_config_variable("region", region)
    keys = [_value(secret / key) for key in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")]
    if all(keys):
        core.set_credentials(*keys, _value(secret / "AWS_SESSION_TOKEN") or None)
    elif not any(keys) and os.environ.get("AWS_WEB_IDENTITY_TOKEN_FILE"):
        resolver = core.get_component("credential_provider")
        resolver.providers = [resolver.get_provider("assume-role-with-web-identity")]
    else:
        raise UnreachableImage("the Secret slackwater-s3 needs AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY")
    config = Config(
        connect_timeout=3,
        read_timeout=20,
        retries={"mode": "standard", "total_max_attempts": 2},
        s3={"addressing_style": "path" if endpoint else "auto"},
        # Many S3-compatible servers refuse the newer checksums, and images have their own.
        request_checksum_calculation="when_required",
        response_checksum_validation="when_required",
    )
    authority = secret / "ca.crt"
    return boto3.Session(botocore_session=core).client(
        "s3", endpoint_url=endpoint, config=config, verify=str(authority) if authority.exists() else None
    )


def _value(path: Path) -> str:
    return path.read_text(errors="replace").strip() if path.exists() else ""


def _code(error: Any) -> str:
    return str(error.response.get("Error", {}).get("Code", "an error"))[:64]


@contextlib.contextmanager
def _explained() -> Iterator[None]:
    """The library's messages name the server and the bucket, which tenants are not to learn."""
    try:
        yield
    except exceptions.ClientError as error:
        raise UnreachableImage(f"S3 answered {_code(error)} to {error.operation_name}") from error
    except exceptions.SSLError as error:
        raise UnreachableImage("TLS with S3 failed; a private authority goes into ca.crt") from error
    except (exceptions.ConnectionError, exceptions.HTTPClientError) as error:
        raise UnreachableImage("S3 cannot be reached") from error
    except (exceptions.BotoCoreError, ValueError) as error:
        raise UnreachableImage(f"S3 cannot be used ({type(error).__name__}); see the agent's log") from error
