"""What one Postgres can take, with fetching left out: `python -m benchmarks.ceiling`.

The statements are beat's and the workers' own, in their order. Only the pages are made up.
"""

import hashlib
import os
import random
import uuid

from benchmarks import fleet
from models.database import Database
from models.queries.frontier import commit, leasing
from models.queries.scheduling import backlogs
from models.queries.scheduling.fleet import Presence, announce
from models.records import Change, Fetch, Lease, Link, Result
from models.turn_messages import Claim, End, Findings, Message, Progress, TurnId
from tasks.beat import admit
from tasks.beat.dispatch import Dispatcher
from tasks.policy.urls import request_digest
from tasks.system import clock

DOMAINS, PAGES_EACH, TURNS_AT_ONCE, PAGES_A_COMMIT = 1000, 100, 32, 2
LINKS, BODY_BYTES = 60, 12_000
_HEADERS = {f"x-header-{n}": "a value of a usual length" for n in range(12)}
_SIZES = """
    SELECT relname, pg_total_relation_size(relid) AS size FROM pg_stat_user_tables
    WHERE relname IN ('frontier', 'fetches', 'bodies') ORDER BY 1
"""
_WAL = "SELECT pg_current_wal_lsn() - '0/0'"


def _result(domain: str, held: Lease, known: set[int]) -> Result:
    """`known` is what the turn remembers having sent."""
    number = int(held.url.rpartition("-")[2])
    targets = {*random.sample(range(PAGES_EACH), LINKS - 2), *range(number + 1, min(number + 3, PAGES_EACH))}
    urls = {target: f"https://{domain}/articles/a-title-of-a-usual-length-{target}" for target in targets}
    body = os.urandom(BODY_BYTES)
    fetch = Fetch(clock.now(), 0.1, {"User-Agent": "pgcrawl"}, 200, _HEADERS, "text/html", "utf-8", None, held.url)
    fetch.sha256, fetch.size, fetch.links = hashlib.sha256(body).hexdigest(), 5 * BODY_BYTES, list(urls.values())
    links = [
        Link("default", domain, request_digest("GET", urls[n]), urls[n], held.depth + 1, held.seed, held.url)
        for n in targets - known
    ]
    known |= targets
    return Result(held, "done", fetch=fetch, compressed_body=body, links=links, change=Change.ADDED)


def _serve(database: Database, turns: list[leasing.NewTurn]) -> None:
    ids = [TurnId(turn.domain, turn.token, str(uuid.uuid4())) for turn in turns]
    ready: dict[TurnId, list[Lease]] = {turn: [] for turn in ids}
    known: dict[TurnId, set[int]] = {turn: set() for turn in ids}
    messages: list[Message] = [Claim(turn, None, [turn.domain], urls_wanted=0) for turn in ids]
    while messages:
        with database.short_transaction() as connection:
            replies = commit.commit(connection, "ceiling", 30, messages, clock.now)
        going_on, messages = [message.turn for message in messages if not isinstance(message, End)], []
        for turn in going_on:
            held = ready[turn] + replies[turn.claim].leases
            ready[turn] = held[PAGES_A_COMMIT:]
            findings = Findings([_result(turn.domain, one, known[turn]) for one in held[:PAGES_A_COMMIT]])
            messages.append(Progress(turn, None, findings, PAGES_A_COMMIT) if held else End(turn, None, findings))


def main() -> None:
    with (
        fleet.durable_postgres() as (folder, postgres),
        fleet.cluster_on(folder, postgres.create_database()) as cluster,
    ):
        seeds = "SELECT format('https://site%s.test/articles/a-title-of-a-usual-length-0', n)"
        cluster.sql(f"INSERT INTO frontier (url) {seeds} FROM generate_series(1, {DOMAINS}) n")
        database, turns = Database(cluster.database), list[leasing.NewTurn]()
        dispatcher = Dispatcher(database, turns.extend)
        cpu, wal, began = fleet.postgres_cpu_seconds(postgres), cluster.value(_WAL), clock.now()
        while fleet.pages_done(cluster) < DOMAINS * PAGES_EACH:
            with database.short_transaction() as connection:
                announce(connection, Presence("ceiling", None, TURNS_AT_ONCE, TURNS_AT_ONCE, None))
                for step in (admit.admit_seeds, backlogs.fold_wakeups, backlogs.fold_tallies):
                    step(connection)
            dispatcher.dispatch()
            if not turns:
                raise RuntimeError("no domain is due, although pages are left")
            _serve(database, turns)
            turns.clear()
        seconds, pages = clock.now() - began, fleet.pages_done(cluster)
        cluster.sql("CHECKPOINT")
        cpu, wal = fleet.postgres_cpu_seconds(postgres) - cpu, cluster.value(_WAL) - wal
        print(f"{pages:,} pages in {seconds:.0f} s: {pages / cpu:,.0f} for each second of Postgres's CPU")
        sizes = ", ".join(f"{row.relname} {row.size / pages:,.0f}" for row in cluster.sql(_SIZES))
        print(f"Bytes for each, with indexes and a compressed body of {BODY_BYTES:,}: {sizes}, log {wal / pages:,.0f}")


if __name__ == "__main__":
    main()
