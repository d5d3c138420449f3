"""Errors that a person can act on. The command line prints each as one line."""


class PgcrawlError(Exception):
    """Something around the crawl is wrong: the database, the stack, a file."""

    exit_status = 1


class UsageError(PgcrawlError):
    """A URL, flag or setting is wrong."""

    exit_status = 2
