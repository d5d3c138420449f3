"""Who wrote a page."""

import itertools
import re
from collections.abc import Iterable, Iterator

from selectolax.lexbor import LexborHTMLParser, LexborNode

from tasks.extract.declared import Declared, one_line, words
from tasks.extract.surroundings import Piece, Surroundings, is_elsewhere, lineage, marked

_META = "citation_author author article:author parsely-author sailthru.author dc.creator dcterms.creator byl"
_LABEL = (
    r"(?:(?:written|posted|published|authored|words|story|text|article|recipe|created|started) )?by"
    r"|authors?(?=:|$)|author\(s\)"
    r"|(?:geschrieben )?von|autor(?:in)?(?=:|$)|(?:écrit )?par|(?:escrito )?por|door"
)
_BY = re.compile(rf"(?:^|[|·•,/–—] ?|- |(?<=\d) |(?<=[AP]M) )(?:{_LABEL})(?: ?: ?| |$)", re.IGNORECASE)  # noqa: RUF001
_LEADING = re.compile(r"^(?:(?:(?:written|posted|published|articles) )?by(?::| |$)|authors?:) ?", re.IGNORECASE)
_END = re.compile(
    r" ?[|·•/]| ?\((?!\w+\) \w)| [-–—] |,? (?:on|in|at|am|le|for|from) |,? (?i:published|updated|posted|last)\b"  # noqa: RUF001
    r"|(?:^|,? )(?:(?:Mon|Tues?|Wed(?:nes)?|Thu(?:rs)?|Fri|Sat(?:ur)?|Sun)(?:day)?,? )?"
    r"(?:(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]*\.? )?\d"
)
_AND = re.compile(r",? (?:and|&|und|et) |; ")
_NO_NAME = re.compile(
    r"https?:|www\.|^/|^#|\S@|[{}<>]|^\w+(?:\.\w\w+){3}|^[\W\d]*$"
    r"|^(?:admin(?:istrator)?|authors?|by|user|unknown|null|none|undefined|"
    r"anonymous|guest|name|webmaster|share|follow|home|blog|written|posted|published|updated|and)\W*$"
    r"|^(?:about|view|read|see|more|meet|all|visit|get) |^(?:log|sign) ?(?:in|up|out)\b|\b(?:by|author)$|\?$",
    re.IGNORECASE,
)
_OTHER_ROLE = re.compile(
    r"\b(?:review|edit|check|photo|image|illustrat|translat|sponsor|last post|last repl)\w*(?: by)?:?$", re.IGNORECASE
)
_MARK = re.compile(r"author|byline|username|writer")
_NOT_MARK = re.compile(r"date|time|bio|desc|role|job|position|title|label|avatar|categor|authorit|author-\d|status-")
_MARKING = frozenset({"class", "id", "rel", "itemprop", "data-testid"})
_PROFILE = re.compile(r"/(?:authors?|contributors?|writers?|u)/[^/]|/(?:users?|members?)/[^/]*\d")
_MARKED = "a[rel~=author], [itemprop~=author], .author, .byline, [class*=author][class*=name], [class$=-author]"
_POSTERS = "a[class*=username]"
_MOST_AUTHORS = 50
_NEAR = 6  # pieces of text


def read_author(tree: LexborHTMLParser, declared: Declared, around: Surroundings) -> str | None:
    work = [one for one in declared.works if one.get("author")][:1]
    sources = (
        declared.stated(work, "author"),
        *map(declared.meta, _META.split()),
        declared.stated(declared.pages[:1], "author"),
    )
    stated = [names for source in sources if (names := _cleaned(source))]
    people = [own for names in stated if (own := [name for name in names if not declared.is_site(name)])]

    def candidates() -> Iterator[list[str]]:
        if work and people and " " in people[0][0]:
            yield people[0]
        yield _labelled(around.after[:_NEAR])  # a meta tag, or a single word, often names only an account
        yield from people
        if not declared.is_catalogue:
            yield from (read(pieces) for pieces in around for read in (_labelled, _marked_near))
            yield _marked_far(tree)
        if declared.is_article:
            yield from stated

    return "; ".join(_cleaned(next(filter(None, candidates()), []))) or None


def _cleaned(written: Iterable[str]) -> list[str]:
    names = (_LEADING.sub("", name).strip(" ,:") for name in itertools.islice(written, _MOST_AUTHORS))
    return list({words(name): name for name in names if len(name) <= 200 and not _NO_NAME.search(name)}.values())


def _names(text: str) -> list[str]:
    """Those at the start of a byline."""
    names = _AND.split(_END.split(_LEADING.sub("", text[:200]))[0].strip(" ,.:"))
    return names if all(map(_looks_like_name, names)) and not _NO_NAME.match(text) else []


def _looks_like_name(text: str) -> bool:
    parts = text.split()
    is_prose = len(parts) > 1 and 2 * sum(part.islower() for part in parts) > len(parts)
    return 1 < len(text) < 60 and len(parts) < 8 and not is_prose and not _NO_NAME.search(text) and text[0].isalpha()


def _marked_far(tree: LexborHTMLParser) -> list[str]:
    """Far from the headline, a name counts only if it has no rival, or opens a forum's thread."""
    found = [names for node in marked(tree, _MARKED) if (names := _names_in(node))]
    if found and all(names == found[0] for names in found):
        return found[0]
    return next(filter(None, map(_names_in, marked(tree, _POSTERS))), [])


def _names_in(node: LexborNode) -> list[str]:
    texts = (one_line(one.text_content or "") for one in itertools.islice(node.traverse(include_text=True), 50))
    return next(filter(None, map(_names, texts)), [])


def _is_marked(parent: LexborNode) -> bool:
    for node in itertools.islice(lineage(parent), 3):
        attributes = node.attributes
        marks = " ".join(value[:300] for name, value in attributes.items() if value and name in _MARKING).lower()
        if _NOT_MARK.search(marks) or node.tag == "time":
            return False
        if _MARK.search(marks) or _PROFILE.search(attributes.get("href") or ""):
            return True
    return False


def _labelled(pieces: list[Piece]) -> list[str]:
    """What follows a word like "By"."""
    for at, (text, parent) in enumerate(pieces):
        if len(text) > 150 or not (label := _BY.search(text)) or _is_of_other_role(pieces, at):
            continue
        rest = text[label.end() :]
        may_be_prose = label[0].islower() and (
            at >= _NEAR or (at and len(pieces[at - 1].text) > 60 and rest.endswith("."))
        )
        if not (may_be_prose or rest.islower() or is_elsewhere(parent)) and (
            names := _names(rest) if rest else _listed(pieces[at + 1 :])
        ):
            return names
    return []


def _is_of_other_role(pieces: list[Piece], at: int) -> bool:
    return bool(at and _OTHER_ROLE.search(pieces[at - 1].text[-40:]))


def _marked_near(pieces: list[Piece]) -> list[str]:
    for at, (text, parent) in enumerate(pieces):
        is_candidate = text[:1].isalpha() and len(text) < 150 and _is_marked(parent) and _names(text)
        if is_candidate and not (_is_of_other_role(pieces, at) or is_elsewhere(parent)):
            return _listed(pieces[at:])
    return []


def _listed(pieces: list[Piece]) -> list[str]:
    """Names that each have an element of their own, with commas or "and" between them."""
    names: list[str] = []
    for at, (text, parent) in enumerate(pieces):
        if at % 2:
            if text.lower() not in (",", "and", ", and", "&", "und", "et"):
                break
        elif parent.tag != pieces[0].parent.tag or is_elsewhere(parent):
            break
        else:
            names += _names(text)
    return names
