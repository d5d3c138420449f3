"""A page's main content, without the navigation around it."""

import itertools
import operator
from collections.abc import Container, Sequence
from typing import NamedTuple

from selectolax.lexbor import LexborHTMLParser, LexborNode

from tasks.extract import blocks, classifier, landmarks
from tasks.extract import template as templates
from tasks.extract.assembly import assemble
from tasks.extract.blocks import Layout
from tasks.extract.cleanup import excerpt, remove, tidy
from tasks.extract.features import Head
from tasks.extract.markup import parse_shallow
from tasks.extract.nodes import attribute
from tasks.extract.template import Outline, Template

_MENUS = (
    ":is(nav, [role=navigation], [role=contentinfo], [role=menubar], ul.sub-menu, ul.dropdown-menu),"
    "p:has(> a[hreflang][rel~=alternate]),"  # a choice of languages
    ":is(footer, header ul):not(:is(main, article, section, blockquote, figure) *)"
)
# Paragraphs show that a tag was left open, and has swallowed the page.
_NOT_IN_MENUS = "h1, main, article, [role=tab], [role=doc-footnote], p + p + p"
_DOCBOOK_MENUS = ("div navheader", "div navfooter")  # they may have only arrows and titles, so that no text repeats
_LONGEST_TITLE = 500
_SHORT_PAGE = 1200  # in the blocks' sizes


class Choice(NamedTuple):
    """Which part of a page is wanted. Selectors win over `main_only`."""

    main_only: bool = True
    select: tuple[str, ...] = ()
    remove: tuple[str, ...] = ()
    without_inline_images: bool = True


def head_of(tree: LexborHTMLParser) -> Head:
    metas = {meta.attrs.get("property"): meta for meta in tree.tags("meta")}
    kind = attribute(metas["og:type"], "content").lower() if "og:type" in metas else ""
    title = tree.css_first("title")
    return Head(title.text()[:_LONGEST_TITLE] if title else "", kind, "article:published_time" in metas)


def _is_row_of_tabs(menu: LexborNode) -> bool:
    """Without it, nothing would say that the hidden panels can be opened."""
    return not menu.css_first("a[href]:not([href^='#'])") and bool(menu.css_first("[class*=tabs], [aria-controls]"))


def layout_of(tree: LexborHTMLParser) -> Layout:
    """Menus are half of many a page, so those that say what they are go before anything else is done."""
    if (body := tree.body) is None:
        return Layout()
    remove(body, _MENUS, spare=lambda menu: menu.css_first(_NOT_IN_MENUS) or _is_row_of_tabs(menu))
    tidy(tree)
    return blocks.split(body)


def outline(html: str) -> Outline:
    """What a site's template is learned from."""
    if not (layout := layout_of(tree := parse_shallow(html))).blocks:
        return Outline()
    return templates.outline_of(layout, classifier.decide(layout, *classifier.estimate(layout, head_of(tree))))


def _main(tree: LexborHTMLParser, body: LexborNode, template: Template) -> LexborNode:
    if not (layout := layout_of(tree)).blocks:
        return landmarks.main_part(body)
    return keep_content(layout, *classifier.estimate(layout, head_of(tree)), template)


def keep_content(layout: Layout, chances: Sequence[float], headline: int, template: Template) -> LexborNode:
    """Takes all else out of the tree, and returns the element that holds it."""
    body, is_own = layout.boxes[0].node, [not found for found in templates.find(template, layout, chances)]
    size = sum(block.size for block in itertools.compress(layout.blocks, is_own))
    if size <= _SHORT_PAGE:
        blocks.prune(layout, is_own)
        return landmarks.main_part(body)
    kept = classifier.decide(layout, list(map(operator.mul, chances, is_own)), headline)
    is_like_others = not (template.repeated and all(is_own))
    for box in layout.boxes if template.containers else ():
        if box.path in template.containers and (is_like_others or box.tag == "main" or box.role == "main"):
            kept[box.start : box.end] = [True] * (box.end - box.start)
        elif box.name in _DOCBOOK_MENUS:
            kept[box.start : box.end] = [False] * (box.end - box.start)
    blocks.prune(layout, list(map(operator.and_, kept, is_own)))
    return body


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
        return _main(tree, body, template)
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
