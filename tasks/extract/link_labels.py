"""What a page's links say of themselves, and whether it has a login form. An anonymous crawl reads neither."""

import re
from typing import NamedTuple

from selectolax.lexbor import LexborHTMLParser, LexborNode

_LONGEST_LABEL, _MOST_HEADINGS, _LONGEST_SCRIPT = 100, 5, 300
_MOVE = re.compile(r"""^\s*(?:\w+\.)*location(?:(?:\.href)? *=|\.(?:replace|assign)\() *["']([^"']+)""")
_METHODS = ("data-method", "data-turbo-method", "data-ajax-method")
_HTMX_METHODS = ("hx-post", "hx-put", "hx-patch", "hx-delete")
_CONFIRMATIONS = ("data-confirm", "data-turbo-confirm", "hx-confirm")
_BUTTON = re.compile(r"\b(?:btn|button)")
_ICON = re.compile(r"\b(?:fa|bi|icon|glyphicon|mdi)-(trash|delete|remove|edit|sign-?out|log-?out)\b")
_SYMBOLS = {"🗑": "delete", "✏": "edit", "✎": "edit"}
_AROUND_CONTENT = ["nav", "aside", "header", "footer", "dialog", "script", "style", "template", "noscript"]
_PASSWORD = "input[type=password i]:not([autocomplete=new-password i])"


class Labelled(NamedTuple):
    reference: str
    labels: tuple[str, ...]
    is_button: bool  # or an icon. It is not running text
    is_scripted: bool  # a script sends it with another method than GET
    asks_first: bool  # "Are you sure?"


class Outline(NamedTuple):
    has_login_form: bool
    headings: list[str]  # the first ones of its content
    text: str  # of its content, without those, links and forms
    has_form: bool  # of any kind, in its content
    moves_to: str | None  # where a script sends the visitor, if the page has no text


def nofollow_references(tree: LexborHTMLParser) -> list[str]:
    """Those that the page has only with rel=nofollow."""
    is_marked: dict[str, bool] = {}
    for node in tree.css("a[href], area[href], link[href]"):
        reference, rel = node.attrs.get("href") or "", (node.attrs.get("rel") or "").lower()
        is_marked[reference] = is_marked.get(reference, True) and "nofollow" in rel.replace(",", " ").split()
    return [reference for reference, is_always in is_marked.items() if is_always]


def _line(text: str | None) -> str:
    return " ".join((text or "").split())


def _labels(node: LexborNode, text: str) -> tuple[str, ...]:
    parts = [node, *node.css("img, i, span, svg, button")[:5]] if node.child else [node]
    named = [text, *(part.attrs.get(name) for part in parts for name in ("title", "aria-label", "alt"))]
    if len(text) < 3:
        named += [icon[1] for part in parts if (icon := _ICON.search(part.attrs.get("class") or ""))]
        named.append(_SYMBOLS.get(text[:1]))
    return tuple(dict.fromkeys(line for name in named if 0 < len(line := _line(name)) <= _LONGEST_LABEL))


def labelled_links(tree: LexborHTMLParser) -> list[Labelled]:
    found = []
    for node in tree.css("a[href], area[href]"):
        attributes, text = node.attributes, _line(node.text(separator=" "))
        is_code = any(one is not None and one.tag in ("code", "kbd", "tt") for one in (node.parent, node.child))
        method = next(filter(None, map(attributes.get, _METHODS)), "get")
        found.append(
            Labelled(
                attributes.get("href") or "",
                () if is_code else _labels(node, text),
                len(text) < 3 or bool(_BUTTON.search(f"{attributes.get('class')} {attributes.get('role')}")),
                method.lower() != "get" or any(name in attributes for name in _HTMX_METHODS),
                any(map(attributes.get, _CONFIRMATIONS)) or "confirm(" in (attributes.get("onclick") or ""),
            )
        )
    return list(dict.fromkeys(found))


def outline(tree: LexborHTMLParser) -> Outline:
    """It takes the tree apart. A form with several passwords changes one, or signs up."""
    has_login_form = any(len(form.css(_PASSWORD)) == 1 for form in tree.tags("form")) or len(tree.css(_PASSWORD)) == 1
    moves = [move[1] for node in tree.tags("script")[:3] if (move := _MOVE.search(node.text()[:_LONGEST_SCRIPT]))]
    tree.strip_tags(_AROUND_CONTENT)
    headings = tree.tags("h1") or tree.tags("h2")[:1]
    lines = [_line(node.text(separator=" "))[:_LONGEST_LABEL] for node in headings[:_MOST_HEADINGS]]
    has_form, has_links = bool(tree.css_first("form input")), bool(tree.css_first("a[href]"))
    tree.strip_tags(["a", "form", "h1"])
    text = _line(tree.body.text(separator=" ")) if tree.body is not None else ""
    return Outline(
        has_login_form, lines, text, has_form, None if text or lines or has_links else next(iter(moves), None)
    )
