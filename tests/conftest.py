import contextlib
import gc
import ssl

import psycopg
import pytest
import trustme

from tasks.fetch.adapter import CrawlAdapter
from tasks.fetch.guard import Guard
from tests.support import debian
from tests.support.cluster import Cluster
from tests.support.forkserver import ForkServer
from tests.support.forward_proxy import ForwardProxy
from tests.support.local import LocalUser
from tests.support.postgres import Postgres
from tests.support.processes import Processes, clean_environment, open_folder
from tests.support.rabbitmq import RabbitMQ
from tests.support.web import Web

# A test is `quick` unless it is marked `slow` or uses one of these, directly or through another fixture.
SLOW_FIXTURES = {
    *("cluster", "running_cluster", "laptop"),  # they run workers
    *("chromium", "manual", "httpbin", "services", "deployments"),  # they run a browser, or download something
}


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """The imports of all test modules make no garbage, and searching them for some again and again takes seconds."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        is_slow = item.get_closest_marker("slow") or SLOW_FIXTURES.intersection(item.fixturenames)
        item.add_marker("slow" if is_slow else "quick")


@pytest.fixture(autouse=True)
def no_broker_in_a_quick_test(request, monkeypatch):
    """Catches a test that builds its own cluster, which no fixture gives away."""
    if request.node.get_closest_marker("quick"):
        monkeypatch.setattr(Cluster, "start_broker", lambda _: pytest.fail("mark this test with @pytest.mark.slow"))


@pytest.fixture(scope="session", autouse=True)
def fork_server():
    with contextlib.closing(ForkServer(clean_environment())) as Processes.fork_server:
        yield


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
    yield (url := postgres.create_database())
    postgres.drop_database(url)


@pytest.fixture
def user(database):
    """A session whose transaction stays open until the test ends it."""
    with psycopg.connect(database) as connection:
        yield connection


@pytest.fixture
def idle_cluster(folder, database):
    """Runs commands against a database that has no workers."""
    with contextlib.closing(Cluster(folder, database, lease_seconds=4)) as own:
        yield own


@pytest.fixture
def cluster(idle_cluster):
    """A cluster for one test to break, with short leases. Nothing runs until the test starts it."""
    return idle_cluster


@pytest.fixture(scope="module")
def running_cluster(postgres, authority):
    with open_folder() as path:
        shared = Cluster(
            path, postgres.create_database(), outage_seconds=8, max_retry_after=4, ca_bundle=authority.file
        )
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
def idle_laptop(folder):
    """Runs commands that are refused before they start the local stack."""
    with contextlib.closing(LocalUser(folder)) as user:
        yield user
        assert not user.data.exists()


@pytest.fixture
def serve():
    with contextlib.ExitStack() as stack:
        yield lambda *arguments, **options: stack.enter_context(Web(*arguments, **options))


@pytest.fixture(scope="session")
def authority(tmp_path_factory):
    """A private certificate authority, which the fleet trusts."""
    own = trustme.CA()
    own.file = str(tmp_path_factory.mktemp("tls") / "authority.pem")
    own.cert_pem.write_to_path(own.file)
    return own


@pytest.fixture
def serve_tls(serve, authority):
    """Only the first host has a certificate of its own."""

    def start(site, hosts=1):
        web = serve(site, hosts, tls=(context := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)))
        authority.issue_cert(web.hosts[0]).configure_cert(context)
        return web, authority.file

    return start


@pytest.fixture(scope="session")
def manual():
    """The folder with the PostgreSQL 15 manual."""
    return debian.packaged("postgresql-doc-15", "/usr/share/doc/postgresql-doc-15/html")


@pytest.fixture(scope="session")
def chromium():
    with open_folder() as path:
        yield debian.chromium(path)


@pytest.fixture
def rabbitmq(cluster, authority):
    """The broker of `cluster`."""
    with contextlib.closing(RabbitMQ(cluster.folder, authority)) as server:
        cluster.use_broker(server.url)
        yield server


@pytest.fixture
def adapter():
    with contextlib.closing(CrawlAdapter(Guard(["127.0.0.0/8"]), max_bytes=10**6)) as own:
        yield own


@pytest.fixture
def proxies():
    with contextlib.closing(ForwardProxy()) as first, contextlib.closing(ForwardProxy()) as second:
        yield first, second


def pytest_make_parametrize_id(val, argname):
    """An archive's bytes hold the time, but every pytest process must give a test the same name."""
    return argname if isinstance(val, bytes) else None
