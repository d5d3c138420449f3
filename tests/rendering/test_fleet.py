import contextlib
import dataclasses
import json
import os
import signal
import socket
import threading
from pathlib import Path
from urllib.parse import urlsplit

import psutil
import pytest
import requests

from models.settings import get_settings
from pgcrawl.browser.chromium import launch_options
from pgcrawl.browser.node import tabs_for
from tests.support.cluster import Cluster
from tests.support.processes import open_folder
from tests.support.sites import app, page_number
from tests.support.waiting import until

HANDSHAKE = {
    "Connection": "Upgrade",
    "Upgrade": "websocket",
    "Sec-WebSocket-Version": "13",
    "Sec-WebSocket-Key": "A" * 22 + "==",
}


@pytest.fixture(scope="module")
def running_cluster(postgres, chromium):
    with open_folder() as path:
        shared = Cluster(path, postgres.create_database(), chromium=chromium, local_browser=False, lease_seconds=12)
        with contextlib.closing(shared):
            yield shared.start(workers=1)


@pytest.fixture
def start_node(fleet):
    nodes = []

    def start(*flags):
        nodes.append(fleet.start_browser(*flags, environment={"TMPDIR": str(fleet.folder)}))
        return nodes[-1]

    yield start
    for node in nodes:
        send(family(node), signal.SIGKILL)
    fleet.sql("DELETE FROM engine.browsers")
    until(lambda: not fleet.value("SELECT count(browser) FROM engine.seats"))


def family(node):
    with contextlib.suppress(psutil.Error):
        if node.poll() is None:
            return [process := psutil.Process(node.pid), *process.children(recursive=True)]
    return []


def send(processes, number):
    for process in processes:
        with contextlib.suppress(psutil.Error):
            process.send_signal(number)


def have_ended(processes):
    def has_ended(process):
        with contextlib.suppress(psutil.Error):
            return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
        return True

    return all(map(has_ended, processes))


def listening(processes):
    found = []
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):  # as a closed tab's
            found += [one.laddr for one in process.net_connections() if one.status == "LISTEN"]
    return found


@contextlib.contextmanager
def port_before_a_taken_one():
    """A server can listen on it, but no outgoing connection is given it."""
    while True:
        with socket.socket() as kept, socket.socket() as taken:
            kept.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            kept.bind(("127.0.0.1", 0))
            try:
                taken.bind(("127.0.0.1", (port := kept.getsockname()[1]) + 1))
            except OSError:
                continue
            taken.listen()
            yield port
            return


def in_two_halves(pages, second_half):
    """The later pages wait for the event, so that no machine is fast enough to finish before the last fault."""
    whole = app(pages, delay=0.3)

    def answer(request):
        is_late = (page_number(request, pages) or 0) >= pages // 2
        return dataclasses.replace(whole(request), until=second_half) if is_late else whole(request)

    return answer


def assert_whole(crawl, web, pages):
    """Every page is rendered, and none had to be fetched twice."""
    assert sorted(record["text"] for record in crawl.records("pages", "text")) == sorted(
        f"Page {n}" for n in range(pages)
    )
    assert len([path for path in web.paths if not path.startswith(("/data", "/app"))]) == pages


def test_nodes_are_killed_and_suspended_mid_crawl_and_nothing_is_lost(fleet, start_node, serve):
    killed, suspended = start_node("--tabs", 2), start_node("--tabs", 2)
    web = serve(in_two_halves(44, second_half := threading.Event()))
    crawl = fleet.crawl(web.url(), render="always", concurrency=4, timeout=120)
    until(lambda: fleet.tabs_in(killed) == fleet.tabs_in(suspended) == 2)

    send(stopped := family(suspended), signal.SIGSTOP)
    until(lambda: not fleet.endpoint_of(suspended) and not fleet.tabs_in(suspended))
    send(stopped, signal.SIGCONT)
    until(lambda: fleet.endpoint_of(suspended))
    second_half.set()
    until(lambda: crawl.count("done") > 22 and fleet.tabs_in(killed))

    orphans, done = family(killed), crawl.count("done")
    killed.kill()
    assert done < 44
    assert_whole(crawl.finish(), web, 44)
    until(lambda: have_ended(orphans))


def test_a_browser_is_replaced_when_worn_or_hung_and_no_page_is_lost(fleet, start_node, serve):
    node = start_node("--tabs", 2, "--max-pages", 5)
    first = family(node)[1:]
    web = serve(in_two_halves(24, second_half := threading.Event()))
    crawl = fleet.crawl(web.url(), render="always", timeout=120)
    until(lambda: "it has rendered" in node.log.read_text() and have_ended(first))
    assert f"/{node.pid}-" not in fleet.workers[0].log.read_text(), "it was dropped"
    second_half.set()
    until(lambda: fleet.tabs_in(node))
    send(family(node)[1:], signal.SIGSTOP)
    assert crawl.count("done") < 24
    assert_whole(crawl.finish(), web, 24)

    last = family(node)
    node.terminate()
    assert (node.wait(), fleet.endpoint_of(node), have_ended(last)) == (0, None, True)


@pytest.mark.parametrize(("flags", "cause"), [(("--max-age", "1s"), "s old"), (("--max-memory", 50), "it takes")])
def test_age_and_memory_wear_a_browser_out(fleet, start_node, serve, flags, cause):
    node = start_node(*flags)
    endpoint = fleet.endpoint_of(node)
    assert fleet.crawl(serve(app(1)).url(), render="always").finish().count("done") == 1
    until(lambda: cause in node.log.read_text() and fleet.endpoint_of(node) != endpoint)


def test_a_browser_whose_successor_cannot_start_goes_on(fleet, start_node, serve):
    with port_before_a_taken_one() as port:
        node = start_node("--port", port, "--max-age", "1s")
        until(lambda: "The old browser goes on" in node.log.read_text())
    assert fleet.crawl(serve(app(1)).url(), render="always").finish().count("done") == 1


def test_a_new_node_removes_the_folders_of_killed_nodes_only(fleet, start_node):
    def folders():
        return set(fleet.folder.glob("pgcrawl-*.browser"))

    start_node()
    in_use = folders()
    send(killed := family(start_node()), signal.SIGKILL)
    until(lambda: have_ended(killed))
    (fleet.folder / "pgcrawl-half-removed.browser").mkdir()
    left = folders() - in_use
    start_node()
    assert (len(left), folders() & left, len(folders() & in_use)) == (2, set(), 1)


def test_without_a_browser_pages_wait_and_say_why_until_a_guarded_node_comes(fleet, start_node, serve):
    web = serve(app(1))
    crawl = fleet.crawl(web.url(), render="always", retries=0)
    until(lambda: crawl.held_back_by() == "no_browser")
    assert "run `pgcrawl browser`" in fleet.pgcrawl("why", web.url()).stdout
    assert web.pages == []
    node = start_node()
    assert_whole(crawl.finish(), web, 1)

    endpoint = urlsplit(until(lambda: fleet.endpoint_of(node)))
    assert listening(family(node)) == [("127.0.0.1", endpoint.port)]
    answers = {
        path: requests.get(f"http://{endpoint.netloc}{path}", headers=HANDSHAKE, stream=True)
        for path in ("/", "/guess", endpoint.path)
    }
    assert [answer.status_code for answer in answers.values()] == [400, 400, 101]
    shown = [
        node.log.read_text(),
        fleet.pgcrawl("status", "--json").stdout,
        requests.get(f"http://{endpoint.netloc}/json").text,
    ]
    assert endpoint.path[1:] not in " ".join(
        [*shown, *(word for process in family(node)[:2] for word in process.cmdline())]
    )
    assert [browser["kind"] for browser in json.loads(shown[1])["browsers"]] == ["node"]


def test_an_outside_cdp_endpoint_is_used_while_it_answers(fleet, start_node, serve, chromium, folder):
    flags = [
        "--headless",
        "--remote-debugging-port=0",
        f"--user-data-dir={folder}",
        "--host-resolver-rules=MAP * ~NOTFOUND",
    ]
    outside = fleet.spawn(chromium, *flags, *["--no-sandbox"] * (os.geteuid() == 0), "about:blank")
    port = until(lambda: (file := folder / "DevToolsActivePort").exists() and file.read_text().split())[0]
    node = start_node("--endpoint", f"http://127.0.0.1:{port}")
    os.killpg(outside.pid, signal.SIGSTOP)
    until(lambda: not fleet.endpoint_of(node))
    os.killpg(outside.pid, signal.SIGCONT)
    web = serve(app(3))
    assert_whole(fleet.crawl(web.url(), render="always").finish(), web, 3)
    os.killpg(outside.pid, signal.SIGKILL)


def test_an_outside_playwright_server_is_recognised_and_a_dead_endpoint_is_refused(fleet, start_node):
    outside = start_node("--endpoint", fleet.endpoint_of(start_node()))
    assert until(lambda: "(playwright) is registered" in outside.log.read_text())
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        error = fleet.pgcrawl(
            "browser", "--endpoint", f"ws://127.0.0.1:{unused.getsockname()[1]}?token=secret", status=1
        ).stderr
    assert "no Chromium answers" in error
    assert "secret" not in error


def test_a_crawl_that_needs_chromium_says_how_to_get_it(laptop, serve):
    bare = {"PATH": str(laptop.folder), "PLAYWRIGHT_BROWSERS_PATH": str(laptop.folder)}
    laptop.pgcrawl("up")
    for command in (["crawl", "--render", "auto", serve(app(1)).url()], ["browser"]):
        assert "apt install chromium" in laptop.pgcrawl(*command, status=1, environment=bare).stderr


@pytest.mark.parametrize(("user", "wanted", "sandboxed"), [(0, True, False), (1000, True, True), (1000, False, False)])
def test_the_sandbox_is_off_only_for_root_or_on_request(monkeypatch, user, wanted, sandboxed):
    monkeypatch.setattr(get_settings(), "browser_sandbox", wanted)
    monkeypatch.setattr(os, "geteuid", lambda: user)
    assert launch_options(Path("chromium"), "127.0.0.1", 0, "secret")["chromiumSandbox"] is sandboxed


@pytest.mark.parametrize(("gigabytes", "cores", "tabs"), [(1, 8, 1), (4, 8, 6), (64, 2, 6), (64, 16, 48)])
def test_the_tabs_follow_from_memory_and_cores(gigabytes, cores, tabs):
    assert tabs_for(gigabytes * 10**9, cores) == tabs
