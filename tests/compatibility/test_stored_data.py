"""Each release was killed in the middle of three crawls. What it left must open whole, and go on to the end."""

import contextlib
import gzip
import json
import shutil
import subprocess
import sys

import pytest

from models.settings import Settings
from pgcrawl.stack import servers
from tests.compatibility import scenario
from tests.compatibility.scenario import HOSTS, LAST_PAGE, home
from tests.support.cluster import Cluster
from tests.support.local import LocalUser
from tests.support.postgres import Postgres
from tests.support.processes import open_folder
from tests.support.waiting import until

pytestmark = pytest.mark.parametrize("release", scenario.RELEASES, ids=lambda release: release.name)


@pytest.fixture
def stored(release):
    return json.loads((release / "stored.json").read_text())


@pytest.fixture
def web():
    with scenario.website() as own:
        yield own


def assert_whole(user, database, rows, export):
    """Later releases may add columns and fields, and write better Markdown."""

    def as_then(found, expected):
        return sorted(json.dumps({name: row[name] for name in expected[0]}, sort_keys=True) for row in found)

    present = scenario.public_rows(database)
    for table, expected in rows.items():
        assert len(present[table]) == len(expected), table
        assert as_then(present[table], expected) == as_then(expected, expected), table
    assert [page | {"markdown": None} for page in scenario.exported(user)] == [
        page | {"markdown": None} for page in export
    ]


def assert_resumes(user, web, stored):
    user.pgcrawl("resume", "pickled")  # it ran only as long as its script
    until(lambda: not user.sql("SELECT FROM crawls WHERE name = ANY(%s) AND state <> 'finished'", list(HOSTS)))

    # Each open URL is requested once, and nothing else is. Only `pickled` has no stored login, and logs in again.
    frontier = stored["rows"]["frontier"]
    left = [row["url"] for row in frontier if row["state"] in ("pending", "leased")]
    requested = [f"http://{request.host}:{web.port}{request.path}" for request in web.pages]
    assert sorted(requested) == sorted([*left, home("pickled") + "login"])
    states = {row.url: row.state for row in user.sql("SELECT url, state FROM frontier")}
    assert states == {row["url"]: "done" if row["url"] in left else row["state"] for row in frontier}

    items = [{"n": n, "sent": f'POST {n} {{"n":{n}}}'} for n in range(1, LAST_PAGE + 1)]
    for crawl in ("spider", "pickled"):
        found = user.sql("SELECT data FROM items WHERE crawl = %s ORDER BY data->'n'", crawl)
        assert [row.data for row in found] == items


def test_the_fixtures_were_taken_in_the_middle_of_their_crawls(stored):
    found = {(row["crawl"], row["state"]) for row in stored["rows"]["frontier"]}
    assert found >= {(crawl, state) for crawl in HOSTS.keys() - {"finished"} for state in ("done", "leased", "pending")}
    assert stored["rows"]["items"]


@pytest.mark.slow
def test_a_backup_is_restored_whole_and_resumes(release, stored, web, folder, postgres):
    database = postgres.create_database("template0")
    with contextlib.closing(Cluster(folder, database, spiders=release / "spider.py")) as cluster:
        cluster.pgcrawl("restore", release / "backup.dump")
        # A restore hands the leases back.
        frontier = stored["rows"]["frontier"]
        freed = [row | {"state": "pending", "token": None} if row["state"] == "leased" else row for row in frontier]
        assert_whole(cluster, database, stored["rows"] | {"frontier": freed}, stored["export"])
        chunks = map(json.loads, cluster.pgcrawl("export", "finished", "--rows", "chunks").stdout.splitlines())
        texts = {(page["url"], page["markdown"]) for page in stored["export"][1:] if page["status"] == 200}
        assert {(chunk["url"], chunk["text"]) for chunk in chunks} >= texts != set() and not web.pages
        server = cluster.start(workers=1).start_server()
        assert_resumes(cluster, web, stored)
        until(lambda: "pgcrawl_broker_up" in scenario.series(server.url))
        assert set(stored["metrics"]) - set(scenario.series(server.url)) == set()


def lay_out_data_folder(release, user, python):
    """Postgres's own files are too large to keep, and fit only one version of it. So they are made from the dump."""
    with open_folder() as aside:
        with contextlib.closing(Postgres(aside)) as server:
            psql = [servers.client_program(Settings(), "psql", 15), "-qX1", "-vON_ERROR_STOP=1", server.url("postgres")]
            subprocess.run(psql, input=gzip.decompress((release / "database.sql.gz").read_bytes()), check=True)
        user.data.mkdir()
        (server.sockets / "data").rename(user.data / "postgres")
    shutil.copy(release / "spider.py", user.folder)
    for file in shutil.copytree(release / "spiders", user.data / "spiders").glob("*.json"):
        # A pickle holds bytecode, which another minor version of Python cannot run.
        is_usable = python.startswith("{}.{}.".format(*sys.version_info))
        text = file.read_text() if is_usable else '["$FOLDER/spider.py", false, [], "$FOLDER"]'
        file.write_text(text.replace("$FOLDER", str(user.folder)))


@pytest.mark.slow
def test_a_data_folder_opens_whole_and_resumes(release, stored, web, folder):
    with contextlib.closing(LocalUser(folder)) as user:
        lay_out_data_folder(release, user, stored["python"])
        with scenario.database_alone(user) as database:
            assert_whole(user, database, stored["rows"], stored["export"])
            user.pgcrawl("up")
        assert_resumes(user, web, stored)
