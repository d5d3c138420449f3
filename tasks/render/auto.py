"""What `--render auto` has learnt about a site. Pages that use the same scripts are taken to behave alike."""

import re
import threading
import zlib
from collections.abc import Iterator
from typing import Any

from tasks.extract.changes import timeless
from tasks.extract.document import read_document
from tasks.extract.landmarks import main_text
from tasks.policy.urls import Url, resolver_for

SAMPLES = 3  # in a row that rendering did not change, before pages like them are taken as they come
_CHECK_GROWTH, _MOST_BETWEEN_CHECKS = 10, 20_000
_MOST_KINDS, _LONGEST_TAG = 32, 2000
_TRIAL_SECONDS = 5.0  # for which others of its kind wait for a page's verdict
_MUST_RENDER = -1
_SOURCE = re.compile(rb"""\bsrc\s*=\s*["']?(?:[^"'?#\s]*/)?([^"'?#\s/]*)""", re.IGNORECASE)
_DATA_BLOCK = re.compile(rb"""\btype\s*=\s*["']?[\w/+.-]*(?:json|template|html)""", re.IGNORECASE)
_ON_LOAD = re.compile(rb"<body\b[^>]{0,2000}\bonload", re.IGNORECASE)
_WORD = re.compile(r"\w+")


def _script_tags(body: bytes) -> Iterator[bytes]:
    """This runs on every page, and `find` takes a third of a pattern's time."""
    for opening in (b"<script", b"<SCRIPT", b"<Script"):
        at = -1
        while (at := body.find(opening, at + 1)) >= 0:
            yield body[at : at + _LONGEST_TAG].partition(b">")[0]


def kind_of(body: bytes) -> str | None:
    """None for a page without scripts, which no browser would change."""
    if body.startswith((b"\xff\xfe", b"\xfe\xff")):
        return "utf-16"
    tags = [tag for tag in _script_tags(body) if not _DATA_BLOCK.search(tag)]
    if not tags:
        return "onload" if (b"onload" in body or b"onLoad" in body) and _ON_LOAD.search(body) else None
    files = [source[1] for tag in tags if (source := _SOURCE.search(tag))]
    return f"{zlib.crc32(b' '.join(sorted(set(files)))):x}+{min(len(tags) - len(files), 8)}"


def is_changed(url: Url, plain_html: str, rendered_html: str) -> bool:
    """Whether rendering added a word to the title or the main content, or a link to the page's own domain."""
    before, after = (_substance(url, html) for html in (plain_html, rendered_html))
    return not after <= before


def _substance(url: Url, html: str) -> set[object]:
    document = read_document(html.encode(errors="replace"), "text/html; charset=utf-8")
    words = _WORD.findall(timeless(f"{document.title or ''} {main_text(html)}"))
    targets = resolver_for(url, document.base, routes=True).resolve_all(document.references)
    return {*words, *(target for target in targets if target and target.domain == url.domain and target != url)}


class RenderStats:
    """For each kind of page: how many were seen, how many rendering left as they were, and when to check again."""

    def __init__(self, saved: dict[str, Any] | None = None) -> None:
        self._kinds: dict[str, list[int]] = saved or {}
        self._changed = threading.Condition()
        self._on_trial: set[str] = set()

    def _record(self, kind: str) -> list[int]:
        own = kind if kind in self._kinds or len(self._kinds) < _MOST_KINDS else "others"
        return self._kinds.setdefault(own, [0, 0, 0])

    def calls_for_browser(self, kind: str) -> bool:
        """If so, `learn` must follow. The first pages of a kind go one by one, so that a static site needs one tab."""
        with self._changed:
            record = self._record(kind)
            self._changed.wait_for(lambda: kind not in self._on_trial or not 0 <= record[1] < SAMPLES, _TRIAL_SECONDS)
            record[0] += 1
            seen, unchanged, next_check = record
            if unchanged >= SAMPLES and seen < next_check:
                return False
            record[2] = min(seen * _CHECK_GROWTH, seen + _MOST_BETWEEN_CHECKS)
            self._on_trial.add(kind)
            return True

    def is_known_to_change(self, kind: str) -> bool:
        with self._changed:
            return self._record(kind)[1] == _MUST_RENDER

    def learn(self, kind: str, *, changed: bool | None) -> None:
        """None if the page could not show it."""
        with self._changed:
            record = self._record(kind)
            if changed is not None and record[1] != _MUST_RENDER:
                record[1] = _MUST_RENDER if changed else record[1] + 1
            self._on_trial.discard(kind)
            self._changed.notify_all()

    def to_save(self) -> dict[str, Any] | None:
        return self._kinds or None
