"""A broker, beat and workers on one database, started as an operator starts them."""

import contextlib
import itertools
import json
import re

import psycopg

from models.database import Database
from models.queries.admin import crawls
from models.settings import Settings
from pgcrawl.export.rows import read_table
from pgcrawl.export.selection import Selection
from pgcrawl.stack import servers
from tests.support import postgres
from tests.support.processes import CHECKOUT, PROGRAMS, Processes, clean_environment
from tests.support.waiting import until

_NUMBERS = itertools.count()


class Crawl:
    def __init__(self, cluster, name):
        self.cluster, self.name = cluster, name

    def rows(self, source="frontier"):
        return {row.url: row for row in self.cluster.sql(f"SELECT * FROM {source} WHERE crawl = %s", self.name)}

    def outcomes(self):
        """Each URL's reason, or else its state."""
        return {url: row.reason or row.state for url, row in self.rows().items()}

    def count(self, state):
        return self.cluster.value("SELECT count(*) FROM frontier WHERE crawl = %s AND state = %s", self.name, state)

    @property
    def state(self):
        return self.cluster.value("SELECT state FROM crawls WHERE name = %s", self.name)

    @property
    def turns(self):
        return self.cluster.value("SELECT count(*) FROM engine.turns WHERE crawl = %s", self.name)

    def finish(self, seconds=90):
        is_over = """SELECT state = 'finished' AND NOT EXISTS (
                         SELECT FROM frontier WHERE crawl = name AND state IN ('pending', 'leased'))
                     FROM crawls WHERE name = %s"""
        until(lambda: self.cluster.value(is_over, self.name), seconds)
        return self

    def run_again(self):
        with contextlib.closing(Database(self.cluster.database)) as database, database.transaction() as connection:
            crawls.start(connection, self.name, crawls.stored_options(connection, self.name), has_seeds=False)
            crawls.release(connection, self.name, attended=False)
        return self.finish()

    def records(self, *what, **selection):
        """What an export would write."""
        with contextlib.closing(Database(self.cluster.database)) as database:
            return list(read_table(database, self.name, Selection.of(*what, **selection)).records)

    def items(self):
        return self.records("items")

    def titles(self):
        return sorted(item["title"] for item in self.items())

    def changes(self):
        return {record["url"]: record["change"] for record in self.records("pages", changed=True)}

    def status(self):
        return json.loads(self.cluster.pgcrawl("status", self.name, "--json").stdout)["crawls"][0]

    def held_back_by(self):
        return (self.status()["bottleneck"] or {}).get("code")


class Cluster(Processes):
    def __init__(self, folder, database, **settings):
        self.database, self.broker_socket = database, folder / "broker.sock"
        self.broker_url = f"redis+socket://{self.broker_socket}"
        super().__init__(folder, clean_environment(database_url=database, broker_url=self.broker_url, **settings))

    def start_broker(self):
        self.broker_socket.unlink(missing_ok=True)
        flags = ["--port", 0, "--unixsocket", self.broker_socket, "--save", ""]
        self.broker = self.spawn(servers.broker_program(Settings()), *flags)
        until(self.broker_socket.exists)

    def use_broker(self, url):
        """Instead of the Redis that `start` would run."""
        self.broker_url = self.environment["PGCRAWL_BROKER_URL"] = url
        self.start_broker = lambda: None
        return self

    def celery(self, *arguments, **options):
        return self.spawn(PROGRAMS / "celery", "-A", "tasks", *arguments, may_fork=True, **options)

    def alembic(self, *arguments):
        """Returns the exit status."""
        return self.spawn(PROGRAMS / "alembic", "-c", CHECKOUT / "alembic.ini", *arguments, may_fork=True).wait()

    def start_beat(self, **options):
        return self.celery("beat", **options)

    def start_worker(self, *flags, **options):
        flags = flags or ["--autoscale=32,8"]
        return self.celery("worker", "--without-mingle", "-n", f"w{next(_NUMBERS)}@test", *flags, **options)

    def start(self, workers=2):
        self.start_broker()
        self.beat, self.workers = self.start_beat(), [self.start_worker() for _ in range(workers)]
        until(lambda: self.value("SELECT count(*) FROM engine.workers") == workers)
        return self

    def start_browser(self, *flags, **options):
        node = self.start_pgcrawl("browser", *flags, **options)
        until(lambda: self.endpoint_of(node) or node.poll())
        assert node.poll() is None
        return node

    def endpoint_of(self, node):
        return self.value(
            "SELECT endpoint FROM engine.browsers WHERE name LIKE %s AND expires_at > now()", f"%/{node.pid}-%"
        )

    def tabs_in(self, node):
        return self.value("SELECT count(*) FROM engine.seats WHERE browser LIKE %s", f"%/{node.pid}-%")

    def start_server(self, *flags, **options):
        """With its address as `url`."""
        server = self.start_pgcrawl("serve", "--port", 0, *flags, **options)
        server.url = until(lambda: re.search(r"Serving (\S+)/v2", server.log.read_text()))[1]
        return server

    def sql(self, statement, *values):
        return postgres.sql(self.database, statement, *values)

    def value(self, statement, *values):
        rows = self.sql(statement, *values)
        return rows[0][0] if rows else None

    def turns_of(self, worker):
        return self.value("SELECT count(*) FROM engine.turns WHERE worker LIKE %s", f"%/{worker.pid}")

    def fetches_by(self, worker):
        return self.value("SELECT count(*) FROM engine.fetches WHERE worker LIKE %s", f"%/{worker.pid}")

    def crawl(self, *seeds, **options):
        """Seeds a new crawl by SQL. It has no rate limit unless one is given."""
        columns = {"name": f"crawl{next(_NUMBERS)}", "rate_limit": "0"} | options
        with psycopg.connect(self.database) as connection:
            places = ", ".join(["%s"] * len(columns))
            connection.execute(f"INSERT INTO crawls ({', '.join(columns)}) VALUES ({places})", list(columns.values()))
            connection.execute(
                "INSERT INTO frontier (crawl, url) SELECT %s, unnest(%s::text[])", (columns["name"], list(seeds))
            )
        return Crawl(self, columns["name"])
