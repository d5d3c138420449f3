import contextlib

import pytest

from tests.support.cluster import Cluster
from tests.support.monitoring import KEY
from tests.support.processes import CHECKOUT, open_folder

SETTINGS = {"api_key": KEY, "local_browser": False, "spiders": CHECKOUT / "tests" / "support" / "spiders.py"}


@pytest.fixture(scope="module")
def running_cluster(postgres):
    """With `pgcrawl serve` as its `server`."""
    with (
        open_folder() as path,
        contextlib.closing(Cluster(path, postgres.create_database(), **SETTINGS)) as shared,
    ):
        shared.server = shared.start(workers=1).start_server("--allow-network", "127.2.0.0/16", "--render", "never")
        yield shared
