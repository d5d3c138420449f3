"""What the fixtures' maker and the tests share: the crawls, their site, and how stored data is read."""

import contextlib
import json
import re
import socket
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any, cast
from urllib.request import urlopen

from models.settings import Settings
from tests.support.cluster import Cluster
from tests.support.local import LocalUser
from tests.support.postgres import sql
from tests.support.processes import Processes
from tests.support.sites import NOT_FOUND, page, redirect, robots
from tests.support.waiting import until
from tests.support.web import Reply, Request, Site, Web

HERE = Path(__file__).parent
RELEASES = sorted(HERE.glob("releases/*"))

# The fixtures hold these addresses, so they never change. Other tests' sites begin at 127.2.0.1.
HOSTS = {"finished": "127.1.2.1", "unfinished": "127.1.2.2", "spider": "127.1.2.3", "pickled": "127.1.2.4"}
PORT = 18642
LAST_PAGE = 30


def home(crawl: str) -> str:
    return f"http://{HOSTS[crawl]}:{PORT}/"


def answer(request: Request) -> Reply:
    if request.path == "/robots.txt":
        return robots("User-agent: *\nDisallow: /private")
    if request.path == "/login":
        return Reply("token", headers={"Set-Cookie": "member=ada"})
    if request.host in (HOSTS["spider"], HOSTS["pickled"]):
        if (request.headers.get("cookie"), request.headers.get("authorization")) != ("member=ada", "Bearer token"):
            return Reply(status=401)
        return Reply(f"{request.method} {request.headers.get('x-n')} {request.body.decode()}")
    if request.path == "/":
        return page("/moved", "/missing", "/private", *(f"/{n}" for n in range(1, LAST_PAGE + 1)), title="Home")
    if request.path == "/moved":
        return redirect("/1")
    if request.path[1:].isdigit():
        return Reply(f"<meta charset=utf-8><title>Café {request.path[1:]}</title><p>Open daily")
    return NOT_FOUND


class _FixedWeb(Web):
    def bind(self, host: str) -> socket.socket:
        """Another run of these tests may have the address for a moment."""

        def listener() -> socket.socket | None:
            with contextlib.suppress(OSError):
                return socket.create_server((host, PORT))
            return None

        return cast(socket.socket, until(listener, 120))


@contextlib.contextmanager
def website(site: Site = answer) -> Iterator[Web]:
    web = _FixedWeb(site)
    web.hosts = list(HOSTS.values())
    with web:
        yield web


@contextlib.contextmanager
def database_alone(user: LocalUser) -> Iterator[str]:
    """While `pgcrawl sql` waits for its input, it keeps the local stack's Postgres running, and no worker."""
    with subprocess.Popen([user.programs / "pgcrawl", "sql"], stdin=subprocess.PIPE, env=user.environment):
        until(user.stack_processes)
        user.pgcrawl("migrate")  # returns once the stack is ready
        yield Settings(data_dir=user.data, database_url=None).database


def public_rows(database: str) -> dict[str, list[dict[str, Any]]]:
    names = "SELECT table_name FROM information_schema.tables WHERE table_schema = 'public' ORDER BY 1"
    in_utc = f"{database}&options=-cTimeZone%3DUTC"
    return {
        name: [row for (row,) in sql(in_utc, f"SELECT to_jsonb(t) FROM {name} t ORDER BY 1")]
        for (name,) in sql(database, names)
        if name != "pgcrawl_version"
    }


def exported(user: Processes) -> list[dict[str, Any]]:
    """The finished crawl, with its bodies decoded."""
    fields = "url,status,title,fetched_at,location,error,parent,headers,links,html,markdown"
    return list(map(json.loads, user.pgcrawl("export", "finished", "--fields", fields).stdout.splitlines()))


def series(server: str) -> list[str]:
    """Each metric with each of its labels. Some are there only while beat and a worker run."""
    samples = re.findall(r"^(\w+)(\{.*\})? ", urlopen(f"{server}/metrics").read().decode(), re.MULTILINE)
    return sorted(
        {f"{name} {label}".strip() for name, labels in samples for label in ["", *re.findall(r'(\w+)="', labels)]}
    )


def surface(cluster: Cluster) -> Any:
    """That of the pgcrawl in `cluster.programs`. It needs a migrated database, and no worker."""
    script = cluster.spawn(cluster.programs / "python", "-P", HERE / "surface.py", cluster.start_server().url)
    assert script.wait(60) == 0, script.log.read_text()
    return json.loads(script.log.read_text())
