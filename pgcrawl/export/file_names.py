"""Names for the files of a folder that are safe, and distinct on Linux, macOS and Windows."""

import hashlib
import itertools
import re
import unicodedata
from urllib.parse import unquote

from tasks.policy.urls import split_routed

_PAGE_SUFFIX = re.compile(r"\.(html?|xhtml|php|aspx?|md|txt)$", re.IGNORECASE)
_DEVICE = re.compile(r"(?=(?:con|prn|aux|nul|com[0-9¹²³]|lpt[0-9¹²³])(?:\.|$))", re.IGNORECASE)
_LONGEST_SEGMENT, _MOST_SEGMENTS = 100, 12


def _safe(segment: str) -> str:
    """Never empty, hidden, `..` or one of Windows' devices, and never ending like a Markdown file or an index."""
    segment = re.sub(r"[^\w.-]", lambda odd: odd[0] if unicodedata.category(odd[0]).startswith("M") else "_", segment)
    segment = segment.encode()[:_LONGEST_SEGMENT].decode(errors="ignore")
    segment = re.sub(r"^\.|\.(?=(md|jsonl)?$)", "_", segment, flags=re.IGNORECASE)
    return "_" + segment if _DEVICE.match(segment) else segment or "_"


def _digest(text: str) -> str:
    return "-" + hashlib.sha256(text.encode()).hexdigest()[:12]


class FileNames:
    """Those of one folder. They are kept in a temporary database, since there may be millions."""

    def __init__(self) -> None:
        import sqlite3  # late, since every command imports this module

        self._taken = sqlite3.connect("")
        self._taken.execute("CREATE TABLE taken (key text PRIMARY KEY, path text) WITHOUT ROWID")

    def close(self) -> None:
        self._taken.close()

    def for_markdown(self, href: str) -> str:
        """A name that had to be changed gets a digest of its URL."""
        host, *folders, last, has_query = _parts(href)
        wanted = [*folders, _PAGE_SUFFIX.sub("", last) or "index"]
        *kept, stem = map(_safe, wanted[-_MOST_SEGMENTS:])
        return self._claim(href, [_safe(host), *kept], stem, ".md", is_plain=[*kept, stem] == wanted and not has_query)

    def for_body(self, href: str, stem: str, extension: str) -> str:
        """A query gives a digest only to a file that has no name but the URL's, like `download?id=3`."""
        host, *folders, last, has_query = _parts(href)
        kept = list(map(_safe, [host, *folders[1 - _MOST_SEGMENTS :]]))
        is_named = last == stem + extension or not last.startswith(stem)
        stem = re.sub("^-", "_", _safe(stem or "index"))  # or `*.pdf` would give a program an option
        return self._claim(href, kept, stem, extension, is_plain=is_named or not has_query)

    def _claim(self, href: str, folders: list[str], stem: str, extension: str, *, is_plain: bool) -> str:
        parent = ""
        for folder in folders:
            spellings = (self._take(parent + folder + "_" * extra, end="/") for extra in itertools.count())
            parent = next(filter(None, spellings))
        name = parent + stem + ("" if is_plain else _digest(href)) + extension
        while not self._take(name):
            # Requests that differ only in their bodies have one URL.
            href, is_plain = href if is_plain else f"{href}?{name}", False
            name = parent + stem + _digest(href) + extension
        return name

    def _take(self, path: str, end: str = "") -> str | None:
        """None if it is taken. A folder, which ends in a slash, is shared under the spelling that came first."""
        key = unicodedata.normalize("NFD", path).upper().casefold()
        if found := self._taken.execute("SELECT path FROM taken WHERE key = ?", [key]).fetchone():
            return found[0] if end and found[0].endswith(end) else None
        self._taken.execute("INSERT INTO taken VALUES (?, ?)", [key, path + end])
        return path + end


def _parts(href: str) -> list[str]:
    """The host, the segments of the path, and last whatever follows the path."""
    url = split_routed(href)
    assert url is not None
    return [url.host, *map(unquote, url.path[1:].split("/")), url.target[len(url.path) :] + url.route]
