"""Prepares a text for Postgres's search: its language's stemmer, and passages whose words all keep their positions."""

import functools
import itertools
import re
import unicodedata
from collections.abc import Container, Iterator
from typing import NamedTuple

from models.database import Connection
from models.queries.storage import full_text

INDEXED_CHARACTERS = 5_000_000
LONGEST_PASSAGE = 60_000  # far below the megabyte that a tsvector may take
_LONGEST_TITLE = 1000
_SHORTEST_SPLIT = 510  # fewer characters cannot hold a word over 255 times
_OVERLAP, _LONGEST_WORD = 200, 40  # a phrase that is no longer than the overlap lies whole in some passage

_STEMMERS = {
    **{"ar": "arabic", "ca": "catalan", "da": "danish", "de": "german", "el": "greek", "en": "english"},
    **{"es": "spanish", "et": "estonian", "eu": "basque", "fi": "finnish", "fr": "french", "ga": "irish"},
    **{"hi": "hindi", "hu": "hungarian", "hy": "armenian", "id": "indonesian", "it": "italian", "lt": "lithuanian"},
    **{"nb": "norwegian", "ne": "nepali", "nl": "dutch", "nn": "norwegian", "no": "norwegian", "pt": "portuguese"},
    **{"ro": "romanian", "ru": "russian", "sr": "serbian", "sv": "swedish", "ta": "tamil", "tr": "turkish"},
    "yi": "yiddish",
}
_UNUSUAL = re.compile(r"[^\n -;=-~]")
_PLAIN = dict.fromkeys("\u201c\u201d\u201e\xab\xbb", '"') | dict.fromkeys("\u2010\u2011", "-") | {"\u200b": " "}


class Passage(NamedTuple):
    start: int
    length: int
    words: str  # a tsvector


def stemmer_for(language: str | None, available: Container[str]) -> str:
    if not language:
        return full_text.DEFAULT_STEMMER
    stemmer = _STEMMERS.get(re.split("[^a-z]", language.lower())[0], "")
    return stemmer if stemmer in available else full_text.NO_STEMMER


@functools.lru_cache(maxsize=4096)
def _plain(character: str) -> str:
    category = unicodedata.category(character)
    return _PLAIN.get(character) or (" " if category[0] in "PSZ" or category in ("Cc", "Cs") else character.lower()[0])


def searchable(text: str) -> str:
    """Each character stays in its place.

    Postgres would take what follows `<` for a tag. In the C locale it would also take all that is not ASCII for
    letters, and not know their case.
    """
    return _UNUSUAL.sub(lambda match: _plain(match[0]), text)


def passages_of(connection: Connection, stemmer: str, title: str, text: str) -> list[Passage]:
    """In order. Most pages have one. The first also has the title's words."""
    title, text = searchable(title[:_LONGEST_TITLE]), searchable(text[:INDEXED_CHARACTERS]).replace("\n", " ")
    spans, done = list(_split(text, 0, len(text), len(text) // LONGEST_PASSAGE + 1)), list[Passage]()
    while spans:
        titles = ["" if start else title for start, _ in spans]
        vectors = full_text.vectors(connection, stemmer, titles, [text[start:end] for start, end in spans])
        halves: list[tuple[int, int]] = []
        for (start, end), vector in zip(spans, vectors, strict=True):
            if vector.is_full and end - start > _SHORTEST_SPLIT:
                halves += _split(text, start, end, 2)
            else:
                done.append(Passage(start, end - start, vector.words))
        spans = halves
    # Where two overlap, their halves can begin at the same word. The longer one is kept.
    return list({passage.start: passage for passage in sorted(done)}.values())


def _split(text: str, start: int, end: int, parts: int) -> Iterator[tuple[int, int]]:
    """Spans that overlap, and that begin and end between words."""
    cuts = [start + (end - start) * number // parts for number in range(parts + 1)]
    for first, last in itertools.pairwise(cuts):
        first, last = max(start, first - _OVERLAP // 2), min(end, last + _OVERLAP // 2)
        before = text.rfind(" ", max(start, first - _LONGEST_WORD), first)
        after = text.find(" ", last, min(end, last + _LONGEST_WORD))
        yield first if before < 0 else before, last if after < 0 else after
