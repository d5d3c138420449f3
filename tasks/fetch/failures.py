"""The adapter's own errors, within requests' hierarchy, and the reason code for each."""

from requests import exceptions

from models.reasons import Reason

NO_HTTPS = (Reason.CONNECTION_ERROR, Reason.TLS_ERROR, Reason.TIMEOUT)  # after these, a bare seed is tried over http


class AddressRefused(exceptions.RequestException):
    """The guard refused every address of the host, so nothing was sent."""


class LocalOutage(exceptions.ConnectionError):
    """The fault is on our side, and would befall any URL."""


class NameNotResolved(exceptions.ConnectionError):
    pass


class ResolverDown(NameNotResolved, LocalOutage):
    pass


class Dropped(exceptions.ConnectionError):
    """A GET or HEAD was lost with a kept connection or to broken HTTP/2, or the server turned a request away unread.

    A new connection may well succeed. But the server may have counted the request, so the adapter leaves the second
    try to its caller, who has the site's limiter.
    """


class ProxyFailed(exceptions.ProxyError):
    """The proxy is at fault, and not the site."""


class ProxyBrokeOff(ProxyFailed):
    """It gave no proper answer, which some proxies do when the site gives none."""


class LoginWanted(ProxyFailed):
    """HTTP 407 for a request that the proxy forwards, so it may come from the site."""


class ProxyDown(ProxyFailed, LocalOutage):
    """It cannot be reached, or does not let us in."""


class BadResponse(exceptions.RequestException):
    pass


class TooLarge(exceptions.RequestException):
    pass


_REASONS = (
    (AddressRefused, Reason.ADDRESS_REFUSED),
    (NameNotResolved, Reason.DNS_ERROR),
    (ProxyFailed, Reason.PROXY_ERROR),
    (TooLarge, Reason.TOO_LARGE),
    (exceptions.Timeout, Reason.TIMEOUT),
    (exceptions.SSLError, Reason.TLS_ERROR),
    (exceptions.ConnectionError, Reason.CONNECTION_ERROR),
)


def reason_for(error: exceptions.RequestException) -> Reason:
    return next((reason for kind, reason in _REASONS if isinstance(error, kind)), Reason.BAD_RESPONSE)
