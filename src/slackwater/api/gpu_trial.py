"""The result of a node's trial of its GPU driver."""

from enum import StrEnum

from pydantic import Field

from slackwater.api.base import Model, Time


class TrialState(StrEnum):
    WAITING = "Waiting"
    PASSED = "Passed"
    FAILED = "Failed"


class Check(StrEnum):
    """In the order in which they run."""

    CONTEXT = "Context"
    GUARD = "Guard"
    ALLOCATE = "Allocate"
    CHECKPOINT = "Checkpoint"
    RESTORE = "Restore"
    DATA = "Data"


class CheckResult(Model):
    """One check of the driver."""

    name: str
    """What was checked."""
    passed: bool
    """Whether the driver did as Slackwater assumes."""
    milliseconds: int
    """How long it took."""


class GpuTrialReport(Model):
    """A node lends no GPU memory until its driver has passed this."""

    state: TrialState
    """Waiting: it is running, or no card has room for it."""
    message: str = ""
    """Why it waits or failed."""
    driver: str = ""
    """The driver's version."""
    card: str = ""
    """The UUID of the card that it ran on."""
    ended_at: Time | None = None
    """When it ended."""
    checks: list[CheckResult] = Field(default_factory=list)
    """The checks in their order, up to the first that failed."""
