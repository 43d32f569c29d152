"""Which card the trial of the driver may use."""

from dataclasses import replace

import pytest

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
