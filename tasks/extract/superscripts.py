"""Raised digits in zipped documents. anydoc writes them as ordinary ones, which would turn a million into 106."""

import io
import re
import zipfile

from lxml import etree

_MOST_BYTES, _MOST_PART_BYTES = 10**8, 10**7  # unpacked
_TEXT_PARTS = re.compile(r"(?:word|ppt/slides|ppt/notesSlides)/\w+\.xml|xl/sharedStrings\.xml|content\.xml|.*\.x?html?")
_MARKS = re.compile(rb'"superscript"|baseline="[1-9]|text-position="(?:super|[1-9])|<sup[ >]')
_PLAIN, _RAISED = "0123456789+-\u2212n", "⁰¹²³⁴⁵⁶⁷⁸⁹⁺⁻⁻ⁿ"
_RAISE = str.maketrans(_PLAIN, _RAISED)


def with_raised_digits(body: bytes, archive: zipfile.ZipFile) -> bytes:
    """The file with Unicode's superscripts in their place. It raises what reading a damaged zip file does."""
    parts = archive.infolist()
    if sum(part.file_size for part in parts) > _MOST_BYTES:
        return body
    texts = (part for part in parts if _TEXT_PARTS.fullmatch(part.filename) and part.file_size <= _MOST_PART_BYTES)
    mended = {part.filename: xml for part in texts if (xml := _mended(archive.read(part)))}
    if not mended:
        return body
    with zipfile.ZipFile(file := io.BytesIO(), "w") as copy:
        for name in dict.fromkeys(archive.namelist()):
            copy.writestr(name, mended.get(name) or archive.read(name))
    return file.getvalue()


def _mended(xml: bytes) -> bytes | None:
    if not _MARKS.search(xml):
        return None
    try:
        root = etree.fromstring(xml, etree.XMLParser(resolve_entities=False))
    except etree.XMLSyntaxError:
        return None
    raised = [one for one in _raised_elements(root) if one.text and not one.text.strip(f"{_PLAIN} ")]
    for element in raised:
        element.text = element.text.translate(_RAISE)
    return etree.tostring(root.getroottree(), encoding="utf-8") if raised else None


def _raised_elements(root: etree._Element) -> list[etree._Element]:
    """In Word and Excel, PowerPoint, OpenDocument and EPUB."""
    marks = (mark for mark in root.iter("{*}vertAlign") if _attribute(mark, "val") == "superscript")
    runs = [mark.getparent() for mark in marks]
    runs += [look for look in root.iter("{*}rPr") if re.match("[1-9]", look.get("baseline", ""))]
    looks = root.iter("{*}text-properties")
    looks = (look for look in looks if re.match("super|[1-9]", _attribute(look, "text-position")))
    styles = {_attribute(look.getparent(), "name") for look in looks} - {""}
    return [
        *(text for look in runs for text in look.itersiblings("{*}t")),
        *(span for span in root.iter("{*}span") if _attribute(span, "style-name") in styles),
        *root.iter("{*}sup"),
    ]


def _attribute(element: etree._Element, name: str) -> str:
    """In any namespace."""
    return next((str(value) for key, value in element.items() if key.rpartition("}")[2] == name), "")
