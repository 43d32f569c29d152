"""Which nodes and cards can take a saved process."""

import pytest

from slackwater.api.images import GpuKind, Platform
from slackwater.decide.compatibility import card_misfit, node_misfit
from tests.unit.two_nodes import PLATFORM

SAVED = Platform.model_validate(PLATFORM)
CARD = GpuKind(model="H100", driver="580.95.05")


@pytest.mark.parametrize(
    ("difference", "named"),
    [
        ({"architecture": "aarch64"}, "is aarch64"),
        ({"cpu_features": "avx sse2"}, "lacks the CPU features avx2"),
        ({"cpu_features": "avx avx2 avx512f sse2"}, "further CPU registers (avx512f)"),
        ({"kernel": "5.15.0-100"}, "older kernel"),
        ({"criu": "3.19"}, "older CRIU"),
        ({"runtime": "cri-o"}, "runs cri-o"),
    ],
)
def test_a_node_that_differs_is_refused_by_name(difference, named):
    assert named in node_misfit(SAVED, SAVED.model_copy(update=difference))


@pytest.mark.parametrize(
    "difference",
    [
        {},
        {"cpu_features": "avx avx2 sha_ni sse2"},
        {"kernel": "6.12.1"},
        {"kernel": "6.8.0-1"},
        {"criu": "4.2"},
    ],
)
def test_a_node_that_only_offers_more_will_do(difference):
    assert node_misfit(SAVED, SAVED.model_copy(update=difference)) == ""


def test_a_node_that_has_not_passed_its_trial_will_not():
    assert "trial" in node_misfit(SAVED, None)


@pytest.mark.parametrize(
    ("saved", "card", "fits_own_card", "fits_another"),
    [
        (CARD, CARD, True, True),
        (CARD, GpuKind(model="A100", driver=CARD.driver), False, False),
        (CARD, GpuKind(model="H100", driver="580.105.08"), False, False),
        (GpuKind(model="H100", driver="570.1"), GpuKind(model="H100", driver="570.1"), True, False),
        (None, CARD, True, False),
        (CARD, None, True, False),
    ],
)
def test_gpu_state_needs_the_same_model_and_driver(saved, card, fits_own_card, fits_another):
    fits = [not card_misfit(saved, card, is_same_card=same) for same in (True, False)]
    assert fits == [fits_own_card, fits_another]
