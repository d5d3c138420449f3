"""Reads the cookies.txt that browsers' extensions, curl and wget write."""

import math
import time

from models.errors import UsageError
from models.records import Cookie
from pgcrawl.textfile import open_unpacked
from tasks.policy.urls import normalise

_MILLISECONDS_FROM = 1e11  # as seconds, this would be past the year 5000


def read_cookies(name: str) -> list[Cookie]:
    """Those that have not expired. No message quotes a line, since each is a secret."""
    cookies = []
    with open_unpacked(name) as file:
        if file.encoding is None:
            raise UsageError(f"{name} is not text ({file.media_type}): export it in Netscape format")
        for number, line in enumerate(file.lines(), 1):
            http_only = line.lstrip().startswith("#HttpOnly_")
            line = line.lstrip().rstrip("\n").removeprefix("#HttpOnly_")
            if line.strip() and not line.startswith("#"):
                try:
                    cookies.append(_cookie(line)._replace(http_only=http_only))
                except ValueError:
                    problem = "is JSON" if line[0] in "[{" else "lacks a cookie's seven fields, with tabs between"
                    raise UsageError(f"{name}, line {number} {problem}: export it in Netscape format") from None
    if not (alive := [cookie for cookie in cookies if cookie.expires is None or cookie.expires > time.time()]):
        raise UsageError(f"{name} has no cookie{' that has not expired' if cookies else ''}: export it again")
    return alive


def _cookie(line: str) -> Cookie:
    fields = line.split("\t") if line.count("\t") >= 5 else line.split(None, 6)
    host, for_subdomains, path, secure, expiry, name, value = (field.strip() for field in [*fields, ""][:7])
    bare = host.removeprefix(".")
    url = normalise(f"http://{bare}/") or normalise(f"http://[{bare}]/")
    if (
        url is None
        or not {for_subdomains.upper(), secure.upper()} <= {"TRUE", "FALSE"}
        or not (name + value).isprintable()
    ):
        raise ValueError
    if not math.isfinite(expires := float(expiry or 0)):
        raise ValueError
    expires = expires / 1000 if expires > _MILLISECONDS_FROM else expires
    host_only = for_subdomains.upper() == "FALSE" and not host.startswith(".")
    # Headers are kept as Latin-1, which stands for their bytes.
    name, value = name.encode().decode("latin-1"), value.encode().decode("latin-1")
    return Cookie(
        url.domain, host_only, path or "/", name, value, secure.upper() == "TRUE", expires if expires > 0 else None
    )
