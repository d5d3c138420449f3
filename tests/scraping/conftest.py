import contextlib

import pytest

from tests.support.cluster import Cluster
from tests.support.processes import open_folder


@pytest.fixture(scope="module")
def running_cluster(postgres, chromium):
    with (
        open_folder() as path,
        contextlib.closing(Cluster(path, postgres.create_database(), chromium=chromium)) as shared,
    ):
        yield shared.start(workers=1)
