"""Proves that this node can save and restore a job, by doing so."""

from pathlib import Path

from slackwater.agent.workers import run_worker

_WORKER = "slackwater.agent.checkpoint.trial_pods"
# It takes about a second on an idle node.
_DEADLINE_SECONDS = 120


async def round_trip(state_dir: Path) -> None:
    """Raises WorkError with the cause."""
    await run_worker(_WORKER, "trial", {"state_dir": state_dir}, _DEADLINE_SECONDS)
