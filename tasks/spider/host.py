"""What runs in a spider's process."""

import contextlib
import functools
import logging
import os
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from tasks.spider import calling, loading
from tasks.spider.messages import Call, Launch, Output, Profile, Source, SpiderError, SpiderUnavailable

HOSTED = "PGCRAWL_IN_SPIDER_PROCESS"
_loaded: list[Callable[[Call], Output | SpiderError]] = []
_timers: list[Callable[[], str | None]] = []


@contextlib.contextmanager
def _loading(source: Source, settings: Mapping[str, Any] | None = None) -> Iterator[dict[str, type[Any]]]:
    os.environ[HOSTED] = "1"
    for name, value in source.environment:
        os.environ.pop(name, None)
        os.environ.update({} if value is None else {name: value})
    time.tzset()
    logging.basicConfig(level=logging.INFO, format="[%(asctime)s: %(levelname)s/%(name)s] %(message)s")
    if os.access(folder := loading.working_folder(source), os.X_OK):
        os.chdir(folder)
    try:
        yield loading.find_spiders(source, settings)
    except SpiderUnavailable:
        raise
    except BaseException as error:
        raise SpiderUnavailable(loading.users_traceback(error)) from None


def names(source: Source) -> list[str]:
    with _loading(source) as spiders:
        return list(spiders)


def load(launch: Launch) -> Profile:
    with _loading(launch.source, launch.settings) as spiders:
        if launch.name not in spiders:
            raise SpiderUnavailable(f"{launch.source.location} no longer has the spider {launch.name}")
        if loading.is_scrapy(kind := spiders[launch.name]):
            from tasks.spider.scrapy.serving import HostedSpider

            crawler = loading.create_crawler(kind, launch.source, launch.arguments, launch.settings or {})
            hosted = HostedSpider(crawler, launch)
            _loaded[:], _timers[:] = [hosted.perform], [hosted.run_timers]
            return hosted.profile
        spider = loading.create(kind, launch.arguments)
        _loaded[:], _timers[:] = [functools.partial(calling.perform, spider)], []
        return calling.profile_of(spider)


def run_timers() -> str | None:
    """Returns the reason to close, if there is one. Only a Scrapy spider has timers."""
    return _timers[0]() if _timers else None


def perform(call: Call) -> Output | SpiderError:
    """An error is returned, since raising it would retire the process."""
    try:
        return _loaded[0](call)
    except BaseException as error:
        return SpiderError(loading.users_traceback(error))
