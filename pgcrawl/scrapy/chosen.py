"""A Scrapy spider as a crawl's: its options, what a person should hear about it, and how workers find it."""

import os
import re
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from scrapy.statscollectors import MemoryStatsCollector
from scrapy.utils.conf import closest_scrapy_cfg

from models.errors import UsageError
from models.reasons import Reason
from pgcrawl.export.destination import Destination
from pgcrawl.export.selection import Selection
from pgcrawl.export.table import Record
from pgcrawl.scrapy import exporters, feeds, settings_as_options, unsupported
from pgcrawl.spiders import ChosenSpider, through_json
from tasks.spider import loading
from tasks.spider.messages import Source, SpiderUnavailable
from tasks.spider.scrapy.components import runs_in_one_process

_STRICTER = {
    Reason.TLS_ERROR: "Unlike Scrapy, pgcrawl verifies certificates. For a private authority, set PGCRAWL_CA_BUNDLE.",
    Reason.ADDRESS_REFUSED: "Unlike Scrapy, pgcrawl keeps out of private networks. Allow one with --allow-network.",
    Reason.ROBOTS_UNREACHABLE: "Unlike Scrapy, pgcrawl leaves a site alone while its robots.txt answers with an error.",
    Reason.CRAWL_DELAY_TOO_LONG: "Unlike Scrapy, pgcrawl obeys Crawl-delay, up to PGCRAWL_MAX_CRAWL_DELAY.",
}
_READ_BY_SCRAPY = ("SCRAPY_SETTINGS_MODULE", "SCRAPY_PROJECT", "TZ", "http_proxy", "https_proxy", "no_proxy")
_QUOTED_NAME = re.compile(r"""["']([A-Z][A-Z0-9_]+)["']""")
_LOOKED_UP = re.compile(r"""(?:getenv\(|environ\.get\(|environ\[)\s*["'](\w+)["']""")
_QUOTED_PREFIX = re.compile(r"""["']([A-Z][A-Z0-9_]*_)["'{%]""")  # as in f"SHOP_{name}"


class ChosenScrapySpider(ChosenSpider):
    has_lifecycle = True

    def __init__(
        self, kind: type[Any], arguments: Mapping[str, Any], settings: Mapping[str, Any], source: Source | None
    ) -> None:
        self.arguments, self.settings = through_json(arguments), through_json(settings)
        try:
            self._crawler = loading.create_crawler(kind, source or Source(""), self.arguments, self.settings)
        except SpiderUnavailable as error:
            raise UsageError(str(error)) from None
        self.name, self._spider, self._final = kind.name, self._crawler.spider, self._crawler.settings
        self.source = source and source._replace(search_path=(*source.search_path, *_python_path()))
        urls = getattr(self._spider, "start_urls", ())
        # Two projects may each have a spider of this name.
        self.identity = [
            str(self._final["BOT_NAME"]),
            *sorted(map(str, urls if isinstance(urls, list | tuple) else ())),
        ]
        self._options = settings_as_options.options_of(self._final, self._spider)
        found = unsupported.findings(self._final, self._spider)
        if refusals := [finding.text for finding in found if finding.changes_items]:
            listed = "".join(f"\n  {text}" for text in refusals)
            raise UsageError(f"{self.name} would not give the items that it gives under Scrapy:{listed}")
        self.notes = [finding.text for finding in found]
        self._crawler.stats = MemoryStatsCollector(self._crawler)  # for exporters
        self._feeds = feeds.Feeds(self._crawler) if feeds.has_feeds(self._final) else None
        self.has_feeds = self._feeds is not None

    def options(self, given: Mapping[str, Any] | None = None) -> dict[str, Any]:
        given = given or {}
        for option in ("sitemaps", "assets"):
            if given.get(option):
                raise UsageError(f"--{option} adds requests, but a Scrapy spider chooses its own: leave it out")
        own = {
            "spider": self.name,
            "arguments": self.arguments,
            "spider_settings": dict(self.settings) | settings_as_options.settings_for_flags(self._final, given),
            "scope": "any",
            "allowed_domains": (),  # Scrapy's own middleware applies them
            "has_lifecycle": True,
            "one_process": runs_in_one_process(self._final),
        }
        if "user_agent" in given and not self._final["ROBOTSTXT_USER_AGENT"]:
            own["robots_agent"] = given["user_agent"]
        return self._options | own | dict(given)

    def domain_limits(self) -> list[dict[str, Any]]:
        return settings_as_options.slot_limits(self._final)

    def output(self, file: str, format_name: str | None, selection: Selection) -> tuple[Destination, Selection]:
        """As under Scrapy, the items are those of this run alone, and its exporters write them."""
        if "://" in file or "%(" in file:
            raise UsageError(f"-o takes the plain name of a local file: put {file} in the setting FEEDS")
        if selection.rows not in (None, "items"):
            return super().output(file, format_name, selection)
        writers = exporters.item_writers(self._crawler, use_fields=not (selection.fields or selection.changed))
        return Destination(file, format_name, writers), selection._replace(
            fresh=selection.fresh or not selection.changed
        )

    def write_feeds(self, records: Callable[[], Iterable[Record]]) -> int:
        return self._feeds.write(records) if self._feeds else 0

    def remarks(self, reasons: Collection[str]) -> list[str]:
        remarks = [text for reason, text in _STRICTER.items() if reason in reasons]
        if self._options["ignore_robots"]:
            remarks.append("robots.txt was not obeyed, because the project's settings turn it off.")
        elif Reason.ROBOTS_DISALLOWED in reasons and not self._final.getbool("ROBOTSTXT_OBEY"):
            remarks.append("Unlike Scrapy, pgcrawl obeys robots.txt unless the project sets ROBOTSTXT_OBEY = False.")
        return remarks

    def environment(self) -> dict[str, str | None]:
        """Only the variables that Scrapy reads or the project's code names, since the others may be secrets."""
        names = {*_READ_BY_SCRAPY, *map(str.upper, _READ_BY_SCRAPY)}
        prefixes = set[str]()
        for file in _code_files(type(self._spider)):
            code = file.read_text(errors="replace")
            names.update(_QUOTED_NAME.findall(code), _LOOKED_UP.findall(code))
            prefixes.update(_QUOTED_PREFIX.findall(code))
        names.update(name for name in os.environ if name.startswith(tuple(prefixes)))
        return {name: os.environ.get(name) for name in sorted(names) if not name.startswith("PGCRAWL_")}


def _python_path() -> list[str]:
    return [str(Path(folder).absolute()) for folder in os.environ.get("PYTHONPATH", "").split(os.pathsep) if folder]


def _code_files(kind: type[Any]) -> Iterator[Path]:
    """The spider's file, and all those of its package and of the packages that lie beside scrapy.cfg."""
    top = sys.modules.get(kind.__module__.partition(".")[0])
    folders = set(map(Path, getattr(top, "__path__", ())))
    if config := closest_scrapy_cfg():
        folders.update(marker.parent for marker in Path(config).parent.glob("*/settings.py"))
    files = [Path(getattr(top, "__file__", None) or ""), *(file for folder in folders for file in folder.rglob("*.py"))]
    return (file for file in files if file.is_file() and os.access(file, os.R_OK))
