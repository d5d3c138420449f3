"""The spiders that one worker can run: those that its operator names, and on the local stack those of commands."""

import contextlib
import logging
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from models.errors import UsageError
from models.options import CrawlOptions
from models.records import SpiderNews
from models.settings import Settings
from tasks.spider import registry
from tasks.spider.lasting import LastingPool
from tasks.spider.loading import is_python_file
from tasks.spider.log_writer import LogWriter, Store
from tasks.spider.messages import Launch, Source, SpiderUnavailable
from tasks.spider.runner import SpiderPool, spider_names

logger = logging.getLogger(__name__)

_RETRY_SECONDS = 10.0


def source_at(location: str) -> Source:
    """A module is also looked for in the current folder."""
    path = Path(location)
    is_path = is_python_file(path.name) or path.is_dir()
    return Source(str(path.absolute())) if is_path else Source(location, search_path=(str(Path.cwd()),))


class Catalogue:
    def __init__(self, settings: Settings, log_store: Callable[[str, int], Store] | None = None) -> None:
        self._settings, self._log_store = settings, log_store
        self._named: dict[str, Source] = {}
        self._pools: dict[str, SpiderPool] = {}
        self._hosted: dict[str, tuple[int, LastingPool]] = {}  # by crawl, with the run
        self._broken: dict[str, float] = {}
        self._locks: dict[str, threading.Lock] = {}
        for source in map(source_at, settings.spider_locations):
            try:
                self._named |= dict.fromkeys(spider_names(source), source)
            except SpiderUnavailable as error:
                raise UsageError(f"--spider or PGCRAWL_SPIDERS is wrong: {error}") from None

    def _log(self, crawl: str, run: int) -> LogWriter:
        return LogWriter(self._log_store(crawl, run) if self._log_store else None)

    def keys(self) -> list[str]:
        """What the worker announces. A spider that failed to load is left out for a while."""
        registered = registry.keys() if self._settings.is_local else []
        loadable = [key for key in (*self._named, *registered) if self._broken.get(key, 0) < time.monotonic()]
        return [*loadable, *map(registry.host_key, self._hosted.copy())]

    def pool(self, crawl: str, run: int, options: CrawlOptions) -> SpiderPool:
        """For a turn. A new run, or a new command, gets new processes, and so the code as it is then."""
        if options.one_process:
            hosted_run, hosted = self._hosted.get(crawl) or (None, None)
            if hosted is None or hosted_run != run:
                raise SpiderUnavailable(f"this worker does not host the spider of {crawl}")
            return hosted
        key, launch, registered_at = self._find(crawl, options)
        identity = repr((crawl, run, launch, registered_at, _modified(launch.source)))
        with self._locks.setdefault(key, threading.Lock()):
            if (pool := self._pools.get(identity)) is None:
                with self._loading(key, crawl, launch):
                    pool = self._pools[identity] = SpiderPool(
                        launch, self._settings.spider_processes, self._log(crawl, run)
                    )
        return pool

    def lasting_pool(
        self, crawl: str, run: int, options: CrawlOptions, saved: SpiderNews, fatal_urls: set[str]
    ) -> LastingPool:
        """For the worker that hosts a run. Its turns get the process once it is offered."""
        key, launch, _ = self._find(crawl, options)
        launch = launch._replace(state=saved.state, settled_state=saved.settled_state)
        with self._loading(key, crawl, launch):
            return LastingPool(launch, self._log(crawl, run), saved, fatal_urls)

    def offer(self, crawl: str, run: int, pool: LastingPool) -> None:
        self._hosted[crawl] = run, pool

    def withdraw(self, crawl: str) -> None:
        self._hosted.pop(crawl, None)

    def _find(self, crawl: str, options: CrawlOptions) -> tuple[str, Launch, int]:
        """The key that announces the spider, and when a command registered it."""
        key, name = registry.crawl_key(crawl), options.spider or ""
        found = registry.read(key) if self._settings.is_local else None
        if found is None:
            if name not in self._named:
                raise SpiderUnavailable(f"this worker does not have the spider {name}")
            key, found = name, (self._named[name], 0)
        seconds = self._settings.callback_seconds
        return key, Launch(found[0], name, options.arguments, seconds, options.spider_settings), found[1]

    @contextlib.contextmanager
    def _loading(self, key: str, crawl: str, launch: Launch) -> Iterator[None]:
        if self._broken.get(key, 0) > time.monotonic():
            raise SpiderUnavailable(f"the spider {launch.name} failed to load")
        try:
            yield
        except SpiderUnavailable as error:
            logger.error("The spider %s of %s cannot be loaded: %s", launch.name, crawl, error)
            self._broken[key] = time.monotonic() + _RETRY_SECONDS
            raise

    def retire_idle(self, in_use: list[SpiderPool]) -> None:
        for identity, pool in self._pools.copy().items():
            if pool.processes.is_empty and pool not in in_use:
                del self._pools[identity]


def _modified(source: Source) -> int:
    try:
        return Path(source.location).stat().st_mtime_ns
    except OSError:
        return 0
