import contextlib

import pytest

from tests.support.cluster import Cluster
from tests.support.local import LocalUser
from tests.support.postgres import Postgres
from tests.support.processes import open_folder
from tests.support.web import Web


@pytest.fixture
def folder():
    with open_folder() as path:
        yield path


@pytest.fixture(scope="session")
def postgres():
    with open_folder() as path, contextlib.closing(Postgres(path)) as server:
        yield server


@pytest.fixture
def database(postgres):
    return postgres.create_database()


@pytest.fixture
def cluster(folder, database):
    """A cluster for one test to break, with short leases. Nothing runs until the test starts it."""
    with contextlib.closing(Cluster(folder, database, lease_seconds=4)) as own:
        yield own


@pytest.fixture(scope="module")
def running_cluster(postgres):
    with open_folder() as path:
        shared = Cluster(path, postgres.create_database(), outage_seconds=12, max_retry_after=4)
        with contextlib.closing(shared):
            yield shared.start()


@pytest.fixture
def fleet(running_cluster):
    """Beat and two workers that a module's tests share."""
    yield running_cluster
    running_cluster.sql("UPDATE crawls SET state = 'cancelled' WHERE state <> 'finished'")


@pytest.fixture
def laptop(folder):
    """Runs commands against a local stack."""
    with contextlib.closing(LocalUser(folder)) as user:
        yield user


@pytest.fixture
def serve():
    with contextlib.ExitStack() as stack:
        yield lambda *arguments, **options: stack.enter_context(Web(*arguments, **options))
