"""Tune and time a baseline with the answer in hand.

A rung is one choice of settings, and a ladder is a list of ever finer rungs. A baseline is credited with
its fastest rung that meets the tolerance, and pays for no search and no error estimate. If no rung
meets it, the most accurate one gives a lower bound on the time. `--tune` climbs the ladders and stores
the best rungs in rungs.json. Without it, the stored rungs are timed, and printed as one JSON line a job.
"""

import argparse
import json
import sys
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
from cases import JOBS, Job
from threadpoolctl import threadpool_limits

__all__ = ["Baseline", "Run", "Rung", "best_of", "main", "measure", "select_jobs"]

RUNGS = Path(__file__).with_name("rungs.json")
KEPT_RUNGS = 3
CONTENDER = 1.5  # a rung this close to the fastest may win on another machine
REPEAT_BELOW_S = 2.0

Rung = dict[str, float]
Solver = Callable[..., tuple[list[float], int]]


@dataclass(frozen=True)
class Baseline:
    """`run(case, **rung)` gives the figures and the unknowns, and also takes `threads` if `threaded`."""

    name: str
    run: Solver
    ladders: Callable[[Job], list[list[Rung]]]
    threaded: bool


@dataclass(frozen=True)
class Run:
    """`error` is the largest absolute one, and `promise_kept` judges by what femhjb's `tol` promises."""

    seconds: float
    error: float
    unknowns: int
    rung: Rung
    promise_kept: bool = False


def measure(solver: Solver, job: Job, rung: Rung, clock: Callable[[], float] = time.perf_counter) -> Run:
    start = clock()
    figures, unknowns = solver(job.case, **rung)
    seconds = clock() - start
    return Run(
        seconds, job.case.error(figures), int(unknowns), rung, job.case.keeps_promise(figures, job.tol)
    )


def best_of(solver: Solver, job: Job, first: Run) -> Run:
    """The fastest of `first` and two repeats. A long run is steady enough as it is."""
    repeats = [measure(solver, job, first.rung) for _ in range(2 if first.seconds < REPEAT_BELOW_S else 0)]
    return min([first, *repeats], key=lambda run: run.seconds)


def select_jobs(words: list[str]) -> list[Job]:
    """The jobs whose names contain any of `words`, or all."""
    return [job for job in JOBS if not words or any(word in job.name for word in words)]


def _ranked(runs: list[Run], tol: float) -> list[Run]:
    """Those that meet `tol`, fastest first, or else the most accurate one."""
    met = sorted((run for run in runs if run.error <= tol), key=lambda run: run.seconds)
    return met or [min(runs, key=lambda run: run.error)]


def _tune(baseline: Baseline, job: Job, limit: float) -> list[Rung]:
    """Climb each ladder until a rung meets the tolerance, or is slower than `limit` or the best so far."""
    runs = []
    for rungs in baseline.ladders(job):
        for rung in rungs:
            runs.append(run := measure(baseline.run, job, rung, time.process_time))
            print(job.name, run, file=sys.stderr)
            if run.error <= job.tol:
                limit = min(limit, run.seconds)
            if run.error <= job.tol or run.seconds > limit:
                break
    best = _ranked(runs, job.tol)[:KEPT_RUNGS]
    return [run.rung for run in best if run.seconds <= CONTENDER * best[0].seconds]


def _time(baseline: Baseline, job: Job, rungs: list[Rung]) -> dict[str, Run]:
    """The credited run, and a coarser one on its ladder to show the trend of error against time."""
    best = _ranked([measure(baseline.run, job, rung) for rung in rungs], job.tol)[0]
    ladder = next(ladder for ladder in baseline.ladders(job) if best.rung in ladder)
    place = ladder.index(best.rung)
    coarser = measure(baseline.run, job, ladder[max(place - 2, 0)]) if place else best
    finalists = {1: [best], 2: []}  # by the number of BLAS threads
    if baseline.threaded:
        # A threaded BLAS may help the solver's own threads or fight them.
        for blas_threads in (2, 1) if best.seconds < REPEAT_BELOW_S else (2,):
            with threadpool_limits(blas_threads):
                finalists[blas_threads].append(measure(baseline.run, job, best.rung | {"threads": 2}))
    best = _ranked(finalists[1] + finalists[2], job.tol)[0]
    with threadpool_limits(1 if best in finalists[1] else 2):
        return {"best": best_of(baseline.run, job, best), "coarser": coarser}


def main(baseline: Baseline) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", help="parts of job names, such as banana2d or @1e-04")
    parser.add_argument("--tune", action="store_true", help="find the best rungs and store them")
    parser.add_argument("--limit", type=float, default=10, help="in tuning, seconds past which a ladder ends")
    options = parser.parse_args()
    stored = json.loads(RUNGS.read_text(encoding="utf-8"))
    own = stored.setdefault(baseline.name, {})
    # Rungs that are too coarse overflow, and are judged by their error like any other.
    with threadpool_limits(1), np.errstate(all="ignore"):
        measure(baseline.run, JOBS[0], baseline.ladders(JOBS[0])[0][0])  # warms the process
        for job in filter(baseline.ladders, select_jobs(options.jobs)):
            if options.tune:
                own[job.name] = _tune(baseline, job, options.limit)
                RUNGS.write_text(json.dumps(stored, indent=1) + "\n", encoding="utf-8")
            elif job.name in own:
                runs = _time(baseline, job, own[job.name])
                print(json.dumps({job.name: {role: asdict(run) for role, run in runs.items()}}), flush=True)
