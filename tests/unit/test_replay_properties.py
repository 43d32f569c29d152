"""What holds for a replay of any trace, however ragged."""

from dataclasses import replace

import numpy as np
from hypothesis import example, given
from hypothesis import strategies as st

from slackwater.api.names import Resource
from slackwater.api.policy import Strategy
from slackwater.simulate.replay import replay
from slackwater.simulate.scores import FLOORS
from slackwater.simulate.trace import Workload
from tests.unit.load_shapes import MINUTE, MONDAY, SLOT, noisy
from tests.unit.workloads import CPU, DAY, GIB, HOUR, MEMORY, workload

STEPS = st.sampled_from([HOUR, SLOT, 1, MINUTE, DAY, 7 * HOUR, 400 * DAY])
LEVELS = st.sampled_from([1, 0.3, 4, 0, 1e-9, 1e6])
# A step, how many samples, the level of use, and that of the request.
STRETCHES = st.tuples(STEPS, st.sampled_from([30, 1, 4]), LEVELS, st.just(16) | LEVELS)
WARMUPS = st.sampled_from([0, 10 * MINUTE, DAY])


@st.composite
def traces(draw):
    stretches = draw(st.lists(STRETCHES, min_size=1, max_size=5))
    # Most ragged traces would never be watched for long enough to be learned from.
    if draw(st.booleans()):
        stretches.insert(0, (HOUR, 26, 1, 16))
    table = np.array(stretches, dtype=float)
    step, _, use, asked = np.repeat(table, table[:, 1].astype(int), axis=0).T
    time = draw(st.sampled_from([MONDAY, 0])) + np.cumsum(step)
    use = noisy(use, draw(st.sampled_from([0.3, 0])))
    trace = workload(time, use, use * GIB, asked, asked * GIB)
    run_length = draw(st.sampled_from([None, None, 3, 40]))
    if run_length is None:
        return trace
    return replace(trace, run_started=time[np.arange(len(time)) // run_length * run_length] - 1)


def first(trace, count):
    request, usage = ({r: each[r][:count] for r in Resource} for each in (trace.request, trace.usage))
    started = None if trace.run_started is None else trace.run_started[:count]
    return Workload(trace.name, trace.time[:count], request, usage, started)


def decisions(trace, warmup, strategies=(Strategy.BALANCED,)):
    """A row for each sample."""
    replayed = replay(trace, strategies, warmup, lending=True)[Strategy.BALANCED]
    return np.column_stack([*replayed.request.values(), *replayed.kept.values()])


@given(traces(), WARMUPS)
@example(workload([MONDAY]), 0)
def test_requests_are_finite_and_between_the_floor_and_the_owners(trace, warmup):
    for replayed in replay(trace, list(Strategy), warmup, lending=True).values():
        for resource in Resource:
            own, request, kept = trace.request[resource], replayed.request[resource], replayed.kept[resource]
            assert request.shape == kept.shape == own.shape
            assert ((np.minimum(own, FLOORS[resource]) <= request) & (request <= own)).all()
            assert ((kept >= 0) & (kept <= own)).all()
            assert 0 <= replayed.confidence[resource] < 1


@given(traces(), WARMUPS)
def test_no_request_is_below_the_use_that_it_was_decided_on(trace, warmup):
    for replayed in replay(trace, list(Strategy), warmup).values():
        for resource in Resource:
            use = np.minimum(trace.usage[resource], trace.request[resource])
            assert (replayed.request[resource] >= use).all()


@given(traces(), WARMUPS, st.floats(0, 1))
def test_no_decision_depends_on_a_later_sample(trace, warmup, share):
    count = max(1, int(share * len(trace.time)))
    earlier, later = decisions(trace, warmup)[:count], np.arange(len(trace.time)) >= count
    assert np.array_equal(decisions(first(trace, count), warmup), earlier)
    other_future = replace(
        trace,
        time=trace.time + 3 * HOUR * later,
        usage={CPU: trace.usage[CPU] + 9 * later, MEMORY: trace.usage[MEMORY] * ~later},
        request={resource: own * (1 + later) for resource, own in trace.request.items()},
    )
    assert np.array_equal(decisions(other_future, warmup)[:count], earlier)


@given(traces(), WARMUPS)
def test_strategies_that_are_replayed_together_do_not_affect_each_other(trace, warmup):
    assert np.array_equal(decisions(trace, warmup, list(Strategy)), decisions(trace, warmup))
