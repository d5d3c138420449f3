"""What a page declares for machines, gathered once for the readers of its title, author, date and language."""

import html
import re
from collections.abc import Iterator
from typing import Any

from selectolax.lexbor import LexborHTMLParser

from tasks.extract.structured import Item, read_structured

_MOST_TAGS, _LONGEST = 1000, 2000
_WORKS = re.compile(r"(Article|Posting|Report|Recipe|HowTo|Question|Blog)$")
_PAGES = re.compile(r"Page$")


def one_line(text: str) -> str:
    return " ".join(text.replace("\0", "").split())[:_LONGEST]


def listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def types_of(item: Item) -> list[str]:
    return [one for one in listed(item.get("@type")) if isinstance(one, str)]


def meta_tags(tree: LexborHTMLParser) -> list[tuple[str, str]]:
    """Each one's name, in lower case, and its content."""
    found = []
    for meta in tree.tags("meta")[:_MOST_TAGS]:
        attributes = meta.attributes
        if "content" in attributes:
            names = (attributes.get(key) for key in ("property", "name", "http-equiv"))
            content = (attributes["content"] or "").strip()[:_LONGEST]
            found += [(name, content) for name in dict.fromkeys(one.strip().lower()[:100] for one in names if one)]
    return found


class Declared:
    def __init__(self, tree: LexborHTMLParser, base: str) -> None:
        self.tags = meta_tags(tree)
        self.structured = read_structured(tree, self.tags, base)
        tops = self.structured["json-ld"] + self.structured["microdata"]
        items = [one for top in tops for one in (top, *listed(top.get("@graph"))) if isinstance(one, dict)]
        items += [one for item in items for one in listed(item.get("mainEntity"))[:1] if isinstance(one, dict)]
        self.items = items
        self._by_id = {one["@id"]: one for one in items if isinstance(one.get("@id"), str) and len(one) > 1}
        self.works = [one for one in items if any(map(_WORKS.search, types_of(one)))]
        self.pages = [one for one in items if any(map(_PAGES.search, types_of(one)))]

    def meta(self, *names: str) -> Iterator[str]:
        """In the order of `names`."""
        return (one_line(content) for wanted in names for name, content in self.tags if name == wanted and content)

    def texts(self, item: Item, name: str) -> list[str]:
        """A property's values. One that is an item, or refers to one, stands for its name."""
        found = []
        for value in listed(item.get(name))[:100]:
            if isinstance(key := value.get("@id") if isinstance(value, dict) else value, str):
                value = self._by_id.get(key, value) if not isinstance(value, dict) or "name" not in value else value
            if isinstance(value, dict):
                value = next(iter(listed(value.get("name") or value.get("@value"))), None)
            if isinstance(value, str) and (text := one_line(html.unescape(value[:_LONGEST]))):
                found.append(text)
        return found

    def stated(self, items: list[Item], *names: str) -> Iterator[str]:
        return (text for name in names for item in items for text in self.texts(item, name))
