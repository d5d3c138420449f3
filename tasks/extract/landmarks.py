"""Finds the main content by what a page's markup says outright, such as `main` and `nav`.

It keeps more than the classifier, and one part of a page never sways the verdict on another. So it suits comparing two
versions of a page, and pages that are too short to be judged by their statistics.
"""

import re

from selectolax.lexbor import LexborNode

from tasks.extract.cleanup import remove, tidy
from tasks.extract.markdown import to_text
from tasks.extract.markup import MOST_DEPTH, parse_shallow
from tasks.extract.nodes import ancestors, attribute, neighbour

_FURNITURE = (
    "nav, [role=navigation], [role=banner], [role=contentinfo], [role=search], [role=complementary], .navheader,"
    ".navfooter, .navbar, .breadcrumb, .breadcrumbs, .skip-link, .cookie-banner, #cookie-banner"
)
# Inside the main content or an article, these hold its heading, notes and byline.
_FURNITURE_OF_BODY = (
    ":is(header, footer, aside, #header, #footer, .footer, #sidebar, .sidebar, #nav, #menu)"
    ":not(:is(article, section, blockquote, figure) *, [role=note], .note, .tip, .warning, .callout, .admonition)"
)
_HEADLINES = ":is(h1, [class*=hero] h2):not(:is(nav, aside, footer, [role=navigation]) *)"
_MOST_HEADLINES = 3
_HOME = re.compile(r"(?:(?:https?:)?//[^/]*)?[./]*(?:[a-z]{2}/)?(?:index\.\w+)?#?")
_LANDMARKS, _MOST = "h1, main, article", 0.9


def _prose_length(node: LexborNode) -> int:
    return len(node.text(strip=True)) - sum(len(link.text(strip=True)) for link in node.css("a"))


def _headline(body: LexborNode) -> LexborNode | None:
    """A heading that links to the home page is the site's name."""
    for heading in body.css(_HEADLINES)[:_MOST_HEADLINES]:
        link = heading.css_first("a[href]") or next((one for one in ancestors(heading, 1) if one.tag == "a"), None)
        if link is None or not _HOME.fullmatch(attribute(link, "href")):
            return heading
    return None


def _take_in_headline(body: LexborNode, main: LexborNode) -> None:
    """Many a layout puts the headline and a line or two about it above the main part, and more sections below it."""
    if main.css_first("h1") or main.first_child is None or (headline := _headline(body)) is None:
        return
    around_main = {node.mem_id for node in (main, *ancestors(main, MOST_DEPTH))}
    for node in ancestors(headline, MOST_DEPTH):
        if node.mem_id == main.mem_id:
            return
        if node.mem_id in around_main or node.css_first("nav, ul:not(.breadcrumb, .breadcrumbs) a"):
            break
        headline = node
    main.first_child.insert_before(headline, move=True)
    while main.tag == "article" and (after := neighbour(main, before=False)) is not None:
        if after.tag != "section" or after.css_first("a, form"):
            break
        main.insert_child(after, move=True)


def main_part(body: LexborNode) -> LexborNode:
    """Of a tidy tree."""
    for selector in ("main", "[role=main]", "article"):
        found = body.css(selector)
        is_most = len(found) == 1 and (selector != "article" or 2 * len(found[0].text()) > len(body.text()))
        if is_most and found[0].text(strip=True):
            _take_in_headline(body, found[0])
            remove(found[0], _FURNITURE, spare=lambda node: node.css_first("h1"))
            return found[0]
    remove(body, _FURNITURE, spare=lambda node: node.css_first(_LANDMARKS))
    prose = _prose_length(body)

    def is_content(node: LexborNode) -> bool:
        """A class like `sidebar` may only describe the layout of a wrapper."""
        is_wrapper = node.tag not in ("header", "footer", "aside") and _prose_length(node) > _MOST * prose
        return is_wrapper or node.css_first(_LANDMARKS) is not None

    remove(body, _FURNITURE_OF_BODY, spare=is_content)
    return body


def main_text(html: str) -> str:
    tidy(tree := parse_shallow(html))
    return to_text(tree.body and main_part(tree.body))
