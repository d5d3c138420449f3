import contextlib

import pytest

from tests.jobs.api import KEY, NETWORK, SECRET, Api
from tests.support.cluster import Cluster
from tests.support.processes import open_folder


@pytest.fixture(scope="package")
def running_cluster(postgres):
    with open_folder() as path:
        shared = Cluster(path, postgres.create_database(), api_key=KEY, webhook_secret=SECRET)
        with contextlib.closing(shared):
            yield shared.start(workers=1)


@pytest.fixture(scope="package")
def servers(running_cluster):
    """Two, as behind a load balancer."""
    flags = ["--allow-network", NETWORK, "--rate-limit", 0, "--concurrency", 4]
    return [Api(running_cluster.start_server(*flags).url) for _ in range(2)]


@pytest.fixture
def api(servers):
    return servers[0]
