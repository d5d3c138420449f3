"""What a `link` element or a `Link` header (RFC 8288) leads to."""

import re
from collections.abc import Iterator, Mapping
from enum import Enum, auto

from tasks.extract.assets import ASSET_RELATIONS


class Target(Enum):
    PAGE = auto()
    SITEMAP = auto()  # or a feed
    ASSET = auto()


_NAVIGATING = frozenset(
    {"next", "prev", "previous", "first", "last", "start", "up", "index", "contents", "chapter", "section", "canonical"}
)
_FEEDS = ("application/rss+xml", "application/atom+xml", "application/rdf+xml")
_ENTRY = re.compile(r"""<([^<>]*+)>((?:[^,"]++|"(?:[^"\\]++|\\.)*+"?)*+)""")
_PARAMETER = re.compile(r""";\s*+([\w*-]++)\s*+(?:=\s*+(?:"((?:[^"\\]++|\\.)*+)"?|([^\s;]*+)))?""")


def target_of(attributes: Mapping[str, str | None]) -> Target | None:
    """Other forms of the same page, such as those for phones or as JSON, are passed over."""
    relations = (attributes.get("rel") or "").lower().split()
    if not _NAVIGATING.isdisjoint(relations):
        return Target.PAGE
    if not ASSET_RELATIONS.isdisjoint(relations):
        return Target.ASSET
    is_alternate = "alternate" in relations
    if "sitemap" in relations or (is_alternate and (attributes.get("type") or "").strip().lower() in _FEEDS):
        return Target.SITEMAP
    return Target.PAGE if is_alternate and attributes.get("hreflang") else None


def _entries(header: str) -> Iterator[tuple[str, dict[str, str]]]:
    """requests' own parser cuts a URL at its first semicolon."""
    for reference, parameters in _ENTRY.findall(header):
        named = {name.lower(): quoted or bare for name, quoted, bare in reversed(_PARAMETER.findall(parameters))}
        yield reference, named


def header_links(header: str) -> Iterator[tuple[Target, str]]:
    return ((target, reference) for reference, named in _entries(header) if (target := target_of(named)))


def canonical_in_header(header: str) -> str | None:
    found = (reference for reference, named in _entries(header) if "canonical" in named.get("rel", "").lower().split())
    return next(found, None)
