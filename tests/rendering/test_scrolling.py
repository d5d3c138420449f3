"""Virtual lists, and endless ones above a tall footer."""

import re

from tests.support.sites import scripted, site
from tests.support.web import Reply

ROWS = 40
# Two rows in three say the same, and have no link to tell them apart.
VIRTUAL = """const list = document.querySelector("#list"), panel = document.querySelector("#panel");
    const label = (n) => n %% 3 ? "same" : `<a href="/row${n}">row${n}</a>`;
    const row = (n) => `<p style="margin: 0; height: 100px">${label(n)}</p>`;
    const inView = () => {
        const top = panel ? panel.scrollTop : scrollY - list.parentNode.offsetTop;
        const first = Math.min(Math.max(0, Math.floor(top / 100)), 30);
        return Array.from({length: 10}, (_, n) => first + n);
    };
    const replace = (rows) => { list.style.top = rows[0] * 100 + "px"; list.innerHTML = rows.map(row).join(""); };
    let timer;
    const draw = %s;
    (panel ?? window).onscroll = () => draw(inView());
    draw(inView());"""
DRAWS = {
    "replaced": "replace",
    "recycled": """(rows) => rows.forEach((n) => {
        while (list.children.length < 10) list.insertAdjacentHTML("beforeend", row(0));
        const node = list.children[n % 10];
        Object.assign(node.style, {position: "absolute", width: "200px", transform: `translateY(${n * 100}px)`});
        node.innerHTML = label(n);
    })""",
    "paged": "() => replace([...Array(10).keys()].map((n) => n + Math.floor((scrollY + 400) / 1000) * 10))",
    "debounced": "(rows) => { clearTimeout(timer); timer = setTimeout(() => replace(rows), 80); }",
    "fetched": """(rows) => {
        for (const node of list.children) node.textContent = "loading";
        fetch("/rows").then(() => replace(rows));
    }""",
}
LIST = '<div style="height: 4000px; position: relative"><div id=list style="position: absolute"></div></div>'
FOOTER = '<footer style="height: 2500px">end</footer>'
ENDLESS = """const list = document.querySelector("main"), end = document.querySelector("#end");
    let batches = 0, isBusy, timer;
    const grow = () => list.insertAdjacentHTML("beforeend", `<p style="height: 1100px">batch${++batches}</p>`);
    const more = (load) => { if (!isBusy && batches < 3) isBusy = load().then(() => { grow(); isBusy = false; }); };
    const fetched = () => fetch("/rows"), late = () => new Promise((resolve) => setTimeout(resolve, 900));
    const isInView = () => end.getBoundingClientRect().top < innerHeight && end.getBoundingClientRect().top > 0;
    const observe = (load) => new IntersectionObserver((seen) => seen.at(-1).isIntersecting && more(load)).observe(end);
    grow();"""
WATCHES = {
    "observed": "observe(fetched)",
    "late": "observe(late)",
    "debounced": "onscroll = () => { clearTimeout(timer); timer = setTimeout(() => isInView() && more(fetched), 60); }",
}


def scrolled(fleet, serve, pages, scroll=10):
    web = serve(site({f"/{name}": page for name, page in pages.items()} | {"/rows": Reply(delay=0.05)}))
    crawl = fleet.crawl(*(web.url(f"/{name}") for name in pages), render="always", scroll=scroll, max_depth=0)
    records = crawl.finish().records("pages", "url,text,links")
    return {record["url"].rpartition("/")[2]: record for record in records}


def test_a_virtual_list_gives_each_row_once_and_in_order(fleet, serve):
    header = '<div style="position: sticky; top: 0">head</div>'
    pages = {name: scripted(VIRTUAL % draw, header + LIST) for name, draw in DRAWS.items()}
    panel = f'{header}<div id=panel style="height: 600px; overflow: auto">{LIST}</div>{FOOTER}'
    pages["panel"] = scripted(VIRTUAL % DRAWS["recycled"], panel)
    found = scrolled(fleet, serve, pages)
    rows = " ".join("same" if n % 3 else f"row{n}" for n in range(ROWS))
    assert {name: one["text"].removesuffix(" end") for name, one in found.items()} == dict.fromkeys(
        pages, f"head {rows}"
    )
    for record in found.values():
        assert [link.rpartition("/")[2] for link in record["links"]] == re.findall(r"row\d+", rows)


def test_a_feed_keeps_the_rows_that_it_drops_but_a_page_not_what_it_dismisses(fleet, serve):
    feed = """const list = document.querySelector("main"); let n = 0;
        const one = () => list.insertAdjacentHTML("beforeend", `<p style="height: 300px">${++n}</p>`);
        const more = () => [1, 2, 3, 4, 5].forEach(one);
        onscroll = () => {
            if (innerHeight + scrollY < document.body.scrollHeight - 100 || n >= 25) return;
            more();
            while (list.children.length > 10) list.firstChild.remove();
        };
        more();"""
    plain = """onscroll = () => { if (scrollY > 900) { banner?.remove(); clock.textContent = "late"; } };
        const banner = document.querySelector("aside"), clock = document.querySelector("b")"""
    body = '<aside>banner</aside><p><b>early</b><p style="height: 3000px">text'
    found = scrolled(fleet, serve, {"feed": scripted(feed, "<main></main>"), "plain": scripted(plain, body)})
    assert (found["feed"]["text"], found["plain"]["text"]) == (" ".join(map(str, range(1, 26))), "late text")


def test_an_endless_list_goes_on_above_a_tall_footer(fleet, serve):
    body = f"<main></main><div id=end></div>{FOOTER}"
    found = scrolled(fleet, serve, {name: scripted(ENDLESS + watch, body) for name, watch in WATCHES.items()})
    assert {name: one["text"] for name, one in found.items()} == dict.fromkeys(WATCHES, "batch1 batch2 batch3 end")
