"""`crawl` and `demo`."""

import contextlib
import threading
from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Option

from models.errors import UsageError
from pgcrawl.cli import flags
from pgcrawl.cli.output import Output
from pgcrawl.cli.progress import phase
from pgcrawl.cli.terminal import say
from pgcrawl.cookiefile import read_cookies
from pgcrawl.export.selection import Selection
from pgcrawl.job import Job
from pgcrawl.option_checks import FLAGS, given_options
from pgcrawl.seeds.cells import parse_seed
from pgcrawl.seeds.files import SeedReader
from pgcrawl.seeds.spool import Seeds
from pgcrawl.session import open_session
from pgcrawl.stack.protocol import Request

DEMO_CRAWL = "pgcrawl-demo"


def _number(meaning: str) -> object:
    return Option(metavar="N", help=meaning)


def _is_in_scrapy_project() -> bool:
    from tasks.spider.loading import is_in_scrapy_project

    return is_in_scrapy_project(Path.cwd())


def crawl(
    context: Context,
    urls: Annotated[list[str] | None, Argument(metavar="[URL]...", help="Where to start.")] = None,
    seeds: Annotated[
        list[str] | None,
        Option(
            metavar="FILE", help="A file of URLs to start from: text, CSV, JSON Lines or xlsx. - is standard input."
        ),
    ] = None,
    url_column: Annotated[
        str | None, Option(metavar="NAME|N", help="The seed file's column of URLs. Default: detected.")
    ] = None,
    seeds_encoding: Annotated[
        str | None, Option(metavar="NAME", help="The seed file's encoding, like cp1252. Default: detected.")
    ] = None,
    spider: Annotated[
        str | None, Option(metavar="NAME|FILE", help="A Scrapy project's spider, a file or a module.")
    ] = None,
    argument: flags.Arguments = None,
    setting: flags.Settings = None,
    name: Annotated[
        str | None,
        Option(
            "--name",
            metavar="NAME",
            help="The crawl's name. Default: derived from the seeds, the scope and the spider.",
        ),
    ] = None,
    detach: Annotated[bool, Option("--detach", help="Return at once, and leave the crawl running.")] = False,
    strict: Annotated[bool, Option("--strict", help="Exit with 3 if a URL fails, or no item is found.")] = False,
    verbose: Annotated[bool, Option("--verbose", "-v", help="Show what the spider prints or logs.")] = False,
    scope: Annotated[
        str | None,
        Option(
            "--scope", metavar="SCOPE", help="How far links may lead: prefix, host, subdomains or any. Default: host."
        ),
    ] = None,
    include: Annotated[list[str] | None, Option(metavar="GLOB", help="Follow only links that match.")] = None,
    exclude: Annotated[list[str] | None, Option(metavar="GLOB", help="Follow no link that matches.")] = None,
    sitemaps: Annotated[bool, Option("--sitemaps", help="Also read the sitemaps of the seeds' sites.")] = False,
    check_links: Annotated[
        bool,
        Option(
            "--check-links", help="Also request links that lead out of scope, keeping only their status and headers."
        ),
    ] = False,
    assets: Annotated[
        bool,
        Option("--assets", help="Also fetch the images, styles, scripts and fonts that pages need, from any host."),
    ] = False,
    recrawl: Annotated[str | None, Option(metavar="AGE", help="Keep every page fresher than this, like 7d.")] = None,
    ignore_param: Annotated[
        list[str] | None, Option(metavar="NAME", help="Treat URLs that differ only in this parameter as one.")
    ] = None,
    ignore_tracking: Annotated[
        bool, Option("--ignore-tracking", help="Ignore the usual tracking and session parameters.")
    ] = False,
    allow_traps: Annotated[
        bool, Option("--allow-traps", help="Also fetch URLs that look endless, like a calendar's.")
    ] = False,
    follow_unsafe: Annotated[
        bool, Option("--follow-unsafe", help="With a login, also follow links that log out, delete or edit.")
    ] = False,
    obey_nofollow: Annotated[bool, Option("--obey-nofollow", help="Follow no link marked rel=nofollow.")] = False,
    ignore_robots: flags.IgnoreRobots = False,
    max_depth: Annotated[
        int | None, _number("The most links to follow in a row from a seed. Redirects do not count.")
    ] = None,
    max_pages: Annotated[
        int | None, _number("The most pages to store in a run. Redirects and 404s count, and failures do not.")
    ] = None,
    max_pages_per_domain: Annotated[int | None, _number("The most pages to store from each domain in a run.")] = None,
    max_seconds_per_domain: Annotated[
        float | None, Option(metavar="S", help="The most time to spend on each domain in a run, pauses included.")
    ] = None,
    rate_limit: flags.RateLimit = None,
    delay: Annotated[
        float | None,
        Option(metavar="S", help="Seconds between the starts of two requests to a domain, instead of --rate-limit."),
    ] = None,
    concurrency: Annotated[int | None, _number("Requests at once per domain. Default: 2.")] = None,
    total_rate_limit: Annotated[
        str | None, Option(metavar="R", help="The rate of requests to all domains together.")
    ] = None,
    total_concurrency: Annotated[int | None, _number("Requests at once for all domains together.")] = None,
    address_rate_limit: Annotated[
        str | None, Option(metavar="R", help="The rate for all domains on one IP address. Default: 50/s.")
    ] = None,
    address_concurrency: Annotated[int | None, _number("Requests at once per IP address. Default: 16.")] = None,
    retries: Annotated[
        int | None, _number("Further attempts after a network error, 408, 429 or 5xx. Default: 3.")
    ] = None,
    timeout: Annotated[float | None, Option(metavar="S", help="Seconds for a whole response. Default: 30.")] = None,
    max_bytes: Annotated[
        int | None, _number("The largest body, before and after decompression. Default: 20000000.")
    ] = None,
    render: Annotated[
        str | None,
        Option(metavar="WHEN", help="When to run a page's scripts in Chromium: never, auto or always. Default: never."),
    ] = None,
    wait_for: flags.WaitFor = None,
    scroll: flags.Scroll = None,
    screenshot: Annotated[bool, Option("--screenshot", help="Render, and keep a picture of each page.")] = False,
    actions: flags.Actions = None,
    load_media: flags.LoadMedia = False,
    allow_network: flags.AllowNetwork = None,
    user_agent: flags.UserAgent = None,
    header: Annotated[
        list[str] | None,
        Option(metavar="'NAME: VALUE'", help="A request header. One that may be secret goes only to the seeds' sites."),
    ] = None,
    auth: Annotated[str | None, Option(metavar="USER[:PASSWORD]", help="Basic auth for the seeds' sites.")] = None,
    cookies: Annotated[str | None, Option(metavar="FILE", help="A cookies.txt from a browser.")] = None,
    proxy: flags.Proxy = None,
    outputs: Annotated[
        list[str] | None, Option("--output", "-o", metavar="FILE", help="A file, a folder/, or - for standard output.")
    ] = None,
    overwritten: Annotated[
        list[str] | None,
        Option("--overwrite-output", "-O", metavar="FILE", help="The same as -o, as Scrapy spells it."),
    ] = None,
    format_name: flags.Format = None,
    rows: flags.Rows = None,
    fields: flags.Fields = None,
    chunk_size: flags.ChunkSize = None,
    type: flags.Type = None,
    changed: flags.Changed = False,
    distinct: flags.Distinct = False,
    fresh: flags.Fresh = False,
    select: flags.Select = None,
    remove: flags.Remove = None,
    whole_page: flags.WholePage = False,
) -> int:
    """Crawl from the seeds. Run it again to resume, or to start the next run."""
    given = given_options({flag: context.params[flag] for flag in FLAGS} | {"auth": flags.with_password(auth)})
    output, *others = [*(outputs or ()), *(overwritten or ())] or [None]
    if others:
        raise UsageError("give -o once, and write further files with `pgcrawl export`")
    if detach and (output is not None or strict):
        raise UsageError("--detach returns before there are results: drop -o and --strict, and use `pgcrawl export`")
    if detach and verbose:
        raise UsageError("--detach returns before there is a log: drop --verbose, and use `pgcrawl logs --follow`")
    flags.check_encoding(seeds_encoding)
    jar, chosen = [] if cookies is None else read_cookies(cookies), None
    if spider is not None:
        from pgcrawl.spiders import ChosenSpider

        chosen = ChosenSpider.load(spider, flags.spider_arguments(argument), flags.spider_settings(setting))
    elif argument or setting:
        what = "-a gives an argument" if argument else "-s gives a setting"
        raise UsageError(f"{what} to a spider: add --spider FILE")
    elif urls and urls[0].isidentifier() and urls[0] != "localhost" and _is_in_scrapy_project():
        raise UsageError(f"{urls[0]} is not a URL: for the project's spider, write --spider {urls[0]}")
    wanted = Output.optional(output, format_name, Selection.from_flags(context.params), chosen)
    with contextlib.closing(Seeds()) as start_urls:
        for url in urls or ():
            start_urls.add(parse_seed(url))
        for file in seeds or ():
            with phase(f"Reading {file}") as advance:
                for seed in SeedReader(say, url_column, seeds_encoding, advance, start_urls.add_invalid).read(file):
                    start_urls.add(seed)
        job = Job(start_urls, name, given, chosen, jar)
        if wanted and (start_urls.count or chosen):
            wanted.fit(has_spider=chosen is not None)  # refuses before the stack starts
        for note in chosen.notes if chosen else ():
            say(f"pgcrawl: note: {note}")
        if chosen and chosen.has_feeds and detach:
            advice = "run this command without it while the crawl goes on, or use `pgcrawl export` afterwards"
            say(f"pgcrawl: note: FEEDS are not written with --detach: {advice}")
        if chosen and chosen.has_lifecycle and outputs and Path(outputs[0]).is_file():
            say(f"pgcrawl: note: {output} will be replaced when the crawl ends, as with Scrapy's -O")
        with open_session(Request.CRAWLERS) as session:
            from pgcrawl.cli import foreground

            job.inherit_options(session.database)
            if job.options.has_lifecycle and chosen is None:
                say("pgcrawl: note: the project's FEEDS and FEED_EXPORT settings apply only if you give --spider")
            return (
                foreground.detach(session, job)
                if detach
                else foreground.run(session, job, wanted, strict=strict, verbose=verbose)
            )


def demo(
    output: flags.Output = None,
    format_name: flags.Format = None,
    fields: flags.Fields = None,
    serve: Annotated[
        int | None, Option(metavar="PORT", min=0, max=65535, help="Only serve the site, for you to practise on.")
    ] = None,
) -> int:
    """Serve a small site on this machine and crawl it. It needs no internet."""
    from models.settings import get_settings
    from pgcrawl.demo import demo_site

    if serve is not None:
        if output or format_name or fields:
            raise UsageError("--serve crawls nothing, so there is no output to choose")
        with demo_site(serve) as home, contextlib.suppress(KeyboardInterrupt):
            say(f"Serving the demo site at {home} until you press Ctrl-C.")
            threading.Event().wait()
        return 0
    wanted = Output.optional(output, format_name, Selection.of("pages" if fields else None, fields))
    if not get_settings().is_local:
        raise UsageError("the demo site is out of reach of other machines' workers: unset PGCRAWL_DATABASE_URL")
    with demo_site() as home, contextlib.closing(Seeds()) as seeds, open_session(Request.CRAWLERS) as session:
        from pgcrawl import controls
        from pgcrawl.cli import foreground

        controls.erase_with_bodies(session.database, DEMO_CRAWL)  # the last demo's site was on another port
        say(f"Serving the demo site at {home}")
        seeds.add(parse_seed(home))
        status = foreground.run(session, Job(seeds, DEMO_CRAWL, {"rate_limit": "10/s"}), wanted, strict=True)
    say(f"Now try:\n  pgcrawl why {home}mission-control/\n  pgcrawl sql -c 'SELECT status, title, url FROM pages'")
    return status
