import threading

import psutil
import pytest
import requests

from tests.support.processes import free_port
from tests.support.sites import in_turn, page, site
from tests.support.waiting import until
from tests.support.web import Reply


@pytest.mark.parametrize("broker", ["cluster", "rabbitmq"], ids=["redis", "rabbitmq"])
def test_flower_shows_turns_by_domain_and_its_controls_work(cluster, serve, request, broker):
    request.getfixturevalue(broker)
    port, browser = free_port(), requests.Session()
    browser.auth, browser.trust_env = ("operator", "secret"), False

    def api(method, path, **fields):
        response = browser.request(method, f"http://127.0.0.1:{port}/api/{path}", params=fields, timeout=30)
        response.raise_for_status()
        return response.json()

    def autoscale(**bounds):
        """Flower gives the worker a second to answer, and then says "Unknown reason"."""
        try:
            return api("POST", f"worker/pool/autoscale/{name}", **bounds)["message"]
        except requests.HTTPError as refusal:
            return refusal.response.text

    cluster.environment["PGCRAWL_LEASE_SECONDS"] = "30"
    cluster.start(workers=0).start_worker("--autoscale=20,4", "--task-events")
    flower = cluster.celery("flower", f"--port={port}", "--basic-auth=operator:secret")
    [listener] = until(lambda: [c for c in psutil.Process(flower.pid).net_connections() if c.status == "LISTEN"])
    assert listener.laddr.ip == "127.0.0.1"
    # Flower asks several questions of a worker, and one that is starting answers only the later ones.
    [(name, worker)] = until(lambda: [w for w in api("GET", "workers", refresh=1).items() if "stats" in w[1]])
    assert (worker["stats"]["autoscaler"]["max"], worker["stats"]["pool"]["threads"]) == (20, 0)
    until(lambda: api("GET", "workers", status=1).get(name))

    until(lambda: "must be between 0 and the maximum" in autoscale(min=30, max=3))
    bounds = api("GET", "workers", refresh=1)[name]["stats"]["autoscaler"]
    assert (bounds["max"], bounds["min"]) == (20, 4)
    until(lambda: autoscale(min=1, max=3).startswith("Autoscaling"))
    until(lambda: cluster.sql("SELECT slots <= 3, max_slots FROM engine.workers") == [(True, 3)])

    web = serve(site({"/": in_turn(Reply(until=threading.Event()), page())}))
    crawl = cluster.crawl(web.url(), timeout=600)
    [(task_id, task)] = until(lambda: web.pages and api("GET", "tasks", state="STARTED")).items()
    assert (task["name"], task["args"]) == ("tasks.crawl_domain", web.hosts[0])
    api("POST", f"task/revoke/{task_id}", terminate="true")
    assert crawl.finish().rows()[web.url()].attempts == 0
    assert web.paths == ["/", "/"]
