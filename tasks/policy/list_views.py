"""Reads one view of a list: what its query chooses, which parameters its links change, and what it leads to."""

import base64
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import NamedTuple
from urllib.parse import unquote_plus

from tasks.policy.urls import Url, split_routed

_WORDS_OF_EXPRESSION = 6
_LABEL = 30  # characters
_MOST_PAIRS = 50

_PAGE_NUMBER = re.compile(
    r"p|pg|pn|.*(?:page|offset).*(?<!size)(?<!perpage)(?<!per_page)|.*start|start_?(?:at|row|index)|skip|from|seite|pagina",
    re.IGNORECASE,
)
_CURSOR = re.compile(r"_?(?:next|after|before|continue)|.*cursor|(?:page|next|continuation)_?token", re.IGNORECASE)
_URL_STARTS = ("/", "http:", "https:")  # so it is the way back from a login
_BASE64 = re.compile(r"(?:aHR0c|L[w-z0-3])[A-Za-z0-9_-]{8,}")  # of such a URL
_INDEX = re.compile(r"\[[0-9]*\]$")
_SEVERAL = re.compile(r"[,|]")
_WORD = re.compile(r"[^\W\d_]+")
_NUMBERED = re.compile(r"[0-9][^/]*/?$")

Pair = tuple[str, str]


class Query(NamedTuple):
    path: str  # with the origin
    choices: frozenset[Pair]  # `f=a&f=b`, `f[0]=a&f[1]=b` and `f=a,b` all give the same two
    pager: frozenset[Pair]  # empty for the first page


def query_of(url: Url) -> Query:
    path, _, query = url.href.partition("?")
    choices, pager = set[Pair](), set[Pair]()
    for written in query.split("&") if query else ():
        name, has_value, value = written.partition("=")
        name, value = _INDEX.sub("", unquote_plus(name)), unquote_plus(value)
        if (_CURSOR.fullmatch(name) and not value.startswith(_URL_STARTS)) or (
            value.isdigit() and _PAGE_NUMBER.fullmatch(name)
        ):
            pager.update([] if value in ("", "0", "1") else [(name, value)])
        elif value or not has_value:
            choices.update((name, part) for part in ([value] if "=" in value else _SEVERAL.split(value)))
    return Query(path, frozenset(choices), frozenset(pager))


class Controls(NamedTuple):
    """The parameters that a page's links change one at a time."""

    optional: set[str]  # added or removed
    switched: set[str]  # to one of several other values
    number: int


def controls_of(page: Query, links: Iterable[Query]) -> Controls:
    optional, others, further = set[str](), defaultdict[str, set[Pair]](set), set[Pair]()
    held = Counter(name for name, _ in page.choices)
    for link in links:
        if not link.choices & page.choices:
            continue
        added, dropped = link.choices - page.choices, page.choices - link.choices
        if len(added) + len(dropped) == 1:
            [(name, _)] = added | dropped
            if not added or held[name] != 1:  # `Paris` and `Paris, Texas` are no selection
                optional.add(name)
            if held[name] > 1:
                further |= added | dropped
        elif len(added) == len(dropped) == 1 and not _is_neighbour(*added, *dropped):
            [(name, _)] = dropped
            others[name] |= added
    switched = {name for name, pairs in others.items() if len(pairs) > 1}
    return Controls(optional, switched, len(optional | switched) + max(len(further) - 1, 0))


def _is_neighbour(one: Pair, other: Pair) -> bool:
    """Links to the previous and the next article are no menu."""
    numbers = [int(value) for _, value in (one, other) if value.isdecimal() and len(value) < 19]
    return len(numbers) == 2 and abs(numbers[0] - numbers[1]) == 1


def quoting(link: Query, page: Query) -> frozenset[Pair]:
    """The link's pairs that repeat the page's query in another form, like `back=/shop?size=9`."""
    quotes = {pair for pair in link.choices if "=" in pair[1] and any(name in pair[1] for name, _ in page.choices)}
    values = {value for _, value in page.choices} if quotes else ()
    return frozenset(quotes | {pair for pair in link.choices if pair[1] in values})


def encodes(link: Url, page: Url) -> bool:
    """Whether the link has the page's own query in Base64, as the way back."""
    query = page.target.partition("?")[2][:40].encode()
    tokens = (token[: len(token) - (len(token) % 4 == 1)] for token in _BASE64.findall(link.target))
    return any(query in base64.urlsafe_b64decode(token + "==") for token in tokens)


def has_expression(link: Query) -> bool:
    """Such as the SQL behind a view. The name of an item is shorter."""
    return any(len(_WORD.findall(value[:500])) >= _WORDS_OF_EXPRESSION for _, value in link.choices)


def entries_of(page: Query, links: list[Query], controls: set[str]) -> list[str]:
    """What a page links to outside its own list, without the parameters that the links only carry along."""
    entries, own = [], controls | {name for name, _ in page.choices}
    for link in links:
        rest = link.choices - page.choices - quoting(link, page)
        if link.path != page.path:
            entries.append(
                link.path if _NUMBERED.search(link.path) else f"{link.path}{sorted(rest | link.pager - page.pager)}"
            )
        elif rest := frozenset(pair for pair in rest if pair[0] not in own):
            entries.append(f"{link.path}{sorted(rest)}")
    return list(dict.fromkeys(entries))


def prose_of(url: Url, texts: list[str]) -> set[str]:
    """The longer pieces of text, without numbers, and without the words that name the chosen filters."""
    labels = " ".join([unquote_plus(url.href), *(text for text in texts if len(text) <= _LABEL)])
    echoes = set(_WORD.findall(labels.lower()))
    pieces = (dict.fromkeys(_WORD.findall(text.lower())) for text in texts if len(text) > _LABEL)
    return {" ".join(word for word in words if word not in echoes) for words in pieces}


class Place(NamedTuple):
    """A URL with a query, and how the crawl came to it."""

    url: Url
    query: Query
    parent: Query
    depth: int
    is_redirected: bool

    @property
    def is_next_page(self) -> bool:
        """Of its parent's list. A pager's links may spell out defaults that the first page leaves unsaid."""
        query, parent = self.query, self.parent
        return bool(query.pager - parent.pager) and query.path == parent.path and query.choices >= parent.choices


def place_of(url: Url, parent: str | None, depth: int, hops: int) -> Place | None:
    if "?" not in url.href or len((query := query_of(url)).choices) > _MOST_PAIRS:
        return None
    return Place(url, query, query_of(split_routed(parent or "") or url), depth, hops > 0)
