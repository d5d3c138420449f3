"""Reads many responses at once, in processes whose time and memory are limited."""

from collections.abc import Iterable, Iterator
from typing import TypeVar

from tasks.extract.reading import Reading, Source, Wanted, html_of, read
from tasks.extract.template import Outline, outline

T = TypeVar("T")


def read_all(jobs: Iterable[tuple[T, Source | None, Wanted]]) -> Iterator[tuple[T, Reading | None]]:
    """In order, and only a little ahead of the caller. A job without a source gives None."""
    for key, source, wanted in jobs:
        yield key, source and read(source, wanted)


def outline_all(sources: Iterable[Source]) -> Iterator[Outline]:
    """Of those that are web pages and can be read."""
    return (outline(html) for source in sources if (html := html_of(source)) is not None)
