"""A body's type and text, by the WHATWG standards: the charset comes from a BOM, the header, a meta tag, or a guess."""

import codecs
import functools
import re
from typing import NamedTuple

import chardetng_py
import webencodings

from tasks.extract.markup import parse

ASCII_AS_IT_IS = ("utf-8", "windows-1252")  # in these, a page of ASCII needs no decoding
GENERIC_XML_TYPES = ("application/xml", "text/xml")
PROSE_TYPES = ("text/plain", "text/markdown")
XML_TYPES = ("application/xhtml+xml", "image/svg+xml", *GENERIC_XML_TYPES)
_BOMS = ((codecs.BOM_UTF8, "utf-8"), (codecs.BOM_UTF16_LE, "utf-16le"), (codecs.BOM_UTF16_BE, "utf-16be"))
_HEADER_VALUES = re.compile(r'(?:"[^"]*"?|[^,"])+')
_ESSENCE = re.compile(r"\s*([\w!#$%&'*+.^`|~-]+/[\w!#$%&'*+.^`|~-]+)\s*(?:;|$)", re.ASCII)
_PARAMETER = re.compile(r';\s*([^;=]*)=?("[^"]*"?|[^;]*)')
_UNKNOWN_TYPES = ("unknown/unknown", "application/unknown", "*/*")
_IN_CONTENT = re.compile(r"""charset\s*=\s*(?:"([^"]*)"|'([^']*)'|([^\s;"'][^\s;]*))?""", re.IGNORECASE | re.ASCII)
_IN_XML = re.compile(rb"""<\?xml[^>]*?encoding\s*=\s*["']([^"'>]*)["']""")
_HTML_START = re.compile(
    r"\s*<(?:!doctype html|html|head|script|iframe|h1|div|font|table|a|style|title|b|body|br|p|!--)[\s>]", re.IGNORECASE
)
_XHTML_START = re.compile(
    r"""(?:[^<]++|<!--.*?(?:-->|\Z)|<[?!])*+<(?:\w++:)?html\s[^<>]*?["']http://www\.w3\.org/1999/xhtml["']""", re.DOTALL
)
_HIDING_TAG = re.compile(rb"<(?:script|style|title|textarea|xmp|iframe|noembed|noframes|frameset)(?=[\s/>])", re.I)
# The usual start of a page, which needs no parser.
_PLAIN_DECLARATION = re.compile(
    rb"""(?:[^<]++|<(?:\?xml|!doctype|html|head|/?title|meta|link|base)(?: (?:[^<>"']++|"[^<>"']*+")*+)?>)*?"""
    rb"""<meta (?:charset="([\w-]+)"|http-equiv="content-type" content="text/html; ?charset=([\w-]+)") ?/?>""",
    re.IGNORECASE,
)
_PRESCAN_BYTES = 1024
_META_BYTES = 256 * 1024  # a browser obeys a tag past the prescan too
_GUESS_BYTES = 16 * 1024
_NOT_ASCII = re.compile(rb"[\x80-\xff\x1b]")
_PAIRED = ("euc-jp", "euc-kr", "big5", "gbk", "gb18030", "shift_jis")
_SUPERSETS = {"gbk": "gb18030", "iso-2022-jp": "iso2022_jp_ext"}


class ContentType(NamedTuple):
    essence: str | None
    charset: str | None


@functools.lru_cache(maxsize=64)
def _parse_content_type(header: str) -> ContentType:
    found = ContentType(None, None)
    for value in _HEADER_VALUES.findall(header):
        if (match := _ESSENCE.match(value)) and (essence := match[1].lower()) not in _UNKNOWN_TYPES:
            labels = [label.strip('"') for name, label in _PARAMETER.findall(value) if name.lower() == "charset"]
            found = ContentType(essence, labels[0] if labels else found.charset if essence == found.essence else None)
    return found


def content_type(header: str | None) -> ContentType:
    """Of several values, the last valid one counts."""
    return _parse_content_type((header or "")[:1000])


def is_html(essence: str | None, body: bytes) -> bool:
    if essence in GENERIC_XML_TYPES:
        return _XHTML_START.match(decode(body[:4096], bom_charset(body) or "windows-1252")) is not None
    if essence:
        return essence in ("text/html", "application/xhtml+xml")
    return _HTML_START.match(decode(body[:1024], "windows-1252")) is not None


def known_charset(label: str | None) -> str | None:
    """The WHATWG name for a label."""
    encoding = webencodings.lookup(label) if label and label.isascii() else None
    return None if encoding is None else str(encoding.name)


def bom_charset(body: bytes) -> str | None:
    return next((name for bom, name in _BOMS if body.startswith(bom)), None)


def _readable_as_ascii(label: str | None) -> str | None:
    name = known_charset(label)
    return {"utf-16le": "utf-8", "utf-16be": "utf-8", "x-user-defined": "windows-1252"}.get(name or "", name)


def xml_charset(body: bytes) -> str | None:
    declaration = _IN_XML.match(body, 0, 1024)
    return _readable_as_ascii(declaration[1].decode("latin-1")) if declaration else None


def _declared_in(markup: bytes) -> str | None:
    if b"charset" in markup.lower():
        for meta in parse(markup.decode("latin-1")).tags("meta"):
            attributes = meta.attributes
            name = _readable_as_ascii(attributes.get("charset"))
            if name is None and (attributes.get("http-equiv") or "").lower() == "content-type":
                stated = _IN_CONTENT.search(attributes.get("content") or "")
                name = _readable_as_ascii(stated[1] or stated[2] or stated[3]) if stated else None
            if name:
                return name
    return None


def _meta_charset(body: bytes) -> str | None:
    plain = _PLAIN_DECLARATION.match(body, 0, _PRESCAN_BYTES)
    label = (plain[1] or plain[2]).decode() if plain and plain[0].lower().count(b"charset") == 1 else None
    if name := _readable_as_ascii(label):
        return name
    # The standard's prescan knows no raw text and no frames, so it also finds a tag that stands inside a script.
    prescanned = _HIDING_TAG.sub(b"<span", body[:_PRESCAN_BYTES])
    return _declared_in(prescanned) or (_declared_in(body[:_META_BYTES]) if len(body) > _PRESCAN_BYTES else None)


def guess_charset(body: bytes) -> str:
    """UTF-8 if it can be, and otherwise what Firefox's detector makes of it."""
    if not (first := _NOT_ASCII.search(body)):
        return "windows-1252"
    if not body.isascii():
        try:
            codecs.getincrementaldecoder("utf-8")().decode(body)
        except UnicodeDecodeError:
            pass
        else:
            # A last byte that may begin a character proves nothing by itself.
            if first.start() < len(body) - 1:
                return "utf-8"
    detector, start = chardetng_py.EncodingDetector(), max(0, first.start() - 100)
    detector.feed(body[start : start + _GUESS_BYTES], last=len(body) <= start + _GUESS_BYTES)
    guess = detector.guess(tld=None, allow_utf8=False)
    return known_charset(guess) or {"cp874": "windows-874"}.get(guess, "windows-1252")


def sniff_charset(body: bytes, header: str | None) -> str:
    essence, label = content_type(header)
    if stated := bom_charset(body) or known_charset(label):
        return stated
    if essence in XML_TYPES:
        return xml_charset(body) or "utf-8"
    return _meta_charset(body) or xml_charset(body) or guess_charset(body)


def text_charset(body: bytes, header: str | None) -> str:
    """For what is not HTML, where a meta tag means nothing."""
    return bom_charset(body) or known_charset(content_type(header).charset) or xml_charset(body) or guess_charset(body)


def decode_text(body: bytes, header: str | None) -> str:
    return decode(body, text_charset(body, header))


def escaped_character(number: int) -> str:
    """What a numeric escape in CSS or XML stands for."""
    return chr(number) if 0 < number < 0xD800 or 0xE000 <= number <= 0x10FFFF else "\ufffd"


def query_encoding(charset: str) -> str:
    """Python's name for the encoding in which a browser sends the queries of a page's links."""
    return "utf-8" if charset == "replacement" else codec(charset).name


def codec(charset: str) -> codecs.CodecInfo:
    """Python's codec for what browsers mean by a WHATWG name."""
    return codecs.lookup(_SUPERSETS[charset]) if charset in _SUPERSETS else webencodings.lookup(charset).codec_info


def _control_character(error: UnicodeError) -> tuple[str, int]:
    """Browsers read a gap in a Windows code page as the control character of that number."""
    assert isinstance(error, UnicodeDecodeError)
    byte = error.object[error.start]
    return chr(byte) if byte < 0xA0 else "\ufffd", error.start + 1


def _east_asian_gap(error: UnicodeError) -> tuple[str, int]:
    """Browsers know Windows' additions, and skip both bytes of a pair that they do not, so the rest stays in step."""
    assert isinstance(error, UnicodeDecodeError)
    pair = error.object[error.start : error.start + 2]
    if pair[0] == 0x80 and error.encoding == "gb18030":
        return "\u20ac", error.start + 1
    if len(pair) < 2 or not 0x80 < pair[0] < 0xFF or pair[1] < 0x80:
        return "\ufffd", error.start + 1
    found = ""
    if error.encoding == "euc_jp" and min(pair) >= 0xA1:
        lead, trail = divmod((pair[0] - 0xA1) * 94 + pair[1] - 0xA1, 188)
        shift_jis = (lead + (0x81 if lead < 0x1F else 0xC1), trail + (0x40 if trail < 0x3F else 0x41))
        found = bytes(shift_jis).decode("cp932", "replace")
    elif error.encoding == "big5hkscs":
        found = pair.decode("cp950", "replace")
    return found if len(found) == 1 else "\ufffd", error.start + 2


codecs.register_error("pgcrawl.control", _control_character)
codecs.register_error("pgcrawl.pair", _east_asian_gap)


def decode(body: bytes, charset: str) -> str:
    for bom, name in _BOMS:
        if body.startswith(bom):
            body, charset = body[len(bom) :], name
            break
    if charset == "replacement":
        return "\ufffd" if body else ""
    errors = (
        "pgcrawl.control" if charset.startswith("windows-") else "pgcrawl.pair" if charset in _PAIRED else "replace"
    )
    return codec(charset).decode(body, errors)[0]
