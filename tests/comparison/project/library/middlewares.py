import scrapy
from scrapy.exceptions import IgnoreRequest
from scrapy.http import HtmlResponse


class Gate:
    """A downloader middleware that does each thing that one may do."""

    def process_request(self, request):
        if request.url.endswith("/canned"):
            return HtmlResponse(request.url, body=b"<h1>canned</h1>")
        if request.url.endswith("/banned"):
            raise IgnoreRequest("banned")
        if request.url.endswith("/old"):
            return request.replace(url=request.url.replace("/old", "/book/1"))
        request.headers["X-Signature"] = str(len(request.url))
        request.meta["signed"] = True
        return None

    def process_response(self, request, response):
        if response.status == 401 and "X-Token" not in request.headers:
            return request.replace(headers={"X-Token": "fresh"}, dont_filter=True)
        return response.replace(body=response.body.replace(b"book", b"volume"))

    def process_exception(self, request, exception):
        return HtmlResponse(request.url, body=b"<h1>spare</h1>") if request.meta.get("spare") else None


class Stamp:
    """A spider middleware."""

    async def process_start(self, start):
        async for request in start:
            if isinstance(request, scrapy.Request):
                request.meta["stamped"] = True
            yield request

    def process_spider_input(self, response):
        if response.url.endswith("/book/4"):
            raise LookupError("withdrawn")

    async def process_spider_output(self, response, result):
        async for value in result:
            yield value | {"status": response.status} if isinstance(value, dict) else value

    def process_spider_exception(self, response, exception):
        return [{"rescued": str(exception)}] if isinstance(exception, KeyError) else None
