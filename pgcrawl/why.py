"""What became of a URL, in words."""

import textwrap
from collections.abc import Iterator
from typing import Any, NamedTuple

from models.database import AnyRow, Connection
from models.errors import UsageError
from models.options import CrawlOptions
from models.queries.reporting import report
from models.queries.scheduling import crawl_settings
from models.reasons import EXPLANATIONS
from tasks.policy.identity import digest_of
from tasks.policy.rendering import keeps_routes
from tasks.policy.seeds import read_seed
from tasks.policy.urls import Url


class Story(NamedTuple):
    headline: str
    facts: list[str]
    fetches: list[dict[str, Any]]
    crawl: str
    url: str
    state: str
    parent: str | None


def stories(connection: Connection, url: str, crawl: str | None = None) -> list[Story]:
    """One for each crawl that knows the URL, in any spelling, and for each time that a spider repeated it."""
    states = {own.name: own.state for own in report.list_crawls(connection, crawl)}
    if seed := read_seed(url):
        options = crawl_settings.crawl_options(connection, set(states))
        rows = _rows(connection, url, seed.url, options)
        if seed.is_bare and (plain := read_seed(seed.url.href.replace("https:", "http:", 1))):
            rows += _rows(connection, plain.url.href, plain.url, options)
    elif not (rows := list(report.url_rows(connection, "", {}, [url]))):
        raise UsageError(f"{url!r} is not an http or https URL: write it like https://example.com/")
    return [
        Story(
            _headline(row),
            list(_facts(row, states.get(row.crawl))),
            row.fetches,
            row.crawl,
            row.url,
            row.state,
            row.parent,
        )
        for row in rows
        if crawl in (None, row.crawl)
    ]


def _rows(connection: Connection, spelling: str, url: Url, options: dict[str, CrawlOptions]) -> list[AnyRow]:
    digests = {crawl: digest_of(url, own.ignore_params) for crawl, own in options.items()}
    rows = list(report.url_rows(connection, url.domain, digests, [spelling, url.href]))
    if url.route:  # to a crawl without a browser, it is the page itself
        page, others = url.without_route, options.keys() - {row.crawl for row in rows}
        plain = {crawl: options[crawl] for crawl in others if not keeps_routes(options[crawl])}
        digests = {crawl: digest_of(page, own.ignore_params) for crawl, own in plain.items()}
        found = report.url_rows(connection, page.domain, digests, [page.href]) if plain else []
        rows += [row for row in found if row.crawl in plain]
    return rows


def in_no_crawl(url: str) -> str:
    href = seed.url.href if (seed := read_seed(url)) else url
    return f"{href} is in no crawl: it is not a seed, and no fetched page links to it"


def _headline(row: Any) -> str:
    return f"{'' if row.method == 'GET' else row.method + ' '}{row.url} in {row.crawl}: {row.state}"


def _facts(row: Any, crawl_state: str | None) -> Iterator[str]:
    if row.reason:
        meaning = f": {EXPLANATIONS[row.reason]}" if row.reason in EXPLANATIONS else ""
        is_long = "\n" in (row.detail or "")
        detail = f"\n{textwrap.indent(row.detail, '    ')}" if is_long else f" ({row.detail})" if row.detail else ""
        yield f"{row.reason}{meaning}{detail}"
    elif row.detail:
        yield row.detail
    if row.state == "pending" and row.reason != "deferred":
        yield _waiting_for(row, crawl_state)
    elif row.state == "leased":
        yield f"held by {row.worker or 'a turn that is about to start'}"
    yield f"found on {row.parent}, at depth {row.depth}" if row.parent else "a seed"
    if row.callback:
        yield f"for the callback {row.callback}"
    if row.repeat:
        yield "a request of its own, whether or not the spider asked for this URL before"
    if row.change:
        yield f"{row.change} in run {row.changed_run}"
    if row.duplicate_of:
        yield f"a duplicate of {row.duplicate_of}"
    if row.revisit_at:
        yield f"to be visited again at {row.revisit_at:%Y-%m-%d %H:%M:%S %Z}"
    if row.crashes:
        yield f"{row.crashes:,} worker{'' if row.crashes == 1 else 's'} died or froze while holding it"


def _waiting_for(row: Any, crawl_state: str | None) -> str:
    if not row.domain:
        return "beat has yet to admit it"
    if crawl_state in ("paused", "interrupted", "cancelled"):
        return f"the crawl is {crawl_state}"
    if row.domain_paused:
        return f"the domain {row.domain} is paused"
    if row.full_address and not row.due_at:
        return f"its domain shares the address {row.full_address} with others, and waits for that address's limits"
    return f"due at {row.due_at:%Y-%m-%d %H:%M:%S %Z}" if row.due_at else "it waits for its domain's next turn"
