"""The tree that a spider's selectors see in a page: libxml2's, unless that would take too long or be cut short."""

from lxml import etree
from parsel import Selector

from tasks.extract import markup

_DEEPEST = 2000  # libxml2 stops reading at 2,048


def html_selector(html: bytes) -> Selector:
    """Of UTF-8."""
    selector = Selector(body=markup.with_fewer_attributes(html) or b" ", type="html")
    if _ends_too_deep(selector.root):
        return Selector(markup.parse_shallow(html.decode()).html or "", type="html")
    return selector


def _ends_too_deep(root: etree._Element) -> bool:
    node = next(reversed(list(root.itersiblings(etree.Element))), root)
    for _ in range(_DEEPEST):
        if (node := next(node.iterchildren(etree.Element, reversed=True), None)) is None:
            return False
    return True
