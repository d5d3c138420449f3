import json
import math
import re
import shlex
import subprocess
from functools import partial

import pytest
import requests
import yaml

from tests.support.monitoring import DEPLOY, WITH_KEY, Monitoring, program, scrape
from tests.support.processes import CHECKOUT
from tests.support.sites import site, tree
from tests.support.waiting import until
from tests.support.web import Reply

RULES = {name: (DEPLOY / "prometheus" / f"{name}.yml").read_text() for name in ("alerts", "recording", "rules_test")}
ALERTS = [rule for group in yaml.safe_load(RULES["alerts"])["groups"] for rule in group["rules"]]


def run(name, *arguments, **options):
    done = subprocess.run([program(name), *arguments], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.slow
def test_the_rules_pass_their_tests_and_each_alert_has_one():
    run("promtool", "test", "rules", DEPLOY / "prometheus" / "rules_test.yml")
    cases = [case for test in yaml.safe_load(RULES["rules_test"])["tests"] for case in test.get("alert_rule_test", [])]
    assert {case["alertname"] for case in cases if case.get("exp_alerts")} == {rule["alert"] for rule in ALERTS}


@pytest.mark.slow
def test_pages_go_to_the_pager_and_the_rest_to_tickets():
    routes = ["config", "routes", "test", "--config.file", DEPLOY / "alertmanager" / "alertmanager.yml"]
    assert [run("amtool", *routes, f"severity={s}").strip() for s in ("page", "ticket")] == ["pager", "tickets"]


def test_a_site_that_breaks_pages_someone_and_every_panel_shows_it(fleet, serve):
    replies, pager = {}, serve(lambda _: Reply())
    web, other = serve(site(replies, tree(30))), serve(tree(1))
    monitoring = Monitoring(fleet, fleet.server, pager.url())
    until(lambda: monitoring.query("sum(pgcrawl_attempts_total)") == [0])

    crawl = fleet.crawl(web.url(), concurrency=32, recrawl_seconds=86400).finish()
    requests.get(f"{fleet.server.url}/api/search?words=link", headers=WITH_KEY).raise_for_status()
    requests.post(f"{fleet.server.url}/v2/scrape", json={"url": other.url()}, headers=WITH_KEY).raise_for_status()
    until(lambda: monitoring.query('pgcrawl:burn_rate:5m{objective="availability"}') == [0])
    assert not monitoring.query('ALERTS{alertname="PgcrawlErrorSpike"}')

    replies.update({f"/new{n}": Reply("broken", 500, delay=1) for n in range(40)})
    fleet.sql("INSERT INTO frontier (crawl, url) SELECT %s, unnest(%s::text[])", crawl.name, [*map(web.url, replies)])

    def paged():
        alerts = [a for call in pager.requests if call.path == "/pager" for a in json.loads(call.body)["alerts"]]
        return [alert for alert in alerts if alert["labels"]["alertname"] == "PgcrawlErrorSpike"]

    alert = until(paged)[0]
    assert alert["status"] == "firing"
    assert re.fullmatch(r"[\d.]+% of attempts fail", alert["annotations"]["summary"])
    until(lambda: monitoring.query('ALERTS{alertname="PgcrawlBudgetBurningFast", objective="availability"}'))

    panels = json.loads((DEPLOY / "grafana" / "dashboards" / "pgcrawl.json").read_text())["panels"]
    queries = [target["expr"] for panel in panels for target in panel.get("targets", [])]
    recorded = re.findall(r"record: (\S+)", RULES["recording"])
    assert queries
    until(lambda: len(monitoring.query("pgcrawl_objective_actual_ratio")) == 3)  # the server keeps them for a while

    def has_numbers(query):
        values = monitoring.query(query.replace("$__rate_interval", "5m"))
        return values and not any(map(math.isnan, values))

    # A scrape that takes over a second fails, and every series is then stale until the next.
    for query in [*queries, *recorded]:
        until(partial(has_numbers, query))
    # A rule on a name that nothing exports would be silent for good.
    for name in set(re.findall(r"pgcrawl[_:][\w:]+", RULES["alerts"])):
        until(partial(monitoring.query, name))
    run("promtool", "check", "metrics", input=scrape(fleet.server).text)


def test_every_alert_has_a_runbook_that_opens_with_something_that_runs(fleet, serve):
    fleet.crawl(serve(site({"/": Reply("busy", 503)})).url(), retries=0).finish()
    fleet.crawl(serve(tree(3)).url()).finish()
    sections = re.findall(
        r"^## (.+)\n\n(?:```(\w+)\n([^`]+))?", (CHECKOUT / "docs/operations/runbooks.md").read_text(), re.M
    )
    anchors = {f"runbooks.md#{title.lower().replace(' ', '-')}" for title, *_ in sections}
    assert anchors == {rule["annotations"]["runbook"] for rule in ALERTS}
    shown = {}
    for title, language, code in sections:
        assert language, title
        name, *arguments = ["pgcrawl", "sql", "-c", code] if language == "sql" else shlex.split(code)
        assert name == "pgcrawl", title
        shown[title] = fleet.pgcrawl(*arguments).stdout
    assert "HTTP 503" in shown["Error spike"]
    assert "pgcrawl" in shown["Database saturation"]
    assert "crawl" in shown["Index lag"].splitlines()[1]
