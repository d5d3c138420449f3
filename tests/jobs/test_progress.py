"""A job from its start to its expiry."""

import threading
from concurrent.futures import ThreadPoolExecutor

from pgcrawl.server.jobs.job_limits import MOST_ACTIVE_JOBS, MOST_REPLY_BYTES
from tests.jobs.api import name_of, paths
from tests.support.sites import page, site, tree
from tests.support.waiting import until
from tests.support.web import Reply


def test_paging_gives_each_page_once_though_an_early_one_comes_last(servers, serve):
    api, other = servers
    slow = Reply("<p>slow", until=threading.Event())
    web = serve(site({"/": page("/slow", *(f"/{n}" for n in range(1, 8))), "/slow": slow}, lambda _: page()))
    job = api.start(url=web.url(), sitemap="skip")
    until(lambda: api.get(job)["completed"] == 8)
    first = api.get(f"{job}?limit=5")
    second = other.get(first["next"].removeprefix(api.url))
    assert (first["status"], first["total"], len(second["data"]), "next" in second) == ("scraping", 9, 3, False)
    slow.until.set()
    whole = api.finish(job)
    assert whole["data"][:8] == first["data"] + second["data"]
    assert (len(set(paths(whole))), paths(api.get(f"{job}?skip=8"))) == (9, ["/slow"])


def test_a_reply_is_bounded_in_bytes(api, serve):
    web = serve(lambda _: Reply("word " * 300_000, headers={"Content-Type": "text/plain"}))
    job = api.start("/v1/batch/scrape", urls=[web.url(f"/{n}") for n in range(5)])
    assert len(api.finish(job)["data"]) == 5
    assert MOST_REPLY_BYTES / 2 < len(api.call("GET", job).content) < MOST_REPLY_BYTES


def test_a_repeated_request_gets_the_same_job_from_any_server(servers, serve):
    body = {"url": serve(tree(1)).url()}
    with ThreadPoolExecutor(6) as threads:
        answers = list(threads.map(lambda api: api.call("POST", "/v2/crawl", body, key="once").json(), servers * 3))
    assert len({answer["id"] for answer in answers}) == 1
    assert servers[0].call("POST", "/v2/crawl", body | {"limit": 2}, key="once").status_code == 409
    servers[0].finish(answers[0]["url"])


def test_jobs_beyond_the_limit_are_refused_until_one_is_cancelled(api, running_cluster, serve):
    web = serve(tree(1))
    running_cluster.sql("INSERT INTO domains (name, paused) VALUES (%s, true)", web.hosts[0])
    body = {"url": web.url(), "scrapeOptions": {"headers": {"Cookie": "hidden"}, "onlyMainContent": False}}
    jobs = [api.start(**body) for _ in range(MOST_ACTIVE_JOBS)]
    try:
        refused = api.call("POST", "/v2/crawl", body)
        assert (refused.status_code, "Retry-After" in refused.headers) == (429, True)
        active = api.get("/v2/crawl/active")["crawls"]
        assert [one["id"] for one in active] == list(map(name_of, jobs))
        assert active[0]["options"] == {"scrapeOptions": {"onlyMainContent": False}}
        assert api.call("DELETE", jobs[0]).json()["status"] == api.get(jobs[0])["status"] == "cancelled"
        jobs.append(api.start(**body))
    finally:
        for job in jobs:
            api.call("DELETE", job)
    assert api.get("/v2/crawl/active")["crawls"] == web.requests == []


def test_the_replies_are_described(api):
    described = api.get("/openapi.json")
    reply = described["paths"]["/v1/batch/scrape/{id}"]["get"]["responses"]["200"]["content"]["application/json"]
    fields = described["components"]["schemas"][reply["schema"]["$ref"].rpartition("/")[2]]["properties"]
    assert {"status", "creditsUsed", "expiresAt", "next", "data"} <= set(fields)
