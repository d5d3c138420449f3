"""A page's main content, without the navigation around it."""

from collections.abc import Container
from typing import NamedTuple

from selectolax.lexbor import LexborHTMLParser, LexborNode

from tasks.extract.assembly import assemble
from tasks.extract.cleanup import excerpt, remove, tidy
from tasks.extract.markdown import to_markdown, to_text
from tasks.extract.markup import parse_shallow
from tasks.extract.template import Template

_FURNITURE = (
    "nav, [role=navigation], [role=banner], [role=contentinfo], [role=search], [role=complementary], .navheader,"
    ".navfooter, .navbar, .breadcrumb, .breadcrumbs, .skip-link, .cookie-banner, #cookie-banner"
)
# Inside the main content or an article, these hold its heading, notes and byline.
_FURNITURE_OF_BODY = (
    ":is(header, footer, aside, #header, #footer, .footer, #sidebar, .sidebar, #nav, #menu):not(article *, section *)"
)
_LANDMARKS, _MOST = "h1, main, article", 0.9


class Choice(NamedTuple):
    """Which part of a page is wanted. Selectors win over `main_only`."""

    main_only: bool = True
    select: tuple[str, ...] = ()
    remove: tuple[str, ...] = ()
    without_inline_images: bool = True


class Content(NamedTuple):
    text: str
    canonical: str | None  # as written


def _prose_length(node: LexborNode) -> int:
    return len(node.text(strip=True)) - sum(len(link.text(strip=True)) for link in node.css("a"))


def main_by_landmarks(tree: LexborHTMLParser) -> LexborNode | None:
    if (body := tree.body) is None:
        return None
    tidy(tree)
    for selector in ("main", "[role=main]", "article"):
        found = body.css(selector)
        is_most = len(found) == 1 and (selector != "article" or 2 * len(found[0].text()) > len(body.text()))
        if is_most and found[0].text(strip=True):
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


def read_content(html: str) -> Content:
    tree = parse_shallow(html)
    canonical = tree.css_first("head link[rel~=canonical i][href]")
    stated = canonical.attrs.get("href") if canonical else None
    return Content(to_text(main_by_landmarks(tree)), stated)


def chosen(tree: LexborHTMLParser, choice: Choice, template: Template) -> LexborNode | None:
    if (body := tree.body) is None:
        return None
    assemble(tree)
    if choice.remove:
        remove(body, ", ".join(choice.remove))
    if choice.without_inline_images:
        for image in body.css("img[src^='data:' i]"):
            image.attrs["src"] = "data:,"
    if choice.main_only and not choice.select:
        return main_by_landmarks(tree)
    if not choice.select:
        tidy(tree, whole=True)
        return body
    matches = {node.mem_id: node for node in tree.css(", ".join(choice.select))}
    outermost = [node for node in matches.values() if not _is_inside(node, matches)]
    return excerpt(outermost)


def _is_inside(node: LexborNode, others: Container[int]) -> bool:
    while (parent := node.parent) is not None:
        if (node := parent).mem_id in others:
            return True
    return False


def base_of(tree: LexborHTMLParser, url: str) -> str:
    from tasks.policy.urls import Resolver, normalise

    if (base := tree.css_first("base[href]")) and (own := normalise(url)):
        return (Resolver(own).resolve(base.attrs.get("href") or "") or own).href
    return url


def markdown(html: str, url: str) -> str:
    tree = parse_shallow(html)
    base = base_of(tree, url)
    return "" if (root := main_by_landmarks(tree)) is None else to_markdown(root, base)
