"""What the crawler reads from an HTML page."""

from typing import NamedTuple

from selectolax.lexbor import LexborHTMLParser

from tasks.extract.decoding import decode

_LINKS = "a[href], area[href], frame[src], iframe[src]"
_MAX_TITLE = 1000


class Document(NamedTuple):
    title: str | None
    base: str | None
    references: list[str]  # as written, each once, in the page's order


def read_document(body: bytes, charset: str) -> Document:
    tree = LexborHTMLParser(decode(body, charset))
    title, base = tree.css_first("title"), tree.css_first("base[href]")
    references = [node.attrs.get("src" if node.tag in ("frame", "iframe") else "href") for node in tree.css(_LINKS)]
    return Document(
        " ".join(title.text().split())[:_MAX_TITLE].replace("\0", "") if title is not None else None,
        base.attrs.get("href") if base is not None else None,
        list(dict.fromkeys(reference or "" for reference in references)),
    )


def visible_text(html: str) -> str:
    tree = LexborHTMLParser(html)
    tree.strip_tags(["script", "style", "template", "noscript"])
    return " ".join(tree.body.text(separator=" ").split()) if tree.body is not None else ""
