"""Turns a response into a scrape's formats. The readers run in another process, which a page may hang or blow up."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

from pgcrawl.scraping.page import Page, ScrapeError
from tasks.extract.content import Choice
from tasks.extract.decoding import decode_text, query_encoding
from tasks.extract.document import read_document, visible_text
from tasks.extract.markup import parse_shallow
from tasks.extract.metadata import read_metadata
from tasks.extract.problems import NOT_TEXT, PROBLEMS
from tasks.extract.readers import limit_memory, start_readers
from tasks.extract.reading import Reading, Source, Wanted, html_of, read, read_tree
from tasks.extract.sniffing import DOCUMENTS, Kind
from tasks.policy.urls import Resolver, Url, resolver_for
from tasks.system.subprocesses import ProcessPool

_MOST_GROWTH, _ALWAYS_ALLOWED = 10, 10**6
_TEXT_TYPES = ("json", "xml", "javascript", "yaml")


class ParsedPage(NamedTuple):
    markdown: str
    content_html: str
    links: list[str]
    metadata: dict[str, Any]
    refreshes: list[tuple[str, bool]]
    base: Url
    charset: str
    text_length: int  # if it was asked for


def start_parsers(most_bytes: int) -> ProcessPool:
    """One serves most calls. A second starts while the first is held up."""
    return start_readers(2, most_bytes)


def _known(reading: Reading) -> dict[str, Any]:
    """Less the canonical link, which is as written there."""
    return {name: value for name, value in (reading.metadata or {}).items() if value and name != "canonical"}


def read_page(
    url: Url, source: Source, choice: Choice, routes: bool, measures_text: bool, guesses_language: bool = False
) -> ParsedPage | None:
    """None if it would be out of all proportion to the page, whose size is what bounds a server's memory."""
    limit_memory(len(source.body))
    document = read_document(source.body, source.content_type)
    base = (document.base and Resolver(url).resolve(document.base)) or url
    resolver = resolver_for(base, encoding=query_encoding(document.charset), routes=routes)
    links = [target.href for target in dict.fromkeys(map(resolver.resolve, document.references)) if target]
    html = html_of(source._replace(charset=document.charset)) or ""
    tree = parse_shallow(html)
    tags = ({"title": document.title} if document.title else {}) | read_metadata(tree, resolver)
    wanted = Wanted(markdown=True, metadata=True, html=True, choice=choice, guesses_language=guesses_language)
    reading = read_tree(tree, html, source, wanted)
    markdown, chosen = reading.markdown or "", reading.html or ""
    if len(markdown) + len(chosen) + sum(map(len, links)) > _MOST_GROWTH * len(source.body) + _ALWAYS_ALLOWED:
        return None
    metadata = tags | {name: value for name, value in _known(reading).items() if not tags.get(name)}
    length = len(visible_text(html)) if measures_text else 0
    return ParsedPage(markdown, chosen, links, metadata, document.refreshes, base, document.charset, length)


def read_refreshes(body: bytes, content_type: str | None) -> list[tuple[str, bool]]:
    limit_memory(len(body))
    return read_document(body, content_type).refreshes


def read_file(source: Source) -> tuple[str, dict[str, Any], str | None]:
    """A document's Markdown, metadata and problem."""
    limit_memory(len(source.body))
    reading = read(source, Wanted(markdown=True, metadata=True))
    return reading.markdown or "", _known(reading), reading.problem


def with_file(page: Page, source: Source, parse: Callable[..., Any]) -> Page:
    """Text of any type comes as it is, and a document is converted by way of `parse`."""
    body, essence = source.body, page.content_type
    is_text = (essence.startswith("text/") or essence.endswith(_TEXT_TYPES)) if essence else b"\0" not in body
    if is_text and source.kind in (Kind.PROSE, Kind.OTHER):
        text = decode_text(body, source.content_type)
        return dataclasses.replace(page, markdown=text, html=text)
    if page.status >= 400 or not body:
        return page
    if source.kind not in DOCUMENTS:
        raise ScrapeError(NOT_TEXT, essence)
    markdown, metadata, problem = parse(read_file, source)
    if problem and not markdown:
        raise ScrapeError(problem, essence)
    warning = f"{problem}: {PROBLEMS[problem]}" if problem else page.warning
    return dataclasses.replace(page, markdown=markdown, metadata=metadata, warning=warning)
