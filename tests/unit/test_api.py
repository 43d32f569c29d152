"""The published API: CRDs, defaults and the vocabulary of reasons."""

import re
from pathlib import Path

import pytest

import slackwater
from slackwater.api.config import ConfigSpec
from slackwater.api.crds import KINDS, definition
from slackwater.api.flashjob import FlashJobSpec
from slackwater.api.policy import PolicySpec
from slackwater.api.reasons import Reason
from slackwater.cli.crds import rendered

CRDS = Path(__file__).parents[2] / "crds"
each_kind = pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.name)


def version_of(kind):
    return definition(kind)["spec"]["versions"][0]


def fields(schema, path=""):
    for name, child in schema.get("properties", {}).items():
        yield f"{path}.{name}", child
        yield from fields(child, f"{path}.{name}")
    for key in ("items", "additionalProperties"):
        if key in schema:
            yield from fields(schema[key], path)


def test_the_crds_on_disk_are_those_of_the_models():
    assert {path.name: path.read_text() for path in CRDS.iterdir()} == rendered(), "run `make crds`"


@each_kind
def test_every_field_is_described(kind):
    schema = version_of(kind)["schema"]["openAPIV3Schema"]
    undescribed = {path for path, field in fields(schema) if not field.get("description")}
    assert undescribed == {".apiVersion", ".kind", ".metadata"}


@each_kind
def test_every_printer_column_shows_a_field_that_exists(kind):
    version = version_of(kind)
    known = dict(fields(version["schema"]["openAPIV3Schema"]))
    shown = {re.sub(r"\[.*\]", "", column["jsonPath"]) for column in version["additionalPrinterColumns"]}
    assert shown - known.keys() == {".metadata.creationTimestamp"}


def test_the_defaults_take_nothing_and_lose_nothing():
    policy, job = PolicySpec(), FlashJobSpec(template={})
    assert (policy.strategy, policy.warmup, policy.lend.resources) == ("Balanced", "24h", ())
    assert (policy.resize.mode, policy.resize.resources, policy.resize.when_blocked) == (
        "Recommend",
        ("cpu",),
        "Wait",
    )
    assert (policy.lend.gpu.guard, policy.lend.gpu.borrower_namespace_selector) == ("Required", None)
    assert (job.capacity, job.checkpoint.mode, job.checkpoint.on_failure) == (
        "Reclaimed",
        "Transparent",
        "Restart",
    )
    assert ConfigSpec().mode == "Active"


def test_every_reason_has_a_meaning_and_is_given_somewhere():
    source = "".join(path.read_text() for path in Path(slackwater.__file__).parent.rglob("*.py"))
    given = set(re.findall(r"\bReason\.([A-Z_]+)", source))
    assert [reason for reason in Reason if reason.name not in given or not reason.meaning] == []
