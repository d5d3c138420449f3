import re
from unittest import mock

import pytest
import webencodings
from hypothesis import example, given, settings
from hypothesis import strategies as st

from tasks.extract import decoding
from tasks.extract.document import read_document

RUSSIAN, JAPANESE = "Съешь же ещё этих мягких французских булок", "日本語のページのタイトルです"
CHARSETS = sorted(set(webencodings.LABELS.values()))
SEEDED = settings(max_examples=500, derandomize=True, deadline=None, database=None)


@pytest.mark.parametrize(
    ("head", "title", "codec", "content_type"),
    [
        ("\ufeff", "é", "utf-16-le", "text/html; charset=latin1"),
        ('<meta charset="utf-8">', "ж", "koi8-r", 'text/html; Charset="KOI8-R"'),
        ("", "ж", "koi8-r", "text/html; charset=koi8-r, text/html"),
        ("", "ж", "koi8-r", "text/plain; charset=utf-8, text/html; charset=koi8-r"),
        ("<!-- <meta charset=big5> --><meta charset=shift_jis>", "①日本", "cp932", "text/html"),
        ("<meta content='text/html; charset=koi8-r' http-equiv=Content-Type>", "ж", "koi8-r", "text/html; charset=no"),
        ("<meta name=about content='charset=koi8-r'>", "é", "utf-8", "text/html"),
        (f"<!--{' ' * 5000}--><meta charset=iso-8859-2>", "ł", "iso8859-2", None),
        ("<script>'<meta charset=iso-8859-2>'</script>", "ł", "iso8859-2", None),
        ("<meta charset=utf-16>", "é", "utf-8", None),
        ("<?xml version='1.0' encoding='iso-8859-7'?>", "λ", "iso8859-7", "application/xhtml+xml"),
        ("", "𠀀", "gb18030", "text/html; charset=gbk"),
        ("", "€", "cp1252", "text/html; charset=iso-8859-1"),
        ("", "a\x81b", "latin-1", "text/html; charset=ascii"),
        ("", RUSSIAN, "cp1251", None),
        ("", JAPANESE, "euc-jp", None),
        ("", JAPANESE, "iso2022_jp", None),
        ("", "Café crème à Zürich", "cp1252", None),
    ],
)
def test_the_charset_comes_from_bom_header_meta_or_a_guess(head, title, codec, content_type):
    assert read_document(f"{head}<title>{title}</title>".encode(codec), content_type).title == title


def test_a_body_is_sniffed_only_when_it_has_no_type():
    assert decoding.is_html(decoding.content_type("unknown/unknown").essence, b" <!DOCTYPE html>")
    assert decoding.is_html(None, "<table>".encode("utf-16"))
    assert not decoding.is_html(None, b"%PDF")
    assert not decoding.is_html("text/plain", b"<html>")


@SEEDED
@given(st.binary(), st.sampled_from(CHARSETS), st.text(max_size=30))
def test_any_bytes_under_any_label_give_text_that_can_be_stored(body, charset, header):
    for content_type in (f"text/html; charset={charset}", header):
        found = decoding.sniff_charset(body, content_type)
        assert found in CHARSETS
        assert "\0" not in (read_document(b"<title>" + body, content_type).title or "")
        decoding.decode(body, found).encode()


@SEEDED
@given(st.text(), st.sampled_from(["utf-8", "utf-16-le", "utf-16-be"]), st.sampled_from(CHARSETS))
def test_a_bom_beats_every_label(text, codec, charset):
    body = f"\ufeff<meta charset={charset}>{text}".encode(codec)
    assert decoding.decode(body, decoding.sniff_charset(body, f"text/html; charset={charset}")).endswith(f">{text}")


@SEEDED
@given(st.text(st.characters(codec="utf-8", exclude_characters="<\x1b")))
def test_utf8_that_nobody_declared_is_read_as_utf8(text):
    body = f"<p>{text}".encode()
    assert decoding.decode(body, decoding.sniff_charset(body, None)) == f"<p>{text}"


@pytest.mark.parametrize(
    ("body", "charset", "text"),
    [
        (b"\xad\xa1" + "テスト".encode("euc-jp"), "euc-jp", "①テスト"),
        (b"\xf5\xa1" + "テスト".encode("euc-jp"), "euc-jp", "\ufffdテスト"),
        (b"\xa3\xe1" + "中文".encode("big5"), "big5", "€中文"),
        (b"\x80" + "中文".encode("gbk"), "gbk", "€中文"),
    ],
)
def test_a_character_that_python_lacks_leaves_the_rest_whole(body, charset, text):
    assert decoding.decode(body, charset) == text


HEAD_PIECES = [
    *('<meta charset="koi8-r">', '<META CHARSET="utf-16" />', "<meta charset=big5>", '<meta charset="none">'),
    *('<meta http-equiv="Content-Type" content="text/html; charset=euc-kr" />', '<meta name="a" content="b">'),
    *("<!--", "-->", "<title>", "</title>", '<link href="', '">', "<html lang='", "'>", "<template>", "<", "text"),
    *('<?xml version="1.0"?>', '<!DOCTYPE html PUBLIC "a">', "<head>", "<frameset>"),
]


@settings(SEEDED, max_examples=2000)
@example('<title><meta charset="koi8-r"><frameset>')
@given(st.lists(st.sampled_from(HEAD_PIECES), max_size=6).map("".join))
@pytest.mark.slow
def test_the_short_cut_to_a_meta_charset_agrees_with_the_parser(head):
    with mock.patch.object(decoding, "_PLAIN_DECLARATION", re.compile(b"(?!)")):
        parsed = decoding.sniff_charset(head.encode(), None)
    assert decoding.sniff_charset(head.encode(), None) == parsed
