"""Cookies, by RFC 6265. A jar holds those that can go to one domain."""

import re
import threading
import time
from collections.abc import Iterable
from http.cookiejar import http2time  # type: ignore[attr-defined]

from models.records import Cookie
from tasks.policy.domains import is_public_suffix
from tasks.policy.urls import Url, literal_address

MAX_COOKIES = 180
MAX_COOKIE_BYTES = 4096
_MAX_PATH = 1024
_LONGEST_LIFE = 400 * 86400
_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")

Key = tuple[str, bool, str, str]


def key_of(cookie: Cookie) -> Key:
    return cookie.domain, cookie.host_only, cookie.path, cookie.name


def _expiry(attributes: dict[str, str], now: float) -> float | None:
    if re.fullmatch(r"-?[0-9]+", age := attributes.get("max-age", "")):
        return now + min(float(age), _LONGEST_LIFE) if float(age) > 0 else 0.0
    try:
        moment = http2time(attributes.get("expires", ""))
    except (ValueError, OverflowError):
        return None
    if moment is None:
        return 0.0 if re.search(r"\b1[6-9][0-9]{2}\b", attributes.get("expires", "")) else None  # before 1970
    return max(0.0, min(float(moment), now + _LONGEST_LIFE))


def parse_cookie(line: str, url: Url, now: float) -> Cookie | None:
    """None for one that a browser would refuse."""
    pair, *rest = line.split(";")
    name, value = (part.strip(" \t") for part in (pair.split("=", 1) if "=" in pair else ("", pair)))
    if not 0 < len(name) + len(value) <= MAX_COOKIE_BYTES or _CONTROL.search(line):
        return None
    attributes = {key.strip().lower(): text.strip() for key, _, text in (part.partition("=") for part in rest)}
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
        domain or url.domain, not domain, path, name, value, secure, _expiry(attributes, now), "httponly" in attributes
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
