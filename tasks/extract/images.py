"""Finds the file that an image shows once it has loaded."""

import re

from selectolax.lexbor import LexborNode

from tasks.extract.nodes import ancestors, attribute, drop, neighbours

_LAZY = re.compile(
    r"(?:data-(?!.*(?:fallback|error|hover|zoom))(?:[a-z]+-){0,2}(?:lazy-?|actual|orig|original|real)?src|[a-z]+-lazy-src"
    r"|data-(?:original|lazy|lazy-?load|echo|delayed-url))"
)
_FILE = re.compile(r"[^\s\"?]+\.(?:jpe?g|png|gif|webp|avif|svg)(?:\?\S*)?", re.IGNORECASE)
_SETS = ("data-srcset", "data-lazy-srcset", "data-original-set", "srcset")
_PLACEHOLDER = re.compile(
    r"(?:blank|spacer|pixel|placeholder|transparent|lazy|loading|loader|spinner|empty|gr[ae]y|clear|1x1|1?px|dummy)"
    r"[\w.-]{0,20}\.(?:gif|png|svg|jpe?g|webp)(?:\?|$)",
    re.IGNORECASE,
)
_PICTURE = re.compile(r"\.(?:jpe?g|png|webp|avif|svg)|/(?:image|photo|media|upload)|^[^?]*\.gif$", re.IGNORECASE)
_CANDIDATE = re.compile(r"[\s,]*+(\S+?)(?:,+(?:\s|$)|\s+([0-9]+(?:\.[0-9]+)?)?[^,]*|$)")


def _is_inline(address: str) -> bool:
    return not address or address[:6].lower().startswith(("data:", "about:", "#"))


def _is_placeholder(address: str) -> bool:
    return _is_inline(address) or _PLACEHOLDER.match(address.rpartition("/")[2]) is not None


def _largest(attributes: dict[str, str | None]) -> str:
    for name in _SETS:
        candidates = [one for one in _CANDIDATE.findall((attributes.get(name) or "").strip(" \n\t,")) if one[0]]
        if real := [one for one in candidates if not _is_placeholder(one[0])]:
            return str(max(real, key=lambda one: float(one[1] or 1))[0])
    return ""


def _is_stand_in(address: str, attributes: dict[str, str | None]) -> bool:
    return address.endswith((".gif", ".svg")) and address not in (attributes.get("srcset") or address)


def _source(image: LexborNode, attributes: dict[str, str | None]) -> str:
    if not _is_inline(lazy := (attributes.get("data-src") or "").strip()):
        return lazy
    for name, value in attributes.items():
        if "-" in name and value and _LAZY.fullmatch(name) and not _is_inline(value) and {"/", "."} & set(value):
            return value
    own = (attributes.get("src") or "").strip()
    if not (
        _is_placeholder(own)
        or "data-srcset" in attributes
        or "data-lazy-srcset" in attributes
        or _is_stand_in(own, attributes)
    ):
        return own
    if found := _largest(attributes):
        return found
    other, sources = image.prev, []
    while other is not None and other.tag in ("source", "-text", "-comment"):
        sources += [other] if other.tag == "source" else []
        other = other.prev
    for source in reversed(sources):
        if found := _largest(source.attributes):
            return found
    others = (value or "" for name, value in attributes.items() if name.startswith("data-") and "error" not in name)
    return next(filter(_FILE.fullmatch, others), own)


def from_amp(element: LexborNode) -> None:
    if element.css_first("img") is None:
        image = element.parser.create_node("img")
        for name in ("src", "srcset", "alt"):
            image.attrs[name] = attribute(element, name)
        element.insert_child(image, move=True)


def load(image: LexborNode) -> None:
    attributes = image.attributes
    if (source := _source(image, attributes)) != (attributes.get("src") or "").strip():
        image.attrs["src"] = source
    elif attributes.get("width") in ("0", "1") and attributes.get("height") in ("0", "1"):
        drop(image)  # it counts visits


def is_picture(image: LexborNode) -> bool:
    """As opposed to a request that counts visits."""
    return bool(attribute(image, "alt") or "srcset" in image.attrs or _PICTURE.search(attribute(image, "src")))


def drop_lazy_twin(noscript: LexborNode, image: LexborNode) -> None:
    """An image in `noscript` stands for the one beside it, which a script would load."""
    outer = [parent for parent in ancestors(noscript, 1) if noscript.prev is None and noscript.next is None]
    for other in neighbours(noscript) or [one for parent in outer for one in neighbours(parent)]:
        if other.tag == "noscript" or (twin := other.css_first("img")) is None:
            continue
        source, alt = attribute(twin, "src"), attribute(twin, "alt")
        is_lazy = "lazy" in attribute(twin, "class") or "data-src" in twin.attrs
        is_same = source.partition("?")[0] == attribute(image, "src").partition("?")[0]
        if is_same or _is_placeholder(source) or ((alt or is_lazy) and alt == attribute(image, "alt")):
            image.attrs["alt"] = attribute(image, "alt") or alt
            drop(twin)
            return
