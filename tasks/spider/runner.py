"""Calls a spider in processes of its own, and words their failures for its author."""

import functools
import threading
from collections.abc import Callable
from pathlib import Path

from models.records import Result, SpiderNews, storable
from tasks.spider import capture, host
from tasks.spider.log_writer import LogWriter
from tasks.spider.messages import (
    Call,
    CallbackTimeout,
    Downloaded,
    Launch,
    Output,
    Prepared,
    Profile,
    Purpose,
    Source,
    SpiderError,
    SpiderUnavailable,
)
from tasks.system.subprocesses import ProcessFailed, ProcessPool, ProcessTimeout, call_once

_GROW_AFTER = 0.5  # a new process takes about this long to start
_IDLE_SECONDS = 30.0
_LONGEST_REPORT = 4000
_OWN_FILES = str(Path(__file__).parent)

Download = Callable[[tuple[Prepared, ...]], tuple[Downloaded, ...]]


def report_of(failure: ProcessFailed) -> str:
    stack = "\n".join(frame for frame in failure.frames if _OWN_FILES not in frame)[-_LONGEST_REPORT:]
    where = f"Traceback (most recent call last):\n{stack}\n" if stack else ""
    subject = "It" if isinstance(failure, ProcessTimeout) else "Its process"
    return failure.message[-_LONGEST_REPORT:] or f"{where}{subject} {failure}"


def spider_names(source: Source) -> list[str]:
    try:
        return call_once(host.names, source, seconds=60)
    except ProcessFailed as failure:
        raise SpiderUnavailable(report_of(failure)) from None


class SpiderPool:
    def __init__(self, launch: Launch, most: int, log: LogWriter | None = None) -> None:
        self.log = log or LogWriter()
        self.processes = self._start(functools.partial(capture.load, launch), most)
        self.news = self.saved_news = SpiderNews()
        self._changed = threading.Condition()
        self._seconds = launch.seconds
        try:
            self.profile: Profile = self.processes.setup_result()
        except BaseException as error:
            self.processes.close()
            if isinstance(error, ProcessFailed):
                self.log.add_failure(error.notes, None, report_of(error))
            raise SpiderUnavailable(report_of(error)) if isinstance(error, ProcessFailed) else error from None

    def _start(self, setup: Callable[[], Profile], most: int) -> ProcessPool:
        return ProcessPool(setup, most, _GROW_AFTER, _IDLE_SECONDS)

    def call(self, call: Call, *, is_last_try: bool = False) -> Output:
        """A process may be killed from outside, so a call whose process dies is made once more."""
        try:
            output = self.processes.call(capture.perform, call, seconds=self._seconds)
        except ProcessFailed as failure:
            self.log.add_failure(failure.notes, call, report_of(failure))
            if failure.in_setup:
                raise SpiderUnavailable(report_of(failure)) from None
            if isinstance(failure, ProcessTimeout):
                raise CallbackTimeout(report_of(failure)) from None
            if is_last_try:
                raise SpiderError(report_of(failure)) from None
            return self.call(call, is_last_try=True)
        return self._checked(call, output)

    def _checked(self, call: Call, output: Output | SpiderError) -> Output:
        if isinstance(output, SpiderError):
            self.log.add_failure(output.log, call, report := str(output)[-_LONGEST_REPORT:])
            raise SpiderError(report)
        self.log.add(output.log)
        if call.purpose is Purpose.CLOSE:
            self.log.flush()
        if output.close_reason is not None:
            self.close_run(storable(output.close_reason))
        return output

    def close_run(self, reason: str) -> None:
        with self._changed:
            if self.news.close_reason is None:
                self.news = self.news._replace(close_reason=reason)

    def output_for(self, digest: str, call: Call, download: Download) -> Output:
        """Of a call about the URL with this digest."""
        if (output := self.call(call)).downloads:
            raise SpiderError("a spider can wait for a download only if it runs in one process")
        return output

    def note_commit(self, results: list[Result]) -> None:
        """These processes remember nothing of a page."""
