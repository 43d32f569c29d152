"""Label selectors, with the meaning that Kubernetes gives them."""

import pytest
from pydantic import ValidationError

from slackwater.api.selectors import LabelSelector

LABELS = {"web": {"app": "web", "tier": "front"}, "db": {"app": "db"}, "blank": {"app": ""}, "none": {}}


def expression(operator, *values, key="app"):
    return {"matchExpressions": [{"key": key, "operator": operator, "values": values or None}]}


@pytest.mark.parametrize(
    ("selector", "matched"),
    [
        ({}, {"web", "db", "blank", "none"}),
        ({"matchLabels": {"app": "web"}}, {"web"}),
        ({"matchLabels": {"app": ""}}, {"blank"}),
        ({"matchLabels": {"app": "db", "tier": "front"}}, set()),
        (expression("In", "web", "db"), {"web", "db"}),
        (expression("NotIn", "web"), {"db", "blank", "none"}),
        (expression("Exists"), {"web", "db", "blank"}),
        (expression("DoesNotExist"), {"none"}),
        (expression("Exists", key="example.com/app"), set()),
        (expression("In", "web", "db") | {"matchLabels": {"tier": "front"}}, {"web"}),
    ],
)
def test_a_selector_matches(selector, matched):
    parsed = LabelSelector.model_validate(selector)
    assert {name for name, labels in LABELS.items() if parsed.matches(labels)} == matched


@pytest.mark.parametrize(
    "selector",
    [
        {"matchLabels": {"app": "two words"}},
        expression("Equals", "web"),
        expression("In", "-web"),
    ],
)
def test_what_no_label_could_be_is_refused(selector):
    with pytest.raises(ValidationError):
        LabelSelector.model_validate(selector)


@pytest.mark.parametrize("key", ["", "a/b/c", "x" * 64, "a\n"])
def test_a_key_that_the_schema_cannot_refuse_is_found(key):
    assert LabelSelector(match_labels={"example.com/fine": "x", key: "x"}).bad_key() == key
