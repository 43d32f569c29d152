import pytest

from tests.harness.api import Api
from tests.harness.faults import Faults
from tests.harness.space import new_space


@pytest.fixture(scope="session")
def api(cluster):
    return Api(cluster)


@pytest.fixture(scope="session")
def node(cluster):
    """Lending is by node, so a test keeps its pods together. This one has 2 CPUs, nearly all free."""
    return cluster.nodes[-1]


@pytest.fixture(scope="session")
def faults(api):
    return Faults(api)


@pytest.fixture
def s3(cluster):
    """The S3 server, running and with an empty bucket."""
    cluster.s3.start()
    try:
        for key in cluster.s3.objects():
            cluster.s3.delete(key)
        yield cluster.s3
    finally:
        cluster.s3.stop()


@pytest.fixture
def space(api, request):
    with new_space(api, "test") as space:
        yield space
        # pytest shows this only for a test that failed.
        if request.session.testsfailed:
            print(space.kubectl("get", "flashjobs,reclamationpolicies,pods,events"))
            print(
                space.kubectl("get", "flashjobs,reclamationpolicies", "--output=jsonpath={.items[*].status}")
            )
