"""Cookies, by RFC 6265. A jar holds those that can go to one domain."""

import re
import threading
import time
from collections.abc import Iterable
from datetime import UTC, datetime

from models.records import Cookie
from tasks.policy.domains import is_public_suffix
from tasks.policy.urls import Url, literal_address

MAX_COOKIES = 180
MAX_COOKIE_BYTES = 4096
_MAX_PATH = 1024
_LONGEST_LIFE = 400 * 86400
_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")
_DATE_DELIMITERS = re.compile(r"[\t\x20-\x2f\x3b-\x40\x5b-\x60\x7b-\x7e]+")
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_DATE_PARTS = {
    "time": re.compile(r"[0-9]{1,2}:[0-9]{1,2}:[0-9]{1,2}(?![0-9])"),
    "day": re.compile(r"[0-9]{1,2}(?![0-9])"),
    "month": re.compile("|".join(_MONTHS)),
    "year": re.compile(r"[0-9]{2,4}(?![0-9])"),
}

Key = tuple[str, bool, str, str]


def key_of(cookie: Cookie) -> Key:
    return cookie.domain, cookie.host_only, cookie.path, cookie.name


def parse_date(text: str) -> float | None:
    """Unix time, by RFC 6265, 5.1.1. Each word is the first missing part that it fits, and a time zone is ignored."""
    found: dict[str, str] = {}
    for word in _DATE_DELIMITERS.split(text.lower()):
        for part, pattern in _DATE_PARTS.items():
            if part not in found and (match := pattern.match(word)):
                found[part] = match[0]
                break
    if len(found) < len(_DATE_PARTS):
        return None
    year = int(found["year"])
    year += 2000 if year < 70 else 1900 if year < 100 else 0
    hour, minute, second = map(int, found["time"].split(":"))
    try:
        moment = datetime(year, _MONTHS.index(found["month"]) + 1, int(found["day"]), hour, minute, second, tzinfo=UTC)
    except ValueError:
        return None
    return moment.timestamp() if year > 1600 else None


def _expiry(attributes: list[tuple[str, str]], now: float) -> float | None:
    """The last valid Max-Age decides, or else the last valid Expires."""
    for name, text in reversed(attributes):
        if name == "max-age" and re.fullmatch(r"-?[0-9]+", text):
            return now + min(float(text), _LONGEST_LIFE) if float(text) > 0 else 0.0
    for name, text in reversed(attributes):
        if name == "expires" and (moment := parse_date(text)) is not None:
            return max(0.0, min(moment, now + _LONGEST_LIFE))
    return None


def parse_cookie(line: str, url: Url, now: float) -> Cookie | None:
    """None for one that a browser would refuse."""
    pair, *rest = line.split(";")
    name, value = (part.strip(" \t") for part in (pair.split("=", 1) if "=" in pair else ("", pair)))
    if not 0 < len(name) + len(value) <= MAX_COOKIE_BYTES or _CONTROL.search(line):
        return None
    listed = [(key.strip().lower(), text.strip()) for key, _, text in (part.partition("=") for part in rest)]
    attributes = dict(listed)
    domain = attributes.get("domain", "").lower().removeprefix(".")
    if domain and (literal_address(url.domain) or is_public_suffix(domain)):
        if domain != url.domain:
            return None
        domain = ""
    if domain and not f".{url.domain}".endswith(f".{domain}"):
        return None
    path = attributes.get("path", "")
    if not path.startswith("/") or len(path) > _MAX_PATH:
        path = url.path.rpartition("/")[0] or "/"
    secure = "secure" in attributes
    if secure and url.scheme != "https":
        return None
    if name.lower().startswith(("__secure-", "__host-")) and not secure:
        return None
    if name.lower().startswith("__host-") and (domain or path != "/"):
        return None
    return Cookie(
        domain or url.domain, not domain, path, name, value, secure, _expiry(listed, now), "httponly" in attributes
    )


def is_for_domain(cookie: Cookie, domain: str) -> bool:
    return domain == cookie.domain or (not cookie.host_only and domain.endswith(f".{cookie.domain}"))


def _applies(cookie: Cookie, url: Url, now: float) -> bool:
    path = url.path
    return (
        is_for_domain(cookie, url.domain)
        and (path == cookie.path or path.startswith(cookie.path if cookie.path.endswith("/") else cookie.path + "/"))
        and (url.scheme == "https" or not cookie.secure)
        and (cookie.expires is None or cookie.expires > now)
    )


def joined(own: str, more: str) -> str:
    """Two Cookie headers as one. Of two cookies with one name, the first header's wins."""
    taken = {pair.partition("=")[0].strip() for pair in own.split(";")}
    return "; ".join([own, *(pair for pair in more.split("; ") if pair.partition("=")[0] not in taken)])


class Jar:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._cookies: dict[Key, Cookie] = {}
        self._unsaved: dict[Key, Cookie] = {}

    def all(self) -> list[Cookie]:
        with self._lock:
            return list(self._cookies.values())

    def header(self, url: Url) -> str:
        if not self._cookies:
            return ""
        now = time.time()
        sent = [cookie for cookie in self.all() if _applies(cookie, url, now)]
        sent.sort(key=lambda cookie: -len(cookie.path))
        return "; ".join(f"{cookie.name}={cookie.value}" if cookie.name else cookie.value for cookie in sent)

    def receive(self, url: Url, set_cookie: str) -> None:
        """`set_cookie` has one cookie on each line."""
        now = time.time()
        self.keep([cookie for line in set_cookie.split("\n") if (cookie := parse_cookie(line, url, now))])

    def keep(self, cookies: list[Cookie]) -> None:
        with self._lock:
            for cookie in cookies:
                if self._cookies.get(key_of(cookie)) != cookie:
                    self._set(cookie)
            while len(self._cookies) > MAX_COOKIES:
                self._set(next(iter(self._cookies.values()))._replace(expires=0.0))

    def _set(self, cookie: Cookie) -> None:
        self._unsaved[key_of(cookie)] = cookie
        self._cookies.pop(key_of(cookie), None)
        if cookie.expires is None or cookie.expires > time.time():
            self._cookies[key_of(cookie)] = cookie

    @property
    def is_saved(self) -> bool:
        return not self._unsaved

    def take_unsaved(self) -> list[Cookie]:
        with self._lock:
            unsaved, self._unsaved = self._unsaved, {}
        return list(unsaved.values())

    def load(self, stored: Iterable[Cookie], *, is_complete: bool = False) -> None:
        """Replaces those that other workers change too: a parent domain's, or all if the stored ones are complete."""
        with self._lock:
            kept = {
                key: cookie
                for key, cookie in self._cookies.items()
                if (cookie.host_only and not is_complete) or key in self._unsaved
            }
            self._cookies = {key: cookie for cookie in stored if (key := key_of(cookie)) not in self._unsaved} | kept
