"""Which of a crawl's headers, logins and cookies a request may carry."""

from requests import PreparedRequest

from models.records import Access
from tasks.fetch.cookies import Jar, joined
from tasks.policy.requests import crawl_headers
from tasks.policy.urls import Url


class Credentials:
    """For one turn. A header that might be a secret goes only to the sites of the operator's own seeds."""

    def __init__(self) -> None:
        self.jar = Jar()
        self._seed_origins: set[str] = set()
        self._logins: dict[str, str] = {}

    def trust(self, origin: str) -> None:
        self._seed_origins.add(origin)

    def load(self, access: Access) -> None:
        self._logins = access.logins
        self.jar.load(access.cookies, is_complete=access.is_complete)

    def sign(
        self, request: PreparedRequest, url: Url, header_lines: tuple[str, ...], *, uses_cookies: bool = True
    ) -> None:
        """A request's own header wins over a seed's login, and that over the crawl's."""
        if header_lines or self._logins:
            # What was given for http may go over https, but not the other way round.
            plain = f"http://{url.domain}{':' if url.port else ''}{url.port}"
            origins = ("https" + plain[4:], plain) if url.scheme == "https" else (plain,)
            given = [("Authorization", self._logins[origin]) for origin in origins if origin in self._logins]
            if not self._seed_origins.isdisjoint(origins):
                given += crawl_headers(header_lines).private.items()
            for name, value in given:
                _add(request, name, value)
        if uses_cookies and (cookies := self.jar.header(url)):
            _add(request, "Cookie", cookies)


def _add(request: PreparedRequest, name: str, value: str) -> None:
    if name.lower() == "cookie":
        own = request.headers.get(name)
        request.headers[name] = joined(str(own), value) if own else value
    else:
        request.headers.setdefault(name, value)
