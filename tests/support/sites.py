"""Ready-made sites, and measures of the load that one saw."""

import bisect
import itertools
import json
import math
from collections.abc import Mapping, Sequence

from tests.support.web import Reply, Request, Site

NOT_FOUND = Reply("not found", 404)


def page(*links: str, title: str = "", delay: float = 0.0) -> Reply:
    return Reply(f"<title>{title}</title>" + "".join(f'<a href="{link}">link</a>' for link in links), delay=delay)


def scripted(code: str, body: str = "") -> Reply:
    """`show(text)` adds a paragraph, and `link(url)` a link."""
    helpers = """const add = (tag, values) => document.body.append(Object.assign(document.createElement(tag), values));
        const show = (textContent) => add("p", {textContent}), link = (href) => add("a", {href});"""
    return Reply(f"<!doctype html><body>{body}<script>{helpers}\n{code}</script>")


def script(code: str, **headers: str) -> Reply:
    return Reply(code, headers={"Content-Type": "text/javascript"} | headers)


def app(size: int, delay: float = 0.0) -> Site:
    """Like `tree`, but each page is an empty shell whose script asks /data for its text and links."""
    code = """fetch("/data" + location.pathname).then((answer) => answer.json()).then(({text, links}) => {
        document.body.innerHTML = `<p>${text}</p>` + links.map((to) => `<a href="/${to}"></a>`).join("");
    })"""

    def answer(request: Request) -> Reply:
        if request.path == "/app.js":
            return script(code)
        if request.path.startswith("/data/"):
            number = int(request.path.removeprefix("/data/") or 0)
            links = list(range(10 * number + 1, min(10 * number + 11, size)))
            return Reply(json.dumps({"text": f"Page {number}", "links": links}), delay=delay)
        return NOT_FOUND if page_number(request, size) is None else Reply('<body><script src="/app.js"></script>')

    return answer


def redirect(location: str, status: int = 302) -> Reply:
    return Reply(status=status, headers={"Location": location})


def robots(text: str) -> Reply:
    return Reply(text, headers={"Content-Type": "text/plain"})


def site(replies: Mapping[str, Reply | Site], otherwise: Site = lambda _: NOT_FOUND) -> Site:
    """The mapping is read at each request, so a test can change it."""

    def answer(request: Request) -> Reply:
        reply = replies.get(request.path, otherwise)
        return reply if isinstance(reply, Reply) else reply(request)

    return answer


def in_turn(*replies: Reply) -> Site:
    """Each reply once, and the last one from then on."""
    queue = itertools.chain(replies, itertools.repeat(replies[-1]))
    return lambda _: next(queue)


def page_number(request: Request, size: int) -> int | None:
    name = request.path[1:] or "0"
    return int(name) if name.isdigit() and int(name) < size else None


def tree(size: int, delay: float = 0.0) -> Site:
    """The pages /, /1, /2 and so on. Each links to the home page and to ten children."""

    def answer(request: Request) -> Reply:
        if (number := page_number(request, size)) is None:
            return NOT_FOUND
        children = range(10 * number + 1, min(10 * number + 11, size))
        return page("/", *(f"/{child}" for child in children), title=str(number), delay=delay)

    return answer


def thin_tree(size: int, delay: float = 0.0) -> Site:
    """Two children to a page, so half of all pages hold the only link to another."""

    def answer(request: Request) -> Reply:
        if (number := page_number(request, size)) is None:
            return NOT_FOUND
        children = range(2 * number + 1, min(2 * number + 3, size))
        return page(*(f"/{child}" for child in children), title=str(number), delay=delay)

    return answer


def most_within(requests: Sequence[Request], seconds: float) -> int:
    starts = sorted(request.start for request in requests)
    return max(bisect.bisect_left(starts, start + seconds) - n for n, start in enumerate(starts))


def most_at_once(requests: Sequence[Request]) -> int:
    changes = [(request.start, 1) for request in requests] + [(request.end or math.inf, -1) for request in requests]
    return max(itertools.accumulate(change for _, change in sorted(changes)))


def gaps(requests: Sequence[Request]) -> list[float]:
    return [later.start - earlier.start for earlier, later in itertools.pairwise(requests)]


def on_host(requests: Sequence[Request], host: str) -> list[Request]:
    return [request for request in requests if request.host == host]
