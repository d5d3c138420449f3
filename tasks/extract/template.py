"""A site's template: what its pages repeat around their content."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from tasks.extract.markup import parse_shallow

LEAST_PAGES, SAMPLE_PAGES = 5, 200


class Template(NamedTuple):
    """Both hold signed 64-bit hashes, which are the same on every machine."""

    repeated: frozenset[int] = frozenset()  # blocks of text
    containers: frozenset[int] = frozenset()  # the elements in which the site puts its content


class Outline(NamedTuple):
    """What `learn` needs to know of one page."""

    blocks: frozenset[int]


def outline(html: str) -> Outline:
    import zlib

    return Outline(frozenset(zlib.crc32(node.text().encode()) for node in parse_shallow(html).css("p, li")))


def learn(pages: Sequence[Outline]) -> Template:
    counts = Counter(block for page in pages for block in page.blocks)
    return Template(frozenset(block for block, count in counts.items() if count >= max(LEAST_PAGES, len(pages) / 2)))
