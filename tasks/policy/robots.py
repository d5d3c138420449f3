"""The rules of one robots.txt (RFC 9309)."""

import codecs
import contextlib
import hashlib
import math
import re
import threading
from dataclasses import dataclass, field
from typing import NamedTuple
from urllib.parse import quote

from cachetools import LRUCache, cached

from tasks.policy.urls import Url

PRODUCT_TOKEN = "pgcrawl"
SEARCH_AGENTS = ("googlebot", "bingbot", PRODUCT_TOKEN)
MAX_ROBOTS_BYTES = 512 * 1024
MAX_ROBOTS_HOPS = 5
_CACHED_BYTES = 40 * 10**6
# Common misspellings and a missing colon are forgiven.
_RECORD = re.compile(
    r"""^[ \t]*+(?:(?P<agent>user[- ]?agent)|(?P<allow>allow)|(?P<disallow>diss?all?ow|diasllow|disallaw)
        |(?P<delay>crawl[- ]delay)|(?P<sitemap>sitemaps?|site-map))(?:[ \t]*+:|[ \t])([^#\n]*)""",
    re.IGNORECASE | re.MULTILINE | re.VERBOSE | re.ASCII,
)
_AGENT = re.compile(r"\*(?!\S)|[a-z_-]*")
_NEEDS_NORMALISING = re.compile(r"%[0-9A-Fa-f]{2}|[^!-~]|[%*$]")
_STAYS_ESCAPED = "/?%*$"  # these mean something else when they are bare


def _escape_bytes(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    return quote(error.object[error.start : error.end]), error.end


codecs.register_error("pgcrawl.percent", _escape_bytes)


def robots_text(body: bytes) -> str:
    """Without NUL, which Postgres refuses, and without a last line that the size limit cut in two."""
    if len(body) >= MAX_ROBOTS_BYTES:
        body = body[: max(body.rfind(b"\n", 0, MAX_ROBOTS_BYTES), body.rfind(b"\r", 0, MAX_ROBOTS_BYTES), 0)]
    return body.decode("utf-8-sig", "pgcrawl.percent").replace("\0", "")  # a path in Latin-1 keeps its octets


def forbids_following(directives: str) -> bool:
    return _forbids("nofollow", directives, (PRODUCT_TOKEN,))


def forbids_indexing(directives: str) -> bool:
    return _forbids("noindex", directives, SEARCH_AGENTS)


def _forbids(word: str, directives: str, agents: tuple[str, ...]) -> bool:
    """For a meta tag's content, or X-Robots-Tag headers with one to a line. `agent:` governs the rest of its line."""
    if "no" not in (directives := directives.lower()):
        return False
    for line in directives.split("\n"):
        is_for_us = True
        for directive in line.split(","):
            agent, colon, rest = (part.strip() for part in directive.partition(":"))
            if colon and re.fullmatch("[a-z_*-]+", agent) and not agent.startswith(("max-", "unavailable_after")):
                is_for_us, directive = agent in (*agents, "*"), rest
            if is_for_us and {word, "none"} & set(re.split(r"[\s;]+", directive)) and ":" not in directive:
                return True
    return False


def _spelling(found: re.Match[str]) -> str:
    if len(text := found[0]) == 1:
        return quote(text, safe="")
    character = chr(int(text[1:], 16))
    return character if "!" <= character <= "~" and character not in _STAYS_ESCAPED else text.upper()


def _normalised(text: str) -> str:
    """One spelling for each octet (2.2.2). A literal `*` or `$` is escaped (2.2.3)."""
    return _NEEDS_NORMALISING.sub(_spelling, text)


def _with_plain_query(text: str) -> str:
    """In a query, a slash or a question mark is the same whether it is escaped or not (Figure 4)."""
    path, mark, query = text.partition("?")
    return path + mark + query.replace("%2F", "/").replace("%3F", "?") if "%" in query else text


class _Pattern(NamedTuple):
    length: int
    allows: bool
    parts: list[str]  # between the stars
    is_anchored: bool
    has_query: bool

    @classmethod
    def of(cls, rule: str, allows: bool) -> "_Pattern":
        is_anchored = rule.endswith("$")
        text = _with_plain_query("*".join(map(_normalised, rule.removesuffix("$").split("*"))))
        return cls(len(text) + is_anchored, allows, text.split("*"), is_anchored, "?" in text)

    def matches(self, target: str) -> bool:
        """The first place for each part is the best, so nothing is tried twice, as a regex would."""
        parts = self.parts
        if not target.startswith(parts[0]):
            return False
        at = len(parts[0])
        for part in parts[1:]:
            if (at := target.find(part, at)) < 0:
                return False
            at += len(part)
        return not self.is_anchored or at == len(target) or (len(parts) > 1 and target.endswith(parts[-1]))


@dataclass
class _Group:
    """All the groups for one agent, merged."""

    rules: list[tuple[str, bool]] = field(default_factory=list)
    crawl_delay: float = 0.0


def _name_for(listed: str, own_agent: str | None) -> str | None:
    """The name on a User-agent line, if it is `*` or ours. In a whole header, as in Scrapy, it may begin any word."""
    token = found[0] if (found := _AGENT.match(listed)) else ""
    if token == "*" or own_agent is None:
        return token if token in ("*", PRODUCT_TOKEN) else None
    name = listed.partition("/")[0].strip(" *")
    return name if name and re.search(rf"(?<![\w-]){re.escape(name)}", own_agent.lower()) else None


def _read(content: str, own_agent: str | None) -> tuple[_Group, list[str]]:
    """Our group, and the sitemaps. Only a rule ends a group's list of agents (2.2.4)."""
    groups: dict[str, _Group] = {}
    sitemaps: list[str] = []
    agents: dict[str, _Group] = {}
    just_named: dict[str, _Group] = {}  # a Crawl-delay is only for the agents straight above it
    has_rule = has_delay = False
    for agent, allow, disallow, delay, _, text in _RECORD.findall(content.replace("\r", "\n")):
        value = text.strip(" \t")
        if agent:
            agents, just_named = {} if has_rule else agents, {} if has_rule or has_delay else just_named
            has_rule = has_delay = False
            if name := _name_for(value.lower(), own_agent):
                agents[name] = just_named[name] = groups.setdefault(name, _Group())
        elif allow or disallow:
            has_rule = True
            for group in agents.values() if value.startswith(("/", "*")) else ():
                group.rules.append((value, bool(allow)))
        elif delay:
            has_delay = True
            with contextlib.suppress(ValueError):
                for group in just_named.values() if 0 <= float(value) < math.inf else ():
                    group.crawl_delay = float(value)
        elif value:
            sitemaps.append(value)
    return groups[max(groups, key=len)] if groups else _Group(), sitemaps


class Rules:
    """Most rules are plain prefixes, which are kept as strings and tried all at once."""

    def __init__(self, content: str, agent: str | None = None) -> None:
        group, self.sitemaps = _read(content, agent)  # sitemaps are as written, so perhaps relative
        self.crawl_delay = group.crawl_delay
        prefixes: dict[bool, list[str]] = {True: [], False: []}
        self._patterns = []
        for pattern in sorted((_Pattern.of(*rule) for rule in set(group.rules)), reverse=True):
            if len(pattern.parts) > 1 or pattern.is_anchored:
                self._patterns.append(pattern)
            else:
                prefixes[pattern.allows].append(pattern.parts[0])
        self._prefixes = [(tuple(listed), allows) for allows, listed in prefixes.items() if listed]
        texts = [*self.sitemaps, *prefixes[True], *prefixes[False]]
        texts += [part for pattern in self._patterns for part in pattern.parts]
        self.size = 1000 + sum(60 + len(text) for text in texts) + 250 * len(self._patterns)

    def allows(self, url: Url) -> bool:
        """The longest rule that matches decides, and of two as long the one that allows."""
        target = _normalised(url.target)
        plain = _with_plain_query(target)
        matching = (one[:2] for one in self._patterns if one.matches(plain if one.has_query else target))
        best = next(matching, (0, True))
        for prefixes, allows in self._prefixes:
            if plain.startswith(prefixes):
                best = max(best, (len(next(filter(plain.startswith, prefixes))), allows))
        return best[1] or target == "/robots.txt"


# A slow domain has a turn for each page, and parsing a large file costs as much as many pages.
@cached(
    LRUCache(_CACHED_BYTES, lambda rules: rules.size),
    key=lambda content, agent=None: (hashlib.sha256(content.encode()).digest(), agent),
    lock=threading.Lock(),
)
def parse_rules(content: str, agent: str | None = None) -> Rules:
    return Rules(content, agent)
