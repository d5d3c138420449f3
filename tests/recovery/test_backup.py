import contextlib
import resource
import signal
import subprocess

import psutil
import psycopg
import pytest

from models import schema
from models.database import Database
from models.errors import PgcrawlError, UsageError
from models.settings import Settings
from pgcrawl.backup.archive import Archive
from pgcrawl.backup.load import load
from pgcrawl.stack import servers
from tests.support.cluster import Cluster
from tests.support.postgres import sql
from tests.support.processes import open_folder
from tests.support.sites import gaps, most_at_once, thin_tree, tree
from tests.support.waiting import until

WAITING = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event = %s"
SPIDER = """
import pgcrawl
class Titles(pgcrawl.Spider):
    def parse(self, response):
        yield {"title": response.css("title::text").get()}
        yield from response.follow_all(css="a")
"""


def tool(name):
    return servers.client_program(Settings(), name, schema.OLDEST_POSTGRES)


def restore(database, file, replace=False):
    """Without the command, whose start costs more than a small restore."""
    with contextlib.closing(Archive(file)) as archive, contextlib.closing(Database(database)) as own:
        load(own, archive, lambda _: None, replace=replace)


def urls(cluster):
    return [row.url for row in cluster.sql("SELECT url FROM frontier ORDER BY id")]


@pytest.fixture(scope="module")
def dump(postgres):
    """A backup with rows that look like the end of a COPY, and one too long to be read at once."""
    with open_folder() as path:
        source = Cluster(path, postgres.create_database())
        source.sql("INSERT INTO frontier (url) SELECT 'http://a.test/' || md5(n::text) FROM generate_series(1, 3000) n")
        source.sql("CREATE TABLE notes (line text)")
        source.notes = ["\\.", "COPY x FROM stdin;", "100% :sure", "x" * (2**20 - 1) + "\\."]
        source.sql("INSERT INTO notes SELECT unnest(%s::text[])", source.notes)
        source.pgcrawl("backup", "all.dump")
        source.file = path / "all.dump"
        yield source


@pytest.fixture
def occupied(cluster):
    """Afterwards, it must hold what it held before."""
    cluster.sql("INSERT INTO frontier (url) VALUES ('http://old.test/')")
    yield cluster
    assert urls(cluster) == ["http://old.test/"]


def test_a_backup_from_the_middle_of_a_crawl_finishes_under_running_workers(cluster, serve):
    web = serve(thin_tree(100, delay=0.05))
    cluster.sql("INSERT INTO domains (name, rate_limit) VALUES (%s, '2/s')", web.hosts[0])
    crawl = cluster.start(workers=1).crawl(web.url(), rate_limit="20/s")
    until(lambda: crawl.count("done") >= 2)
    cluster.pgcrawl("backup", "all.dump")
    assert (cluster.folder / "all.dump").stat().st_mode & 0o777 == 0o600
    goal = crawl.count("done") + 2
    until(lambda: crawl.count("done") >= goal)
    assert f"{crawl.name}: running" in cluster.pgcrawl("restore", "all.dump", "--replace").stderr
    seen = len(web.pages)
    until(lambda: len(web.pages) > seen)
    assert min(gaps(web.requests)) > 0.25

    cluster.sql("UPDATE domains SET rate_limit = '0'")
    crawl.finish()
    assert len(crawl.rows("pages")) == cluster.value("SELECT count(*) FROM engine.fetches") == 100 < len(web.pages)
    assert crawl.status()["urls"] == {"pending": 0, "leased": 0, "done": 100, "failed": 0, "skipped": 0}
    assert cluster.value("SELECT max(crashes + attempts) FROM frontier") == 0
    assert most_at_once(web.requests) <= 2


def test_a_foreground_crawl_moves_to_another_local_stack(laptop, serve):
    web = serve(tree(40))
    (laptop.folder / "titles.py").write_text(SPIDER)
    crawl = ("crawl", web.url(), "--spider", "titles.py", "--name", "moving", "-o", "items.jsonl", "--rate-limit")
    command = laptop.start_pgcrawl(*crawl, "2/s")
    until(lambda: len(web.pages) > 1)
    laptop.pgcrawl("backup", "all.dump")
    command.send_signal(signal.SIGINT)
    assert command.wait(30) == 130

    laptop.environment["PGCRAWL_DATA_DIR"] = str(laptop.data / "other")
    no_room = {"PGCRAWL_MIN_FREE_DISK_MB": str(10**9)}
    assert "no room" in laptop.pgcrawl("restore", "all.dump", status=1, environment=no_room).stderr
    told = laptop.pgcrawl("restore", "all.dump").stderr
    assert "moving: interrupted" in told and "Its spider Titles is not in a backup" in told
    assert "Resuming" in laptop.pgcrawl(*crawl, "0").stderr
    assert sorted(int(item["title"]) for item in laptop.records("items.jsonl")) == list(range(40))


@pytest.mark.slow
def test_an_unmigrated_database_gets_every_row_and_its_owner_the_tables(postgres, folder, dump):
    target = Cluster(folder, postgres.create_database("template0", "owned"))
    target.sql("CREATE ROLE keeper LOGIN; ALTER DATABASE owned OWNER TO keeper")
    target.pgcrawl("restore", dump.file)
    assert urls(target) == urls(dump)
    assert [row.line for row in target.sql("TABLE notes")] == dump.notes
    assert target.sql("SELECT DISTINCT tableowner FROM pg_tables WHERE schemaname IN ('public', 'engine')") == [
        ("keeper",)
    ]

    target.sql("CREATE ROLE onlooker; GRANT SELECT ON pages TO onlooker; GRANT INSERT (url) ON frontier TO onlooker")
    target.sql("SET ROLE keeper; CREATE TABLE later (); GRANT SELECT ON later TO onlooker")
    restore(target.database.replace("pgcrawl@", "keeper@"), dump.file, replace=True)
    target.sql("SET ROLE onlooker; TABLE pages; INSERT INTO frontier (url) VALUES ('x')")
    assert target.value("SELECT sum(urls) FROM engine.tallies") == 3001
    subprocess.run([tool("pg_restore"), "--file=/dev/null", dump.file], check=True)


@pytest.mark.parametrize(
    "data",
    [
        "INSERT INTO frontier (url) VALUES ('x')",
        "INSERT INTO domains (name) VALUES ('a.test')",
        "UPDATE crawls SET headers = '{A: b}'",
        "CREATE VIEW mine AS TABLE pages",
    ],
)
def test_nothing_is_overwritten_unasked(cluster, dump, data):
    cluster.sql(data)
    with pytest.raises(UsageError, match="add --replace"):
        restore(cluster.database, dump.file)
    assert len(urls(cluster)) < 2


def test_the_engines_own_tables_are_not_data(cluster, dump):
    cluster.sql("CREATE TABLE engine.measurements AS SELECT 1")
    restore(cluster.database, dump.file)
    assert cluster.value("SELECT to_regclass('engine.measurements')") is None


def test_what_is_not_pgcrawls_is_never_dropped(postgres, occupied, dump):
    other = Cluster(occupied.folder, postgres.create_database("template0"))
    other.sql("CREATE TABLE orders ()")
    with pytest.raises(UsageError, match=r"table public\.orders"):
        restore(other.database, dump.file, replace=True)
    occupied.sql("CREATE SCHEMA reports; CREATE VIEW reports.daily AS TABLE pages")
    with pytest.raises(PgcrawlError, match=r"reports\.daily depends"):
        restore(occupied.database, dump.file, replace=True)
    occupied.sql("DROP VIEW reports.daily; CREATE TYPE mood AS ENUM (); CREATE TABLE reports.notes (own mood)")
    with pytest.raises(PgcrawlError, match=r"reports\.notes\.own depends"):
        restore(occupied.database, dump.file, replace=True)


def test_a_bad_file_changes_nothing(postgres, occupied, dump):
    whole, file = dump.file.read_bytes(), occupied.folder / "bad.dump"
    newer, foreign = postgres.create_database(), postgres.create_database("template0")
    sql(newer, "UPDATE pgcrawl_version SET version_num = '9999'")
    plain = {url: subprocess.check_output([tool("pg_dump"), "-Fc", url]) for url in (newer, foreign, dump.database)}
    flipped = bytearray(plain[dump.database])
    flipped[-30_000] ^= 1
    for content, complaint in [
        (b"url,status\n", "not a backup"),
        (plain[foreign], "not a backup"),
        (plain[newer], "upgrade pgcrawl"),
        (whole[:-200], "is damaged"),
        (whole.replace(b"DEFAULT 30", b"DEFAULT 31"), "checksum"),
    ]:
        file.write_bytes(content)
        with pytest.raises(UsageError, match=complaint):
            restore(occupied.database, file, replace=True)
    file.write_bytes(flipped)
    command = occupied.start_pgcrawl("restore", file, "--replace")
    assert command.wait(60) in (1, 2)  # Postgres or pg_restore may be the first to notice
    [line] = command.log.read_text().splitlines()
    assert "nothing was changed" in line


def test_ctrl_c_or_a_full_disk_at_the_end_of_a_restore_changes_nothing(occupied, dump):
    occupied.sql("""
        CREATE SCHEMA faults;
        CREATE FUNCTION faults.strike() RETURNS event_trigger LANGUAGE plpgsql
            AS 'BEGIN PERFORM pg_advisory_xact_lock(1); RAISE disk_full; END';
        CREATE EVENT TRIGGER strike ON ddl_command_end WHEN TAG IN ('CREATE TRIGGER')
            EXECUTE FUNCTION faults.strike()""")
    with psycopg.connect(occupied.database) as holder:
        holder.execute("SELECT pg_advisory_xact_lock(1)")
        command = occupied.start_pgcrawl("restore", dump.file, "--replace")
        until(lambda: occupied.value(WAITING, "advisory"))
        command.send_signal(signal.SIGINT)
        assert command.wait(30) == 130
    assert command.log.read_text().endswith("Interrupted. Nothing was changed.\n")
    with pytest.raises(PgcrawlError, match="no room"):
        restore(occupied.database, dump.file, replace=True)


def test_a_backup_of_an_older_schema_is_migrated(postgres, cluster):
    old = Cluster(cluster.folder, postgres.create_database("template0"))
    assert old.alembic("upgrade", "0001") == 0
    old.sql("INSERT INTO frontier (url) VALUES ('http://a.test/')")
    old.pgcrawl("backup", "old.dump")
    assert "migrated it from version 1" in cluster.pgcrawl("restore", "old.dump").stderr
    assert cluster.sql("SELECT url, errback FROM frontier") == [("http://a.test/", None)]
    assert int(cluster.value("TABLE pgcrawl_version")) == schema.REVISION


def test_a_backup_that_fails_keeps_the_older_file_and_shows_no_password(cluster):
    (folder := cluster.folder / "backups").mkdir()
    (file := folder / "all.dump").write_text("my notes")
    assert "is not a backup" in cluster.pgcrawl("backup", file, status=2).stderr
    file.write_text("PGDMP of yesterday")
    assert "the database is empty" in cluster.pgcrawl("backup", file, status=1).stderr
    cluster.sql("INSERT INTO frontier (url) VALUES ('http://a.test/')")

    with psycopg.connect(cluster.database) as holder:
        holder.execute("LOCK engine.cookies")
        secrets = {"PGCRAWL_DATABASE_URL": f"{cluster.database}&password=hush&sslpassword=hush"}
        command = cluster.start_pgcrawl("backup", file, environment=secrets)
        until(lambda: cluster.value(WAITING, "relation"))
        [child] = psutil.Process(command.pid).children()
        assert "pg_dump" in child.name() and "hush" not in " ".join(child.cmdline())
        command.send_signal(signal.SIGINT)
        assert command.wait(30) == 130 and not child.is_running()

    cluster.options["preexec_fn"] = lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))
    small = {"PYTHONDONTWRITEBYTECODE": "1"}
    assert "File too large" in cluster.pgcrawl("backup", file, status=1, environment=small).stderr
    assert [each.read_text() for each in folder.iterdir()] == ["PGDMP of yesterday"]


@pytest.mark.parametrize("arguments", [("backup", "no/folder"), ("restore", "none")])
def test_a_wrong_file_name_starts_nothing(idle_laptop, arguments):
    assert idle_laptop.pgcrawl(*arguments, status=2).stderr.count("\n") == 1
    assert not idle_laptop.data.exists()
