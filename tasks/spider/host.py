"""What runs in a spider's process."""

import contextlib
import logging
import os
from collections.abc import Iterator

from tasks.spider import calling, loading
from tasks.spider.messages import Call, Launch, Output, Profile, Source, SpiderError, SpiderUnavailable
from tasks.spider.spider import Spider

HOSTED = "PGCRAWL_IN_SPIDER_PROCESS"
_loaded: list[Spider] = []


@contextlib.contextmanager
def _loading(source: Source) -> Iterator[dict[str, type[Spider]]]:
    os.environ[HOSTED] = "1"
    for name, value in source.environment:
        os.environ.pop(name, None)
        os.environ.update({} if value is None else {name: value})
    logging.basicConfig(level=logging.INFO, format="[%(asctime)s: %(levelname)s/%(name)s] %(message)s")
    if source.folder and os.access(source.folder, os.X_OK):
        os.chdir(source.folder)
    try:
        yield loading.find_spiders(source)
    except SpiderUnavailable:
        raise
    except BaseException as error:
        raise SpiderUnavailable(loading.users_traceback(error)) from None


def names(source: Source) -> list[str]:
    with _loading(source) as spiders:
        return list(spiders)


def load(launch: Launch) -> Profile:
    with _loading(launch.source) as spiders:
        if launch.name not in spiders:
            raise SpiderUnavailable(f"{launch.source.location} no longer has the spider {launch.name}")
        _loaded.append(loading.create(spiders[launch.name], launch.arguments))
        return calling.profile_of(_loaded[0])


def perform(call: Call) -> Output | SpiderError:
    """An error is returned, since raising it would retire the process."""
    try:
        return calling.perform(_loaded[0], call)
    except BaseException as error:
        return SpiderError(loading.users_traceback(error))
