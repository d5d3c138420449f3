"""Sites are crawled in memory, in several orders, with the state saved and restored as turns do it."""

import heapq
import json
import random
import zlib
from urllib.parse import parse_qsl, urlencode

import pytest

from tasks.policy.list_views import place_of
from tasks.policy.traps import Family, Traps, family_of, repetition
from tasks.policy.urls import normalise, resolver_for
from tasks.system.compression import compress
from tests.support.faceted_shop import FacetedShop

MOST = 2500
ORDERS = ["frontier", "shuffled", "newest first"]


class Crawl:
    """`site` gives a target's pieces of text and its links."""

    def __init__(self, site, order="frontier", at_once=1, seed=0):
        self.site, self.order, self.at_once, self.chance = site, order, at_once, random.Random(seed)
        self.rows, self.stored = {}, set()

    def run(self, *starts, crash_at=None):
        self.traps, self.queue, self.fetched, self.skipped, in_flight = Traps(), [], [], {}, []
        for row in self.rows.values():
            heapq.heappush(self.queue, row)
        for start in starts or ["/"]:
            self._add(normalise(f"http://a.test{start}"), None, 0, 0)
        while (self.queue or in_flight) and len(self.fetched) < MOST:
            while self.queue and len(in_flight) < self.at_once:
                in_flight += self._admit(*heapq.heappop(self.queue)[1:])
            if in_flight:
                self._fetch(*in_flight.pop(self.chance.randrange(len(in_flight))))
                if len(self.fetched) == crash_at:
                    self.traps = Traps()
                elif len(self.fetched) % 199 == 0:
                    self.traps = Traps(self.traps.to_save())
        return self

    def _add(self, url, parent, depth, priority):
        if url not in self.rows:
            turn = len(self.rows)
            keys = dict(zip(ORDERS, [(-priority, depth, turn), (self.chance.random(),), (-turn,)], strict=True))
            self.rows[url] = row = (keys[self.order], url, parent, depth)
            heapq.heappush(self.queue, row)

    def _admit(self, url, parent, depth):
        family, place = (family_of(url, parent), place_of(url, parent, depth, 0)) if depth else (None, None)
        if detail := repetition(url) or (url not in self.stored and family and self.traps.refusal(family, place)):
            self.skipped[url.target] = detail
            return []
        return [(url, depth, family, place)]

    def _fetch(self, url, depth, family, place):
        self.fetched.append(url.target)
        self.stored.add(url)
        texts, references = self.site(url.target)
        links = resolver_for(url).resolve_all(dict.fromkeys(references))
        if family:
            self.traps.observe(url, family, texts, [], links, place)
        priorities = self.traps.facets.observe(place, texts, links) if place else {}
        for link in links:
            self._add(link, url.href, depth + 1, priorities.get(link.href, 0))


SHOPS = {
    "plain": FacetedShop(),
    "sorted parameters": FacetedShop(is_sorted=True),
    "no way back": FacetedShop(can_undo=False),
    "repeated parameters": FacetedShop(several="repeated"),
    "values with commas": FacetedShop(several="commas"),
    "indexed parameters": FacetedShop(several="indexed"),
    "defaults spelled out": FacetedShop(defaults=True, hidden=25),
    "filters keep the page": FacetedShop(keeps_page=True, hidden=25),
    "unknown pager": FacetedShop(pager="blatt", hidden=25),
    "hidden products": FacetedShop(hidden=25),
    "no pager": FacetedShop(most_shown=10),
    "one page": FacetedShop(per_page=60),
    "items by id": FacetedShop(item="/item?id={}"),
    "one script": FacetedShop(home="/index.php?page=shop", item="/index.php?page=item&id={}", pager="p", hidden=5),
    "items on the list's path": FacetedShop(item="/shop?id={}", hidden=5),
    "carried filters": FacetedShop(carries="plainly", hidden=5),
    "carried and shown": FacetedShop(carries="plainly", echoes=True, item="/item?id={}", hidden=5),
    "carried on the list's path": FacetedShop(carries="plainly", item="/shop?id={}", hidden=5),
    "a way back from the login": FacetedShop(way_back="quoted"),
    "a way back in Base64": FacetedShop(way_back="base64"),
    "quoted filters": FacetedShop(carries="quoted", hidden=5),
}


def products(shop, crawl):
    return {shop.product_at(target) for target in crawl.fetched} - {None}


@pytest.mark.parametrize("name", [pytest.param(name, marks=[pytest.mark.slow] * (name != "plain")) for name in SHOPS])
def test_a_shop_ends_with_every_product(name):
    shop = SHOPS[name]
    crawl = Crawl(shop.page, at_once=8).run()
    assert len(products(shop, crawl)) == len(shop.stock)
    assert len(crawl.fetched) < 900


@pytest.mark.slow
@pytest.mark.parametrize("order", ORDERS[1:])
def test_it_ends_in_any_order_and_after_a_crash(order):
    shop = SHOPS["hidden products"]
    crawl = Crawl(shop.page, order, at_once=8).run(crash_at=70)
    assert len(products(shop, crawl)) == len(shop.stock)
    assert len(crawl.fetched) < 1500


def test_a_second_run_fetches_the_same_pages_and_finds_new_products():
    crawl = Crawl(FacetedShop().page).run()
    first, grown = set(crawl.fetched), FacetedShop(products=90)
    crawl.site = grown.page
    crawl.run()
    assert first <= set(crawl.fetched) and len(crawl.fetched) < 2.5 * len(first)
    assert len(products(grown, crawl)) == 90


def query(target):
    return dict(parse_qsl(target.partition("?")[2]))


def chain(target):
    """Each article links only to its neighbours, and to other forms of itself."""
    own = query(target) or {"id": "1"}
    others = [{"id": max(int(own["id"]) + step, 1) % 150 or 1} for step in (-1, 1)]
    others += [{"lang": "de"}, {"lang": "fr"}, {"print": "1"}, {"theme": "dark"}]
    return [f"Article {own['id']}"], ["/a?" + urlencode(sorted((own | other).items())) for other in others]


def forum(target):
    own = query(target)
    if "t" in own:
        return [f"Topic {own}"], [f"/view?f={own['f']}&t={own['t']}&start={start}" for start in (0, 20)] + ["/"]
    if "f" in own:
        start = int(own.get("start", 0))
        topics = [f"/view?f={own['f']}&t={n}" for n in range(start, start + 10)]
        views = [{"sk": "a"}, {"sk": "t"}, {"sd": "d"}, {"st": "7"}, {"start": min(start + 10, 30)}]
        return [f"Forum {own}"], topics + ["/view?" + urlencode(own | view) for view in views]
    return ["Index"], [f"/view?f={n}" for n in range(8)]


def scripture(target):
    """Three menus choose the text together, so each combination is a page of its own."""
    own = query(target) or {"book": "0", "chapter": "0", "version": "0"}
    chance = random.Random(str(sorted(own.items())))
    text = " ".join("".join(chance.choices("abcdefghij", k=6)) for _ in range(40))
    return [text], ["/read?" + urlencode(own | {name: 2 * n}) for name in own for n in range(7)]


@pytest.mark.parametrize(
    ("site", "names", "pages"),
    [(chain, ["id"], 149), (forum, ["f", "t"], 320), (scripture, ["book", "chapter", "version"], 343)],
)
def test_pages_that_are_named_by_their_query_are_all_fetched(site, names, pages):
    found = map(query, Crawl(site, at_once=8).run().fetched)
    assert len({tuple(own[name] for name in names) for own in found if all(name in own for name in names)}) == pages


def test_the_state_that_release_0_2_saved_is_read():
    family = Family("queries", "/shop?*")
    saved = compress(bytes(2**15) + json.dumps({f"{zlib.crc32(b'/shop?*'):x}": [100, 0]}).encode())
    assert "had nothing new" in Traps(saved).refusal(family)
