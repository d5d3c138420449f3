import itertools

import pytest

from models.options import CrawlOptions
from models.records import CrawlSettings, HostState
from models.turn_messages import Reply
from tasks.politeness import breaker, pacing
from tasks.politeness.limiter import LONGEST_WAIT, Limiter, TurnOver
from tasks.system import liveness


def settings(interval=0.0, concurrency=2, is_shared=False, **options):
    return CrawlSettings("test", CrawlOptions(**options), interval, concurrency, False, False, is_shared=is_shared)


@pytest.fixture
def make(now):
    def limiter(host=None, threads=None, valid_for=3600, **given):
        asks = []
        made = Limiter("a.test", host or HostState(), settings(**given), lambda: asks.append(now()))
        made.asks = asks
        made.apply(Reply("test", threads=threads), now() + valid_for)
        return made

    return limiter


def start_of_request(limiter, now, **how):
    assert limiter.acquire(**how)
    limiter.release()
    return now()


def gaps(limiter, now, requests=5):
    starts = [start_of_request(limiter, now) for _ in range(requests)]
    return [round(later - earlier, 6) for earlier, later in itertools.pairwise(starts)]


@pytest.mark.parametrize(
    ("interval", "host", "gap"),
    [(0.0, {}, 0), (0.5, {}, 0.5), (0.5, {"crawl_delay": 1.5}, 1.5), (0.5, {"slowdown": 0.8, "crawl_delay": 0.1}, 0.8)],
)
def test_the_slowest_of_rate_crawl_delay_and_slowdown_sets_the_pace(make, now, interval, host, gap):
    assert gaps(make(HostState(**host), interval=interval), now) == [gap] * 4


def test_a_pause_earns_no_burst(make, now):
    limiter = make(interval=0.5)
    start_of_request(limiter, now)
    now.time += 60
    assert gaps(limiter, now) == [0.5] * 4


def test_the_last_request_of_the_turn_before_counts(make, now):
    began = now()
    assert start_of_request(make(HostState(last_request_at=began - 0.25), interval=1), now) == began + 0.75


def test_a_long_wait_ends_the_turn_unless_the_request_is_patient(make, now):
    limiter, began = make(), now()
    pacing.block(limiter.host, began + 30)
    with pytest.raises(TurnOver) as over:
        limiter.acquire()
    assert (over.value.wait, now()) == (30, began)
    assert 30 - LONGEST_WAIT < limiter.rest() < 30
    assert start_of_request(limiter, now, patient=True) == began + 30


@pytest.mark.parametrize(
    ("limits", "most"),
    [({"concurrency": 3}, 3), ({"concurrency": 3, "threads": 2}, 2), ({"concurrency": 3, "total_concurrency": 1}, 1)],
)
def test_a_request_beyond_the_concurrency_waits_for_another_to_end(make, now, limits, most):
    limiter, began = make(**limits), now()
    for _ in range(most):
        assert limiter.acquire()
    assert now() == began
    now.on_wait = lambda: now() == began + 5 and limiter.release()
    assert start_of_request(limiter, now) == began + 5


def test_no_request_starts_once_the_lease_may_have_run_out(make, now):
    limiter = make(interval=1, valid_for=2.5)
    for _ in range(3):
        start_of_request(limiter, now)
    with pytest.raises(TurnOver):
        limiter.acquire(patient=True)
    assert limiter.requests == 3


def test_closing_lets_only_a_chain_that_is_under_way_go_on(make, now):
    limiter = make()
    limiter.close(at_once=False)
    with pytest.raises(TurnOver):
        limiter.acquire()
    start_of_request(limiter, now, patient=True)
    limiter.close(at_once=True)
    with pytest.raises(TurnOver):
        limiter.acquire(patient=True)


def test_an_open_breaker_lets_only_a_probe_through_after_its_cool_off(make, now):
    limiter, began = make(), now()
    breaker.note_failure(limiter.host, began, at_once=True)
    assert not limiter.acquire()
    assert start_of_request(limiter, now, probe=True) == began + 1


def test_a_new_rate_takes_effect_at_the_next_request(make, now):
    limiter = make(interval=1.5)
    assert gaps(limiter, now, 2) == [1.5]
    limiter.apply(Reply("test", settings=settings(interval=0.25)), now() + 60)
    assert gaps(limiter, now, 3) == [0.25, 0.25]


def answer_with(limiter, now, slots):
    """Plays the writer."""

    def commit():
        if limiter.time_slots_wanted():
            limiter.apply(Reply("test", time_slots=slots.pop(0)), now() + 60)

    now.on_wait = commit


def test_under_a_total_rate_each_request_waits_for_a_time_slot_and_a_stale_one_lapses(make, now):
    limiter, began = make(total_rate_limit="1/s"), now()
    answer_with(limiter, now, [[began + 1.5], [began + 2], [began + 4]])
    assert [start_of_request(limiter, now) for _ in range(2)] == [began + 1.5, began + 4]
    assert len(limiter.asks) == 3


def test_a_turn_that_gets_no_time_slot_ends(make, now):
    limiter = make(total_rate_limit="1/s")
    answer_with(limiter, now, [[]])
    with pytest.raises(TurnOver):
        limiter.acquire()


def test_the_hosts_state_is_saved_when_it_is_due_and_has_changed(make, now):
    limiter = make()
    assert limiter.to_save(is_due=True) == (None, None)
    started = start_of_request(limiter, now)
    assert limiter.to_save(is_due=False) == (None, None)
    assert limiter.to_save(is_due=True) == (HostState(last_request_at=started), None)
    assert limiter.to_save(is_due=True) == (None, None)


def test_a_domain_that_becomes_shared_reports_its_requests_in_flight_until_they_end(make, now):
    limiter = make()
    limiter.acquire()
    limiter.apply(Reply("test", settings=settings(is_shared=True)), now() + 60)
    assert not limiter.is_alone
    assert limiter.to_save(is_due=False) == (HostState(last_request_at=now()), 1)
    limiter.release()
    assert limiter.to_save(is_due=False) == (None, 0)
    assert len(limiter.asks) == 2


@pytest.mark.parametrize("obstacle", ["rate", "another request"])
def test_a_wait_for_the_rate_is_a_sign_of_life_and_one_for_another_thread_is_not(make, now, obstacle):
    limiter, pulse, moves = make(interval=100, concurrency=1, valid_for=50), liveness.Pulse(), []
    limiter.acquire()
    if obstacle == "rate":
        limiter.release()
    pulse.adopt_thread()
    now.on_wait = lambda: moves.append(pulse.has_moved())
    with pytest.raises(TurnOver):
        limiter.acquire(patient=True)
    assert set(moves) == {obstacle == "rate"}
