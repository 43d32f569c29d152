"""FlashJobLog: a piece of what one container of a flash job has printed. Internal, but stored.

A piece is a block of one of the kubelet's log files, byte for byte. A byte's position is its file's first
timestamp in nanoseconds plus its offset, so any agent gives it the same one, whatever it has forgotten.
"""

import base64
import re
import zlib
from datetime import datetime
from functools import lru_cache
from hashlib import sha256
from typing import Annotated, Literal

from pydantic import Field

from slackwater.api.base import Amount, Json, Model, Uid
from slackwater.api.names import API_VERSION, FLASH_JOB_LABEL, GROUP

# Text shrinks to a fifth or less. What does not shrink at all still makes a third of etcd's largest object.
BLOCK_BYTES = 256 * 1024

# Readers select pieces by these, and the operator prunes without reading any output.
JOB_UID_LABEL = f"{GROUP}/job-uid"
CONTAINER_LABEL = f"{GROUP}/container"
POD_NUMBER_LABEL = f"{GROUP}/pod-number"
END_LABEL = f"{GROUP}/end"
SIZE_LABEL = f"{GROUP}/size"

_STAMP = re.compile(rb"(\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d)(?:\.(\d{1,9}))?(Z|[-+]\d\d:\d\d)")


class LogSpec(Model):
    """A block of one container's log file."""

    format_version: Literal[1] = 1
    """The version of this format."""
    node_name: str
    """The node that ran the pod."""
    pod_name: str
    """The pod."""
    pod_uid: Uid
    """The pod's UID."""
    container: str
    """The container."""
    file: Amount = 0
    """The first timestamp in the log file, in nanoseconds. It is 0 if the container printed nothing."""
    offset: Amount = 0
    """Where in the file the block begins."""
    length: Annotated[int, Field(ge=0, le=BLOCK_BYTES)] = 0
    """The block's size so far. The piece is written again as it grows."""
    follows: Amount | None = None
    """The file plus the offset at which the piece before ends, or 0 in the first piece. It is left out after
    output that the agent could not store."""
    last: bool = False
    """The container has ended, and its output ends here."""
    data: Annotated[str, Field(max_length=2 * BLOCK_BYTES)] = ""
    """The block, in the CRI log format, compressed with zlib and encoded in base64."""

    @property
    def start(self) -> int:
        return self.file + self.offset

    @property
    def end(self) -> int:
        return self.start + self.length

    def block(self) -> bytes:
        """Raises ValueError if the data is damaged."""
        unpacker = zlib.decompressobj()
        try:
            block = unpacker.decompress(base64.b64decode(self.data), self.length + 1)
        except zlib.error as error:
            raise ValueError(str(error)) from None
        if len(block) != self.length or (self.data and not unpacker.eof):
            raise ValueError(f"its data is not {self.length} bytes long")
        return block

    def to_object(self, job: str, job_uid: str) -> Json:
        """`job` is a namespace and a name. The piece is deleted with that job."""
        namespace, _, name = job.partition("/")
        whose = sha256(f"{self.pod_uid}/{self.container}".encode()).hexdigest()[:10]
        labels = {
            FLASH_JOB_LABEL: name,
            JOB_UID_LABEL: job_uid,
            CONTAINER_LABEL: self.container,
            POD_NUMBER_LABEL: self.pod_name.rpartition("-")[2],
            END_LABEL: str(self.end),
            SIZE_LABEL: str(len(self.data)),
        }
        metadata = {
            "name": f"{self.pod_name}-{whose}-{self.start}",
            "namespace": namespace,
            "labels": labels,
            "ownerReferences": [
                {"apiVersion": API_VERSION, "kind": "FlashJob", "name": name, "uid": job_uid}
            ],
        }
        return {
            "apiVersion": API_VERSION,
            "kind": "FlashJobLog",
            "metadata": metadata,
            "spec": self.to_json(),
        }


def packed(block: bytes) -> str:
    return base64.b64encode(zlib.compress(block)).decode()


def nanoseconds(stamp: bytes) -> int | None:
    """Of an RFC 3339 time. The runtime and the kubelet spell the same one differently."""
    if not (parts := _STAMP.fullmatch(stamp)) or (seconds := _seconds(parts[1] + parts[3])) is None:
        return None
    return seconds * 10**9 + int((parts[2] or b"").ljust(9, b"0"))


@lru_cache(maxsize=4)
def _seconds(stamp: bytes) -> int | None:
    try:
        return int(datetime.fromisoformat(stamp.decode()).timestamp())
    except ValueError:
        return None
