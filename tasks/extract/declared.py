"""What a page declares for machines, gathered once for the readers of its title, author, date and language."""

import html
import re
from collections.abc import Iterator
from typing import Any

from selectolax.lexbor import LexborHTMLParser

from tasks.extract.structured import Item, read_structured

_MOST_TAGS, _MOST_VALUES, _LONGEST = 1000, 100, 2000
_WORD = re.compile(r"[^\W_]+")
_HOST = re.compile(r"https?://(?:www\.)?([^/:?#]+)")


def one_line(text: str) -> str:
    return " ".join(text[: 10 * _LONGEST].replace("\0", "").split())[:_LONGEST]


def words(text: str) -> tuple[str, ...]:
    return tuple(_WORD.findall(text.lower()))


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def _of_type(items: list[Item], *endings: str) -> list[Item]:
    return [item for item in items if any(str(one).endswith(endings) for one in _listed(item.get("@type")))]


def meta_tags(tree: LexborHTMLParser) -> Iterator[tuple[str, str]]:
    """Each one's name, in lower case, and its content."""
    for meta in tree.tags("meta")[:_MOST_TAGS]:
        attributes = meta.attributes
        if "content" in attributes:
            names = [attributes.get(key) for key in ("property", "name", "http-equiv")]
            if "itemprop" in attributes and meta.parent is not None and meta.parent.tag == "head":
                names.append(attributes["itemprop"])
            for name in dict.fromkeys(one.strip().lower()[:100] for one in names if one):
                yield name, (attributes["content"] or "").strip()[:_LONGEST]


class Declared:
    """`works`, `products` and `pages` are schema.org items about the page itself, from JSON-LD or microdata."""

    def __init__(self, tree: LexborHTMLParser, url: str, base: str) -> None:
        self.tags = list(meta_tags(tree))
        self.structured = read_structured(tree, self.tags, base)
        link = tree.css_first("head link[rel~=canonical i][href]")
        self.canonical = link.attrs.get("href") if link else None
        self.urls = [url, (self.canonical or "")[:_LONGEST], next(self.meta("og:url"), "")]
        tag = tree.css_first("title:not(svg *)")
        self.titles = [*self.meta("citation_title", "og:title", "twitter:title", "dc.title")][:4]
        self.titles += [one_line(tag.text())] if tag else []

        tops = self.structured["json-ld"] + self.structured["microdata"]
        items = [one for top in tops for one in (top, *_listed(top.get("@graph"))) if isinstance(one, dict)]
        items += [one for item in items for one in _listed(item.get("mainEntity"))[:1] if isinstance(one, dict)]
        self._named = {one["@id"]: one for one in items if isinstance(one.get("@id"), str) and "name" in one}
        self.works = self._own(_of_type(items, "Article", "Posting", "Report", "Recipe", "HowTo", "Question"))
        self.products, self.pages = _of_type(items, "Product", "ProductGroup"), _of_type(items, "Page")

        kind = next(self.meta("og:type"), "").lower()
        is_shop = kind.startswith("product") or bool(self.products)
        self.is_article = bool(self.works) or kind == "article"
        self.is_catalogue = not self.works and (is_shop or bool(_of_type(items, "CollectionPage", "ResultsPage")))

        names = [*self.meta("og:site_name", "application-name")]
        names += self.stated(_of_type(items, "WebSite", "Organization")[:5], "name")
        for host in filter(None, map(_HOST.match, self.urls)):
            names += [host[1], *host[1].split(".")[-3:-1]]
        self._site_names = {"".join(words(name)) for name in names}

    def _own(self, works: list[Item]) -> list[Item]:
        """Among several with different headlines, those that the page's title does not name are teasers."""
        signed = [work for work in works[:_MOST_VALUES] if "author" in work or "datePublished" in work]
        works = signed or _of_type(works, "Article", "Posting")[:1]
        headlines = [words(next(self.stated([work], "headline", "name"), "")) for work in works]
        if len(set(filter(None, headlines))) < 2:
            return works
        title = set(words(" ".join(self.titles)))
        named = [work for work, headline in zip(works, headlines, strict=True) if headline and title >= set(headline)]
        return named or (works if len({str(work.get("@type")) for work in works}) > 1 and len(works) < 4 else [])

    def is_site(self, name: str) -> bool:
        return "".join(words(name)) in self._site_names

    def meta(self, *names: str) -> Iterator[str]:
        """In the order of `names`."""
        return (one_line(content) for wanted in names for name, content in self.tags if name == wanted and content)

    def stated(self, items: list[Item], *names: str) -> Iterator[str]:
        """The values of properties. One that is an item, or refers to one, stands for its name."""
        for value in (one for name in names for item in items for one in _listed(item.get(name))[:_MOST_VALUES]):
            if isinstance(value, str):
                value = self._named.get(value, value)
            elif isinstance(value, dict) and "name" not in value:
                value = self._named.get(str(value.get("@id")), value)
            if isinstance(value, dict):
                value = next(iter(_listed(value.get("name") or value.get("@value"))), None)
            if isinstance(value, str) and (text := one_line(html.unescape(value[:_LONGEST]))):
                yield text
