"""Word, PowerPoint, Excel, OpenDocument, RTF and EPUB files."""

import contextlib
import io
import re
import struct
import zipfile
import zlib
from collections.abc import Iterable, Iterator

import anydoc
import olefile
from lxml import etree
from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from tasks.extract.conversion import Converted, Unreadable, as_literal
from tasks.extract.problems import DAMAGED, ENCRYPTED, NOT_TEXT, TOO_COSTLY
from tasks.extract.superscripts import with_raised_digits

_LARGE_WORKBOOK = 3 * 10**6  # unpacked bytes; anydoc takes 2 kB of memory for each cell
_PART_BYTES = 10**7
_PROPERTY_PARTS = ("docProps/core.xml", "meta.xml")
# By their local names, the best first. In OpenDocument, `creator` is who saved it last. In EPUB, `date` is of the book.
_PROPERTIES = {
    "title": ("title",),
    "description": ("description",),
    "author": ("initial-creator", "creator"),
    "published": ("created", "creation-date", "date"),
    "language": ("language",),
}
_FIRST_PARTS = (b"[Content_Types].xml", b"_rels/", b"docProps/", b"word/", b"ppt/", b"xl/", b"mimetype")
_LOCKED_CHAPTER = re.compile(rb"""URI=["'][^"']{1,500}\.x?html?["']""")  # an EPUB without DRM may list its fonts
_OLE_DOCUMENTS = ("WordDocument", "Workbook", "PowerPoint Document")
_OLE_ERRORS = (OSError, ValueError, LookupError, OverflowError, struct.error)
_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, ValueError, RuntimeError, OSError)


def convert_office(body: bytes, *, with_markdown: bool) -> Converted:
    """Raises Unreadable."""
    archive, format_name = _archive(body), anydoc.format_from_bytes(body)
    if archive and _LOCKED_CHAPTER.search(_part(archive, "META-INF/encryption.xml")):
        raise Unreadable(ENCRYPTED)
    size = sum(part.file_size for part in archive.infolist()) if archive else len(body)
    try:
        if format_name in ("xlsx", "ods") and size > _LARGE_WORKBOOK:
            text, markdown = _large_workbook(body)
        else:
            with contextlib.suppress(*_ZIP_ERRORS):
                body = with_raised_digits(body, archive) if archive and format_name else body
            markdown = anydoc.to_markdown_bytes(body).strip() if with_markdown else ""
            document = anydoc.to_document(body)
            text = " ".join(_texts([*document.blocks, *(block for note in document.notes for block in note.blocks)]))
    except anydoc.EncryptedError:
        raise Unreadable(ENCRYPTED) from None
    except anydoc.ResourceLimitError:
        raise Unreadable(TOO_COSTLY) from None
    except anydoc.UnsupportedError:
        raise Unreadable(NOT_TEXT if archive else _why_unknown(body)) from None
    except (anydoc.ConvertError, CalamineError):
        raise Unreadable(DAMAGED) from None
    return Converted(text, markdown if with_markdown else None, office_properties(body))


def office_properties(body: bytes) -> dict[str, str]:
    return _zip_properties(archive) if (archive := _archive(body)) else _ole_properties(body)


def _archive(body: bytes) -> zipfile.ZipFile | None:
    with contextlib.suppress(*_ZIP_ERRORS):
        return zipfile.ZipFile(io.BytesIO(body)) if body.startswith(b"PK") else None
    return None


def _why_unknown(body: bytes) -> str:
    if not body.startswith(olefile.MAGIC):
        # A zip file is listed at its end. If that is missing, the name of its first part tells what it was.
        return DAMAGED if body.startswith(_FIRST_PARTS, 30) else NOT_TEXT
    try:
        streams = olefile.OleFileIO(io.BytesIO(body))
    except _OLE_ERRORS:
        return DAMAGED
    if streams.exists("EncryptedPackage"):  # a .docx, .xlsx or .pptx with a password
        return ENCRYPTED
    return DAMAGED if any(map(streams.exists, _OLE_DOCUMENTS)) else NOT_TEXT


def _texts(blocks: Iterable[anydoc.Block]) -> Iterator[str]:
    for block in blocks:
        yield block.text or _line(block.content or ())
        yield from _texts(block.blocks or ())
        for item in listed.items if (listed := block.list) else ():
            yield from _texts(item.blocks)
        for row in table.grid if (table := block.table) else ():
            yield from _texts(inner for slot in row if (cell := slot.cell) for inner in cell.blocks)


def _line(inlines: Iterable[anydoc.Inline]) -> str:
    return "".join(" " if one.kind == "line_break" else one.text or _line(one.content or ()) for one in inlines)


def _large_workbook(body: bytes) -> tuple[str, str]:
    """Its text and Markdown, with the cells' values and not their number formats."""
    texts, lines = [], []
    with CalamineWorkbook.from_filelike(io.BytesIO(body)) as book:
        for about in book.sheets_metadata:
            if about.typ != SheetTypeEnum.WorkSheet or about.visible != SheetVisibleEnum.Visible:
                continue
            sheet = book.get_sheet_by_name(about.name)
            rows = (list(map(_shown, row)) for row in (sheet.iter_rows() if sheet.start is not None else ()))
            for number, cells in enumerate(filter(any, rows)):
                row = f"| {' | '.join(map(as_literal, cells))} |"
                lines += [row] if number else [f"\n## {as_literal(about.name)}\n", row, "| --- " * len(cells) + "|"]
                texts += [" ".join(cells)] if number else [about.name, *cells]
    return " ".join(texts), "\n".join(lines).strip()


def _shown(value: object) -> str:
    return f"{value:.15g}" if isinstance(value, float) else " ".join(str(value).split())


def _part(archive: zipfile.ZipFile, name: str) -> bytes:
    """Empty if it is missing or damaged."""
    with contextlib.suppress(KeyError, *_ZIP_ERRORS), archive.open(name) as part:
        return part.read(_PART_BYTES)
    return b""


def _zip_properties(archive: zipfile.ZipFile) -> dict[str, str]:
    """All the zipped formats keep them as Dublin Core. A fault in them does not cost the text."""
    stated: dict[str, list[str]] = {}
    name = next((name for name in archive.namelist() if name in _PROPERTY_PARTS or name.endswith(".opf")), "")
    with contextlib.suppress(etree.XMLSyntaxError):
        for element in etree.fromstring(_part(archive, name), etree.XMLParser(resolve_entities=False)).iter("*"):
            if (element.text or "").strip():
                stated.setdefault(etree.QName(element).localname, []).append(element.text)
    found = {name: next((stated[tag] for tag in tags if tag in stated), [""]) for name, tags in _PROPERTIES.items()}
    return {name: "; ".join(values) if name == "author" else values[0] for name, values in found.items()}


def _ole_properties(body: bytes) -> dict[str, str]:
    """Of the formats of Office 97. The code page is stored as a signed number."""
    with contextlib.suppress(*_OLE_ERRORS):
        about = olefile.OleFileIO(io.BytesIO(body)).get_metadata()
        codec = {1200: "utf-16-le", 10000: "mac-roman"}.get(page := (about.codepage or 1252) % 2**16, f"cp{page}")
        stated = {"title": about.title, "description": about.comments, "author": about.author}
        found = {name: one.decode(codec, "replace") if isinstance(one, bytes) else one for name, one in stated.items()}
        return {name: str(one) for name, one in (found | {"published": about.create_time}).items() if one}
    return {}
