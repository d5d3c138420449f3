"""Each site is walked breadth first, with the state saved and restored as turns do it."""

import calendar
import itertools
import random
import re
from collections import deque
from datetime import date, datetime, timedelta
from urllib.parse import parse_qsl

import pytest

from tasks.extract.document import read_document
from tasks.page.links import resolve_links
from tasks.policy.traps import Traps, family_of, repetition
from tasks.policy.urls import normalise, resolver_for

MOST = 4000


def walk(site, start):
    home = normalise(f"http://a.test{start}")
    traps, queue, known, fetched = Traps(), deque([(home, None)]), {home}, []
    while queue and len(fetched) < MOST:
        url, parent = queue.popleft()
        family = parent and family_of(url, parent)
        if repetition(url) or (family and traps.refusal(family)):
            continue
        fetched.append(url.target)
        text, references = site(url)
        document = read_document(f"<title>{url.target}</title>{text}".encode(), "text/html; charset=utf-8", True)
        links = resolve_links(resolver_for(url, routes=True), references)
        if family:
            traps.observe(url, family, document.texts, document.images, links)
        queue.extend((link, url.href) for link in links if link not in known)
        known.update(links)
        if len(fetched) % 50 == 0 and (saved := traps.to_save()):
            traps = Traps(saved)
    return fetched


def numbers(url):
    return [int(number) for number in re.findall(r"\d+", url.target)]


def month_calendar(url):
    year, month, *day = numbers(url)
    months = [divmod(year * 12 + month - 1 + step, 12) for step in (-1, 1)]
    links = [f"/events/{y}/{m + 1}" for y, m in months] + [f"/events/{year}/{month}/{d}" for d in range(1, 29)]
    clock = f"<p>Made in 0.{year}{month} s"
    return f"<h1>{day} {calendar.month_name[month]} {year}</h1><p>No events{clock}", links


def day_in_query(url):
    day = date(*numbers(url))
    return f"<h1>{day:%A, %d.%m.%Y}</h1>", [f"?date={day + timedelta(step)}" for step in (-7, -1, 1, 7)]


def test_endless_hash_routes_are_a_trap():
    def day_in_route(url):
        day = date.fromisoformat(url.route.removeprefix("#/day/") or "2024-05-01")
        return f"<h1>{day:%d.%m.%Y}</h1>", [f"#/day/{day + timedelta(step)}" for step in (-1, 1)]

    assert 100 < len(walk(day_in_route, "/")) < 200


def facets(url):
    chosen = parse_qsl(url.target.partition("?")[2])
    shown = [n for n in range(30) if all((n + len(name)) % 3 != int(value) for name, value in chosen)]
    options = [f"{name}={value}" for name in ("colour", "size", "brand", "fit", "style", "sale") for value in range(3)]
    return "".join(f"<p>Product {n}" for n in shown), [f"{url.target}&{option}" for option in options]


def empty_pages(url):
    [number] = numbers(url)
    return f"<p>Page {number}<p>Nothing here<a>{number + 1}</a><a>{number + 2}</a>", [f"?page={number + 1}"]


def unix_time(url):
    [seconds] = numbers(url)
    return f"<h1>{date(1970, 1, 1) + timedelta(seconds=seconds):%d %B %Y}</h1>", [f"?t={seconds + 86400}"]


def named_months(url):
    day = datetime.strptime(url.path, "/archive/%Y/%b/%d/") + timedelta(1)
    stamp = f"Made {datetime(2030, 1, 1) + timedelta(seconds=day.toordinal() * 1.001):%Y-%m-%dT%H:%M:%S.%f}"
    return f"<p>No entries<p>{stamp}", [f"/archive/{day:%Y/%b/%d}/".lower()]


SESSIONS = itertools.count()
ENDLESS = {
    "growing path": (lambda _: ("Shop", ["shop/p/"]), "/", 8),
    "branching path": (lambda _: ("Shop", [f"{name}/" for name in ("aa", "bb", "cc", "dd", "ee")]), "/", 1000),
    "calendar": (month_calendar, "/events/2030/1", 600),
    "day in a query": (day_in_query, "/?date=2030-01-01", 300),
    "unix time": (unix_time, "/?t=1700000000", 500),
    "named months": (named_months, "/archive/2030/jan/01/", 300),
    "facets": (facets, "/shop?all=9", 3000),
    "empty pages": (empty_pages, "/list?page=1", 120),
    "session ids": (lambda url: (url.path.upper(), [f"/{p}?s={next(SESSIONS)}" for p in "ab"]), "/a", 300),
    "nested login": (
        lambda url: ("Log in", ["/login?to=" + url.target.replace("%", "%25").replace("/", "%2F")]),
        "/",
        8,
    ),
}


@pytest.mark.parametrize("name", ENDLESS)
def test_an_endless_site_ends(name):
    site, start, at_most = ENDLESS[name]
    assert len(walk(site, start)) <= at_most


def rates(url):
    day = date(*numbers(url))
    earlier = [f"/rates/{day - timedelta(1)}"] if day > date(2025, 1, 1) else []
    return f"<h1>{day}</h1><td>1.{day.toordinal() % 9973:04}", earlier


def catalogue(url):
    [number] = numbers(url)
    if url.path == "/item":
        return f"<h1>Item {number}</h1>", ["/list?page=1", f"/item?id={number}"]
    items = range(3 * number, 3 * number + 3)
    onward = [f"?page={number + 1}"] if number < 500 else []
    return "".join(f"<a>Item {n}</a>" for n in items), [f"/item?id={n}" for n in items] + onward


def gallery(url):
    [number] = numbers(url)
    return f"<img src=/photo{number}.jpg><p>Photo", [f"?page={number + 1}"] if number < 500 else []


def folders(url):
    depth = url.path.count("/")
    return f"<p>Entry {hash(url.path)}", [f"{n}x/" for n in range(4)] if depth < 6 else []


def lottery(url):
    day = date(*numbers(url))
    drawn = random.Random(day.toordinal()).sample(range(1, 50), 6)
    return "".join(f"<li>{n}" for n in drawn), [f"/draws/{day - timedelta(1)}"] if day > date(2025, 1, 1) else []


def downloads(url):
    [number] = numbers(url)
    if url.path == "/file":
        return "", []
    return "<a>Download</a>", [f"/file?id={number}"] + ([f"?page={number + 1}"] if number < 300 else [])


def lazy_photos(url):
    [number] = numbers(url)
    return f"<img src=blank.gif data-src=/{number}.jpg>", [f"?id={number + 1}"] if number < 300 else []


HONEST = {
    "lottery": (lottery, "/draws/2025-12-31", 365),
    "downloads": (downloads, "/list?page=1", 600),
    "lazy photos": (lazy_photos, "/photo?id=1", 300),
    "daily figures": (rates, "/rates/2026-12-31", 730),
    "catalogue": (catalogue, "/list?page=1", 2000),
    "gallery": (gallery, "/?page=1", 500),
    "deep folders": (folders, "/", 1365),
    "pages made by scripts": (
        lambda url: ("", [f"/p?id={n}" for n in range(999)] if url.target == "/" else ["/"]),
        "/",
        1000,
    ),
}


@pytest.mark.parametrize("name", HONEST)
def test_a_large_honest_site_is_not_cut_short(name):
    site, start, pages = HONEST[name]
    assert len(walk(site, start)) == pages
