"""Running independent jobs on this machine's cores or on a Dask cluster."""

import contextlib
import os
import signal
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping
from functools import partial
from importlib.machinery import ModuleSpec
from typing import Any, ClassVar, Self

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
_ONE_THREAD = dict.fromkeys(
    ["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"], "1"
)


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

    crew, cores = _Crew(jobs, deliver), min(loky.cpu_count(), len(jobs))
    helpers = [threading.Thread(target=crew.assist, args=(rank,)) for rank in range(1, cores)]
    with threadpool_limits(1 if helpers else None):
        try:
            for helper in helpers:
                helper.start()
            crew.lead()
        finally:
            crew.dismiss()
            for helper in filter(threading.Thread.is_alive, helpers):
                helper.join()


class _Crew:
    """A queue of jobs that the calling thread shares with threads that each drive one process."""

    def __init__(self, jobs: Jobs, deliver: Deliver) -> None:
        self._jobs, self._deliver = jobs, deliver
        self._waiting, self._away = deque(jobs), 0
        self._change, self._over = threading.Condition(), threading.Event()
        self._fault: Exception | None = None

    def lead(self) -> None:
        while True:
            with self._change:
                self._change.wait_for(lambda: self._waiting or not self._away or self._fault)
                if self._fault:
                    raise self._fault
                if not self._waiting:
                    return
                number = self._waiting.popleft()
            outcome = self._jobs[number]()
            with self._change:
                self._deliver(number, outcome)

    def dismiss(self) -> None:
        self._over.set()

    def assist(self, rank: int) -> None:
        """Join in as that helper, counted from 1, once the jobs that wait seem to be worth it."""
        started, backlog, process = time.monotonic(), -1.0, _Process.woken()
        while not process and backlog < rank * _WORTHWHILE:
            if self._over.wait(_WORTHWHILE / 20):
                return
            waiting = len(self._waiting)
            backlog = (time.monotonic() - started) * waiting / max(len(self._jobs) - waiting, 1)
        # If no process starts, or a job or its result cannot be sent, the rest is left to the caller.
        with contextlib.suppress(Exception), process or _Process() as process:
            # This imports what the jobs need, while the caller is still free to take them all.
            process.call(partial(callable, next(iter(self._jobs.values()))), self._over)
            while (number := self._claim()) is not None:
                self._delegate(number, process)

    def _claim(self) -> int | None:
        with self._change:
            if self._over.is_set() or not self._waiting:
                return None
            self._away += 1
            return self._waiting.popleft()

    def _delegate(self, number: int, process: "_Process") -> None:
        outcome = unfinished = object()
        try:
            outcome = process.call(self._jobs[number], self._over)
        except ChildProcessError as error:
            outcome = error
        finally:
            with self._change:
                try:
                    if outcome is unfinished:
                        self._waiting.append(number)
                    else:
                        self._deliver(number, outcome)
                except Exception as error:
                    self._fault = error
                self._away -= 1
                self._change.notify()


class _Process:
    """One worker, which loky starts without running the main script again, and replaces if it dies.

    After a ``with`` block that went well it rests for a while, since a start costs as much as several rows.
    """

    _resting: ClassVar[list["_Process"]] = []

    def __init__(self) -> None:
        self._executor, self._origin = self._started(), _surroundings()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, fault: type[BaseException] | None, *_: object) -> None:
        if fault:
            self.close()
            return
        self._origin = _surroundings() | self._origin
        self._alarm = threading.Timer(_REST, self._expire)
        self._alarm.daemon = True
        self._resting.append(self)
        self._alarm.start()

    @classmethod
    def woken(cls) -> "_Process | None":
        """A resting process, if there is one that would answer as a new one does."""
        for process in list(cls._resting):
            now = _surroundings()
            if all(now.get(name) == was for name, was in process._origin.items()):
                with contextlib.suppress(ValueError):  # another thread came first
                    cls._resting.remove(process)
                    process._alarm.cancel()
                    return process
        return None

    def _expire(self) -> None:
        with contextlib.suppress(ValueError):  # it has just been woken
            self._resting.remove(self)
            self.close()

    def call(self, job: Callable[[], Any], over: threading.Event) -> Any:
        from loky import wait
        from loky.process_executor import TerminatedWorkerError

        for _ in range(_ATTEMPTS):
            with contextlib.suppress(TerminatedWorkerError):  # from submit, if the worker died while idle
                future = self._executor.submit(job)
                while not wait([future], timeout=0.02).done:
                    if over.is_set():
                        raise InterruptedError
                return future.result()
            self.close()
            self._executor = self._started()
        raise ChildProcessError(f"{_ATTEMPTS} workers died on this row, perhaps for want of memory.")

    def close(self) -> None:
        self._executor.shutdown(kill_workers=True)

    @staticmethod
    def _started() -> Any:
        from loky import ProcessPoolExecutor

        return ProcessPoolExecutor(1, initializer=_follow, initargs=(os.getpid(),), env=_ONE_THREAD)


def _surroundings() -> dict[str, Any]:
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
