"""Small pages whose trees would take minutes or gigabytes, and sloppy ones that must stay as they are."""

import pytest
from selectolax.lexbor import LexborHTMLParser

from pgcrawl import Request, Response
from tasks.extract import changes, landmarks, markup
from tasks.extract.document import read_document, visible_text
from tasks.extract.reading import Source, Wanted, read

END = "<p>The end <a href=/end>link</a>"


def numbered(text, count):
    return "".join(text.replace("#", str(n)) for n in range(count))


ODD = {
    "unclosed font": numbered("<p><font color=#>word#</p>", 1200),
    "unclosed b in items": "<ul>" + numbered("<li><B id=#>word#", 1200),
    "formatting first": "<p>" + numbered("<i a=#>", 600) + numbered("<p>word#", 1200),
    "formatting between rows": "<table>" + numbered("<u a=#>word# <tr>", 1200),
    "a heavy link": "<p><a " + numbered("a# ", 200) + ">" + numbered("<p>word#", 2000),
    "deep": numbered("<div>word#", 21_000),
    "deep and closed": "<x-y>" * 11_000 + "word0" + "</x-y>" * 11_000,
    "deep with stray end tags": numbered("<section>word#</span>", 11_000),
    "deep by adoption": numbered("<b><div></b>word#", 7000),
    "deep without lists": numbered("<li><dd>word#", 11_000),
    "nested tables": numbered("<table><tr><td>word#", 7000),
    "attributes": "<div " + numbered("a#='' ", 10_000) + ">word0",
    "attributes of many bodies": numbered("<body a# b#>", 3000) + "word0",
}


def shape(tree):
    """Its depth, and the most attributes of an element."""
    depths, attributes = {tree.root.parent.mem_id: 0}, 0
    for node in tree.root.traverse():
        depths[node.mem_id] = depths[node.parent.mem_id] + 1
        attributes = max(attributes, len(node.attributes))
    return max(depths.values()), attributes


@pytest.mark.parametrize("name", ODD)
def test_an_odd_page_gets_a_tree_in_proportion_with_all_its_text_and_links(name):
    html = ODD[name] + END
    tree = markup.parse(html)
    assert len(tree.html) < 20 * len(html) and max(shape(tree)) < 600
    assert visible_text(html).count("word") == html.count("word")
    assert read_document(html.encode(), "text/html").references == ["/end"]


def test_every_reader_of_content_has_the_bounded_tree():
    html = "<div>" * 1000 + "<script>x</script><aside>kept"  # an aside that is parsed as one would be left out
    assert landmarks.main_text(html) == "kept"
    assert read(Source("", html.encode(), "text/html"), Wanted(markdown=True)).markdown == "kept"
    assert changes.gist(html.encode(), "text/html")[0].strip() == "kept"


def test_a_link_keeps_its_address_among_too_many_attributes():
    assert read_document(f"<a {numbered('a# ', 9000)} href=/a>".encode(), "text/html").references == ["/a"]


@pytest.mark.parametrize(
    "piece",
    [
        "<tr><td><p>a<td><span>b",
        "<li><span>a<ul><li>b<li>c</ul>",
        "<dt>a<dd><p>b<br><img src=c>",
        "<h2>a</h3><p>b<div>c</div>",
        "<svg><path d=''/><g><use/></g></svg>",
        "<script>if (a<b) '<div>'</script><!-- <div> --><p title='><div>'>",
        "<a name=a><b>x</b>",
        "<select><optgroup><option>a<option>b<optgroup></select>",
    ],
)
def test_a_long_sloppy_page_is_left_as_it_is(piece):
    html = (("<table>" if piece.startswith("<tr") else "") + piece * 300).encode()
    assert shape(LexborHTMLParser(html))[0] < 20
    assert markup.flatten(html) == html


def test_a_real_page_is_left_as_it_is(manual):
    html = (manual / "functions-json.html").read_bytes()
    assert markup.flatten(html) == html


def response(html):
    return Response(Request("http://a.test/"), 200, {"content-type": "text/html"}, html.encode())


@pytest.mark.parametrize("name", ["unclosed b in items", "deep", "nested tables", "attributes"])
def test_a_spider_sees_all_of_an_odd_page(name):
    page = response(ODD[name] + END)
    assert "".join(page.css("::text").getall()).count("word") == ODD[name].count("word")
    assert [request.url for request in page.follow_all(css="a")] == ["http://a.test/end"]
    assert len(page.xpath("//div/@*")) < 600


def test_a_spider_keeps_the_tree_of_a_page_that_its_parser_can_read():
    assert len(response("<font>" * 1000 + "é").css("font")) == 1000


def test_names_without_end_are_left_out():
    html = numbered("<x# a#=1 id=i>word</x#></y#>", 11_000).encode().ljust(10**6 + 1)
    flat = markup.flatten(html + END.encode())
    assert flat.count(b"<x") + flat.count(b"</y") < 10_000 and flat.count(b"word") == 11_000
    flat = markup.flatten(numbered("<i a#=1 id=i></i>", 11_000).encode().ljust(10**6 + 1))
    assert flat.count(b"=1") < 10_100 and flat.count(b"id=i") == 11_000


def test_a_base_that_would_make_every_link_huge_is_ignored():
    html = f"<base href=/{'x' * 30_000}/>" + numbered("<a href=#>link</a>", 1000)
    assert read_document(html.encode(), "text/html").base is None
    assert read_document(html[:31_000].encode(), "text/html").base


def test_real_pages_pass_the_cheap_check(manual):
    assert [file.name for file in manual.glob("functions-*.html") if markup._may_be_costly(file.read_bytes())] == []


def test_unclosed_formatting_of_every_name_fails_the_cheap_check():
    names = ["b", "BIG", "code", "Em", "font", "i", "nobr", "s", "small", "strike", "strong", "tt", "u"]
    assert [name for name in names if not markup._may_be_costly(numbered(f"<p><{name}\na=#>x", 1000).encode())] == []
