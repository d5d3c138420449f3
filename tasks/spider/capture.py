"""In a spider's process: keeps what its code prints or logs, and returns it with each call's output.

A log is JSON Lines. Each line has a time, a level, the URL of the call, and the text.
"""

import contextlib
import io
import json
import logging
import os
import sys
import threading
import time
from contextvars import ContextVar
from typing import Any

from tasks.spider import host
from tasks.spider.messages import Call, Launch, Output, Profile, SpiderError
from tasks.system import subprocesses

PRINTED = "PRINT"
current_url = ContextVar[str | None]("current_url", default=None)  # a Scrapy spider's calls overlap
_LONGEST_TEXT = 8000
_LONGEST_FAULT = 3900  # a worker keeps only the end of a longer one, which may not name the error
_MOST_IN_A_CALL = 64_000  # bytes
_ESCAPES = {code: f"\\x{code:02x}" for code in (*range(0x20), *range(0x7F, 0xA0)) if chr(code) not in "\t\n"}


def log_line(level: str, url: str | None, text: str) -> str:
    """Control characters are spelled out, since a page's text must not steer a terminal."""
    return json.dumps([time.time(), level, url, _harmless(text)]) + "\n"


def _shortened(text: str, most: int) -> str:
    """A traceback needs its end, and an error with a long message its start."""
    half = most // 2
    return text if len(text) <= most else f"{text[:half]} ... ({len(text) - most:,} characters) ... {text[-half:]}"


def _harmless(text: str) -> str:
    cut = _shortened(text, _LONGEST_TEXT)
    return cut.replace("\r\n", "\n").translate(_ESCAPES).encode(errors="backslashreplace").decode()


class _Journal(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self.streams: list[_Stream] = []
        self.has_news = False
        self._lines: list[str] = []
        self._size = self._left_out = 0
        self._guard = threading.RLock()

    def emit(self, record: logging.LogRecord) -> None:
        try:
            self.add(record.levelname, f"[{record.name}] {self.format(record).rstrip()}")
        except Exception:
            self.handleError(record)

    def add(self, level: str, text: str) -> None:
        with self._guard:
            self.has_news = True
            if self._size >= _MOST_IN_A_CALL:
                self._left_out += 1
                return
            self._lines.append(line := log_line(level, current_url.get(), text))
            self._size += len(line)
            subprocesses.leave_note(line)
            shown = text if level == PRINTED else f"[{time.strftime('%F %T')}: {level}] {text}"
            print(_harmless(shown), file=sys.__stderr__)  # the worker's own log

    def take(self) -> str:
        if not self.has_news:
            return ""
        with self._guard:
            for stream in self.streams:
                stream.end_line()
            if self._left_out:
                self._lines.append(
                    log_line("WARNING", current_url.get(), f"{self._left_out:,} more lines are left out")
                )
            log, self._lines, self._size, self._left_out, self.has_news = "".join(self._lines), [], 0, 0, False
            subprocesses.clear_notes()
        return log


class _Stream(io.RawIOBase):
    def __init__(self, descriptor: int) -> None:
        self._descriptor, self._begun = descriptor, b""
        self.name = "<stdout>" if descriptor == 1 else "<stderr>"

    def close(self) -> None:
        """A spider may wrap it anew, and the old wrapper then closes it."""

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self._descriptor

    def write(self, data: Any) -> int:
        if os.getpid() != _pid:  # a fork's lines would never be taken
            return os.write(self._descriptor, data)
        _journal.has_news = True
        *lines, self._begun = (self._begun + bytes(data)).split(b"\n")
        for line in lines:
            _journal.add(PRINTED, line.removesuffix(b"\r").decode(errors="replace"))
        if len(self._begun) > _MOST_IN_A_CALL:
            self.end_line()
        return len(data)

    def end_line(self) -> None:
        begun, self._begun = self._begun, b""
        if begun:
            _journal.add(PRINTED, begun.decode(errors="replace"))


_journal, _pid = _Journal(), os.getpid()


def _pass_breakpoint(*_: object, **__: object) -> None:
    """The debugger would find no input, and fail the URL."""
    _journal.add("WARNING", "breakpoint() does not stop a crawl: use `pgcrawl parse URL --spider FILE --crawl NAME`")


def load(launch: Launch) -> Profile:
    """What is printed meanwhile comes with the first call."""
    _journal.streams += [_Stream(1), _Stream(2)]
    sys.stdout, sys.stderr = (
        io.TextIOWrapper(stream, "utf-8", "backslashreplace", write_through=True) for stream in _journal.streams
    )
    sys.breakpointhook = _pass_breakpoint
    logging.basicConfig(level=logging.INFO, format="%(message)s", handlers=[_journal])
    logging.getLogger(launch.name).setLevel(logging.DEBUG)  # the level of the spider's `log()`
    return host.load(launch)


def perform(call: Call) -> Output | SpiderError:
    current_url.set(call.request.url if call.request else None)
    output = host.perform(call)
    with contextlib.suppress(Exception):
        sys.stdout.flush()  # the spider may have put a buffered one in its place
    log = _journal.take()
    if isinstance(output, SpiderError):
        output.log, output.args = log, (_shortened(str(output), _LONGEST_FAULT),)
        return output
    if output.error:
        output = output._replace(error=_shortened(output.error, _LONGEST_FAULT))
    return output._replace(log=log) if log else output
