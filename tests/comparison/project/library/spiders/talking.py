import scrapy
from scrapy.downloadermiddlewares.retry import get_retry_request
from scrapy.http import JsonRequest

from library.spiders import AtHome


class Sessions(AtHome, scrapy.Spider):
    name = "sessions"

    async def start(self):
        yield {"from": "start"}
        for user in ("ann", "bob"):
            yield scrapy.Request(f"{self.home}/login", self.form, meta={"cookiejar": user}, dont_filter=True)
        yield scrapy.Request(f"{self.home}/echo?cookies", cookies={"own": "1"}, meta={"cookiejar": "own"})
        yield scrapy.Request(f"{self.home}/echo?agent", headers={"User-Agent": "other/2", "X-Token": "t"})
        yield JsonRequest(f"{self.home}/echo", data={"page": 1})
        yield JsonRequest(f"{self.home}/echo", data={"page": 2}, method="PUT")
        yield scrapy.FormRequest(f"{self.home}/echo", formdata={"q": ["é", "b"]})
        yield scrapy.Request.from_curl(f"curl {self.home}/echo?curl -X DELETE -u me:secret")
        yield scrapy.Request(f"{self.home}/echo?proxy", meta={"proxy": self.proxy})
        yield scrapy.Request(f"{self.home}/book/1", self.arrived, method="HEAD", flags=["head"])
        yield scrapy.Request(f"{self.home}/hop/2", self.arrived)
        yield scrapy.Request(f"{self.home}/refresh", self.arrived)
        yield scrapy.Request(f"{self.home}/zipped", self.arrived)
        yield scrapy.Request(f"{self.home}/hop/9", self.arrived, meta={"handle_httpstatus_list": [302]})
        yield scrapy.Request(f"{self.home}/hop/8", meta={"dont_redirect": True}, errback=self.failed)

    def parse(self, response):
        yield response.json()

    def form(self, response):
        jar = {"cookiejar": response.meta["cookiejar"]}
        yield {"set": [value.decode() for value in response.headers.getlist("Set-Cookie")]}
        yield scrapy.FormRequest.from_response(
            response, formdata={"user": jar["cookiejar"]}, meta=jar, callback=self.inside
        )

    def inside(self, response):
        yield response.json() | {"reasons": response.meta["redirect_reasons"]}
        meta = {"cookiejar": response.meta["cookiejar"], "dont_merge_cookies": True}
        yield response.follow("/echo?bare", meta=meta, dont_filter=True)

    def arrived(self, response):
        yield {
            "url": response.url,
            "status": response.status,
            "size": len(response.body),
            "by": response.meta.get("redirect_urls"),
            "flags": response.request.flags,
            "was_timed": response.meta["download_latency"] >= 0,
        }


class Failures(AtHome, scrapy.Spider):
    name = "failures"
    handle_httpstatus_list = (410,)
    custom_settings = {"RETRY_TIMES": 1, "DOWNLOAD_MAXSIZE": 5000, "REDIRECT_MAX_TIMES": 3}

    async def start(self):
        for path in ("/status/404", "/status/410", "/status/500", "/flaky", "/large", "/hop/7"):
            yield scrapy.Request(self.home + path, errback=self.failed)
        yield scrapy.Request(f"{self.home}/status/403")
        yield scrapy.Request(f"{self.home}/status/418", meta={"handle_httpstatus_all": True})
        yield scrapy.Request(f"{self.home}/status/502", meta={"handle_httpstatus_list": [502], "dont_retry": True})
        yield scrapy.Request(f"{self.home}/status/400", errback=self.try_another, cb_kwargs={"spare": "/book/2"})
        yield scrapy.Request(
            f"{self.home}/slow", errback=self.failed, meta={"download_timeout": 0.3, "dont_retry": True}
        )
        yield scrapy.Request(f"{self.home}/book/3", self.breaks)
        yield scrapy.Request(f"{self.home}/book/4", self.insists)

    def parse(self, response):
        yield {"url": response.url, "status": response.status}

    def try_another(self, failure):
        yield failure.value.response.follow(failure.request.cb_kwargs["spare"])

    def breaks(self, response):
        yield {"before": "the fault"}
        yield response.follow("/book/5")
        # Not in start: Scrapy lets some requests pass while it still waits for robots.txt.
        yield response.follow("/private", errback=self.failed)
        raise ValueError("half way")

    def insists(self, response):
        again = get_retry_request(response.request, spider=self, reason="empty", max_retry_times=2)
        yield again or {"gave up after": response.meta["retry_times"]}
