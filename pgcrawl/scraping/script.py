"""Scraping from a script or the command line."""

import atexit
import contextlib
import os
from collections.abc import Iterable
from typing import Any

from models.errors import UsageError
from models.options import CrawlOptions
from models.per_process import per_process
from pgcrawl.option_checks import check_selectors, given_options
from pgcrawl.scraping.page import Page
from pgcrawl.scraping.parsing import start_parsers
from pgcrawl.seeds.cells import parse_seed
from pgcrawl.session import open_session
from tasks.extract.content import Choice
from tasks.fetch.allowance import ByteBudget, Hold
from tasks.policy.rendering import render_options
from tasks.system.subprocesses import ProcessPool

OPTIONS = (
    *("render", "wait_for", "scroll", "screenshot", "actions", "load_media", "timeout", "max_bytes", "allow_network"),
    *("user_agent", "header", "auth", "proxy", "ignore_robots", "rate_limit", "delay", "concurrency"),
)
_PARSER_BYTES = 2 * 10**9
memory = ByteBudget(128 * 10**6)


@per_process
def open_parsers() -> ProcessPool:
    """Until the process ends, so that a loop of scrapes starts the local stack once."""
    with contextlib.ExitStack() as cleanup:
        parsers = cleanup.enter_context(contextlib.closing(start_parsers(_PARSER_BYTES)))
        cleanup.enter_context(open_session()).database.close()
        owner, close = os.getpid(), cleanup.pop_all().close
        atexit.register(lambda: os.getpid() == owner and close())
    return parsers


def scrape(
    url: str,
    *,
    whole_page: bool = False,
    select: Iterable[str] | str | None = None,
    remove: Iterable[str] | str | None = None,
    **options: Any,
) -> Page:
    """Fetches one page, under robots.txt and its domain's limits, without storing it. Raises ScrapeError.

    The keywords are the flags of `pgcrawl scrape`, with underscores. `actions` is a list of dicts, or of lines.
    """
    for name in options.keys() - OPTIONS:
        raise UsageError(f"a scrape has no option {name!r}: choose from {', '.join(sorted(OPTIONS))}")
    seed, given = parse_seed(str(url)), {"render": "auto"} | given_options(options)
    if seed.authorization:
        given["headers"] = (*given.get("headers", ()), f"Authorization: {seed.authorization}")
    chosen = CrawlOptions(**given)  # type: ignore[arg-type]
    choice = Choice(not whole_page, check_selectors("--select", select), check_selectors("--remove", remove))
    parsers = open_parsers()
    from pgcrawl.scraping import scraper

    hold = Hold(memory)
    try:
        return scraper.Scrape(
            scraper.Order(seed, chosen, render_options(chosen), choice, trusted=True, guesses_language=True),
            parsers,
            hold,
        ).run()
    finally:
        hold.release()
