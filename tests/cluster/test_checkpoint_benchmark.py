"""The benchmark runs. Whether its targets are met is for an idle machine to say."""

import json

import pytest

from benchmarks.__main__ import main


@pytest.mark.parametrize("parts", ["2gib", "1gib:0", "cycles:", "1gib,"])
def test_an_unknown_part_gets_the_list(capsys, parts):
    assert main(["checkpoint", parts]) == 1
    assert "1gib, 4gib, cycles" in capsys.readouterr().err


@pytest.mark.local
@pytest.mark.exhaustive
def test_it_measures_both_arms_and_counts_right_cycles(api, capsys):
    assert main(["checkpoint", "1gib:1,cycles:2"]) == 0

    printed = capsys.readouterr().out
    figures = json.loads(printed.splitlines()[-1])
    assert figures["cycles_correct"] == 2
    assert figures["targets_missed"] == printed.count("MISSED")
    assert 0 < figures["suspend_seconds"] < figures["patch_to_free_seconds"]
    assert 0 < figures["resume_seconds"] < figures["bound_to_running_seconds"]
    assert figures["resume_ratio"] == figures["resume_seconds"] / figures["runc_resume_seconds"]
    assert not [node for node in api.list("Node") if node["spec"].get("unschedulable")]
