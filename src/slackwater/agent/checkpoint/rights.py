"""A restored process keeps the rights that it was saved with, so they must not exceed its new pod's."""

from collections.abc import Collection
from dataclasses import dataclass

from slackwater.agent.processes import has_capability, status_of

_CAP_SYS_PTRACE, _CAP_SYS_ADMIN, _CAP_SYS_RESOURCE = 19, 21, 24


@dataclass(frozen=True)
class Rights:
    uid: int
    capabilities: int
    no_new_privileges: bool
    seccomp: bool
    groups: Collection[int] = ()

    @classmethod
    def of(cls, pid: int) -> "Rights":
        status = status_of(pid)
        return cls(
            uid=int(status["Uid"][0]),
            capabilities=int(status["CapBnd"][0], 16),
            no_new_privileges=status["NoNewPrivs"] == ["1"],
            seccomp=status.get("Seccomp", ["0"]) != ["0"],
            groups=[int(group) for group in (status["Gid"][0], *status["Groups"])],
        )

    def beyond(self, allowed: "Rights") -> list[str]:
        excess = {
            "user": allowed.uid not in (0, self.uid),
            "groups": allowed.uid != 0 and not set(self.groups) <= set(allowed.groups),
            "capabilities": bool(self.capabilities & ~allowed.capabilities),
            "privilege escalation": allowed.no_new_privileges and not self.no_new_privileges,
            "seccomp filter": allowed.seccomp and not self.seccomp,
        }
        return [right for right, exceeds in excess.items() if exceeds]


def could_trace_criu(pid: int) -> bool:
    """CRIU restores from inside the container's PID namespace. A privileged container gains nothing there."""
    status = status_of(pid)
    return has_capability(status, _CAP_SYS_PTRACE) and not has_capability(status, _CAP_SYS_ADMIN)


def can_dump_other_users() -> bool:
    return has_capability(status_of("self"), _CAP_SYS_RESOURCE)
