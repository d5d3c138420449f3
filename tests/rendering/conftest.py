import contextlib

import pytest

from tests.support.cluster import Cluster
from tests.support.processes import CHECKOUT, open_folder


@pytest.fixture(scope="module")
def running_cluster(postgres, chromium):
    """It has no node, so its workers start the local browser."""
    spiders = CHECKOUT / "tests" / "support" / "spiders.py"
    with open_folder() as path:
        shared = Cluster(path, postgres.create_database(), spiders=spiders, chromium=chromium)
        with contextlib.closing(shared):
            yield shared.start()
