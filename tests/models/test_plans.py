"""A plan is made once, perhaps while the tables are empty, and must still be cheap when they hold millions."""

import re

import pytest
from sqlalchemy.dialects import postgresql

from models.database import Database, driver_connection
from models.queries.frontier import commit, ending, leasing, locked
from models.queries.scheduling import backlogs, crawl_settings, domain_state, fleet, runs
from models.queries.storage import access, full_text, site_templates
from tests.support.postgres import sql

GROWING = ("frontier", "backlogs", "hosts", "robots", "roots", "fetches", "bodies", "cookies", "logins", "domains")
KEY, BACKLOG = "frontier_pkey: crawl domain digest", "backlogs_pkey: domain crawl"
READY, DELAYED = "frontier_ready: crawl domain", "frontier_delayed: crawl domain"
FETCH, LEASED = "fetches_pkey: crawl domain digest id", "frontier_leased: token"
PINNED = {
    (leasing, "_DUE_UNPINNED"): {"backlogs_due: crawl due_at", "domains_pkey: name"},
    (leasing, "_RELEASE_DUE_URLS"): {f"{DELAYED} due_at", KEY},
    (leasing, "_LEASE_URLS"): {READY, KEY, FETCH},
    (leasing, "_LEASE_AGAIN"): {KEY},
    (leasing, "_HELD_URLS"): {LEASED, FETCH},
    (commit, "_ADD_LINKS"): {KEY, "roots_pkey: crawl domain"},
    (commit, "_REACH"): {KEY},
    (commit, "_STORE"): {KEY},
    (ending, "_HAND_BACK"): {LEASED, KEY},
    (ending, "_HAND_BACK_UNLOCKED"): {LEASED, KEY},
    (ending, "_HAND_BACK_STRAYS"): {LEASED, KEY},
    (ending, "_NOTE_STRAYS"): {LEASED},
    (locked, "_OF_RESULTS"): {KEY},
    (locked, "_OF_REQUESTS"): {KEY},
    (ending, "_LOCK_BACKLOGS"): {BACKLOG},
    (ending, "_END"): {BACKLOG, READY, DELAYED},
    (domain_state, "_READ"): {BACKLOG, "hosts_pkey: domain", "robots_pkey: domain", "roots_pkey: crawl domain"},
    (crawl_settings, "_READ"): {"backlogs_pkey: domain", "domains_pkey: name", "hosts_pkey: domain"},
    (access, "_READ"): {"cookies_pkey: crawl domain", "logins_pkey: crawl domain"},
    (site_templates, "_SMALL"): {"bodies_pkey: crawl domain"},
    (backlogs, "_CHORES"): {"frontier_unadmitted:"},
    (fleet, "_CRAWLS_WITH_DUE_DOMAINS"): {"backlogs_due:", "backlogs_due: crawl"},
    (runs, "_NEEDING_CARE"): {"roots_to_review:", "roots_to_review: crawl", "frontier_revisits: crawl"},
}
FILLINGS = {
    "empty": None,
    "one domain": "'a.test'",
    "many domains": "n / 2 || '.test'",
}


def scans(node):
    if node.get("Relation Name") in GROWING and node["Node Type"] != "ModifyTable":
        columns = re.findall(r"\((\w+) (?:=|<=|>) ", node.get("Index Cond", ""))
        yield " ".join([f"{node.get('Index Name', node['Node Type'])}:", *dict.fromkeys(columns)])
    for child in node.get("Plans", []):
        yield from scans(child)


def plan(connection, statement):
    compiled = statement.compile(dialect=postgresql.dialect(paramstyle="numeric_dollar"))
    driver = driver_connection(connection)
    driver.execute(f"PREPARE hot AS {compiled.string}", prepare=False)
    values = f"({', '.join(['NULL'] * len(compiled.positiontup))})" if compiled.positiontup else ""
    found = driver.execute(f"EXPLAIN (FORMAT JSON) EXECUTE hot {values}", prepare=False).fetchone()[0][0]["Plan"]
    driver.execute("DEALLOCATE hot", prepare=False)
    return found


@pytest.mark.parametrize("filling", ["never analysed", *FILLINGS])
def test_the_hot_statements_reach_their_rows_by_key(database, filling):
    if domain := FILLINGS.get(filling):
        sql(
            database,
            f"""INSERT INTO frontier (url, domain, admitted) SELECT n, {domain}, true FROM generate_series(1, 20000) n;
                INSERT INTO engine.backlogs (domain, crawl, due_at) SELECT domain, crawl, due_at FROM engine.wakeups""",
        )
    if filling in FILLINGS:
        sql(database, "VACUUM ANALYZE")
    with (own := Database(database)).short_transaction() as connection:
        found = {(module, name): set(scans(plan(connection, getattr(module, name)))) for module, name in PINNED}
    own.close()
    wrong = {name: used for (module, name), used in found.items() if used != PINNED[module, name]}
    assert not wrong, str(wrong)


@pytest.mark.parametrize("running", [2, 26, 200])
def test_ending_a_turn_locks_no_urls_of_other_turns(database, running):
    """Else two workers that end turns deadlock. A few turns in a table that has held many invite such a plan."""
    sql(
        database,
        f"""INSERT INTO engine.turns (crawl, domain, token, queue, pinned, expires_at)
            SELECT 'default', n || '.test', gen_random_uuid(), 'queue', false, now() FROM generate_series(1, 2000) n;
            DELETE FROM engine.turns WHERE split_part(domain, '.', 1)::int <= {2000 - running};
            INSERT INTO frontier (url, domain, admitted) SELECT n, n || '.test', true FROM generate_series(1, 2000) n;
            UPDATE frontier f SET state = 'leased', token = t.token FROM engine.turns t WHERE t.domain = f.domain""",
    )
    sql(database, "VACUUM ANALYZE")
    with (own := Database(database)).short_transaction() as connection:
        ending.end(connection, ["2000.test"])
        unlocked = sql(database, "SELECT 1 FROM frontier WHERE state = 'leased' FOR UPDATE SKIP LOCKED")
    own.close()
    assert len(unlocked) == running - 1


def test_beat_does_not_read_the_crawls_that_have_finished(database):
    sql(
        database,
        """INSERT INTO crawls (name, state) SELECT n, 'finished' FROM generate_series(1, 3000) n;
           INSERT INTO engine.controls (crawl) SELECT name FROM crawls;
           INSERT INTO engine.tallies (crawl, state, urls) SELECT name, 'done', 5 FROM crawls;
           INSERT INTO frontier (crawl, url) VALUES ('7', 'http://a.test/');
           ANALYZE crawls, engine.controls, engine.tallies""",
    )
    read = "SELECT sum(pg_stat_get_xact_tuples_returned(oid)) FROM pg_class WHERE relname !~ '^pg_'"
    with (own := Database(database)).short_transaction() as connection:
        assert [crawl.name for crawl in runs.crawls_needing_care(connection)] == ["7"]
        fleet.crawls_with_due_domains(connection), backlogs.chores(connection), backlogs.fold_tallies(connection)
        assert connection.exec_driver_sql(read).scalar() < 100
    own.close()


def test_a_search_in_several_languages_reads_only_the_pages_that_match(database):
    sql(
        database,
        """INSERT INTO engine.documents (crawl, domain, digest, url, sketch, stemmer, is_split, words)
           SELECT 'default', 'a.test', gen_random_uuid(), n, '', ('{english,german,simple}'::text[])[n % 3 + 1],
                  n % 2 = 0, to_tsvector('w' || n) FROM generate_series(1, 2000) n;
           INSERT INTO engine.passages (crawl, domain, digest, start, length, stemmer, words)
           SELECT crawl, domain, digest, 0, 1, stemmer, words FROM engine.documents WHERE is_split""",
    )
    sql(database, "VACUUM ANALYZE engine.documents, engine.passages")
    read = """SELECT sum(pg_stat_get_xact_tuples_returned(oid)) FROM pg_class
              WHERE starts_with(relname, 'documents') OR starts_with(relname, 'passages')"""
    with (own := Database(database)).transaction() as connection:
        queries = full_text.queries(connection, "w7 OR w8 OR houses", None)
        full_text.search(connection, queries, None, 10)
        assert len(queries) > 1 and 0 < connection.exec_driver_sql(read).scalar() < 100
    own.close()
