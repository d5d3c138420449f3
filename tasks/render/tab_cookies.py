"""Keeps a tab's cookies and the crawl's in step."""

from typing import Any

from playwright.async_api import BrowserContext, Error

from models.records import Cookie
from tasks.fetch.cookies import Key, is_for_domain, key_of


def _for_browser(cookie: Cookie) -> Any:
    return {
        "name": cookie.name,
        "value": cookie.value,
        "domain": cookie.domain if cookie.host_only else f".{cookie.domain}",
        "path": cookie.path,
        "secure": cookie.secure,
        "httpOnly": cookie.http_only,
        "expires": -1 if cookie.expires is None else max(cookie.expires, 1),
    }


def _from_browser(found: Any) -> Cookie:
    domain, expires = found["domain"], None if found["expires"] < 0 else found["expires"]
    name, value = (found[part].encode(errors="replace").decode("latin-1") for part in ("name", "value"))
    own = (domain.removeprefix("."), not domain.startswith("."), found["path"], name, value)
    return Cookie(*own, found["secure"], expires, found["httpOnly"])


def _changes(old: dict[Key, Cookie], new: dict[Key, Cookie], domain: str) -> list[Cookie]:
    """One that has gone expires at 0."""
    changed = [cookie for key, cookie in new.items() if key not in old or old[key].value != cookie.value]
    gone = [cookie._replace(expires=0.0) for key, cookie in old.items() if key not in new]
    return [cookie for cookie in changed + gone if is_for_domain(cookie, domain)]


class TabCookies:
    def __init__(self, context: BrowserContext) -> None:
        self._context = context
        self._known: dict[Key, Cookie] = {}

    async def give(self, cookies: list[Cookie], domain: str) -> None:
        # The worker adds those that the browser cannot hold to each request itself.
        fitting = {key_of(cookie): cookie for cookie in cookies if (cookie.name + cookie.value).isascii()}
        if changes := list(map(_for_browser, _changes(self._known, fitting, domain))):
            if not await self._add(changes):
                for change in changes:
                    await self._add([change])
            await self.take(domain)

    async def _add(self, cookies: list[Any]) -> bool:
        try:
            await self._context.add_cookies(cookies)
        except Error:
            return False
        return True

    async def take(self, domain: str) -> list[Cookie]:
        """What has changed since they were given."""
        found = map(_from_browser, await self._context.cookies())
        before, self._known = self._known, {key_of(one): one for one in found if (one.name + one.value).isascii()}
        return _changes(before, self._known, domain)
