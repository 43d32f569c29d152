"""Goes through a job's pods in order: each one's stored pieces, then what only its kubelet has so far.

It asks again and again. The kubelet's own following drops lines when it rotates a file, and does not say so.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from contextlib import aclosing
from http import HTTPStatus
from typing import TypeVar

from slackwater.api.joblog import LogSpec
from slackwater.cli.logs.command import LogError
from slackwater.cli.logs.joining import Cause, Gap, Joiner, LivePass, Text
from slackwater.cli.logs.printer import Printer
from slackwater.cli.logs.sources import Job, Live, Sources
from slackwater.kube.client import ApiError

Answer = TypeVar("Answer")

_POLL_SECONDS = 1.0
# For a piece that is due. An agent stores one within a second, and tries again after two.
_PATIENCE_POLLS = 5
# Mostly the kubelet is asked for no more than this, and reads no more of its file.
_FEW_LINES, _MANY_LINES = 100, 10_000

_GAPS = {
    Cause.PRUNED: "output of {} is missing here: it has made room for newer output",
    Cause.NOT_STORED: "output of {} is missing here: it came too fast to be stored, or the agent was away",
    Cause.DAMAGED: "output of {} is missing here: what is stored is damaged",
    Cause.ROTATED: "output of {} may be missing here: the agent has not stored what precedes the node's "
    "current log file",
}


class Reader:
    _job: Job
    _container: str

    def __init__(self, sources: Sources, printer: Printer, *, follow: bool) -> None:
        self._sources, self._printer, self._follow = sources, printer, follow
        self._number = 0
        self._joiner = Joiner()
        # Pods of which nothing is known, to be named together.
        self._unknown: list[int] = []
        self._unreachable = ""

    async def read(self, container: str | None) -> None:
        try:
            self._job = await self._sources.job()
            self._container = container or self._job.default_container
            if self._container not in self._job.containers:
                known = ", ".join(self._job.containers)
                raise LogError(f"flash job {self._sources.name} has no container {container}, only {known}")
            await self._read_pods(await self._sources.pieces(self._container))
        except ApiError as error:
            self._printer.caught_up()
            raise LogError(_explained(error)) from None
        self._name_unknown_pods()
        self._printer.caught_up()

    async def _read_pods(self, stored: dict[int, list[LogSpec]]) -> None:
        # The others ended long enough ago for all that will be stored of them to be in the first listing.
        recent = self._job.pods - 1
        while True:
            while self._number < self._job.pods:
                self._number, self._joiner = self._number + 1, Joiner()
                self._show_stored(stored.pop(self._number, []))
                if not (self._joiner.complete or (self._number >= recent and await self._read_recent())):
                    self._note_unfinished()
            if self._job.ended or not self._follow:
                return
            self._name_unknown_pods()
            self._printer.caught_up()
            await self._pause()

    async def _read_recent(self) -> bool:
        """Whether the pod's output was read to its end, or without `follow` to its present end."""
        waited = 0
        while True:
            over = self._number < self._job.pods or not self._job.has_run
            live = await self._ask(lambda: self._sources.live(self._number, self._container))
            patient, position, self._unreachable = waited < _PATIENCE_POLLS, self._joiner.position, ""
            answer = await self._read_live(patient) if live and live.started else None
            if not (answer and answer.joined):
                await self._read_stored()
            if self._joiner.complete:
                return True
            if level := self._is_level(live, answer, over, waited):
                if not self._follow or (live and (live.ended or (over and not live.started))):
                    return True
            elif (over and not patient) or (not self._follow and (self._unreachable or not patient)):
                return False
            elif self._unreachable and waited == _PATIENCE_POLLS:
                self._printer.remark(f"waiting for {self._pod}: {self._unreachable}")
            if level or not patient:
                self._printer.caught_up()
            waited = 0 if level or (self._follow and self._joiner.position > position) else waited + 1
            await self._pause()

    def _is_level(self, live: Live | None, answer: LivePass | None, over: bool, waited: int) -> bool:
        """Whether all that the container has printed is shown."""
        silent = not (self._joiner.position or self._joiner.shown.stamp)
        if not (live and live.started):
            return silent and (live is not None or not over)
        if answer is None or not answer.empty:
            return answer is not None and answer.joined
        # Unless there never was any output, the file has been rotated, and the agent stores the old one now.
        return not answer.garbled and (silent or (not live.ended and (self._follow or waited > 0)))

    async def _read_live(self, patient: bool) -> LivePass | None:
        for last_lines in (_FEW_LINES, _MANY_LINES, None):
            if last_lines and last_lines >= self._joiner.lines_shown:
                continue
            answer = LivePass(
                self._joiner, whole_file=not last_lines, despite_gap=not (last_lines or patient)
            )
            try:
                chunks = self._sources.kubelets_log(self._number, self._container, last_lines)
                async with aclosing(chunks):
                    async for chunk in chunks:
                        self._show(answer.add(chunk))
            except ApiError as error:
                if error.status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
                    raise
                self._unreachable = str(error) if _is_passing(error) else ""
                return None
            if answer.joined or answer.empty:
                break
        return answer

    async def _read_stored(self) -> None:
        number, position = self._number, self._joiner.position
        stored = await self._ask(lambda: self._sources.pieces(self._container, number, position))
        self._show_stored(stored.get(number, []))

    def _show_stored(self, pieces: Iterable[LogSpec]) -> None:
        for piece in pieces:
            self._show(self._joiner.add(piece))

    def _show(self, parts: Iterable[Text | Gap]) -> None:
        for part in parts:
            self._name_unknown_pods()
            if isinstance(part, Gap):
                self._printer.missing(_GAPS[part.cause].format(self._pod))
            else:
                self._printer.write(part)

    def _note_unfinished(self) -> None:
        if not (self._joiner.position or self._joiner.shown.stamp or self._unreachable):
            self._unknown.append(self._number)
            return
        self._name_unknown_pods()
        cause = self._unreachable or "it was not stored, or has made room for newer output"
        self._printer.missing(f"the last output of {self._pod} may be missing here: {cause}")
        self._unreachable = ""

    def _name_unknown_pods(self) -> None:
        if self._unknown:
            first, last = (self._sources.pod_name(self._unknown[end]) for end in (0, -1))
            pods = f"pod {first}" if first == last else f"pods {first} to {last}"
            cause = "it never started, its node was lost, or its output has made room for newer output"
            self._printer.missing(f"nothing is stored of {self._container} in {pods}: {cause}")
            self._unknown = []

    async def _pause(self) -> None:
        self._printer.flush()
        await asyncio.sleep(_POLL_SECONDS)
        self._job = await self._ask(self._sources.job)

    async def _ask(self, question: Callable[[], Awaitable[Answer]]) -> Answer:
        said = False
        while True:
            try:
                return await question()
            except ApiError as error:
                if not (self._follow and _is_passing(error)):
                    raise
                if not said:
                    self._printer.remark(f"{_explained(error)}; trying again")
                said = True
            await asyncio.sleep(_POLL_SECONDS)

    @property
    def _pod(self) -> str:
        return f"pod {self._sources.pod_name(self._number)}"


def _is_passing(error: ApiError) -> bool:
    return (
        error.status in (0, HTTPStatus.TOO_MANY_REQUESTS) or error.status >= HTTPStatus.INTERNAL_SERVER_ERROR
    )


def _explained(error: ApiError) -> str:
    if error.status == HTTPStatus.UNAUTHORIZED:
        return "the API server does not accept the kubeconfig's credentials; log in again"
    if error.status == 0:
        return f"no answer from the API server: {str(error.__cause__ or '') or 'it timed out'}"
    return str(error)
