"""Completes a chain of certificates that a server sent only in part, from their caIssuers URLs (RFC 5280, 4.2.2.1).

This module only proposes certificates. The handshake decides whether they lead to a trusted root.
"""

import contextlib
import itertools
import ssl
import threading
from collections.abc import Callable, Hashable, Iterator

from cachetools import TLRUCache, TTLCache, cached

from tasks.fetch.failures import AddressRefused
from tasks.fetch.tls import Chain, UnknownIssuer
from tasks.policy.urls import Url, normalise
from tasks.system import clock

MAX_BYTES = 64 * 1024
_MAX_HANDSHAKES, _MAX_URLS = 4, 2  # for one connection; for one certificate
_MAX_SENT = 10
_KEEP_SECONDS, _KEEP_FAILURE_SECONDS = 3600, 5

Download = Callable[[Url], bytes]  # empty if the server failed

_needed: TTLCache[Hashable, Chain] = TTLCache(1024, _KEEP_SECONDS, clock.now)
_needed_lock = threading.Lock()


def connect(peer: Hashable, dial: Callable[[Chain], None], download: Download) -> None:
    """Calls `dial` with what the peer needed last time, and then with one more link each time, until it succeeds."""
    with _needed_lock:
        known = _needed.get(peer, ())
    try:
        return dial(known)
    except ssl.SSLError as error:
        with _needed_lock:
            _needed.pop(peer, None)
        if not isinstance(error, UnknownIssuer):
            raise
        failure = error
    try:
        for links in itertools.islice(_proposals(failure.chain[:_MAX_SENT], download), _MAX_HANDSHAKES):
            with contextlib.suppress(UnknownIssuer):
                dial(links)
                with _needed_lock:
                    _needed[peer] = links
                return None
    except AddressRefused as refusal:
        raise ssl.SSLError(ssl.SSL_ERROR_SSL, f"{failure}; it was not fetched, since {refusal}") from None
    raise failure


def _proposals(sent: Chain, download: Download) -> Iterator[Chain]:
    """Goes on from the top of what the server sent. That may be a dead end, so it then starts over from the leaf."""
    from tasks.fetch.certificates import issuer_among, issuer_urls  # slow to import, and seldom needed

    def published_issuer(certificate: bytes) -> bytes | None:
        urls = [url for url in map(normalise, issuer_urls(certificate)) if url and url.scheme == "http"]
        issuers = (issuer_among(_published(url, download), certificate) for url in urls[:_MAX_URLS])
        return next(filter(None, issuers), None)

    path = list(sent[:1])
    while path and (issuer := issuer_among([one for one in sent if one not in path], path[-1])):
        path.append(issuer)
    for start in dict.fromkeys(path[-1:] + path[:1]):
        links: Chain = ()
        top = start
        while (issuer := published_issuer(top) or issuer_among(sent if links else (), top)) and issuer not in links:
            links, top = (*links, issuer), issuer
            yield links


@cached(
    TLRUCache(256, lambda _, found, now: now + (_KEEP_SECONDS if found else _KEEP_FAILURE_SECONDS), clock.now),
    key=lambda url, _: url,
    condition=threading.Condition(),  # many sites lack the same certificate
)
def _published(url: Url, download: Download) -> Chain:
    from tasks.fetch.certificates import read_certificates

    return read_certificates(download(url))
