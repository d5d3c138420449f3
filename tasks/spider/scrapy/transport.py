"""Stands in for Scrapy's download handlers: what the worker is to send, and what came of it in Scrapy's terms."""

import base64
from typing import Any
from urllib.parse import quote, urldefrag, urlsplit

from scrapy import exceptions
from scrapy.core.downloader.handlers.http11 import TunnelError
from scrapy.http import Headers
from scrapy.responsetypes import responsetypes

from models.reasons import EXPLANATIONS, ROBOTS_REFUSALS, Reason
from tasks.policy.urls import Url
from tasks.spider.messages import Downloaded, Prepared
from tasks.spider.scrapy.queued import Unsupported

_SET_BY_THE_CLIENT = {"content-length", "transfer-encoding", "connection", "upgrade", "expect", "proxy-authorization"}
_ERRORS: dict[str, type[Exception]] = {
    Reason.DNS_ERROR: exceptions.CannotResolveHostError,
    Reason.CONNECTION_ERROR: exceptions.DownloadConnectionRefusedError,
    Reason.HOST_DOWN: exceptions.DownloadConnectionRefusedError,
    Reason.TIMEOUT: exceptions.DownloadTimeoutError,
    Reason.RENDER_TIMEOUT: exceptions.DownloadTimeoutError,
    Reason.TOO_LARGE: exceptions.DownloadCancelledError,
    Reason.PROXY_ERROR: TunnelError,
    Reason.ADDRESS_REFUSED: exceptions.IgnoreRequest,
}


def _proxy_of(request: Any) -> str | None:
    """Scrapy's middleware has moved the proxy's credentials into a header."""
    if not (proxy := request.meta.get("proxy")):
        return None
    scheme, _, address = proxy.rpartition("://")
    kind, _, secret = (request.headers.get("Proxy-Authorization") or b"").partition(b" ")
    if kind.lower() == b"basic":
        user, _, password = base64.b64decode(secret).decode("latin-1").partition(":")
        address = f"{quote(user, safe='')}:{quote(password, safe='')}@{address}"
    elif kind:
        raise Unsupported("a proxy takes only Basic authentication: put the user and the password in its URL")
    return f"{scheme or 'http'}://{address}"


def prepared_from(request: Any, url: Url, retries: int | None) -> Prepared:
    headers = {}
    for raw_name, values in request.headers.items():
        name = raw_name.decode("latin-1")
        value = (b"; " if name == "Cookie" else b", ").join(values).strip().decode("latin-1")
        if name == "Host":
            if urlsplit(f"//{value}").hostname != url.host.strip("[]"):
                raise Unsupported(f"the header Host: {value} is not supported: it must name the host of {url.href}")
        elif values and name.lower() not in _SET_BY_THE_CLIENT:
            headers[name] = value
    meta = request.meta
    timeout = float(meta["download_timeout"]) if meta.get("download_timeout") else None
    retries = 0 if meta.get("dont_retry") or retries == 0 else meta.get("max_retry_times", retries)
    href = url.with_route_of(request.url).href if meta.get("playwright") else url.href
    return Prepared(request.method, href, headers, request.body or None, _proxy_of(request), timeout, retries)


def response_to(request: Any, downloaded: Downloaded) -> Any:
    """Raises what Scrapy's downloader would, if there is none."""
    answer, reason, detail = downloaded
    if answer is None:
        if reason in ROBOTS_REFUSALS:
            raise exceptions.IgnoreRequest("Forbidden by robots.txt")
        if reason == Reason.ADDRESS_REFUSED and detail:
            detail += ": pgcrawl connects to it only with --allow-network"
        kind = _ERRORS.get(reason or "", exceptions.DownloadFailedError)
        raise kind(detail or next((text for code, text in EXPLANATIONS.items() if code == reason), reason))
    if 0 < (most := request.meta.get("download_maxsize", 0)) < len(answer.body):
        raise exceptions.DownloadCancelledError(f"the body is larger than download_maxsize, {most} bytes")
    headers = Headers({name: [_as_sent(line) for line in text.split("\n")] for name, text in answer.headers.items()})
    url, flags = (request.url, ["playwright"]) if request.meta.get("playwright") else (urldefrag(request.url)[0], None)
    url = answer.actions.url if answer.actions and flags else url
    kind = responsetypes.from_args(headers=headers, url=url, body=answer.body)
    return kind(url=url, status=answer.status, headers=headers, body=answer.body, flags=flags)


def _as_sent(value: str) -> bytes:
    try:
        return value.encode("latin-1")
    except UnicodeEncodeError:
        return value.encode(errors="replace")
