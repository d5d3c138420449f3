"""What a Scrapy project asks for that pgcrawl does not do. It is refused if the items would differ, or else noted."""

import ast
import contextlib
import importlib.util
import inspect
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from scrapy.settings import default_settings

from pgcrawl.scrapy.settings_as_options import LONGEST_TIMEOUT, MOST_BYTES, domain_of_slot, is_set, read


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
_NO_PAGE = "a callback gets the rendered page, and not the browser. Use --wait-for CSS or --scroll N"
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
_PAGE_WAITS = ("wait_for_selector", "wait_for_load_state", "wait_for_timeout")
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
    retried = {str(code).strip() for code in read(settings.getlist, "RETRY_HTTP_CODES")}
    if settings.getbool("RETRY_ENABLED") and not retried >= {"429", "500", "502", "503", "504"}:
        yield Finding("RETRY_HTTP_CODES only adds statuses: 408, 429 and server errors are always tried again")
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
    """Only their signals, since a middleware may name a key of `meta` merely to pass it on."""
    for setting in ("EXTENSIONS", "DOWNLOADER_MIDDLEWARES", "SPIDER_MIDDLEWARES", "ITEM_PIPELINES"):
        for component, order in read(settings.getdict, setting).items():
            if order is not None and not (path := str(_path(component))).startswith("scrapy."):
                code = list(_code_at(path))
                yield from _unsent_signals(code)
                if any(isinstance(node, ast.Name) and node.id == "StopDownload" for node in code):
                    yield Finding(f"StopDownload in {path} is not supported: {_WHOLE}", True)


def _unsent_signals(code: list[ast.AST]) -> Iterator[Finding]:
    for node in code:
        match node:
            case ast.Attribute(ast.Name("signals") | ast.Attribute(attr="signals"), name) if name in _UNSENT:
                yield Finding(f"The signal {name} is never sent: {_UNSENT[name]}")


def _in_spider(spider: Any) -> Iterator[Finding]:
    names: set[object] = set()
    yield from _unsent_signals(code := list(_code_of(type(spider))))
    for node in code:
        match node:
            case ast.Call(ast.Name("PageMethod"), [ast.Constant(method), *_]) if method not in _PAGE_WAITS:
                yield Finding(f"PageMethod({method!r}) is not supported: {_NO_PAGE}", True)
            case ast.Attribute(ast.Name("response"), "protocol" | "ip_address" | "certificate" as part):
                yield Finding(f"response.{part} is always None: a spider is not told about the connection")
            case ast.Constant(word) | ast.Name(word) | ast.Attribute(attr=word) | ast.keyword(word):
                names.add(word)
    for name, why in _REFUSED_NAMES.items():
        if name in names:
            yield Finding(f"{name} is not supported: {why}", True)
    for name, why in _NOTED_NAMES.items():
        if name in names:
            yield Finding(f"{name} has no effect: {why}")
    urls = getattr(spider, "start_urls", ())
    schemes = {str(url).partition(":")[0].lower() for url in urls} if isinstance(urls, list | tuple) else set()
    for scheme in sorted(schemes & {"ftp", "s3"}):
        advice = "download those files first, and start from file: URLs"
        yield Finding(f"start_urls with {scheme}: are not supported: {advice}", True)


def findings(settings: Any, spider: Any) -> list[Finding]:
    return list(dict.fromkeys([*_in_settings(settings), *_in_spider(spider), *_in_components(settings)]))
