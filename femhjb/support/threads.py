"""Sharing loops over arrays between cores.

The matrices here are too small for BLAS to share out: its threads slow them down, and spin between calls.
So while we compute, BLAS keeps to one thread, and we use as many as it was allowed. A limit that the user
sets, by ``OMP_NUM_THREADS`` or threadpoolctl, thus holds for us too. Results do not depend on it.
No thread outlives its loop, so a forked process inherits none.
"""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import copy_context
from functools import cache

from threadpoolctl import ThreadpoolController

__all__ = ["in_parts", "own_threads"]

_MOST_THREADS = 8  # more would only queue for the interpreter


class _Loan:
    """The threads taken from BLAS, and how many computations are using them."""

    lock, restore = threading.Lock(), ExitStack()
    threads, borrowers = 1, 0


if hasattr(os, "register_at_fork"):  # a child must not inherit the lock from a thread that it lacks
    os.register_at_fork(
        before=_Loan.lock.acquire, after_in_parent=_Loan.lock.release, after_in_child=_Loan.lock.release
    )


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


@contextmanager
def own_threads() -> Iterator[None]:
    """Take over the threads of BLAS, until the last of the blocks that overlap this one has ended."""
    with _Loan.lock:
        if not _Loan.borrowers:
            _Loan.threads = min((blas.num_threads for blas in _blas().lib_controllers), default=1)
            _Loan.restore.enter_context(_blas().limit(limits=1))
        _Loan.borrowers += 1
    try:
        yield
    finally:
        with _Loan.lock:
            _Loan.borrowers -= 1
            if not _Loan.borrowers:
                _Loan.restore.close()
                _Loan.threads = 1


def in_parts(work: Callable[[slice], object], count: int, size: int) -> None:
    """Call ``work`` on slices of that ``size`` which cover ``range(count)``, several at once if we may."""
    parts = [slice(start, start + size) for start in range(0, count, size)]
    waiting, faults, helpers = iter(parts), [], []

    def take_turns() -> None:
        try:
            for part in waiting:
                work(part)
        except BaseException as fault:
            faults.append(fault)
            parts.clear()  # the others stop too

    with suppress(RuntimeError):  # the system has no thread to give, so fewer share the work
        for _ in range(min(_Loan.threads, _MOST_THREADS, len(parts)) - 1):
            helper = threading.Thread(target=copy_context().run, args=[take_turns])
            helper.start()
            helpers.append(helper)
    take_turns()
    for helper in helpers:
        helper.join()
    if faults:
        raise faults[0]
