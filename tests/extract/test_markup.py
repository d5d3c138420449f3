"""Small pages whose trees would take minutes or gigabytes, and sloppy ones that must stay as they are."""

import pytest
from selectolax.lexbor import LexborHTMLParser

from tasks.extract import content, markup
from tasks.extract.document import read_document, visible_text

END = "<p>The end <a href=/end>link</a>"


def numbered(text, count):
    return "".join(text.replace("#", str(n)) for n in range(count))


ODD = {
    "unclosed font": numbered("<p><font color=#>word#</p>", 1200),
    "unclosed b in items": "<ul>" + numbered("<li><B id=#>word#", 1200),
    "formatting first": "<p>" + numbered("<i a=#>", 600) + numbered("<p>word#", 1200),
    "formatting between rows": "<table>" + numbered("<u a=#>word# <tr>", 1200),
    "a heavy link": "<p><a " + numbered("a# ", 200) + ">" + numbered("<p>word#", 2000),
    "deep": numbered("<div>word#", 11_000),
    "deep and closed": "<x-y>" * 6000 + "word0" + "</x-y>" * 6000,
    "deep with stray end tags": numbered("<section>word#</span>", 6000),
    "deep by adoption": numbered("<b><div></b>word#", 4000),
    "deep without lists": numbered("<li><dd>word#", 6000),
    "nested tables": numbered("<table><tr><td>word#", 4000),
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
    html = "<div>" * 11_000 + "<script>x</script><aside>kept"  # an aside that is parsed as one would be left out
    assert content.read_content(html).text == content.markdown(html, "http://a.test/") == "kept"
    assert content.markdown_and_html(html, "http://a.test/", content.Choice())[0] == "kept"
    assert content.gist(html.encode(), "text/html")[0].strip() == "kept"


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
