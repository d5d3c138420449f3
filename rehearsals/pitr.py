"""Someone deletes a running crawl, and pgBackRest takes the database back to just before that."""

import shutil
import time

from rehearsals.crawl import NAME, Crawl
from rehearsals.report import Failure, Report
from rehearsals.server import database_url
from rehearsals.stage import Stage


def rehearse(stage: Stage, report: Report) -> None:
    if not shutil.which("pgbackrest"):
        raise Failure("pgbackrest is not installed")
    server = stage.server("server")
    # Its own files stay out of the machine's folders.
    server.variables |= {f"PGBACKREST_{kind}_PATH": server.home for kind in ("LOG", "LOCK", "SPOOL")}
    server.variables |= {"PGBACKREST_PG1_SOCKET_PATH": server.home, "PGBACKREST_PG1_USER": "postgres"}
    server.variables |= {"PGBACKREST_CONFIG": server.home / "pgbackrest.conf", "REPOSITORY": server.home / "repository"}
    server.create()
    server.follow("Archive the log")
    stage.start_cluster(database_url(server))
    crawl = Crawl(stage)
    crawl.progress(80)
    server.follow("Take base backups")
    in_backup = crawl.stored(server)
    crawl.progress(160)

    at_target = crawl.stored(server)
    server.variables["TARGET"] = target = server.value("SELECT now()::text")
    target_at = time.monotonic()
    crawl.progress(20)
    stage.pgcrawl("delete", NAME)
    fetched, last_fetch_at = len(crawl.web.pages), crawl.web.pages[-1].start
    report.check("the mistake left no page", crawl.stored(server) == 0)

    began = time.monotonic()
    server.follow("Go back")
    crawl.time_recovery(server, report, began)
    recovered = crawl.stored(server, before=target)
    report.figure("Lost", f"{last_fetch_at - target_at:.1f} s of crawling, with {fetched - recovered} pages")
    claim = f"{recovered} pages came back: {at_target} were stored by the target, and {in_backup} by the backup's end"
    report.check(claim, in_backup < at_target <= recovered < fetched)
    crawl.finish(server, report)
