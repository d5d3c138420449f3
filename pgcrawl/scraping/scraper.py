"""One URL's way through a scrape: robots.txt, its domain's limits, redirects, the browser, and the formats."""

import functools
import threading
from collections.abc import Callable
from typing import NamedTuple, TypeVar

from requests import Response

from models.action_results import ActionResults
from models.database import DATABASE_ERRORS, describe
from models.errors import PgcrawlError
from models.options import CrawlOptions
from models.reasons import Reason
from pgcrawl.scraping.page import BUSY, PAUSED, Page, ScrapeError
from pgcrawl.scraping.parsing import read_page, read_refreshes, with_file
from tasks.extract import decoding
from tasks.extract.content import Choice
from tasks.extract.problems import TOO_COSTLY
from tasks.extract.reading import Source
from tasks.extract.sniffing import Kind
from tasks.fetch.allowance import Hold
from tasks.fetch.cookies import Jar
from tasks.fetch.exchange import LEAST_CONTENT, Exchange, HttpRequest, redirect_target, refresh_targets
from tasks.fetch.failures import NO_HTTPS
from tasks.policy import urls
from tasks.policy.rendering import RenderOptions
from tasks.policy.scope import MAX_HOPS, root_of
from tasks.policy.seeds import Seed
from tasks.politeness.limiter import TurnOver
from tasks.politeness.outside import Busy, Paused, open_site
from tasks.politeness.site import Site
from tasks.render import auto
from tasks.render.interface import RenderFailed
from tasks.render.renderer import Interrupted, Rendered, Renderer, require_browser
from tasks.render.subrequests import Home
from tasks.system import clock
from tasks.system.subprocesses import ProcessFailed, ProcessPool, ProcessTimeout

T = TypeVar("T")

_STATS_SECONDS, _CHECK_SECONDS = 3600, 0.1


class Order(NamedTuple):
    seed: Seed
    options: CrawlOptions  # its timeout is for the whole scrape
    render_options: RenderOptions
    choice: Choice = Choice()
    trusted: bool = False  # the operator's own URL, which may name a private address
    guesses_language: bool = False  # a server does not, to keep its parsers small


class Download(NamedTuple):
    url: urls.Url
    response: Response
    screenshot: bytes
    target: urls.Url | None  # of its redirect or refresh
    actions: ActionResults | None = None


@functools.lru_cache(maxsize=2048)
def _render_stats(domain: str, period: int) -> auto.RenderStats:
    return auto.RenderStats()


class Scrape:
    def __init__(self, order: Order, parsers: ProcessPool, hold: Hold, jar: Jar | None = None) -> None:
        self._order, self._parsers, self._hold = order, parsers, hold
        self._deadline = clock.now() + order.options.timeout
        self._sites: dict[str, Site] = {}
        self._jar = Jar() if jar is None else jar
        self._routes = order.render_options.mode != "never"
        self._is_rendering = self._is_called_off = False

    def call_off(self) -> None:
        """From any thread. It breaks off the requests, the rendering and the parsing, as the timeout does."""
        self._is_called_off = True
        for site in list(self._sites.values()):
            site.close()

    def run(self) -> Page:
        """Raises ScrapeError."""
        return self._in_time(self._follow)

    def download(self, request: HttpRequest) -> Download:
        """One request, in place of `run`. Its redirect is not followed."""
        return self._in_time(lambda: self._download(request))

    def _in_time(self, work: Callable[[], T]) -> T:
        alarm = threading.Timer(self._order.options.timeout, self.call_off)
        alarm.daemon = True
        alarm.start()
        try:
            if self._order.render_options.mode == "always":
                require_browser()
            return work()
        except RenderFailed as failure:
            raise ScrapeError(failure.reason, str(failure)) from None
        except Paused as error:
            raise ScrapeError(PAUSED, str(error)) from None
        except Busy as busy:
            wait = max(1.0, busy.wait)
            raise ScrapeError(BUSY, f"its domain's limits ask for {wait:.0f} s more", wait) from None
        except Interrupted as stop:
            raise ScrapeError(Reason.RENDER_TIMEOUT, stop.progress or None) from None
        except TurnOver:
            raise ScrapeError(Reason.RENDER_TIMEOUT if self._is_rendering else Reason.TIMEOUT) from None
        except ProcessTimeout:
            raise ScrapeError(Reason.TIMEOUT, "the parser did not finish") from None
        except ProcessFailed as failure:
            raise ScrapeError(
                Reason.CRASHED, f"the parser {failure if failure.message else 'died, or ran out of memory'}"
            ) from None
        except DATABASE_ERRORS as error:
            raise PgcrawlError(f"the database answered: {describe(error)}") from None
        finally:
            alarm.cancel()
            self.call_off()

    def _follow(self) -> Page:
        seed = self._order.seed
        url = seed.url if self._routes else seed.url.without_route
        for hops in range(MAX_HOPS + 1):
            site, url, response = self._respond(HttpRequest(url), is_bare=seed.is_bare and not hops)
            outcome = redirect_target(url, response, routes=self._routes) or self._read(site, url, response)
            if isinstance(outcome, Page):
                return outcome
            url = outcome
        raise ScrapeError(Reason.TOO_MANY_REDIRECTS)

    def _respond(self, request: HttpRequest, *, is_bare: bool) -> tuple[Site, urls.Url, Response]:
        url, (site, exchange) = request.url, self._fetch(request)
        if is_bare and exchange.reason in NO_HTTPS and not exchange.is_local:
            url = (urls.normalise(url.href.replace("https:", "http:", 1)) or url).with_route_of(url.route)
            site, exchange = self._fetch(request._replace(url=url))
        if exchange.response is None or exchange.reason not in (None, Reason.HTTP_ERROR):
            raise ScrapeError(exchange.reason or Reason.BAD_RESPONSE, exchange.detail)
        return site, url, exchange.response

    def _download(self, request: HttpRequest) -> Download:
        seed = self._order.seed
        site, url, response = self._respond(request, is_bare=seed.is_bare and request.url == seed.url)
        if target := redirect_target(url, response, routes=self._routes):
            return Download(url, response, b"", target)
        rendered, _ = self._render(site, url, response)
        response, screenshot = (rendered.response, rendered.screenshot) if rendered else (response, b"")
        content_type = response.headers.get("content-type")
        if (
            response.status_code < 400
            and not self._order.render_options.is_interactive
            and Source(url.href, response.content, content_type, None, None).kind is Kind.HTML
        ):
            stated = self._parse(read_refreshes, response.content, content_type)
            target, _ = refresh_targets(url, urls.resolver_for(url, routes=self._routes), response, stated)
        return Download(url, response, screenshot, target, rendered.actions if rendered else None)

    def _site_of(self, url: urls.Url) -> Site:
        order = self._order
        if url.domain not in self._sites:
            self._sites[url.domain] = site = open_site(url.domain, order.options, self._deadline)
            credentials = site.credentials
            credentials.jar = self._jar
            for origin in self._own_origins():
                credentials.trust(origin)
            if order.trusted and url.domain == order.seed.url.domain:
                site.add_root(root_of(order.seed.url, "host", trusted=True))
        if self._is_called_off:  # perhaps before the site was there to be closed
            raise TurnOver
        return self._sites[url.domain]

    def _own_origins(self) -> list[str]:
        seed = self._order.seed
        return [seed.url.origin, *[seed.url.origin.replace("https:", "http:", 1)] * seed.is_bare]

    def _fetch(self, request: HttpRequest) -> tuple[Site, Exchange]:
        site = self._site_of(url := request.url)
        exchange = site.fetch(request._replace(url=url.without_route))
        if exchange.reason is Reason.ROBOTS_DISALLOWED and url.without_route != self._order.seed.url.without_route:
            return site, exchange._replace(detail=url.href)
        return site, exchange

    def _render(self, site: Site, url: urls.Url, response: Response) -> tuple[Rendered | None, str | None]:
        """With a warning. Under `auto`, the page as it came is better than none."""
        options, render_options = self._order.options, self._order.render_options
        if render_options.mode == "never":
            return None, None
        is_anonymous = not (options.headers or self._order.trusted)
        home = Home(site, (options.allow_networks, options.user_agent) if is_anonymous else None)
        stats = _render_stats(url.domain, int(clock.now() // _STATS_SECONDS))
        self._is_rendering, warning = True, None
        try:
            rendered = Renderer(home, None, stats, self._is_changed).render(url, response, render_options)
        except RenderFailed as failure:
            if render_options.mode == "always":
                raise ScrapeError(failure.reason, str(failure)) from None
            rendered, warning = None, f"its scripts were not run: {failure}"
        else:
            warning = rendered.shortfall if rendered else None
        self._is_rendering = False
        return rendered, warning

    def _is_changed(self, url: urls.Url, plain: str, rendered: str) -> bool:
        return self._parse(auto.is_changed, url, plain, rendered)

    def _parse(self, function: Callable[..., T], *arguments: object) -> T:
        return self._parsers.call(
            function, *arguments, deadline=self._deadline, is_wanted=lambda: not self._is_called_off
        )

    def _read(self, site: Site, url: urls.Url, response: Response) -> Page | urls.Url:
        """The page, or the URL that it moves on to."""
        rendered, warning = self._render(site, url, response)
        response, screenshot = (rendered.response, rendered.screenshot) if rendered else (response, b"")
        actions, render_options = rendered.actions if rendered else None, self._order.render_options
        url = (actions and urls.split_routed(actions.url)) or url
        # Only now, so that no scrape waits for memory with a permit or a tab that another needs.
        while not self._hold.take(rendered.size if rendered else len(response.content), _CHECK_SECONDS):
            if self._is_called_off:
                raise ScrapeError(BUSY, "beside other large pages")
        if render_options.screenshot and not screenshot:
            warning = "there is no screenshot, because the response is not a successful HTML page"
        if not rendered and any(step.number for step in render_options.steps):
            warning = warning or "no action was done, because the response is not a successful HTML page"
        status, headers = response.status_code, response.headers
        source = Source(url.href, response.content, headers.get("content-type"), None, headers.get("content-language"))
        essence = decoding.content_type(source.content_type).essence
        if source.kind is not Kind.HTML:
            empty = Page(url.href, status, essence, False, "", "", "", [], {}, None, warning, actions=actions)
            return self._read_file(empty, source)
        may_move_on = bool(rendered and rendered.moves_to)
        choice, guesses = self._order.choice, self._order.guesses_language
        reading = self._parse(read_page, url, source, choice, self._routes, may_move_on, guesses)
        if reading is None:
            raise ScrapeError(Reason.TOO_LARGE, "its links and Markdown would be many times the size of the page")
        onward, _ = refresh_targets(
            url, urls.resolver_for(reading.base, routes=self._routes), response, reading.refreshes
        )
        if rendered and not onward and reading.text_length < LEAST_CONTENT:
            onward = rendered.moves_to
        if onward and status < 400 and not render_options.is_interactive:  # then the browser has done the moving
            return onward
        return Page(
            url=url.href,
            status=status,
            content_type=essence,
            rendered=rendered is not None,
            markdown=reading.markdown,
            html=decoding.decode(source.body, reading.charset),
            content_html=reading.content_html,
            links=reading.links,
            metadata=reading.metadata,
            screenshot=screenshot or None,
            warning=warning,
            actions=actions,
        )

    def _read_file(self, page: Page, source: Source) -> Page:
        try:
            return with_file(page, source, self._parse)
        except ProcessFailed as failure:
            if isinstance(failure, ProcessTimeout) or failure.in_setup:
                raise
            raise ScrapeError(TOO_COSTLY, page.content_type) from None
