import json
import sys

import pytest

from pgcrawl import Request, Response, Spider, item_hook, request_hook
from tasks.spider import calling
from tasks.spider.loading import create_crawler, find_spiders, users_traceback
from tasks.spider.messages import Answer, Call, Prepared, Purpose, Source, SpiderRequest, SpiderUnavailable

HOME = SpiderRequest("http://a.test/")


def called(spider, request=HOME, body=b"<a href=1></a><a href=2></a>"):
    return calling.perform(spider, Call(Purpose.CALLBACK, request, Answer(200, {"content-type": "text/html"}, body)))


def test_cb_kwargs_reach_the_callback_and_the_errback_but_not_the_next_request():
    class Own(Spider):
        def parse(self, response):
            for number, request in enumerate(response.follow_all(css="a", callback=self.child, errback=self.lost)):
                request.cb_kwargs["n"] = number
                yield request

        def child(self, response, n):
            yield from [{"n": n, "meta": response.meta}, response.follow("next", meta=response.meta)]

        def lost(self, failure):
            yield failure.request.cb_kwargs

    first, second = called(Own()).requests
    assert json.loads((output := called(Own(), second)).items) == [{"n": 1, "meta": {}}]
    assert output.requests[0].meta is None
    assert json.loads(calling.perform(Own(), Call(Purpose.ERRBACK, first, reason="timeout")).items) == [{"n": 0}]


def test_each_repeated_request_has_a_token_of_its_own_which_a_second_call_gives_again():
    class Own(Spider):
        def start_requests(self):
            return [Request(HOME.url, dont_filter=True)] * 2

        def parse(self, response):
            yield from response.follow_all(["/", "/"], dont_filter=True)
            yield response.follow("/")

    seeds = list(calling.start_requests(Own()))
    children = [request for seed in seeds for request in called(Own(), seed).requests]
    assert [bool(request.repeat) for request in children] == [True, True, False] * 2
    assert len({request.repeat for request in seeds + children}) == 7
    assert called(Own(), seeds[0]).requests == children[:3]


def test_replace_keeps_all_else_and_a_new_body_brings_its_type():
    first = Request("http://a.test/", "own", data={"a": 1}, meta={"m": 1}, cb_kwargs={"k": 1}, priority=3, scroll=2)
    assert vars(first.replace()) == vars(first)
    second = first.replace(json=[1], url="http://a.test/2")
    assert (second.url, second.body, second.headers) == (
        "http://a.test/2",
        b"[1]",
        {"Content-Type": "application/json"},
    )
    second.meta["m"] = 2
    assert (first.meta, Request(HOME.url).replace(json={}).method) == ({"m": 1}, "POST")


def test_jmespath_selects_from_json_whatever_its_type():
    response = Response(Request(HOME.url), 200, {"content-type": "text/html"}, b'{"a": [{"n": 1}, {"n": "x"}]}')
    assert (response.jmespath("a[*].n").getall(), response.jmespath("b").get()) == ([1, "x"], None)


def test_item_hooks_change_and_drop_items_in_their_order():
    class Base(Spider):
        @item_hook
        def odd(self, item, response):
            return item if item["n"] % 2 else None

    class Own(Base):
        def parse(self, response):
            return [{"n": 1}, {"n": 2}]

        @item_hook
        async def doubled(self, item, response):
            return {"n": 2 * item["n"], "url": response.url}

    assert json.loads(called(Own()).items) == [{"n": 2, "url": HOME.url}]
    assert not calling.profile_of(Own()).prepares


def test_a_request_hook_changes_what_is_sent_but_not_its_site():
    class Own(Spider):
        @request_hook
        def sign(self, request):
            request.headers["X-Signature"] = request.url[-1]
            return request.replace(url=self.target)

    def prepared(target):
        return calling.perform(Own(target=target), Call(Purpose.PREPARE, HOME)).prepared

    assert calling.profile_of(Own()).prepares
    assert prepared("http://a.test/?key=1") == Prepared("GET", "http://a.test/?key=1", {"X-Signature": "/"})
    with pytest.raises(ValueError, match="another site"):
        prepared("http://b.test/")


def test_static_and_class_methods_are_hooks_too_and_a_hooks_first_drop_is_logged(caplog):
    class Own(Spider):
        def parse(self, response):
            return [{"n": 1}, {"n": 2}]

        @staticmethod
        @request_hook
        def sign(request):
            request.headers["X-Signed"] = "yes"

        @item_hook
        @classmethod
        def forgetful(cls, item, response):
            item["n"] += 1

    assert calling.perform(Own(), Call(Purpose.PREPARE, HOME)).prepared.headers == {"X-Signed": "yes"}
    with caplog.at_level("INFO"):
        assert called(Own()).items == b"[]"
    assert [message.partition(",")[0] for message in caplog.messages] == ["forgetful returned None"]


@pytest.mark.parametrize(
    ("hook", "message"),
    [
        (item_hook(lambda self, item: item), r"must take \(self, item, response\)"),
        (request_hook(lambda self, request, spider: None), r"must take \(self, request\)"),
        (item_hook(lambda self, item, response: (yield item)), "not yield it"),
    ],
)
def test_a_hook_that_cannot_work_is_refused_with_its_class(hook, message):
    with pytest.raises(TypeError, match=message):
        type("Own", (Spider,), {"hook": hook})


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda spider, response: {"links": response.css("a")}, "call .get()"),
        (lambda spider, response: response.follow_all(css="a"), "yield from"),
        (lambda spider, response: response.follow("/", spider.plain(response)), "callback=self.plain without"),
    ],
)
def test_a_wrong_value_is_reported_with_the_line_that_yielded_it(mistake, message, is_async):
    class Own(Spider):
        def plain(self, response):
            yield mistake(self, response)

        async def waiting(self, response):
            yield mistake(self, response)

    with pytest.raises(TypeError, match=message) as caught:
        called(Own(), HOME._replace(callback="waiting" if is_async else "plain"))
    assert "yield mistake(self, response)" in users_traceback(caught.value)


def test_a_page_that_is_not_json_is_called_so():
    with pytest.raises(json.JSONDecodeError, match="of type text/html, is not JSON"):
        Response(Request(HOME.url), 200, {"content-type": "text/html"}, b"<p>Log in").jmespath("a")


def test_a_file_whose_suffix_is_in_capitals_is_a_file(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    (file := tmp_path / "SHOP.PY").write_text("import pgcrawl\nclass Shop(pgcrawl.Spider):\n    name = 'shop'")
    assert list(find_spiders(Source(str(file)))) == ["shop"]


def test_a_hook_on_a_scrapy_spider_is_refused():
    import scrapy

    own = type("Own", (scrapy.Spider,), {"name": "own", "sign": request_hook(lambda self, request: None)})
    with pytest.raises(SpiderUnavailable, match="has the hook sign"):
        create_crawler(own, Source("own"), {}, {})
