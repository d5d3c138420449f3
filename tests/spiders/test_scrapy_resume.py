import contextlib
import threading
from collections import Counter

import psutil

from tests.support.sites import NOT_FOUND, page, site
from tests.support.waiting import until
from tests.support.web import Reply

LISTS, PRODUCTS = 6, 10
PROJECT = {
    "scrapy.cfg": "[settings]\ndefault = shop.settings\n",
    "shop/__init__.py": "",
    "shop/settings.py": """
SPIDER_MODULES = ["shop.spiders"]
ITEM_PIPELINES = {"shop.spiders.Unique": 1, "shop.spiders.Stuck": 2}
JOBDIR = "job"
""",
    "shop/spiders.py": """
import asyncio, pathlib
import scrapy
from scrapy.exceptions import DropItem

class Unique:
    @classmethod
    def from_crawler(cls, crawler):
        (own := cls()).crawler = crawler
        return own

    def process_item(self, item):
        if item["name"] in (seen := self.crawler.spider.state.setdefault("seen", set())):
            raise DropItem("seen")
        seen.add(item["name"])
        return item

class Stuck:
    async def process_item(self, item):
        if item["name"] == "1-0" and not (stuck := pathlib.Path("stuck")).exists():
            stuck.touch()
            await asyncio.sleep(600)
        return item

class Shop(scrapy.Spider):
    name = "shop"

    async def start(self):
        self.currency = "EUR"
        yield {"name": "start"}
        yield scrapy.Request(self.home + "login", dont_filter=True)

    def parse(self, response):
        yield from response.follow_all(css="a.list")
        for link in response.css("a.product"):
            yield response.follow(link, self.product, cb_kwargs={"found_on": response.url}, dont_filter=True)

    def product(self, response, found_on):
        yield {"name": response.text, "found_on": found_on, "currency": self.currency}
""",
}


def test_a_project_that_is_killed_half_way_resumes_with_its_cookies_and_each_item_once(laptop, serve):
    resumed = threading.Event()

    def shop(request):
        kind, _, number = request.path[1:].partition("/")
        if kind == "login":
            return Reply(status=302, headers={"Location": "/list/0", "Set-Cookie": "user=1"})
        if request.headers.get("cookie") != "user=1":
            return NOT_FOUND
        if kind == "list":
            links = [f'<a class=product href="/product/{number}-{n}"></a>' for n in range(PRODUCTS)]
            links += [f'<a class=list href="/list/{int(number) + 1}"></a>'] * (int(number) + 1 < LISTS)
            return Reply("".join(links), until=resumed if int(number) == LISTS // 2 else None)
        return Reply(number)

    web, settings = serve(shop), {"PGCRAWL_LEASE_SECONDS": "3", "PGCRAWL_CALLBACK_SECONDS": "600"}
    (laptop.folder / "shop").mkdir()
    for name, text in PROJECT.items():
        (laptop.folder / name).write_text(text)
    laptop.environment |= settings
    command = ("crawl", "--spider", "shop", "-a", f"home={web.url()}", "-o", "items.jsonl")
    first = laptop.start_pgcrawl(*command)
    until(lambda: f"/list/{LISTS // 2}" in web.paths and (laptop.folder / "stuck").exists(), 90)
    # The saved state lists the item that is stuck as seen.
    until(lambda: laptop.sql("SELECT FROM engine.spider_runs WHERE strpos(state, '1-0') > 0"))
    for process in (psutil.Process(first.pid), *laptop.stack_processes()):
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()
    until(lambda: not laptop.stack_processes())
    resumed.set()

    assert "Resuming" in laptop.pgcrawl(*command).stderr
    products = [
        {"name": f"{number}-{n}", "found_on": web.url(f"/list/{number}"), "currency": "EUR"}
        for number in range(LISTS)
        for n in range(PRODUCTS)
    ]
    assert sorted(laptop.records("items.jsonl"), key=lambda item: item["name"]) == [*products, {"name": "start"}]
    times = Counter(web.paths)
    assert (times["/login"], times[f"/list/{LISTS // 2}"]) == (1, 2)


SPREAD = """
import os
import scrapy

class Spread(scrapy.Spider):
    name = "spread"
    custom_settings = {"PGCRAWL_ONE_PROCESS": False}

    async def start(self):
        yield scrapy.Request(self.home, cb_kwargs={"starter": os.getpid()})

    def parse(self, response, starter):
        yield {"page": response.css("title::text").get(), "is_apart": os.getpid() != starter}
        yield from response.follow_all(css="a", cb_kwargs={"starter": starter})
"""


def test_a_spider_that_needs_no_one_process_has_its_callbacks_run_in_others(laptop, serve):
    web = serve(site({"/": page("/a", title="home"), "/a": page(title="a")}))
    (laptop.folder / "spread.py").write_text(SPREAD)
    laptop.pgcrawl("crawl", "--spider", "spread.py", "-a", f"home={web.url()}", "-o", "items.jsonl")
    assert laptop.records("items.jsonl") == [{"page": title, "is_apart": True} for title in ("home", "a")]
