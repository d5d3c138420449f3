import pytest

from tasks.extract import decoding
from tasks.extract.document import read_document, visible_text
from tasks.extract.isolated import read_document_isolated
from tasks.policy.urls import normalise
from tasks.turn.links import resolve_links


@pytest.mark.parametrize(
    ("body", "content_type", "title"),
    [
        ("\ufeff<title>é</title>".encode("utf-16-le"), "text/html; charset=latin1", "é"),
        ('<meta charset="utf-8"><title>ж</title>'.encode("koi8-r"), "text/html; charset=KOI8-R", "ж"),
        ("<!-- <meta charset=big5> --><meta charset=shift_jis><title>日本</title>".encode("sjis"), "text/html", "日本"),
        ("<title>𠀀</title>".encode("gb18030"), "text/html; charset=gbk", "𠀀"),
        ("<title>€</title>".encode("cp1252"), "text/html; charset=unknown", "€"),
        ("<?xml version='1.0'?><title> a\n é </title>".encode(), None, "a é"),
    ],
)
def test_the_charset_comes_from_bom_header_meta_or_a_guess(body, content_type, title):
    assert read_document(body, decoding.sniff_charset(body, content_type)).title == title


PAGE = b"""<base href="/base/"><a href="a?x=1&amp;y=2"><a href="a?x=1&y=2#z"><area href=b><iframe src="c"></iframe>
           <img src="no"><!-- <a href="no"> --><script>"<a href='no'>"</script><a href="http://[">"""


def test_links_are_resolved_against_the_base_once_each_and_in_order():
    links = resolve_links(normalise("http://a.test/page"), read_document(PAGE, "utf-8"))
    assert [link.target for link in links] == ["/base/a?x=1&y=2", "/base/b", "/base/c"]


def test_a_subprocess_reads_the_same():
    assert read_document_isolated(PAGE, "utf-8", 60) == read_document(PAGE, "utf-8")


def test_a_body_is_sniffed_only_when_it_has_no_type():
    assert decoding.is_html(None, b" <!DOCTYPE html>")
    assert not decoding.is_html(None, b"%PDF")
    assert not decoding.is_html("text/plain", b"<html>")


def test_visible_text_leaves_scripts_out():
    assert visible_text("<p>one<script>x</script><p>two") == "one two"
