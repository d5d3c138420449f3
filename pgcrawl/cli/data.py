"""`export`, `reextract` and `search`. None of them sends a request."""

from typing import Annotated

from typer import Argument, Context, Option

from models.errors import UsageError
from pgcrawl.advice import crawl_again
from pgcrawl.cli import flags
from pgcrawl.cli.debug import without_pipelines
from pgcrawl.cli.output import Output
from pgcrawl.cli.progress import phase
from pgcrawl.cli.terminal import count, say, show
from pgcrawl.export.destination import Destination
from pgcrawl.export.selection import Selection
from pgcrawl.session import open_session

_INDEXING_SECONDS = 20.0  # before a search answers with what there is


def export(
    context: Context,
    name: flags.CrawlName,
    output: flags.Output = None,
    format_name: flags.Format = None,
    rows: flags.Rows = None,
    fields: flags.Fields = None,
    chunk_size: flags.ChunkSize = None,
    type: flags.Type = None,
    changed: flags.Changed = False,
    since: flags.Since = None,
    distinct: flags.Distinct = False,
    fresh: flags.Fresh = False,
    select: flags.Select = None,
    remove: flags.Remove = None,
    whole_page: flags.WholePage = False,
) -> None:
    """Write a crawl's items, or a record for each URL that was requested. Without -o, to standard output."""
    wanted = Output(Destination(output or "-", format_name), Selection.from_flags(context.params))
    with open_session() as session:
        from pgcrawl.status import find_crawl

        with session.database.transaction() as connection:
            has_spider = find_crawl(connection, name).spider is not None
        wanted = wanted.fit(has_spider=has_spider)
        wanted.warn()
        wanted.write(session.database, name)


def reextract(
    name: flags.CrawlName,
    spider: Annotated[str, Option(metavar="NAME|FILE", help="The changed spider.")],
    argument: flags.Arguments = None,
    setting: flags.Settings = None,
    queue: Annotated[bool, Option("--queue", help="Add the new URLs to the crawl.")] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Show how the items would differ, and store nothing.")] = False,
    pipelines: flags.Pipelines = False,
    strict: Annotated[bool, Option("--strict", help="Exit with 3 if a callback fails, or there is no item.")] = False,
    output: flags.Output = None,
    format_name: flags.Format = None,
    fields: flags.Fields = None,
) -> int:
    """Run a spider over the stored pages, replace their items, and list the URLs that are new."""
    if dry_run and (queue or output is not None):
        raise UsageError(f"--dry-run changes and writes nothing: drop {'--queue' if queue else '-o'}")
    arguments, settings = flags.spider_arguments(argument), flags.spider_settings(setting)
    with open_session() as session, session.database.one_session():
        from models.queries.admin import crawls
        from models.queries.frontier import replay
        from pgcrawl import status
        from pgcrawl.reextract import Replay
        from pgcrawl.scrapy.lifecycle_replay import LifecycleReplay
        from pgcrawl.spiders import ChosenSpider

        with session.database.transaction() as connection:
            urls, options = (
                status.url_counts(status.find_crawl(connection, name)),
                crawls.stored_options(connection, name),
            )
        assert options is not None
        chosen = ChosenSpider.load(spider, options.arguments | arguments, options.spider_settings | settings)
        if chosen.has_lifecycle != options.has_lifecycle:
            raise UsageError("a crawl cannot change between a Scrapy spider and another kind: start a new crawl")
        wanted = Output.optional(output, format_name, Selection.of(None, fields), chosen)
        wanted = wanted and wanted.fit(has_spider=True)
        if dry_run and not pipelines and (without := without_pipelines(chosen)):
            chosen.settings = {**chosen.settings, **without}
            say("So whatever they did to the stored items shows as a difference.")
        if options.spider not in (None, chosen.name) and not dry_run:
            say(f"{chosen.name} takes the place of the spider {options.spider}; a reextract with that one undoes it.")
        job = (LifecycleReplay if chosen.has_lifecycle else Replay)(
            session.database, name, options, chosen, queue, dry_run
        )
        with phase("Extracting") as advance:
            job.run(lambda done: advance(min(1, done / max(1, urls["done"] + urls["failed"]))))
        tally, new, fate = job.tally, 0, "would be" if dry_run else "are"
        with session.database.transaction() as connection:
            for url in replay.new_urls(connection):
                (say if output == "-" or dry_run else show)(url)
                new += 1
        say(f"Extracted {count(tally.items, 'item')} from {count(tally.pages, 'stored page')}")
        if dry_run:
            for line in job.differences.lines():
                show(line)
        if tally.dropped:
            say(f"It no longer asks for {count(tally.dropped, 'stored page')}, whose items {fate} dropped.")
        if tally.incomplete:
            say(f"For {count(tally.incomplete, 'page')} it needs a download that is not stored, so their items stay.")
        if tally.failures:
            say(f"It failed on {count(tally.failures, 'page')}, whose items stay as they were.")
            say(f"The first was {tally.first_failure}")
        if new:
            advice = f"Fetch them with: {crawl_again(name)}" if queue else "--queue adds them."
            say(f"The spider asks for {count(new, 'new URL')}. {advice}")
        if dry_run:
            say("Nothing was stored. Run it without --dry-run to replace the items.")
        if wanted:
            wanted.write(session.database, name)
    return 1 if not (tally.pages or tally.items) else 3 if strict and (tally.failures or not tally.items) else 0


def search(
    words: Annotated[list[str], Argument(metavar="WORDS...", help='Also "a phrase", OR, and -excluded.')],
    crawl: Annotated[str | None, Option(metavar="NAME", help="Search only this crawl.")] = None,
    limit: Annotated[int, Option(metavar="N", min=1, max=1000, help="The most results.")] = 10,
    as_json: Annotated[bool, Option("--json", help="Print them as JSON Lines.")] = False,
) -> int:
    """Find stored pages by their text, best first."""
    with open_session() as session:
        import orjson

        from pgcrawl.search import catch_up_and_search
        from pgcrawl.status import find_crawl
        from tasks.telemetry.saving import Saver

        database = session.database
        if crawl is not None:
            with database.transaction() as connection:
                find_crawl(connection, crawl)
        with phase("Indexing") as advance:
            hits, waiting = catch_up_and_search(database, " ".join(words), crawl, limit, _INDEXING_SECONDS, advance)
        Saver(database, folds=True).save()
    for hit in hits:
        show(
            orjson.dumps(hit).decode()
            if as_json
            else f"{hit['title'] or '(no title)'}\n  {hit['url']}\n  {hit['snippet']}\n"
        )
    if waiting:
        say(f"At least {count(waiting, 'page')} not yet indexed: `pgcrawl maintain --once` catches up.")
    if not hits:
        say("No page matches.")
    return 0 if hits else 1
