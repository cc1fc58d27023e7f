"""Running independent jobs on this machine's cores or on a Dask cluster."""

import contextlib
import logging
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Mapping
from functools import partial
from importlib.machinery import ModuleSpec
from queue import Empty, SimpleQueue
from typing import Any

import psutil
from threadpoolctl import threadpool_limits

from femhjb.support.errors import InputError

__all__ = ["run_here", "run_on_cluster"]

Jobs = Mapping[int, Callable[[], Any]]
Deliver = Callable[[int, Any], None]
"""Takes a job's number and its result or, if the job was lost, an exception."""

_WORTHWHILE = 1.0  # seconds of waiting work that repay the start of one more process
_REST = 20.0  # seconds for which an idle process waits for the next sweep
_ATTEMPTS = 2
_POLL = 0.02  # seconds
_ONE_THREAD = dict.fromkeys(
    ["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"], "1"
)
_idle: list[tuple[Any, dict[str, Any], float]] = []  # each executor, its `_inherited` state, and its expiry


def run_on_cluster(jobs: Jobs, deliver: Deliver, client: Any) -> None:
    """The scheduler gives the jobs of a lost worker to another, and gives up on one that kills several."""
    from distributed import as_completed

    numbers = {}
    try:
        for number, job in jobs.items():
            try:
                numbers[client.submit(job, pure=False)] = number
            except TypeError as error:  # Dask pickles on submission
                raise InputError(
                    "The problem or the measure cannot be sent to the cluster, as it holds something like a "
                    "lock or an open file. Create that inside the function, or leave client out."
                ) from error
        for future in as_completed(numbers, loop=client.loop):
            try:
                outcome = future.result()
            except Exception as error:
                outcome = error
            deliver(numbers.pop(future), outcome)
            future.release()
    finally:
        if numbers and client.status == "running":
            client.cancel(list(numbers))


def run_here(jobs: Jobs, deliver: Deliver) -> None:
    """The caller starts on the jobs at once. If they take long, a process on each other core joins in.

    So quick jobs never wait for a process to start, and jobs that cannot travel to one still get done.
    A process that is resting after earlier jobs joins in at once.
    """
    import loky

    if not jobs:
        return
    queue, cores = _Queue(jobs, deliver), min(loky.cpu_count(), len(jobs))
    threads = [threading.Thread(target=_feed_worker, args=(queue, rank)) for rank in range(1, cores)]
    with threadpool_limits(1 if threads else None):
        try:
            with contextlib.suppress(RuntimeError):  # the system has no thread to give
                for thread in threads:
                    thread.start()
            while (number := queue.waiting.get()) is not None and not queue.fault:
                queue.finish(number, jobs[number]())
        finally:
            queue.closed.set()
            for thread in filter(threading.Thread.is_alive, threads):
                thread.join()
    if queue.fault:
        raise queue.fault


class _Queue:
    """The numbers of the jobs that nobody has taken, followed by None once there is nothing to wait for."""

    def __init__(self, jobs: Jobs, deliver: Deliver) -> None:
        self.jobs, self._deliver, self._unfinished = jobs, deliver, len(jobs)
        self._lock, self.closed = threading.Lock(), threading.Event()
        self.fault: Exception | None = None
        self.waiting: SimpleQueue[int | None] = SimpleQueue()
        for number in jobs:
            self.waiting.put(number)

    def finish(self, number: int, outcome: Any) -> None:
        with self._lock:
            try:
                self._deliver(number, outcome)
            except Exception as error:  # for the caller's thread to raise
                self.fault = error
            self._unfinished -= 1
            if self.fault or not self._unfinished:
                self.closed.set()
                self.waiting.put(None)


def _feed_worker(queue: _Queue, rank: int) -> None:
    """Pass jobs to the worker of that rank, counted from 1, once those that wait seem worth its start."""
    import loky
    from loky.process_executor import TerminatedWorkerError

    started, backlog, now = time.monotonic(), -1.0, _inherited()
    executor, number = _idle_executor(now), None
    while not executor and backlog < rank * _WORTHWHILE:
        if queue.closed.wait(_POLL):
            return
        waiting = queue.waiting.qsize()
        backlog = (time.monotonic() - started) * waiting / max(len(queue.jobs) - waiting, 1)

    def call(job: Callable[[], Any]) -> Any:
        nonlocal executor
        for _ in range(_ATTEMPTS):
            executor = executor or _new_executor()
            with contextlib.suppress(TerminatedWorkerError):  # from submit, if the worker died while idle
                future = executor.submit(job)
                while not loky.wait([future], timeout=_POLL).done:
                    if queue.closed.is_set():
                        raise InterruptedError
                return future.result()
            executor = None
        return ChildProcessError(f"{_ATTEMPTS} workers died on this row, perhaps for want of memory.")

    try:
        # This imports what the jobs need, while the caller is still free to take them all.
        if (answer := call(partial(callable, next(iter(queue.jobs.values()))))) is not True:
            raise answer
        with contextlib.suppress(Empty):
            while not queue.closed.is_set() and (number := queue.waiting.get_nowait()) is not None:
                queue.finish(number, call(queue.jobs[number]))
                number = None
        _idle.append((executor, _inherited() | now, time.monotonic() + _REST))
    except Exception as error:  # no process starts, or a job or its result cannot be pickled
        if not queue.closed.is_set():
            logging.getLogger("femhjb").info("A worker leaves its rows to the caller: %r", error)
        if executor:
            executor.shutdown(kill_workers=True)
    finally:
        if number is not None or queue.closed.is_set():  # the caller needs the job back, or the final None
            queue.waiting.put(number)


def _new_executor() -> Any:
    """Each worker has its own, since one that dies would fail all the jobs of a shared executor.

    loky starts the worker without running the main script again, and ends it after `_REST`.
    """
    from multiprocessing import resource_tracker

    import loky

    executor = loky.ProcessPoolExecutor(
        1, timeout=_REST, initializer=_follow, initargs=(os.getpid(),), env=_ONE_THREAD
    )
    if sys.platform != "win32":  # the worker inherits this thread's mask, so Ctrl-C spares its imports
        resource_tracker.ensure_running()  # which would lift the mask later
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    return executor


def _idle_executor(now: dict[str, Any]) -> Any:
    """One whose worker still runs and would answer as a new one does, or None."""
    with contextlib.suppress(IndexError):
        while True:
            executor, inherited, expiry = _idle.pop()
            if time.monotonic() < expiry and inherited.items() <= now.items():
                return executor
    return None


def _inherited() -> dict[str, Any]:
    """What a new worker takes over from the caller. Reloading a module gives it a new spec."""
    specs = (getattr(module, "__spec__", None) for module in sys.modules.copy().values())
    # Specs compare by content, hence the id, which stays unique while the spec is held beside it.
    modules = {f"module {spec.name}": (id(spec), spec) for spec in specs if isinstance(spec, ModuleSpec)}
    return modules | {"process": (os.getpid(), os.getcwd(), list(sys.path), dict(os.environ))}


def _follow(caller: int) -> None:
    """Leave Ctrl-C to the caller, and end with the caller even if that is killed."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def watch() -> None:
        with contextlib.suppress(psutil.Error):
            process = psutil.Process(caller)
            while process.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.5)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
