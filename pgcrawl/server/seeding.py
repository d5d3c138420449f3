"""Seeds that come through the web API. A seed is trusted in ways that whoever holds the key must not be."""

import dataclasses
from collections.abc import Callable

from models.database import Connection
from models.errors import UsageError
from models.options import CrawlOptions
from models.queries.admin import crawls
from models.queries.frontier import admission
from models.queries.reporting import report
from models.queries.scheduling import browsers, roots
from models.settings import get_settings
from pgcrawl.option_checks import check_name
from pgcrawl.server.policy import Policy
from tasks.fetch.guard import Guard
from tasks.policy.requests import crawl_headers
from tasks.policy.scope import root_of
from tasks.policy.seeds import Seed, read_seed
from tasks.policy.urls import Url, literal_address
from tasks.render.machine import why_no_local_browser


def start_crawl(connection: Connection, crawl: str, texts: list[str], options: CrawlOptions) -> int:
    """Returns the number of seeds. The options come from `Policy.options`."""
    check_name(crawl, "a crawl's name")
    if options.render != "never" and get_settings().is_local and (problem := _why_no_browser(connection)):
        if options.render == "always":
            raise UsageError(problem)
        options = dataclasses.replace(options, render="never")
    if not crawls.create(connection, crawl, options):
        raise UsageError(f"there is already a crawl named {crawl!r}")
    return _insert(connection, crawl, texts, Guard(options.allow_networks), lambda _: True)


def _why_no_browser(connection: Connection) -> str | None:
    return None if browsers.alive(connection) else why_no_local_browser()


def add_seeds(
    connection: Connection, crawl: str, texts: list[str], policy: Policy, *, knows_headers: bool = False
) -> int:
    """A crawl that does not exist is started with the server's options. Who `knows_headers` may send them anywhere."""
    check_name(crawl, "a crawl's name")
    if (options := crawls.stored_options(connection, crawl)) is None:
        return start_crawl(connection, crawl, texts, policy.defaults)
    if any(found.state == "cancelled" for found in report.list_crawls(connection, crawl)):
        raise UsageError(f"{crawl} is cancelled: resume it first")
    has_secrets = not knows_headers and crawl_headers(options.headers).private

    def may_get_headers(url: Url) -> bool:
        return not has_secrets or roots.is_trusted(connection, crawl, root_of(url, options.scope, trusted=True))

    guard = Guard((*policy.defaults.allow_networks, *options.allow_networks))
    return _insert(connection, crawl, texts, guard, may_get_headers)


def checked_seed(text: str, guard: Guard) -> Seed:
    """A host name is judged only when it is looked up."""
    if (seed := read_seed(text)) is None:
        raise UsageError(f"{text!r} is not an http or https URL: write it like https://example.com/")
    address = literal_address("127.0.0.1" if seed.url.domain == "localhost" else seed.url.domain)
    if address and not guard.allows(str(address)):
        raise UsageError(f"{seed.url.domain} is not public: start the server or the crawl with --allow-network")
    return seed


def _insert(
    connection: Connection, crawl: str, texts: list[str], guard: Guard, may_get_headers: Callable[[Url], bool]
) -> int:
    """All or none."""
    texts = list(dict.fromkeys(filter(None, map(str.strip, texts))))
    if not texts:
        raise UsageError("give at least one URL")
    for text in texts:
        seed = checked_seed(text, guard)
        if not may_get_headers(seed.url):
            raise UsageError(f"{crawl} would send its secret headers to {seed.url.origin}: add this seed by SQL")
    admission.insert_seeds(connection, crawl, texts)
    return len(texts)
