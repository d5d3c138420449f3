"""`shell` and `parse`. Neither stores anything."""

import contextlib
import importlib.util
import json
import re
import sys
from collections.abc import Callable, Iterator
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
    from tasks.spider.messages import Output, SpiderRequest

_LACKS_ARGUMENT = re.compile(r"\ATypeError: .* missing \d+ required .*?'(\w+)'")


def _checked_render(when: str | None) -> str | None:
    """Early, since a `--render` without its value has taken the next word, and that would be missed first."""
    given_options({"render": when} if when else {})
    return when


Url = Annotated[str, Argument(metavar="URL")]
Crawl = Annotated[str | None, Option(metavar="NAME", help="Take the page that this crawl stored, with no request.")]
Render = Annotated[
    str | None,
    Option(
        metavar="WHEN",
        callback=_checked_render,
        help="When to run a page's scripts in Chromium: never, auto or always. Default: never.",
    ),
]
Header = Annotated[
    list[str] | None,
    Option(metavar="'NAME: VALUE'", help="A request header. One that may be secret goes only to the URL's site."),
]
Timeout = Annotated[float | None, Option(metavar="S", help="Seconds for each response.")]


def _network_options(context: Context) -> dict[str, Any]:
    from pgcrawl.scraping.script import OPTIONS

    given = {name: value for name, value in context.params.items() if name in OPTIONS and value}
    if given and context.params["crawl"] is not None:
        flag = next(iter(given)).replace("_", "-").replace("actions", "action")
        raise UsageError(f"--crawl makes no request, so it does not go with --{flag}")
    return given_options(given)


@contextlib.contextmanager
def _stored(crawl: str | None) -> Iterator["Stored | None"]:
    from pgcrawl.debugging.sources import Stored

    with contextlib.nullcontext() if crawl is None else open_session() as session:
        yield Stored(session.database, crawl or "") if session else None


def _response_maker(crawl: CrawlOptions | None, is_in_project: bool) -> Callable[..., Any]:
    """A stored page is of the kind that its crawl's spider got."""
    from tasks.spider import calling

    if not (crawl.has_lifecycle if crawl and crawl.spider else is_in_project):
        return calling.response_of
    if importlib.util.find_spec("scrapy") is None:
        say("pgcrawl: note: the response is pgcrawl's own. For Scrapy's, run pip install 'pgcrawl[scrapy]'")
        return calling.response_of
    from pgcrawl.scrapy.inspection import scrapy_response

    return scrapy_response


def shell(
    context: Context,
    url: Url,
    crawl: Crawl = None,
    code: Annotated[str | None, Option("-c", metavar="CODE", help="Run this, and show its value.")] = None,
    render: Render = None,
    wait_for: flags.WaitFor = None,
    scroll: flags.Scroll = None,
    actions: flags.Actions = None,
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
    from tasks.spider import loading

    parse_seed(url)
    if code is None and sys.stdin is None:
        raise UsageError("standard input is closed: pass the code with -c")
    given, is_in_project = _network_options(context), loading.is_in_scrapy_project(Path.cwd())
    if is_in_project and importlib.util.find_spec("scrapy"):
        from pgcrawl.scrapy.inspection import project_options

        own = project_options()
        given = own | given | {"headers": (*own["headers"], *given.get("headers", ()))}
    with _stored(crawl) as stored:
        response_of = _response_maker(stored.options if stored else None, is_in_project)
        console = Shell(stored or Network(CrawlOptions(**given)), response_of)
        console.fetch(url)
        sys.path.append(str(Path.cwd()))
        if code is None and sys.stdin.isatty():
            console.converse()
            return 0
        return 0 if console.run_script(sys.stdin.buffer.read() if code is None else code, show_data) else 1


def _json_object(flag: str, text: str | None) -> dict[str, Any]:
    from pgcrawl.spiders import through_json

    with contextlib.suppress(ValueError, RecursionError):
        if isinstance(value := json.loads(text or "{}"), dict):
            return through_json(value)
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


def _show_fault(fault: str) -> None:
    if fault.rstrip().endswith("\nbdb.BdbQuit"):
        say("pgcrawl: the debugger was left before the callback's end")
        return
    say(fault)
    if lacking := _LACKS_ARGUMENT.match(fault):
        say(f"""pgcrawl: pass it like --cb-kwargs '{{"{lacking[1]}": ...}}'""")


def _fitted(
    stored: "SpiderRequest", crawl: CrawlOptions, chosen: "ChosenSpider", callback: str | None
) -> "SpiderRequest":
    """The crawl may have had another spider, or this one before a method was renamed."""
    lacks = [name for name in (stored.callback, stored.errback) if name and not hasattr(chosen.instance, name)]
    if crawl.spider not in (None, chosen.name) and (lacks or crawl.has_lifecycle != chosen.has_lifecycle):
        say(f"pgcrawl: note: the stored callback, meta and cb_kwargs are left out, since they are for {crawl.spider}")
        return stored._replace(callback=None, errback=None, meta=None)
    if stored.callback in lacks and callback is None:
        raise UsageError(f"the page's stored callback is {stored.callback}, which {chosen.name} lacks: pass --callback")
    return stored._replace(errback=None) if stored.errback in lacks else stored


def parse(
    context: Context,
    url: Url,
    spider: Annotated[str, Option(metavar="NAME|FILE", help="A Scrapy project's spider, a file or a module.")],
    callback: Annotated[
        str | None,
        Option(
            "--callback", "-c", metavar="NAME", help="The callback to run. Default: the stored one, a rule's, or parse."
        ),
    ] = None,
    crawl: Crawl = None,
    argument: flags.Arguments = None,
    setting: flags.Settings = None,
    meta: Annotated[str | None, Option("--meta", "-m", metavar="JSON", help="The request's meta.")] = None,
    cb_kwargs: Annotated[
        str | None, Option("--cb-kwargs", "--cbkwargs", metavar="JSON", help="Keyword arguments for the callback.")
    ] = None,
    pipelines: flags.Pipelines = False,
    render: Render = None,
    wait_for: flags.WaitFor = None,
    scroll: flags.Scroll = None,
    actions: flags.Actions = None,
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
        request = _fitted(request, stored.options, chosen, callback) if stored else request
        if callback is not None:
            request = trial.for_callback(request, callback, getattr(chosen.instance, callback))
        request = trial.requests.with_values(request, *values)
        try:
            output = trial.run(request)
        except SpiderError as error:
            _show_fault(str(error))
            return 1
        _show_output(output, trial.requests)
        if output.error:
            _show_fault(output.error)
    return 1 if output.error else 0
