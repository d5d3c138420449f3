import hashlib
import hmac
import select
import socket
import threading

from pgcrawl.server.jobs.job_limits import WEBHOOK_WAITS
from tests.jobs.api import OK, SECRET, events, name_of
from tests.support.sites import in_turn, most_at_once, page, redirect, site, tree
from tests.support.waiting import until
from tests.support.web import Reply


def has_ended(receiver):
    return any(not event["type"].endswith(("started", "page")) for event in events(receiver))


def test_events_are_signed_and_retried_and_the_last_comes_last(api, serve):
    busy, picture = Reply(status=503), Reply(b"\0", headers={"Content-Type": "image/png"})
    web, receiver = serve(site({"/3": picture}, tree(4))), serve(in_turn(busy, OK, busy, OK))
    webhook = {"url": receiver.url("/in"), "headers": {"X-Own": "1"}, "metadata": {"for": "me\0"}}
    job = api.start(url=web.url(), webhook=webhook)
    until(lambda: has_ended(receiver))
    sent = events(receiver)
    assert [event["type"] for event in sent] == ["crawl.started"] * 2 + ["crawl.page"] * 5 + ["crawl.completed"]
    assert len({request.body for request in receiver.pages}) == len({event["webhookId"] for event in sent}) == 6
    assert {(event["id"], event["metadata"]["for"]) for event in sent} == {(name_of(job), "me\0")}
    taken = [event for event in sent[3:] if event["data"]]
    assert sorted((event["data"][0] for event in taken if event["success"]), key=str) == sorted(
        api.finish(job)["data"], key=str
    )
    [failure] = [event for event in taken if not event["success"]]
    assert ("not_text" in failure["error"], failure["data"][0]["metadata"]["sourceURL"]) == (True, web.url("/3"))
    for request in receiver.pages:
        signature = hmac.new(SECRET.encode(), request.body, hashlib.sha256).hexdigest()
        assert (request.headers["x-firecrawl-signature"], request.headers["x-own"]) == (f"sha256={signature}", "1")


def test_a_slow_receiver_holds_up_no_other(api, serve):
    web, held = serve(tree(1)), Reply(until=threading.Event())
    slow, quick = serve(lambda _: held), serve(lambda _: OK)
    for _ in range(4):
        api.start("/v2/batch/scrape", urls=[web.url()], webhook=slow.url())
    until(lambda: slow.pages and most_at_once(slow.pages) >= 4)
    api.start("/v1/batch/scrape", urls=[web.url()], webhook={"url": quick.url(), "events": ["completed"]})
    until(lambda: has_ended(quick))
    assert [event["type"] for event in events(quick)] == ["batch_scrape.completed"]
    assert {event["type"] for event in events(slow)} == {"batch_scrape.started"}
    held.until.set()


def test_a_redirect_meets_the_guard_and_gets_no_secret_header(api, serve):
    web, moved = serve(tree(1)), serve(lambda _: OK)
    with socket.create_server(("127.0.0.1", 0)) as private:
        inward = redirect(f"http://127.0.0.1:{private.getsockname()[1]}/", 307)
        receiver = serve(site({"/in": inward, "/on": redirect(moved.url(), 301)}))
        hook = {"events": ["started"], "headers": {"X-Own": "1"}}
        jobs = [api.start(url=web.url(), webhook=hook | {"url": receiver.url(path)}) for path in ("/in", "/on")]
        until(lambda: "did not take: 1" in api.get(jobs[0]).get("warning", ""))
        assert select.select([private], [], [], 0)[0] == []
    [request] = until(lambda: moved.pages)
    assert (request.method, "x-own" in request.headers, events(moved)[0]["id"]) == ("POST", False, name_of(jobs[1]))
    list(map(api.finish, jobs))


def test_an_event_is_given_up_at_last_and_a_cancel_is_announced(api, running_cluster, serve):
    held = Reply(until=threading.Event())
    web = serve(site({"/": page("/held", "/never"), "/held": held}, lambda _: page()))
    receiver = serve(lambda request: Reply(status=500) if b".started" in request.body else OK)
    webhook = {"url": receiver.url(), "events": ["started", "failed"]}
    job = api.start(url=web.url(), webhook=webhook, maxConcurrency=1)
    until(lambda: "/held" in web.paths)
    api.call("DELETE", job)
    held.until.set()
    hurry = "UPDATE engine.webhook_events SET due_at = now() WHERE crawl = %s AND due_at > now() + interval '25 s'"
    skip = "UPDATE engine.webhook_events SET attempts = %s WHERE crawl = %s AND type = 'started'"

    def is_over():
        running_cluster.sql(skip, len(WEBHOOK_WAITS), name_of(job))
        running_cluster.sql(hurry, name_of(job))
        return has_ended(receiver)

    until(is_over)
    last = events(receiver)[-1]
    assert (last["type"], last["success"], last["error"]) == ("crawl.failed", False, "the job was cancelled")
    assert "did not take: 1" in api.finish(job, "cancelled")["warning"]
