"""Lists with filters and sort orders come to an end, with all their items."""

from tests.support.cluster import Crawl
from tests.support.datasette import running_datasette
from tests.support.dokuwiki import running_dokuwiki
from tests.support.faceted_shop import FacetedShop

FAST = ("--allow-network", "127.0.0.0/8", "--rate-limit", 0, "--address-rate-limit", 0)
MOST = 1000


def fetched(fleet, url, name):
    fleet.pgcrawl("crawl", url, "--name", name, "--max-pages", MOST, *FAST)
    urls = {url for url, outcome in Crawl(fleet, name).outcomes().items() if outcome == "done"}
    assert len(urls) < MOST
    return urls


def test_a_shop_ends_and_each_skip_is_explained(fleet, serve):
    web = serve(FacetedShop(hidden=15))
    assert {web.url(f"/item/{n}") for n in range(75)} <= fetched(fleet, web.url(), "shop")
    skipped = next(row for row in Crawl(fleet, "shop").rows().values() if "combines" in (row.detail or ""))
    why = fleet.pgcrawl("why", skipped.url).stdout
    assert "led to no new URL" in why and "--allow-traps" in why
    assert fleet.crawl(web.url(), allow_traps=True, max_pages=600).finish().count("done") == 600


def test_datasette_ends_with_every_row(fleet):
    with running_datasette(60) as home:
        assert {f"{home}shop/products/{n}" for n in range(60)} <= fetched(fleet, home, "rows")


def test_dokuwiki_ends_with_every_page(fleet):
    names = [f"part{n % 3}:page{n}" for n in range(15)]
    pages = {
        name: f"====== On {name} ======\n[[:{later}]]" for name, later in zip(names, [*names[1:], "start"], strict=True)
    }
    with running_dokuwiki(pages | {"start": f"[[{names[0]}]]"}) as wiki:
        assert set(map(wiki.url, names)) <= fetched(fleet, wiki.url(), "wiki")
