"""Beat's steps, for a test to take one at a time."""

import contextlib

from models.database import DATABASE_ERRORS, Database
from models.queries.scheduling import backlogs, fleet
from tasks.beat import admit, finish
from tasks.beat.dispatch import Dispatcher
from tests.support.postgres import sql


class Beat:
    def __init__(self, url):
        self.url, self.database = url, Database(url)

    def step(self, function, *arguments):
        with self.database.short_transaction() as connection:
            return function(connection, *arguments)

    def seed(self, *urls, crawl="default"):
        sql(self.url, "INSERT INTO frontier (crawl, url) SELECT %s, unnest(%s::text[])", crawl, list(urls))
        self.step(admit.admit_seeds)

    def dispatch(self):
        self.step(fleet.announce, fleet.Presence("worker", None, 8, 8, None))
        self.step(backlogs.fold_wakeups)
        Dispatcher(self.database, (messages := []).extend).dispatch()
        return sorted(message.domain for message in messages)

    def review(self, after=""):
        def surviving(_, function):
            with contextlib.suppress(*DATABASE_ERRORS):
                return self.step(function)

        return finish.review_crawls(surviving, after)

    def states(self):
        return dict(sql(self.url, "SELECT url, coalesce(reason, state) FROM frontier WHERE admitted"))

    def crawls(self):
        return dict(sql(self.url, "SELECT name, state FROM crawls WHERE name <> 'default'"))
