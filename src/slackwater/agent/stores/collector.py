"""Listing the shared store, and removing from it what the operator has given up."""

import time
from collections.abc import Callable

from slackwater.agent.checkpoint.contents import UnreachableImage
from slackwater.agent.stores import errands
from slackwater.agent.stores.attempts import Attempts
from slackwater.api.images import StoreReport
from slackwater.api.ledger import LedgerSpec

_LIST_EVERY_SECONDS = 20


class Collector:
    def __init__(self, mounts: errands.Mounts, on_change: Callable[[], None]) -> None:
        self.attempts = Attempts(on_change)
        self.report: StoreReport | None = None
        self._mounts = mounts
        self._discarded: set[str] = set()
        self._listed_at = 0.0

    def advance(self, grants: LedgerSpec) -> None:
        store = grants.checkpoints.store_name if grants.collects else ""
        self.attempts.keep_only([store])
        if self.report and self.report.name != store:
            self.report = None
        if not store:
            return
        is_current = (
            self.report is not None
            and not self.attempts.problems()
            and self._discarded.issuperset(grants.discard)
            and time.monotonic() < self._listed_at + _LIST_EVERY_SECONDS
        )
        place = self._mounts.store(grants)
        if not is_current and self.attempts.is_due(store, place):
            self.attempts.start(store, place, lambda: self._collect(store, grants))

    async def _collect(self, store: str, grants: LedgerSpec) -> None:
        try:
            found = await errands.run_errand("collect", self._mounts.store(grants), discard=grants.discard)
        except UnreachableImage as error:
            # What was seen last is the best guess. An empty list would say that everything is lost.
            self.report = StoreReport(
                name=store, images=self.report.images if self.report else (), problem=str(error)
            )
            raise
        self.report = StoreReport(name=store, **found)
        self._discarded, self._listed_at = set(grants.discard), time.monotonic()
