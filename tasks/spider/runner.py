"""Calls a spider in processes of its own, and words their failures for its author."""

import functools
from pathlib import Path

from tasks.spider import capture, host
from tasks.spider.log_writer import LogWriter
from tasks.spider.messages import (
    Call,
    CallbackTimeout,
    Launch,
    Output,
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


def _report(failure: ProcessFailed) -> str:
    stack = "\n".join(frame for frame in failure.frames if _OWN_FILES not in frame)[-_LONGEST_REPORT:]
    where = f"Traceback (most recent call last):\n{stack}\n" if stack else ""
    subject = "It" if isinstance(failure, ProcessTimeout) else "Its process"
    return failure.message[-_LONGEST_REPORT:] or f"{where}{subject} {failure}"


def spider_names(source: Source) -> list[str]:
    try:
        return call_once(host.names, source, seconds=60)
    except ProcessFailed as failure:
        raise SpiderUnavailable(_report(failure)) from None


class SpiderPool:
    def __init__(self, launch: Launch, most: int, log: LogWriter | None = None) -> None:
        self.log = log or LogWriter()
        self.processes = ProcessPool(functools.partial(capture.load, launch), most, _GROW_AFTER, _IDLE_SECONDS)
        self._seconds = launch.seconds
        try:
            self.profile: Profile = self.processes.setup_result()
        except BaseException as error:
            self.processes.close()
            if isinstance(error, ProcessFailed):
                self.log.add_failure(error.notes, None, _report(error))
            raise SpiderUnavailable(_report(error)) if isinstance(error, ProcessFailed) else error from None

    def call(self, call: Call, *, is_last_try: bool = False) -> Output:
        """A process may be killed from outside, so a call whose process dies is made once more."""
        try:
            output = self.processes.call(capture.perform, call, seconds=self._seconds)
        except ProcessFailed as failure:
            self.log.add_failure(failure.notes, call, _report(failure))
            if failure.in_setup:
                raise SpiderUnavailable(_report(failure)) from None
            if isinstance(failure, ProcessTimeout):
                raise CallbackTimeout(_report(failure)) from None
            if is_last_try:
                raise SpiderError(_report(failure)) from None
            return self.call(call, is_last_try=True)
        if isinstance(output, SpiderError):
            self.log.add_failure(output.log, call, report := str(output)[-_LONGEST_REPORT:])
            raise SpiderError(report)
        self.log.add(output.log)
        if call.purpose is Purpose.CLOSE:
            self.log.flush()
        return output
