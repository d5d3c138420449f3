"""Numbers a process's outputs, so that the newer of two states is known, whichever of their threads wakes first.

It runs in the spider's process, which should not have to import what the worker needs.
"""

import itertools

from tasks.spider import capture
from tasks.spider.messages import Call, Output, SpiderError

_numbers = itertools.count(1)


def perform(call: Call) -> tuple[int, Output | SpiderError]:
    return next(_numbers), capture.perform(call)
