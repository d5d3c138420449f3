"""A body's text: its charset comes from a BOM, else the header, else a meta tag, else a guess."""

import codecs
import re

import webencodings

_BOMS = ((codecs.BOM_UTF8, "utf-8"), (codecs.BOM_UTF16_LE, "utf-16le"), (codecs.BOM_UTF16_BE, "utf-16be"))
_CHARSET = r"""charset\s*=\s*["']?\s*([-\w:.]+)"""
_IN_HEADER = re.compile(_CHARSET, re.IGNORECASE)
_IN_META = re.compile(rf"<!--.*?-->|<meta[\s/][^>]*?{_CHARSET}".encode(), re.IGNORECASE | re.DOTALL)
_PRESCAN_BYTES = 4096
_HTML_START = re.compile(
    rb"(?:\xef\xbb\xbf)?\s*<(?:!doctype html|html|head|body|title|script|div|h1|p|a|!--)[\s>]", re.I
)


def media_type(content_type: str | None) -> str | None:
    return re.split("[;,]", content_type or "", maxsplit=1)[0].strip().lower() or None


def is_html(kind: str | None, body: bytes) -> bool:
    return kind in ("text/html", "application/xhtml+xml") if kind else _HTML_START.match(body) is not None


def _known(label: str) -> str | None:
    encoding = webencodings.lookup(label)
    return None if encoding is None else str(encoding.name)


def sniff_charset(body: bytes, content_type: str | None) -> str:
    """The WHATWG name of the encoding."""
    for bom, name in _BOMS:
        if body.startswith(bom):
            return name
    if (stated := _IN_HEADER.search(content_type or "")) and (in_header := _known(stated[1])):
        return in_header
    for meta in _IN_META.finditer(body, 0, _PRESCAN_BYTES):
        if meta[1] and (in_meta := _known(meta[1].decode())):
            # A tag that could be read as ASCII is not in UTF-16.
            return "utf-8" if in_meta.startswith("utf-16") else in_meta
    try:
        body.decode("utf-8")
    except UnicodeDecodeError:
        return "windows-1252"
    return "utf-8"


def decode(body: bytes, charset: str) -> str:
    # Browsers read gbk as its superset.
    return str(webencodings.decode(body, "gb18030" if charset == "gbk" else charset, errors="replace")[0])
