"""The latest known state of one kind of object."""

import logging
from collections import OrderedDict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Generic, TypeVar

from slackwater.api.base import Json

log = logging.getLogger(__name__)

Item = TypeVar("Item")

_REMEMBERED_DELETIONS = 2000


@dataclass(frozen=True, slots=True)
class Entry(Generic[Item]):
    uid: str
    version: int
    item: Item


class Store(Generic[Item]):
    """Fed by listings, watch events and the answers to our own writes, in any order: the newest wins."""

    def __init__(self, parse: Callable[[Json], Item], on_change: Callable[[], None]) -> None:
        self._parse = parse
        self._on_change = on_change
        self._entries: dict[str, Entry[Item]] = {}
        self._deleted: OrderedDict[str, None] = OrderedDict()
        self.synced = False

    def __iter__(self) -> Iterator[Item]:
        return iter([entry.item for entry in self._entries.values()])

    def get(self, name: str, namespace: str = "") -> Item | None:
        entry = self._entries.get(f"{namespace}/{name}")
        return entry.item if entry else None

    def put(self, body: Json) -> None:
        metadata = body["metadata"]
        key, uid, version = key_of(body), metadata["uid"], int(metadata["resourceVersion"])
        known = self._entries.get(key)
        if uid in self._deleted or (known and known.version >= version):
            return
        try:
            self._entries[key] = Entry(uid, version, self._parse(body))
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            log.warning("ignoring %s, which cannot be read: %r", key, error)
            self._entries.pop(key, None)
        self._on_change()

    def remove(self, body: Json) -> None:
        uid, known = body["metadata"]["uid"], self._entries.get(key_of(body))
        if known and known.uid == uid:
            del self._entries[key_of(body)]
        self._remember_deletion(uid)
        self._on_change()

    def clear(self) -> None:
        """Stands for a listing of a kind that the server does not have, though it may have it again."""
        self._entries, self.synced = {}, True
        self._on_change()

    def keep_only(self, listed: set[str], version: int) -> None:
        """Ends a listing. What it lacks was deleted unseen, unless it is newer than the listing."""
        for key, entry in list(self._entries.items()):
            if key not in listed and entry.version <= version:
                del self._entries[key]
                self._remember_deletion(entry.uid)
        self.synced = True
        self._on_change()

    def _remember_deletion(self, uid: str) -> None:
        self._deleted[uid] = None
        if len(self._deleted) > _REMEMBERED_DELETIONS:
            self._deleted.popitem(last=False)


def key_of(body: Json) -> str:
    return f"{body['metadata'].get('namespace', '')}/{body['metadata']['name']}"
