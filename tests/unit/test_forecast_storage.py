"""The stored form of a history: what it keeps, how large it gets, and what damage does."""

import json
import math
import struct
import zlib
from base64 import b64encode
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from functools import reduce
from operator import getitem
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from slackwater.api.history import MOST_CONTAINERS, Cycle, HistorySpec, StoredContainer
from slackwater.api.names import Resource
from slackwater.api.quantities import GIB, MIB
from slackwater.api.reasons import Reason
from slackwater.decide.forecast.history import History
from slackwater.decide.forecast.landmarks import landmarks_of
from slackwater.decide.forecast.stored import pack, unpack
from tests.unit import load_shapes as shapes
from tests.unit.load_shapes import BALANCED, MONDAY, SLOT, ages, history_of, noisy
from tests.unit.workloads import CPU, DAY, HOUR, MEMORY

# Written by the first release. Never write it anew: clusters hold such objects.
VERSION_1 = json.loads((Path(__file__).parent / "stored" / "history-v1.json").read_text())
NOW = MONDAY + 4 * DAY


def opened(document, now=NOW):
    return unpack(StoredContainer.model_validate(document), now)


def reopened(history):
    return opened(json.loads(json.dumps(pack(history).to_json())), history.seen)


def test_format_version_1_opens_with_the_same_peaks():
    containers = HistorySpec.model_validate(VERSION_1).containers
    web, report = (unpack(containers[name], NOW) for name in ("web", "report"))
    day = [1] * 9 + [4] * 8 + [1] * 7
    levels = day + [0] * 3 + day[3:] + day + day[:10]
    for resource, unit in ((CPU, 1000), (MEMORY, GIB)):
        forecaster = web.forecasters[resource]
        assert forecaster.series.hours.tolist() == [unit * level for level in levels]
        assert (forecaster.series.hour, forecaster.series.hour_peak) == (MONDAY // HOUR + 82, 4 * unit)
        assert forecaster.cycle == Cycle.DAILY
        assert web.forecast(resource, BALANCED).bound > 4 * unit
    assert (web.first_seen, web.oom_killed) == (MONDAY, MONDAY + DAY)
    runs = report.signatures[CPU].runs
    assert [(run.started, max(run.peaks)) for run in runs] == [
        (MONDAY + day * DAY, 1000 + 100 * day) for day in range(4)
    ]
    assert report.forecast(CPU, replace(BALANCED, run_started=MONDAY + 3 * DAY)).bound == 1.3 * 1300


@pytest.mark.parametrize("days", [0.01, 0.5, 3.36])
def test_a_reopened_history_gives_the_same_advice_from_then_on(days):
    age, question = ages(days + 0.2), replace(BALANCED, warmup=600)
    levels, known = noisy(shapes.daily_peak(age)), len(ages(days))
    history = history_of(age[:known], levels[:known])
    copy = reopened(history)
    assert pack(copy) == pack(history)
    assert copy.confidence(CPU, question) == history.confidence(CPU, question)
    for position in range(known, len(age)):
        for each in (history, copy):
            history_of(age[position : position + 1], levels[position : position + 1], history=each)
        for resource in Resource:
            bound = history.forecast(resource, question).bound
            assert copy.forecast(resource, question).bound == pytest.approx(bound)


def test_a_peak_of_the_open_slot_is_kept_and_is_news_that_must_be_stored():
    history = history_of(ages(1.5), shapes.flat(ages(1.5)))
    stored = landmarks_of(history)
    history.add(history.seen + 1, 1, 1010, GIB)
    assert not landmarks_of(history).is_news_after(stored)
    history.add(history.seen + 1, 1, 1000, 3 * GIB)
    assert landmarks_of(history).is_news_after(stored)
    assert reopened(history).forecast(MEMORY, BALANCED).bound > 3 * GIB


def test_a_restart_does_not_end_drift():
    age = ages(2)
    history = history_of(age, shapes.between(age, 47 * HOUR, np.inf, 3))
    assert reopened(history).forecast(CPU, BALANCED) == Reason.DRIFTING


def test_a_history_that_has_seen_only_a_start_up_reopens():
    history = History()
    history.add(MONDAY, 5, None, GIB)
    assert pack(reopened(history)) == pack(history)


def test_the_largest_history_is_far_below_the_limit_of_an_object():
    age = ages(40, 2 * HOUR)
    history = history_of(age, shapes.daily_peak(age), HOUR)
    history.oom_killed = history.seen
    for started in range(MONDAY, MONDAY + 40 * HOUR, HOUR):
        history.add_run(started, history.seen, 1e9, 2**50)
    containers = {f"{n:063}": pack(history) for n in range(MOST_CONTAINERS)}
    spec = HistorySpec(kind="CronJob", name="x" * 253, containers=containers)
    assert 0.8 * MIB < len(json.dumps(spec.to_json())) < MIB


def packed(*peaks):
    return b64encode(struct.pack(f"<{len(peaks)}f", *peaks)).decode()


def damaged(name, path, value, *, checksum=True):
    """With `checksum`, it is made to match, so that the damage gets past it."""
    document = deepcopy(VERSION_1["containers"][name])
    parent = reduce(getitem, path[:-1], document)
    if value is None:
        del parent[path[-1]]
    else:
        parent[path[-1]] = value
    with suppress(KeyError, TypeError):
        series = [document["resources"][resource] for resource in Resource]
        parts = [p for s in series for p in (s["slots"], s["hours"], *(run["peaks"] for run in s["runs"]))]
        document |= {"checksum": zlib.crc32(" ".join(parts).encode())} if checksum else {}
    return document


def test_a_changed_peak_fails_the_checksum():
    with pytest.raises(ValueError, match="checksum"):
        opened(damaged("web", ("resources", "cpu", "slots"), packed(5), checksum=False))


@pytest.mark.parametrize(
    ("name", "path", "value", "cause"),
    [
        ("web", ("resources", "cpu"), None, "resource is missing"),
        ("web", ("resources", "cpu", "slots"), "AAA=", "cut off"),
        ("web", ("resources", "cpu", "slots"), "?!?!", "base64"),
        ("web", ("resources", "cpu", "slots"), packed(math.nan), "not an amount"),
        ("web", ("resources", "cpu", "slots"), packed(math.inf), "not an amount"),
        ("web", ("resources", "cpu", "slots"), packed(-1), "not an amount"),
        ("web", ("resources", "cpu", "slots"), "", "fewer peaks"),
        ("web", ("resources", "cpu", "hours"), packed(4000), "fewer peaks"),
        ("web", ("resources", "cpu", "hours"), packed(*[0] * 30), "contradict"),
        ("web", ("resources", "cpu", "slot"), 10**9, "future"),
        ("web", ("resources", "memory", "slot"), 1, "end before"),
        ("web", ("resources", "cpu", "checks"), "0190", "pattern"),
        ("web", ("observedSeconds",), 10**400, "before 1970"),
        ("web", ("firstSeen",), "0001-01-01T00:00:00+05:00", "before 1970"),
        ("web", ("firstSeen",), "2999-01-01T00:00:00Z", "future"),
        ("web", ("oomKilled",), "2999-01-01T00:00:00Z", "future"),
        ("report", ("resources", "cpu", "runs", 0, "seen"), "2999-01-01T00:00:00Z", "future"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_damage_is_refused_with_its_cause(name, path, value, cause):
    with pytest.raises(ValueError, match=cause):
        opened(damaged(name, path, value))


def paths_in(part, path=()):
    keys = part if isinstance(part, dict) else range(len(part)) if isinstance(part, list) else ()
    return [found for key in keys for found in [(*path, key), *paths_in(part[key], (*path, key))]]


def values_like(value):
    if isinstance(value, int):
        return st.integers() | st.integers(0, 2 * value + 1)
    if isinstance(value, str) and value.endswith("Z"):
        return st.datetimes().map(lambda date: f"{date.isoformat()}+09:00")
    return st.lists(st.floats(width=32) | st.floats(0, 5000, width=32), max_size=40).map(lambda f: packed(*f))


PLACES = [(name, path) for name, each in VERSION_1["containers"].items() for path in paths_in(each)]


@settings(max_examples=3 * settings.default.max_examples)
@given(st.sampled_from(PLACES), st.data())
def test_any_damage_is_a_value_error_or_leaves_a_history_that_works(place, data):
    name, path = place
    alike = values_like(reduce(getitem, path, VERSION_1["containers"][name]))
    value = data.draw(alike if data.draw(st.integers(0, 3)) else st.sampled_from([None, "", "é", [], {}, -1]))
    try:
        history = opened(damaged(name, path, value))
    except ValueError:
        return
    for time in (history.seen, NOW, NOW + SLOT):
        history.add(time, SLOT, 1, 1)
        history.add_run(NOW, time, 1, 1)
        for resource in Resource:
            for question in (BALANCED, replace(BALANCED, run_started=NOW)):
                forecast = history.forecast(resource, question)
                assert isinstance(forecast, Reason) or 0 < forecast.bound < math.inf
    pack(history)
