"""The spiders that the tests' workers are given."""

import asyncio
import ctypes
import dataclasses
import datetime
import decimal
import re

import pydantic

from pgcrawl import Request, SessionHeaders, Spider, request_hook


class Titles(Spider):
    def parse(self, response):
        title = response.css("title::text").get()
        if title == "raise":
            raise ValueError("no price here")
        if title == "hang":
            re.match(r"(a+)+$", "a" * 64 + "b")
        if title == "crash":
            ctypes.string_at(0)
        yield {"title": title}
        yield from response.follow_all(css="a")


class Heading(Spider):
    def parse(self, response):
        yield {"title": response.css("title::text").get()}


@dataclasses.dataclass
class Plain:
    price: decimal.Decimal


class Model(pydantic.BaseModel):
    day: datetime.date


class Varied(Spider):
    handle_httpstatus_list = (410,)

    async def parse(self, response):
        await asyncio.sleep(0)
        yield Plain(decimal.Decimal("1.10"))
        yield Model(day=datetime.date(2030, 1, 31))
        yield {"argument": self.colour, "nul": "a\0b"}
        yield response.follow("/json", self.echo, json={"a": 1}, headers={"X-Own": "1"}, meta={"n": [1]})
        yield response.follow("/form", self.echo, data={"a": "b c"}, meta={"n": 2})
        yield response.follow("/moved", self.echo, meta={"n": 3})
        yield response.follow("/gone", self.echo, method="PUT", meta={"n": 4})
        for path in ("/missing", "/broken", "/private"):
            yield response.follow(path, self.echo, errback=self.failed)
        yield Request("http://127.0.0.1:1/", self.echo)

    def echo(self, response):
        return {"n": response.meta["n"], "status": response.status}

    def failed(self, failure):
        yield {"reason": failure.reason, "status": failure.response and failure.response.status}


class Listing(Spider):
    def parse(self, response):
        yield from response.follow_all(css="a[href^='/list']")
        for rank, link in enumerate(response.css("a[href^='/item']")):
            yield response.follow(link, self.item, priority=rank)

    def item(self, response):
        yield {"title": response.css("title::text").get()}


class Passing(Spider):
    def parse(self, response):
        price = response.css("title::text").get()
        yield from response.follow_all(css="a", callback=self.product, errback=self.failed, meta={"price": price})

    def product(self, response):
        yield response.meta

    def failed(self, failure):
        yield {"down": True}


class Member(Spider):
    def login(self):
        yield Request(self.shop + "login", self.sign_in)

    def sign_in(self, response):
        token = response.css("input::attr(value)").get()
        yield response.follow("/login", data={"user": "u", "password": self.password, "token": token})

    def parse(self, response):
        yield {"page": response.text}


class Bearer(Spider):
    def login(self):
        yield Request(self.api + "token", self.keep, json={})

    def keep(self, response):
        yield SessionHeaders({"Authorization": f"Bearer {response.text}"})

    def parse(self, response):
        yield {"page": response.text}


class Shots(Spider):
    def parse(self, response):
        yield response.follow("/shot", self.look, wait_for="#late", screenshot=True, meta={"n": 1})
        yield response.follow("/feed", self.look, scroll=10)

    def look(self, response):
        picture = response.screenshot and response.screenshot[:4].hex()
        yield {"texts": response.css("p::text").getall(), "picture": picture} | response.meta
        yield from response.follow_all(css="a", callback=self.look, meta=response.meta)


class Rows(Spider):
    def parse(self, response):
        for n in range(int(response.text)):
            yield {"n": n}


class Faulty(Spider):
    def parse(self, response):
        if (title := response.css("title::text").get()) == "rare":
            yield {"share": 1 / 0}
        yield {}[title]


class Talkative(Spider):
    def __init__(self):
        print("created")

    def parse(self, response):
        print("title:", title := response.css("title::text").get())
        if title == "home":
            self.log("two\nlines \x1b[2J\0")
            print("no end of line", end="")
        for number in range(10_000 if title == "flood" else 0):
            print(number)
        assert title != "raise", "no price"
        if title == "crash":
            ctypes.string_at(0)
        yield {"title": title}
        yield from response.follow_all(css="a")


class Signing(Spider):
    @request_hook
    def sign(self, request):
        request.headers["X-Signature"] = request.url[-1]
        return request.replace(url=f"{request.url}?signed")

    def parse(self, response, times=1):
        yield {"url": response.url, "times": times}
        if times < 3:
            yield response.request.replace(dont_filter=True, cb_kwargs={"times": times + 1})
