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

from femhjb.support.errstate import default_errstate
from femhjb.support.memory import available_memory

__all__ = ["in_parts", "own_threads"]

_MOST_THREADS = 8  # more would only queue for the interpreter
_BYTES_PER_THREAD = 2**29  # a stack, a heap and BLAS's buffer take 200 MB of addresses; BLAS aborts without


class _Shared:
    """The threads taken from BLAS, and how many computations are using them."""

    lock, restore = threading.Lock(), ExitStack()
    threads, users = 1, 0


if hasattr(os, "register_at_fork"):  # a child must not inherit the lock from a thread that it lacks
    os.register_at_fork(
        before=_Shared.lock.acquire, after_in_parent=_Shared.lock.release, after_in_child=_Shared.lock.release
    )


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


def _allowed_threads() -> int:
    """As many as BLAS has and memory holds. Apple's Accelerate cannot be asked, but obeys the environment."""
    counts = [blas.num_threads for blas in _blas().lib_controllers]
    limits = (os.environ.get(name, "") for name in ("VECLIB_MAXIMUM_THREADS", "OMP_NUM_THREADS"))
    count = min(counts or [os.cpu_count() or 1, *map(int, filter(str.isdecimal, limits))])
    return min(count, 1 + available_memory() // _BYTES_PER_THREAD) if count > 1 else 1


@contextmanager
def own_threads() -> Iterator[None]:
    """Take over the threads of BLAS, until the last of the blocks that overlap this one has ended.

    The block also runs under `default_errstate`.
    """
    with _Shared.lock:
        if not _Shared.users:
            _Shared.threads = _allowed_threads()
            _Shared.restore.enter_context(_blas().limit(limits=1))
        _Shared.users += 1
    try:
        with default_errstate():
            yield
    finally:
        with _Shared.lock:
            _Shared.users -= 1
            if not _Shared.users:
                _Shared.restore.close()
                _Shared.threads = 1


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
        for _ in range(min(_Shared.threads, _MOST_THREADS, len(parts)) - 1):
            helper = threading.Thread(target=copy_context().run, args=[take_turns])
            helper.start()
            helpers.append(helper)
    take_turns()
    for helper in helpers:
        helper.join()
    if faults:
        raise faults[0]
