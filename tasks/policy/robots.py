"""The rules of one robots.txt (RFC 9309)."""

import functools
import math
import re

from protego import Protego

from tasks.policy.urls import Url

PRODUCT_TOKEN = "pgcrawl"
MAX_ROBOTS_BYTES = 512 * 1024
MAX_ROBOTS_HOPS = 5
_AGENT_LINE = re.compile(r"(?im)^[ \t]*user[- ]?agent(?:[ \t]*:[ \t]*|[ \t]+)(\*(?!\S)|[a-z_-]*).*$")


def robots_text(body: bytes) -> str:
    """Without NUL, which Postgres refuses, and without a last line that the size limit cut in two."""
    if len(body) >= MAX_ROBOTS_BYTES:
        body = body[: max(body.rfind(b"\n", 0, MAX_ROBOTS_BYTES), body.rfind(b"\r", 0, MAX_ROBOTS_BYTES), 0)]
    return body.decode("utf-8-sig", "replace").replace("\0", "")


def _exact_agent(line: re.Match[str]) -> str:
    # protego matches by prefix, so that `pg` would capture us and `pgcrawl/1.0` would miss.
    name = line[1].lower()
    return f"User-agent: {name if name in ('*', PRODUCT_TOKEN) else 'another'}"


class Rules:
    def __init__(self, content: str) -> None:
        self._parsed = Protego.parse(_AGENT_LINE.sub(_exact_agent, re.sub("\r\n?", "\n", content))) if content else None

    def allows(self, url: Url) -> bool:
        return self._parsed is None or self._parsed.can_fetch(url.href, PRODUCT_TOKEN)

    @property
    def crawl_delay(self) -> float:
        delay = self._parsed.crawl_delay(PRODUCT_TOKEN) if self._parsed else None
        return float(delay) if delay and not math.isnan(delay) and delay > 0 else 0.0


@functools.lru_cache(maxsize=64)
def parse_rules(content: str) -> Rules:
    return Rules(content)
