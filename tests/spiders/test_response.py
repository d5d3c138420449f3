import copy

import pytest

from models.options import CrawlOptions
from models.records import Lease
from pgcrawl import Request, Response, Spider
from tasks.page.links import LinkMaker
from tasks.policy.scope import Scope
from tasks.policy.urls import request_digest
from tasks.spider.calling import _collect
from tasks.spider.items import item_json


def response(body, content_type="text/html", url="http://a.test/dir/page"):
    return Response(Request(url), 200, {"content-type": content_type}, body.encode() if isinstance(body, str) else body)


def test_a_page_that_opens_like_xml_is_still_html():
    page = response('<?xml version="1.0"?><html xmlns="http://www.w3.org/1999/xhtml"><h1>Title</h1></html>')
    assert page.css("h1::text").get() == page.xpath("//h1/text()").get() == "Title"


def test_xml_keeps_its_case_and_json_is_parsed():
    assert response("<r><pubDate>x</pubDate></r>", "application/xml").xpath("//pubDate/text()").get() == "x"
    assert response('{"a": "é"}', "application/json").json() == {"a": "é"}


def test_text_is_decoded_as_a_browser_would():
    assert response(b'<meta charset="latin1"><p>\x80').css("p::text").get() == "€"


@pytest.mark.parametrize(
    ("crawl", "own", "target"),
    [("never", None, "/b"), ("auto", None, "/b#/x"), ("never", True, "/b#/x"), ("always", False, "/b")],
)
def test_a_request_keeps_its_hash_route_only_if_it_is_rendered(crawl, own, target):
    page = response('<a href="/b#/x"></a>')
    output = _collect(Spider(), [page.follow("/b#/x", render=own), *page.follow_all(css="a", render=own)])
    maker = LinkMaker("c", "a.test", Scope("a.test", ()))
    links = maker.requests(Lease("", page.url), output.request_groups, CrawlOptions(render=crawl))
    href = "http://a.test" + target
    assert {(link.url, link.digest) for link in links} == {(href, request_digest("GET", href))}
    assert page.urljoin("/b#/x") == "http://a.test/b#/x"


def test_links_are_followed_from_the_base_in_every_form():
    page = response('<base href="/b/"><a href=" one#top">1</a><a href="mailto:a@a.test"></a><a></a><img src="i.png">')
    one = "http://a.test/b/one"
    assert [page.follow(link).url for link in ("one", page.css("a")[0], page.css("a::attr(href)")[0])] == [one] * 3
    for found in (page.follow_all(css="a"), page.follow_all(xpath="//a/@href"), page.follow_all(page.css("a"))):
        assert [request.url for request in found] == [one]
    assert page.urljoin("x#y") == "http://a.test/b/x#y"
    for wrong in (None, page.css("a"), page.css("img")[0], "mailto:a@a.test"):
        with pytest.raises(ValueError):
            page.follow(wrong)


@pytest.mark.parametrize(
    "options",
    [
        {"cookies": {"a": "1"}},
        {"meta": {"proxy": "http://127.0.0.1:1"}},
        {"json": {}, "data": {}},
        {"headers": {"Host": "b.test"}},
        {"priority": 0.5},
    ],
)
def test_what_a_request_cannot_do_is_refused(options):
    with pytest.raises((TypeError, ValueError)):
        Request("http://a.test/", **options)


def test_scrapys_habits_work():
    request = Request("http://a.test/find?old", method="GET", data={"q": "a b"}, dont_filter=False)
    assert (request.url, request.body, request.headers) == ("http://a.test/find?q=a+b", None, {})
    headers = Response(request, 200, {"set-cookie": "a=1\nb=2", "server": "s"}, b"").headers
    assert (headers.get(b"Server"), headers.getlist("Set-Cookie"), headers.getlist("x")) == ("s", ["a=1", "b=2"], [])


def test_an_item_cannot_take_a_field_that_exports_add():
    assert item_json({"_id": {"_run": 1}}) == b'{"_id":{"_run":1}}'
    with pytest.raises(ValueError, match="_run"):
        item_json({"_run": "x"})


def test_followed_links_can_each_be_changed_and_copied():
    page = response("<a href=1></a><a href=2></a><a href=3></a><a href=4></a><a href=5></a><a href=6></a>")
    requests = list(page.follow_all(css="a", meta={"from": "list"}))
    requests[1].meta["own"], requests[2].priority = 1, 5
    requests[3] = copy.deepcopy(requests[3])
    requests[3].headers["X-Own"] = "1"
    sent = _collect(Spider(), requests).requests
    assert [one.url[-1] for one in sent] == list("123456")
    assert [n for n, one in enumerate(sent) if one.meta != '{"from":"list"}'] == [1]
    assert [one.priority for one in sent] == [0, 0, 5, 0, 0, 0]
    assert [one.headers for one in sent] == [None, None, None, {"X-Own": "1"}, None, None]


@pytest.mark.parametrize("css", ["a", "p > a, area", "[href]::attr(href)", "a:contains('x')", "a:not(.no)", "a.no"])
def test_following_by_css_finds_what_the_selector_does(css):
    page = response("<area href=0><p><a href=1>x</a></p><a class=no href=2></a><a></a>")
    found = [request.url for request in page.follow_all(css=css)]
    assert found and found == [request.url for request in page.follow_all(page.css(css))]


@pytest.mark.parametrize(
    "ending", ["</body></html><p>é</p><p>3", "</html><p>é</html><!-- --><html><body class=b><p>3</p></body></html>"]
)
def test_what_follows_the_end_of_the_page_is_in_its_body(ending):
    for written in (ending, ending.replace("é", "&eacute;")):
        page = response(f"<html><body><p>1</p>{written}")
        assert page.css("body > p::text").getall() == page.xpath("//p/text()").getall() == ["1", "é", "3"]
        assert len(page.css("html, body")) == 2
