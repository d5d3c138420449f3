"""Has a release write its fixtures into releases/VERSION. Give it a checkout of the release, with its own .venv:

.venv/bin/python -m tests.compatibility.make_fixtures ../pgcrawl-0.2.0
"""

import contextlib
import gzip
import json
import re
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import psutil

from models.settings import Settings
from pgcrawl.stack import servers
from tests.compatibility import scenario
from tests.compatibility.scenario import HERE, HOSTS, home
from tests.support.cluster import Cluster
from tests.support.local import LocalUser
from tests.support.processes import kill, open_folder
from tests.support.waiting import until
from tests.support.web import Reply, Request

ANSWERED = 3  # numbered pages, after which an unfinished crawl gets no more answers
BY_SQL = f"""INSERT INTO frontier (crawl, url) VALUES ('unfinished', '{home("unfinished")}0');
             INSERT INTO domains (name, concurrency) VALUES ('{HOSTS["unfinished"]}', 3)"""


def save(file: Path, content: object) -> None:
    file.write_text(json.dumps(content, indent=1, sort_keys=True) + "\n")


def crawl_and_crash(user: LocalUser) -> list[str]:
    """Returns the metrics that the stack had while it ran."""
    shutil.copy(HERE / "spider.py", user.folder)
    spider = ["--spider", "spider.py", "-a", f"home={home('spider')}"]
    never, asked, slow_hosts = threading.Event(), dict.fromkeys(HOSTS.values(), 0), {HOSTS["spider"]}

    def stalling(request: Request) -> Reply:
        reply = scenario.answer(request)
        if request.host in slow_hosts:
            reply.delay = 2
        elif request.host != HOSTS["finished"] and request.path[1:].isdigit():
            asked[request.host] += 1
            reply.until = never if asked[request.host] > ANSWERED else None
        return reply

    with scenario.website(stalling) as web:
        user.pgcrawl("up")
        for name, flags in {"finished": [], "unfinished": ["--detach"], "spider": ["--detach", *spider]}.items():
            user.pgcrawl("crawl", home(name), "--name", name, "--rate-limit", 0, "--timeout", 120, *flags)
        # A login is stored when its turn ends, and a pause ends the turn.
        until(lambda: (HOSTS["spider"], "/") in [(request.host, request.path) for request in web.pages])
        user.pgcrawl("pause", "spider")
        until(lambda: user.sql("SELECT crawl FROM engine.backlogs WHERE session IS NOT NULL"))
        slow_hosts.clear()
        user.pgcrawl("resume", "spider")
        # With -c, the pickle names no file.
        script = user.spawn(user.programs / "python", "-c", (HERE / "spider.py").read_text(), home("pickled"))
        stalled = """SELECT crawl FROM frontier WHERE url ~ '/[0-9]+$' GROUP BY 1
                     HAVING count(*) FILTER (WHERE state = 'done') >= %s AND bool_or(state = 'leased')"""
        until(lambda: len(user.sql(stalled, ANSWERED)) == len(HOSTS) - 1)
        server = user.start_pgcrawl("serve", "--port", 0)
        address = until(lambda: re.search(r"Serving (\S+)/v2", server.log.read_text()))[1]
        until(lambda: "pgcrawl_broker_up" in scenario.series(address))
        metrics = scenario.series(address)
        stack = user.stack_processes()
        for step in (psutil.Process.suspend, psutil.Process.kill):  # so that none hands its leases back
            for process in stack:
                with contextlib.suppress(psutil.NoSuchProcess):
                    step(process)
        kill(script)
        kill(server)
        until(lambda: not user.stack_processes())
    return metrics


def copy_spiders(user: LocalUser, target: Path) -> None:
    """Paths into the user's folder get a placeholder, and those of this machine's Python are left out."""
    shutil.copy(user.folder / "spider.py", target)
    for file in Path(shutil.copytree(user.data / "spiders", target / "spiders")).glob("*.json"):
        text = file.read_text().replace(str(user.folder), "$FOLDER")
        file.write_text(re.sub(r', "/[^"]*"', "", text))


def main(checkout: Path) -> None:
    with open_folder() as folder, contextlib.closing(LocalUser(folder)) as user:
        user.programs = checkout.resolve() / ".venv" / "bin"
        target = HERE / "releases" / user.pgcrawl("--version").stdout.split()[1]
        target.mkdir(parents=True)  # a release's fixtures are never made again
        metrics = crawl_and_crash(user)
        copy_spiders(user, target)
        settings = Settings(data_dir=user.data, database_url=None)
        with scenario.database_alone(user) as database:
            user.pgcrawl("sql", "-c", BY_SQL)
            user.pgcrawl("backup", target / "backup.dump")
            pg_dump = servers.client_program(settings, "pg_dump", servers.data_major(settings) or 0)
            script = subprocess.check_output([pg_dump, database])
            (target / "database.sql.gz").write_bytes(gzip.compress(script))
            python = subprocess.check_output([user.programs / "python", "-V"], text=True).split()[1]
            stored = {"rows": scenario.public_rows(database), "export": scenario.exported(user)}
            save(target / "stored.json", stored | {"python": python, "metrics": metrics})
            user.sql("CREATE DATABASE unused")
            unused = database.replace("/postgres?", "/unused?")
            with open_folder() as other, contextlib.closing(Cluster(other, unused)) as cluster:
                cluster.programs = user.programs
                cluster.pgcrawl("migrate")
                save(target / "surface.json", scenario.surface(cluster))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
