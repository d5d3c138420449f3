"""A request's identity within a crawl that ignores some parameters."""

import functools
import re

from tasks.policy.urls import Url, request_digest

TRACKING_PARAMETERS = (
    *("utm_*", "gclid", "gclsrc", "gbraid", "wbraid", "dclid", "fbclid", "msclkid", "yclid", "twclid", "ttclid"),
    *("igshid", "srsltid", "mc_cid", "mc_eid", "mkt_tok", "_ga", "_gl", "_hsenc", "_hsmi"),
    *("jsessionid", "phpsessid", "aspsessionid*", "sessionid", "session_id", "cfid", "cftoken", "oscsid", "zenid"),
)
KNOWN_AS = "="  # begins a `repeat` that takes the URL's place in the identity, so that several URLs can share one
_PATH_PARAMETER = re.compile(r";([^/;=]*)=[^/;]*")


@functools.lru_cache(maxsize=64)
def _names(ignored: tuple[str, ...]) -> re.Pattern[str]:
    return re.compile("|".join(".*".join(map(re.escape, name.split("*"))) for name in ignored), re.IGNORECASE)


def _without(ignored: tuple[str, ...], target: str) -> str:
    is_ignored = _names(ignored).fullmatch
    path, mark, query = target.partition("?")
    path = _PATH_PARAMETER.sub(lambda match: "" if is_ignored(match[1]) else match[0], path)
    kept = [pair for pair in query.split("&") if not is_ignored(pair.partition("=")[0])]
    return path + (mark + "&".join(kept) if kept else "")


def digest_of(
    url: Url, ignored: tuple[str, ...], method: str = "GET", body: bytes | None = None, repeat: str | None = None
) -> str:
    """Only the identity drops the parameters. The first spelling that is found is the one that is requested."""
    href = url.href
    if repeat and repeat.startswith(KNOWN_AS):
        name = repeat.removeprefix(KNOWN_AS)
        return request_digest(method, _without(ignored, name) if ignored else name, body)
    if ignored and ("?" in href or ";" in href):
        href = url.origin + _without(ignored, url.target) + (url.route and _without(ignored, url.route))
    return request_digest(f"{repeat}\n{method}" if repeat else method, href, body)
