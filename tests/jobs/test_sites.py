"""Which hosts and paths a job takes for its own site. Names need no lookup at this level."""

import contextlib

import pytest

from models.database import Database
from models.queries.admin import crawls
from models.records import Root
from pgcrawl.server.jobs import lifetime
from pgcrawl.server.jobs.job_requests import CrawlRequest
from pgcrawl.server.policy import Policy
from tasks.policy.scope import Scope, root_of
from tasks.policy.urls import split
from tests.support.postgres import sql


@pytest.mark.parametrize(
    ("start", "asked", "link", "reason"),
    [
        ("/docs/intro.html", {}, "a.test/docs/more", None),
        ("/docs/v1.2", {}, "a.test/docs/v1.2/more", None),
        ("/docs/v1.2", {}, "a.test/docs/v1.1/more", "out_of_scope"),
        ("/", {}, "blog.a.test/post", "out_of_scope"),
        ("/docs", {"allowSubdomains": True}, "blog.a.test/post", None),
        ("/docs", {"allowSubdomains": True}, "a.test/post", "out_of_scope"),
        ("/docs", {"allowExternalLinks": True}, "a.test/post", "out_of_scope"),
        ("/", {"allowExternalLinks": True, "includePaths": ["docs"]}, "b.test/post", None),
        ("/", {"allowExternalLinks": True, "excludePaths": ["post"]}, "b.test/post", "excluded"),
        ("/docs/", {"maxDepth": 1}, "a.test/docs/a/index.html", None),
        ("/docs/", {"maxDepth": 1}, "a.test/docs/a/b", "max_depth"),
        ("/", {"regexOnFullURL": True}, "a.test/view?file=a.png", None),
        ("/", {"regexOnFullURL": True}, "a.test/a.PNG?v=2", "excluded"),
    ],
)
def test_a_link_is_judged_as_in_firecrawl(start, asked, link, reason):
    start, link = split(f"https://a.test{start}"), split(f"https://{link}")
    options = Policy({}).options(**CrawlRequest.model_validate({"url": start.href} | asked).crawl_options(start))
    scope = Scope(link.domain, [root_of(start, options.scope, trusted=True)])
    assert scope.refusal(link, 1, 0, options) == reason


def test_a_host_with_and_without_www_is_one_site_but_only_the_seed_gets_secrets(database):
    policy = Policy({"render": "never"})
    for host, twin in [("a.test", "www.a.test"), ("www.b.test", "b.test")]:
        wanted = CrawlRequest.model_validate({"url": f"https://{host}/docs/"})
        with contextlib.closing(Database(database)) as own, own.transaction() as connection:
            name = lifetime.start(connection, wanted, lifetime.read_seeds([wanted.url], policy), policy, None)
            options = crawls.stored_options(connection, name)
        rows = sql(database, f"SELECT {', '.join(Root._fields)} FROM engine.roots WHERE crawl = %s", name)
        assert {row.domain: row.trusted for row in rows} == {host: True, twin: False}
        scope = Scope(twin, [Root(*row) for row in rows])
        reasons = [scope.refusal(split(f"https://{twin}{path}"), 1, 0, options) for path in ("/docs/a", "/blog")]
        assert reasons == [None, "out_of_scope"]
