"""Stands in for Scrapy's engine and scheduler, as `crawler.engine`. The middlewares and the scraper are Scrapy's."""

import asyncio
import logging
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Callable
from contextvars import ContextVar
from typing import Any

from scrapy import Request, signals
from scrapy.core.downloader import Slot
from scrapy.core.downloader.handlers.datauri import DataURIDownloadHandler
from scrapy.core.downloader.handlers.file import FileDownloadHandler
from scrapy.core.downloader.middleware import DownloaderMiddlewareManager
from scrapy.core.scraper import Scraper
from scrapy.exceptions import CloseSpider, DontCloseSpider, IgnoreRequest, UnsupportedURLSchemeError
from scrapy.utils.asyncgen import as_async_generator
from scrapy.utils.asyncio import is_asyncio_available, sleep
from scrapy.utils.defer import aiter_errback, deferred_from_coro, maybe_deferred_to_future
from scrapy.utils.httpobj import urlparse_cached
from scrapy.utils.log import logformatter_adapter
from scrapy.utils.misc import build_from_crawler
from scrapy.utils.python import get_func_args
from twisted.internet.defer import Deferred
from twisted.python.failure import Failure

from tasks.policy.identity import KNOWN_AS
from tasks.policy.urls import Url, normalise
from tasks.spider.items import ItemList
from tasks.spider.messages import Downloaded, Prepared
from tasks.spider.scrapy.components import share_retries
from tasks.spider.scrapy.duplicates import Duplicates, Origin
from tasks.spider.scrapy.older_projects import has_only_start_requests
from tasks.spider.scrapy.queued import Unsupported
from tasks.spider.scrapy.stored_items import ItemWriter
from tasks.spider.scrapy.transport import prepared_from, response_to

logger = logging.getLogger("scrapy.core.engine")

_LOCAL_HANDLERS = {"data": DataURIDownloadHandler, "file": FileDownloadHandler}
_OTHER_HANDLERS = ("file", "ftp", "s3")  # schemes that Scrapy would have fetched
_REQUESTS_AT_ONCE = 500  # then other calls get a turn
_BYTES_PER_REQUEST = 500
_IS_PREPARED = "pgcrawl.is_prepared"  # in `meta`: the middlewares have seen the request under an earlier row


class Yield:
    """What the spider's code has produced for one call."""

    def __init__(self, origin: Origin, *, may_read_files: bool = False) -> None:
        self.origin, self.may_read_files = origin, may_read_files
        self.items: list[bytes] = []
        self.requests: list[tuple[Any, str, str]] = []  # each with its row's URL and `repeat`
        self.local_requests: list[Any] = []  # those that need no fetch, and so no row
        self.error: BaseException | None = None
        self.is_handed_over = False
        self.size = 0  # roughly, in bytes

    def take_from(self, other: "Yield") -> None:
        self.items += other.items
        self.requests += other.requests
        self.local_requests += other.local_requests
        self.error = self.error or other.error
        other.items, other.requests, other.local_requests, other.error = [], [], [], None

    def item_list(self) -> ItemList:
        items = ItemList()
        for item in self.items:
            items.append(item)
        return items


current_yield: ContextVar[Yield | None] = ContextVar("current_yield", default=None)


class _Scraper(Scraper):
    async def handle_spider_output_async(self, result: Any, request: Any, response: Any) -> None:
        """With a task for each item. Scrapy starts CONCURRENT_ITEMS of them for each response, which is slow."""
        if not is_asyncio_available():
            await super().handle_spider_output_async(result, request, response)
            return
        values = result if isinstance(result, AsyncIterator) else as_async_generator(result)
        running: set[asyncio.Task[None]] = set()
        requests = 0
        async for value in aiter_errback(values, self.handle_spider_error, request, response):
            if isinstance(value, Request):
                self.crawler.engine.crawl(value)
                if (requests := requests + 1) % _REQUESTS_AT_ONCE == 0:
                    await sleep(0)
            elif value is not None:
                if len(running) >= self.concurrent_items:
                    _, running = await asyncio.wait(running, return_when=asyncio.FIRST_COMPLETED)
                running.add(asyncio.create_task(self.start_itemproc_async(value, response=response)))
        for task in running:
            await task


class _Downloader:
    def __init__(self, crawler: Any) -> None:
        self.middleware = build_from_crawler(DownloaderMiddlewareManager, crawler)
        # These are only for components to read. Limits are the worker's.
        settings = crawler.settings
        self.total_concurrency = settings.getint("CONCURRENT_REQUESTS")
        self.domain_concurrency = each = settings.getint("CONCURRENT_REQUESTS_PER_DOMAIN")
        self.slots = defaultdict[str, Any](lambda: Slot(each, settings.getfloat("DOWNLOAD_DELAY"), 0.0))
        self.active: set[Any] = set()

    def get_slot_key(self, request: Any) -> str:
        return str(request.meta.get("download_slot") or urlparse_cached(request).hostname or "")


class Engine:
    def __init__(self, crawler: Any, wake: Callable[[], None]) -> None:
        self.crawler, self.spider = crawler, crawler.spider
        self.settings, self.signals = crawler.settings, crawler.signals
        self.running = self.paused = False
        self.start_time = time.time()
        self.downloader, self.scraper = _Downloader(crawler), _Scraper(crawler)
        self.close_reason: str | None = None
        self._has_start_failed = False
        self.loose = Yield(Origin(b"open"))  # of timers and the like. It goes with the next call that ends
        self.wanted: list[tuple[Prepared, Any]] = []  # downloads that no call has asked for yet, and their Deferreds
        self.on_cookies: Callable[[], None] = lambda: None
        self._wake, self._duplicates, self._exporter = wake, Duplicates(crawler), ItemWriter(self.settings)
        self._retries = share_retries(self.downloader.middleware.middlewares)
        self.signals.connect(self._keep_item, signals.item_scraped)
        self.signals.connect(self._keep_failure, signals.item_error)
        self.signals.connect(self._keep_failure, signals.spider_error)

    # What spiders and components call.

    def crawl(self, request: Any) -> None:
        spider, stats, produced = self.spider, self.crawler.stats, self._yield
        said = self.signals.send_catch_log(
            signals.request_scheduled, request=request, spider=spider, dont_log=IgnoreRequest
        )
        if any(isinstance(result, Failure) and result.check(IgnoreRequest) for _, result in said):
            return
        if (repeat := self._duplicates.repeat_for(request, produced.origin)) is None:
            self._duplicates.filter.log(request, spider)
            self.signals.send_catch_log(signals.request_dropped, request=request, spider=spider)
            return
        stats.inc_value("scheduler/enqueued")
        produced.size += _BYTES_PER_REQUEST + len(request.url) + len(request.body)
        if (url := normalise(request.url)) is None:
            produced.local_requests.append(request)
        else:
            href = url.with_route_of(request.url).href if request.meta.get("playwright") else url.href
            produced.requests.append((request, href, "" if repeat == KNOWN_AS + href else repeat))

    async def download_async(self, request: Any) -> Any:
        while isinstance(result := await self.downloader.middleware.download_async(self._download, request), Request):
            request = result
        return self._received(result, request)

    def download(self, request: Any) -> Any:
        return deferred_from_coro(self.download_async(request))

    async def close_spider_async(self, *, reason: str = "cancelled") -> None:
        self.close_spider(self.spider, reason)

    def close_spider(self, spider: Any = None, reason: str = "cancelled") -> Any:
        """The worker ends the run, and then asks for `close`."""
        self.close_reason = self.close_reason or str(reason)
        (closing := Deferred()).callback(None)
        return closing

    async def stop_async(self) -> None:
        self.stop()

    def stop(self) -> Any:
        return self.close_spider(self.spider, "shutdown")

    def pause(self) -> None:
        self.paused = True

    def unpause(self) -> None:
        self.paused = False

    def needs_backout(self) -> bool:
        """Never, since the worker asks for start requests only as it needs them."""
        return False

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"pgcrawl takes the place of Scrapy's engine and scheduler, and has no engine.{name}")

    # What calls are made of.

    @property
    def _yield(self) -> Yield:
        produced = current_yield.get()
        return self.loose if produced is None or produced.is_handed_over else produced

    def _keep_item(self, item: Any) -> None:
        try:
            self._yield.items.append(text := self._exporter.export_item(item))
            self._yield.size += len(text)
        except Exception as error:
            self._keep_error(Unsupported(f"an item cannot be stored as JSON: {error}"))

    def _keep_failure(self, failure: Any) -> None:
        self._keep_error(failure.value)

    def _keep_error(self, error: BaseException) -> None:
        self._yield.error = self._yield.error or error

    async def open(self) -> None:
        self.crawler.crawling = True
        try:
            await _finished(self._duplicates.filter.open())
            await self.scraper.open_spider_async()
        except CloseSpider as closing:
            self.close_reason = closing.reason
        self._call_stats("open_spider")
        said = await self.signals.send_catch_log_async(signals.spider_opened, spider=self.spider, dont_log=CloseSpider)
        for _, result in said:
            if isinstance(result, CloseSpider):
                self.close_spider(self.spider, result.reason)
        await self.signals.send_catch_log_async(signals.engine_started)
        self.running = True

    def _call_stats(self, name: str, **arguments: Any) -> None:
        method = getattr(self.crawler.stats, name)
        is_stock = method.__module__.startswith("scrapy.")
        method(**arguments, **({"spider": self.spider} if not is_stock and "spider" in get_func_args(method) else {}))

    async def _start_values(self) -> Any:
        """Scrapy no longer calls `start_requests`, but many spiders have only that."""
        spider, middleware = self.spider, self.scraper.spidermw
        if has_only_start_requests(spider):
            return await middleware._process_chain("process_start", as_async_generator(spider.start_requests() or ()))
        return await middleware.process_start()

    async def start(self) -> AsyncIterator[None]:
        """Takes a step for each request or item."""
        spider = self.spider
        try:
            async for value in await self._start_values():
                if isinstance(value, Request):
                    self.crawl(value)
                elif value is not None:
                    await self.scraper.start_itemproc_async(value, response=None)
                await self.settle_local_requests()
                yield
        except CloseSpider as closing:
            self.close_spider(spider, closing.reason or "cancelled")
        except Exception as error:
            self._has_start_failed = True
            logger.exception("Error while reading start items and requests")
            self.signals.send_catch_log(signals.spider_error, failure=Failure(), response=None, spider=spider)
            self.crawler.stats.inc_value("spider_exceptions/count")
            self.crawler.stats.inc_value(f"spider_exceptions/{type(error).__name__}")

    async def prepare(self, request: Any, *, is_rendered: bool) -> Prepared | None:
        """None if the middlewares have dealt with the request, and nothing is to be sent."""
        prepared, asked = None, request.url

        async def note(request: Any) -> Any:
            """A row's domain and its rendering are fixed, so a middleware that changes either makes a new row."""
            nonlocal prepared
            url = normalise(request.url)
            is_moved = request.url != asked and url and (before := normalise(asked)) and url.domain != before.domain
            if is_moved or (request.meta.get("playwright") and not is_rendered):
                return request.replace(dont_filter=True, meta=request.meta | {_IS_PREPARED: True})
            prepared = self._prepared(request, url)
            return None

        while self.paused:
            await sleep(0.05)
        try:
            is_prepared = _IS_PREPARED in request.meta
            result = await (
                note(request) if is_prepared else self.downloader.middleware._process_request(request, note)
            )
        except Exception as error:
            result = self._fault(error)
        if prepared is None:
            await self._conclude(request, result)
        return prepared

    async def receive(self, request: Any, downloaded: Downloaded, seconds: float) -> None:
        try:
            result = self._response(request, downloaded, seconds)
        except Exception as error:
            result = error
        await self._conclude(request, result)

    async def settle_local_requests(self) -> None:
        """Those for URLs like `data:,`, whose results belong to the call that made them."""
        produced = self._yield
        while produced.local_requests and not self.close_reason:
            request = produced.local_requests.pop()
            try:
                result = await self.downloader.middleware._process_request(request, self._download)
            except Exception as error:
                result = self._fault(error)
            await self._conclude(request, result)

    def is_kept_open(self) -> bool:
        """Tells the spider that no request is left."""
        self.signals.send_catch_log(signals.scheduler_empty)
        expected = (DontCloseSpider, CloseSpider)
        said = self.signals.send_catch_log(signals.spider_idle, spider=self.spider, dont_log=expected)
        raised = [result.value for _, result in said if isinstance(result, Failure)]
        if any(isinstance(error, DontCloseSpider) for error in raised):
            return True
        for error in raised:
            if isinstance(error, CloseSpider) and not self._yield.requests:
                self.close_spider(self.spider, error.reason)
        return False

    async def close(self, reason: str) -> None:
        reason = "start_error" if self._has_start_failed and reason == "finished" else reason
        try:
            await self.scraper.close_spider_async()
            await _finished(self._duplicates.filter.close(reason))
        except Exception as error:
            logger.exception("Error while closing the pipelines")
            self._keep_error(error)
        said = await self.signals.send_catch_log_async(signals.spider_closed, spider=self.spider, reason=reason)
        for _, result in said:
            if isinstance(result, Exception):
                self._keep_error(result)
        self._call_stats("close_spider", reason=reason)
        logger.info("Spider closed (%s)", reason)
        self.running = self.crawler.crawling = False
        await self.signals.send_catch_log_async(signals.engine_stopped)

    def _fault(self, error: Exception) -> Exception:
        """Marks an error of the project's own middleware, which fails the URL unless something handles it."""
        vars(error)["pgcrawl_is_fault"] = not isinstance(error, IgnoreRequest | UnsupportedURLSchemeError)
        return error

    async def _conclude(self, request: Any, result: Any) -> None:
        """Takes a response, a request or an exception back through the middlewares, and on to the spider."""
        middleware, given = self.downloader.middleware, result
        request.meta.pop(_IS_PREPARED, None)  # a redirect or a retry passes the middlewares again
        try:
            if isinstance(result, Exception):
                result = await middleware._process_exception(result, request)
            result = await middleware._process_response(result, request)
        except Exception as error:
            is_fault = getattr(error if error is given else self._fault(error), "pgcrawl_is_fault", False)
            if is_fault and (not request.errback or isinstance(error, Unsupported)):
                self._keep_error(error)
            result = Failure()
        if isinstance(result, Request):
            self.crawl(result)
        else:
            await self.scraper._scrape(
                result if isinstance(result, Failure) else self._received(result, request), request
            )

    def _prepared(self, request: Any, url: Url | None) -> Prepared:
        if url is None:
            raise UnsupportedURLSchemeError(f"{request.url:.200} is not an http or https URL")
        request.meta.setdefault("download_slot", url.host)
        self.signals.send_catch_log(signals.request_reached_downloader, request=request, spider=self.spider)
        return prepared_from(request, url, self._retries)

    async def _download(self, request: Any) -> Any:
        scheme = request.url.partition(":")[0]
        # A page must not be able to lead a spider to the worker's own files.
        if scheme == "data" or (scheme == "file" and self._yield.may_read_files):
            return await build_from_crawler(_LOCAL_HANDLERS[scheme], self.crawler).download_request(request)
        if scheme in _OTHER_HANDLERS:
            raise Unsupported(f"{request.url:.200} cannot be fetched: use http or https, or file for a start request")
        began, answered = time.monotonic(), Deferred()
        self.wanted.append((self._prepared(request, normalise(request.url)), answered))
        self._wake()
        return self._response(request, await maybe_deferred_to_future(answered), time.monotonic() - began)

    def _response(self, request: Any, downloaded: Downloaded, seconds: float) -> Any:
        send, spider = self.signals.send_catch_log, self.spider
        try:
            response = response_to(request, downloaded)
            request.meta["download_latency"] = seconds
            send(signals.response_downloaded, response=response, request=request, spider=spider)
        finally:
            send(signals.request_left_downloader, request=request, spider=spider)
        if request.cookies or b"Set-Cookie" in response.headers:
            self.on_cookies()
        return response

    def _received(self, response: Any, request: Any) -> Any:
        if response.request is None:
            response.request = request
        spider = self.spider
        if (entry := self.crawler.logformatter.crawled(response.request, response, spider)) is not None:
            logger.log(*logformatter_adapter(entry), extra={"spider": spider})
        self.signals.send_catch_log(
            signals.response_received, response=response, request=response.request, spider=spider
        )
        return response


async def _finished(result: Any) -> None:
    if isinstance(result, Deferred):
        await maybe_deferred_to_future(result)
