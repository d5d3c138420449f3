from datetime import datetime

import pytest

from models.errors import UsageError
from pgcrawl.cookiefile import read_cookies
from tasks.fetch.cookies import MAX_COOKIES, Jar, parse_date
from tasks.policy.urls import normalise

SHOP = normalise("https://shop.example.co.uk/cart/view")


@pytest.mark.parametrize(
    ("line", "url", "sent"),
    [
        ("a=1", "http://shop.example.co.uk/cart", "a=1"),
        ("a=1", "https://shop.example.co.uk/cartoon", ""),
        ("a=1", "https://www.shop.example.co.uk/cart/", ""),
        ("a=1; Domain=.Example.co.uk; Path=/", "https://www.example.co.uk/", "a=1"),
        ("a=1; Domain=example.co.uk; Path=/", "https://notexample.co.uk/", ""),
        ("a=1; Domain=co.uk; Path=/", "https://other.co.uk/", ""),
        ("a=1; Domain=other.co.uk; Path=/", "https://other.co.uk/", ""),
        ("a=1; Secure", "http://shop.example.co.uk/cart", ""),
        ("__Host-a=1; Secure", SHOP.href, ""),
        ('a = "x, y" ; Expires=Wed, 09 Jun 2100 10:18:14 GMT', SHOP.href, 'a="x, y"'),
        ("a=1; Max-Age=60; Expires=Thu, 01 Jan 1970 00:00:00 GMT", SHOP.href, "a=1"),
        ("a=1\na=; Expires=Thu, 01-Jan-1970 00:00:01 GMT", SHOP.href, ""),
        ("a=1\na=; Expires=Mon, 01 Jan 1900 00:00:00 GMT", SHOP.href, ""),
        ("a=1; Expires=never", SHOP.href, "a=1"),
        ("a=1; Expires=Thu Jan  1 00:00:01 1970; Expires=never", SHOP.href, ""),
        ("a=1; Max-Age=0; Max-Age=soon", SHOP.href, ""),
        ("a=1; Path=/\nb=2\nnameless", SHOP.href, "b=2; nameless; a=1"),
        ("a=" + "x" * 5000, SHOP.href, ""),
    ],
)
def test_a_cookie_goes_where_a_browser_would_send_it(line, url, sent):
    jar = Jar()
    jar.receive(SHOP, line)
    assert jar.header(normalise(url)) == sent


@pytest.mark.parametrize(
    ("text", "moment"),
    [
        ("Sun, 06 Nov 1994 08:49:37 GMT", "1994-11-06 08:49:37"),
        ("Sunday, 06-Nov-94 08:49:37 GMT", "1994-11-06 08:49:37"),
        ("Sun Nov  6 08:49:37 1994", "1994-11-06 08:49:37"),
        ("Thu Apr 18 2069 22:50:12 GMT+0200 (CEST)", "2069-04-18 22:50:12"),
        ("1:2:3pm 2017 APRIL 15th", "2017-04-15 01:02:03"),
        ('"15/Apr/69 21:01:22 EST"', "2069-04-15 21:01:22"),
        ("15 Apr 70 21:01:22", "1970-04-15 21:01:22"),
        ("1 Jan 1601 0:0:0", "1601-01-01 00:00:00"),
        ("31 Dec 1600 23:59:59", None),
        ("Thu, 01 Jan 1970", None),
        ("01 Jan 1970 00:00", None),
        ("2001-01-01 00:00:00", None),
        ("30 Feb 2020 00:00:00", None),
        ("01 Jan 2020 24:00:00", None),
        ("01 Jan 2020 00:00:60", None),
        ("01 Jan 12020 00:00:00", None),
    ],
)
def test_dates_are_read_as_rfc_6265_says(text, moment):
    assert parse_date(text) == (moment and datetime.fromisoformat(moment + "Z").timestamp())


def test_the_oldest_cookies_make_way():
    jar = Jar()
    jar.receive(SHOP, "\n".join(f"c{n}=1" for n in range(MAX_COOKIES + 2)))
    assert jar.header(SHOP).split("; ") == [f"c{n}=1" for n in range(2, MAX_COOKIES + 2)]


def test_a_parent_domains_cookies_follow_the_store_unless_they_are_newer_here():
    ours, theirs = Jar(), Jar()
    ours.receive(SHOP, "own=1\ngone=1; Domain=example.co.uk")
    ours.take_unsaved()
    ours.receive(SHOP, "a=newer; Domain=example.co.uk")
    theirs.receive(SHOP, "a=older; Domain=example.co.uk\nb=2; Domain=example.co.uk")
    ours.load(theirs.take_unsaved())
    assert sorted(ours.header(SHOP).split("; ")) == ["a=newer", "b=2", "own=1"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_cookies_txt_as_browsers_export_it(tmp_path, encoding):
    lines = [
        "# Netscape HTTP Cookie File",
        "",
        "#HttpOnly_.example.co.uk\tTRUE\t/\tTRUE\t4102444800000\tsession\ts e",
        "shop.example.co.uk\tFALSE\t/\tFALSE\t0\tempty",
        "shop.example.co.uk FALSE / FALSE 4102444800.5 spaces 1",
        "shop.example.co.uk\tFALSE\t/\tFALSE\t1\texpired\t1",
        "example.co.uk\tFALSE\t/\tFALSE\t\tparent_only\t1",
    ]
    (tmp_path / "cookies.txt").write_text("\r\n".join(lines), encoding, newline="")
    jar = Jar()
    jar.load(read_cookies(str(tmp_path / "cookies.txt")))
    assert jar.header(SHOP) == "session=s e; empty=; spaces=1"


@pytest.mark.parametrize(
    ("text", "words"), [('[{"value": "secret"}]', "is JSON"), ("a=secret", "line 1"), ("#", "no cookie")]
)
def test_another_format_is_named_and_not_quoted(tmp_path, text, words):
    (tmp_path / "cookies.txt").write_text(text)
    with pytest.raises(UsageError, match=words) as caught:
        read_cookies(str(tmp_path / "cookies.txt"))
    assert "secret" not in str(caught.value)
