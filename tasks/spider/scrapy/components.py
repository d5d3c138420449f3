"""Sets a project up to run under pgcrawl: which of Scrapy's own components are left out, and what is logged."""

import logging
from typing import Any

from scrapy.downloadermiddlewares import cookies
from scrapy.downloadermiddlewares.retry import RetryMiddleware
from tldextract import TLDExtract
from twisted.python.log import PythonLoggingObserver

from tasks.policy.retries import is_retryable

_DECOMPRESSION = "scrapy.downloadermiddlewares.httpcompression.HttpCompressionMiddleware"
# pgcrawl does their work, or they open ports. A project's subclasses of them stay.
_LEFT_OUT = {
    "DOWNLOADER_MIDDLEWARES": ("scrapy.downloadermiddlewares.robotstxt.RobotsTxtMiddleware", _DECOMPRESSION),
    "EXTENSIONS": (
        # It would lose or double items after a crash, so the command writes FEEDS from the stored items at the end.
        "scrapy.extensions.feedexport.FeedExporter",
        "scrapy.extensions.logstats.LogStats",
        "scrapy.extensions.memdebug.MemoryDebugger",
        "scrapy.extensions.memusage.MemoryUsage",
        "scrapy.extensions.remote_control.RemoteControl",
        "scrapy.extensions.spiderstate.SpiderState",
        "scrapy.extensions.telnet.TelnetConsole",
        "scrapy.extensions.throttle.AutoThrottle",
    ),
}
_USUALLY_RETRIED = {429, 500, 502, 503, 504}
_LISTS_OF_COMPONENTS = ("scrapy.crawler", "scrapy.middleware", "scrapy.utils.log")


def runs_in_one_process(settings: Any) -> bool:
    """Spiders and pipelines often keep state in memory. One that does not may be spread over all workers."""
    return bool(settings.getbool("PGCRAWL_ONE_PROCESS", True))


def leave_out_replaced(settings: Any) -> None:
    kept = {_DECOMPRESSION} if settings.getbool("HTTPCACHE_ENABLED") else set()  # Scrapy cached bodies as they came
    for setting, paths in _LEFT_OUT.items():
        for components in (settings[setting], settings[f"{setting}_BASE"]):
            for key in list(components):
                path = key if isinstance(key, str) else f"{key.__module__}.{key.__qualname__}"
                if path in paths and path not in kept:
                    del components[key]
    settings.set("JOBDIR", None, "cmdline")  # a filter's file would outlive requests that were never committed
    # Scrapy's would fetch the list of public suffixes, past every limit and the address guard.
    cookies._split_domain = TLDExtract(cache_dir=None, suffix_list_urls=(), include_psl_private_domains=True)


def share_retries(middlewares: tuple[Any, ...]) -> int | None:
    """Leaves Scrapy's middleware the statuses that pgcrawl does not retry. Returns `Prepared.retries`.

    A project decides on every retry itself if it has replaced that middleware, if it retries fewer statuses, or if a
    middleware of its own comes first and so would see each failed attempt.
    """
    for middleware in reversed(middlewares):
        is_own = not type(middleware).__module__.startswith("scrapy.")
        if is_own and any(hasattr(middleware, method) for method in ("process_response", "process_exception")):
            break
        if type(middleware) is RetryMiddleware and middleware.retry_http_codes >= _USUALLY_RETRIED:
            middleware.retry_http_codes = {code for code in middleware.retry_http_codes if not is_retryable(code)}
            middleware.exceptions_to_retry = ()
            return None
    return 0


def set_up_logging(settings: Any, spider_name: str) -> None:
    """By default only the spider's own logger is at DEBUG. Scrapy's would store every request and item again."""
    level = settings["LOG_LEVEL"] if settings.getbool("LOG_ENABLED") or settings["LOG_FILE"] else "CRITICAL"
    logging.getLogger(spider_name).setLevel(level)
    logging.root.setLevel(level if settings.getpriority("LOG_LEVEL") or level != "DEBUG" else "INFO")
    logging.captureWarnings(True)
    PythonLoggingObserver("twisted").start()
    for name in (*_LISTS_OF_COMPONENTS, "asyncio", "filelock", "twisted"):
        logging.getLogger(name).setLevel(max(logging.WARNING, logging.root.level))
    if file := settings["LOG_FILE"]:
        handler = logging.FileHandler(file, encoding=settings["LOG_ENCODING"])
        handler.setFormatter(logging.Formatter(settings["LOG_FORMAT"], settings["LOG_DATEFORMAT"]))
        logging.root.addHandler(handler)
