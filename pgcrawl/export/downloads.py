"""A stored body as a file: its type, and the name that a browser would save it under."""

import contextlib
import email.message
import email.utils
import io
import posixpath
import re
import zipfile
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from pgcrawl.export.media_types import ALIASES, UNKNOWN, extension_of_type, type_of_extension
from tasks.extract import decoding
from tasks.extract.reading import Source
from tasks.extract.sniffing import Kind

_SAYS_NOTHING = re.compile(r".*(?:octet-?stream|download|binary|unknown)|")
_EXTENSION = re.compile(r"\.(?=\d*[a-z])[a-z0-9]{1,10}$", re.IGNORECASE)
_SCRIPTS = (".php", ".asp", ".aspx", ".ashx", ".jsp", ".cgi", ".cfm", ".do", ".action")
_STARTS = {b"\x89PNG": ".png", b"\xff\xd8\xff": ".jpg", b"GIF8": ".gif", b"{\\rtf": ".rtf"}
_ZIP_FOLDERS = {"word/": ".docx", "xl/": ".xlsx", "ppt/": ".pptx"}
_OLE_STREAMS = {"WordDocument": ".doc", "PowerPoint Document": ".ppt", "Workbook": ".xls"}
_OWN_TYPE = re.compile(rb"application/(?:epub\+zip|vnd\.oasis\.opendocument\.[a-z-]+)")


class Download(NamedTuple):
    media_type: str
    stem: str
    extension: str  # with its dot

    def has_type(self, wanted: tuple[str, ...]) -> bool:
        """For the values of `check_types`."""
        family = self.media_type.partition("/")[0] + "/"
        return not {self.media_type, family, self.extension.lower()}.isdisjoint(wanted)


def download_of(source: Source, disposition: str | None) -> Download:
    name = _offered_name(disposition) or unquote(urlsplit(source.url).path.rpartition("/")[2])
    own = found[0] if (found := _EXTENSION.search(name)) else ""
    stated = decoding.content_type(source.content_type).essence or ""
    media_type = _media_type(source, ALIASES.get(stated, stated), type_of_extension(own))
    usual = extension_of_type(media_type)
    # These types say too little to overrule a name like notes.rst or app.jar.
    is_vague = not usual or media_type in ("text/plain", "application/zip", "application/xml", "application/json")
    if own and (type_of_extension(own) == media_type or (is_vague and own.lower() not in _SCRIPTS)):
        return Download(media_type, name.removesuffix(own), own)
    return Download(media_type, name.removesuffix(own) if own.lower() in _SCRIPTS else name, usual or ".bin")


def _offered_name(disposition: str | None) -> str:
    """A header's bytes are stored as Latin-1, and servers put UTF-8 there."""
    message = email.message.Message()
    message["content-disposition"] = (disposition or "")[:2000].partition("\n")[0]
    with contextlib.suppress(ValueError, LookupError, TypeError):
        names = [value for key, value in message.get_params([], "content-disposition") if key.lower() == "filename"]
        if encoded := [name for name in names if isinstance(name, tuple)]:
            name = email.utils.collapse_rfc2231_value(encoded[0])
        else:
            name = names[0]
            with contextlib.suppress(UnicodeError):
                name = name.encode("latin-1").decode()
            name = unquote(name)
        return posixpath.basename(name.replace("\\", "/")).strip()
    return ""


def _media_type(source: Source, stated: str, by_name: str | None) -> str:
    """The bytes count first, then the header, and then the name."""
    kind = source.kind
    if kind in (Kind.HTML, Kind.PDF):
        return "text/html" if kind is Kind.HTML else "application/pdf"
    is_wrong = kind in (Kind.OFFICE, Kind.BINARY) and stated.startswith("text/")
    if is_wrong or _SAYS_NOTHING.fullmatch(stated) or (stated, kind) == ("application/zip", Kind.OFFICE):
        stated = ""
    if stated == "text/plain" and by_name in ("text/csv", "text/markdown", "application/json"):
        return by_name
    return stated or _by_bytes(source.body) or by_name or ("application/zip" if source.body[:2] == b"PK" else UNKNOWN)


def _by_bytes(body: bytes) -> str | None:
    extensions = [extension for start, extension in _STARTS.items() if body.startswith(start)]
    if body.startswith(b"PK\x03\x04"):
        with contextlib.suppress(Exception), zipfile.ZipFile(io.BytesIO(body)) as archive:  # damage raises all kinds
            names = archive.namelist()
            is_simple = "mimetype" in names and archive.getinfo("mimetype").compress_type <= zipfile.ZIP_DEFLATED
            if is_simple and (own := _OWN_TYPE.match(archive.open("mimetype").read(100))):
                return own[0].decode()
            folders = {name.partition("/")[0] + "/" for name in names} if "[Content_Types].xml" in names else set()
            extensions = [extension for folder, extension in _ZIP_FOLDERS.items() if folder in folders]
    elif body.startswith(b"\xd0\xcf\x11\xe0"):
        extensions = [extension for name, extension in _OLE_STREAMS.items() if name.encode("utf-16-le") in body]
    return type_of_extension(extensions[0]) if extensions else None
