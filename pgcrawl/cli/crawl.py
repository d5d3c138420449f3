"""`crawl` and `demo`."""

import contextlib
import dataclasses
from typing import Annotated

from typer import Argument, Option

from models.errors import UsageError
from models.options import CrawlOptions
from pgcrawl.cli import flags
from pgcrawl.cli.progress import phase
from pgcrawl.cli.session import open_session
from pgcrawl.cli.terminal import say
from pgcrawl.cookiefile import read_cookies
from pgcrawl.export.destination import Destination
from pgcrawl.seeds.cells import parse_seed
from pgcrawl.seeds.files import SeedReader
from pgcrawl.seeds.spool import Seeds
from pgcrawl.stack.protocol import Request
from tasks.policy.identity import TRACKING_PARAMETERS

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
    seeds: Annotated[list[str] | None, Option(metavar="FILE", help="Text, CSV, JSON Lines or xlsx; or -.")] = None,
    url_column: Annotated[str | None, Option(metavar="NAME|N", help="Where the seeds are. Default: found.")] = None,
    seeds_encoding: Annotated[str | None, Option(metavar="NAME", help="Like cp1252. Default: found.")] = None,
    name: Annotated[str | None, Option(help="Default: derived from the seeds and the scope.")] = None,
    detach: Annotated[bool, Option("--detach", help="Return at once, and leave the crawl running.")] = False,
    strict: Annotated[bool, Option("--strict", help="Exit with 3 if any URL failed.")] = False,
    scope: Annotated[str | None, Option(help="prefix, host, subdomains or any. Default: host.")] = None,
    include: Annotated[list[str] | None, Option(metavar="GLOB", help="Follow only links that match.")] = None,
    exclude: Annotated[list[str] | None, Option(metavar="GLOB", help="Follow no link that matches.")] = None,
    sitemaps: Annotated[bool, Option("--sitemaps", help="Also read the seeds' sites' sitemaps.")] = False,
    ignore_param: Annotated[list[str] | None, Option(metavar="NAME", help="It does not make a URL distinct.")] = None,
    ignore_tracking: Annotated[bool, Option("--ignore-tracking", help="Ignore tracking and session ones.")] = False,
    allow_traps: Annotated[bool, Option("--allow-traps", help="Fetch what looks like an endless space.")] = False,
    ignore_robots: Annotated[bool, Option("--ignore-robots", help="For a site of your own.")] = False,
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
    header: Annotated[list[str] | None, Option(metavar="'NAME: VALUE'", help="For the seeds' sites.")] = None,
    auth: Annotated[str | None, Option(metavar="USER[:PASSWORD]", help="Basic auth for the seeds' sites.")] = None,
    cookies: Annotated[str | None, Option(metavar="FILE", help="A cookies.txt from a browser.")] = None,
    proxy: Annotated[list[str] | None, Option(metavar="URL", help="http or socks5. Several rotate.")] = None,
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
        headers=flags.header_lines(header or [], auth),
        proxies=flags.proxies(proxy or []),
        sitemaps=sitemaps or None,
        ignore_params=[*(ignore_param or ()), *(TRACKING_PARAMETERS if ignore_tracking else ())],
        ignore_robots=ignore_robots or None,
        allow_traps=allow_traps or None,
    )
    flags.check_name(name)
    if detach and (output is not None or strict):
        raise UsageError("--detach returns before there are results: drop -o and --strict, and use `pgcrawl export`")
    destination = _destination(output, format_name, fields)
    flags.check_encoding(seeds_encoding)
    jar = [] if cookies is None else read_cookies(cookies)
    with contextlib.closing(Seeds()) as start_urls:
        for url in urls or ():
            start_urls.add(parse_seed(url))
        for file in seeds or ():
            with phase(f"Reading {file}") as advance:
                for seed in SeedReader(say, url_column, seeds_encoding, advance).read(file):
                    start_urls.add(seed)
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
            job = foreground.Job(name, dataclasses.replace(base, **given), start_urls, jar)
            return (
                foreground.detach(session, job) if detach else foreground.run(session, job, destination, strict=strict)
            )


def demo(output: flags.Output = None, format_name: flags.Format = None, fields: flags.Fields = None) -> int:
    """Serve a small site on this machine and crawl it. It needs no internet."""
    from models.settings import get_settings
    from pgcrawl.demo import demo_site

    destination = _destination(output, format_name, fields)
    if not get_settings().is_local:
        raise UsageError("the demo site is out of reach of other machines' workers: unset PGCRAWL_DATABASE_URL")
    with demo_site() as home, contextlib.closing(Seeds()) as seeds, open_session(Request.CRAWLERS) as session:
        from models.queries import crawls
        from pgcrawl.cli import foreground

        with session.database.transaction() as connection:
            crawls.delete(connection, DEMO_CRAWL)  # the last demo's site was on another port
        say(f"Serving the demo site at {home}")
        seeds.add(parse_seed(home))
        job = foreground.Job(DEMO_CRAWL, CrawlOptions(rate_limit="10/s"), seeds)
        status = foreground.run(session, job, destination, strict=True)
    say(f"Now try:\n  pgcrawl why {home}mission-control/\n  pgcrawl sql -c 'SELECT status, title, url FROM pages'")
    return status
