import signal

import pytest
from celery import Celery
from redis import Redis

from models.queries.frontier.leasing import NewTurn
from models.queries.scheduling.fleet import _LEAD_LOCK
from tasks.beat.dispatch import Publisher
from tests.support.processes import kill
from tests.support.waiting import until


@pytest.fixture
def cluster(cluster):
    """No worker dies here, and one that is held up past a short lease would fetch its pages again."""
    cluster.environment["PGCRAWL_LEASE_SECONDS"] = "30"
    return cluster


def pause_and_resume(trial):
    """Running turns need neither broker nor beat, so this makes the crawl need new ones."""
    trial.cluster.sql("UPDATE crawls SET state = 'paused'")
    until(lambda: not trial.crawl.turns)
    trial.cluster.sql("UPDATE crawls SET state = 'running' WHERE name = %s", trial.crawl.name)


def test_the_broker_killed_and_restarted_empty(cluster, begin_trial):
    trial = begin_trial(cluster.start())
    trial.progress()
    kill(cluster.broker)
    pause_and_resume(trial)
    until(lambda: "Dispatching failed" in cluster.beat.log.read_text())
    cluster.start_broker()
    assert trial.ends_well() == 0
    assert [process.poll() for process in (cluster.beat, *cluster.workers)] == [None] * 3


def test_rabbitmq_killed_and_restarted(cluster, rabbitmq, begin_trial):
    trial = begin_trial(cluster.start())
    trial.progress()
    rabbitmq.kill()
    pause_and_resume(trial)
    until(lambda: cluster.value("SELECT broker->>'up' FROM engine.beats") == "0")
    assert trial.crawl.count("done") < trial.total
    rabbitmq.start()
    assert trial.ends_well() == 0
    assert [process.poll() for process in (cluster.beat, *cluster.workers)] == [None] * 3


def test_a_frozen_broker_does_not_keep_a_worker_from_stopping(cluster):
    [worker] = cluster.start(workers=1).workers
    cluster.broker.send_signal(signal.SIGSTOP)
    worker.terminate()
    worker.wait(45)
    assert not cluster.sql("SELECT FROM engine.workers WHERE seen_at > now() - interval '5 s'")


def test_messages_dropped(cluster, begin_trial):
    [worker] = cluster.start(workers=1).workers
    worker.send_signal(signal.SIGSTOP)
    trial = begin_trial(cluster)
    with Redis(unix_socket_path=str(cluster.broker_socket)) as broker:
        for host in trial.web.hosts:
            assert broker.brpop([f"domain.{host}"], 4), "each turn goes to its domain's queue"
    worker.send_signal(signal.SIGCONT)
    assert trial.ends_well() == 0


def test_messages_doubled(cluster, begin_trial):
    trial = begin_trial(cluster.start(), pages=60)
    with Celery(broker=cluster.broker_url, set_as_current=False) as app:
        publisher, doubled = Publisher(app), []

        def double_every_turn():
            rows = cluster.sql("SELECT crawl, domain, token::text, queue FROM engine.turns")
            doubled.extend(rows)
            publisher.publish([NewTurn(*row) for row in rows])
            return len(trial.web.pages) > 100 and len(doubled) > 20

        until(double_every_turn)
    assert trial.ends_well() == 0


def test_beat_killed_and_started_again(cluster, begin_trial):
    trial = begin_trial(cluster.start())
    trial.progress()
    kill(cluster.beat)
    pause_and_resume(trial)
    assert trial.crawl.held_back_by() == "no_beat"
    cluster.start_beat()
    assert trial.ends_well() == 0


@pytest.mark.parametrize("fate", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "frozen"])
def test_a_second_beat_stands_by_and_takes_over(cluster, begin_trial, fate):
    def leader():
        return cluster.sql(f"""SELECT pid FROM pg_locks JOIN pg_database d ON d.oid = database
                               WHERE locktype = 'advisory' AND objid = {_LEAD_LOCK} AND datname = current_database()""")

    cluster.start_broker()
    cluster.beat = cluster.start_beat(environment={"PGCRAWL_LEASE_SECONDS": "4"})  # for how long it may freeze
    cluster.start_worker(), cluster.start_worker()
    until(lambda: cluster.value("SELECT count(*) FROM engine.workers") == 2)
    first = until(leader)
    cluster.start_beat()
    trial = begin_trial(cluster, pages=60)
    trial.progress(100)
    assert leader() == first
    cluster.beat.send_signal(fate)
    until(lambda: leader() not in ([], first))
    pause_and_resume(trial)
    cluster.beat.send_signal(signal.SIGCONT)
    assert trial.ends_well() == 0


def test_beat_stops_at_once_in_the_middle_of_a_statement(cluster):
    cluster.environment["PGCRAWL_LEASE_SECONDS"] = "600"
    cluster.sql("""
        CREATE FUNCTION dawdle() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(100); RETURN NULL; END';
        CREATE TRIGGER dawdle AFTER UPDATE ON frontier EXECUTE FUNCTION dawdle();
        INSERT INTO frontier (url) VALUES ('no url')""")
    beat = cluster.start(workers=0).beat
    until(
        lambda: cluster.sql(
            "SELECT FROM pg_stat_activity WHERE wait_event = 'PgSleep' AND datname = current_database()"
        )
    )
    beat.terminate()
    assert beat.wait(10) == 0
