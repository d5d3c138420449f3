import itertools

import pytest

from models.settings import Settings
from tasks.system.meter import Cgroup, Load, LoadMeter
from tasks.worker.controller import Controller
from tasks.worker.queues import SteadyRoundRobin

CALM, TICKS = Load(0.1, 0.1, 0.0), itertools.count()


def simulate(load_at, seconds, size=8, waits=True, **settings):
    """A pool's size at each quarter of a second."""
    controller, sizes = Controller(Settings(**settings)), []
    for tick in range(4 * seconds):
        size = min(1000, controller.next_size(tick / 4, size, size if waits else 1, waits, load_at(size)))
        sizes.append(size)
    return sizes


def test_it_reaches_a_useful_size_in_seconds():
    assert simulate(lambda _: CALM, 2)[-1] == 1000


def test_the_step_and_the_starting_size_are_settings():
    assert simulate(lambda _: CALM, 1, autoscale_start=10, autoscale_grow=1.5) == [12, 18, 27, 41]


@pytest.mark.parametrize(
    "load_at",
    [
        lambda size: CALM._replace(lag_seconds=size / 1200, results=next(TICKS)),
        lambda size: CALM._replace(memory=size / 400),
        lambda size: CALM._replace(backlog_seconds=size / 150),
    ],
    ids=["lag", "memory", "backlog"],
)
def test_it_settles_under_each_target_and_does_not_oscillate(load_at):
    sizes = simulate(load_at, 120)
    assert max(sizes) > sizes[-1] > 200
    assert len(set(sizes[60:])) == 1
    assert max(Controller(Settings()).pressures(load_at(sizes[-1])).values()) <= 1


def test_a_full_machine_is_reported_but_does_not_hold_the_pool_back():
    assert simulate(lambda _: CALM._replace(cpu=1), 2)[-1] == 1000
    assert Controller(Settings()).pressure(CALM._replace(cpu=1)) == "cpu"


def test_a_full_core_stops_growth_and_cuts_nothing():
    assert set(simulate(lambda _: CALM._replace(cpu=1, own_cpu=1), 60, size=64)) == {64}


def lagging(throughput_at):
    """Threads wait too long for a core, whatever the pool's size."""
    results = 0

    def load_at(size):
        nonlocal results
        results += throughput_at(size) / 4
        return CALM._replace(lag_seconds=1, results=results)

    return load_at


def test_cuts_for_lag_go_on_only_while_they_cost_no_throughput():
    sizes = simulate(lagging(lambda size: 10 * min(size, 40)), 100, size=100)
    assert 36 <= sizes[-1] <= 45
    assert min(sizes) >= 32


def test_a_cut_that_lowered_throughput_is_undone_and_not_soon_tried_again():
    load_at, started = lagging(lambda size: size), iter(range(16))
    sizes = simulate(lambda size: load_at(size)._replace(lag_seconds=next(started, None) is None), 35, 100, 100)
    assert sizes[-1] == max(sizes)
    assert sizes.count(sizes[-1]) > len(sizes) / 2


def test_it_shrinks_under_a_trickle_of_work():
    sizes = simulate(lambda _: CALM, 30, size=64, waits=False)
    assert (sizes[20], sizes[-1]) == (64, 2)


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/pod/box", {"pod/memory.max": "1000", "pod/memory.stat": "anon 990", "pod/box/cpu.max": "150000 100000"}),
        (
            "4:memory:/box\n3:cpu,cpuacct:/box",
            {
                "memory/box/memory.limit_in_bytes": "1000",
                "memory/box/memory.stat": "total_rss 990",
                "cpu,cpuacct/box/cpu.cfs_quota_us": "150000",
                "cpu,cpuacct/box/cpu.cfs_period_us": "100000",
            },
        ),
    ],
    ids=["v2", "v1"],
)
def test_a_containers_limits_count(tmp_path, membership, files):
    for name, content in (files | {"membership": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content)
    cgroup = Cgroup(tmp_path, tmp_path / "membership")
    assert cgroup.cores == 1.5
    assert LoadMeter(None, cgroup).memory() == 0.99


def test_a_new_subscription_does_not_send_the_round_robin_back_to_the_top():
    order, served = SteadyRoundRobin(["a", "b", "c"]), []
    for number in range(3):
        order.update(["a", "b", "c", f"new{number}"])
        served.append(order.rotate(order.consume(1)[0]))
    assert served == ["a", "b", "c"]
