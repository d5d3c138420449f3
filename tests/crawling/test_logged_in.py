"""A crawl with credentials does no harm, and notices when they stop working."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.cluster import Crawl
from tests.support.dokuwiki import running_dokuwiki
from tests.support.sites import NOT_FOUND, page, redirect, site
from tests.support.web import Reply

FAST = ("--allow-network", "127.0.0.0/8", "--rate-limit", 0)
COOKIE = ["Cookie: id=1"]
FORM = "<form><input name=user><input type=password name=secret></form>"
LOGIN_PAGE = Reply(f"<title>Log in</title>{FORM}")
REFUSALS = {
    "redirect": lambda request: redirect(f"/login?next={request.path}"),
    "redirect to any name": lambda request: redirect(f"/gate?to={request.path}"),
    "refresh": lambda _: Reply('<meta http-equiv=refresh content="0; url=/login">'),
    "401": lambda _: Reply("no", 401),
    "403": lambda _: Reply("<h1>Permission denied</h1>", 403),
    "form": lambda _: LOGIN_PAGE,
    "notice": lambda _: Reply("<h1>Permission denied</h1>"),
    "script": lambda _: Reply('<script>location.href = "/login"</script>'),
}


def outcomes(crawl, web):
    return {url.removeprefix(web.url("")): outcome for url, outcome in crawl.outcomes().items()}


def test_a_wiki_is_mirrored_without_harm_and_across_the_end_of_its_session(fleet):
    pages = {"start": "====== Handbook ======\n[[team:plans]] [[logout]] [[howto:delete|Delete]]"}
    pages |= {name: f"====== On {name} ======\nOnly for staff." for name in ("team:plans", "logout", "howto:delete")}
    with running_dokuwiki(pages, is_private=True) as wiki:
        command = ("crawl", wiki.url(), "--name", "wiki", "--cookies", "jar.txt", "--max-depth", 1, *FAST)
        crawl = Crawl(fleet, "wiki")

        def texts():
            records = crawl.records("pages", "url,markdown")
            return {record["url"]: record["markdown"] or "" for record in records}

        wiki.log_in(fleet.folder / "jar.txt")
        fleet.pgcrawl(*command)
        assert not [one for one in wiki.requests if "do=logout" in one or "do=edit" in one] and not wiki.locks
        assert all("Only for staff" in texts()[wiki.url(name)] for name in pages if name != "start")
        logout = next(url for url in crawl.rows() if "do=logout" in url)
        assert "its query has 'do=logout'" in fleet.pgcrawl("why", logout).stdout

        before = texts()
        wiki.end_sessions()
        assert "the session has ended" in fleet.pgcrawl(*command, status=1).stderr
        assert (texts(), crawl.changes()) == (before, {})

        wiki.write("logout", "Rewritten.")
        wiki.log_in(fleet.folder / "jar.txt")
        assert "Resuming wiki, run 2" in fleet.pgcrawl(*command).stderr
        assert "Rewritten" in texts()[wiki.url("logout")] and not wiki.locks


def test_no_way_to_an_unsafe_url_is_taken_until_the_user_says_so(fleet, serve):
    other = serve(lambda _: page())
    home = f"""<a href=/first></a><a href=/second></a><a href=/k/1>Delete</a><a href=/k/1>More</a><a href=/hop></a>
        <a href=/k/2 onclick="return confirm('Sure?')">Go</a><a href=/k/3 data-method=delete>Go</a>
        <a href=/k/4 data-method=delete>Delete</a><a href=/k/5 data-method=delete>Delete</a><a href=/k/5>Show</a>
        <a href=#>Delete</a><img src=/signout><img src=/edit.png><a href=/blog/how-to-delete-a-file>Delete a file</a>
        <a href=/to-k1></a><a href={other.url("/unsubscribe/1")}></a>"""
    replies = {
        "/": Reply(home),
        "/first": page("/k/1", "/k/4", "/k/6"),
        "/second": Reply("<a href=/k/6 title=Remove></a>"),
        "/hop": redirect("/logout"),
        "/to-k1": redirect("/k/1"),
        "/robots.txt": NOT_FOUND,
        "/sitemap.xml": lambda _: Reply(f"<urlset><url><loc>{web.url('/a?do=edit')}</loc></url></urlset>"),
    }
    web = serve(site(replies, lambda _: page()))
    command = ("crawl", web.url(), web.url("/7/edit"), "--name", "wary", "--auth", "a:b", "--concurrency", 1, *FAST)
    fleet.pgcrawl(*command, "--assets", "--sitemaps", "--check-links")
    unsafe = {"/k/1", "/k/2", "/k/3", "/k/6", "/signout", "/logout", "/a?do=edit"}
    skipped = {url for url, outcome in outcomes(Crawl(fleet, "wary"), web).items() if outcome == "unsafe"}
    assert skipped == unsafe | {other.url("/unsubscribe/1")} and not other.paths
    assert {"/7/edit", "/k/4", "/k/5", "/edit.png", "/blog/how-to-delete-a-file"} <= set(web.paths)
    assert "a link to it says 'Remove'" in fleet.pgcrawl("why", web.url("/k/6")).stdout
    Crawl(fleet, "wary").run_again()
    assert unsafe.isdisjoint(web.paths)
    fleet.pgcrawl(*command, "--assets", "--sitemaps", "--follow-unsafe")
    assert unsafe <= set(web.paths)


def test_a_sites_own_cookie_is_no_login_but_one_given_later_is(fleet, serve):
    web = serve(site({"/": Reply("<a href=/logout>Log out</a>", headers={"Set-Cookie": "a=1"})}))
    crawl = fleet.crawl(web.url()).finish().run_again()
    (fleet.folder / "jar.txt").write_text(f"{web.hosts[0]}\tFALSE\t/\tFALSE\t0\tid\t1\n")
    fleet.pgcrawl("crawl", "--name", crawl.name, "--cookies", "jar.txt")
    crawl.run_again()  # the cookies are kept, and so is the caution
    assert (web.paths.count("/"), web.paths.count("/logout")) == (4, 2)


def test_a_nofollow_link_is_left_only_on_request_and_only_if_no_other_leads_there(fleet, serve):
    home = "".join(f'<a href={path} rel="noopener NoFollow"></a>' for path in ("/a", "/b", "/c"))
    web = serve(site({"/": Reply(home + "<a href=/b#top></a>"), "/b": page("/c")}, lambda _: page()))
    fleet.pgcrawl("crawl", web.url(), "--name", "obeys", "--obey-nofollow", *FAST)
    assert sorted(web.paths) == ["/", "/b", "/c"]
    assert "rel=nofollow" in fleet.pgcrawl("why", web.url("/a")).stdout
    fleet.pgcrawl("crawl", web.url(), "--name", "obeys", *FAST)
    assert "/a" in web.paths


class Members:
    """A public home page and twelve for members. It takes `id=1` for so many pages, and `id=2` for good."""

    paths = tuple(f"/members/{n}" for n in range(12))

    def __init__(self, refusal, lasts):
        self._refusal, self._served, self._lasts = refusal, itertools.count(), lasts

    def __call__(self, request):
        if request.path.startswith(("/login", "/gate")):
            return LOGIN_PAGE
        if request.path not in self.paths:
            return page(*self.paths, title="Home") if request.path == "/" else NOT_FOUND
        cookie = request.headers.get("cookie")
        is_known = cookie == "id=2" or (cookie == "id=1" and next(self._served) < self._lasts)
        return page(title=request.path) if is_known else self._refusal(request)


def test_the_end_of_a_session_is_told_and_loses_nothing(fleet, serve):
    def play(kind, web):
        crawl = Crawl(fleet, kind)

        def run(cookie, status):
            command = ("crawl", web.url(), "--name", kind, "--header", f"Cookie: id={cookie}", *FAST)
            return fleet.pgcrawl(*command, status=status).stderr

        def titles():
            return {row.title for row in crawl.rows("pages").values()} - {None, "Home"}

        assert "the session has ended" in run(1, status=1), kind
        assert titles() < set(Members.paths) and len(titles()) == 4, kind
        assert f"Resuming {kind}, run 1" in run(2, status=0), kind
        assert titles() == set(Members.paths) and web.paths.count("/") == 1, kind
        assert "the session has ended" in run(1, status=1), kind
        assert titles() == set(Members.paths) and not crawl.changes(), kind

    webs = [serve(Members(refusal, lasts=4)) for refusal in REFUSALS.values()]
    with ThreadPoolExecutor(len(webs)) as pool:
        list(pool.map(play, REFUSALS, webs))


@pytest.mark.parametrize("refusal", [NOT_FOUND, redirect("/")])
def test_pages_that_vanish_with_the_session_are_not_removed_but_others_are(fleet, serve, refusal):
    members, gone = Members(lambda _: refusal, lasts=16), {}
    web = serve(site(gone, members))
    crawl = fleet.crawl(web.url(), headers=COOKIE, concurrency=1).finish().run_again()
    assert "session_ended" in crawl.outcomes().values() and not crawl.changes()

    gone["/members/7"] = refusal
    fleet.pgcrawl("crawl", web.url(), "--name", crawl.name, "--header", "Cookie: id=2", *FAST)
    assert crawl.changes() == {web.url("/members/7"): "removed"}


def test_closed_pages_and_a_login_box_are_no_end_of_the_session(fleet, serve):
    def members(refusal):
        def answer(request):
            if request.path.startswith(("/login", "/gate")):
                return LOGIN_PAGE
            if "cookie" not in request.headers or request.path.startswith("/admin"):
                return refusal(request)
            links = "".join(f"<a href=/{folder}/{n}></a>" for n in range(5) for folder in ("admin", "open"))
            return Reply(f"<title>Tea</title><h1>Tea</h1>{links}<a href=/login>Log in</a><h2>Log in</h2>{FORM}")

        return site({"/robots.txt": NOT_FOUND}, answer)

    webs = [serve(members(refusal)) for refusal in REFUSALS.values()]
    for web, crawl in [(web, fleet.crawl(web.url(), web.url("/admin"), headers=COOKIE)) for web in webs]:
        found = outcomes(crawl.finish(), web)
        assert set(found.values()) <= {"done", "login_required"}, found
        assert [found[f"/open/{n}"] for n in range(5)] == ["done"] * 5


@pytest.mark.parametrize("elsewhere", [False, True])
def test_credentials_that_never_worked_store_no_login_page(fleet, serve, elsewhere):
    def answer(request):
        if request.path == "/gate":
            return LOGIN_PAGE
        return (
            page(title="In") if "id=2" in request.headers.get("cookie", "") else redirect(web.url("/gate", elsewhere))
        )

    web, name = serve(site({"/robots.txt": NOT_FOUND}, answer), 2), f"stale{elsewhere}"
    for cookie, status in ((1, 1), (2, 0)):
        (fleet.folder / "jar.txt").write_text(f"{web.hosts[0]}\tFALSE\t/\tFALSE\t0\tid\t{cookie}\n")
        fleet.pgcrawl("crawl", web.url(), "--name", name, "--cookies", "jar.txt", *FAST, status=status)
    assert [row.title for row in Crawl(fleet, name).rows("pages").values()] == ["In"]


def test_a_session_that_ends_on_pages_which_stay_open_is_noticed(fleet, serve):
    def answer(request):
        account = "<a href=/logout>Log out</a>" if len(web.pages) < 4 else "<a href=/login>Log in</a>"
        return Reply(account + "".join(f"<a href=/{n}></a>" for n in range(9)))

    web = serve(answer)
    crawl = fleet.crawl(web.url(), headers=COOKIE, concurrency=1).finish()
    assert crawl.count("done") == 3 and "offers a login" in crawl.rows()[web.url("/8")].detail
