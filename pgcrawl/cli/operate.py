"""`up`, `down`, `migrate`, `worker` and `maintain`."""

import contextlib
import os
import re
import signal
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import Annotated

from typer import Option

from models.errors import UsageError
from pgcrawl.atomic import work_folder
from pgcrawl.cli.progress import phase
from pgcrawl.cli.terminal import count, say
from pgcrawl.session import open_session
from pgcrawl.stack.protocol import Request


def _require_local() -> None:
    from models.settings import get_settings

    if not get_settings().is_local:
        raise UsageError("PGCRAWL_DATABASE_URL is set, so there is no local stack: unset it, or use `pgcrawl worker`")


def up() -> None:
    """Start the local stack, and keep it running until `down`."""
    from models.settings import get_settings

    _require_local()
    settings = get_settings()
    with open_session(Request.KEEP):
        say(f"The local stack is up in {settings.data_dir}. Stop it with `pgcrawl down`.")
    print(f"database: {settings.database}\nbroker:   {settings.broker}")


def down() -> None:
    """Stop the local stack. Its data stays."""
    from models.settings import get_settings
    from pgcrawl.stack.client import LocalStack

    _require_local()
    stack = LocalStack(get_settings())
    was_running = stack.connect()
    stack.leave(Request.DOWN)
    say("The local stack is down." if was_running else "The local stack is not running.")


def migrate() -> None:
    """Create or upgrade the database's schema."""
    from models import schema
    from models.settings import get_settings

    if get_settings().is_local:
        with open_session():
            say(f"The schema is at version {schema.REVISION}. The local stack migrates whenever it starts.")
    else:
        later = "" if (is_new := schema.migrate()) else " or later"
        say(f"The schema is {'now' if is_new else 'already'} at version {schema.REVISION}{later}.")


def worker(
    processes: Annotated[
        int | None, Option(metavar="N", min=1, max=1024, help="How many workers to run. Default: one for each core.")
    ] = None,
    autoscale: Annotated[
        str | None,
        Option(metavar="MAX,MIN", help="Bounds on the domains that each worker serves at once. Default: 256,8."),
    ] = None,
    queues: Annotated[str | None, Option("--queues", "-Q", metavar="A,B", help="Serve only these queues.")] = None,
    spider: Annotated[list[str] | None, Option(metavar="FILE", help="A file, folder or module of spiders.")] = None,
) -> None:
    """Run a Celery worker on each core, and restart any that dies or freezes."""
    from models.settings import get_settings
    from pgcrawl.stack import celery_processes
    from pgcrawl.stack.children import stop_all
    from tasks.spider.catalogue import Catalogue
    from tasks.system.meter import usable_cores
    from tasks.system.service import touch_heartbeat
    from tasks.telemetry.outputs import check_telemetry

    if spider:
        os.environ["PGCRAWL_SPIDERS"] = ",".join([*get_settings().spider_locations, *spider])
        get_settings.cache_clear()
    autoscale = autoscale or celery_processes.DEFAULT_AUTOSCALE
    bounds = re.fullmatch(r"([0-9]{1,6}),([0-9]{1,6})", autoscale)
    if not bounds or int(bounds[1]) < max(1, int(bounds[2])):
        raise UsageError(f"--autoscale {autoscale!r} is wrong: write it like 256,8, with the larger number first")
    _ = get_settings().broker  # a missing one is reported here, and not by every worker
    Catalogue(get_settings())  # and so is a spider that cannot be loaded
    check_telemetry(get_settings())
    flags = [f"--autoscale={autoscale}", *([f"--queues={queues}"] if queues else [])]
    with open_session(Request.CRAWLERS) as session, work_folder(Path(tempfile.gettempdir())) as heartbeats:
        celery_processes.preload()
        children = celery_processes.workers(processes or usable_cores(), flags, heartbeats, None)
        try:
            with contextlib.suppress(KeyboardInterrupt):
                for child in children:
                    child.start()
                say(f"Running {count(len(children), 'worker')}. Stop with Ctrl-C.")
                while True:
                    time.sleep(0.25)
                    touch_heartbeat()
                    if session.stack:
                        session.stack.check()
                    for child in children:
                        child.supervise()
        finally:
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
            stop_all(children, celery_processes.STOP_SECONDS)


def maintain(once: Annotated[bool, Option("--once", help="Catch up, and then exit.")] = False) -> None:
    """Index pages for search, delete old fetches and move old bodies. It gives way to fetching."""
    with open_session() as session:
        from models.settings import get_settings
        from tasks.maintain.indexer import catch_up
        from tasks.maintain.loop import Maintainer
        from tasks.maintain.sweep import sweep

        if not once:
            say("Maintaining. Stop with Ctrl-C.")
            with contextlib.suppress(KeyboardInterrupt):
                Maintainer().run(session.stack.check if session.stack else lambda: None)
            return
        with phase("Indexing") as advance:
            for share in catch_up(session.database, None):
                advance(share)
        done: Counter[str] = Counter()
        for _ in sweep(get_settings(), done):
            pass
    say("; ".join(["The index is up to date", *(f"{what}: {number:,}" for what, number in done.items())]))
