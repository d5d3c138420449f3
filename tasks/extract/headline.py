"""A page's own headline, without the name of its site."""

import itertools
import re
from collections.abc import Iterator

from selectolax.lexbor import LexborHTMLParser, LexborNode

from tasks.extract.declared import Declared, one_line, words
from tasks.extract.surroundings import UNSEEN, lineage, names_of, walk

_SEPARATOR = re.compile(r"( [-–—·•»«›:/~]{1,2} | ?[|｜] ?)")  # noqa: RUF001
_FURNITURE = re.compile(r"logo|site-?(?:title|name)|brand\b|modal|cookie|consent|popup|drawer")
_HOME = re.compile(r"/|https?://[^/]+/?")
_UNSHOWN = re.compile(r"sr-?only|visually-?hidden|screen-?reader|headerlink|tooltip")
_PERMALINK = re.compile(r"(?: ?[¶§🔗\u200b\ue000-\uf8ff]| #)$")
_MOST_HEADINGS, _LONGEST = 30, 300


def read_headline(tree: LexborHTMLParser, declared: Declared) -> tuple[str | None, LexborNode | None]:
    """The heading that fits the titles which the page declares, and its element. Or else the best of those titles."""
    stated = [*itertools.islice(declared.stated(declared.works[:1], "headline"), 1), *declared.titles]
    titles = [title for one in stated if (title := _without_site(one[: 2 * _LONGEST], declared))]
    own = [title for title in titles if not declared.is_site(title)]
    forms = {
        words(form)
        for title in own
        for form in (title, _main_part(title), _SEPARATOR.split(title)[0], title.partition(": ")[2])
        if form
    }
    lesser = {words(part) for title in own for part in _SEPARATOR.split(title)[::2]} - forms

    def likeness(text: str) -> float:
        ours = set(words(text))
        return max((2 * len(ours.intersection(form)) / (len(ours) + len(set(form)) or 1) for form in forms), default=0)

    def headings(nodes: list[LexborNode]) -> Iterator[tuple[str, LexborNode]]:
        for node in nodes[:_MOST_HEADINGS]:
            if (text := _without_site(_text(node), declared)) and not (own and declared.is_site(text)):
                yield text, node

    tops = list(headings(tree.tags("h1")))
    plain = [(text, node) for text, node in tops if words(text) not in lesser and not _is_furniture(node)]
    for found, least in ((plain, 0.5), (tops, 0.9)):
        if found and likeness((best := max(found, key=lambda one: min(likeness(one[0]), 0.9)))[0]) >= least:
            return best
    if len(plain) == 1 and likeness(plain[0][0]) > 0.2:
        return plain[0]
    for selector in ("h2", "h3", "body [class*=title], body [class*=headline]"):
        for text, node in headings(tree.css(selector)):
            if likeness(text) > 0.85 and not _is_furniture(node):
                return text, node
    if len(plain) == 1 or (plain and not own):  # several that are unlike the title head sections
        return plain[0]
    return next(map(_main_part, own or titles), None), None


def _without_site(title: str, declared: Declared) -> str:
    parts = _SEPARATOR.split(title)
    while len(parts) > 1 and (not parts[-1] or declared.is_site(parts[-1])):
        del parts[-2:]
    while len(parts) > 1 and (not parts[0] or declared.is_site(parts[0])):
        del parts[:2]
    first, _, rest = (title := "".join(parts)).partition(": ")
    return rest if rest and declared.is_site(first) else title


def _main_part(title: str) -> str:
    """A site's name usually comes last, so the first part is favoured."""
    first, *others = _SEPARATOR.split(title)[::2]
    longest = max(others, key=len, default="")
    return longest if len(longest) > 2 * len(first) and longest.count(" ") > 3 else first


def _text(heading: LexborNode) -> str:
    nodes = itertools.islice(walk(heading, _is_shown, within=True), 60)
    text = one_line("".join(" " if one.tag in ("br", "div", "p", "small") else one.text_content or "" for one in nodes))
    return _PERMALINK.sub("", text) if len(text) <= _LONGEST else ""


def _is_shown(node: LexborNode) -> bool:
    return node.is_text_node or (
        node.is_element_node and node.tag not in UNSEEN and node.tag != "button" and not _UNSHOWN.search(names_of(node))
    )


def _is_furniture(heading: LexborNode) -> bool:
    for node in itertools.islice(lineage(heading), 4):
        if node.tag in ("nav", "footer", "dialog", "noscript") or _FURNITURE.search(names_of(node)):
            return True
    links = (one for one in (heading.parent, heading.css_first("a")) if one is not None)
    return any(_HOME.fullmatch(link.attrs.get("href") or "") for link in links)
