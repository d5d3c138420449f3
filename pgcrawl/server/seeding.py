"""Seeds that come through the web API. A seed is trusted in ways that whoever holds the key must not be."""

from models.database import Connection
from models.errors import UsageError
from models.options import CrawlOptions
from models.queries.frontier import admission
from models.queries.reporting import report
from models.queries.scheduling import crawl_settings, roots
from pgcrawl.option_checks import check_name
from tasks.fetch.guard import Guard
from tasks.policy.requests import crawl_headers
from tasks.policy.scope import root_of
from tasks.policy.seeds import read_seed
from tasks.policy.urls import literal_address


def add_seeds(connection: Connection, crawl: str, texts: list[str], allow_networks: tuple[str, ...]) -> int:
    """All or none. A crawl that does not exist is made with the defaults."""
    check_name(crawl, "a crawl's name")
    texts = list(dict.fromkeys(filter(None, map(str.strip, texts))))
    if not texts:
        raise UsageError("give at least one URL")
    if any(found.state == "cancelled" for found in report.list_crawls(connection, crawl)):
        raise UsageError(f"{crawl} is cancelled: resume it first")
    options = crawl_settings.crawl_options(connection, {crawl}).get(crawl, CrawlOptions())
    guard, has_secrets = Guard((*allow_networks, *options.allow_networks)), crawl_headers(options.headers).private
    for text in texts:
        if (seed := read_seed(text)) is None:
            raise UsageError(f"{text!r} is not an http or https URL: write it like https://example.com/")
        address = literal_address("127.0.0.1" if seed.url.domain == "localhost" else seed.url.domain)
        if address and not guard.allows(str(address)):
            raise UsageError(f"{seed.url.domain} is not public: start the server or the crawl with --allow-network")
        if has_secrets and not roots.is_trusted(connection, crawl, root_of(seed.url, options.scope, trusted=True)):
            raise UsageError(f"{crawl} would send its secret headers to {seed.url.origin}: add this seed by SQL")
    admission.insert_seeds(connection, crawl, texts)
    return len(texts)
