"""Turns a response into a scrape's formats. It runs in another process, which a page may hang or blow up."""

from typing import NamedTuple

from tasks.extract import content, decoding
from tasks.extract.document import read_document, visible_text
from tasks.extract.metadata import read_metadata
from tasks.extract.readers import limit_memory, start_readers
from tasks.extract.xhtml import as_html
from tasks.policy.urls import Resolver, Url, resolver_for
from tasks.system.subprocesses import ProcessPool

_MOST_GROWTH, _ALWAYS_ALLOWED = 10, 10**6


class Reading(NamedTuple):
    markdown: str
    content_html: str
    links: list[str]
    metadata: dict[str, str]
    refreshes: list[tuple[str, bool]]
    base: Url
    charset: str
    text_length: int


def start_parsers(most_bytes: int, idle_seconds: float | None = None) -> ProcessPool:
    """One serves most calls. A second starts while the first is held up."""
    return start_readers(2, most_bytes, idle_seconds)


def read_page(url: Url, body: bytes, content_type: str | None, choice: content.Choice, routes: bool) -> Reading | None:
    """None if it would be out of all proportion to the page, whose size is what bounds a server's memory."""
    limit_memory(len(body))
    document = read_document(body, content_type)
    html = as_html(decoding.decode(body, document.charset), decoding.content_type(content_type).essence)
    base = (document.base and Resolver(url).resolve(document.base)) or url
    resolver = resolver_for(base, encoding=decoding.query_encoding(document.charset), routes=routes)
    links = [target.href for target in dict.fromkeys(map(resolver.resolve, document.references)) if target]
    metadata = ({"title": document.title} if document.title else {}) | read_metadata(html, resolver)
    markdown, chosen = content.markdown_and_html(html, url.href, choice)
    if len(markdown) + len(chosen) + sum(map(len, links)) > _MOST_GROWTH * len(body) + _ALWAYS_ALLOWED:
        return None
    return Reading(
        markdown, chosen, links, metadata, document.refreshes, base, document.charset, len(visible_text(html))
    )
