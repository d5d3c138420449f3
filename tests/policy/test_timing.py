from datetime import UTC, datetime

import pytest

from models.records import HostState
from tasks.policy import retries
from tasks.politeness import breaker, pacing

NOW = datetime(2030, 1, 1, tzinfo=UTC)


@pytest.mark.parametrize(
    ("value", "seconds"),
    [
        ("120", 120),
        (" 1.5 ", 1.5),
        ("30s", 30),
        ("5, 5", 5),
        ("Tue, 01 Jan 2030 00:01:00 GMT", 60),
        ("Tuesday, 01-Jan-30 00:01:00 GMT", 60),
        ("Tue Jan  1 00:01:00 2030", 60),
        ("2030-01-01T00:01:00Z", 60),
        (str(int(NOW.timestamp()) + 60), 60),
        ("Mon, 01 Jan 2001 00:00:00 GMT", 0),
        ("-5", None),
        ("soon", None),
        (None, None),
    ],
)
def test_retry_after_in_every_spelling(value, seconds):
    assert retries.retry_after(value, None, NOW) == seconds


def test_a_date_is_read_on_the_servers_clock():
    assert retries.retry_after("Mon, 01 Jan 2001 00:00:10 GMT", "Mon, 01 Jan 2001 00:00:00 GMT", NOW) == 10


def test_back_off_doubles_with_jitter_up_to_a_cap():
    third = {retries.back_off(3) for _ in range(50)}
    assert len(third) > 1
    assert 4 <= min(third) <= max(third) <= 6
    assert retries.back_off(100) <= 450


def test_an_idle_spell_earns_no_burst():
    host = HostState(last_request_at=0)
    pacing.note_request(host, 1, now=100)
    assert pacing.next_request_at(host, 1) == 101


def test_rising_latency_slows_a_host_and_recovery_stops_at_its_limit():
    host = HostState()
    for latency in [0.1] * 10 + [5] * 3:
        pacing.note_answer(host, latency)
    assert pacing.gap(host, 0.2) > 2
    for _ in range(30):
        pacing.note_answer(host, 0.1)
    assert pacing.gap(host, 0.2) == 0.2


def test_a_host_that_was_always_slow_is_not_slowed():
    host = HostState()
    for _ in range(10):
        pacing.note_answer(host, 5)
    assert pacing.gap(host, 0.2) == 0.2


def test_the_breaker_opens_waits_out_some_minutes_and_closes():
    host = HostState(probe_url="http://a.test/")
    for _ in range(3):
        assert not breaker.is_open(host)
        breaker.note_failure(host, 0)
    probes = 0
    while host.blocked_until < 300:
        probes += 1
        breaker.note_failure(host, host.blocked_until)
    assert 10 < probes < 25
    assert (breaker.is_given_up(host, 300, 600), breaker.is_given_up(host, 600, 600)) == (False, True)
    breaker.note_success(host, None, is_page=True)
    assert not breaker.is_open(host)
