"""Where a response redirects to, and the request that follows from it."""

import re

from requests import Response

from models.records import Lease
from tasks.policy.requests import without_secrets
from tasks.policy.urls import Resolver, Url

_STATUSES = (301, 302, 303, 307, 308)


def redirect_target(url: Url, response: Response) -> Url | None:
    location = response.headers.get("location")
    if response.status_code not in _STATUSES or location is None:
        return None
    # Browsers escape the header's own bytes, whatever encoding they are in.
    return Resolver(url).resolve(re.sub(r"[\x80-\xff]", lambda byte: f"%{ord(byte[0]):02X}", location))


def next_hop(lease: Lease, url: Url, status: int, target: Url) -> Lease:
    """The same request for the target, as the Fetch standard changes it. Secrets stay with their origin."""
    hop = lease._replace(url=target.href, hops=lease.hops + 1)
    if (status == 303 and lease.method != "HEAD") or (status in (301, 302) and lease.method == "POST"):
        kept = {name: value for name, value in (hop.headers or {}).items() if not name.lower().startswith("content-")}
        hop = hop._replace(method="GET", body=None, headers=kept or None)
    if hop.headers and target.origin != url.origin:
        hop = hop._replace(headers=without_secrets(hop.headers))
    return hop
