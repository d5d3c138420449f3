"""What the command makes of a Scrapy project before the first request."""

import dataclasses
import io
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest
import scrapy
from scrapy.settings import Settings

from models.errors import UsageError
from models.options import CrawlOptions
from pgcrawl.export.table import Table
from pgcrawl.scrapy.exporters import csv_columns, item_writers
from pgcrawl.scrapy.settings_as_options import options_of, settings_for_flags, slot_limits
from pgcrawl.scrapy.unsupported import findings

PLAIN = scrapy.Spider("plain")


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, {"rate_limit": "0", "concurrency": 8, "total_concurrency": 16, "retries": 2, "timeout": 180}),
        ({}, {"ignore_robots": False, "max_bytes": 500_000_000, "address_rate_limit": "0"}),
        ({"ROBOTSTXT_OBEY": "False"}, {"ignore_robots": True}),
        ({"DOWNLOAD_DELAY": "0.25", "CONCURRENT_REQUESTS": 3}, {"rate_limit": "4/s", "concurrency": 3}),
        ({"CONCURRENT_REQUESTS": 0}, {"total_concurrency": None, "concurrency": 8}),
        (
            {"CONCURRENT_REQUESTS_PER_IP": 2, "DOWNLOAD_DELAY": 1},
            {"address_concurrency": 2, "address_rate_limit": "1/s"},
        ),
        ({"AUTOTHROTTLE_ENABLED": True, "AUTOTHROTTLE_TARGET_CONCURRENCY": 1.5}, {"concurrency": 2}),
        ({"RETRY_ENABLED": False}, {"retries": 0}),
        ({"DOWNLOADER_MIDDLEWARES": {"scrapy.downloadermiddlewares.retry.RetryMiddleware": None}}, {"retries": 0}),
        ({"USER_AGENT": "a/1"}, {"user_agent": "a/1", "robots_agent": "a/1"}),
        ({"DEFAULT_REQUEST_HEADERS": {"user-agent": "b"}}, {"user_agent": "b", "robots_agent": "b"}),
        ({"USER_AGENT": "a/1", "ROBOTSTXT_USER_AGENT": "c"}, {"user_agent": "a/1", "robots_agent": "c"}),
    ],
)
def test_settings_become_options(settings, expected):
    options = dataclasses.asdict(CrawlOptions(**options_of(Settings(settings), PLAIN)))
    assert {name: options[name] for name in expected} == expected


@pytest.mark.parametrize("name", ["DOWNLOAD_DELAY", "CONCURRENT_REQUESTS", "RETRY_ENABLED", "DOWNLOAD_TIMEOUT"])
def test_a_wrong_setting_is_named(name):
    with pytest.raises(UsageError, match=f"the setting {name} is wrong"):
        options_of(Settings({name: "soon"}), PLAIN)


def test_a_slot_limits_its_host_and_any_other_is_noted():
    settings = Settings({"DOWNLOAD_SLOTS": {"A.test": {"delay": 2}, "images": {"concurrency": 1}}})
    assert slot_limits(settings) == [{"domain": "a.test", "rate_limit": "0.5/s", "concurrency": None}]
    assert [finding.text.split()[0] for finding in findings(settings, PLAIN)] == ["DOWNLOAD_SLOTS['images']"]


def test_flags_replace_the_settings_that_would_win_over_them():
    settings = Settings({"DEFAULT_REQUEST_HEADERS": {"User-Agent": "a", "Accept": "b", "X-Own": "c"}})
    replaced = settings_for_flags(settings, {"user_agent": "mine", "headers": ("accept: d",), "timeout": 5})
    assert replaced == {"USER_AGENT": "mine", "DOWNLOAD_TIMEOUT": 5, "DEFAULT_REQUEST_HEADERS": {"X-Own": "c"}}


@pytest.mark.parametrize(
    ("settings", "changes_items"),
    [
        ({"SCHEDULER": "scrapy_redis.scheduler.Scheduler"}, [True]),
        ({"SCHEDULER": "scrapy.core.scheduler.Scheduler", "JOBDIR": "", "COMPRESSION_ENABLED": "1"}, []),
        ({"DOWNLOAD_HANDLERS": dict.fromkeys(("http", "https"), "other.Handler")}, [True]),
        ({"DOWNLOAD_HANDLERS": {"https": "scrapy_playwright.handler.ScrapyPlaywrightDownloadHandler", "s3": None}}, []),
        ({"JOBDIR": "state", "DOWNLOAD_TLS_MIN_VERSION": "TLSv1.0", "DOWNLOAD_MAXSIZE": 0}, [False] * 3),
    ],
)
def test_a_setting_without_effect_is_refused_or_noted_once(settings, changes_items):
    assert [finding.changes_items for finding in findings(Settings(settings), PLAIN)] == changes_items


def test_what_a_spider_or_its_base_asks_for_is_found_in_its_code():
    PageMethod = slice

    class Clicking(scrapy.Spider):
        def parse(self, response):
            yield response.follow("/", meta={"playwright_page_methods": [PageMethod("click", "p")]})
            yield response.follow("/", meta={"playwright_page_methods": [PageMethod("hover", "a")]})
            yield response.follow("/", meta={"playwright_include_page": True, "peer": response.ip_address})

    class Local(Clicking):
        start_urls = ("ftp://a.test/list",)

    refused = [text.split()[0] for text, changes_items in findings(Settings(), Local("local")) if changes_items]
    assert refused == ["PageMethod('hover')", "playwright_include_page", "start_urls"]
    assert any(text.startswith("response.ip_address") for text, _ in findings(Settings(), Local("local")))


def test_a_key_that_is_only_read_or_turned_off_is_not_asked_for():
    class Reading(scrapy.Spider):
        def parse(self, response):
            yield {"slot": response.meta["download_slot"], "again": response.meta.get("download_slot")}
            yield response.follow("/", meta={"playwright_include_page": False})
            response.meta.update(dont_obey_robotstxt=False)

    assert findings(Settings(), Reading("reading")) == []


@pytest.mark.parametrize(
    ("start", "default", "changes_items"),
    [("http://a.test:81/", None, []), ("http://b.test/", None, [False]), ("http://b.test/", "a.test", [True])],
)
def test_a_host_header_is_named_if_it_would_fail_requests(start, default, changes_items):
    class Copied(scrapy.Spider):
        def parse(self, response):
            yield response.follow("/", headers={"Host": "a.test"})

    found = findings(Settings({"DEFAULT_REQUEST_HEADERS": {"host": default}}), Copied("copied", start_urls=[start]))
    assert [finding.changes_items for finding in found] == changes_items


def test_a_components_use_of_signals_is_found_without_importing_it(tmp_path, monkeypatch):
    (tmp_path / "early.py").write_text(
        "raise SystemExit\n"
        "class Counter:\n    wanted = scrapy.signals.bytes_received\n"
        "class Cutter:\n    def cut(self): raise StopDownload\n"
        "class Uploader:\n    wanted = signals.feed_exporter_closed\n"
        "class Watcher:\n    def look(self): return self.crawler.engine.scheduler, engine.downloader.slots\n"
        "class Older:\n    def process_start_requests(self): pass\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    noted = {"Counter": [False], "Uploader": [False], "Watcher": [False, False], "Older": [False]}
    for name, changes_items in (noted | {"Cutter": [True], "Missing": []}).items():
        found = findings(Settings({"EXTENSIONS": {f"early.{name}": 1}}), PLAIN)
        assert [finding.changes_items for finding in found] == changes_items


@pytest.mark.parametrize(
    ("format_name", "fields", "written"),
    [
        ("csv", None, 'a,b\r\n+1,\r\n,"x,y"\r\n'),
        ("csv", {"b": "Bee"}, 'Bee\r\n""\r\n"x,y"\r\n'),
        ("jl", "b", '{}\n{"b": ["x", "y"]}\n'),
    ],
)
def test_scrapys_exporters_write_the_items(format_name, fields, written):
    crawler, file = SimpleNamespace(settings=Settings({"FEED_EXPORT_FIELDS": fields}), spider=PLAIN), io.BytesIO()
    item_writers(crawler, use_fields=True)[format_name](file, Table([{"a": "+1"}, {"b": ["x", "y"]}]))
    assert file.getvalue().decode() == written


class Boat(scrapy.Item):
    name, length, price = scrapy.Field(), scrapy.Field(), scrapy.Field()


class Boats(scrapy.Spider):
    name = "boats"


@pytest.mark.parametrize(("found", "columns"), [("price name", "name length price"), ("price id", "price id")])
def test_a_csv_file_has_the_fields_that_the_spiders_item_class_declares(found, columns):
    assert csv_columns(Boats(), found.split()) == columns.split()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--spider", "library"], "the project has no spider library: it has csv, endless,"),
        (["--spider", "csv", "-ahome=x", "-sSCHEDULER=a.B"], "pass -s SCHEDULER=scrapy.core.scheduler.Scheduler"),
        (["tutorial"], "write --spider tutorial"),
    ],
)
def test_the_command_says_what_to_type_instead(idle_laptop, arguments, message):
    project = shutil.copytree(Path(__file__).with_name("project"), idle_laptop.folder / "project")
    idle_laptop.folder = project / "library"
    assert message in idle_laptop.pgcrawl("crawl", *arguments, status=2).stderr
