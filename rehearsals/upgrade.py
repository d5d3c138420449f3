"""The schema is migrated under the workers of the release before it, and new workers replace them."""

import subprocess
import time
from pathlib import Path

from models.schema import REVISION
from rehearsals.crawl import Crawl
from rehearsals.report import Failure, Report, wait_for
from rehearsals.server import database_url
from rehearsals.stage import Stage

_CHECKOUT = Path(__file__).parents[1]
_REVISION = "SELECT version_num::int FROM pgcrawl_version"
_FETCHES_BY = "SELECT count(*) FROM engine.fetches WHERE worker LIKE %s"


def _git(*arguments: str) -> bytes:
    return subprocess.run(["git", *arguments], cwd=_CHECKOUT, capture_output=True).stdout


def _unpack_previous(folder: Path) -> None:
    """The code as it was before the newest migration was added."""
    added = _git("log", "-1", "--diff-filter=A", "--format=%H", "--", f"migrations/versions/{REVISION:04}_*").decode()
    if not added or not (archive := _git("archive", f"{added.strip()}^")):
        raise Failure("the previous release is not in this clone's history")
    folder.mkdir()
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)


def rehearse(stage: Stage, report: Report) -> None:
    _unpack_previous(previous := stage.folder / "previous")
    server = stage.server("server")
    server.create()
    stage.environment["PYTHONPATH"] = str(previous)
    stage.start_cluster(database_url(server))
    report.check("the previous release made its own schema", server.value(_REVISION) == REVISION - 1)
    crawl = Crawl(stage)
    crawl.progress(80)

    del stage.environment["PYTHONPATH"]
    began = time.monotonic()
    stage.pgcrawl("migrate")
    report.figure("The migration, with the command's start", f"{time.monotonic() - began:.1f} s")
    report.check("the schema is the new one", server.value(_REVISION) == REVISION)
    crawl.progress(160)

    def replace_workers(name: str, claim: str) -> None:
        leaving, stage.crawlers[1:] = stage.crawlers[1:], []
        stage.start_worker(name)
        for worker in leaving:
            worker.terminate()
        wait_for(f"pages from the {name} worker", lambda: server.value(_FETCHES_BY, f"{name}@%") >= 80)
        report.check(claim, all(worker.wait() == 0 for worker in leaving))

    replace_workers("new", "a new worker took over, under the old beat")
    stage.environment["PYTHONPATH"] = str(previous)
    replace_workers("rolled-back", "the previous release took over again, on the new schema")
    del stage.environment["PYTHONPATH"]
    crawl.finish(server, report)
