"""Which hosts and paths a job takes for its own site. Names need no lookup at this level."""

import pytest

from pgcrawl.server.jobs.job_requests import CrawlRequest
from pgcrawl.server.policy import Policy
from tasks.policy.scope import Scope, root_of
from tasks.policy.urls import split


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
