"""Sitemaps, their indexes, lists of URLs, RSS and Atom, told apart by their content.

An XML parser would stop at the first bare `&`, which real sitemaps are full of. So the elements are found by pattern,
which also means that no entity is ever expanded.
"""

import re
import zlib
from collections.abc import Iterator
from typing import NamedTuple

from tasks.extract import decoding
from tasks.extract.relations import Target
from tasks.policy.urls import Resolver, Url

MAX_SITEMAP_BYTES = 50 * 2**20
MAX_SITEMAP_URLS = 100_000  # twice what the protocol allows
GZIP_MAGIC = b"\x1f\x8b"
MAX_GZIP_LAYERS = 3
_PEEK_BYTES = 16 * 1024
_LONGEST_ENTRY = 64 * 1024
_DEEPEST = 100

_PROLOGUE = rb"(?:\s++|<\?.*?\?>|<!--.*?-->|<!DOCTYPE[^\[>]*+(?:\[.*?\]\s*+)?>)*+"
_ROOT = re.compile(_PROLOGUE + rb"<([\w.-]+:)?(urlset|sitemapindex|rss|feed|RDF)[\s>]", re.DOTALL)
_LIST_START = re.compile(rb"\s*https?://\S+[ \t]*(?:[\r\n]|\Z)", re.IGNORECASE)
_CDATA = rb"<!\[CDATA\[.*?(?:\]\]>|\Z)"
_FILES = (b"loc", b"content_loc", b"thumbnail_loc", b"icon", b"logo")
_MEDIA = (b"enclosure", b"content", b"thumbnail", b"image")
_LINKED = {"alternate": Target.PAGE, "enclosure": Target.ASSET, "next": Target.SITEMAP, "prev-archive": Target.SITEMAP}
_ATTRIBUTES = rb"""\s(?:=\s*+(?:"[^"<]*+"|'[^'<]*+')|[^<>=]++|=)*+"""  # a value may hold `>`
_TAG = (
    rb"<!--.*?(?:-->|\Z)|%b|<(?P<end>/)?(?P<prefix>[\w.-]++:)?(?P<name>%%b)(?P<attributes>%b|/)?>"
    rb"(?P<text>(?:[^<]++|%b)*+)" % (_CDATA, _ATTRIBUTES, _CDATA)
)
_ANY_TAG = re.compile(_TAG % rb"[\w.-]++", re.DOTALL)
_WANTED_TAG = re.compile(_TAG % (rb"(?<!/)(?:%b)" % b"|".join((b"link", b"guid", *_FILES, *_MEDIA))), re.DOTALL)
_ATTRIBUTE = re.compile(r"""\s([\w:]++)\s*+=\s*+(?:"([^"]*+)"|'([^']*+)')""")
_ESCAPE = re.compile(r"<!\[CDATA\[(.*?)(?:\]\]>|\Z)|&(amp|lt|gt|quot|apos|#[0-9]{1,7}|#x[0-9a-fA-F]{1,6});", re.DOTALL)
_NAMED = {"amp": "&", "lt": "<", "gt": ">", "quot": '"', "apos": "'"}


class Entry(NamedTuple):
    target: Target
    reference: str
    is_listed: bool = True  # and not a translation, an image or the like of one that is


def _as_ascii_superset(body: bytes) -> bytes:
    return decoding.decode(body, charset).encode() if (charset := decoding.bom_charset(body)) else body


def _peek(start: bytes) -> bytes:
    start = start[:_PEEK_BYTES]
    for _ in range(MAX_GZIP_LAYERS):
        if start.startswith(GZIP_MAGIC):
            try:
                start = zlib.decompressobj(16 + zlib.MAX_WBITS).decompress(start, _PEEK_BYTES)
            except zlib.error:
                return b""
    return _as_ascii_superset(start)


def is_sitemap(start: bytes) -> bool:
    """From the first bytes of a body, compressed or not."""
    start = _peek(start)
    return bool(_ROOT.match(start) or _LIST_START.match(start))


def is_feed(start: bytes) -> bool:
    """Whether a body that `is_sitemap` accepts is RSS or Atom."""
    root = _ROOT.match(_peek(start))
    return root is not None and root[2] not in (b"urlset", b"sitemapindex")


def read_sitemap(body: bytes, url: Url) -> Iterator[Entry]:
    """For an uncompressed body that `is_sitemap` accepts."""
    charset = "utf-8" if decoding.bom_charset(body) else decoding.xml_charset(body) or "utf-8"
    body = _as_ascii_superset(body)
    if root := _ROOT.match(body, 0, 2 * _PEEK_BYTES):
        return _entries(body, root, charset, url)
    lines = re.finditer(rb"(?im)(?:^|\r)[ \t]*+(https?://[^\r\n]{1,%d})" % _LONGEST_ENTRY, body)
    return (Entry(Target.PAGE, decoding.decode(line[1], charset).strip()) for line in lines)


def _entries(body: bytes, root: re.Match[bytes], charset: str, url: Url) -> Iterator[Entry]:
    # Extensions, like image:loc, have another prefix than the root's.
    own_prefix, is_feed = b"" if root[2] == b"RDF" else root[1] or b"", root[2] not in (b"urlset", b"sitemapindex")
    listed = Target.SITEMAP if root[2] == b"sitemapindex" else Target.PAGE
    for match, attributes, base in _elements(body, charset, url):
        name, is_own = match["name"], (match["prefix"] or b"") == own_prefix
        relation, written = attributes.get("rel"), attributes.get("href") or attributes.get("url")
        if is_own and name in ((b"link", b"guid") if is_feed else (b"loc",)) and relation in (None, "alternate"):
            target, is_listed = listed, True
        elif name == b"link" and relation in _LINKED:
            target, is_listed = _LINKED[relation], False
        elif name in _FILES or (name in _MEDIA and written):
            target, is_listed = Target.ASSET, False
        else:
            continue
        text = _ESCAPE.sub(_unescape, written or decoding.decode(match["text"], charset)).strip()
        if text and (name != b"guid" or (text.startswith("http") and attributes.get("isPermaLink") != "false")):
            yield Entry(target, joined.href if base and (joined := base.resolve(text)) else text, is_listed)


def _elements(body: bytes, charset: str, url: Url) -> Iterator[tuple[re.Match[bytes], dict[str, str], Resolver | None]]:
    """Start tags, each with its attributes and the `xml:base` that holds there, if any."""
    bases: list[tuple[bytes, Resolver]] = []  # of the open elements that state one, and those of the same name within
    for match in (_ANY_TAG if b"xml:base" in body else _WANTED_TAG).finditer(body):
        name, written = match["name"], match["attributes"] or b""
        if name is None or len(written) > _LONGEST_ENTRY:
            continue
        is_like_innermost = bool(bases) and bases[-1][0] == name
        if match["end"]:
            del bases[len(bases) - is_like_innermost :]
            continue
        found = _ATTRIBUTE.findall(decoding.decode(written, charset)) if written else []
        attributes, base = {key: double or single for key, double, single in found}, bases[-1][1] if bases else None
        if stated := attributes.get("xml:base"):
            resolved = (base or Resolver(url)).resolve(_ESCAPE.sub(_unescape, stated))
            base = Resolver(resolved) if resolved else base
        if base and (stated or is_like_innermost) and not written.endswith(b"/") and len(bases) < _DEEPEST:
            bases.append((name, base))
        if match.end() - match.start() <= _LONGEST_ENTRY:
            yield match, attributes, base


def _unescape(match: re.Match[str]) -> str:
    if (name := match[2]) is None:
        return match[1]
    if name in _NAMED:
        return _NAMED[name]
    number = int(name[2:], 16) if name[1] == "x" else int(name[1:])
    return decoding.escaped_character(number)
