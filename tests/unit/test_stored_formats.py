"""What an earlier release stored opens whole. The samples are never changed."""

import json
import shutil
from pathlib import Path

import pytest

from slackwater.agent.journal import Journal
from slackwater.api import crds
from tests.unit import builders as a
from tests.unit.builders import NODE
from tests.unit.two_nodes import OTHER, Nodes

STORED = Path(__file__).parent / "stored"


def sample(name):
    return json.loads((STORED / f"{name}.json").read_text())


@pytest.mark.parametrize(("kind", "name"), [(crds.LEDGER, "ledger-v1"), (crds.FLASH_JOB, "flashjob-v1")])
@pytest.mark.parametrize("part", ["spec", "status"])
def test_a_resource_keeps_every_field(kind, name, part):
    stored = sample(name)[part]
    read = getattr(kind, part).model_validate(stored).to_json()
    assert a.merged(read, stored) == read


def test_a_journal_keeps_every_field(tmp_path):
    journal = Journal(Path(shutil.copy(STORED / "journal-v1.json", tmp_path)), lambda: None)
    for uid, stored in sample("journal-v1")["entries"].items():
        assert stored.items() <= journal.reports[uid].model_dump(mode="json").items()


def test_a_job_with_an_image_of_format_1_resumes_on_its_own_node():
    cluster = Nodes().add(a.flash_job() | sample("flashjob-v1")).wait(3600).settle()
    cluster.start_pod("sweep-2").settle()
    assert (cluster.job().run.nodes, cluster.order("sweep-2").restore_from) == ((NODE,), "uid-sweep-1")
    assert (cluster.grants(NODE).images, cluster.grants(OTHER).images) == (("uid-sweep-1",), ())
