"""The reference pages list what the code has, no more and no less."""

import re
from pathlib import Path

from prometheus_client import REGISTRY

import slackwater.agent.metrics
import slackwater.agent.stores.metrics
import slackwater.operator.metrics  # noqa: F401 - importing registers the metrics
from slackwater.api.reasons import Reason

ROOT = Path(__file__).parents[2]


def test_every_reason_is_listed_with_its_meaning():
    rows = re.findall(r"^\| `(\w+)` \| (.*) \|$", (ROOT / "docs/reasons.md").read_text(), re.MULTILINE)
    assert rows == [(reason.value, reason.meaning) for reason in Reason]


def test_every_metric_is_listed():
    served = {family.name + ("_total" if family.type == "counter" else "") for family in REGISTRY.collect()}
    listed = re.findall(r"`(slackwater_\w+)`", (ROOT / "docs/operations.md").read_text())
    assert set(listed) == {name for name in served if name.startswith("slackwater_")}


def test_every_link_leads_to_a_file():
    pages = [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]
    links = [page.parent / link for page in pages for link in re.findall(r"\]\(([\w./-]+)", page.read_text())]
    assert len(links) > 10
    assert [link for link in links if not link.exists()] == []
