"""No cluster is started: kustomize builds the manifests, a schema checks them, and the pods' commands run natively."""

import subprocess

import kubernetes_validate
import pytest
import requests
import yaml

from models.settings import Settings
from models.version import VERSION
from pgcrawl.stack.servers import downloaded
from tests.support.monitoring import DEPLOY, KEY
from tests.support.processes import PROGRAMS, free_port
from tests.support.sites import tree
from tests.support.waiting import until


def build(name):
    kustomize = downloaded(Settings(), "kustomize", "kustomize") / "bin" / "kustomize"
    return list(yaml.safe_load_all(subprocess.check_output([kustomize, "build", DEPLOY / "kubernetes" / name])))


@pytest.fixture(scope="module")
def deployments():
    return {
        one["metadata"]["name"]: one["spec"] for one in build("base") + build("canary") if one["kind"] == "Deployment"
    }


@pytest.mark.slow
def test_the_manifests_fit_the_schemas_of_kubernetes():
    for manifest in build("base") + build("canary"):
        kubernetes_validate.validate(manifest, "1.33", strict=True)


def test_the_canary_is_one_worker_that_no_other_deployment_claims(deployments):
    assert [one["metadata"]["name"] for one in build("canary")] == ["pgcrawl-worker-canary"]
    for name, own in deployments.items():
        labels, pod = own["template"]["metadata"]["labels"].items(), own["template"]["spec"]
        assert [n for n, other in deployments.items() if other["selector"]["matchLabels"].items() <= labels] == [name]
        images = {container["image"] for container in pod["initContainers"] + pod["containers"]}
        assert images == {"pgcrawl:canary" if "canary" in name else "pgcrawl:stable"}


def test_the_pods_migrate_pass_their_probes_crawl_and_stop_in_time(deployments, cluster, postgres, serve):
    cluster.database, port = postgres.create_database("template0"), free_port()
    cluster.environment |= {"PGCRAWL_DATABASE_URL": cluster.database, "PGCRAWL_API_KEY": KEY}
    pods = {name: own["template"]["spec"] for name, own in deployments.items()}

    def environment(name):
        return {one["name"]: one["value"].replace("/tmp/", f"{cluster.folder}/{name}-") for one in main(name)["env"]}

    def main(name):
        (container,) = pods[name]["containers"]
        return container

    def start(name, container):
        program, *arguments = (word.replace("0.0.0.0", "127.0.0.1") for word in container["command"])
        arguments += ["--port", port] if "serve" in arguments else []
        return cluster.spawn(PROGRAMS / program, *arguments, environment=environment(name))

    def passes(name, kind):
        probe = main(name)[kind]
        if "exec" in probe:
            variables = cluster.environment | environment(name)
            return subprocess.run(probe["exec"]["command"], env=variables, capture_output=True).returncode == 0
        try:
            return requests.get(f"http://127.0.0.1:{port}{probe['httpGet']['path']}").ok
        except requests.ConnectionError:
            return False

    probes = [(name, kind) for name in pods for kind in ("startupProbe", "livenessProbe")]
    assert not any(passes(*probe) for probe in probes)
    cluster.start_broker()
    migrations = [start(name, pod["initContainers"][0]) for name, pod in pods.items()]
    assert {migration.wait() for migration in migrations} == {0}
    running = {name: start(name, main(name)) for name in pods}
    until(lambda: all(passes(*probe) for probe in probes))
    until(lambda: {*cluster.sql("SELECT version FROM engine.workers")} == {(VERSION,), (f"{VERSION}+canary",)})

    crawl = cluster.crawl(*serve(tree(1000), 4).homes, rate_limit="10/s")
    until(lambda: crawl.count("done") > 20)
    for name in sorted(running, reverse=True):
        running[name].terminate()
    for name, process in running.items():
        assert process.wait(pods[name]["terminationGracePeriodSeconds"]) == 0, name
    assert cluster.value("SELECT count(*) FROM engine.turns WHERE claim IS NOT NULL") == 0
