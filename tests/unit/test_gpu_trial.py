"""Which card the trial of the driver may use, and when it is tried again."""

import asyncio
from dataclasses import replace
from types import SimpleNamespace

import pytest

from slackwater.agent.gpu import nvml, trial
from slackwater.agent.gpu.trial_checks import CardWantedError, CheckError
from slackwater.api.quantities import GIB
from slackwater.decide.gpu_trial import Candidate, card_for_trial, obstacle

UNASSIGNED = Candidate(16 * GIB, 16 * GIB, free_before=None, shareable=True, taken=False, lends=False)
LENDING = Candidate(80 * GIB, 40 * GIB, free_before=40 * GIB, shareable=True, taken=True, lends=True)


def test_an_unassigned_card_comes_first_and_then_the_emptiest():
    lending = {"fuller": replace(LENDING, free=30 * GIB, free_before=30 * GIB), "emptier": LENDING}
    assert card_for_trial(lending | {"unassigned": UNASSIGNED}) == "unassigned"
    assert card_for_trial(lending) == "emptier"


@pytest.mark.parametrize(
    ("card", "words"),
    [
        (replace(UNASSIGNED, shareable=False), "exclusive"),
        (replace(LENDING, lends=False), "lends no GPU memory"),
        (replace(LENDING, free=19 * GIB, free_before=19 * GIB), "too full"),
        (replace(LENDING, usable=8 * GIB, free=2 * GIB, free_before=2 * GIB), "too full"),
        (replace(LENDING, free_before=None), "steady"),
        (replace(LENDING, free_before=41 * GIB), "steady"),
    ],
)
def test_a_card_is_left_alone_where_the_trial_could_get_in_the_way(card, words):
    assert card_for_trial({"only": card}) is None
    assert words in obstacle(card)


def test_on_an_owners_card_it_backs_off_after_failures_only_and_goes_on_until_it_passes(
    tmp_path, monkeypatch
):
    outcomes, pauses = [CheckError("broken"), CheckError("broken"), CardWantedError()], []
    reading = nvml.Reading(80 * GIB, 40 * GIB, {7: 40 * GIB}, shareable=True)
    tried = trial.GpuTrial(SimpleNamespace(whole=True, pods=dict), tmp_path, tmp_path)

    async def run_checks(_):
        if outcomes:
            raise outcomes.pop(0)

    async def pause(seconds):
        pauses.append((tried.report.state, seconds))
        assert len(pauses) < 20

    monkeypatch.setattr(trial, "_survey", lambda: ("580.1", {"card": reading}))
    monkeypatch.setattr(trial.Checks, "run", run_checks)
    monkeypatch.setattr(asyncio, "sleep", pause)
    monkeypatch.setattr(asyncio.Event, "wait", lambda _: pause("for good"))
    asyncio.run(tried.try_until_passed(lambda: ["card"]))
    failing = [("Failed", seconds) for seconds in (20, 10, 40, 10, 10)]
    assert pauses == [("Waiting", 10), *failing, ("Passed", "for good")]
