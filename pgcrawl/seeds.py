"""Seeds from the command line and from a text file, checked before anything starts."""

import codecs
import contextlib
import io
import re
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from models.errors import UsageError
from tasks.policy.urls import Url, normalise, request_digest

_CREDENTIALS = re.compile(r"\s*https?://[^/?#\\]*@", re.IGNORECASE)
_BARE_HOST = re.compile(r"(localhost|[\w-]+(\.[\w-]+)+)(:\d+)?(/\S*)?")
_SEVERAL_COLUMNS = re.compile(r"\t|[\s,;]\"?https?://|^\s*https?://[^/?#]*[,;]", re.IGNORECASE)
_MOST_WARNINGS = 20


def parse_seed(text: str) -> Url:
    if _CREDENTIALS.match(text):
        raise UsageError("a URL holds a user name or password, which pgcrawl does not send: remove it")
    if url := normalise(text):
        return url
    shown = text if len(text) <= 100 else text[:100] + "..."
    example = f"https://{shown}" if _BARE_HOST.fullmatch(text) else "https://example.com/"
    raise UsageError(f"{shown!r} is not an http or https URL: write it like {example}")


class Seeds:
    """Kept in a temporary file, so that a long list takes no memory."""

    def __init__(self) -> None:
        self.count = 0
        self._spool = tempfile.TemporaryFile("w+", encoding="utf-8")  # noqa: SIM115
        self._first_domain = ""
        self._checksum = 0

    def add(self, url: Url) -> None:
        self.count += 1
        self._spool.write(url.href + "\n")
        self._first_domain = min(self._first_domain or url.domain, url.domain)
        self._checksum += int(request_digest("GET", url.href), 16)  # a sum, so that the order does not matter

    def add_file(self, name: str, warn: Callable[[str], None]) -> None:
        """One URL to a line. A bad line is reported with its number, and the rest go on."""
        before, complaints, bad = self.count, [], 0
        for number, line in enumerate(_lines(name), 1):
            if not (text := line.strip().lstrip("\ufeff")) or text.startswith("#"):
                continue
            try:
                self.add(_parse_line(text))
            except UsageError as error:
                bad += 1
                complaints += [f"{name}, line {number}: {error}"] if bad <= _MOST_WARNINGS else []
        if self.count == before:
            raise UsageError(f"no URL in {complaints[0]}" if bad else f"no URL in {name}: put one on each line")
        for complaint in complaints:
            warn(f"skipped {complaint}")
        if bad > _MOST_WARNINGS:
            warn(f"skipped {bad - _MOST_WARNINGS} more bad lines of {name}")

    def crawl_name(self, scope: str) -> str:
        """The same seeds and scope always give the same name: that is how a command resumes."""
        return f"{self._first_domain.strip('[]')[:60]}-{request_digest(scope, str(self._checksum))[:8]}"

    def __iter__(self) -> Iterator[str]:
        self._spool.seek(0)
        return (line.rstrip("\n") for line in self._spool)

    def close(self) -> None:
        self._spool.close()


def _parse_line(text: str) -> Url:
    if "\ufffd" in text or "\0" in text:
        raise UsageError("it is not UTF-8 text: save the file as plain text in UTF-8")
    if _SEVERAL_COLUMNS.search(text.partition("?")[0]) or "\t" in text:
        raise UsageError("it has several columns: put one URL, and nothing else, on each line")
    return parse_seed(text)


def _lines(name: str) -> Iterator[str]:
    try:
        with contextlib.ExitStack() as stack:
            source = sys.stdin.fileno() if name == "-" else Path(name).expanduser()
            raw = stack.enter_context(io.BufferedReader(io.FileIO(source, closefd=name != "-")))
            is_utf16 = raw.peek(2)[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
            yield from stack.enter_context(io.TextIOWrapper(raw, "utf-16" if is_utf16 else "utf-8-sig", "replace"))
    except OSError as error:
        raise UsageError(f"cannot read the seeds in {name}: {error.strerror}") from None
