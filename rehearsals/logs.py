"""A crawl's event log goes to OpenSearch by the files in deploy/logs, also when the index stands still for a while."""

import json
import shutil
import signal
import subprocess
import time
from pathlib import Path
from typing import Any

import requests

from models.settings import Settings
from pgcrawl.stack import servers
from rehearsals.manual import commands
from rehearsals.report import Failure, Report, wait_for
from rehearsals.server import database_url
from rehearsals.stage import Stage
from tests.support.processes import CHECKOUT, UNPRIVILEGED, free_port
from tests.support.sites import thin_tree
from tests.support.web import Reply, Web

_HOSTS, _PAGES = 4, 1000
_BROKEN = f"/{_PAGES - 1}"
_MOST_SLOWDOWN = 1.3


class Index:
    def __init__(self, stage: Stage) -> None:
        prefix = servers.downloaded(Settings(), "opensearch", "opensearch 3.*")
        home, own, port = prefix / "libexec" / "opensearch", stage.folder / "opensearch", free_port()
        self.url, self._session = f"http://127.0.0.1:{port}", requests.Session()
        self._session.trust_env = False
        shutil.copytree(home / "config", own)
        (home / "plugins").mkdir(exist_ok=True)  # the package leaves out this empty folder, which the server reads
        (own / "jvm.options").write_text("-Xms512m\n-Xmx512m\n-javaagent:agent/opensearch-agent.jar\n")
        settings = {
            "network.host": "127.0.0.1",
            "http.port": port,
            "transport.port": free_port(),
            "discovery.type": "single-node",
            "path.data": str(own / "data"),
            "path.logs": str(own / "logs"),
            "cluster.routing.allocation.disk.threshold_enabled": False,
        }
        (own / "opensearch.yml").write_text(json.dumps(settings))
        own.chmod(0o777)  # it refuses to run as root
        for file in own.rglob("*"):
            file.chmod(0o755)
        places = (f"OPENSEARCH_PATH_CONF={own}", f"OPENSEARCH_JAVA_HOME={prefix}/lib/jvm", f"OPENSEARCH_TMPDIR={own}")
        self.server = stage.spawn("opensearch", "env", *places, home / "bin" / "opensearch", **UNPRIVILEGED)
        wait_for("OpenSearch", self._answers)

    def _answers(self) -> bool:
        if self.server.poll() is not None:
            raise Failure("OpenSearch did not start")
        try:
            return self._session.get(f"{self.url}/_cluster/health?wait_for_status=yellow", timeout=60).ok
        except requests.ConnectionError:
            return False

    def find(self, **fields: object) -> Any:
        query = {"bool": {"filter": [{"term": {name: value}} for name, value in fields.items()]}}
        search = {"query": query, "track_total_hits": True}
        answer = self._session.post(f"{self.url}/pgcrawl-events-*/_search", json=search, timeout=60)
        return answer.json()["hits"] if answer.ok else {"total": {"value": 0}, "hits": []}

    def count(self, **fields: object) -> int:
        return int(self.find(**fields)["total"]["value"])


def _crawl(stage: Stage, name: str) -> tuple[Web, float]:
    """Returns the site, and the seconds from its first request to its last."""
    pages = thin_tree(_PAGES, delay=0.02)
    site = Web(lambda request: Reply(status=500) if request.path == _BROKEN else pages(request), _HOSTS)
    web = stage.cleanup.enter_context(site)
    stage.pgcrawl("crawl", *web.homes, "--name", name, "--rate-limit", 0, "--concurrency", 4, "--retries", 0)
    return web, web.pages[-1].start - web.pages[0].start


def rehearse(stage: Stage, report: Report) -> None:
    if not (rsyslogd := shutil.which("rsyslogd", path="/usr/sbin")):
        raise Failure("this needs Debian's rsyslog-elasticsearch")
    index, log = Index(stage), stage.folder / "events.jsonl"
    (state := stage.folder / "rsyslog").mkdir()
    stage.environment |= {
        "PGCRAWL_EVENT_LOG": str(log),
        "PGCRAWL_SAMPLE": "100%",
        "OPENSEARCH_URL": index.url,
        "STATE_DIRECTORY": str(state),
    }

    def follow(heading: str) -> str:
        script = ["bash", "-e", "-c", commands(heading, "metrics.md")]
        return subprocess.check_output(script, cwd=CHECKOUT, env=stage.environment, text=True)

    follow("Create the index template")
    stage.spawn("rsyslog", rsyslogd, "-n", "-i", "NONE", "-f", CHECKOUT / "deploy" / "logs" / "rsyslog.conf")
    (database := stage.server("database")).create()
    stage.start_cluster(database_url(database))

    _, usual = _crawl(stage, "up")
    wait_for("the first crawl's events", lambda: index.count(crawl="up") == _HOSTS * _PAGES)
    index.server.send_signal(signal.SIGSTOP)
    log.rename(log.with_suffix(".1"))  # as logrotate does
    web, frozen = _crawl(stage, "shop")
    ratio = frozen / usual
    report.check(f"with the index frozen, a crawl takes {ratio:.2f} times as long", ratio < _MOST_SLOWDOWN)
    index.server.send_signal(signal.SIGCONT)
    began = time.monotonic()
    wait_for("the events that waited", lambda: index.count(crawl="shop") >= _HOSTS * _PAGES)
    report.figure("Until the index has caught up", f"{time.monotonic() - began:.1f} s")
    lines = [line for file in stage.folder.glob("events.*") for line in Path(file).read_text().splitlines()]
    report.check(f"the index has each of the log's {len(lines):,} lines once", index.count() == len(lines))

    url = web.url(_BROKEN)
    [event] = [line for line in map(json.loads, lines) if line["url"] == url]
    narrow = {"url": url}, {"trace_id": event["trace_id"]}, {"domain": web.hosts[0], "reason": "http_error"}
    for fields in narrow:
        found = [hit["_source"] for hit in index.find(**fields)["hits"]]
        report.check(f"a search by {' and '.join(fields)} finds the failed URL", found == [event])
    found = [hit["_source"]["url"] for hit in json.loads(follow("Search the logs"))["hits"]["hits"]]
    report.check("the manual's search lists the crawl's failures", len(found) == _HOSTS and url in found)
