"""The rules of one robots.txt (RFC 9309)."""

import functools
import math
import re

from protego import Protego

from tasks.policy.urls import Url

PRODUCT_TOKEN = "pgcrawl"
MAX_ROBOTS_BYTES = 512 * 1024
MAX_ROBOTS_HOPS = 5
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
    def __init__(self, content: str) -> None:
        self._parsed = Protego.parse(_AGENT_LINE.sub(_exact_agent, re.sub("\r\n?", "\n", content))) if content else None

    def allows(self, url: Url) -> bool:
        return self._parsed is None or self._parsed.can_fetch(url.href, PRODUCT_TOKEN)

    @property
    def sitemaps(self) -> list[str]:
        """As written, so perhaps relative."""
        return list(self._parsed.sitemaps) if self._parsed else []

    @property
    def crawl_delay(self) -> float:
        delay = self._parsed.crawl_delay(PRODUCT_TOKEN) if self._parsed else None
        return float(delay) if delay and not math.isnan(delay) and delay > 0 else 0.0


@functools.lru_cache(maxsize=64)
def parse_rules(content: str) -> Rules:
    return Rules(content)
