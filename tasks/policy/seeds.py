"""What a seed's text means: a URL, perhaps with a login, or a bare domain."""

import base64
import re
from typing import Any, NamedTuple
from urllib.parse import unquote_to_bytes

import ada_url

from tasks.policy.domains import is_top_level_domain
from tasks.policy.urls import Url, literal_address, normalise

_BARE = re.compile(r"(?://)?(\[[0-9a-fA-F:]+\]|[^\s/?#:@\\,;|\"']+)(:[0-9]+)?(?:[/?#]\S*)?")


class Seed(NamedTuple):
    url: Url  # with any hash route, which counts only where the seed is rendered
    is_bare: bool = False  # written without a scheme, so http is tried if https fails
    authorization: str | None = None
    request: dict[str, Any] | None = None  # from a spider: the other columns of its row, with the body in hex


def basic_authorization(user_and_password: bytes) -> str:
    return "Basic " + base64.b64encode(user_and_password).decode()


def _bare(text: str) -> Url | None:
    """File names and numbers have dots too, so the name must end in a real top-level domain or have a port."""
    match = _BARE.fullmatch(text)
    url = normalise("https://" + text.removeprefix("//")) if match else None
    if match is None or url is None:
        return None
    if literal_address(url.domain):
        return url if url.domain == match[1].lower() or url.domain.startswith("[") else None
    _, dot, last = url.domain.rpartition(".")
    return url if url.domain == "localhost" or (dot and (match[2] or is_top_level_domain(last))) else None


def read_seed(text: str) -> Seed | None:
    if url := normalise(text):
        url = url.with_route_of(text)
        parts = ada_url.URL(text) if "@" in text else None
        if parts and (parts.username or parts.password):
            return Seed(url, authorization=basic_authorization(unquote_to_bytes(f"{parts.username}:{parts.password}")))
        return Seed(url)
    url = _bare(text.strip())
    return Seed(url.with_route_of(text.strip()), is_bare=True) if url else None
