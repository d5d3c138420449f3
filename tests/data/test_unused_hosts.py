import functools
from collections import Counter

from models.database import Database
from models.settings import Settings
from tasks.maintain import sweep
from tests.support.postgres import sql
from tests.support.waiting import until


def test_a_scrapes_host_is_forgotten_unless_it_still_carries_a_limit(database, monkeypatch):
    changes = {
        "asked": "last_request_at = now() - interval '2 h'",
        "blocked": "blocked_until = now() + interval '1 h'",
        "delayed": "crawl_delay = 4 * 86400",
        "shared": "shared_until = now()",
    }
    kept = {*changes, "crawled", "limited", "reread"}
    hosts = "SELECT unnest(%s::text[]), now() - interval '3 d', now() - interval '3 d'"
    sql(database, f"INSERT INTO engine.hosts (domain, last_request_at, shared_until) {hosts}", [*kept, "unused"])
    sql(
        database,
        """INSERT INTO engine.robots SELECT domain, '', 200, '', last_request_at FROM engine.hosts;
           INSERT INTO engine.robots VALUES ('reread', 'other', 200, 'Crawl-delay: 9');
           INSERT INTO engine.passes (domain, expires_at) VALUES ('unused', now() - interval '3 d');
           INSERT INTO engine.backlogs (domain, crawl) VALUES ('crawled', 'default');
           INSERT INTO domains (name, rate_limit) VALUES ('limited', '0.01/h');"""
        + "".join(f"UPDATE engine.hosts SET {change} WHERE domain = '{name}';" for name, change in changes.items()),
    )
    monkeypatch.setattr(sweep, "Database", functools.partial(Database, database))
    list(sweep.sweep(Settings(), done := Counter()))
    assert done == {"hosts forgotten": 1}
    for table, left in {"hosts": kept, "robots": kept, "passes": set()}.items():
        assert {row.domain for row in sql(database, f"SELECT domain FROM engine.{table}")} == left


def test_a_server_forgets_hosts_by_itself(database, monkeypatch):
    sql(database, "INSERT INTO engine.hosts (domain, last_request_at) VALUES ('unused', now() - interval '3 d')")
    monkeypatch.setattr(sweep, "Database", functools.partial(Database, database))
    with sweep.forgetting_hosts(first=0):
        until(lambda: not sql(database, "SELECT FROM engine.hosts"), 10)
