import contextlib
import os
import re
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from tasks.system import liveness
from tasks.system.subprocesses import ProcessFailed, ProcessPool, ProcessTimeout, call_once
from tests.support.waiting import until


def run(pool, code, **limits):
    return pool.call(eval, code, {}, **limits)


@pytest.fixture
def pool():
    with contextlib.closing(ProcessPool(os.getpid, most=2, grow_after=0.3)) as own:
        yield own


def test_quick_calls_from_many_threads_each_get_their_own_answer(pool):
    with ThreadPoolExecutor(32) as threads:
        assert list(threads.map(lambda n: pool.call(abs, -n), range(2000))) == list(range(2000))


@pytest.mark.parametrize(
    ("code", "failure"),
    [
        ("__import__('time').sleep(0.8)", None),
        ("__import__('time').sleep(1000)", "did not finish within 1.5 s"),
        ("__import__('re').match('(a+)+b', 'a' * 99)", "did not finish within 1.5 s"),
        ("__import__('ctypes').string_at(0)", "died of signal 11"),
        ("1 / 0", "raised ZeroDivisionError"),
    ],
    ids=["slow", "hangs", "spins", "crashes", "raises"],
)
@pytest.mark.slow
def test_the_calls_in_a_batch_with_a_bad_one_each_run_once(pool, tmp_path, code, failure):
    """They queue up while the first process starts, and so go to it together."""
    log = tmp_path / "log"
    codes = [f"open({str(log)!r}, 'a').write('{n} ')" for n in range(10)]
    limits = {code: 1.5} if "did not finish" in str(failure) else {}
    with ThreadPoolExecutor(11) as threads:
        calls = [threads.submit(run, pool, one, seconds=limits.get(one, 60)) for one in [*codes[:3], code, *codes[3:]]]
    bad = calls.pop(3).exception()
    assert [call.result() for call in calls] == [2] * 10
    assert sorted(log.read_text().split()) == list("0123456789")
    assert str(bad).startswith(failure) if failure else bad is None
    assert pool.call(abs, -1) == 1


def test_others_do_not_wait_for_a_call_that_hangs(pool, tmp_path):
    gate = tmp_path / "fifo"
    os.mkfifo(gate)
    with ThreadPoolExecutor() as threads:
        hanging = threads.submit(run, pool, f"open({str(gate)!r}).read()", seconds=60)
        others = [threads.submit(pool.call, abs, -n) for n in range(4)]
        assert [call.result(30) for call in others] == [0, 1, 2, 3]
        gate.write_text("released")
    assert hanging.result() == "released"


def test_a_setup_that_fails_fails_the_calls():
    with contextlib.closing(ProcessPool(dict.popitem, 1, 0.1)) as broken, pytest.raises(ProcessFailed) as failure:
        broken.call(abs, 1)
    assert failure.value.in_setup


def test_a_process_that_is_idle_ends_and_a_later_call_starts_another():
    with contextlib.closing(ProcessPool(os.getpid, 1, 0.1, idle_seconds=0.05)) as own:
        first = own.setup_result()
        until(lambda: own.is_empty and not psutil.pid_exists(first))
        assert own.call(os.getpid) != first


def test_a_timeout_says_where_the_call_was():
    with pytest.raises(ProcessTimeout) as timeout:
        call_once(re.match, "(a+)+b", "a" * 99, seconds=2)
    assert "in match" in timeout.value.frames[-1]


def test_a_process_that_spins_ends_with_its_parent():
    program = "import re, tasks.system.subprocesses as s; s.call_once(re.match, '(a+)+b', 'a' * 99, seconds=100)"
    with subprocess.Popen([sys.executable, "-c", program]) as parent:
        [child] = until(psutil.Process(parent.pid).children)
        until(lambda: child.cpu_times().user > 0.5)
        parent.send_signal(signal.SIGKILL)
    with contextlib.suppress(psutil.NoSuchProcess):
        until(lambda: not child.is_running() or child.status() == psutil.STATUS_ZOMBIE, 10)


def test_a_wait_for_a_slow_call_is_a_sign_of_life(pool):
    (pulse := liveness.Pulse()).adopt_thread()
    pool.call(time.sleep, 0.2)
    assert pulse.has_moved() and not pulse.has_moved()
