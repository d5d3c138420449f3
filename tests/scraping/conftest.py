import contextlib

import pytest
import requests

from tests.support.cluster import Cluster
from tests.support.processes import open_folder

KEY = "a-long-random-text"
SLOTS = 6
UNVERIFIED_HOST = "127.3.255.1"


@pytest.fixture(scope="module")
def running_cluster(postgres, chromium):
    with (
        open_folder() as path,
        contextlib.closing(Cluster(path, postgres.create_database(), chromium=chromium)) as shared,
    ):
        yield shared.start(workers=1)


@pytest.fixture(scope="module")
def server(running_cluster):
    flags = ["--slots", SLOTS, "--allow-network", "127.2.0.0/15", "--rate-limit", 0, "--concurrency", 8]
    settings = {"PGCRAWL_API_KEY": KEY, "PGCRAWL_UNVERIFIED_HOSTS": f"wiki.test, {UNVERIFIED_HOST}"}
    return running_cluster.start_server(*flags, environment=settings)


@pytest.fixture
def ask(server):
    return lambda path, **body: requests.post(server.url + path, json=body, headers={"Authorization": f"Bearer {KEY}"})
