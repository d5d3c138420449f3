"""The files that a page or a style sheet needs in order to be shown."""

import re

from selectolax.lexbor import LexborHTMLParser

from tasks.extract.decoding import escaped_character
from tasks.extract.markup import parse

ASSET_RELATIONS = frozenset(
    {"stylesheet", "preload", "modulepreload", "manifest", "icon", "mask-icon"}
    | {"apple-touch-icon", "apple-touch-icon-precomposed", "apple-touch-startup-image"}
)
_LAZY = ("data-src", "data-lazy-src", "data-original")
_IN_SVG = ("href", "xlink:href")
_SOURCES = {
    "object": ("data",),
    "video": ("src", "poster", "data-poster", *_LAZY),
    "script": ("src", *_IN_SVG),
    **dict.fromkeys(("img", "source", "audio"), ("src", *_LAZY)),
    **dict.fromkeys(("track", "embed", "input"), ("src",)),
    **dict.fromkeys(("image", "use", "feimage"), _IN_SVG),
}
_WITH_SOURCE = ", ".join("input[type=image i]" if tag == "input" else tag for tag in _SOURCES)
_PREVIEWS = "meta[property='og:image' i], meta[name='twitter:image' i]"
_CANDIDATE = re.compile(r"([^\s,]\S*+)((?<!,)[^,]*+)?")
_CSS_TOKEN = re.compile(
    r"""/\*.*?(?:\*/|\Z)
    | url\(\s*+(?P<bare>(?:[^\s"'()\\]++|\\[0-9a-f]{1,6}\s?|\\.)++)\s*+\)
    | (?P<quote>["'])(?P<string>(?:[^"'\\\n]++|\\.|(?!(?P=quote))["'])*+)(?P=quote)?
    | (?P<word>@?[\w-]++\(?|[(){};])
    | \\.  # an escaped quote in a class name starts no string
    """,
    re.DOTALL | re.IGNORECASE | re.VERBOSE,
)
_CSS_ESCAPE = re.compile(r"\\(?:([0-9a-fA-F]{1,6})\s?|\n|(.))", re.DOTALL)
_TAKES_URLS = ("image(", "image-set(", "-webkit-image-set(")
_BEFORE_URL = ("@import", "url(", "src(")


def _unescape(escape: re.Match[str]) -> str:
    if escape[1] is None:
        return escape[2] or ""
    return escaped_character(int(escape[1], 16))


def _files(references: list[str | None]) -> list[str]:
    """Without those that the document holds itself."""
    named = (reference.strip() for reference in references if reference)
    return [one for one in dict.fromkeys(named) if one and not one.startswith(("#", "data:"))]


def css_references(css: str) -> list[str]:
    """A string is a URL only after `@import`, or directly inside a function that takes one."""
    found: list[str | None] = []
    functions, previous, is_namespace = list[str](), "", False
    for token in _CSS_TOKEN.finditer(css):
        if word := (token["word"] or "").lower():
            if word.endswith("("):
                functions.append(word)
            elif word == ")":
                del functions[-1:]
            elif word in "{};":
                functions.clear()
            previous, is_namespace = word, word == "@namespace" or (is_namespace and word not in "{};")
        elif token["bare"] or previous in _BEFORE_URL or (functions and functions[-1] in _TAKES_URLS):
            found += [] if is_namespace else [_CSS_ESCAPE.sub(_unescape, token["bare"] or token["string"] or "")]
    return _files(found)


def _candidates(srcset: str | None) -> list[str]:
    return [match[1].rstrip(",") for match in _CANDIDATE.finditer(srcset or "")]


def asset_references(tree: LexborHTMLParser, *, nested: bool = False) -> list[str]:
    found: list[str | None] = []
    for node in tree.css(_WITH_SOURCE):
        attributes = node.attributes
        found += [attributes.get(name) for name in _SOURCES.get((node.tag or "").lower(), ())]
        found += _candidates(attributes.get("srcset")) + _candidates(attributes.get("data-srcset"))
    for node in tree.css("link[rel]"):
        if ASSET_RELATIONS.intersection((node.attrs.get("rel") or "").lower().split()):
            found += [node.attrs.get("href"), *_candidates(node.attrs.get("imagesrcset"))]
    found += [node.attrs.get("background") for node in tree.css(":is(body, table, tr, td, th)[background]")]
    found += [node.attrs.get("content") for node in tree.css(_PREVIEWS)]
    for node in tree.tags("style"):
        found += css_references(node.text())
    for node in tree.css("[style]"):
        found += css_references(node.attrs.get("style") or "")
    for node in [] if nested else tree.css("iframe[srcdoc]"):
        found += asset_references(parse(node.attrs.get("srcdoc") or ""), nested=True)
    return _files(found)
