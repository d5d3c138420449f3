"""The day on which a page was first published."""

import datetime
import itertools
import re
from collections.abc import Iterator

from selectolax.lexbor import LexborHTMLParser, LexborNode

from tasks.extract.declared import Declared, one_line
from tasks.extract.surroundings import Piece, Surroundings, is_elsewhere, lineage, marked, names_of, walk

# In English, German, French, Spanish, Italian, Portuguese, Dutch, Swedish, Polish and Russian.
_MONTH_NAMES = (
    "january januar jänner janvier enero gennaio janeiro januari stycznia января",
    "february februar février febrero febbraio fevereiro februari lutego февраля",
    "march märz mars marzo março maart mrt marca марта",
    "april avril abril aprile kwietnia апреля",
    "may mai mayo maggio maio mei maj maja мая",
    "june juni juin junio giugno junho czerwca июня",
    "july juli juillet julio luglio julho lipca июля",
    "august août agosto augustus augusti sierpnia августа",
    "september septembre septiembre settembre setembro września сентября",
    "october oktober octobre octubre ottobre outubro października октября",
    "november novembre noviembre novembro listopada ноября",
    "december dezember décembre diciembre dicembre dezembro grudnia декабря",
)
_MONTHS = {
    name[:length]: number
    for number, names in enumerate(_MONTH_NAMES, 1)
    for name in names.split()
    for length in (3, 4, None)
}
_YEAR, _DAY, _MONTH = r"(?P<y>(?:1[6-9]|20)\d\d)", r"(?P<d>\d\d?)(?:st|nd|rd|th|er|º)?", r"(?P<m>[^\W\d_]{3,12})\.?"
_HAS_YEAR = re.compile(r"(?:1[6-9]|20)\d\d")
_FORMS = [
    re.compile(rf"(?<![\d/.]){form}(?!\d)", re.IGNORECASE)
    for form in (
        rf"{_YEAR}(?:[-/.]|\s?[年년]\s?)(?P<m>\d\d?)(?:[-/.]|\s?[月월]\s?)(?P<d>\d\d?)",
        rf"\b{_MONTH} ?{_DAY}(?: ?,| )\s?{_YEAR}",
        rf"{_DAY}\.?(?: de | of |[ -])?{_MONTH},?(?: de |[ -]){_YEAR}",
        rf"(?P<d>\d\d?)(?P<mark>[-/.]) ?(?P<m>\d\d?)(?P=mark) ?{_YEAR}",
        rf"^{_YEAR}(?P<m>\d\d)(?P<d>\d\d)(?:\d{{6}})?",
        rf"^\w{{3}} {_MONTH} {_DAY} [\d:]{{8}} (?:\S+ )?{_YEAR}",
    )
]
_EPOCHS = ("1970-01-01", "1969-12-31", "1900-01-01", "1899-12-30", "1601-01-01")  # what an empty field turns into
_IN_URL = re.compile(rf"/{_YEAR}[-/](?P<m>\d\d?|[a-z]{{3}})[-/](?P<d>\d\d?)(?![^-/._])")
_META = (
    "article:published_time og:article:published_time og:published_time article:published citation_publication_date "
    "citation_date dcterms.issued dc.date.issued datepublished pubdate publishdate publish-date publish_date "
    "published_time published_at publication_date parsely-pub-date sailthru.date dcterms.created dc.date.created "
    "dc.date dcterms.date date"
)
_OTHER_DATE = re.compile(
    r"updat|modifi|edited|revis|reviewed(?! by)|checked|joined|registered|since|last post|accessed|deadline|expire"
    r"|aktualis|geändert|mis à jour|actualiz|atualiz|aggiorn|bijgewerkt|更新",
    re.IGNORECASE,
)
_PUBLISHED = re.compile(r"publi[sceé]|posted|created|veröffentlicht|pubblicat", re.IGNORECASE)
_MARKED = "[itemprop~=datePublished], time[pubdate], .published, .dt-published, .entry-date, .post-date"


def parse_date(text: str, language: str | None = None) -> str | None:
    """The first date in a text, on the clock of its writer."""
    return next((date for date, _ in _dates(text, language)), None)


def _dates(text: str, language: str | None) -> Iterator[tuple[str, re.Match[str]]]:
    if _HAS_YEAR.search(text):
        for found in sorted((one for form in _FORMS for one in form.finditer(text)), key=re.Match.start):
            if date := _valid(found, language):
                yield date, found


def _valid(found: re.Match[str], language: str | None) -> str | None:
    day, month = int(found["d"]), int(found["m"]) if found["m"].isdecimal() else _MONTHS.get(found["m"].lower(), 0)
    if found.groupdict().get("mark") and day != month:
        is_open = day <= 12 and month <= 12 and found["mark"] != "."
        if is_open and language in (None, "en"):
            return None
        if month > 12 or (is_open and language == "en-US"):
            day, month = month, day
    try:
        date = datetime.date(int(found["y"]), month, day).isoformat()
    except ValueError:
        return None
    return None if date in _EPOCHS else date


def read_published(
    tree: LexborHTMLParser, declared: Declared, around: Surroundings, language: str | None
) -> str | None:
    texts = itertools.chain(
        declared.stated(declared.works[:3], "datePublished", "datePosted", "dateCreated"),
        declared.meta(*_META.split()),
        declared.stated([] if declared.is_catalogue else declared.pages[:1], "datePublished"),
    )
    stated = next(filter(None, (parse_date(text[:100], language) for text in texts)), None)
    if declared.is_catalogue:
        return stated
    if stated:  # a site that is rebuilt often declares that day, and still shows the true one
        return min(stated, next(_shown(around.after[:12], language), stated))
    in_urls = (_valid(found, None) for url in declared.urls if (found := _IN_URL.search(url)))
    dates = itertools.chain(_shown(around.after, language), _shown(around.before, language), in_urls)
    return next(filter(None, dates), None) or _only_marked(tree, language)


def _only_marked(tree: LexborHTMLParser, language: str | None) -> str | None:
    """Far from the headline, a date counts only if it has no rival."""
    for selector in (_MARKED, "article time, main time"):
        pieces = (Piece(f"{_label(node)} {_written(node)}", node) for node in marked(tree, selector))
        if dates := {date for piece in pieces for date in _shown([piece], language)}:
            return dates.pop() if len(dates) == 1 else None
    return None


def _label(node: LexborNode) -> str:
    """The words just before an element, without any date of their own."""
    texts = (one.text_content or "" for one in itertools.islice(walk(node, lambda _: True, backward=True), 4))
    return _HAS_YEAR.sub("", one_line(next((text for text in texts if text.strip()), "")[-100:])[-25:])


def _written(node: LexborNode) -> str:
    shown = one_line(node.text()[:200])
    return (
        shown if _OTHER_DATE.search(shown) else (node.attrs.get("datetime") or node.attrs.get("content") or shown)[:100]
    )


def _shown(pieces: list[Piece], language: str | None) -> Iterator[str]:
    """Dates that stand apart from prose, unless they are said to be those of something else, such as a change."""
    before = ""
    for text, parent in pieces:
        time = next((one for one in itertools.islice(lineage(parent), 2) if one.tag == "time"), None)
        stamp = time and parse_date((time.attrs.get("datetime") or "")[:100], language)
        dated = [(date, found.start(), found.end()) for date, found in _dates(text[:150], language)]
        at = 0
        for date, start, end in dated or ([(stamp, len(text), len(text))] if stamp else []):
            label, at = f"{before} {text[at:start]}"[-30:], end
            before = "" if dated else before
            marks = f"{names_of(node := time or parent)} {node.attrs.get('itemprop')}"
            is_other = _last(_OTHER_DATE, label) > _last(_PUBLISHED, label) or (
                _OTHER_DATE.search(marks) and not _PUBLISHED.search(marks + label)
            )
            if not is_other and _stands_apart(text, start, end) and not is_elsewhere(parent):
                yield date
        before = f"{before} {text[at:] if dated else text}"[-30:]


def _last(pattern: re.Pattern[str], text: str) -> int:
    return max((found.start() for found in pattern.finditer(text)), default=-1)


def _stands_apart(text: str, start: int, end: int) -> bool:
    rest = (text[:start] + " " + text[end:]).split()
    is_remark = text[:start].endswith(" (") and not _PUBLISHED.search(text)
    return len(text) < 150 and not is_remark and sum(word.islower() and word.isalpha() for word in rest) <= 4
