import contextlib

import pytest

from tests.support.cluster import Cluster
from tests.support.processes import CHECKOUT, open_folder

SPIDERS = CHECKOUT / "tests" / "support" / "spiders.py"


@pytest.fixture(scope="module")
def running_cluster(postgres):
    with (
        open_folder() as path,
        contextlib.closing(Cluster(path, postgres.create_database(), spiders=SPIDERS, callback_seconds=2)) as shared,
    ):
        yield shared.start()
