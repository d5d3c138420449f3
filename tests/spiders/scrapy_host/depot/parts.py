import asyncio
import dataclasses
import enum
import time
from typing import NamedTuple

import attrs
import pydantic
import scrapy
from scrapy.exceptions import DropItem, IgnoreRequest
from scrapy.http import TextResponse
from scrapy.utils.defer import maybe_deferred_to_future
from twisted.internet.threads import deferToThread


class Addon:
    def update_settings(self, settings):
        settings.set("ADDED", settings.getint("ADDED") + 1, "addon")


class Product(scrapy.Item):
    name = scrapy.Field(serializer=str.upper)
    price = scrapy.Field()


@dataclasses.dataclass(frozen=True, slots=True)
class Part:
    name: str


@attrs.define
class Box:
    part: Part


class Order(pydantic.BaseModel):
    count: int = 1


class Size(enum.Enum):
    LARGE = "l"


class Point(NamedTuple):
    x: int


class DropRepeats:
    def open_spider(self, spider):
        self.seen = set()

    def process_item(self, item, spider):
        if item["name"] in self.seen:
            raise DropItem("seen")
        self.seen.add(item["name"])
        return item


class InThread:
    def process_item(self, item):
        return deferToThread(lambda: time.sleep(0.02) or item | {"threaded": True})


class Awaiting:
    async def process_item(self, item):
        return item | {"awaited": await maybe_deferred_to_future(deferToThread(bool, 1))}


class Meeting:
    """Holds each item until a second one has arrived."""

    def open_spider(self):
        self.barrier = asyncio.Barrier(2)

    async def process_item(self, item):
        await self.barrier.wait()
        return item


class Gate:
    def process_request(self, request):
        if request.url.endswith("/cached"):
            return TextResponse(request.url, body=b"from the middleware")
        if request.url.endswith("/ignored"):
            raise IgnoreRequest
        if request.url.endswith("/broken"):
            raise KeyError("no key")
        request.headers["X-Signed"] = "yes"
        return None


class Steering:
    def process_request(self, request):
        if request.url.endswith("drawn"):
            request.meta["playwright"] = True
        else:
            request._set_url("http://localhost/via?" + request.url[-1])


class Solver:
    def process_response(self, request, response):
        return request.replace(url=request.url + "-solved") if response.status == 503 else response


class PlainOutput:
    def process_spider_output(self, response, result, spider):
        for value in result:
            yield value | {"by": spider.name} if isinstance(value, dict) else value


class ByHeader:
    def fingerprint(self, request):
        return request.url.partition("?")[0].encode() + request.headers.get("X-Page", b"")
