"""The transport adapter. Unlike requests' own, it sends a URL as written and bounds a response in time and size."""

import contextlib
import itertools
import random
import ssl
from collections.abc import Container, Mapping
from datetime import timedelta
from typing import Any

from requests import PreparedRequest, Response, exceptions
from requests.adapters import BaseAdapter

from tasks.fetch import codings, intermediates
from tasks.fetch.allowance import Allowance, Hold, Larger
from tasks.fetch.channels import Channel, Pool
from tasks.fetch.dial import Route, check_proxy, dial
from tasks.fetch.failures import (
    AddressRefused,
    BadResponse,
    Dropped,
    LocalOutage,
    LoginWanted,
    ProxyBrokeOff,
    ProxyFailed,
)
from tasks.fetch.guard import Guard
from tasks.fetch.http2 import Http2Broken, NotSent, Unprocessed
from tasks.fetch.message import Head, Message, Transfer, is_whole_range
from tasks.fetch.proxy import parse_proxy
from tasks.fetch.tls import Chain
from tasks.policy import urls
from tasks.system import clock

CONNECT_SECONDS = 10.0
REDIRECT_STATUSES = (301, 302, 303, 307, 308)
_PROXIES_TRIED = 3
_CERTIFICATE_ADVICE = "; the operator can trust it with PGCRAWL_CA_BUNDLE, or list it in PGCRAWL_UNVERIFIED_HOSTS"
_CERTIFICATE_REDIRECTS = 3
_REDIRECT_BODY_SECONDS, _REDIRECT_BODY_BYTES = 1.0, 64 * 1024


class CrawlAdapter(BaseAdapter):
    """Speaks HTTP/2 to the servers that offer it over TLS, and otherwise HTTP/1.1. Several threads may send at once."""

    def __init__(self, guard: Guard, max_bytes: int, proxies: tuple[str, ...] = ()) -> None:
        """Requests go through `proxies` in rotation."""
        super().__init__()
        self.guard, self.max_bytes, self.proxies = guard, max_bytes, proxies
        self._rotation = itertools.count(random.getrandbits(16))  # a turn may be over after one request
        self._pool = Pool()

    def send(
        self,
        request: PreparedRequest,
        stream: bool = False,
        timeout: Any = None,
        verify: bool | str = True,
        cert: Any = None,
        proxies: Mapping[str, str] | None = None,
        *,
        hold: Hold | None = None,
        truncate_at: int | None = None,
        larger: Larger | None = None,
        fresh: bool = False,
        lookup_spent: float = 0.0,
        proxy: str | None = None,
        unverified_hosts: Container[str] = (),
    ) -> Response:
        """`timeout` is the seconds for the whole response, counted from when the connection is open.

        `fresh` asks for a new connection, as is wise after `Dropped`. `lookup_spent` is the time that the caller has
        spent on name lookups for this request. `proxy` takes the place of the adapter's own. The certificates of
        `unverified_hosts` are not checked.
        """
        url = urls.split(request.url or "")
        if url is None:
            raise exceptions.InvalidURL(f"not a normalised http or https URL: {request.url!r}")
        if stream or cert or proxies or verify is False:
            raise ValueError("this adapter has no streaming, client certificates, proxies by scheme or verify=False")
        if not isinstance(body := request.body or b"", str | bytes):
            raise ValueError("this adapter sends only bodies that are bytes or text")
        body = body.encode() if isinstance(body, str) else body
        message = Message.of(request.method or "GET", url, request.headers, body)
        seconds = float(timeout or 30)
        allowance = Allowance(seconds, truncate_at or self.max_bytes, hold, truncate=bool(truncate_at), larger=larger)
        route = Route(self.guard, min(CONNECT_SECONDS, seconds), verify if isinstance(verify, str) else None)
        route = route._replace(lookup_seconds=seconds - lookup_spent, is_verified=url.domain not in unverified_hosts)
        try:
            response = self._send_by_any_proxy(message, allowance, route, fresh, (proxy,) if proxy else self.proxies)
        except exceptions.RequestException:
            raise
        except TimeoutError as error:
            raise exceptions.Timeout(f"no complete answer within {seconds:g} s", request=request) from error
        except ssl.SSLError as error:
            advice = _CERTIFICATE_ADVICE if "certificate verify failed" in str(error) else ""
            raise exceptions.SSLError(f"{error}{advice}", request=request) from error
        except OSError as error:
            raise exceptions.ConnectionError(error.strerror or str(error), request=request) from error
        response.url, response.request = request.url or "", request
        return response

    def _send_by_any_proxy(
        self, message: Message, allowance: Allowance, route: Route, fresh: bool, proxies: tuple[str, ...]
    ) -> Response:
        """A proxy that fails has not reached the site, so the next one is tried at once."""
        if not proxies:
            return self._send_until_accepted(message, allowance, route, fresh)
        first = next(self._rotation)
        for attempt in range(min(len(proxies), _PROXIES_TRIED)):
            try:
                proxy = parse_proxy(proxies[(first + attempt) % len(proxies)])
                return self._send_until_accepted(message, allowance, route._replace(proxy=proxy), fresh)
            except ProxyFailed as error:
                failure: OSError = error
            except (TimeoutError, exceptions.Timeout, ConnectionError, ssl.SSLEOFError, BadResponse) as error:
                failure = error
                break  # the site may have had the request
        if not (isinstance(failure, LocalOutage) or self._pool.is_closed):
            check_proxy(route, proxy, failure)
        raise failure

    def _send_until_accepted(self, message: Message, allowance: Allowance, route: Route, fresh: bool) -> Response:
        """Takes a new connection if a kept one had no room for it. A request that went out is never repeated here."""
        if route.proxy and route.proxy.forwards(message.url):
            message = message._replace(headers=[*message.headers, *route.proxy.headers.items()])
        with contextlib.suppress(NotSent):
            # Only GET and HEAD could be sent again if a kept connection proved dead.
            return self._send(message, allowance, route, fresh or not message.is_repeatable)
        return self._send(message, allowance, route, fresh=True)

    def _send(self, message: Message, allowance: Allowance, route: Route, fresh: bool) -> Response:
        channel = self._pool.check_out(route.peer(message.url), route.guard, fresh=fresh)
        transfer = None
        try:
            if not (is_kept := channel.is_open):
                self._dial(channel, message, allowance, route)
            allowance.restart()
            transfer, sent_at = channel.begin(allowance.time_left), clock.now()
            head = self._exchange(channel, transfer, message, is_kept)
            latency = clock.now() - sent_at
            response = whole_response(head.status, head.headers, _read(transfer, message, head, allowance, route))
        except Http2Broken as error:
            channel.give_up_http2()
            raise (Dropped if message.is_repeatable else BadResponse)(str(error)) from None
        except NotSent:
            raise
        except Unprocessed as error:
            raise Dropped(str(error)) from None
        finally:
            self._pool.check_in(channel, is_reusable=transfer is not None and transfer.finish())
        response.reason, response.elapsed = head.phrase, timedelta(seconds=latency)
        return response

    def _dial(self, channel: Channel, message: Message, allowance: Allowance, route: Route) -> None:
        def attempt(links: Chain) -> None:
            allowance.restart()
            channel.connection.reset()
            dial(channel, message.url, route._replace(intermediates=links), allowance.time_left)

        def download(url: urls.Url) -> bytes:
            headers = {name: value for name, value in message.headers if name.lower() == "user-agent"}
            return self._download_certificate(url, headers, route)

        if message.url.scheme == "https":
            intermediates.connect(channel.peer, attempt, download)
        else:
            allowance.restart()
            dial(channel, message.url, route, allowance.time_left)

    def _download_certificate(self, url: urls.Url, headers: dict[str, str], route: Route) -> bytes:
        """Only over http, as in Chromium: https could need a missing certificate in its turn."""
        deadline = clock.now() + route.seconds
        for _ in range(_CERTIFICATE_REDIRECTS + 1):
            allowance = Allowance(deadline - clock.now(), intermediates.MAX_BYTES)
            try:
                response = self._send_until_accepted(Message.of("GET", url, headers, b""), allowance, route, True)
            except OSError as error:
                if isinstance(error, AddressRefused | ProxyFailed | LocalOutage) or self._pool.is_closed:
                    raise
                break
            if response.status_code not in REDIRECT_STATUSES:
                return response.content if response.status_code == 200 else b""
            target = urls.Resolver(url).resolve(response.headers.get("location", ""))
            if target is None or target.scheme != "http" or clock.now() >= deadline:
                break
            url = target
        return b""

    def _exchange(self, channel: Channel, transfer: Transfer, message: Message, is_kept: bool) -> Head:
        try:
            transfer.send(message)
            if not is_kept:
                self._pool.opened(channel)
            head = transfer.read_head()
        except OSError as error:
            if not (transfer.has_answer or self._pool.is_closed):
                _explain_silence(error, channel, message, is_kept)
            raise
        if channel.session and not is_kept:
            channel.peer.expect_http2()
        return head

    def close(self) -> None:
        """Also breaks off the requests in flight."""
        self._pool.close()


def _explain_silence(error: OSError, channel: Channel, message: Message, is_kept: bool) -> None:
    """Raises a better error for a request that got no answer at all, if there is one."""
    peer, is_lost = channel.peer, isinstance(error, ConnectionError | ssl.SSLEOFError)
    if channel.session and not is_kept and not peer.expects_http2():
        channel.give_up_http2()  # some servers offer it, and answer only HTTP/1.1
        if message.is_repeatable and not isinstance(error, TimeoutError | Unprocessed):
            raise Dropped(error.strerror or str(error)) from None
    if is_lost and message.is_repeatable and not isinstance(error, Unprocessed):
        if is_kept:  # a server may close an idle connection at any time
            raise Dropped(error.strerror or str(error)) from None
        if peer.is_forwarded:
            raise ProxyBrokeOff(f"{peer.proxy} hung up without an answer") from None


def _read(transfer: Transfer, message: Message, head: Head, allowance: Allowance, route: Route) -> bytes:
    if head.status == 407 and route.proxy and route.proxy.forwards(message.url):
        raise LoginWanted(f"{route.proxy} answered HTTP 407")
    if head.status == 206 and not is_whole_range(head) and all(name.lower() != "range" for name, _ in message.headers):
        raise BadResponse("the server sent only a part of the body")
    if head.status in REDIRECT_STATUSES and "location" in head.headers:
        return _read_redirect(transfer, head)
    return _read_body(transfer, head, allowance)


def _read_body(transfer: Transfer, head: Head, allowance: Allowance) -> bytes:
    length = transfer.body_length(head)
    allowance.check_length(length)
    if length is not None and (body := transfer.body_in_memory(length)) is not None:
        body = allowance.accept(body)
    else:
        body = allowance.download(transfer.read_body(head, length))
    coding = head.headers.get("content-encoding")
    return codings.decode(body, coding, allowance.collect) if coding else body


def _read_redirect(transfer: Transfer, head: Head) -> bytes:
    """A browser follows a redirect without reading its body, so one that is slow, large or broken is left out."""
    allowance = Allowance(_REDIRECT_BODY_SECONDS, _REDIRECT_BODY_BYTES)
    transfer.time_left = allowance.time_left
    try:
        return _read_body(transfer, head, allowance)
    except OSError:
        return b""


def whole_response(status: int, headers: Mapping[str, str], body: bytes) -> Response:
    response = Response()
    response.status_code = status
    for name, value in headers.items():
        response.headers[name] = value
    vars(response).update(_content=body, _content_consumed=True)  # as if requests had read it
    return response
