"""Tells a link that acts, as by logging out or deleting, from one to a page that is only about such things."""

import functools
import re
from urllib.parse import parse_qsl, unquote

from tasks.policy import wording
from tasks.policy.urls import Url
from tasks.policy.wording import HARMFUL, LOGOUT, MILD_VERBS, OBJECTS, POINTERS, VERBS, words_of

_LONGEST_NAME, _MOST_PARTS, _MOST_WORDS = 200, 50, 5
_SCRIPT = re.compile(r"\.(?:php\d?|aspx?|ashx|jspa?|do|action|cgi|pl|cfm)$", re.I)
_WEB_PAGE = re.compile(r"\.(?:x?html?|md|rst)$", re.I)
_FILE = re.compile(r"\.(?:png|jpe?g|gif|svg|webp|avif|ico|css|m?js|map|woff2?|ttf|eot|pdf|txt|zip|gz|mp[34])$", re.I)
_RECORD = re.compile(r"[0-9]+|(?=.*[0-9])[0-9a-f-]{6,}|[A-Z]+-[0-9]+")
_YEAR = re.compile(r"(?:19|20)[0-9]{2}")
_SPECIAL_PAGE = re.compile(r"(?:sp[eé][cz]i[ae]a?le?|especial|specjalna|служебная|特別|特殊):(.+)", re.I)
_TOKEN = re.compile(
    r".*(?:[cx]srf|verificationtoken).*|(?:authenticity|atl|form|security|_)_?(?:token|key)"
    r"|(?:.*[_-]|_*wp|ajax|security)?nonce(?:[_-].*)?"
)
_OTHER_TOKENS = ("sectok", "sesskey", "sesc", "formhash", "logouthash", "my_post_key", "_xftoken")
_ACTION_PARAMETER = re.compile(
    r"do|act|a|op|cmd|command|mode|task|method|func|fn|operation|sa|(?:.*[_.-]|ve|sub|fuse|form|page|bulk)?action[0-9]?"
)
_IDENTIFIER = re.compile(r"[a-z]+(?:_[a-z]+|[A-Z][a-z]+)+")  # of a program, where a title's slug has hyphens
_WIKI_SCRIPTS = ("doku.php", "index.php")
_MARKED = ("read", "unread", "all", "forums", "topics")
_ROUTE_PARAMETERS = ("page", "p", "r", "route", "view", "controller", "module", "path", "go")
_NAME_PARAMETERS = ("id", "title", "name", "slug", "topic", "article", "tag", "q", "query", "search", "s")
_PLAIN_PARAMETER = re.compile(r"page|lang|hl|locale|v|version|view|ref|highlight|utm_.*")
_GLUED = re.compile(r"(?:delete(?!d)|remove(?!d)|edit(?![oie])|logout|unsubscribe).*|.+(?:logout|delete)|mark.+ed")
_OFF = ("0", "false", "no", "off")
_QUOTED = re.compile(r"""\s["'“„«(].*|:\s.*""")
_MOST_UNSPACED = 12
_MILD_ACTIONS = MILD_VERBS - wording.NOUNS
_MILD_WITH_OBJECT = MILD_VERBS - {"new", "post"}


def _words(name: str) -> list[str]:
    return [part for word in words_of(name[:_LONGEST_NAME]) for part in _unglued(word)]


@functools.lru_cache(maxsize=4096)
def _unglued(word: str) -> tuple[str, ...]:
    """`deletepost` and `userlogout` are two words each."""
    for cut in range(2, min(len(word) - 1, 16)):
        first, second = word[:cut], word[cut:]
        if (first in VERBS and _is_object(second)) or (second in VERBS and _is_object(first)):
            return first, second
    return (word,)


def _is_object(word: str) -> bool:
    return word in OBJECTS or word.removesuffix("s") in OBJECTS


def _verb(words: list[str], verbs: frozenset[str]) -> str | None:
    """If the words are no more than one of the verbs and what it acts on."""
    for place, verb in enumerate(words if len(words) <= _MOST_WORDS else ()):
        others = words[:place] + words[place + 1 :]
        if (
            verb in verbs
            and words[0] != "the"
            and all(_is_object(word) or word in POINTERS or word.isdigit() for word in others)
        ):
            return verb
    return None


def _is_record(segment: str) -> bool:
    return bool(_RECORD.fullmatch(segment))


def _bare(segment: str) -> str:
    return _WEB_PAGE.sub("", _SCRIPT.sub("", segment))


def _segments(path: str) -> list[str]:
    return [unquote(segment).partition(";")[0] for segment in path.split("/") if segment][-_MOST_PARTS:]


class _Address:
    def __init__(self, url: Url) -> None:
        path, _, query = url.target.partition("?")
        route, _, route_query = url.route.lstrip("#!").partition("?")
        self.segments = _segments(f"{path}/{route}")
        pairs = parse_qsl(f"{query}&{route_query}".replace(";", "&"), keep_blank_values=True)
        self.parameters = pairs[:_MOST_PARTS]
        # Whether it may name a record.
        self.has_query = not all(_PLAIN_PARAMETER.fullmatch(name) for name, _ in self.parameters)
        self.site = url.domain.partition(".")[0]

    def names_subject(self, place: int) -> bool:
        """Whether that segment is what a page is about, as in /wiki/Logout or /docs/sql/delete."""
        segment, earlier = self.segments[place], [self.site, *(one.lower() for one in self.segments[:place])]
        words, is_last = _words(_bare(segment)), place == len(self.segments) - 1
        if earlier[-1] in wording.RECORDS and "-" in segment and not self.has_query:
            return True
        if self.has_query or any(map(_is_record, self.segments[place + 1 :])):
            return False
        is_in_manual = not wording.MANUALS.isdisjoint(earlier)
        is_in_reference = is_in_manual and not (wording.SUBJECTS.isdisjoint(earlier) or _is_record(earlier[-1]))
        if earlier[-1] in wording.INDEXES or is_in_reference:
            return True
        is_in_section = not wording.SECTIONS.isdisjoint(earlier)
        if _WEB_PAGE.search(segment):
            return is_in_section or not (LOGOUT in words or _is_record(earlier[-1]))
        if not is_in_section or _is_record(segment) or (_SCRIPT.search(segment) and not is_in_manual):
            return False
        if len(words) > 1:
            return not _is_record(earlier[-1]) or any(map(_YEAR.fullmatch, earlier))
        # An application that lives at /wiki/ has its own /wiki/logout, and /posts/create is a form.
        is_title = segment[:1].isupper() or (is_in_manual and words != [LOGOUT])
        is_action = _verb(words, VERBS) is not None
        return earlier[-1] in wording.SECTIONS and (is_title or not is_action) and (is_last or is_in_manual)

    def is_named_page(self, label: tuple[str, ...]) -> bool:
        """Whether it gives a page's name and nothing else, so that its links' text is only prose."""
        if not self.has_query:
            return not self.segments or self.names_subject(len(self.segments) - 1)
        is_wiki = not self.segments or self.segments[-1] in _WIKI_SCRIPTS
        return all(
            name in _NAME_PARAMETERS and (label[0] in _words(value) or (is_wiki and not _is_record(value)))
            for name, value in self.parameters
            if not _PLAIN_PARAMETER.fullmatch(name)
        )

    def shows_record(self) -> bool:
        """As /issues/42 and ?p=42 do."""
        words = {word for segment in self.segments for word in words_of(segment)}
        return not wording.RECORDS.isdisjoint(words) or [name for name, _ in self.parameters] in (["p"], ["page_id"])


def _acting_segment(segments: list[str], place: int, has_query: bool) -> str | None:
    """The verb."""
    segment = segments[place]
    words, is_last = _words(_bare(segment)), place == len(segments) - 1
    if verb := _verb(words, VERBS):
        return verb
    if _SCRIPT.search(segment) and has_query and words and not HARMFUL.isdisjoint((words[0], words[-1])):
        return words[0]
    before, has_record = segments[place - 1] if place else "", any(map(_is_record, segments[place + 1 :]))
    if _IDENTIFIER.fullmatch(_bare(segment)):
        first = words[words[0] == "do"]
        if first in HARMFUL or (first in _MILD_ACTIONS and (has_record or has_query)):
            return first
        if words[-1] == LOGOUT:
            return LOGOUT
    is_dated = any(map(_YEAR.fullmatch, segments[-4:]))
    follows_record = is_last and _is_record(before)
    has_object = len(words) > 1 and words[0] != "new" and (has_query or has_record)
    is_of_cart = before.lower() in ("cart", "basket", "order", "orders", "subscription", "account")
    if (follows_record and not is_dated) or has_object or is_of_cart:
        return _verb(words, MILD_VERBS)
    return _verb(words, _MILD_ACTIONS) if follows_record or has_record else None


def _in_path(address: _Address) -> str | None:
    segments = address.segments
    is_in_manual = address.site in wording.MANUALS
    for place, segment in enumerate(segments):
        if _is_special_action(segment):
            return segment
        if (verb := _acting_segment(segments, place, address.has_query)) and not address.names_subject(place):
            # /docs/git/revert is likelier a page than an action, so the link's text decides.
            has_record = address.has_query or any(map(_is_record, segments[max(0, place - 1) :]))
            if has_record or not is_in_manual or verb in ("edit", LOGOUT):
                return segment
        is_in_manual |= segment.lower() in wording.MANUALS
    return None


def _is_special_action(name: str) -> bool:
    """As in MediaWiki's Special:UserLogout."""
    special = _SPECIAL_PAGE.match(name)
    return bool(special and _verb(_words(special[1].partition("/")[0]), VERBS | {"move", "block"}))


def _is_acting_parameter(name: str, value: str, *, is_alone: bool) -> bool:
    key = name.lower().partition("[")[0].lstrip("_")
    if _ACTION_PARAMETER.fullmatch(key):
        words = _words(name[len(key) :] + " " + value)  # a button may be named like do[save]
        mild = () if " " in value else _MILD_ACTIONS if is_alone else _MILD_WITH_OBJECT
        is_acting = any(word in VERBS or word in mild or _GLUED.fullmatch(word) for word in words)
        return is_acting and words[0] not in wording.READING
    if _is_special_action(value):
        return True
    if key in _ROUTE_PARAMETERS or (key == "q" and "/" in value):
        route = _segments(value)
        return any(_acting_segment(route, place, False) for place in range(len(route)))
    words = [word for word in _words(name) if word != "id"]
    verbs = VERBS | {"watch", "vote", "cancel", *["mark"] * (value.lower() in _MARKED or len(words) > 1)}
    return value.lower() not in _OFF and (key.endswith(LOGOUT) or bool(_verb(words, verbs)))


def _is_token(name: str, value: str, address: _Address, page: str) -> bool:
    """A site that puts the same `token` in every URL keeps its session there, and a file's is a signature."""
    if name.lower() == "token":
        return bool(value) and value not in unquote(page) and not _FILE.search("".join(address.segments))
    return bool(value and (name.lower() in _OTHER_TOKENS or _TOKEN.fullmatch(name.lower())))


def _shown(text: str) -> str:
    return repr(text[:60])


def by_url(url: Url, page: str | None = None, *, is_embedded: bool = False) -> str | None:
    """Why a request for it may act. `page` has the link. What a page embeds may carry a token only to be let in."""
    address = _Address(url)
    for name, value in address.parameters:
        if _is_acting_parameter(name, value, is_alone=len(address.parameters) == 1):
            return f"its query has {_shown(f'{name}={value}' if value else name)}"
    if _FILE.search(url.path):
        if is_embedded:
            return None
        address.segments[-1] = "0" + url.path[url.path.rindex(".") :]  # a file's own name says nothing
    if segment := _in_path(address):
        return f"its path has {_shown(segment)}"
    for name, value in () if is_embedded else address.parameters:
        if _is_token(name, value, address, page or ""):
            return f"its query has {_shown(name)}, a token against forged requests"
    return None


def is_logout(url: Url) -> bool:
    address = _Address(url)
    parts = [*address.segments[-2:], *(part for pair in address.parameters for part in pair)]
    return any(LOGOUT in _words(part) for part in parts) and by_url(url) is not None


def _is_unspaced_command(label: str) -> bool:
    is_short = len(label) <= _MOST_UNSPACED and not any(topic in label for topic in wording.UNSPACED_TOPICS)
    text = label.removesuffix("する").removesuffix("하기")
    return is_short and (text.startswith(wording.UNSPACED_VERBS) or text.endswith(wording.UNSPACED_VERBS))


def _is_logout_phrase(words: list[str], label: str) -> bool:
    """Like "Sign out of Acme" or "Not you? Log out"."""
    if len(words) > 2 * _MOST_WORDS or not (wording.PROSE - {"not"}).isdisjoint(words):
        return False
    has_account = "@" in label or words[1:2] in (["of"], ["from"], ["as"])
    return (words[0] == LOGOUT and has_account) or (words[-1] == LOGOUT and ("?" in label or "here" in words))


@functools.lru_cache(maxsize=4096)
def _command(label: str, is_button: bool) -> tuple[tuple[str, ...], bool]:
    """The label's words if it reads as a command, and whether it could hardly be a title."""
    words = words_of(_QUOTED.sub("", label))
    if not words:
        return (), False
    verb = _verb(words, VERBS) or (_verb(words, _MILD_WITH_OBJECT) if len(words) > 1 else None)
    is_command = verb == words[0] or (verb == words[-1] and (verb in HARMFUL or verb == LOGOUT))
    if is_command or _is_unspaced_command(" ".join(words)) or _is_logout_phrase(words, label):
        return tuple(words), True
    if words[0] in HARMFUL or words[0] in (LOGOUT, wording.ACT):
        rest = words[1:]
    elif words[-1] in HARMFUL and words[-1].endswith("en"):  # German and Dutch put the verb last
        rest = words[:-1]
    else:
        return (), False
    is_particular = rest[0] in ("this", "my") or rest[-1].isdigit()
    longest = _MOST_WORDS if is_button else 3 if is_particular else 1 + (rest[0] in POINTERS)
    if len(rest) <= longest and wording.PROSE.isdisjoint(rest):
        return tuple(words), is_button or is_particular
    return (), False


def says_logout(label: str) -> bool:
    return LOGOUT in _command(label, False)[0]


def _is_confirmed(address: _Address, label: list[str]) -> bool:
    """Whether the link's text begins with the verb that its path has, and is no title that the path spells out."""
    verb, segments = label[0], address.segments
    if not wording.MANUALS.isdisjoint([address.site, *segments]) or not wording.PROSE.isdisjoint(label):
        return False
    for place, segment in enumerate(segments):
        if (words := _words(_bare(segment)))[:1] == [verb] and segment[0].islower():
            if verb in HARMFUL and len(label) == 1 and len(words) > 1:
                return True
            if verb in _MILD_ACTIONS and len(words) == 1 and not address.names_subject(place):
                return len(segments) > 1 or verb in ("exit", "quit", "disconnect")
    return False


def by_label(url: Url, label: str, *, is_button: bool = False) -> str | None:
    """Why a link with this text, title or image may act, though its URL does not say so."""
    verdict, spoken = f"a link to it says {_shown(label)}", words_of(label)
    has_verb = 0 < len(spoken) <= _MOST_WORDS and (spoken[0] in HARMFUL or spoken[0] in _MILD_ACTIONS)
    if has_verb and not _FILE.search(url.path) and _is_confirmed(_Address(url), spoken):
        return verdict
    words, is_plain = _command(label, is_button)
    if not words:
        return None
    address = _Address(url)
    own = [word for segment in address.segments for word in words_of(segment)]
    if _FILE.search(url.path):
        return verdict if len(words) == 1 and words[0] in HARMFUL and words[0] not in own else None
    if len(words) > 1 and address.shows_record() and not (is_button or LOGOUT in words):
        return None
    is_in_url = all(word in own for word in words)
    if address.is_named_page(words) and (is_in_url or LOGOUT not in words or not _WEB_PAGE.search(url.path)):
        return None
    # A title is repeated in its URL, and a manual writes a keyword as the language does.
    is_keyword = not wording.MANUALS.isdisjoint([address.site, *own]) and (label.isupper() or label.islower())
    if not address.has_query and (is_keyword or (is_in_url and (len(words) > 1 or own[-1] != words[0]))):
        return None
    if not is_plain and not (wording.READING | wording.SECTIONS).isdisjoint(own):
        return None
    return verdict
