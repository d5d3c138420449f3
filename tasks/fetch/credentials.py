"""Which of a crawl's headers, logins and cookies a request may carry."""

from requests import PreparedRequest

from models.records import Access
from tasks.fetch.cookies import Jar, joined
from tasks.policy.domains import with_parents
from tasks.policy.requests import crawl_headers
from tasks.policy.urls import Url


class Credentials:
    """For one turn. A header that might be a secret goes only to the sites of the operator's own seeds."""

    def __init__(self) -> None:
        self.jar = Jar()
        self._seed_origins: set[str] = set()
        self._logins: dict[str, str] = {}
        self._cookie_domains: frozenset[str] = frozenset()

    def trust(self, origin: str) -> None:
        self._seed_origins.add(origin)

    def load(self, access: Access) -> None:
        self._logins, self._cookie_domains = access.logins, frozenset(access.cookie_domains or ())
        self.jar.load(access.cookies, is_complete=access.is_complete)

    def are_given(self, header_lines: tuple[str, ...]) -> bool:
        """Whether the user has logged the crawl in. A cookie that a site hands to everyone does not count."""
        has_header = bool(header_lines) and crawl_headers(header_lines).has_credentials
        return has_header or bool(self._cookie_domains or self._logins)

    def are_given_for(self, url: Url, header_lines: tuple[str, ...]) -> bool:
        origins = _origins(url)
        has_header = crawl_headers(header_lines).has_credentials and not self._seed_origins.isdisjoint(origins)
        has_cookies = not self._cookie_domains.isdisjoint([url.domain, *with_parents(url.domain)])
        return has_header or has_cookies or any(origin in self._logins for origin in origins)

    def sign(
        self, request: PreparedRequest, url: Url, header_lines: tuple[str, ...], *, uses_cookies: bool = True
    ) -> None:
        """A request's own header wins over a seed's login, and that over the crawl's."""
        if header_lines or self._logins:
            origins = _origins(url)
            given = [("Authorization", self._logins[origin]) for origin in origins if origin in self._logins]
            if not self._seed_origins.isdisjoint(origins):
                given += crawl_headers(header_lines).private.items()
            for name, value in given:
                _add(request, name, value)
        if uses_cookies and (cookies := self.jar.header(url)):
            _add(request, "Cookie", cookies)


def _origins(url: Url) -> tuple[str, ...]:
    """What was given for http may go over https, but not the other way round."""
    plain = f"http://{url.domain}{':' if url.port else ''}{url.port}"
    return ("https" + plain[4:], plain) if url.scheme == "https" else (plain,)


def _add(request: PreparedRequest, name: str, value: str) -> None:
    if name.lower() == "cookie":
        own = request.headers.get(name)
        request.headers[name] = joined(str(own), value) if own else value
    else:
        request.headers.setdefault(name, value)
