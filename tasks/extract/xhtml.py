"""XHTML is read as XML, and written out as HTML that means the same. Every other reader then needs only HTML."""

import html.entities
import re

from lxml import etree

from tasks.extract.decoding import XML_TYPES

_KNOWN_TO_HTML = ("http://www.w3.org/1999/xhtml", "http://www.w3.org/2000/svg", "http://www.w3.org/1998/Math/MathML")
_ENTITY = re.compile(r"<!\[CDATA\[.*?(?:\]\]>|\Z)|&(\w{1,32};)", re.DOTALL)
_EMPTY_RAW_TEXT = re.compile(r"(<(script|style|title|textarea|iframe|noframes|noembed)\b[^<>]*?)/>", re.IGNORECASE)


def _numbered(entity: re.Match[str]) -> str:
    """Browsers know HTML's names without fetching the DTD."""
    characters = html.entities.html5.get(entity[1] or "")
    return "".join(f"&#{ord(character)};" for character in characters) if characters else entity[0]


def as_html(text: str, essence: str | None) -> str:
    if essence not in XML_TYPES:
        return text
    parser = etree.XMLParser(encoding="utf-8", resolve_entities="internal", remove_pis=True, remove_comments=True)
    try:
        root = etree.fromstring(_ENTITY.sub(_numbered, text.lstrip()).encode(errors="replace"), parser)
    except etree.XMLSyntaxError:
        # A browser would show an error. Its author most likely saw it as HTML.
        return _EMPTY_RAW_TEXT.sub(r"\1></\2>", text)
    for element in root.iter(*(f"{{{namespace}}}*" for namespace in _KNOWN_TO_HTML)):
        element.tag = element.tag.rpartition("}")[2]
        for name in ("href", "src"):  # libxml2 would escape the spaces at their end
            if (reference := element.get(name)) and reference[-1].isspace():
                element.set(name, reference.rstrip(" \t\r\n"))
        if element.tag in ("script", "style") and element.text:
            element.text = element.text.replace("</", "<\\/")
    etree.cleanup_namespaces(root)
    return f"<!doctype html>{etree.tostring(root, method='html', encoding='unicode')}"
