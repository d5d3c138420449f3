"""Today's prices from a shop behind a login. Run it daily, and each run adds to their history.

python examples/prices.py https://shop.example/ USER    (it asks for the password, or reads SHOP_PASSWORD)
"""

import getpass
import os
import sys
from collections.abc import Iterator
from typing import Any

import pgcrawl


class Prices(pgcrawl.Spider):
    shop: str
    user: str
    password: str

    def login(self) -> Iterator[pgcrawl.Request]:
        yield pgcrawl.Request(f"{self.shop}login", self.sign_in)

    def sign_in(self, response: pgcrawl.Response) -> Iterator[pgcrawl.Request]:
        token = response.css("input[name=token]::attr(value)").get()
        yield response.follow("/login", data={"user": self.user, "password": self.password, "token": token})

    def start_requests(self) -> Iterator[pgcrawl.Request]:
        yield pgcrawl.Request(f"{self.shop}api/products", json={"page": 1})

    def parse(self, response: pgcrawl.Response) -> Iterator[dict[str, Any] | pgcrawl.Request]:
        listing = response.json()
        for product in listing["products"]:
            yield {"sku": product["sku"], "name": product["name"], "price": product["price"]}
        if listing["next"]:
            yield pgcrawl.Request(response.url, json={"page": listing["next"]})


if __name__ == "__main__":
    shop, user = sys.argv[1:]
    login = {"shop": shop, "user": user, "password": os.environ.get("SHOP_PASSWORD") or getpass.getpass()}
    with pgcrawl.crawl(Prices, name="prices", arguments=login) as crawl:
        print(crawl.export("prices.csv", fresh=True), "prices")
        crawl.export("price-history.csv", rows="history")
        sys.exit(f"See `pgcrawl status {crawl.name}`" if crawl.stats()["urls"]["failed"] else 0)
