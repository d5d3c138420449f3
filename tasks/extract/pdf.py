"""A PDF's text and properties, as PDFium reads them."""

import contextlib
import ctypes
import re
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import pypdfium2
import pypdfium2.raw as pdfium

from tasks.extract.conversion import Converted, Unreadable, printable
from tasks.extract.pdf_layout import PageText, pdf_markdown
from tasks.extract.problems import DAMAGED, ENCRYPTED, PARTLY_DAMAGED, PARTLY_SCANNED, SCANNED

_PROPERTIES = {"title": "Title", "description": "Subject", "author": "Author", "published": "CreationDate"}
_DATE = re.compile(r"(?:D:)?(\d{4})(\d\d)(\d\d).*")
_LIGATURES = str.maketrans({"ﬀ": "ff", "ﬁ": "fi", "ﬂ": "fl", "ﬃ": "ffi", "ﬄ": "ffl", "ﬅ": "st", "ﬆ": "st"})
_STAMP_CHARACTERS = 30  # a scanner may add its name or a page number
_DRAWN_SHAPES = 200  # letters that were turned into outlines
_SCAN_SHARE = 0.4  # of a page's area
_PAGES_WITH_COVERS = 10  # the first and last pages of a book are pictures without being scans
_MARGIN_SHARE = 0.14  # of a page's height
_LEAST_LINES, _LEAST_REPEATS = 4, 3


class _Page(NamedTuple):
    text: str
    margin_lines: list[str]
    is_scanned: bool
    is_damaged: bool = False


def convert_pdf(body: bytes, *, with_markdown: bool) -> Converted:
    """Raises Unreadable."""
    try:
        with contextlib.closing(pypdfium2.PdfDocument(body)) as document:
            pages, properties = [_page_at(document, number) for number in range(len(document))], _properties(document)
    except pypdfium2.PdfiumError as error:
        is_locked = error.err_code in (pdfium.FPDF_ERR_PASSWORD, pdfium.FPDF_ERR_SECURITY)
        raise Unreadable(ENCRYPTED if is_locked else DAMAGED) from None
    is_damaged = any(page.is_damaged for page in pages)
    pages = [page for page in pages if not page.is_damaged]  # pdf-inspector does not count them either
    if all(page.is_scanned or not page.text for page in pages):
        problem = SCANNED if any(page.is_scanned for page in pages) else DAMAGED if is_damaged else None
        return Converted("", "", properties, problem)
    markdown = pdf_markdown(body, list(_with_running_lines(pages))).translate(_LIGATURES) if with_markdown else None
    text = "\n".join(page.text for page in pages).translate(_LIGATURES)
    has_scans = any(page.is_scanned for page in (pages[1:-1] if len(pages) >= _PAGES_WITH_COVERS else pages))
    return Converted(
        text, markdown, properties, PARTLY_DAMAGED if is_damaged else PARTLY_SCANNED if has_scans else None
    )


def pdf_properties(body: bytes) -> dict[str, str]:
    """It reads no page. Empty if the file cannot be opened."""
    with contextlib.suppress(pypdfium2.PdfiumError), contextlib.closing(pypdfium2.PdfDocument(body)) as document:
        return _properties(document)
    return {}


def _properties(document: pypdfium2.PdfDocument) -> dict[str, str]:
    found = {}
    for name, key in _PROPERTIES.items():
        with contextlib.suppress(UnicodeError):
            found[name] = document.get_metadata_value(key)
    language = (pdfium.FPDF_WCHAR * 100)()
    pdfium.FPDFCatalog_GetLanguage(document, language, ctypes.sizeof(language))
    found["language"] = bytes(language).decode("utf-16-le", "ignore")
    return found | {"published": _DATE.sub(r"\1-\2-\3", found.get("published", ""))}


def _page_at(document: pypdfium2.PdfDocument, number: int) -> _Page:
    try:
        return _read_page(document[number])
    except pypdfium2.PdfiumError:
        return _Page("", [], is_scanned=False, is_damaged=True)


def _read_page(page: pypdfium2.PdfPage) -> _Page:
    with contextlib.closing(page):
        characters = page.get_textpage()
        raw = characters.get_text_range()
        # This also joins a word that is hyphenated at the end of a line, which PDFium marks as U+FFFE.
        text = printable(raw).replace("\r\n", "\n").strip()
        is_drawn = not text and pdfium.FPDFPage_CountObjects(page) > _DRAWN_SHAPES
        is_scanned = is_drawn or (len(text) < _STAMP_CHARACTERS and _image_share(page) > _SCAN_SHARE)
        return _Page(text, _margin_lines(page, characters, raw), is_scanned)


def _image_share(page: pypdfium2.PdfPage) -> float:
    """An image inside a form has the form's coordinates, so the form is measured in its place."""
    area = 0.0
    for part in page.get_objects(max_depth=1):
        images = page.get_objects([pdfium.FPDF_PAGEOBJ_IMAGE], form=part, level=1)
        if part.type == pdfium.FPDF_PAGEOBJ_IMAGE or (part.type == pdfium.FPDF_PAGEOBJ_FORM and any(images)):
            left, bottom, right, top = part.get_bounds()
            area += (right - left) * (top - bottom)
    return area / max(1.0, float(page.get_width() * page.get_height()))


def _margin_lines(page: pypdfium2.PdfPage, characters: pypdfium2.PdfTextPage, raw: str) -> list[str]:
    """Those near the top or the bottom, in type no larger than the body's."""

    def extent(line: re.Match[str]) -> tuple[float, float]:
        box, index = pdfium.FS_RECTF(), pdfium.FPDFText_GetCharIndexFromTextIndex(characters, line.start())
        pdfium.FPDFText_GetLooseCharBox(characters, index, box)
        return (box.top + box.bottom) / 2 / max(1.0, page.get_height()), box.top - box.bottom

    if len(lines := list(re.finditer(r"\S[^\r\n]*", raw))) < _LEAST_LINES:
        return []
    usual = max(extent(lines[len(lines) * third // 3])[1] for third in (1, 2))
    ends = [(line[0], *extent(line)) for line in lines[:2] + lines[-2:]]
    return [printable(text) for text, y, size in ends if min(y, 1 - y) < _MARGIN_SHARE and size < 1.15 * usual]


def _with_running_lines(pages: list[_Page]) -> Iterator[PageText]:
    """A running head or foot recurs in the margin, with no change but in the page number."""

    def forms(line: str, page: int) -> set[tuple[str, int | None]]:
        numbers = re.finditer(r"\b\d{1,5}\b", line)
        return {(line, None), *(((line[: n.start()] + line[n.end() :]).strip(), int(n[0]) - page) for n in numbers)}

    on_pages = [{line: forms(line, number) for line in page.margin_lines} for number, page in enumerate(pages)]
    counts = Counter(form for lines in on_pages for form in set().union(*lines.values()))
    seen = set[tuple[str, int | None]]()
    for page, lines in zip(pages, on_pages, strict=True):
        running = {line: {form for form in own if counts[form] >= _LEAST_REPEATS} for line, own in lines.items()}
        # The first time, its words stay, since they may be found nowhere else.
        yield PageText(page.text, [line for line, own in running.items() if own & seen or (own and line.isdigit())])
        seen.update(*running.values())
