import contextlib
import re

import psutil
import pytest

from models.database import DATABASE_ERRORS, Database, connection_options
from rehearsals import manual
from tests.support.cluster import Cluster
from tests.support.postgres import Postgres, sql
from tests.support.processes import CHECKOUT, open_folder
from tests.support.sites import most_at_once, thin_tree
from tests.support.waiting import until

PAGES = 63


def test_several_hosts_mean_the_primary_unless_the_url_says_otherwise():
    def wanted(url):
        return connection_options(url).get("target_session_attrs")

    assert wanted("postgresql://a,b/db") == wanted("postgresql:///db?host=/a,/b") == "read-write"
    assert wanted("postgresql://a,b/db?target_session_attrs=standby") == "standby"
    assert wanted("postgresql://a/db") is None


def test_a_connection_that_can_no_longer_write_is_dropped(database):
    with contextlib.closing(Database(database)) as own:
        with own.transaction() as connection:
            connection.exec_driver_sql("SET default_transaction_read_only = on")
        with pytest.raises(DATABASE_ERRORS, match="read-only"), own.transaction() as connection:
            connection.exec_driver_sql("DELETE FROM domains")
        with own.transaction() as connection:
            connection.exec_driver_sql("DELETE FROM domains")


@pytest.mark.slow
def test_a_replica_that_lacks_commits_takes_over_and_no_page_is_lost(folder, serve):
    with contextlib.ExitStack() as stack:
        primary = stack.enter_context(contextlib.closing(Postgres(folder)))
        old = primary.create_database()
        replica = stack.enter_context(contextlib.closing(Postgres(stack.enter_context(open_folder()), primary)))
        new = old.replace(str(primary.sockets), str(replica.sockets))
        both = old.replace(str(primary.sockets), f"{replica.sockets},{primary.sockets}")
        cluster = stack.enter_context(contextlib.closing(Cluster(folder, both, lease_seconds=6)))
        cluster.database = f"{both}&target_session_attrs=read-write"
        web = serve(thin_tree(PAGES, delay=0.05))
        crawl = cluster.start(workers=1).crawl(web.url(), rate_limit="15/s")

        until(lambda: len(sql(new, "SELECT FROM pages")) >= 5)
        sender = psutil.Process(cluster.value("SELECT pid FROM pg_stat_replication"))
        sender.suspend()
        goal = crawl.count("done") + 8
        until(lambda: crawl.count("done") >= goal)
        # First the replica takes writes, so that the turn meets it well within its lease.
        sql(new, "SELECT pg_promote()")
        assert len(sql(new, "SELECT FROM pages")) < goal
        sender.resume()
        primary.crash()

        crawl.finish()
        assert len(crawl.rows("pages")) == len(set(web.paths)) == PAGES
        assert cluster.value("SELECT count(*) FROM engine.fetches") == PAGES
        assert most_at_once(web.requests) <= 2
        assert [process.poll() for process in (cluster.beat, *cluster.workers)] == [None, None]


def test_the_manual_has_the_commands_that_the_rehearsals_follow():
    sources = "".join(file.read_text() for file in (CHECKOUT / "rehearsals").glob("*.py"))
    headings = re.findall(r'\.follow\("(.*)"\)', sources)
    assert headings and all(map(manual.commands, headings))
