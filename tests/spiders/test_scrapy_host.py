"""Scrapy spiders in their own process. The tests play the worker, and no request is sent."""

import json
import subprocess
import sys
from collections import deque
from pathlib import Path

import pytest

from models.records import SpiderNews
from tasks.policy.identity import digest_of
from tasks.policy.requests import complaint
from tasks.policy.urls import split
from tasks.spider import host
from tasks.spider.lasting import LastingPool
from tasks.spider.log_writer import LogWriter
from tasks.spider.messages import (
    Answer,
    Call,
    CallbackTimeout,
    Downloaded,
    Launch,
    Purpose,
    Source,
    SpiderError,
    SpiderRequest,
)
from tasks.system.subprocesses import ProcessFailed, ProcessPool
from tests.support.waiting import until

pytestmark = pytest.mark.slow

PROJECT = Path(__file__).with_name("scrapy_host")
HOME = "http://127.0.0.1/"


def page(text="", status=200, **headers):
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    return Answer(status, {"content-type": "text/html"} | headers, text.encode())


class Worker:
    """`site` has an Answer or a reason for a path. Any other path is an empty page."""

    def __init__(self, process, name, site=None, settings=None, seconds=20, **arguments):
        self.process, self.site = process, site or {}
        self.launch = Launch(Source(name, folder=str(PROJECT)), name, arguments, seconds, settings)
        self.queue, self.known, self.items, self.errors, self.sent = deque(), set(), [], [], []
        self.state = self.close_reason = None
        self.restart()

    def restart(self):
        self.profile = self.process.call(
            host.load, self.launch._replace(state=self.state, settled_state=self.state), seconds=30
        )

    def call(self, purpose, *arguments, **fields):
        return self.process.call(host.perform, Call(purpose, *arguments, **fields), seconds=30)

    def fetch(self, prepared):
        self.sent.append(prepared)
        found = self.site.get(prepared.url.removeprefix(HOME), page())
        return Downloaded(found) if isinstance(found, Answer) else Downloaded(None, found)

    def resume(self, output):
        return self.call(Purpose.RESUME, token=output.token, downloaded=tuple(map(self.fetch, output.downloads)))

    def finish(self, output):
        while output.token:
            output = self.resume(output)
        return output

    def commit(self, output):
        output = self.finish(output)
        self.items += json.loads(output.items)
        self.errors += [output.error] if output.error else []
        self.state, self.close_reason = output.state or self.state, output.close_reason
        for request in output.requests:
            identity = digest_of(split(request.url), (), request.method, request.body, request.repeat)
            if identity not in self.known:
                self.known.add(identity)
                self.queue.append(request)
        return output

    def begin(self, request):
        output = self.finish(self.call(Purpose.PREPARE, request))
        if not output.prepared:
            return output
        answer, reason, _ = self.fetch(output.prepared)
        return self.call(
            Purpose.CALLBACK if answer else Purpose.ERRBACK, request, answer, reason, None, output.prepared
        )

    def start(self):
        self.commit(self.call(Purpose.START))
        return self

    def step(self):
        return self.commit(self.begin(self.queue.popleft()))

    def run(self):
        for position in range(20):
            while self.queue and not self.close_reason:
                self.step()
            if self.close_reason or not self.commit(self.call(Purpose.IDLE, position=position)).has_more:
                break
        self.commit(self.call(Purpose.CLOSE, reason=self.close_reason or "finished"))
        return self

    @property
    def names(self):
        return [item["name"] for item in self.items]

    @property
    def stats(self):
        return json.loads(json.loads(self.state))["stats"]


@pytest.fixture(scope="module")
def process():
    pool = ProcessPool(int, 1, 60)
    yield pool
    pool.close()


def test_a_projects_folder_names_its_spiders_and_a_wrong_name_lists_them(process):
    assert {"pages", "idling"} <= set(process.call(host.names, Source(str(PROJECT))))
    with pytest.raises(ProcessFailed) as failure:
        process.call(host.names, Source("page", folder=str(PROJECT)))
    assert "has no spider page: it has carrying, counting" in failure.value.message


def test_without_scrapy_the_message_says_what_to_install():
    script = """
import sys
sys.modules["scrapy"] = None
from tasks.spider import host, messages
for location in sys.argv[1:]:
    try:
        host.names(messages.Source(location))
    except messages.SpiderUnavailable as error:
        print(error)
"""
    places = ["pages", str(PROJECT), str(PROJECT / "depot/spiders.py")]
    said = subprocess.check_output([sys.executable, "-c", script, *places], cwd=PROJECT, text=True)
    assert said.splitlines() == [f"{place} needs Scrapy: run pip install 'pgcrawl[scrapy]'" for place in places]


def test_a_file_gets_the_settings_of_the_project_and_is_imported_once(process, tmp_path):
    (tmp_path / "lone.py").write_text(
        "import scrapy\n"
        "class Own(dict): pass\n"
        "class Check:\n"
        "    def process_item(self, item): return {'is_own': isinstance(item, Own), **item}\n"
        "class Lone(scrapy.Spider):\n"
        "    name, custom_settings = 'lone', {'ITEM_PIPELINES': {'lone.Check': 1}}\n"
        "    async def start(self): yield Own(agent=self.settings['USER_AGENT'])\n"
    )
    process.call(host.load, Launch(Source(str(tmp_path / "lone.py"), folder=str(PROJECT)), "lone", {}, 20))
    output = process.call(host.perform, Call(Purpose.START))
    while output.token:
        output = process.call(host.perform, Call(Purpose.RESUME, token=output.token))
    assert json.loads(output.items) == [{"is_own": True, "agent": "depot/1.0"}]


def test_redirects_cookies_and_headers_are_scrapys(process):
    site = {"a": page(status=302, location="/b", set_cookie="x=1\ny=2"), "b": page("c#part")}
    worker = Worker(process, "pages", site).start().run()
    assert worker.names == ["b", "c"]
    headers = worker.sent[-1].headers
    assert (headers["Cookie"], headers["User-Agent"], headers["Referer"]) == ("x=1; y=2", "depot/1.0", HOME + "b")
    assert (worker.stats["item_scraped_count"], worker.stats["closed"]) == (2, "finished")


def test_errbacks_get_scrapys_exceptions(process):
    site = {"a": page(status=404), "b": "dns_error", "c": "timeout", "d": "connection_error", "e": "robots_disallowed"}
    worker = Worker(process, "pages", site, paths=list(site)).start().run()
    assert [item["error"] for item in worker.items] == [
        *("HttpError", "CannotResolveHostError", "DownloadTimeoutError", "DownloadConnectionRefusedError"),
        "IgnoreRequest",
    ]
    assert not worker.errors


def test_a_middleware_changes_answers_ignores_or_fails_a_request(process):
    settings = {"DOWNLOADER_MIDDLEWARES": {"depot.parts.Gate": 1}, "DEPTH_LIMIT": 1}
    worker = Worker(process, "pages", {"a": page("cached ignored broken")}, settings).start().run()
    assert worker.names == ["a", "cached"]
    assert [sent.headers["X-Signed"] for sent in worker.sent] == ["yes"]
    assert [error.splitlines()[-1] for error in worker.errors] == ["KeyError: 'no key'"]


def test_meta_chooses_the_proxy_the_timeout_and_the_retries(process):
    meta = {"proxy": "http://u:p%40@127.0.0.1:1", "download_timeout": 7, "max_retry_times": 5, "playwright": True}
    worker = Worker(process, "pages", meta=meta).start()
    assert json.loads(worker.queue[0].meta)["pgcrawl.render"] is True
    (sent,) = worker.run().sent
    assert (sent.proxy, sent.timeout, sent.retries) == (meta["proxy"], 7, 5)
    assert "Proxy-Authorization" not in sent.headers


def test_scrapy_retries_only_the_statuses_that_pgcrawl_does_not(process):
    site, settings = {"a": page(status=403), "b": page(status=503)}, {"RETRY_HTTP_CODES": "403,429,500,502,503,504"}
    worker = Worker(process, "pages", site, settings, paths=["a", "b"]).start().run()
    assert [sent.url[-1] for sent in worker.sent] == ["a", "b", "a", "a"]


@pytest.mark.parametrize(
    ("settings", "paths"),
    [
        ({"RETRY_HTTP_CODES": "500"}, ["a", "b", "b", "b"]),
        ({"DOWNLOADER_MIDDLEWARES": {"depot.parts.Solver": 560}}, ["a", "b", "a-solved", "b", "b"]),
    ],
)
def test_scrapy_does_all_retries_for_a_project_that_would_see_the_difference(process, settings, paths):
    worker = Worker(process, "pages", {"a": page(status=503), "b": page(status=500)}, settings, paths=["a", "b"])
    sent = worker.start().run().sent
    assert [(one.url.removeprefix(HOME), one.retries) for one in sent] == [(path, 0) for path in paths]


def test_a_middleware_may_ask_for_rendering_or_move_a_request_to_another_host(process):
    settings = {"DOWNLOADER_MIDDLEWARES": {"depot.parts.Steering": 1}}
    worker = Worker(process, "pages", None, settings, paths=["drawn", "a"]).start()
    worker.step()
    worker.step()
    rows = [(row.url, "pgcrawl.render" in row.meta) for row in worker.queue]
    assert rows == [(HOME + "drawn", True), ("http://localhost/via?a", False)]
    worker.restart()
    assert worker.run().names == ["drawn", "http://localhost/via?a"]
    assert [sent.headers["User-Agent"] for sent in worker.sent] == ["depot/1.0"] * 2


def test_start_requests_may_call_that_of_its_base_and_its_failure_is_the_reason_to_close(process):
    worker = Worker(process, "inheriting", settings={"DOWNLOAD_DELAY": 2}).start().run()
    assert worker.items == [{"name": "a", "delay": 2}, {"name": "b", "delay": 2}]
    assert worker.stats["finish_reason"] == "start_error"


def test_a_spider_middleware_need_not_be_async(process):
    settings = {"SPIDER_MIDDLEWARES": {"depot.parts.PlainOutput": 543}}
    worker = Worker(process, "pages", {"a": page("b raise c")}, settings).start().run()
    assert worker.items == [{"name": "a", "by": "pages"}, {"name": "b", "by": "pages"}]
    assert [error.splitlines()[-1] for error in worker.errors] == ["ValueError: half way"]


def test_a_timer_fires_while_no_call_is_made(request):
    launch = Launch(Source("pages", folder=str(PROJECT)), "pages", {}, 20, {"CLOSESPIDER_TIMEOUT": 0.3})
    pool = LastingPool(launch, LogWriter(), SpiderNews(), set())
    request.addfinalizer(lambda: pool.close(shuts_down=False))
    until(lambda: pool.news.close_reason == "closespider_timeout")


@pytest.mark.parametrize(
    ("settings", "links", "names"),
    [
        ({}, "a b?x=1&y=2 b?y=2&x=1 b?x=1&y=2#part !c !c", ["a", "a", "b?x=1&y=2", "c", "c"]),
        ({"REQUEST_FINGERPRINTER_CLASS": "depot.parts.ByHeader"}, "b@1 b@2 b?x@2", ["a", "b", "b"]),
        ({"DUPEFILTER_CLASS": "scrapy.dupefilters.BaseDupeFilter"}, "b b", ["a", "b", "b"]),
    ],
)
def test_duplicates_are_those_of_scrapy(process, settings, links, names):
    worker = Worker(process, "pages", {"a": page(links)}, settings).start()
    worker.step()
    worker.site.clear()
    assert worker.run().names == names


@pytest.mark.parametrize("spellings", [("c?x=1&y=2", "c?y=2&x=1"), ("c?y=2&x=1", "c?x=1&y=2")])
def test_the_frontier_knows_another_spelling_after_a_restart(process, spellings):
    worker = Worker(process, "pages", {"a": page(f"b {spellings[0]}"), "b": page(spellings[1])}).start()
    worker.step()
    worker.restart()
    assert worker.run().names == ["a", "b", spellings[0]]


def test_a_callback_that_runs_again_asks_for_the_same_rows(process):
    worker = Worker(process, "pages", {"a": page("b !c")}).start()
    first, again = (worker.finish(worker.begin(worker.queue[0])) for _ in range(2))
    assert len(first.requests) == 2 and again.requests == first.requests
    worker.restart()
    assert worker.finish(worker.begin(worker.queue[0])).requests == first.requests


def test_values_of_every_kind_reach_another_process(process):
    worker = Worker(process, "carrying").start()
    assert worker.queue[0].priority == 2**31 - 1
    worker.restart()
    assert worker.run().items == [{"same": True, "request": ["FormRequest", 10**12]}]
    assert (worker.sent[0].body, worker.sent[0].headers["Cookie"].encode("latin-1")) == (b"a=%C3%A9", "c=文".encode())
    assert complaint("POST", worker.sent[0].headers) is None


@pytest.mark.parametrize("name", ["subprocess:Popen", "pstats:StatsProfile", "depot.spiders:Decimal", "this:s"])
def test_a_tag_names_only_a_class_of_the_project(process, name):
    meta = json.dumps({"pgcrawl.scrapy": json.dumps({"meta": {"value": {"$": ["record", {}, name]}}})})
    output = Worker(process, "pages").begin(SpiderRequest(HOME, meta=meta))
    assert output.error == f"the stored request names {name}, which is not a class of the project or of Scrapy"


def test_loaders_lambdas_and_shared_values_stay_in_memory(process):
    worker = Worker(process, "sharing").start().run()
    assert worker.items == [{"price": [1]}, {"shared": ["b"]}, {"shared": ["b", "c"]}]

    worker = Worker(process, "sharing").start()
    worker.step()
    worker.restart()
    assert worker.run().items == [{"shared": ["b"]}, {"shared": ["c"]}]
    (error,) = worker.errors
    assert "<lambda>" in error and "only in the memory" in error


def test_a_spider_that_is_spread_keeps_nothing_in_memory(process):
    worker = Worker(process, "sharing", settings={"PGCRAWL_ONE_PROCESS": "0"}).start()
    assert not worker.profile.one_process
    assert "cannot go to another process" in worker.step().error
    assert [request.url[-1] for request in worker.queue] == ["b", "c"]


def test_items_are_those_of_scrapys_exporter(process):
    worker = Worker(process, "exporting").start().run()
    assert worker.items == [
        {"name": "N", "price": ["1.10", "2020-01-02", [3], {"part": {"name": "p"}}]},
        {"raw": "bytes\\xff", "object": "Size.LARGE"},
        {"nan": None, "nul": "ab", "big": 2**80},
    ]
    assert [error.partition(":")[0] for error in worker.errors] == ["an item cannot be stored as JSON"]


def test_a_callback_that_raises_keeps_what_it_yielded(process):
    worker = Worker(process, "pages", {"a": page("b raise c")}).start().run()
    assert worker.names == ["a", "b"]
    (error,) = worker.errors
    assert error.endswith("ValueError: half way") and "depot/spiders.py" in error and "site-packages" not in error


@pytest.mark.parametrize(
    ("links", "settings", "reason"),
    [("c close", {}, "enough"), ("c", {"CLOSESPIDER_ITEMCOUNT": 2}, "closespider_itemcount")],
)
def test_a_spider_closes_early(process, links, settings, reason):
    worker = Worker(process, "pages", {"a": page("b"), "b": page(links)}, settings).start().run()
    assert (worker.names, worker.close_reason, worker.stats["closed"]) == (["a", "b"], reason, reason)


def test_start_is_read_a_batch_at_a_time(process):
    worker = Worker(process, "endless")
    outputs = [worker.commit(worker.call(Purpose.START, position=position)) for position in range(2)]
    assert all(output.has_more and output.requests for output in outputs)
    assert [request.url for request in worker.queue] == [f"{HOME}{n}" for n in range(len(worker.queue))]


def test_a_callback_that_never_stops_yielding_is_stopped(process):
    worker = Worker(process, "flooding", {"a": page("x" * 200_000)}).start()
    output = worker.begin(worker.queue[0])
    while not isinstance(output, SpiderError):
        output = worker.resume(output)
    assert "yielded more than" in str(output)


def test_only_start_may_read_a_file(process, tmp_path):
    (file := tmp_path / "links.txt").write_text("http://127.0.0.1/a")
    worker = Worker(process, "pages", {"a": page(f"{file.as_uri()} data:,")}, paths=[file.as_uri()]).start().run()
    assert worker.names == [file.as_uri(), "a", "data:,"]
    assert ["cannot be fetched" in error for error in worker.errors] == [True]


def test_spider_idle_gives_more_requests(process):
    assert Worker(process, "idling", seconds=0.5).start().run().names == ["a", "b", "c"]


@pytest.mark.parametrize(
    ("settings", "pipelines"),
    [
        ({}, ["InThread", "Awaiting"]),
        ({"TWISTED_REACTOR": "twisted.internet.epollreactor.EPollReactor"}, ["InThread", "Awaiting"]),
        ({"TWISTED_REACTOR_ENABLED": False}, []),
    ],
)
def test_the_projects_reactor_runs(process, request, settings, pipelines):
    if settings:  # a process has one reactor for life
        request.addfinalizer((process := ProcessPool(int, 1, 60)).close)
    settings = settings | {"ITEM_PIPELINES": {f"depot.parts.{name}": 1 for name in pipelines}}
    worker = Worker(process, "pages", {"a": page("b")}, settings).start().run()
    added = {"threaded": True, "awaited": True} if pipelines else {}
    assert worker.items == [{"name": "a"} | added, {"name": "b"} | added]


def test_a_call_that_waits_lets_others_pass_and_has_a_time_limit(process):
    settings = {"ITEM_PIPELINES": {"depot.parts.Meeting": 1}}
    worker = Worker(process, "pages", None, settings, seconds=0.5, paths=["a", "b", "c"]).start()
    for output in [worker.begin(worker.queue.popleft()) for _ in range(2)]:
        assert len(json.loads(worker.commit(output).items)) == 1
    assert worker.names == ["a", "b"]
    output = worker.begin(worker.queue.popleft())
    while not isinstance(output, CallbackTimeout):
        assert output.token
        output = worker.resume(output)


@pytest.mark.parametrize("is_given_up", [False, True])
def test_two_pages_wait_for_one_file(process, tmp_path, is_given_up):
    site = {"moved": page(status=301, location="/inner"), "inner": page("text"), "shared.txt": page("content")}
    settings = {"ITEM_PIPELINES": {"scrapy.pipelines.files.FilesPipeline": 1}, "FILES_STORE": str(tmp_path)}
    worker = Worker(process, "downloading", site, settings, seconds=0.5, paths=["a", "b"]).start()
    first = worker.begin(worker.queue[0])
    while not (first.downloads and first.downloads[0].url.endswith("shared.txt")):
        first = worker.resume(first)
    second = worker.begin(worker.queue[1])
    for _ in range(10):
        second = worker.resume(second)
    assert second.token and not second.downloads
    worker.commit(second if is_given_up else first)
    worker.commit(first if is_given_up else second)
    assert [(item["inner"], (tmp_path / item["files"][0]["path"]).read_text()) for item in worker.items] == [
        ("text", "content")
    ] * 2
    assert [sent.url for sent in worker.sent].count(HOME + "shared.txt") == 1 + is_given_up


def test_cookies_stats_and_state_outlive_the_process(process):
    worker = Worker(process, "counting", {"a": page("b", set_cookie="x=1; HttpOnly")}).start()
    worker.step()
    worker.restart()
    assert worker.run().items[2] == {"counts": [2, 2], "settings": [2, 1]}
    assert worker.sent[-1].headers["Cookie"] == "x=1"
    assert not (PROJECT / "never-made").exists()
