"""Debian's Prometheus and Alertmanager on the files of deploy/, with only addresses and intervals changed."""

import contextlib
import re
import shutil

import requests
import yaml
from prometheus_client.parser import text_string_to_metric_families

from tests.support import debian
from tests.support.processes import CHECKOUT, free_port
from tests.support.waiting import until

DEPLOY = CHECKOUT / "deploy"
KEY = "open-sesame"
WITH_KEY = {"Authorization": f"Bearer {KEY}"}


def program(name):
    found = debian.packaged("prometheus-alertmanager" if name == "amtool" else "prometheus", f"/usr/bin/{name}")
    return found if found.exists() else debian.packaged(name, f"/usr/bin/{name}")  # from Debian 13, promtool's own


def scrape(server):
    """A function that adds up the samples with a name and labels."""
    answer = requests.get(f"{server.url}/metrics", headers=WITH_KEY, timeout=20)
    assert answer.status_code == 200
    samples = [sample for family in text_string_to_metric_families(answer.text) for sample in family.samples]

    def value(name, **labels):
        found = [s.value for s in samples if s.name == f"pgcrawl_{name}" and labels.items() <= s.labels.items()]
        return sum(found) if found else None

    value.text, value.samples = answer.text, samples
    return value


def _is_ready(url):
    with contextlib.suppress(requests.ConnectionError):
        return requests.get(f"{url}/-/ready", timeout=20).ok
    return False


class Monitoring:
    def __init__(self, cluster, server, pager_url):
        folder = cluster.folder / "monitoring"
        shutil.copytree(DEPLOY / "prometheus", folder)
        self.prometheus, alertmanager = (f"127.0.0.1:{free_port()}" for _ in range(2))

        routing = yaml.safe_load((DEPLOY / "alertmanager" / "alertmanager.yml").read_text())
        for receiver in routing["receivers"]:
            receiver["webhook_configs"] = [{"url": f"{pager_url}{receiver['name']}"}]
        for route in routing["route"]["routes"]:
            route["group_wait"] = "1s"
        (folder / "alertmanager.yml").write_text(yaml.safe_dump(routing))
        (folder / "key").write_text(KEY)
        config = (folder / "prometheus.yml").read_text().replace("/run/secrets/api_key", str(folder / "key"))
        config = config.replace("serve:3002", server.url.removeprefix("http://"))
        (folder / "prometheus.yml").write_text(re.sub(r"15s", "1s", config.replace("alertmanager:9093", alertmanager)))

        cluster.spawn(
            debian.alertmanager(cluster.folder),
            *(f"--config.file={folder}/alertmanager.yml", f"--storage.path={folder}/alerts"),
            *(f"--web.listen-address={alertmanager}", "--cluster.listen-address="),
        )
        cluster.spawn(
            program("prometheus"),
            *(f"--config.file={folder}/prometheus.yml", f"--storage.tsdb.path={folder}/series"),
            f"--web.listen-address={self.prometheus}",
        )
        until(lambda: _is_ready(f"http://{alertmanager}") and _is_ready(f"http://{self.prometheus}"))

    def query(self, expression):
        answer = requests.get(f"http://{self.prometheus}/api/v1/query", {"query": expression}, timeout=20).json()
        assert answer["status"] == "success", (expression, answer)
        return [float(series["value"][1]) for series in answer["data"]["result"]]
