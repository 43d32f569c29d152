"""The pytest plugin: the `cluster` fixture, and the options and markers that choose tests."""

from collections.abc import Iterator
from pathlib import Path

import pytest

from tests.testbed import kind, lifecycle
from tests.testbed.cluster import Cluster, ClusterError


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("slackwater")
    group.addoption("--all", action="store_true", help="also run the tests marked `exhaustive`")
    group.addoption("--cluster", choices=["local", "kind"], default="local", help="the cluster to start")
    group.addoption(
        "--cluster-kubeconfig",
        type=Path,
        metavar="PATH",
        help="start no cluster and use this one, which has Slackwater and the workload image",
    )


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "exhaustive: part of a long matrix; runs only with --all")
    config.addinivalue_line("markers", "local: needs the local cluster; deselected on any other")


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    unwanted = set()
    if not config.getoption("--all"):
        unwanted.add("exhaustive")
    if config.getoption("--cluster-kubeconfig") or config.getoption("--cluster") != "local":
        unwanted.add("local")
    deselected = [item for item in items if any(mark.name in unwanted for mark in item.iter_markers())]
    if deselected:
        config.hook.pytest_deselected(items=deselected)
        items[:] = [item for item in items if item not in deselected]


@pytest.fixture(scope="session")
def cluster(pytestconfig: pytest.Config) -> Iterator[Cluster]:
    """A cluster that runs Slackwater. The local one stays up afterwards, so that the next run is quick."""
    try:
        if kubeconfig := pytestconfig.getoption("--cluster-kubeconfig"):
            yield Cluster.given(kubeconfig)
        elif pytestconfig.getoption("--cluster") == "kind":
            with kind.running(pytestconfig) as on_kind:
                yield on_kind
        else:
            yield lifecycle.up()
    except ClusterError as error:
        raise pytest.fail.Exception(str(error), pytrace=False) from None
