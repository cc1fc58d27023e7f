"""Loops that are shared between cores, and the threads that are borrowed from BLAS for them."""

import subprocess
import sys
import threading
from unittest.mock import Mock

import numpy as np
import pytest
from threadpoolctl import ThreadpoolController, threadpool_info, threadpool_limits

import femhjb
from femhjb.support import threads
from femhjb.support.threads import in_parts, own_threads


def blas_threads():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


@pytest.mark.parametrize(("count", "size"), [(0, 3), (1, 3), (9, 3), (1000, 7)])
def test_the_parts_cover_each_index_once(count, size):
    visits = np.zeros(count, int)
    with threadpool_limits(2), own_threads():
        in_parts(lambda part: np.add(visits[part], 1, out=visits[part]), count, size)
    assert (visits == 1).all()


def test_a_limit_of_one_thread_holds():
    used = set()
    with threadpool_limits(1), own_threads():
        in_parts(lambda _: used.add(threading.get_ident()), 1000, 1)
    assert used == {threading.get_ident()}


def test_a_fault_in_any_part_is_raised_and_blas_gets_its_threads_back():
    with threadpool_limits(2):
        before = blas_threads()
        with pytest.raises(ZeroDivisionError), own_threads():
            in_parts(lambda part: 1 / (part.start - 700), 1000, 1)
        assert blas_threads() == before


def test_blocks_that_overlap_give_the_threads_back_only_at_the_end():
    with threadpool_limits(2):
        before, first, second = blas_threads(), own_threads(), own_threads()
        first.__enter__(), second.__enter__(), first.__exit__(None, None, None)
        assert blas_threads() <= {1}
        second.__exit__(None, None, None)
        assert blas_threads() == before


def test_results_do_not_depend_on_the_number_of_threads():
    def figures(count):
        with threadpool_limits(count):
            solution = femhjb.solve(femhjb.TemperatureControl("(x**2 - 1)**2 + 0.2*x + y**2"))
            return solution.error, solution.stationary_density().tv_to_gibbs(0.3)

    assert figures(1) == figures(2)


def test_a_thread_can_go_on_after_the_main_one_has_ended():
    script = """
import threading
from femhjb.support.threads import in_parts, own_threads

@own_threads()
def late():
    threading.main_thread().join()
    in_parts(lambda part: print(part.start), 2, 1)

threading.Thread(target=late).start()
"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True).stdout.split() == [b"0", b"1"]


def threads_used(count):
    """The threads that take part in a loop which waits for that many."""
    used, meeting = set(), threading.Barrier(count, timeout=30)
    with own_threads():
        in_parts(lambda _: (used.add(threading.current_thread()), meeting.wait()), 6 * count, 1)
    return used


@pytest.fixture
def unseen_blas(monkeypatch):
    """As with Accelerate, on a machine of four cores."""
    monkeypatch.setattr(threads, "_blas", lambda: ThreadpoolController().select(user_api="none"))
    monkeypatch.setattr(threads, "available_memory", lambda: 2**40)
    monkeypatch.setattr("os.cpu_count", lambda: 4)
    for name in ("OMP_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"):
        monkeypatch.delenv(name, raising=False)


def test_with_no_blas_in_sight_the_cores_and_the_environment_count(unseen_blas, monkeypatch):
    assert [thread.is_alive() for thread in threads_used(4)].count(False) == 3
    monkeypatch.setenv("VECLIB_MAXIMUM_THREADS", "2")
    assert len(threads_used(2)) == 2


def test_threads_are_spared_when_memory_is_short(unseen_blas, monkeypatch):
    monkeypatch.setattr(threads, "available_memory", lambda: 2**27)
    assert threads_used(1) == {threading.current_thread()}


def test_a_thread_that_cannot_start_leaves_its_parts_to_the_others(unseen_blas, monkeypatch):
    monkeypatch.setattr(threading.Thread, "start", Mock(side_effect=RuntimeError("can't start new thread")))
    assert threads_used(1) == {threading.current_thread()}
