import contextlib
import socket

from models.database import Database
from models.queries.scheduling import browsers
from tasks.render.roster import local_node
from tests.support.sites import app


def test_a_scrape_quietly_replaces_the_local_browser_of_a_command_that_has_ended(cluster, serve, chromium):
    with socket.socket() as closed, contextlib.closing(Database(cluster.database)) as database:
        closed.bind(("127.0.0.1", 0))
        left = local_node()._replace(endpoint=f"ws://127.0.0.1:{closed.getsockname()[1]}/")
        with database.transaction() as connection:
            browsers.register(connection, left, seconds=600)
        flags, settings = ["--render", "always", "--timeout", 120], {"PGCRAWL_CHROMIUM": str(chromium)}
        done = cluster.pgcrawl("scrape", serve(app(1)).url(), *flags, environment=settings)
    assert ("Page 0" in done.stdout, done.stderr) == (True, "")
