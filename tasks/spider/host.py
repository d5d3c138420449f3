"""The main program of a spider's process. It answers one call at a time, and ends with the process that started it."""

import faulthandler
import logging
import os
import select
import sys
import threading
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

from tasks.spider import calling, loading
from tasks.spider.messages import Launch, SpiderError, SpiderUnavailable
from tasks.spider.spider import Spider

LOAD_SECONDS = 60.0
HOSTED = "PGCRAWL_IN_SPIDER_PROCESS"


def _exit_on_hang_up(channel: Connection) -> None:
    watch = select.poll()
    watch.register(channel, select.POLLHUP)
    watch.poll()
    os._exit(0)


def _within(seconds: float, last_words: int, action: Callable[..., Any], *arguments: Any) -> Any:
    """faulthandler's timer needs no GIL, so it also ends a runaway regex."""
    faulthandler.dump_traceback_later(seconds, file=last_words, exit=True)
    try:
        return action(*arguments)
    except SpiderUnavailable as error:
        return error
    except BaseException as error:
        return SpiderError(loading.users_traceback(error))
    finally:
        faulthandler.cancel_dump_traceback_later()


def _load(launch: Launch, loaded: list[Spider]) -> Any:
    if launch.source.folder and os.access(launch.source.folder, os.X_OK):
        os.chdir(launch.source.folder)
    spiders = loading.find_spiders(launch.source)
    if launch.name is None:
        return list(spiders)
    if launch.name not in spiders:
        raise SpiderUnavailable(f"{launch.source.location} no longer has the spider {launch.name}")
    loaded.append(loading.create(spiders[launch.name], launch.arguments))
    return calling.profile_of(loaded[0])


def serve(channel: Connection, last_words: int) -> None:
    os.environ[HOSTED] = "1"
    faulthandler.enable(last_words, all_threads=False)
    logging.basicConfig(level=logging.INFO, format="[%(asctime)s: %(levelname)s/%(name)s] %(message)s")
    threading.Thread(target=_exit_on_hang_up, args=(channel,), daemon=True).start()
    launch: Launch = channel.recv()
    loaded: list[Spider] = []
    channel.send(_within(LOAD_SECONDS, last_words, _load, launch, loaded))
    while True:
        call = channel.recv()
        channel.send(_within(launch.seconds, last_words, calling.perform, loaded[0], call))


if __name__ == "__main__":
    try:
        serve(Connection(int(sys.argv[1])), int(sys.argv[2]))
    except (EOFError, OSError):
        os._exit(0)
