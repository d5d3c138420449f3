"""A shop whose list has five filters and a sort order. Each of its pages has a text of its own."""

import base64
import random
import zlib
from dataclasses import dataclass
from functools import cached_property
from urllib.parse import parse_qsl, urlencode

from tests.support.sites import NOT_FOUND
from tests.support.web import Reply

FILTERS = {
    "colour": ["red", "green", "blue", "black"],
    "size": ["36", "38", "40", "42"],
    "brand": ["acme", "bolt", "crest", "dune", "echo"],
    "fabric": ["wool", "linen", "silk"],
    "rating": ["1", "2", "3"],
}
ORDERS = ["name", "price", "newest"]


@dataclass
class FacetedShop:
    products: int = 60
    per_page: int = 10
    hidden: int = 0  # further products, which only `fabric=silk` shows
    most_shown: int | None = None  # by one view, over all its pages
    home: str = "/shop"
    item: str = "/item/{}"
    pager: str = "page"
    several: str | None = None  # how a filter takes several values: "repeated", "commas" or "indexed"
    is_sorted: bool = False  # whether links have their parameters in one order
    can_undo: bool = True  # whether a chosen filter still has links
    keeps_page: bool = False  # whether a filter's link stays on the same page number
    defaults: bool = False  # whether links spell out every parameter
    carries: str | None = None  # how a product's link takes the filters along: "plainly" or "quoted"
    way_back: str | None = None  # how a link to log in names the view: "quoted" or "base64"
    echoes: bool = False  # whether a product's page shows them

    @cached_property
    def stock(self):
        chance = random.Random(1)
        stock = [{name: chance.choice(values) for name, values in FILTERS.items()} for _ in range(self.products)]
        return stock + [stock[n] | {"fabric": "silk"} for n in range(self.hidden)]

    @cached_property
    def _items(self):
        return {self.item.format(number): number for number in range(len(self.stock))}

    def product_at(self, target):
        parts = target.replace("?", "&").split("&")
        return self._items.get(parts[0] + (f"?{'&'.join(parts[1 : 2 + self.item.count('&')])}" * ("?" in self.item)))

    def __call__(self, request):
        if (page := self.page(request.path)) is None:
            return NOT_FOUND
        return Reply(
            "".join(f"<p>{text}</p>" for text in page[0]) + "".join(f'<a href="{to}">go</a>' for to in page[1])
        )

    def page(self, target):
        """Its pieces of text, and its links."""
        if target == "/":
            return ["Welcome"], [self.home]
        if target.startswith("/login"):
            return ["Log in"], ["/"]
        if (number := self.product_at(target)) is not None:
            return [f"Product {number}", target * self.echoes], ["/", self.home]
        if not target.startswith(self.home):
            return None
        pairs = parse_qsl(target.removeprefix(self.home)[1:])
        pairs = [(name.partition("[")[0], one) for name, value in pairs for one in value.split(",") if one != "all"]
        return self._list([pair for pair in pairs if pair[0] != self.pager], int(dict(pairs).get(self.pager, 1)))

    def _list(self, chosen, page):
        wanted = {name: [value for other, value in chosen if other == name] for name in FILTERS}
        stock = self.stock if "silk" in wanted["fabric"] else self.stock[: self.products]
        found = [n for n, one in enumerate(stock) if all(one[name] in to for name, to in wanted.items() if to)]
        if (order := dict(chosen).get("sort", "name")) != "name":
            found.sort(key=lambda n: (n >= self.products, zlib.crc32(f"{order}{n}".encode())))
        found = found[: self.most_shown]
        shown = found[(page - 1) * self.per_page : page * self.per_page]
        links = [self._link(view, page if self.keeps_page else 1) for view in self._views(chosen)]
        links += [self._link(chosen, to) for to in (page - 1, page + 1) if 0 <= (to - 1) * self.per_page < len(found)]
        own = self._link(chosen, page)
        carried = {"plainly": own.removeprefix(self.home)[1:], "quoted": urlencode({"back": own})}.get(self.carries)
        links += [_with_query(self.item.format(n), carried) for n in shown]
        if self.way_back:
            encoded = base64.urlsafe_b64encode(own.encode()).decode()
            links.append(f"/login/{encoded}/" if self.way_back == "base64" else f"/login?{urlencode({'next': own})}")
        heading = f"{len(found)} products for {' and '.join(value for _, value in chosen)}"
        return [heading, f"Request {zlib.crc32(own.encode()):x}", *(f"Product {n}" for n in shown)], ["/", *links]

    def _views(self, chosen):
        for name, values in (FILTERS | {"sort": ORDERS}).items():
            others = [pair for pair in chosen if pair[0] != name]
            if self.can_undo or name == "sort" or len(others) == len(chosen):
                kept = chosen if self.several and name != "sort" else others
                for pair in ((name, value) for value in values):
                    yield [one for one in chosen if one != pair] if pair in chosen else [*kept, pair]

    def _link(self, chosen, page):
        if self.defaults:
            chosen = list((dict.fromkeys(FILTERS, "all") | {"sort": "name"} | dict(chosen)).items())
        if self.several == "commas":
            chosen = [(name, ",".join(value for other, value in chosen if other == name)) for name in dict(chosen)]
        if self.several == "indexed":
            chosen = [(f"{name}[{n}]", value) for n, (name, value) in enumerate(chosen)]
        chosen = [*chosen, (self.pager, page)] if page > 1 or self.defaults else chosen
        return _with_query(self.home, urlencode(sorted(chosen) if self.is_sorted else chosen))


def _with_query(target, query):
    return f"{target}{'&' if '?' in target else '?'}{query}" if query else target
