"""What the API server knows of a job's output. The ordinary `view` role allows all of it."""

from collections.abc import AsyncGenerator
from dataclasses import dataclass
from http import HTTPStatus

from pydantic import ValidationError

from slackwater.api import crds
from slackwater.api.base import Json
from slackwater.api.flashjob import Phase
from slackwater.api.joblog import CONTAINER_LABEL, END_LABEL, JOB_UID_LABEL, POD_NUMBER_LABEL, LogSpec
from slackwater.cli.logs.command import LogError
from slackwater.decide.cluster import Container, Role
from slackwater.kube import parse
from slackwater.kube.client import ApiError, Client, path_of

_DEFAULT_CONTAINER = "kubectl.kubernetes.io/default-container"


@dataclass(frozen=True)
class Job:
    uid: str
    pods: int
    # Its newest pod may still print.
    has_run: bool
    ended: bool
    containers: tuple[str, ...]
    default_container: str


@dataclass(frozen=True)
class Live:
    """A container whose pod is still there."""

    started: bool
    ended: bool


class Sources:
    def __init__(self, client: Client, namespace: str, name: str) -> None:
        self._client, self._namespace, self.name = client, namespace, name
        self._uid = ""

    def pod_name(self, number: int) -> str:
        return f"{self.name}-{number}"

    async def job(self) -> Job:
        body = await self._find(path_of(crds.FLASH_JOB, self._namespace, self.name))
        if self._uid and (body is None or body["metadata"]["uid"] != self._uid):
            raise LogError(f"flash job {self.name} was deleted")
        if body is None:
            raise LogError(f"there is no flash job {self.name} in the namespace {self._namespace}")
        self._uid, status, template = (
            body["metadata"]["uid"],
            body.get("status", {}),
            body["spec"]["template"],
        )
        names = _container_names(template["spec"])
        preferred = template.get("metadata", {}).get("annotations", {}).get(_DEFAULT_CONTAINER)
        return Job(
            uid=self._uid,
            pods=status.get("pods", 0),
            has_run="run" in status,
            ended=status.get("phase") in (Phase.SUCCEEDED, Phase.FAILED),
            containers=names,
            default_container=preferred if preferred in names else names[0],
        )

    async def pieces(
        self, container: str, number: int | None = None, position: int = 0
    ) -> dict[int, list[LogSpec]]:
        """By pod number and in order: all of them, or one pod's from a position on."""
        selector = [f"{JOB_UID_LABEL}={self._uid}", f"{CONTAINER_LABEL}={container}"]
        selector += [f"{POD_NUMBER_LABEL}={number}"] if number else []
        selector += [f"{END_LABEL}>{position - 1}"] if position else []
        listed = await self._find(path_of(crds.JOB_LOG, self._namespace), labelSelector=",".join(selector))
        found: dict[int, list[LogSpec]] = {}
        for body in listed["items"] if listed else ():
            try:
                piece = LogSpec.model_validate(body["spec"])
            except ValidationError:
                name = body["metadata"]["name"]
                raise LogError(f"cannot read FlashJobLog {name}; a newer slackwater may be needed") from None
            found.setdefault(int(body["metadata"]["labels"][POD_NUMBER_LABEL]), []).append(piece)
        return {key: sorted(pieces, key=lambda piece: piece.start) for key, pieces in found.items()}

    async def live(self, number: int, container: str) -> Live | None:
        body = await self._find(self._pod_path(number))
        pod = parse.pod(body) if body else None
        if not (pod and pod.meta.controller and pod.meta.controller.uid == self._uid):
            return None
        # A pod that resumes does not have the template's init containers.
        found = next((each for each in pod.containers if each.name == container), None)
        if found is None:
            return Live(started=False, ended=True)
        return Live(started=bool(found.id), ended=pod.ended or _has_exited(found))

    def kubelets_log(
        self, number: int, container: str, last_lines: int | None
    ) -> AsyncGenerator[bytes, None]:
        query = {"container": container, "timestamps": "true"}
        query |= {"tailLines": str(last_lines)} if last_lines else {}
        return self._client.download(f"{self._pod_path(number)}/log", query)

    def _pod_path(self, number: int) -> str:
        return f"/api/v1/namespaces/{self._namespace}/pods/{self.pod_name(number)}"

    async def _find(self, path: str, **query: str) -> Json | None:
        try:
            return await self._client.send("GET", path, query=query)
        except ApiError as error:
            if error.status != HTTPStatus.NOT_FOUND:
                raise
            return None


def _has_exited(container: Container) -> bool:
    return container.exit_code is not None and container.role != Role.SIDECAR


def _container_names(pod: Json) -> tuple[str, ...]:
    """The schema does not check a template's init containers."""
    inits = pod.get("initContainers")
    containers = [*pod["containers"], *(inits if isinstance(inits, list) else ())]
    return tuple(str(each["name"]) for each in containers if isinstance(each, dict) and "name" in each)
