"""Peaks, and the history that they are read from."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from slackwater.api.quantities import MIB
from slackwater.decide.peaks import Staircase, round_up


@given(
    st.lists(st.tuples(st.integers(1, 20), st.integers(0, 5)), min_size=3, max_size=30), st.integers(0, 40)
)
def test_the_peak_is_the_highest_sample_in_the_window(samples, window):
    history, seen, clock = Staircase(), [], 0
    for level, elapsed in samples:
        history, clock = history.with_sample(level, elapsed), clock + elapsed
        seen.append((level, clock))
        assert history.peak(window) == max(level for level, time in seen if time >= clock - window)


def test_history_stays_small_under_its_worst_case_a_use_that_only_falls():
    history = Staircase()
    for millicores in range(256_000, 0, -100):
        history = history.with_sample(round_up("cpu", millicores), 1)
    assert len(history.steps) < 200
    assert history.peak(10**6) >= 256_000


@pytest.mark.parametrize(("resource", "unit"), [("cpu", 5), ("memory", 4 * MIB), ("gpuMemory", 256 * MIB)])
@given(units=st.floats(0, 10**5))
def test_rounding_never_understates_use_and_adds_little(resource, unit, units):
    rounded = round_up(resource, units * unit)
    assert units * unit <= rounded <= (1.05 * units + 2) * unit
    assert round_up(resource, rounded) == rounded
