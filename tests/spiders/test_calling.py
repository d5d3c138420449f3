import json

import pytest

from pgcrawl import Request, Response, Spider, item_hook, request_hook
from tasks.spider import calling
from tasks.spider.messages import Answer, Call, Prepared, Purpose, SpiderRequest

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
