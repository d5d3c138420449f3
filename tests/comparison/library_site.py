"""The site that the spiders in `project/` crawl."""

import collections
import gzip
import json
from urllib.parse import parse_qs

from tests.support.sites import NOT_FOUND, redirect, robots
from tests.support.web import Reply

_ECHOED = (
    "user-agent",
    "accept-language",
    "referer",
    "cookie",
    "authorization",
    "content-type",
    "x-token",
    "x-signature",
)
_NAMESPACES = 'xmlns="http://www.sitemaps.org/schemas/sitemap/0.9" xmlns:xhtml="http://www.w3.org/1999/xhtml"'


def typed(body, kind, **headers):
    return Reply(body, headers={"Content-Type": kind} | headers)


def _shelf(number):
    books = "".join(f'<li><a class=book href="../book/{3 * number + n}">Book {n}</a>' for n in range(3))
    others = '<a href="/book/0?again">Again</a><a href="/private">Private</a><a href="/status/404">Lost</a>'
    # The next shelf is for crawlers that ignore rel. Nothing listens on the other site.
    onward = f'<a class=next rel=nofollow href="/shelf/{number + 1}">next</a>' if number < 2 else ""
    return Reply(f'<ul id={number}>{books}{others}</ul>{onward}<a class=away href="http://127.0.0.1:1/">away</a>')


def _book(number):
    return Reply(f"<h1 id=n{number}> book é{number} </h1><b class=price>€{number}.50</b><footer><i>a</i><i>b</i>")


def _login(request):
    if request.method == "GET":
        form = "<form method=post><input type=hidden name=token value=t><input name=user></form>"
        return Reply(form, headers={"Set-Cookie": "a=1; Expires=Fri, 01 Jan 2100 00:00:00 GMT", "set-cookie": "b=2"})
    fields = parse_qs(request.body.decode())
    if fields["token"] != ["t"] or request.headers.get("cookie") != "a=1; b=2":
        return Reply(status=403)
    return Reply(
        status=303, headers={"Location": f"/echo?{fields['user'][0]}", "Set-Cookie": f"user={fields['user'][0]}"}
    )


def _sitemap(home):
    entries = (
        f'<url><loc>{home}/book/1</loc><xhtml:link rel="alternate" hreflang="de" href="{home}/book/11"/></url>'
        f"<url><loc>{home}/book/2</loc><lastmod>2001</lastmod></url><url><loc>{home}/author</loc></url>"
    )
    return typed(gzip.compress(f"<urlset {_NAMESPACES}>{entries}</urlset>".encode()), "application/gzip")


def library():
    visits = collections.Counter()

    def answer(request):
        home, path = f"http://{request.headers['host']}", request.path.partition("?")[0]
        visits[request.host, path] += 1
        match path.split("/")[1:]:
            case ["robots.txt"]:
                return robots(f"User-agent: librarybot\nDisallow: /private\n\nSitemap: {home}/index.xml")
            case ["shelf", number]:
                return _shelf(int(number))
            case ["book", number]:
                return _book(number)
            case ["deep", number]:
                return Reply(f'<a class=next href="{int(number) + 1}">deeper</a>')
            case ["hop", number]:
                return redirect(f"/hop/{int(number) - 1}" if int(number) else "/book/0")
            case ["status", number]:
                return Reply("<h1>status</h1>", int(number))
            case ["echo"]:
                seen = {"method": request.method, "path": request.path, "body": request.body.decode()}
                return typed(
                    json.dumps(seen | {name: request.headers.get(name) for name in _ECHOED}), "application/json"
                )
            case ["login"]:
                return _login(request)
            case ["index.xml"]:
                index = f"<sitemapindex {_NAMESPACES}><sitemap><loc>{home}/books.xml.gz</loc></sitemap></sitemapindex>"
                return typed(index, "application/xml")
            case ["books.xml.gz"]:
                return _sitemap(home)
            case ["flaky"]:
                return Reply("at last", 200 if visits[request.host, path] > 1 else 503)
            case ["guarded"]:
                return Reply("<h1>inside</h1>", 200 if "x-token" in request.headers else 401)
        return _FIXED.get(path, NOT_FOUND)

    return answer


_FIXED = {
    "/author": Reply("<h1>Ann</h1>"),
    "/drawn": Reply("<body><script>setTimeout(() => document.body.innerHTML = '<h1>late</h1>', 700)</script>"),
    "/private": Reply("<h1>private</h1>"),
    "/latin": typed("<p>Grüße</p>".encode("latin-1"), "text/html; charset=iso-8859-1"),
    "/zipped": typed(gzip.compress(b"<p>zipped</p>"), "text/html", **{"Content-Encoding": "gzip"}),
    "/refresh": Reply('<meta http-equiv="refresh" content="1; url=/book/2">'),
    "/large": Reply("x" * 6000),
    "/slow": Reply("late", delay=3),
    "/hangup": Reply(wire=[b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nhalf"]),
    "/feed.xml": typed("<rss><item><title>é1</title></item><item><title>2</title></item></rss>", "text/xml"),
    "/feed.csv": typed('id;name\n1;"a;b"\n2;é\n', "text/csv; charset=utf-8"),
}
