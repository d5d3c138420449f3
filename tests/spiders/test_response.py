import pytest

from pgcrawl import Request, Response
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
        {"dont_filter": True},
        {"cb_kwargs": {}},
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
