"""The spiders that one worker can run: those that its operator names, and on the local stack those of commands."""

import logging
import threading
import time
from pathlib import Path

from models.errors import UsageError
from models.options import CrawlOptions
from models.settings import Settings
from tasks.spider import registry
from tasks.spider.log_writer import LogWriter
from tasks.spider.messages import Launch, Source, SpiderUnavailable
from tasks.spider.runner import SpiderPool, spider_names

logger = logging.getLogger(__name__)

_RETRY_SECONDS = 10.0


def source_at(location: str) -> Source:
    """A module is also looked for in the current folder."""
    path = Path(location)
    is_path = path.suffix == ".py" or path.is_dir()
    return Source(str(path.absolute())) if is_path else Source(location, search_path=(str(Path.cwd()),))


class Catalogue:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._named: dict[str, Source] = {}
        self._pools: dict[str, SpiderPool] = {}
        self._broken: dict[str, float] = {}
        self._locks: dict[str, threading.Lock] = {}
        for source in map(source_at, settings.spider_locations):
            try:
                self._named |= dict.fromkeys(spider_names(source), source)
            except SpiderUnavailable as error:
                raise UsageError(f"--spider or PGCRAWL_SPIDERS is wrong: {error}") from None

    def keys(self) -> list[str]:
        """What the worker announces. A spider that failed to load is left out for a while."""
        registered = registry.keys() if self._settings.is_local else []
        return [key for key in (*self._named, *registered) if self._broken.get(key, 0) < time.monotonic()]

    def pool(self, crawl: str, run: int, options: CrawlOptions) -> SpiderPool:
        """A new run, or a new command, gets new processes, and so the code as it is then."""
        key, name = registry.crawl_key(crawl), options.spider or ""
        found = registry.read(key) if self._settings.is_local else None
        if found is None:
            if name not in self._named:
                raise SpiderUnavailable(f"this worker does not have the spider {name}")
            key, found = name, (self._named[name], 0)
        launch = Launch(found[0], name, options.arguments, self._settings.callback_seconds, options.spider_settings)
        identity = repr((crawl, run, launch, found[1], _modified(found[0])))
        with self._locks.setdefault(key, threading.Lock()):
            if (pool := self._pools.get(identity)) is None:
                if self._broken.get(key, 0) > time.monotonic():
                    raise SpiderUnavailable(f"the spider {name} failed to load")
                try:
                    pool = SpiderPool(launch, self._settings.spider_processes, LogWriter(crawl, run))
                    self._pools[identity] = pool
                except SpiderUnavailable as error:
                    logger.error("The spider %s of %s cannot be loaded: %s", name, crawl, error)
                    self._broken[key] = time.monotonic() + _RETRY_SECONDS
                    raise
        return pool

    def retire_idle(self, in_use: list[SpiderPool]) -> None:
        for identity, pool in self._pools.copy().items():
            if pool.processes.is_empty and pool not in in_use:
                del self._pools[identity]


def _modified(source: Source) -> int:
    try:
        return Path(source.location).stat().st_mtime_ns
    except OSError:
        return 0
