"""The files that a page or a style sheet needs in order to be shown."""

import re

from selectolax.lexbor import LexborHTMLParser

_RELATIONS = frozenset({"stylesheet", "icon", "apple-touch-icon", "preload", "modulepreload", "manifest"})
_SOURCES = {
    "object": ("data",),
    "video": ("src", "poster"),
    "img": ("src", "data-src"),
    "image": ("href", "xlink:href"),
}
_CANDIDATE = re.compile(r"[\s,]*+(\S++)((?<!,)[^,]*+)?")
_IN_CSS = re.compile(
    r"""/\*.*?(?:\*/|\Z)|(?:url\(|@import\s*+(?=["']))\s*+(?:"([^"\n]*+)"|'([^'\n]*+)'|([^\s"'()]++))""",
    re.DOTALL | re.IGNORECASE,
)


def css_references(css: str) -> list[str]:
    found = (match[1] or match[2] or match[3] for match in _IN_CSS.finditer(css))
    return [reference for reference in found if reference and not reference.startswith(("#", "data:"))]


def asset_references(tree: LexborHTMLParser) -> list[str]:
    found: list[str | None] = []
    for node in tree.css("img, source, script, video, audio, track, embed, object, image, input[type=image i]"):
        attributes = node.attributes
        found += [attributes.get(name) for name in _SOURCES.get(node.tag or "", ("src",))]
        for candidates in (attributes.get("srcset"), attributes.get("data-srcset")):
            found += [match[1].rstrip(",") for match in _CANDIDATE.finditer(candidates or "")]
    for node in tree.css("link[rel][href]"):
        if _RELATIONS.intersection((node.attrs.get("rel") or "").lower().split()):
            found.append(node.attrs.get("href"))
    for node in tree.tags("style"):
        found += css_references(node.text())
    for node in tree.css("[style]"):
        found += css_references(node.attrs.get("style") or "")
    return [reference for reference in dict.fromkeys(found) if reference and not reference.startswith("data:")]
