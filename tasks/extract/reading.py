"""Turns a response into what exports, search and scrapes read: its content and its metadata."""

from typing import Any, NamedTuple

from tasks.extract import content, decoding
from tasks.extract.content import Choice
from tasks.extract.document import visible_text
from tasks.extract.markdown import anchors, to_markdown, to_text
from tasks.extract.markup import parse_shallow
from tasks.extract.metadata import describe
from tasks.extract.problems import NOT_TEXT
from tasks.extract.sniffing import Kind, kind_of
from tasks.extract.template import Template
from tasks.extract.xhtml import as_html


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


class Reading(NamedTuple):
    markdown: str | None = None
    main_text: str | None = None
    text: str | None = None  # all that is visible, or all that is selected
    anchors: tuple[tuple[str, str], ...] = ()  # the text and the fragment of each heading that has one, in order
    metadata: dict[str, Any] | None = None  # title, description, author, published, language, structured, canonical
    problem: str | None = None  # a key of `problems.PROBLEMS`; only `partly_scanned` comes with text


def html_of(source: Source) -> str | None:
    """None if it is no web page."""
    if source.kind is not Kind.HTML:
        return None
    essence = decoding.content_type(source.content_type).essence
    charset = source.charset or decoding.sniff_charset(source.body, source.content_type)
    return as_html(decoding.decode(source.body, charset), essence)


def read(source: Source, wanted: Wanted) -> Reading:
    if (html := html_of(source)) is not None:
        return _read_page(html, source, wanted)
    if source.kind is Kind.PROSE:
        text = decoding.decode_text(source.body, source.content_type)
        return Reading(text, text, text)
    return Reading(problem=NOT_TEXT)


def _read_page(html: str, source: Source, wanted: Wanted) -> Reading:
    tree = parse_shallow(html)
    base = content.base_of(tree, source.url)
    metadata = describe(tree, source.url, base, source.language) if wanted.metadata else None
    root = content.chosen(tree, wanted.choice, wanted.template) if wanted.markdown or wanted.main_text else None
    markdown = ("" if root is None else to_markdown(root, base)) if wanted.markdown else None
    main_text = to_text(root) if wanted.main_text else None
    text = visible_text(html) if wanted.text else None
    return Reading(markdown, main_text, text, anchors(root) if wanted.markdown else (), metadata)
