"""The rules of one robots.txt (RFC 9309)."""

import hashlib
import re
import threading

from cachetools import LRUCache, cached
from protego import Protego
from protego._utils import _quote_path

from tasks.policy.urls import Url

PRODUCT_TOKEN = "pgcrawl"
MAX_ROBOTS_BYTES = 512 * 1024
MAX_ROBOTS_HOPS = 5
_CACHED_BYTES = 40 * 10**6
_AGENT_LINE = re.compile(r"(?im)^[ \t]*user[- ]?agent(?:[ \t]*:[ \t]*|[ \t]+)(\*(?![^\s#])|[a-z_-]*).*$")


def robots_text(body: bytes) -> str:
    """Without NUL, which Postgres refuses, and without a last line that the size limit cut in two."""
    if len(body) >= MAX_ROBOTS_BYTES:
        body = body[: max(body.rfind(b"\n", 0, MAX_ROBOTS_BYTES), body.rfind(b"\r", 0, MAX_ROBOTS_BYTES), 0)]
    return body.decode("utf-8-sig", "replace").replace("\0", "")


def _exact_agent(line: re.Match[str]) -> str:
    # protego matches by prefix, so that `pg` would capture us and `pgcrawl/1.0` would miss.
    name = line[1].lower()
    return f"User-agent: {name if name in ('*', PRODUCT_TOKEN) else 'another'}"


def forbids_following(directives: str) -> bool:
    """For a meta tag's content, or X-Robots-Tag headers with one to a line. `agent:` governs the rest of its line."""
    if "no" not in (directives := directives.lower()):
        return False
    for line in directives.split("\n"):
        is_for_us = True
        for directive in line.split(","):
            agent, colon, rest = (part.strip() for part in directive.partition(":"))
            if colon and re.fullmatch("[a-z_*-]+", agent) and not agent.startswith(("max-", "unavailable_after")):
                is_for_us, directive = agent in (PRODUCT_TOKEN, "*"), rest
            if is_for_us and {"nofollow", "none"} & set(re.split(r"[\s;]+", directive)) and ":" not in directive:
                return True
    return False


class Rules:
    """protego reads the file. Most rules are plain prefixes, which are kept as strings, in a fifth of its memory."""

    def __init__(self, content: str) -> None:
        parsed = Protego.parse(_AGENT_LINE.sub(_exact_agent, re.sub("\r\n?", "\n", content)))
        self.sitemaps = list(parsed.sitemaps)  # as written, so perhaps relative
        self.crawl_delay = float(parsed.crawl_delay(PRODUCT_TOKEN) or 0)
        own = parsed._get_matching_rule_set(PRODUCT_TOKEN)
        prefixes: dict[bool, list[str]] = {True: [], False: []}
        self._patterns = []
        for field, pattern in own._rules if own else ():  # longest first
            if "*" in pattern._pattern or pattern._pattern.endswith("$"):
                self._patterns.append((pattern, field == "allow"))
            else:
                prefixes[field == "allow"].append(pattern._pattern)
        self._prefixes = [(tuple(listed), allows) for allows, listed in prefixes.items() if listed]
        texts = [*self.sitemaps, *prefixes[True], *prefixes[False]]
        self.size = (
            1000 + sum(60 + len(text) for text in texts) + sum(600 + 3 * one.priority for one, _ in self._patterns)
        )

    def allows(self, url: Url) -> bool:
        """The longest rule that matches decides, and of two as long the one that allows."""
        path = _quote_path(url.href)
        best = next(((one.priority, allows) for one, allows in self._patterns if one.match(path)), (0, True))
        for prefixes, allows in self._prefixes:
            if path.startswith(prefixes):
                best = max(best, (len(next(filter(path.startswith, prefixes))), allows))
        return best[1] or url.path == "/robots.txt"


# A slow domain has a turn for each page, and parsing a large file costs as much as many pages.
@cached(
    LRUCache(_CACHED_BYTES, lambda rules: rules.size),
    key=lambda content: hashlib.sha256(content.encode()).digest(),
    lock=threading.Lock(),
)
def parse_rules(content: str) -> Rules:
    return Rules(content)
