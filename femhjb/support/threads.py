"""Sharing loops over arrays between cores.

The matrices here are too small for BLAS to share out: its threads slow them down, and spin between calls.
So while we compute, BLAS keeps to one thread, and we use as many as it was allowed. A limit that the user
sets, by ``OMP_NUM_THREADS`` or threadpoolctl, thus holds for us too. Results do not depend on it.
"""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from contextvars import copy_context
from functools import cache

from threadpoolctl import ThreadpoolController

__all__ = ["in_parts", "own_threads"]

_MOST_THREADS = 8  # more would only queue for the interpreter
_POOL = ThreadPoolExecutor(_MOST_THREADS - 1, "femhjb")


class _Loan:
    """The threads taken from BLAS, and how many computations are using them."""

    lock, restore = threading.Lock(), ExitStack()
    threads, borrowers = 1, 0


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
    waiting = iter(parts)

    def take_turns() -> None:
        for part in waiting:
            work(part)

    others = min(_Loan.threads, _MOST_THREADS, len(parts)) - 1
    helpers: list[Future[None]] = []
    with suppress(RuntimeError):  # the pool closes when the main thread ends, though others may still solve
        for _ in range(others):
            helpers.append(_POOL.submit(copy_context().run, take_turns))
    try:
        take_turns()
    finally:
        for helper in helpers:
            if not helper.cancel():
                helper.result()
