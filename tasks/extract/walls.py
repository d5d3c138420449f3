"""Recognises the challenge pages of bot walls, so that none is stored as content."""

import re
from collections.abc import Mapping

_LARGEST_CHALLENGE = 256 * 1024
_BY_HEADER = {"cf-mitigated": "Cloudflare", "x-amzn-waf-action": "AWS WAF", "x-vercel-mitigated": "Vercel"}
_REFUSALS = frozenset({401, 403, 405, 429, 503})
# The vendors' scripts are on ordinary pages too, so these count only in a refusal.
_IN_REFUSAL = {
    b"_cf_chl_opt": "Cloudflare",
    b'id="cf-error-details"': "Cloudflare",
    b"captcha-delivery.com": "DataDome",
    b"px-captcha": "HUMAN",
    b"Incapsula incident ID": "Imperva",
    b"errors&#46;edgesuite&#46;net": "Akamai",
    b"ddos-guard/js-challenge": "DDoS-Guard",
}
# These come with status 200. They are whole tags, which an article about them would have escaped.
_IN_ANY_PAGE = (
    (b"anubis_challenge", re.compile(rb'<script id="anubis_challenge"'), "Anubis"),
    (b"Incapsula incident ID", re.compile(rb'<iframe[^<>]{0,200}src="/_Incapsula_Resource'), "Imperva"),
)
_LARGEST_DISGUISED = 16 * 1024


def wall_name(status: int, headers: Mapping[str, str], body: bytes) -> str | None:
    for header, name in _BY_HEADER.items():
        if headers.get(header, "").lower() in ("challenge", "captcha"):
            return name
    if status in _REFUSALS and len(body) <= _LARGEST_CHALLENGE:
        for marker, name in _IN_REFUSAL.items():
            if marker in body:
                return name
    if len(body) <= _LARGEST_DISGUISED:
        for marker, tag, name in _IN_ANY_PAGE:
            if marker in body and tag.search(body):
                return name
    return None
