import contextlib
import socket
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from tasks.fetch import resolver
from tasks.fetch.failures import NameNotResolved
from tasks.fetch.guard import Guard
from tasks.fetch.resolver import Resolver, resolve
from tasks.fetch.tcp import Tcp
from tasks.system import clock
from tests.support.fetching import failure, get
from tests.support.waiting import until
from tests.support.web import Reply


def test_threads_share_a_lookup_and_its_answer(dns):
    dns.names["site.test"] = ["127.0.0.2", "::1"]
    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(lambda port: resolve("site.test", port), range(1, 41)))
    assert set(answers[0]) == {("127.0.0.2", 1), ("::1", 1)}
    assert dns.asked == ["site.test"]


@pytest.mark.parametrize(("ttl", "kept"), [(0, 5), (60, 60), (86400, 300)])
def test_an_answer_is_kept_for_its_ttl_within_bounds(dns, monkeypatch, ttl, kept):
    now = 0
    monkeypatch.setattr(clock, "now", lambda: now)
    monkeypatch.setattr(resolver, "_LOOKUPS_PER_CHANNEL", 1)  # or c-ares would answer, on the real clock
    own, dns.ttl, dns.names["site.test"] = Resolver([dns.address]), ttl, ["127.0.0.2"]
    own.look_up("site.test", 30)
    now, dns.names["site.test"] = kept - 2, ["127.0.0.3"]
    assert own.look_up("site.test", 30) == ["127.0.0.2"]
    now = kept + 1
    assert own.look_up("site.test", 30) == ["127.0.0.3"]


def test_a_failure_is_not_kept(adapter, dns):
    assert failure(adapter, "http://site.test/") == "dns_error"
    dns.names["site.test"] = ["127.0.0.2"]
    assert resolve("site.test", 80) == [("127.0.0.2", 80)]


def test_a_literal_address_and_localhost_need_no_name_server(dns):
    assert resolve("[::1]", 80) == [("::1", 80)]
    assert ("127.0.0.1", 80) in resolve("localhost", 80)
    assert dns.asked == []


def test_the_timeout_covers_a_lookup_and_other_names_go_on(adapter, dns):
    dns.names |= {"silent.test": None, "site.test": ["127.0.0.2"]}
    with pytest.raises(NameNotResolved, match="did not answer"):
        get(adapter, "http://silent.test/", timeout=0.1)
    assert resolve("site.test", 80)


@pytest.mark.parametrize("name", ["printer", "printer.local", "odd$name.test"])
def test_the_c_library_is_asked_for_the_names_that_only_it_may_know(dns, name):
    dns.system_names[name] = "127.0.0.2"
    assert resolve(name, 80) == [("127.0.0.2", 80)]


def test_each_guard_judges_a_cached_answer(adapter, dns, serve):
    web = serve(lambda _: Reply("hello"))
    dns.names["site.test"], url = web.hosts, f"http://site.test:{web.port}/"
    get(adapter, url)
    adapter.guard = Guard()
    assert failure(adapter, url, fresh=True) == "address_refused"
    assert len(dns.asked) == len(web.requests) == 1


def test_an_address_that_the_guard_refuses_is_left_out_of_the_race(adapter, dns, serve):
    web = serve(lambda _: Reply("hello"), 2)
    dns.names["site.test"], adapter.guard = web.hosts, Guard(web.hosts[1:])
    get(adapter, f"http://site.test:{web.port}/")
    assert [request.host for request in web.requests] == web.hosts[1:]


@contextlib.contextmanager
def deaf(ip):
    """A listener whose queue is full, so that Linux drops what tries to connect."""
    family = socket.AF_INET6 if ":" in ip else socket.AF_INET
    with socket.create_server((ip, 0), family=family, backlog=0) as listener, socket.socket(family) as filler:
        filler.connect(listener.getsockname())
        yield listener.getsockname()[1]


@contextlib.contextmanager
def refusing(ip):
    with socket.socket(socket.AF_INET6 if ":" in ip else socket.AF_INET) as bound:
        bound.bind((ip, 0))
        yield bound.getsockname()[1]


@pytest.mark.parametrize(("bad", "good"), [("::1", "127.0.0.1"), ("127.0.0.1", "::1")])
@pytest.mark.parametrize("fault", [refusing, deaf])
def test_the_other_family_takes_over_from_one_that_fails(bad, good, fault):
    family = socket.AF_INET6 if ":" in good else socket.AF_INET
    with contextlib.ExitStack() as stack:
        listener = stack.enter_context(socket.create_server((good, 0), family=family))
        failing = resolver.Address(bad, stack.enter_context(fault(bad)))
        working = resolver.Address(good, listener.getsockname()[1])
        tcp = stack.enter_context(contextlib.closing(Tcp()))
        assert tcp.connect([failing] * 6 + [working], 10) == working


def test_connecting_has_a_deadline_and_can_be_broken_off(adapter):
    with deaf("127.0.0.1") as port, ThreadPoolExecutor(1) as pool:
        assert failure(adapter, f"http://127.0.0.1:{port}/", timeout=0.1) == "timeout"
        outcome = pool.submit(failure, adapter, f"http://127.0.0.1:{port}/")
        until(lambda: any(one.status == "SYN_SENT" for one in psutil.Process().net_connections()))
        adapter.close()
        assert outcome.result(5) == "connection_error"
