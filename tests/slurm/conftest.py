import pytest

from support.cluster import private_cluster


@pytest.fixture(scope="session")
def cluster():
    with private_cluster() as started:
        yield started
