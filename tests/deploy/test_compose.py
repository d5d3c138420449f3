"""No container is started: Compose checks the file, and the services' commands run natively."""

import json
import re
import subprocess
import tomllib
from pathlib import Path

import pytest

from models.settings import Settings
from pgcrawl.stack.servers import downloaded
from tests.support.processes import CHECKOUT, PROGRAMS, clean_environment, free_port
from tests.support.sites import tree
from tests.support.waiting import until


@pytest.fixture(scope="module")
def services():
    compose = next(downloaded(Settings(), "docker-compose", "docker-compose").rglob("docker-compose"))
    command = [
        compose,
        "--file",
        CHECKOUT / "docker-compose.yml",
        "--profile",
        "monitoring",
        "config",
        "--format",
        "json",
    ]
    passwords = {"POSTGRES_PASSWORD": "one", "FLOWER_PASSWORD": "two"}
    return json.loads(subprocess.check_output(command, env=clean_environment() | passwords))["services"]


def test_every_service_is_watched_and_its_ports_are_on_loopback(services):
    always = {name for name, service in services.items() if "profiles" not in service}
    assert always == {"postgres", "broker", "migrate", "beat", "worker", "maintain", "flower"}
    assert set(services) - always == {"serve", "prometheus", "alertmanager", "grafana"}
    assert {port["host_ip"] for service in services.values() for port in service.get("ports", [])} == {"127.0.0.1"}
    for name in set(services) - {"migrate"}:
        assert services[name]["healthcheck"]["test"]
        assert services[name]["restart"] == "unless-stopped"
    assert services["postgres"]["volumes"][0]["type"] == "volume"


def test_the_monitoring_files_are_mounted_and_name_services_by_their_ports(services):
    mounts = [v for service in services.values() for v in service.get("volumes", []) if v["type"] == "bind"]
    text = "".join(file.read_text() for mount in mounts for file in Path(mount["source"]).rglob("*.yml"))
    assert all(any(Path(mount["source"]).iterdir()) for mount in mounts)
    for name in ("serve", "prometheus", "alertmanager"):
        assert f"{name}:{services[name]['ports'][0]['target']}" in text
    assert f"/run/secrets/{services['prometheus']['secrets'][0]['source']}" in text


def test_the_services_commands_crawl_and_pass_their_health_checks(services, cluster, postgres, serve):
    port = str(free_port())
    cluster.database = postgres.create_database("template0")
    here = {"PGCRAWL_DATABASE_URL": cluster.database, "PGCRAWL_BROKER_URL": cluster.broker_url}
    here |= {"FLOWER_ADDRESS": "127.0.0.1", "FLOWER_PORT": port}

    def start(name):
        program, *arguments = services[name]["command"]
        (cluster.folder / name).mkdir(exist_ok=True)
        environment = services[name]["environment"] | here
        return cluster.spawn(PROGRAMS / program, *arguments, environment=environment, cwd=cluster.folder / name)

    def is_healthy(name):
        kind, *words = (word.replace("5555", port) for word in services[name]["healthcheck"]["test"])
        command = ["sh", "-c", *words] if kind == "CMD-SHELL" else [PROGRAMS / words[0], *words[1:]]
        (cluster.folder / name).mkdir(exist_ok=True)
        return subprocess.run(command, cwd=cluster.folder / name, capture_output=True).returncode == 0

    lasting = ("beat", "worker", "maintain", "flower")
    assert not any(map(is_healthy, lasting))
    cluster.start_broker()
    assert start("migrate").wait() == 0
    for name in lasting:
        start(name)
    until(lambda: all(map(is_healthy, lasting)))
    assert cluster.crawl(serve(tree(20)).url()).finish().count("done") == 20


def test_the_image_has_every_extra_for_users_and_a_pg_dump_for_its_postgres(services):
    image = (CHECKOUT / "Dockerfile").read_text()
    extras = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    installed = re.search(r"/source\[(.*)\]", image)[1].split(",")
    assert set(installed) == set(extras) - {"test", "lint", "training", "benchmark"}
    assert {"chromium", "postgresql-client"} <= set(image.split())
    assert ("-trixie" in image, services["postgres"]["image"]) == (True, "postgres:17"), "Debian 13 has version 17"
