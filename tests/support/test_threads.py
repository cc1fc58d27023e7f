"""Loops that are shared between cores, and the threads that are borrowed from BLAS for them."""

import subprocess
import sys
import threading

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import femhjb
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
    def figures(threads):
        with threadpool_limits(threads):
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
