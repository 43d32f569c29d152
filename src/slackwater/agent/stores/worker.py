"""The far side of errands.py. Problems are shown to tenants, so details go only to the agent's log."""

import contextlib
import json
import os
import re
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Protocol

from slackwater.agent.checkpoint.contents import DamagedImage, Directory, Source, UnreachableImage
from slackwater.agent.stores import watchdog
from slackwater.agent.stores.copying import copy
from slackwater.agent.stores.peer_client import PeerClient
from slackwater.agent.stores.volume import Volume

_NAME = re.compile(r"[0-9a-z][-0-9a-z]{0,63}")
# The list goes into a ledger, which must stay far below etcd's limit for an object.
_MOST_LISTED = 10_000


class Store(Protocol):
    def open(self, name: str) -> contextlib.AbstractContextManager[Source]: ...

    def put(self, name: str, source: Source, digest: str) -> None: ...

    def names(self) -> set[str]: ...

    def remove(self, name: str) -> None: ...


def fetch(place: dict[str, Any], name: str, digest: str, into: str) -> None:
    origin = PeerClient(**_details(place)) if place["kind"] == "node" else _store(place)
    with origin.open(_checked_name(name)) as source:
        copy(source, digest, Path(into), "this node's disk", durably=False)


def upload(place: dict[str, Any], name: str, digest: str, directory: str) -> None:
    _store(place).put(_checked_name(name), Directory(Path(directory)), digest)


def collect(place: dict[str, Any], discard: list[str]) -> dict[str, Any]:
    store, problem = _store(place), ""
    names = set(filter(_NAME.fullmatch, store.names()))
    for name in sorted(names.intersection(discard)):
        watchdog.feed()
        try:
            with _explained():
                store.remove(name)
            names.remove(name)
        except UnreachableImage as error:
            problem = f"{name} cannot be removed: {error}"
    if len(names) > _MOST_LISTED:
        problem = f"it has more than {_MOST_LISTED} images, and only these are listed"
    return {"images": sorted(names)[:_MOST_LISTED], "problem": problem}


def _store(place: dict[str, Any]) -> Store:
    if place["kind"] == "none":
        raise UnreachableImage("no shared store is configured")
    if not _NAME.fullmatch(place["cluster"]):
        raise UnreachableImage("the operator has not named the cluster")
    if place["kind"] == "volume":
        return Volume(**_details(place))
    from slackwater.agent.stores.s3 import Bucket  # boto3 takes a third of a second to import.

    return Bucket(**_details(place))


def _details(place: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in place.items() if key != "kind"}


def _checked_name(name: str) -> str:
    if not _NAME.fullmatch(name):
        raise UnreachableImage(f"{name[:64]!r} is not the name of an image")
    return name


@contextlib.contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UnreachableImage(error.strerror or str(error)) from error


def main() -> None:
    request = json.load(sys.stdin)
    os.nice(10)  # It shares the agent's small CPU request with the loop that protects owners.
    watchdog.arm(request["stall"])
    errands: dict[str, Callable[..., object]] = {"fetch": fetch, "upload": upload, "collect": collect}
    try:
        with _explained():
            answer = {"result": errands[request["errand"]](**request["arguments"])}
    except (DamagedImage, UnreachableImage) as error:
        answer = {"problem": str(error), "damaged": isinstance(error, DamagedImage)}
        if error.__cause__:
            print(error.__cause__, file=sys.stderr)
    json.dump(answer, sys.stdout)


if __name__ == "__main__":
    main()
