"""A volume that all agents share: CLUSTER/IMAGE/FILE. A directory with a suffix is unfinished."""

import contextlib
import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path

from slackwater.agent.checkpoint.contents import Directory, Source, UnreachableImage, drop_cache, sync
from slackwater.agent.stores.copying import copy


class Volume:
    def __init__(self, mount: str, cluster: str) -> None:
        # Neither the container image nor the agent makes this directory, so only a mount does.
        if not Path(mount).is_dir():
            raise UnreachableImage(f"no volume is mounted at {mount}; install the component shared-volume")
        self._root = Path(mount, cluster)
        if self._root.is_symlink():
            raise UnreachableImage("the cluster's directory in the volume is a link")

    @contextlib.contextmanager
    def open(self, name: str) -> Iterator[Source]:
        if not self._root.exists():  # More likely the wrong volume than a lost image.
            raise UnreachableImage("the volume has nothing of this cluster")
        yield Directory(self._root / name)
        drop_cache(self._root / name)

    def put(self, name: str, source: Source, digest: str) -> None:
        self._root.mkdir(mode=0o700, exist_ok=True)
        self._remove_unfinished(name)
        unfinished, final = self._new_name(name), self._root / name
        unfinished.mkdir(mode=0o700)
        try:
            copy(source, digest, unfinished, "the volume", durably=True)
            sync(unfinished)
            self._delete(final)
            unfinished.rename(final)
        finally:
            shutil.rmtree(unfinished, ignore_errors=True)
        sync(self._root, self._root.parent)
        drop_cache(final)

    def names(self) -> set[str]:
        try:
            return {path.name.partition(".")[0] for path in self._root.iterdir()}
        except FileNotFoundError:
            return set()

    def remove(self, name: str) -> None:
        self._remove_unfinished(name)
        self._delete(self._root / name)

    def _remove_unfinished(self, name: str) -> None:
        for path in list(self._root.glob(f"{name}.*")):
            self._delete(path)

    def _delete(self, path: Path) -> None:
        """By way of another name, so that nobody reads or publishes half of it."""
        with contextlib.suppress(FileNotFoundError):
            doomed = path.rename(self._new_name(path.name.partition(".")[0]))
            if doomed.is_dir() and not doomed.is_symlink():
                shutil.rmtree(doomed)
            else:
                doomed.unlink()

    def _new_name(self, name: str) -> Path:
        return self._root / f"{name}.{secrets.token_hex(8)}"
