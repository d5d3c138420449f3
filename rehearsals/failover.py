"""The primary dies while its replica lags, and the replica takes over."""

import os
import signal
import time

from rehearsals.crawl import Crawl
from rehearsals.report import Report, wait_for
from rehearsals.server import database_url
from rehearsals.stage import Stage

_SENDER = "SELECT pid FROM pg_stat_replication WHERE state = 'streaming'"


def rehearse(stage: Stage, report: Report) -> None:
    primary = stage.server("primary")
    replica = stage.server("replica", PRIMARY=primary.home)
    primary.create()
    replica.follow("Make a replica")
    wait_for("the replica to stream", lambda: primary.value(_SENDER))
    stage.start_cluster(database_url(primary, replica))
    crawl = Crawl(stage)
    crawl.progress(240)

    os.kill(primary.value(_SENDER), signal.SIGSTOP)
    cut_at = time.monotonic()
    crawl.progress(80)
    stored = crawl.stored(primary)
    primary.kill()
    began = time.monotonic()
    lost = stored - crawl.stored(replica)

    replica.follow("Promote it")
    crawl.time_recovery(replica, report, began)
    report.figure("Lost", f"{began - cut_at:.1f} s of commits, with {lost} pages")
    report.check("the replica lacked pages that the primary had stored", lost > 0)
    crawl.finish(replica, report)
