"""A spider on the side of the command: its limits, its first requests, and how workers get its code."""

import abc
import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import Any

import orjson

from models.errors import UsageError
from models.settings import get_settings
from pgcrawl.export.destination import Destination
from pgcrawl.export.selection import Selection
from pgcrawl.export.table import Record
from pgcrawl.option_checks import RANGES, check_count, rate_for
from tasks.policy.urls import normalise
from tasks.spider import calling, loading, registry
from tasks.spider.catalogue import source_at
from tasks.spider.host import HOSTED
from tasks.spider.items import to_stored_json
from tasks.spider.messages import Source, SpiderRequest, SpiderUnavailable
from tasks.spider.spider import Spider, spider_name

_LISTS = ("start_urls", "allowed_domains", "deferred_callbacks", "handle_httpstatus_list")
_PER_DOMAIN = ("download_delay", "concurrent_requests")


def through_json(values: Mapping[str, Any]) -> dict[str, Any]:
    """Workers get arguments and settings as JSON, so the spider here must see them the same way."""
    try:
        return dict(orjson.loads(to_stored_json(dict(values))))
    except TypeError as error:
        raise UsageError(str(error)) from None


def _source_of(place: str) -> Source:
    """In a Scrapy project, a spider's name wins over a folder's, which is often the same."""
    if loading.is_in_scrapy_project(Path.cwd()) and not (loading.is_python_file(place) or "/" in place):
        return Source(place, search_path=(str(Path.cwd()),))
    return source_at(place)


class ChosenSpider(abc.ABC):
    """Of pgcrawl's kind or of Scrapy's."""

    name: str
    source: Source | None  # None for a class that a script gave
    arguments: dict[str, Any]
    settings: Mapping[str, Any] = MappingProxyType({})  # as `-s` gave them
    identity: list[str]  # with its name and arguments, this gives the crawl's name
    notes: Sequence[str] = ()  # what a person should hear before the first request
    has_lifecycle = has_feeds = False
    _spider: Any

    @staticmethod
    def of(
        kind: type[Any], arguments: Mapping[str, Any], settings: Mapping[str, Any], source: Source | None = None
    ) -> "ChosenSpider":
        if loading.is_scrapy(kind):
            from pgcrawl.scrapy.chosen import ChosenScrapySpider

            return ChosenScrapySpider(kind, arguments, settings, source)
        if settings:
            raise UsageError(f"settings are for Scrapy's spiders, and {spider_name(kind)} is pgcrawl's: pass flags")
        return _OwnSpider(kind, arguments, source)

    @staticmethod
    def load(location: str, arguments: Mapping[str, Any], settings: Mapping[str, Any] | None = None) -> "ChosenSpider":
        """By its name in a Scrapy project, or from a file or a module, with `:NAME` after it if that has several."""
        place, _, name = location.rpartition(":") if ":" in location else (location, "", "")
        source = _source_of(place)
        os.environ[HOSTED] = "1"  # a script that starts its own crawl must not do so now
        try:
            spiders = loading.find_spiders(source, settings)
        except SpiderUnavailable as error:
            raise UsageError(str(error)) from None
        finally:
            del os.environ[HOSTED]
        bases = {base for spider in spiders.values() for base in spider.__mro__[1:]}
        chosen = [
            kind for own, kind in spiders.items() if (name in (own, kind.__name__) if name else kind not in bases)
        ]
        if len(chosen) != 1:
            raise UsageError(f"choose one of {', '.join(f'{place}:{own}' for own in spiders)}")
        return ChosenSpider.of(chosen[0], arguments, settings or {}, source)

    @property
    def instance(self) -> Any:
        """To look at. Callbacks run on another one."""
        return self._spider

    @abc.abstractmethod
    def options(self, given: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """The crawl's. Those `given` by flags win."""

    @abc.abstractmethod
    def domain_limits(self) -> list[dict[str, Any]]: ...

    def stored_start_requests(self) -> Iterator[SpiderRequest]:
        """None if it `has_lifecycle`, since a worker then asks for them."""
        return iter(())

    def output(self, file: str, format_name: str | None, selection: Selection) -> tuple[Destination, Selection]:
        """What `-o` writes."""
        return Destination(file, format_name), selection

    def write_feeds(self, records: Callable[[], Iterable[Record]]) -> int:
        """The files that its own settings ask for. Returns their number."""
        return 0

    def remarks(self, reasons: Collection[str]) -> list[str]:
        """For the summary of a run in which URLs failed or were skipped for these reasons."""
        return []

    def environment(self) -> dict[str, str | None]:
        """The variables that its process is to have as the command has them."""
        return {}

    def hand_over(self, crawl: str) -> None:
        """To the local stack's workers. Those of a cluster have the spiders that their operator names."""
        if get_settings().is_local:
            registry.register(crawl, self.source or self._pickled(), self.environment())

    def _pickled(self) -> bytes:
        import cloudpickle

        try:
            return bytes(cloudpickle.dumps(type(self._spider)))
        except Exception as error:
            advice = "create such objects in its methods, or move it to a module of its own"
            raise UsageError(f"{self.name} uses an object that cannot go to a worker ({error}): {advice}") from None


class _OwnSpider(ChosenSpider):
    def __init__(self, kind: type[Spider], arguments: Mapping[str, Any], source: Source | None) -> None:
        self.name, self.source, self.arguments = spider_name(kind), source, through_json(arguments)
        try:
            self._spider = spider = loading.create(kind, self.arguments)
        except SpiderUnavailable as error:
            raise UsageError(str(error)) from None
        for attribute in _LISTS:
            if not isinstance(getattr(spider, attribute), list | tuple | set | frozenset | range):
                raise UsageError(f"{self.name}.{attribute} must be a list")
        self.identity = sorted(map(str, spider.start_urls))
        try:
            calling.profile_of(spider)
        except Exception as error:
            raise UsageError(f"{self.name}.login failed:\n{loading.users_traceback(error)}") from None

    def _domain(self, attribute: str, host: object) -> str:
        url = normalise(f"http://{host}/") if isinstance(host, str) and not set(host) & set("/*") else None
        if url is None or url.port:
            raise UsageError(f"{self.name}.{attribute} takes host names like example.com, and not {host!r}")
        return url.domain

    def options(self, given: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """A spider names each URL that it wants, so by default no scope holds it back."""
        spider, name = self._spider, self.name
        for callback in spider.deferred_callbacks:
            if not (isinstance(callback, str) and callable(getattr(spider, callback, None))):
                raise UsageError(f"{name}.deferred_callbacks takes names of its methods, and not {callback!r}")
        found: dict[str, Any] = {
            "spider": name,
            "arguments": self.arguments,
            "scope": "any",
            "allowed_domains": tuple(self._domain("allowed_domains", host) for host in spider.allowed_domains),
            "deferred_callbacks": tuple(spider.deferred_callbacks),
        }
        total, each, most = spider.concurrent_requests, spider.concurrent_requests_per_domain, RANGES["concurrency"][1]
        if total is not None:
            found["total_concurrency"] = check_count(f"{name}.concurrent_requests", total, *RANGES["total_concurrency"])
        if each is not None:
            if not (each or total):
                raise UsageError(f"{name} has no limit for a domain, so it needs concurrent_requests")
            label = f"{name}.concurrent_requests_per_domain"
            found["concurrency"] = check_count(label, each, 0, most) or min(total or most, most)
        if spider.download_delay is not None:
            found["rate_limit"] = rate_for(f"{name}.download_delay", spider.download_delay)
        return found | dict(given or {})

    def domain_limits(self) -> list[dict[str, Any]]:
        label, given = f"{self.name}.per_domain", self._spider.per_domain
        if not isinstance(given, Mapping):
            raise UsageError(f"{label} must be a dict from host names to limits")
        limits = {}
        for host, own in given.items():
            if not isinstance(own, Mapping) or not set(own) <= set(_PER_DOMAIN):
                raise UsageError(f"{label}[{host!r}] must be a dict with {' or '.join(_PER_DOMAIN)}")
            delay, at_once = (own.get(key) for key in _PER_DOMAIN)
            limits[self._domain("per_domain", host)] = {
                "rate_limit": None if delay is None else rate_for(f"download_delay in {label}", delay),
                "concurrency": None if at_once is None else check_count(label, at_once, *RANGES["concurrency"]),
            }
        return [own | {"domain": domain} for domain, own in limits.items()]

    def stored_start_requests(self) -> Iterator[SpiderRequest]:
        try:
            yield from calling.start_requests(self._spider)
        except Exception as error:
            raise UsageError(f"{self.name}.start_requests failed:\n{loading.users_traceback(error)}") from None
