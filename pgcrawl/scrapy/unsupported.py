"""What a Scrapy project asks for that pgcrawl does not do. It is refused if the items would differ, or else noted."""

import ast
import contextlib
import importlib.util
import inspect
import textwrap
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from scrapy.settings import default_settings

from pgcrawl.scrapy.settings_as_options import LONGEST_TIMEOUT, MOST_BYTES, domain_of_slot, is_set, read
from tasks.spider.scrapy.page_methods import ACTIONS


class Finding(NamedTuple):
    text: str
    changes_items: bool = False


# Of a setting that the project has changed: why it has no effect, and what to do.
_REFUSED_SETTINGS = {
    "SCHEDULER": "the queue is in Postgres, where all workers share it",
    "DOWNLOADER": "pgcrawl's workers make the requests",
    "DOWNLOAD_BIND_ADDRESS": "workers connect from their machine's default address, or through --proxy",
}
_ORDER = "requests go by priority, and then in the order in which they were found"
_TLS = "pgcrawl's client chooses its own TLS versions and ciphers. For a private authority, set PGCRAWL_CA_BUNDLE"
_NOTED_SETTINGS = {
    "JOBDIR": "the queue and spider.state are in Postgres, and the same command resumes the crawl",
    **dict.fromkeys(("SCHEDULER_PRIORITY_QUEUE", "SCHEDULER_MEMORY_QUEUE", "SCHEDULER_DISK_QUEUE"), _ORDER),
    **dict.fromkeys(("DOWNLOAD_TLS_MIN_VERSION", "DOWNLOAD_TLS_MAX_VERSION", "DOWNLOADER_CLIENTCONTEXTFACTORY"), _TLS),
    **dict.fromkeys(("DOWNLOADER_CLIENT_TLS_CIPHERS", "DOWNLOADER_CLIENT_TLS_METHOD"), _TLS),
    **dict.fromkeys(("DNS_RESOLVER", "TWISTED_DNS_RESOLVER"), "workers ask their machine's name servers"),
    "DOWNLOAD_DELAY_JITTER": "requests are spaced evenly",
    "DOWNLOAD_FAIL_ON_DATALOSS": "a response that is cut short is tried again, and then fails",
    "COMPRESSION_ENABLED": "responses are always decompressed",
    "MEMUSAGE_LIMIT_MB": "limit the workers' memory instead",
    "ROBOTSTXT_PARSER": "pgcrawl reads robots.txt as RFC 9309 says",
}
# Of a key of `meta` or a signal that the spider's code names.
_NO_PAGE = "a callback gets the rendered page, and not the browser. Use playwright_page_methods"
_WHOLE = "a response reaches the spider only when it is complete. Limit its size with DOWNLOAD_MAXSIZE"
_REFUSED_NAMES = {
    **dict.fromkeys(("playwright_include_page", "playwright_page_init_callback"), _NO_PAGE),
    "playwright_page_event_handlers": _NO_PAGE,
    "StopDownload": _WHOLE,
    "bindaddress": _REFUSED_SETTINGS["DOWNLOAD_BIND_ADDRESS"],
}
_NOTED_NAMES = {
    "dont_obey_robotstxt": "robots.txt holds for all requests or none. To turn it off, pass -s ROBOTSTXT_OBEY=False",
    "download_slot": "limits belong to a host. Give one its own in DOWNLOAD_SLOTS",
    "playwright_context_kwargs": "pgcrawl sets up the browser",
    "playwright_page_goto_kwargs": "a page is taken once it is quiet, or once --wait-for CSS matches",
}
_UNSENT = {"bytes_received": _WHOLE, "headers_received": _WHOLE, "robots_parsed": "workers read robots.txt"}
_FEED_SIGNALS = dict.fromkeys(
    ("feed_slot_closed", "feed_exporter_closed"),
    "the command writes FEEDS after the spider has closed, so use them then",
)
_OF_THE_QUEUE = ("scheduler", "_slot", "slot", "spider_is_idle")
_KNOWN_HANDLERS = ("scrapy.core.downloader.handlers.", "scrapy_playwright.")


def _path(component: object) -> object:
    return f"{component.__module__}.{component.__name__}" if isinstance(component, type) else component


def _is_changed(settings: Any, name: str) -> bool:
    default = getattr(default_settings, name, None)
    value = read(settings.getbool, name) if isinstance(default, bool) else _path(settings[name])
    return is_set(settings, name) and str(value) != str(default) and (bool(value) or default is True)


def _in_settings(settings: Any) -> Iterator[Finding]:
    for name, why in _REFUSED_SETTINGS.items():
        if _is_changed(settings, name):
            undo = f"-s {name}={getattr(default_settings, name) or ''}"
            yield Finding(f"{name} is not supported: {why}. To run without it, pass {undo}", True)
    for scheme, handler in read(settings.getdict, "DOWNLOAD_HANDLERS").items():
        if handler and not (scheme in ("http", "https") and str(_path(handler)).startswith(_KNOWN_HANDLERS)):
            why = "pgcrawl's workers make the requests. To run without it, pass -s 'DOWNLOAD_HANDLERS={}'"
            yield Finding(f"The download handler {_path(handler)} is not supported: {why}", True)
    for name, why in _NOTED_SETTINGS.items():
        if _is_changed(settings, name):
            yield Finding(f"{name} has no effect: {why}")
    if settings.getbool("AUTOTHROTTLE_ENABLED"):
        yield Finding(
            "AutoThrottle is replaced: its target concurrency is each host's limit, DOWNLOAD_DELAY is the least gap, "
            "and pgcrawl slows down when a host does"
        )
    for name, most in (("DOWNLOAD_MAXSIZE", MOST_BYTES), ("DOWNLOAD_TIMEOUT", LONGEST_TIMEOUT)):
        if is_set(settings, name) and not 0 < settings.getfloat(name) <= most:
            yield Finding(f"{name} is lowered to {most:,}, which is pgcrawl's most")
    for slot in settings.getdict("DOWNLOAD_SLOTS"):
        if not domain_of_slot(slot):
            yield Finding(
                f"DOWNLOAD_SLOTS[{slot!r}] has no effect: limits belong to a host, so use its name as the key"
            )


def _code_of(kind: type[Any]) -> Iterator[ast.AST]:
    """Of a spider and its bases, apart from Scrapy's own."""
    for base in kind.__mro__:
        if base.__module__.partition(".")[0] != "scrapy":
            with contextlib.suppress(OSError, TypeError, SyntaxError):  # a class in a notebook has no source
                yield from ast.walk(ast.parse(textwrap.dedent(inspect.getsource(base))))


def _code_at(path: str) -> Iterator[ast.AST]:
    """Its module is read and not imported, since that may connect to a database. A worker reports a wrong path."""
    module, _, name = path.rpartition(".")
    with contextlib.suppress(Exception):
        found = importlib.util.find_spec(module)
        for node in ast.parse(Path(found.origin).read_bytes()).body if found and found.origin else ():
            if isinstance(node, ast.ClassDef) and node.name == name:
                yield from ast.walk(node)


def _in_components(settings: Any) -> Iterator[Finding]:
    """Only what they use of the engine, since a middleware may name a key of `meta` merely to pass it on."""
    for setting in ("EXTENSIONS", "DOWNLOADER_MIDDLEWARES", "SPIDER_MIDDLEWARES", "ITEM_PIPELINES"):
        for component, order in read(settings.getdict, setting).items():
            if order is not None and not (path := str(_path(component))).startswith("scrapy."):
                code = list(_code_at(path))
                yield from _of_the_engine(code, _UNSENT | _FEED_SIGNALS)
                methods = {node.name for node in code if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)}
                if "process_start_requests" in methods and "process_start" not in methods:
                    yield Finding(
                        f"{path}.process_start_requests is not called: Scrapy has replaced it by process_start"
                    )
                if any(isinstance(node, ast.Name) and node.id == "StopDownload" for node in code):
                    yield Finding(f"StopDownload in {path} is not supported: {_WHOLE}", True)


def _of_the_engine(code: list[ast.AST], unsent: dict[str, str]) -> Iterator[Finding]:
    for node in code:
        match node:
            case ast.Attribute(ast.Name("signals") | ast.Attribute(attr="signals"), name) if name in unsent:
                yield Finding(f"The signal {name} is never sent: {unsent[name]}")
            case ast.Attribute(ast.Name("engine") | ast.Attribute(attr="engine"), name) if name in _OF_THE_QUEUE:
                yield Finding(f"Code that uses engine.{name} fails, as the queue is in Postgres: see `pgcrawl status`")
            case ast.Attribute(ast.Name("downloader") | ast.Attribute(attr="downloader"), "slots"):
                yield Finding("Changes to downloader.slots have no effect: set a host's limits in DOWNLOAD_SLOTS")


def _unasked(code: list[ast.AST]) -> Iterator[ast.AST]:
    """Where a key of `meta` is only read, or is turned off."""
    for node in code:
        match node:
            case ast.Subscript(slice=key, ctx=ast.Load()) | ast.Call(ast.Attribute(attr="get"), [key, *_]):
                yield key
            case ast.Dict(keys, values):
                yield from (key for key, value in zip(keys, values, strict=True) if key and _is_off(value))
            case ast.keyword(value=value) if _is_off(value):
                yield node


def _is_off(node: ast.AST) -> bool:
    return isinstance(node, ast.Constant) and not node.value


def _headers_in(code: list[ast.AST]) -> Iterator[tuple[object, object]]:
    for node in code:
        for key, value in zip(node.keys, node.values, strict=True) if isinstance(node, ast.Dict) else ():
            if isinstance(key, ast.Constant) and isinstance(value, ast.Constant) and key.value == "Host":
                yield key.value, value.value


def _hosts(urls: Iterable[object]) -> set[str]:
    hosts = set()
    for url in urls:
        with contextlib.suppress(ValueError):
            hosts.add(urlsplit(url).hostname or "" if isinstance(url, str) else "")
    return hosts - {""}


def _other_hosts(settings: Any, spider: Any, code: list[ast.AST]) -> Iterator[Finding]:
    """A default header is on every start request. One in the spider's code may be meant for other requests."""
    why = "robots.txt and limits belong to the URL's host, so a request to any other fails. Remove the header"
    starts = _hosts(_start_urls(spider))
    named = starts | _hosts(node.value for node in code if isinstance(node, ast.Constant))
    defaults = read(settings.getdict, "DEFAULT_REQUEST_HEADERS").items()
    for host in dict.fromkeys(value for name, value in (*defaults, *_headers_in(code)) if str(name).lower() == "host"):
        is_default = any(value == host for _, value in defaults)
        if isinstance(host, str) and (own := _hosts([f"//{host}"])) != named:
            is_certain = is_default and bool(starts - own)
            yield Finding(f"The header Host: {host} works only on that host: {why}", is_certain)


def _start_urls(spider: Any) -> Iterable[object]:
    urls = getattr(spider, "start_urls", ())
    return urls if isinstance(urls, list | tuple) else ()


def _in_spider(settings: Any, spider: Any) -> Iterator[Finding]:
    names: set[object] = set()
    yield from _of_the_engine(code := list(_code_of(type(spider))), _UNSENT)
    yield from _other_hosts(settings, spider, code)
    unasked = set(_unasked(code))
    for node in code:
        match node:
            case ast.Call(ast.Name("PageMethod"), [ast.Constant(method), *_]) if method not in ACTIONS:
                yield Finding(f"PageMethod({method!r}) is not supported: use one of {', '.join(ACTIONS)}", True)
            case ast.Attribute(ast.Name("response"), "protocol" | "ip_address" | "certificate" as part):
                yield Finding(f"response.{part} is always None: a spider is not told about the connection")
            case ast.Constant(word) | ast.Name(word) | ast.Attribute(attr=word) | ast.keyword(word) if (
                node not in unasked
            ):
                names.add(word)
    for name, why in _REFUSED_NAMES.items():
        if name in names:
            yield Finding(f"{name} is not supported: {why}", True)
    for name, why in _NOTED_NAMES.items():
        if name in names:
            yield Finding(f"{name} has no effect: {why}")
    schemes = {str(url).partition(":")[0].lower() for url in _start_urls(spider)}
    for scheme in sorted(schemes & {"ftp", "s3"}):
        advice = "download those files first, and start from file: URLs"
        yield Finding(f"start_urls with {scheme}: are not supported: {advice}", True)


def findings(settings: Any, spider: Any) -> list[Finding]:
    return list(dict.fromkeys([*_in_settings(settings), *_in_spider(settings, spider), *_in_components(settings)]))
