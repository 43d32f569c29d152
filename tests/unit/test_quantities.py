"""Quantities and durations."""

import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from slackwater.api.quantities import GIB, MIB, describe_amount, format_amount, parse_amount, parse_duration

LARGEST = 2**63 - 1


@pytest.mark.parametrize(
    ("resource", "amounts"),
    [
        ("cpu", {"250m": 250, "2": 2000, 2: 2000, 0.1: 100, ".5": 500, "1.": 1000, "+1": 1000}),
        ("cpu", {"1n": 1, "1001u": 2, "1e-3": 1}),
        ("memory", {"1Gi": GIB, "1.5Gi": 1536 * MIB, "1G": 10**9, "129e6": 129 * 10**6, "100m": 1}),
        ("memory", {"1E": 10**18, "1E3": 1000, "1Ei": 2**60, "1e30": LARGEST}),
        ("slackwater.dev/reclaimed-cpu", {"1k": 1000, "500": 500}),
    ],
    ids=["millicores", "rounded up", "bytes", "exponents", "extended"],
)
def test_quantities_are_read_as_kubernetes_reads_them(resource, amounts):
    assert {quantity: parse_amount(resource, quantity) for quantity in amounts} == amounts


@pytest.mark.parametrize("bad", ["", "-1", "1GB", "1 Gi", "1ki", "1\n", "1e999", "9" * 99, "1/2", None, True])
def test_anything_else_is_refused_with_an_example(bad):
    with pytest.raises(ValueError, match="such as 250m"):
        parse_amount("memory", bad)


@given(st.sampled_from(["cpu", "memory"]), st.integers(0, 8000), st.sampled_from([1, 1000, MIB, 10**15 + 1]))
def test_an_amount_survives_being_written(resource, count, unit):
    assert parse_amount(resource, format_amount(resource, count * unit)) == count * unit


@pytest.mark.parametrize(
    ("resource", "spelling"),
    [("cpu", "250m"), ("cpu", "2"), ("memory", "512Mi"), ("memory", "1G"), ("memory", "0")],
)
def test_the_usual_spellings_come_back_as_written(resource, spelling):
    assert format_amount(resource, parse_amount(resource, spelling)) == spelling


@pytest.mark.parametrize(
    ("amount", "shown"), [(1024, "1Ki"), (2 * MIB - 1, "1Mi"), (GIB + 1, "1Gi"), (GIB + MIB, "1025Mi")]
)
def test_people_are_shown_memory_rounded_down(amount, shown):
    assert describe_amount("memory", amount) == shown


@given(st.integers(0, 99), st.integers(0, 99), st.integers(0, 99), st.integers(0, 999))
def test_the_parts_of_a_duration_add_up(days, hours, minutes, milliseconds):
    seconds = days * 86400 + hours * 3600 + minutes * 60 + milliseconds / 1000
    assert parse_duration(f"{days}d{hours}h{minutes}m{milliseconds}ms") == pytest.approx(seconds, abs=1e-6)


def test_a_duration_may_have_a_fraction():
    assert (parse_duration("1.5h"), parse_duration("0.5s")) == (5400, 0.5)


@pytest.mark.parametrize("bad", ["", "5", "-5s", "5 s", "5S", "1w", "s", "5s\n", "9" * 30 + "s"])
def test_anything_else_is_not_a_duration(bad):
    with pytest.raises(ValueError, match="such as 30s"):
        parse_duration(bad)


@given(st.text("0159.+-eEimsGhK", max_size=6))
def test_near_misses_raise_nothing_but_value_error(text):
    with contextlib.suppress(ValueError):
        assert 0 <= parse_amount("cpu", text) <= LARGEST
    with contextlib.suppress(ValueError):
        assert parse_duration(text) >= 0
