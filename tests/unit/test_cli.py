"""What the command says outside a cluster."""

import os
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest

from slackwater.cli.main import main
from tests.unit.trace_files import CLEAN


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "config"))

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["slackwater", *arguments])
        try:
            code = main()
        except SystemExit as stop:
            code = stop.code
        return code, "".join(capsys.readouterr())

    return run


@pytest.mark.parametrize(
    ("arguments", "code", "words"),
    [
        (["--version"], 0, f"slackwater {version('slackwater')}"),
        ([], 2, "required: COMMAND"),
        (["agent"], 2, "required: --node"),
        (["operator", "--port", "http"], 2, "--port"),
        (["agent", "--node", "node-1"], 1, "slackwater: this is not a pod with a service account token"),
        (["assess"], 2, "required: --prometheus"),
        (["simulate"], 2, "required: SIMULATION"),
        (["simulate", "sizing", "--strategy", "bold"], 2, "'bold' is not one of Conservative, Balanced"),
        (["simulate", "sizing", "--warmup", "24"], 2, "'24' is not a duration such as"),
        (["simulate", "sizing", "--decisions", "-"], 2, "--decisions: name a file"),
        (["assess", "--policies", "-"], 2, "--policies: name a file"),
        (["simulate", "sizing", "absent.csv"], 1, "absent.csv"),
        (["simulate", "sizing", "--html", "absent/page.html"], 1, "there is no directory"),
        (["simulate", "sizing", "--decisions", "."], 1, "cannot write .: it is a directory"),
        (
            ["simulate", "sizing", "--decisions", "a", "--html", "./a"],
            1,
            "--decisions and --html name the same",
        ),
        (["simulate", "sizing", ".", "--decisions", "a.csv"], 1, "would be read as part of the trace"),
    ],
)
def test_the_answer_is_a_message_and_an_exit_code(run, arguments, code, words):
    answered, output = run(*arguments)
    assert answered == code
    assert words in output


@pytest.mark.parametrize("flag", ["--decisions", "--html"])
def test_no_output_replaces_the_trace(run, tmp_path, flag):
    (tmp_path / "trace.csv").write_text("precious")
    (tmp_path / "link").symlink_to("trace.csv")
    answer = run("simulate", "sizing", "trace.csv", flag, "link")
    assert answer == (1, f"slackwater: TRACE and {flag} name the same file, link\n")
    assert (tmp_path / "trace.csv").read_text() == "precious"


@pytest.mark.parametrize("command", ["sizing --html", "sizing --decisions", "cluster --html"])
def test_a_flag_that_lacks_its_file_does_not_replace_the_trace_after_it(run, tmp_path, command):
    (tmp_path / "trace.csv").write_bytes(CLEAN.encode())
    code, output = run("simulate", *command.split(), "trace.csv")
    assert code == 1
    assert "would replace the trace trace.csv" in output
    assert (tmp_path / "trace.csv").read_bytes() == CLEAN.encode()


def test_earlier_outputs_are_replaced(run, tmp_path):
    (tmp_path / "trace.csv").write_bytes(CLEAN.encode())
    command = ["simulate", "sizing", "trace.csv", "--html", "page.html", "--decisions", "decisions.csv"]
    assert [run(*command)[0] for _ in range(2)] == [0, 0]


def test_the_operator_asks_for_a_kubeconfig_in_one_line(tmp_path):
    # A process of its own, since the Kubernetes client reads KUBECONFIG when it is imported.
    environment = {"PATH": os.defpath, "HOME": str(tmp_path), "KUBECONFIG": str(tmp_path / "config")}
    command = [Path(sys.executable).with_name("slackwater"), "operator", "--image", "example/slackwater"]
    ended = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=60)
    (line,) = ended.stderr.splitlines()
    assert ended.returncode == 1
    assert line.startswith("slackwater: cannot read a kubeconfig (set KUBECONFIG)")
