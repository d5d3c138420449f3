"""The class that users' spiders extend. docs/reference/spiders.md describes it."""

import logging
import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from tasks.spider.hooks import check_hooks
from tasks.spider.request import Request

if TYPE_CHECKING:
    from tasks.spider.response import Response

_LOGIN_PAGE = re.compile(r"/(log|sign)[-_]?(in|on)\b", re.IGNORECASE)


class Spider:
    name: str = ""  # by default, the class's
    start_urls: Sequence[str] = ()
    allowed_domains: Sequence[str] = ()
    concurrent_requests: int | None = None
    concurrent_requests_per_domain: int | None = None
    download_delay: float | None = None
    per_domain: Mapping[str, Mapping[str, float]] = {}
    deferred_callbacks: Sequence[str] = ()
    handle_httpstatus_list: Sequence[int] = ()

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        check_hooks(cls)

    def __init__(self, **arguments: Any) -> None:
        vars(self).update(arguments)

    @property
    def logger(self) -> logging.Logger:
        return logging.getLogger(spider_name(type(self)))

    def log(self, message: object, level: int = logging.DEBUG, **options: Any) -> None:
        self.logger.log(level, message, **options)

    def start_requests(self) -> Any:
        """Yields the first requests. It runs in the process that starts the crawl."""
        for url in self.start_urls:
            yield Request(url)

    def parse(self, response: "Response") -> Any:
        """The callback of a request that names none."""
        raise NotImplementedError(f"{type(self).__name__} has no parse(), and the request names no other callback")

    def login(self) -> Any:
        """Yields the requests that log in. They are made before the domain's first page, and when the login expires."""
        return ()

    def is_logged_out(self, response: "Response") -> Any:
        """Asked of every response, redirects too, if the spider has a login."""
        is_redirect = 300 <= response.status < 400
        return response.status == 401 or (
            is_redirect and bool(_LOGIN_PAGE.search(response.headers.get("location", "")))
        )


def spider_name(spider: type[Spider]) -> str:
    return spider.name or spider.__name__
