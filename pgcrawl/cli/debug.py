"""`shell` and `parse`. Neither stores anything."""

import contextlib
import importlib.util
import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Context, Option

from models.errors import UsageError
from models.options import CrawlOptions
from pgcrawl.cli import flags
from pgcrawl.cli.terminal import count, say, show, show_data
from pgcrawl.option_checks import given_options
from pgcrawl.seeds.cells import parse_seed
from pgcrawl.session import open_session

if TYPE_CHECKING:
    from pgcrawl.debugging.sources import Stored
    from pgcrawl.debugging.trial import Requests
    from pgcrawl.spiders import ChosenSpider
    from tasks.spider.messages import Output

Url = Annotated[str, Argument(metavar="URL")]
Crawl = Annotated[str | None, Option(metavar="NAME", help="Take the page that this crawl stored, with no request.")]
Render = Annotated[str | None, Option(metavar="WHEN", help="never, auto or always. Default: never.")]
Header = Annotated[list[str] | None, Option(metavar="'NAME: VALUE'", help="For the URL's site.")]
Timeout = Annotated[float | None, Option(metavar="S", help="For each response.")]


def _network_options(context: Context) -> dict[str, Any]:
    from pgcrawl.scraping.script import OPTIONS

    given = {name: value for name, value in context.params.items() if name in OPTIONS and value}
    if given and context.params["crawl"] is not None:
        raise UsageError(f"--crawl makes no request, so it does not go with --{next(iter(given)).replace('_', '-')}")
    return given_options(given)


@contextlib.contextmanager
def _stored(crawl: str | None) -> Iterator["Stored | None"]:
    from pgcrawl.debugging.sources import Stored

    with contextlib.nullcontext() if crawl is None else open_session() as session:
        yield Stored(session.database, crawl or "") if session else None


def shell(
    context: Context,
    url: Url,
    crawl: Crawl = None,
    code: Annotated[str | None, Option("-c", metavar="CODE", help="Run this, and show its value.")] = None,
    render: Render = None,
    wait_for: flags.WaitFor = None,
    scroll: flags.Scroll = None,
    timeout: Timeout = None,
    ignore_robots: flags.IgnoreRobots = False,
    allow_network: flags.AllowNetwork = None,
    user_agent: flags.UserAgent = None,
    header: Header = None,
    proxy: flags.Proxy = None,
) -> int:
    """Open Python with a page as `response`, to try selectors."""
    from pgcrawl.debugging.prompt import Shell
    from pgcrawl.debugging.sources import Network
    from tasks.spider import calling, loading

    parse_seed(url)
    given, response_of = _network_options(context), calling.response_of
    if loading.is_in_scrapy_project(Path.cwd()):
        if importlib.util.find_spec("scrapy") is None:
            say("pgcrawl: note: the response is pgcrawl's own. For Scrapy's, run pip install 'pgcrawl[scrapy]'")
        else:
            from pgcrawl.scrapy.inspection import project_options, scrapy_response

            own, response_of = project_options(), scrapy_response
            given = own | given | {"headers": (*own["headers"], *given.get("headers", ()))}
    with _stored(crawl) as stored:
        console = Shell(stored or Network(CrawlOptions(**given)), response_of)
        console.fetch(url)
        sys.path.append(str(Path.cwd()))
        if code is None and sys.stdin.isatty():
            console.converse()
            return 0
        return 0 if console.run_script(sys.stdin.read() if code is None else code, show_data) else 1


def _json_object(flag: str, text: str | None) -> dict[str, Any]:
    with contextlib.suppress(ValueError):
        if isinstance(value := json.loads(text or "{}"), dict):
            return value
    raise UsageError(f"""{flag} takes a JSON object, like '{{"page": 2}}'""")


def without_pipelines(chosen: "ChosenSpider") -> dict[str, Any]:
    """Settings for a trial. A pipeline may write to a database, or empty a file as it opens."""
    crawler = getattr(chosen.instance, "crawler", None) if chosen.has_lifecycle else None
    if crawler is None or all(order is None for order in crawler.settings.getdict("ITEM_PIPELINES").values()):
        return {}
    say("pgcrawl: note: the pipelines are left out, since they may write elsewhere. --pipelines runs them.")
    return {"ITEM_PIPELINES": {}}


def _show_output(output: "Output", requests: "Requests") -> None:
    from pgcrawl.differences import parsed_items

    items, asked = list(parsed_items(output.items)), output.requests
    show(count(len(items), "item"))
    for item in items:
        show(f"  {json.dumps(item, ensure_ascii=False)}")
    show(count(len(asked), "request"))
    for request in asked:
        callback, meta, cb_kwargs = requests.describe(request)
        parts = {"body": request.body, "cb_kwargs": cb_kwargs, "meta": meta}
        values = "".join(f"  {name}={value!r:.300}" for name, value in parts.items() if value)
        show(f"  {request.method} {request.url} -> {callback}{values}")


def parse(
    context: Context,
    url: Url,
    spider: Annotated[str, Option(metavar="NAME|FILE", help="A Scrapy project's spider, a file or a module.")],
    callback: Annotated[str | None, Option(metavar="NAME", help="Default: the stored one, a rule's, or parse.")] = None,
    crawl: Crawl = None,
    argument: flags.Arguments = None,
    setting: flags.Settings = None,
    meta: Annotated[str | None, Option(metavar="JSON", help="For the request.")] = None,
    cb_kwargs: Annotated[
        str | None, Option("--cb-kwargs", "--cbkwargs", metavar="JSON", help="For the callback.")
    ] = None,
    pipelines: flags.Pipelines = False,
    render: Render = None,
    wait_for: flags.WaitFor = None,
    scroll: flags.Scroll = None,
    timeout: Timeout = None,
    ignore_robots: flags.IgnoreRobots = False,
    allow_network: flags.AllowNetwork = None,
    user_agent: flags.UserAgent = None,
    header: Header = None,
    proxy: flags.Proxy = None,
) -> int:
    """Run one callback on one page, here, and show its items and requests. print and breakpoint() work."""
    from pgcrawl.debugging.sources import Network
    from pgcrawl.debugging.trial import Trial
    from pgcrawl.spiders import ChosenSpider
    from tasks.spider.messages import SpiderError

    seed, given = parse_seed(url), _network_options(context)
    values = _json_object("--meta", meta), _json_object("--cb-kwargs", cb_kwargs)
    arguments, settings = flags.spider_arguments(argument), flags.spider_settings(setting)
    with _stored(crawl) as stored:
        if stored:
            arguments, settings = stored.options.arguments | arguments, stored.options.spider_settings | settings
        chosen = ChosenSpider.load(spider, arguments, settings)
        if callback is not None and not callable(getattr(chosen.instance, callback, None)):
            raise UsageError(f"{chosen.name} has no method {callback!r}")
        options = CrawlOptions(**chosen.options(given))
        source = stored or Network(options)
        settings = options.spider_settings | ({} if pipelines else without_pipelines(chosen))
        trial, request = Trial(chosen, settings, source, say), source.first_request(seed)
        request = trial.requests.with_values(request._replace(callback=callback or request.callback), *values)
        try:
            output = trial.run(request)
        except SpiderError as error:
            say(str(error))
            return 1
        _show_output(output, trial.requests)
        if output.error:
            say(output.error)
    return 1 if output.error else 0
