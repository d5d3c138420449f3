"""Which broker a worker uses, and whom it believes. tests/faults kills brokers."""

import contextlib
import threading

import pytest
from amqp import NotFound
from kombu import Connection

from models.settings import Settings
from pgcrawl.stack import servers
from tasks import names
from tests.support.beat import Beat
from tests.support.postgres import sql
from tests.support.processes import free_port, is_listening
from tests.support.sites import page, site, tree
from tests.support.waiting import until
from tests.support.web import Reply

SPIDER = "import pgcrawl\nclass Own(pgcrawl.Spider):\n def parse(_, response): yield {'status': response.status}"


def test_rabbitmq_has_a_queue_for_each_domain_and_a_full_worker_takes_no_message(cluster, rabbitmq, serve):
    def waiting(host):
        with Connection(rabbitmq.url) as connection, contextlib.suppress(NotFound):
            return connection.default_channel.queue_declare(f"domain.{host}", passive=True).message_count

    web = serve(site({"/": Reply(until=(release := threading.Event()))}), 2)
    cluster.environment["PGCRAWL_LEASE_SECONDS"] = "30"
    full = cluster.start(workers=0).start_worker("--autoscale=1,1")
    crawl = cluster.crawl(*web.homes, timeout=600)
    until(lambda: web.pages and cluster.turns_of(full) == 1 and crawl.turns == 2)
    [left] = set(web.hosts) - {web.pages[0].host}
    until(lambda: waiting(left))

    free = cluster.start_worker()
    until(lambda: cluster.turns_of(free) == 1 and len(web.pages) == 2)
    release.set()
    assert crawl.finish().count("done") == 2

    # Celery, too, declares the queue of a pinned domain.
    pinned = serve(site({"/": page()}))
    cluster.sql("INSERT INTO domains (name, queue) VALUES (%s, 'europe')", pinned.hosts[0])
    europe = cluster.start_worker("-Q", "europe")
    assert cluster.crawl(pinned.url()).finish().count("done") == 1
    assert cluster.fetches_by(europe) >= 1

    (cluster.folder / "own.py").write_text(SPIDER)
    cluster.start_worker(environment={"PGCRAWL_SPIDERS": "own.py"})
    assert cluster.crawl(serve(tree(1)).url(), spider="Own").finish().items() == [{"status": 200}]


def test_a_domain_too_long_to_name_a_queue_gets_a_shared_one(database):
    longest = ".".join(["a" * 61] * 4) + ".test"
    with contextlib.closing((beat := Beat(database)).database):
        beat.seed(f"http://{longest}/", "http://a.test/")
        beat.dispatch()
    queues = dict(sql(database, "SELECT domain, queue FROM engine.turns"))
    assert queues == {"a.test": "domain.a.test", longest: names.shared_queue(longest)}


@pytest.fixture
def rediss(cluster, authority):
    """The URL of a Redis that speaks only TLS, with a certificate for `localhost`."""
    port, pem = free_port(), cluster.folder / "redis.pem"
    authority.issue_cert("localhost").private_key_and_cert_chain_pem.write_to_path(pem)
    tls = ["--tls-port", port, "--tls-cert-file", pem, "--tls-key-file", pem, "--tls-auth-clients", "no"]
    server = cluster.spawn(servers.broker_program(Settings()), "--bind", "127.0.0.1", "--port", 0, "--save", "", *tls)
    until(lambda: is_listening(server, port))
    return f"rediss://localhost:{port}/0"


@pytest.fixture
def amqps(rabbitmq):
    return f"amqps://guest:guest@localhost:{rabbitmq.tls_port}//"


@pytest.mark.parametrize("scheme", ["rediss", "amqps"])
def test_a_brokers_certificate_is_verified(cluster, authority, serve, request, scheme):
    url = request.getfixturevalue(scheme)
    cluster.use_broker(url)
    trusting = {"PGCRAWL_CA_BUNDLE": authority.file}
    misnamed = trusting | {"PGCRAWL_BROKER_URL": url.replace("localhost", "127.0.0.1")}
    for environment, complaint in (({}, "certificate verify failed"), (misnamed, "mismatch")):
        worker = cluster.start_worker(environment=environment)
        until(lambda: complaint in worker.log.read_text())  # noqa: B023
        worker.kill()
    assert not cluster.sql("SELECT FROM engine.workers")

    cluster.environment |= trusting
    web = serve(tree(10))
    assert cluster.start(workers=1).crawl(web.url()).finish().count("done") == 10
    if scheme == "rediss":
        cluster.start_worker(environment={"PGCRAWL_BROKER_URL": f"{url}?ssl_cert_reqs=required"})
        until(lambda: cluster.value("SELECT count(*) FROM engine.workers") == 2)


def test_celerys_own_variables_are_for_another_app_but_its_flag_counts(cluster, serve):
    nowhere = f"redis+socket://{cluster.folder}/other.sock"
    stray = ("CELERY_BROKER_URL", "CELERY_BROKER_READ_URL", "CELERY_BROKER_WRITE_URL", "CELERY_BROKER")
    cluster.environment |= dict.fromkeys(stray, nowhere) | {"CELERY_RESULT_BACKEND": "not_installed:Backend"}
    assert cluster.start(workers=1).crawl(serve(tree(3)).url()).finish().count("done") == 3

    cluster.celery("--broker", cluster.broker_url, "worker", environment={"PGCRAWL_BROKER_URL": nowhere})
    until(lambda: cluster.value("SELECT count(*) FROM engine.workers") == 2)
