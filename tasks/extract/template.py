"""A site's template: what its pages repeat around their content, and where they put that content.

Repeating is not enough, since a manual rightly repeats its warnings and headings. So the place counts too: a block is
part of the template if it recurs outside the stretch of text that is each page's own.
"""

import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from statistics import fmean
from typing import NamedTuple

from tasks.extract.blocks import Block, Layout, running
from tasks.extract.changes import timeless
from tasks.extract.nodes import HEADINGS

LEAST_PAGES, SAMPLE_PAGES = 5, 200
_MOST_BLOCKS, _MOST_BOXES = 3000, 8000  # of a page in the sample
_LEAST_REPEATS = 4
_FOOTER_BLOCKS = 3
_LONGEST_NAME, _LEAST_PROSE = 25, 60  # sizes; the first is of a label like Weight, before a page's own value
_LEAST_MENU_LINKS, _LONGEST_LABEL = 3, 100
_FACTS = ("td", "th", "dt", "dd", "li")
_FREQUENT = 0.6  # of the sample's pages
_NEARLY_ALL = 0.9
_MOSTLY_CONTENT = 0.8
_MOST_TEXT = 0.75


class Template(NamedTuple):
    """Both hold hashes, which are the same on every machine."""

    repeated: frozenset[int] = frozenset()  # blocks, and the paths of the menus and footers around them
    containers: frozenset[int] = frozenset()  # the paths of the elements that hold content


class _Block(NamedTuple):
    key: int
    path: int
    size: int
    is_kept: bool  # by the page's own evidence
    is_link: bool
    is_heading: bool
    is_notice: bool  # or code
    is_fact: bool  # a short entry in a table or a list
    is_term: bool  # it names the entry that follows


class _Box(NamedTuple):
    path: int
    start: int
    end: int


class Outline(NamedTuple):
    """What `learn` needs to know of one page."""

    blocks: Sequence[_Block] = ()
    boxes: Sequence[_Box] = ()


def _keys(blocks: Sequence[Block]) -> list[int]:
    """A footer is the same one, whenever it says that the page was made."""
    texts = [block.text for block in blocks]
    texts[-_FOOTER_BLOCKS:] = map(timeless, texts[-_FOOTER_BLOCKS:])
    hashes = (zlib.crc32(text.encode(errors="replace")) for text in texts)
    return [block.box.path << 31 | own >> 1 for block, own in zip(blocks, hashes, strict=True)]


def outline_of(layout: Layout, kept: Sequence[bool]) -> Outline:
    if len(kept) > _MOST_BLOCKS or len(layout.boxes) > _MOST_BOXES:
        return Outline()
    blocks = [
        _Block(
            key,
            block.box.path,
            block.size,
            is_kept,
            block.is_link,
            is_heading=block.box.tag in HEADINGS,
            is_notice=block.is_notice or block.box.tag == "pre",
            is_fact=block.box.tag in _FACTS and not block.is_link and block.size <= _LONGEST_LABEL,
            is_term=block.box.tag in ("th", "dt"),
        )
        for block, key, is_kept in zip(layout.blocks, _keys(layout.blocks), kept, strict=True)
    ]
    return Outline(blocks, [_Box(box.path, box.start, box.end) for box in layout.boxes])


def learn(sample: Sequence[Outline]) -> Template:
    pages = list(_distinct(sample))
    counts = Counter(key for page in pages for key in {block.key for block in page.blocks})
    blocks = _template_blocks(pages, counts)
    repeated = frozenset(blocks and blocks | _regions(pages, blocks))
    return Template(repeated, frozenset(_containers(pages, repeated)))


def _distinct(sample: Sequence[Outline]) -> Iterator[Outline]:
    """An article that is served under many URLs is no template, so near-duplicates count once."""
    earlier: list[set[int]] = []
    for page in sample:
        sizes = {block.key: block.size for block in page.blocks if not block.is_link}
        most = _NEARLY_ALL * sum(sizes.values())
        if page.blocks and not any(sum(map(sizes.__getitem__, sizes.keys() & keys)) > most for keys in earlier):
            earlier.append(set(sizes))
            yield page


def _own_stretch(page: Outline, counts: Counter[int]) -> tuple[range, _Box] | None:
    """From the first block of content that few other pages have to the last, and the smallest box around them."""
    rare = [(n, block) for n, block in enumerate(page.blocks) if counts[block.key] < _LEAST_REPEATS]
    # A wordy template may outweigh a short text, as long as one sees only one page.
    is_text_seen = any(block.is_kept and not block.is_heading for _, block in rare)
    own = [n for n, block in rare if block.is_kept or not (is_text_seen or block.is_link)]
    # A headline may stand apart from its text, with a sidebar between them.
    if not (text := [n for n in own if not page.blocks[n].is_heading] or own):
        return None
    around = (box for box in reversed(page.boxes) if box.start <= text[0] and text[-1] < box.end)
    box = next((box for box in around if box.end - box.start > 1), page.boxes[0])
    inside = [n for n in own if box.start <= n < box.end]
    return range(inside[0], inside[-1] + 1), box


def _article(page: Outline, counts: Counter[int], box: _Box) -> _Box:
    """The part of the box with the first heading and most of the page's own text. A sidebar may have the rest."""
    sizes = [block.size * (block.is_kept and counts[block.key] < _LEAST_REPEATS) for block in page.blocks]
    heading = next((n for n in range(box.start, box.end) if sizes[n] and page.blocks[n].is_heading), -1)
    own = running(sizes)
    around = (one for one in reversed(page.boxes) if one.start <= heading < one.end)
    return next((one for one in around if own[one.end] - own[one.start] > _MOST_TEXT * own[-1]), box)


def _template_blocks(pages: Sequence[Outline], counts: Counter[int]) -> set[int]:
    """Each page on which a block recurs has a vote."""
    votes, frequent = Counter[int](), _FREQUENT * len(pages)
    seen = Counter(path for page in pages for path in {block.path for block in page.blocks})
    used = Counter(path for page in pages for path in {block.path for block in page.blocks if block.is_kept})
    menus = {path for path, n in seen.items() if n >= frequent and used[path] <= (1 - _NEARLY_ALL) * n}
    for page in pages:
        if (found := _own_stretch(page, counts)) is None:
            continue
        stretch, box = found
        article, is_template, is_own_text = _article(page, counts, box), True, False
        for n, block in reversed(list(enumerate(page.blocks))):
            count, is_inside, heads_content = counts[block.key], box.start <= n < box.end, not is_template
            is_prose = block.size >= _LEAST_PROSE and not (block.is_fact or block.is_notice)
            is_beside_article = (
                not (article.start <= n < article.end or (n in stretch and count < frequent))
                and (is_prose or (block.is_heading and not heads_content))
                and count >= _NEARLY_ALL * seen[block.path]  # of the pages with this layout
            )
            is_label = is_inside and is_own_text and block.size <= _LONGEST_NAME and not block.is_link
            is_title = is_label or (
                (block.is_heading or block.is_term) and (is_own_text or (is_inside and heads_content))
            )
            is_own_text = count < _LEAST_REPEATS and not (block.is_link or block.is_heading)
            if count < _LEAST_REPEATS or is_title or (is_inside and block.is_notice):
                is_template = False
            elif block.path in menus or (block.is_link and count >= frequent) or is_beside_article:
                is_template = True
            elif n in stretch or (block.is_kept and (block.is_fact or block.is_notice)):
                is_template = False
            elif (block.is_link or not block.is_kept) and not is_inside:
                is_template = True
            else:  # "In stock" recurs too, but some pages say something else in its place
                is_template = count >= max(frequent, _NEARLY_ALL * seen[block.path])
            votes[block.key] += 1 if is_template else -1
    return {key for key, balance in votes.items() if balance > counts[key] / 2}


def _regions(pages: Sequence[Outline], blocks: set[int]) -> set[int]:
    """The boxes around template blocks in which the rest is no content either, like a title beside "Next"."""
    seen, empty = Counter[int](), Counter[int]()
    for page in pages:
        marks = running(block.key in blocks for block in page.blocks)
        links = running(block.is_link and block.key in blocks for block in page.blocks)
        content = running(block.is_kept and block.key not in blocks for block in page.blocks)
        for path, start, end in page.boxes[1:]:
            is_at_edge = content[start] == 0 or content[end] == content[-1]
            is_menu = (
                is_at_edge
                and links[end] - links[start] >= max(_LEAST_MENU_LINKS, (end - start) / 2)
                and not any(b.is_kept and (b.is_heading or b.size > _LONGEST_LABEL) for b in page.blocks[start:end])
                and content[end] - content[start] < content[-1] / 2
            )
            seen[path] += 1
            empty[path] += is_menu or (marks[start] < marks[end] and content[start] == content[end])
    return {path for path, n in empty.items() if n >= max(_LEAST_REPEATS, _FREQUENT * seen[path])}


def _find(repeated: frozenset[int], blocks: Sequence[tuple[int, int, float]], boxes: Iterable[_Box]) -> list[bool]:
    """Takes each block's key, its size, and the chance that it is content."""
    found = [key in repeated for key, _, _ in blocks]
    marks, sizes = running(found), running(size for _, size, _ in blocks)
    content = running(size * chance * (key not in repeated) for key, size, chance in blocks)
    for path, start, end in boxes:
        # A page of another kind may put its content where the others have a menu.
        if path in repeated and 2 * (own := content[end] - content[start]) <= content[-1]:
            # One in a rare language has the menu, before or after its text, but none of its blocks.
            is_at_edge = min(content[start], content[-1] - content[end]) < _LONGEST_LABEL
            if marks[start] < marks[end] or (is_at_edge and 2 * own < sizes[end] - sizes[start]):
                found[start:end] = [True] * (end - start)
    return found


def _containers(pages: Sequence[Outline], repeated: frozenset[int]) -> set[int]:
    """The boxes that hold a page's content, and on a typical page little else but the template."""
    shares = defaultdict[int, list[float]](list)
    for page in pages:
        sizes = [block.size * block.is_kept for block in page.blocks]
        found = _find(repeated, [(b.key, b.size, b.is_kept) for b in page.blocks], page.boxes)
        if repeated and not any(found):  # a site whose menus are all declared has no others, but has containers
            continue
        rest = running(block.size * (not is_found) for block, is_found in zip(page.blocks, found, strict=True))
        content = running(size * (not is_found) for size, is_found in zip(sizes, found, strict=True))
        for path, start, end in page.boxes if repeated else page.boxes[1:]:
            if 2 * (own := content[end] - content[start]) > content[-1]:
                shares[path].append(own / (rest[end] - rest[start]))
    return {path for path, own in shares.items() if len(own) >= _LEAST_REPEATS and fmean(own) >= _MOSTLY_CONTENT}


def find(template: Template, layout: Layout, chances: Sequence[float]) -> list[bool]:
    """For each block, whether it is the template's. None is, on a page that would be left with nothing."""
    if not template.repeated:
        return [False] * len(chances)
    blocks = list(zip(_keys(layout.blocks), (block.size for block in layout.blocks), chances, strict=True))
    found = _find(template.repeated, blocks, (_Box(box.path, box.start, box.end) for box in layout.boxes))
    _add_empty_sections(layout.blocks, found)
    return [False] * len(chances) if all(found) else found


def _add_empty_sections(blocks: Sequence[Block], found: list[bool]) -> None:
    """A minor heading goes with the template if that is all it heads."""
    following = ""  # the tag of the next block that stays
    for n in reversed(range(len(blocks) - 1)):
        box, below = blocks[n].box, blocks[n + 1].box
        if not found[n + 1]:
            following = below.tag
        elif box.tag in HEADINGS and box.tag >= "h3":
            ends_section = following in HEADINGS and box.tag >= following
            ends_group = below.tag == "li" and box.parent is not None and all(found[n + 1 : box.parent.end])
            found[n] = found[n] or ends_section or ends_group
