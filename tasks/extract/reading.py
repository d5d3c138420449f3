"""Turns a response into what exports, search and scrapes read: its content and its metadata."""

import contextlib
import re
from typing import Any, NamedTuple

import ada_url
from selectolax.lexbor import LexborHTMLParser, LexborNode

from tasks.extract import content, decoding
from tasks.extract.anchors import anchors
from tasks.extract.chunks import Chunk, split
from tasks.extract.content import Choice
from tasks.extract.conversion import Unreadable, printable
from tasks.extract.dates import parse_date
from tasks.extract.hyperlinks import Hyperlinks, read_hyperlinks
from tasks.extract.language import detect_language, language_tag
from tasks.extract.markdown import to_markdown, to_text
from tasks.extract.markup import parse_shallow
from tasks.extract.metadata import describe
from tasks.extract.problems import EMPTY, NOT_TEXT, TOO_COSTLY
from tasks.extract.sniffing import DOCUMENTS, Kind, kind_of
from tasks.extract.template import Template
from tasks.extract.xhtml import as_html
from tasks.policy.urls import resolver_for, split_routed

_MOST_GROWTH, _ALWAYS_ALLOWED = 30, 5 * 10**6  # characters of a document's text, for each of its bytes and beyond them
_LONGEST_PROPERTY, _SAMPLE = 1000, 2000
# What programs fill in when the author does not.
_PLACEHOLDER = re.compile(
    r"\(?(?:|untitled|unknown|anonymous|unspecified|(?:windows |microsoft office )?user|powerpoint presentation)\)?",
    re.IGNORECASE,
)
# More than a worker allows, since a reader has one page at a time, and rewriting a page costs more than reading it.
_MOST_COPIED_BYTES = 120 * 10**6


class Source(NamedTuple):
    url: str
    body: bytes
    content_type: str | None  # the header
    charset: str | None = None  # of an HTML page, if it is already known
    language: str | None = None  # the header Content-Language

    @property
    def kind(self) -> Kind:
        return kind_of(self.body, self.content_type, self.charset)


class Wanted(NamedTuple):
    """Only what is wanted is worked out."""

    markdown: bool = False
    main_text: bool = False
    text: bool = False
    metadata: bool = False
    choice: Choice = Choice()
    template: Template = Template()
    html: bool = False
    chunk_size: int | None = None  # to split the Markdown too
    title: bool = False  # the metadata, but a document is not converted just for that
    guesses_language: bool = True  # of a web page that states none. The detector's models take 22 MB
    hyperlinks: bool = False
    routes: bool = False  # a link keeps its hash route


class Reading(NamedTuple):
    markdown: str | None = None
    main_text: str | None = None
    text: str | None = None  # all that is visible, or all that is selected
    anchors: tuple[tuple[str, str], ...] = ()  # the text and the fragment of each heading that has one, in order
    metadata: dict[str, Any] | None = None  # title, description, author, published, language, structured, canonical
    problem: str | None = None  # a key of `problems.PROBLEMS`; only those in `PARTIAL` come with text
    html: str | None = None  # what a page's Markdown is made from, with absolute links
    chunks: list[Chunk] | None = None
    unmatched: tuple[str, ...] | None = None  # the chosen selectors that match nothing in a web page
    hyperlinks: Hyperlinks | None = None


def html_of(source: Source) -> str | None:
    """None if it is no web page."""
    if source.kind is not Kind.HTML:
        return None
    essence = decoding.content_type(source.content_type).essence
    charset = source.charset or decoding.sniff_charset(source.body, source.content_type)
    return as_html(decoding.decode(source.body, charset), essence)


def read(source: Source, wanted: Wanted) -> Reading:
    return with_chunks(_read_body(source, wanted), wanted)


def with_chunks(reading: Reading, wanted: Wanted) -> Reading:
    if wanted.chunk_size and reading.markdown:
        return reading._replace(chunks=split(reading.markdown, wanted.chunk_size, reading.anchors))
    return reading


def _read_body(source: Source, wanted: Wanted) -> Reading:
    kind = source.kind
    if (html := html_of(source)) is not None:
        return read_tree(parse_shallow(html, _MOST_COPIED_BYTES), html, source, wanted)
    if kind in DOCUMENTS:
        return _read_document(source, wanted)
    if kind is Kind.PROSE:
        text = decoding.decode_text(source.body, source.content_type)
        line = " ".join(text.replace("\0", "").split())
        metadata = _metadata({}, line, source) if wanted.metadata else None
        return Reading(text, line, text, metadata=metadata, problem=None if line else EMPTY)
    return Reading(problem=NOT_TEXT if source.body else EMPTY)


def read_tree(tree: LexborHTMLParser, html: str, source: Source, wanted: Wanted) -> Reading:
    """For a caller that has parsed the page already, with `parse_shallow`. It changes the tree."""
    base, choice = content.base_of(tree, source.url), wanted.choice
    is_described = wanted.metadata or wanted.title
    metadata = describe(tree, source.url, base, source.language, wanted.guesses_language) if is_described else None
    unmatched = tuple(css for css in (*choice.select, *choice.remove) if tree.css_first(css) is None)
    hyperlinks = _hyperlinks(tree, source, base, wanted, metadata or {}) if wanted.hyperlinks else None
    is_chosen = wanted.markdown or wanted.main_text or wanted.html
    root = content.chosen(tree, choice, wanted.template) if is_chosen else None
    part = _with_absolute_links(root, base) if wanted.html else None
    markdown = ("" if root is None else to_markdown(root, base)) if wanted.markdown else None
    main_text = to_text(root) if wanted.main_text else None
    text = None
    if wanted.text:
        fresh = parse_shallow(html) if is_chosen else tree
        text = to_text(content.chosen(fresh, choice._replace(main_only=False), Template()))
    headings = anchors(root) if wanted.chunk_size else ()
    return Reading(markdown, main_text, text, headings, metadata, html=part, unmatched=unmatched, hyperlinks=hyperlinks)


def _hyperlinks(
    tree: LexborHTMLParser, source: Source, base: str, wanted: Wanted, metadata: dict[str, Any]
) -> Hyperlinks | None:
    """Resolved as the crawler resolves them."""
    url, encoding = split_routed(source.url), decoding.query_encoding(source.charset or "utf-8")
    stated = None if base == source.url else base
    return url and read_hyperlinks(
        tree, resolver_for(url, stated, encoding, routes=wanted.routes), metadata.get("canonical")
    )


def _with_absolute_links(root: LexborNode | None, base: str) -> str:
    if root is None:
        return ""
    for node in root.css("a[href], img[src]"):
        name = "href" if node.tag == "a" else "src"
        with contextlib.suppress(ValueError):
            node.attrs[name] = ada_url.join_url(base, node.attrs.get(name) or "")
    return root.html or ""


def _read_document(source: Source, wanted: Wanted) -> Reading:
    """A document has no elements to choose from, so all of it is its main content."""
    # Imported late, since they load large libraries that a crawl of web pages never needs.
    if source.kind is Kind.PDF:
        from tasks.extract.pdf import convert_pdf as convert
        from tasks.extract.pdf import pdf_properties as properties_of
    else:
        from tasks.extract.office import convert_office as convert
        from tasks.extract.office import office_properties as properties_of
    if not (wanted.markdown or wanted.main_text or wanted.text or wanted.metadata):
        return Reading(metadata=_metadata(properties_of(source.body), "", source))
    try:
        found = convert(source.body, with_markdown=wanted.markdown)
    except Unreadable as error:
        return Reading(problem=str(error))
    metadata = _metadata(found.properties, found.text, source) if wanted.metadata or wanted.title else None
    if max(len(found.text), len(found.markdown or "")) > _MOST_GROWTH * len(source.body) + _ALWAYS_ALLOWED:
        return Reading(metadata=metadata, problem=TOO_COSTLY)
    if not (text := " ".join(printable(found.text).split())):
        return Reading(metadata=metadata, problem=found.problem or EMPTY)
    markdown = found.markdown and printable(found.markdown)
    main_text, whole = (text if wanted.main_text else None), (text if wanted.text else None)
    return Reading(markdown, main_text, whole, metadata=metadata, problem=found.problem)


def _metadata(properties: dict[str, str], text: str, source: Source) -> dict[str, Any]:
    """With the keys of a page's."""
    lines = {name: " ".join(printable(value[:_LONGEST_PROPERTY]).split()) for name, value in properties.items()}
    stated = {name: value for name, value in lines.items() if not _PLACEHOLDER.fullmatch(value)}
    return {
        **{name: stated.get(name) for name in ("title", "description", "author")},
        "published": parse_date(stated.get("published", "")),
        "language": language_tag(stated.get("language")) or language_tag(source.language) or _language_of(text),
        "structured": None,
        "canonical": None,
    }


def _language_of(text: str) -> str | None:
    """From the inner parts, past any cover and table of contents. A table of figures has none."""
    starts = dict.fromkeys(max(0, len(text) * sixths // 6 - _SAMPLE // 2) for sixths in (3, 2, 4, 1, 5))
    samples = (text[start : start + _SAMPLE] for start in starts)
    prose = (sample for sample in samples if sum(map(str.isdigit, sample)) < len(sample) / 10)
    return next(filter(None, map(detect_language, prose)), None)
