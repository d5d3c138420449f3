"""What kind of thing a body is. Servers often name the wrong type for a download, so its first bytes come first."""

import enum
import re

from tasks.extract import decoding


class Kind(enum.Enum):
    HTML = enum.auto()
    PROSE = enum.auto()  # plain text or Markdown
    PDF = enum.auto()
    OFFICE = enum.auto()  # RTF, or a container that may hold an office document or an EPUB
    BINARY = enum.auto()
    OTHER = enum.auto()  # such as JSON, CSV or a script


DOCUMENTS = (Kind.PDF, Kind.OFFICE)
_NEVER_A_DOCUMENT = re.compile(
    r"(?:image|audio|video|font|model)/.*|text/(?!(?:x-)?pdf|rtf|richtext).*"
    r"|application/(?:.*(?:json|[+-]xml|script|yaml|gzip|bzip2|-tar|-xz|woff2?)|xml|wasm)"
)
_PDF_START = re.compile(rb"(?:\xef\xbb\xbf|\s)*+%PDF-\d")
_OFFICE_STARTS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1", b"{\\rtf")
_BINARY_STARTS = (b"\x89PNG", b"\xff\xd8\xff", b"GIF87a", b"GIF89a", b"\x1f\x8b\x08", b"PK\x05\x06")
_CONTROL = re.compile(rb"[\x00-\x07\x0e-\x19\x1c-\x1f]")  # a tenth of the bytes of compressed data
_SAMPLE_BYTES, _STRAY_CONTROLS, _MOST_CONTROL_SHARE = 4096, 4, 0.03


def may_have_text(content_type: str | None, charset: str | None) -> bool:
    """From a stored row, without its body. Only what was taken for HTML has a charset stored."""
    return bool(charset) or content_type in decoding.PROSE_TYPES or not _NEVER_A_DOCUMENT.fullmatch(content_type or "")


def kind_of(body: bytes, header: str | None, charset: str | None = None) -> Kind:
    """A `charset` says that the crawl took it for HTML."""
    essence, label = decoding.content_type(header)
    start = body[:_SAMPLE_BYTES]
    if _PDF_START.match(start):
        return Kind.PDF
    if start.startswith(_OFFICE_STARTS):
        return Kind.OFFICE
    if b"%PDF-" in start[:1024] and body[-1024:].rstrip().endswith(b"%%EOF") and essence not in decoding.PROSE_TYPES:
        return Kind.PDF  # behind what a script on the server printed first
    if _is_binary(start, charset or label):
        return Kind.BINARY
    if charset or decoding.is_html(essence, body):
        return Kind.HTML
    if essence in decoding.PROSE_TYPES:
        return Kind.PROSE
    is_page = may_have_text(essence, None) and decoding.is_html(None, body)  # such as a login page in a PDF's place
    return Kind.HTML if is_page else Kind.OTHER


def _is_binary(start: bytes, label: str | None) -> bool:
    if start.startswith(_BINARY_STARTS):
        return True
    is_wide = (decoding.bom_charset(start) or decoding.known_charset(label) or "").startswith("utf-16")
    if is_wide or start.lstrip(b"\0\xef\xbb\xbf \t\r\n").startswith(b"<"):
        return False
    return len(_CONTROL.findall(start)) > max(_STRAY_CONTROLS, _MOST_CONTROL_SHARE * len(start))
