"""`crawl` and `demo`."""

import contextlib
import dataclasses
from typing import Annotated

from typer import Argument, Option

from models.errors import UsageError
from models.options import CrawlOptions
from pgcrawl.cli import flags
from pgcrawl.cli.session import open_session
from pgcrawl.cli.terminal import say
from pgcrawl.export.destination import Destination
from pgcrawl.seeds import Seeds, parse_seed
from pgcrawl.stack.protocol import Request

DEMO_CRAWL = "pgcrawl-demo"
_INT = 2**31 - 1
_BIGINT = 2**63 - 1


def _number(least: int, most: int, meaning: str) -> object:
    return Option(metavar="N", min=least, max=most, help=meaning)


def _destination(output: str | None, format_name: str | None, fields: str | None) -> Destination | None:
    if output is None and (format_name or fields):
        raise UsageError("--format and --fields describe the output: add -o FILE")
    return None if output is None else Destination(output, format_name, fields)


def crawl(
    urls: Annotated[list[str] | None, Argument(metavar="[URL]...", help="Where to start.")] = None,
    seeds: Annotated[list[str] | None, Option(metavar="FILE", help="A file with a URL on each line, or -.")] = None,
    name: Annotated[str | None, Option(help="Default: derived from the seeds and the scope.")] = None,
    detach: Annotated[bool, Option("--detach", help="Return at once, and leave the crawl running.")] = False,
    strict: Annotated[bool, Option("--strict", help="Exit with 3 if any URL failed.")] = False,
    scope: Annotated[str | None, Option(help="prefix, host, subdomains or any. Default: host.")] = None,
    include: Annotated[list[str] | None, Option(metavar="GLOB", help="Follow only links that match.")] = None,
    exclude: Annotated[list[str] | None, Option(metavar="GLOB", help="Follow no link that matches.")] = None,
    max_depth: Annotated[int | None, _number(0, _INT, "Links to follow from a seed.")] = None,
    max_pages: Annotated[int | None, _number(1, _BIGINT, "Pages in all.")] = None,
    max_pages_per_domain: Annotated[int | None, _number(1, _BIGINT, "Pages from each domain.")] = None,
    max_seconds_per_domain: Annotated[float | None, Option(metavar="S", help="Time spent on each domain.")] = None,
    rate_limit: Annotated[str | None, Option(metavar="R", help="Per domain; 0 is no limit. Default: 5/s.")] = None,
    delay: Annotated[float | None, Option(metavar="S", help="Between the starts of two requests to a domain.")] = None,
    concurrency: Annotated[int | None, _number(1, 256, "Requests at once per domain. Default: 2.")] = None,
    total_rate_limit: Annotated[str | None, Option(metavar="R", help="For all domains together.")] = None,
    total_concurrency: Annotated[int | None, _number(1, _INT, "Requests at once for all domains together.")] = None,
    retries: Annotated[int | None, _number(0, 100, "Further attempts after a failure. Default: 3.")] = None,
    timeout: Annotated[float | None, Option(metavar="S", help="For a whole response. Default: 30.")] = None,
    max_bytes: Annotated[int | None, _number(1, 500_000_000, "The largest body. Default: 20000000.")] = None,
    allow_network: Annotated[list[str] | None, Option(metavar="CIDR", help="A private network to allow.")] = None,
    user_agent: Annotated[str | None, Option(metavar="UA", help="Default: pgcrawl/VERSION.")] = None,
    output: flags.Output = None,
    format_name: flags.Format = None,
    fields: flags.Fields = None,
) -> int:
    """Crawl from the seeds. Run it again to resume, or to start the next run."""
    given = flags.given_options(
        delay,
        scope=scope,
        include=include,
        exclude=exclude,
        max_depth=max_depth,
        max_pages=max_pages,
        max_pages_per_domain=max_pages_per_domain,
        max_seconds_per_domain=max_seconds_per_domain,
        rate_limit=rate_limit,
        concurrency=concurrency,
        total_rate_limit=total_rate_limit,
        total_concurrency=total_concurrency,
        retries=retries,
        timeout=timeout,
        max_bytes=max_bytes,
        allow_networks=allow_network,
        user_agent=user_agent,
    )
    flags.check_name(name)
    if detach and (output is not None or strict):
        raise UsageError("--detach returns before there are results: drop -o and --strict, and use `pgcrawl export`")
    destination = _destination(output, format_name, fields)
    with contextlib.closing(Seeds()) as start_urls:
        for url in urls or ():
            start_urls.add(parse_seed(url))
        for file in seeds or ():
            start_urls.add_file(file, say)
        if not start_urls.count and name is None:
            raise UsageError("nothing to crawl: give a URL, --seeds FILE, or the --name of a crawl to resume")
        name = name or start_urls.crawl_name(scope or "host")
        with open_session(Request.CRAWLERS) as session:
            from models.queries import crawls
            from pgcrawl.cli import foreground

            with session.database.transaction() as connection:
                base = CrawlOptions() if start_urls.count else crawls.stored_options(connection, name)
            if base is None:
                raise UsageError(f"there is no crawl named {name!r} to resume: give a URL or --seeds FILE")
            options = dataclasses.replace(base, **given)
            if detach:
                return foreground.detach(session, name, options, start_urls)
            return foreground.run(session, name, options, start_urls, destination, strict=strict)


def demo(output: flags.Output = None, format_name: flags.Format = None, fields: flags.Fields = None) -> int:
    """Serve a small site on this machine and crawl it. It needs no internet."""
    from models.settings import get_settings
    from pgcrawl.demo import demo_site

    destination = _destination(output, format_name, fields)
    if not get_settings().is_local:
        raise UsageError("the demo site is out of reach of other machines' workers: unset PGCRAWL_DATABASE_URL")
    with demo_site() as home, open_session(Request.CRAWLERS) as session:
        from models.queries import crawls
        from pgcrawl.cli import foreground

        with session.database.transaction() as connection:
            crawls.delete(connection, DEMO_CRAWL)  # the last demo's site was on another port
        say(f"Serving the demo site at {home}")
        status = foreground.run(session, DEMO_CRAWL, CrawlOptions(rate_limit="10/s"), [home], destination, strict=True)
    say(f"Now try:\n  pgcrawl why {home}mission-control/\n  pgcrawl sql -c 'SELECT status, title, url FROM pages'")
    return status
