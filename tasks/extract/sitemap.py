"""Sitemaps, their indexes, lists of URLs, RSS and Atom, told apart by their content.

An XML parser would stop at the first bare `&`, which real sitemaps are full of. So the elements are found by pattern,
which also means that no entity is ever expanded.
"""

import re
import zlib
from collections.abc import Iterator
from typing import NamedTuple

from tasks.extract import decoding

MAX_SITEMAP_BYTES = 50 * 2**20
MAX_SITEMAP_URLS = 100_000  # twice what the protocol allows
GZIP_MAGIC = b"\x1f\x8b"
MAX_GZIP_LAYERS = 3
_PEEK_BYTES = 16 * 1024
_LONGEST_ENTRY = 64 * 1024

_PROLOGUE = rb"(?:\s++|<\?.*?\?>|<!--.*?-->|<!DOCTYPE[^\[>]*+(?:\[.*?\]\s*+)?>)*+"
_ROOT = re.compile(_PROLOGUE + rb"<([\w.-]+:)?(urlset|sitemapindex|rss|feed|RDF)[\s>]", re.DOTALL)
_LIST_START = re.compile(rb"\s*https?://\S+[ \t]*(?:[\r\n]|\Z)", re.IGNORECASE)
_XML_BASE = re.compile(rb"""[^<>]*?\sxml:base\s*=\s*["']([^"'<>]*)""")
_CDATA = rb"<!\[CDATA\[.*?(?:\]\]>|\Z)"
_ATTRIBUTE = re.compile(r"""\s([\w:]++)\s*+=\s*+(?:"([^"]*+)"|'([^']*+)')""")
_ESCAPE = re.compile(r"<!\[CDATA\[(.*?)(?:\]\]>|\Z)|&(amp|lt|gt|quot|apos|#[0-9]{1,7}|#x[0-9a-fA-F]{1,6});", re.DOTALL)
_NAMED = {"amp": "&", "lt": "<", "gt": ">", "quot": '"', "apos": "'"}


class Sitemap(NamedTuple):
    is_index: bool
    references: Iterator[str]
    base: str | None = None


def _as_ascii_superset(body: bytes) -> bytes:
    return decoding.decode(body, charset).encode() if (charset := decoding.bom_charset(body)) else body


def is_sitemap(start: bytes) -> bool:
    """From the first bytes of a body, compressed or not."""
    start = start[:_PEEK_BYTES]
    for _ in range(MAX_GZIP_LAYERS):
        if start.startswith(GZIP_MAGIC):
            try:
                start = zlib.decompressobj(16 + zlib.MAX_WBITS).decompress(start, _PEEK_BYTES)
            except zlib.error:
                return False
    start = _as_ascii_superset(start)
    return bool(_ROOT.match(start) or _LIST_START.match(start))


def read_sitemap(body: bytes) -> Sitemap:
    """For an uncompressed body that `is_sitemap` accepts."""
    charset = "utf-8" if decoding.bom_charset(body) else decoding.xml_charset(body) or "utf-8"
    body = _as_ascii_superset(body)
    if root := _ROOT.match(body, 0, 2 * _PEEK_BYTES):
        # Extensions, like image:loc, have another prefix than the root's.
        prefix = b"" if root[2] == b"RDF" else re.escape(root[1] or b"")
        element = prefix + (b"loc" if root[2] in (b"urlset", b"sitemapindex") else b"(?:link|guid)")
        stated = _XML_BASE.match(body, root.end() - 1, root.end() + _PEEK_BYTES)
        base = decoding.decode(stated[1], charset) if stated else None
        return Sitemap(root[2] == b"sitemapindex", _elements(body, root.end(), element, charset), base)
    lines = re.finditer(rb"(?im)(?:^|\r)[ \t]*+(https?://[^\r\n]{1,%d})" % _LONGEST_ENTRY, body)
    return Sitemap(False, (decoding.decode(line[1], charset).strip() for line in lines))


def _elements(body: bytes, start: int, name: bytes, charset: str) -> Iterator[str]:
    wanted = rb"<%b(\s[^<>]*+)?>((?:[^<]++|%b)*+)" % (name, _CDATA)
    for match in re.compile(rb"<!--.*?(?:-->|\Z)|%b|%b" % (_CDATA, wanted), re.DOTALL).finditer(body, start):
        if match.lastindex is None or match.end() - match.start() > _LONGEST_ENTRY:
            continue
        found = _ATTRIBUTE.findall(decoding.decode(match[1], charset)) if match[1] else []
        attributes = {key: double or single for key, double, single in found}
        if attributes.get("rel", "alternate") == "alternate" and attributes.get("isPermaLink") != "false":
            text = _ESCAPE.sub(_unescape, attributes.get("href") or decoding.decode(match[2], charset)).strip()
            if text and (text.startswith("http") or not match[0].startswith(b"<guid")):
                yield text


def _unescape(match: re.Match[str]) -> str:
    if (name := match[2]) is None:
        return match[1]
    if name in _NAMED:
        return _NAMED[name]
    number = int(name[2:], 16) if name[1] == "x" else int(name[1:])
    return chr(number) if 0 < number < 0xD800 or 0xE000 <= number <= 0x10FFFF else "\ufffd"
