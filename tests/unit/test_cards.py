"""Who leaves a card and who may come back. Amounts are in GiB here, and the headroom is 8."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from slackwater.api.policy import Strategy
from slackwater.decide.cards import Card, Moves, Tenant, moves_on

USABLE, HEADROOM = 80, 8


def moves(owner_use, *tenants, peak=0) -> Moves:
    free = USABLE - owner_use - sum(tenant.used for tenant in tenants)
    return moves_on(Card(USABLE, free, max(peak, owner_use), Strategy.AGGRESSIVE), tenants)


def on_card(name, loan=20, used=20):
    return Tenant(name, loan, used)


def parked(name, loan=20, used=0, **moving):
    return Tenant(name, loan, used, parked=20, **moving)


def paused(name, **more):
    return parked(name, keeps_room=True, **more)


@pytest.mark.parametrize(("peak", "lendable"), [(0, 72), (30, 42), (75, 0)])
def test_a_card_lends_what_the_owners_peak_and_the_headroom_leave(peak, lendable):
    assert Card(USABLE, USABLE, peak, Strategy.AGGRESSIVE).lendable == lendable


@pytest.mark.parametrize(
    ("owner_use", "tenants", "suspended"),
    [
        pytest.param(32, [on_card("old"), on_card("new")], (), id="nobody while the headroom is whole"),
        pytest.param(33, [on_card("old"), on_card("new")], ("new",), id="the newest first"),
        pytest.param(
            38, [on_card("old", loan=5), on_card("new", loan=15, used=15)], ("old",), id="a cheat first"
        ),
        pytest.param(
            53, [on_card("old", used=1), on_card("new", used=1)], ("new", "old"), id="unused loans too"
        ),
        pytest.param(
            33, [on_card("old"), parked("new", used=20, leaving=True)], (), id="not a second too soon"
        ),
        pytest.param(0, [parked("job", used=3)], ("job",), id="a suspended job that is on the card again"),
    ],
)
def test_who_is_suspended(owner_use, tenants, suspended):
    decided = moves(owner_use, *tenants)
    assert (decided.suspend, decided.resume) == (suspended, ())
    assert set(decided.in_the_way) == {*suspended, *(each.pod_uid for each in tenants if each.leaving)}


@pytest.mark.parametrize(
    ("owner_use", "peak", "tenants", "resumed"),
    [
        pytest.param(52, 52, [parked("job")], ("job",), id="when the room is back"),
        pytest.param(53, 53, [parked("job")], (), id="not into the headroom"),
        pytest.param(10, 60, [parked("job")], (), id="not while the surge is recent"),
        pytest.param(60, 60, [parked("job", loan=5)], (), id="not if it had outgrown its loan"),
        pytest.param(40, 40, [parked("old"), parked("new")], ("old",), id="the oldest first"),
        pytest.param(40, 40, [parked("old"), parked("new", in_transit=True)], (), id="not into held room"),
        pytest.param(0, 0, [parked("old"), parked("new", leaving=True)], (), id="not during a take-back"),
        pytest.param(10, 60, [paused("job")], ("job",), id="after a checkpoint, as if it had never left"),
        pytest.param(0, 0, [paused("job", used=20)], ("job",), id="after a checkpoint that was cut short"),
        pytest.param(40, 40, [parked("old"), paused("new")], ("new",), id="not into a checkpoint's room"),
    ],
)
def test_who_resumes(owner_use, peak, tenants, resumed):
    assert moves(owner_use, *tenants, peak=peak) == Moves(resume=resumed)


def test_one_that_is_off_the_card_for_a_checkpoint_stays_off_before_another_has_to_leave():
    assert moves(33, paused("old"), on_card("new")) == Moves(suspend=("old",))


@pytest.mark.parametrize(("owner_use", "in_the_way"), [(52, ()), (53, ("job",))])
def test_a_checkpoint_under_way_is_in_the_way_only_once_the_owner_needs_the_room(owner_use, in_the_way):
    assert moves(owner_use, parked("job", used=20, in_transit=True)) == Moves(in_the_way=in_the_way)


@st.composite
def tenants(draw):
    sizes = st.integers(1, 30)
    states = st.sampled_from(
        [
            {},
            {"parked": 25},
            {"parked": 4},
            {"parked": 25, "in_transit": True},
            {"parked": 25, "keeps_room": True},
        ]
    )
    drawn = draw(st.lists(st.tuples(sizes, sizes, states), min_size=1, max_size=4))
    return [
        Tenant(str(n), loan, 0 if state else used, **state) for n, (loan, used, state) in enumerate(drawn)
    ]


@given(tenants(), st.integers(0, USABLE), st.integers(0, 30))
def test_nobody_resumes_without_measured_room_whatever_the_forecast_says(tenants, free, peak):
    decided = moves_on(Card(USABLE, free, peak, Strategy.AGGRESSIVE), tenants)
    staying = [
        each
        for each in tenants
        if each.pod_uid in decided.resume or (each.pod_uid not in decided.suspend and each.is_present)
    ]
    may_hold = sum(max(each.loan, each.used, each.parked or 0) for each in staying)
    left = free + sum(each.used for each in tenants) - may_hold
    # Either the headroom is whole, or nobody is left whom a suspension could reach.
    assert left >= HEADROOM or all(each.in_transit for each in staying)
    taken_back = [each for each in tenants if each.pod_uid in decided.resume and not each.keeps_room]
    assert not taken_back or peak + may_hold + HEADROOM <= USABLE
