"""Media types, the extensions of their files, and the names that `--type` takes."""

import functools
import mimetypes
import re
from collections.abc import Iterable

from models.errors import UsageError

UNKNOWN = "application/octet-stream"
_OFFICE, _OPEN = "application/vnd.openxmlformats-officedocument.", "application/vnd.oasis.opendocument."
# What Python's own table lacks, or has in only some versions. The first extension of a type is its usual one.
_EXTENSIONS = {
    "text/html": "html htm xhtml",
    "text/plain": "txt",
    "text/markdown": "md markdown",
    "text/javascript": "js mjs",
    "application/xml": "xml",
    "application/rss+xml": "rss",
    "application/atom+xml": "atom",
    "application/rtf": "rtf",
    "application/gzip": "gz tgz",
    "application/epub+zip": "epub",
    f"{_OFFICE}wordprocessingml.document": "docx",
    f"{_OFFICE}spreadsheetml.sheet": "xlsx",
    f"{_OFFICE}presentationml.presentation": "pptx",
    f"{_OPEN}text": "odt",
    f"{_OPEN}spreadsheet": "ods",
    f"{_OPEN}presentation": "odp",
    "image/webp": "webp",
    **{f"font/{name}": name for name in ("woff", "woff2", "ttf", "otf")},
}
ALIASES = {
    "application/xhtml+xml": "text/html",
    "application/javascript": "text/javascript",
    "application/x-javascript": "text/javascript",
    "text/xml": "application/xml",
    "text/rtf": "application/rtf",
    "application/x-gzip": "application/gzip",
    "application/x-zip-compressed": "application/zip",
    "application/x-pdf": "application/pdf",
    "image/jpg": "image/jpeg",
    "image/x-icon": "image/vnd.microsoft.icon",
}
_FAMILIES = ("image", "audio", "video", "font", "text")


@functools.cache
def _types() -> dict[str, str]:
    """Not the machine's table, so that a name is the same everywhere."""
    own = {f".{extension}": name for name, extensions in _EXTENSIONS.items() for extension in extensions.split()}
    built_in = mimetypes.MimeTypes().types_map[True]
    return own | {ending: name for ending, name in built_in.items() if ending not in own and name != UNKNOWN}


def type_of_extension(extension: str) -> str | None:
    return _types().get(extension.lower())


@functools.lru_cache(maxsize=256)
def extension_of_type(media_type: str) -> str | None:
    return next((extension for extension, name in _types().items() if name == media_type), None)


def check_types(given: Iterable[str] | str | None) -> tuple[str, ...]:
    """Each becomes a media type, the start of one like `image/`, or an extension with its dot."""
    lists = [given] if isinstance(given, str) else given or ()
    return tuple(_checked(name.strip().lower()) for names in lists for name in str(names).split(","))


def _checked(name: str) -> str:
    if (family := name.removesuffix("/*")) in _FAMILIES:
        return f"{family}/"
    if re.fullmatch(r"[\w.+-]+/[\w.+-]+", name):
        return ALIASES.get(name, name)
    extension = "." + name.removeprefix(".")
    if (known := type_of_extension(extension)) and (known != "text/plain" or extension == ".txt"):
        return known
    if re.fullmatch(r"\.\w+", name):
        return name
    advice = "write it like pdf, docx, image or application/pdf, or like .gpx for any file whose name ends so"
    raise UsageError(f"--type {name!r} is unknown: {advice}")
