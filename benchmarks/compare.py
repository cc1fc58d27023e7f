"""Time femhjb beside the NGSolve and grid baselines, in one run. Use an idle machine.

    python benchmarks/compare.py                    # every job
    python benchmarks/compare.py banana2d @1e-06    # the jobs whose names contain one of these
    python benchmarks/compare.py --docs             # put the plot in docs/images

A job runs from the formula to v at the probes, the mean of f and the TV distances, in a warm process.
femhjb is told `tol` alone. Every solver's error is the largest absolute error among those figures.
A baseline must bring that error below `tol`, and femhjb must keep the promise of `tol`.
"""

import argparse
import json
import subprocess
import sys
from dataclasses import asdict
from pathlib import Path
from statistics import geometric_mean

import numpy as np
from cases import Case, Job
from ladder import Run, best_of, measure, select_jobs
from matplotlib.figure import Figure
from report import machine, markdown

import femhjb

HERE = Path(__file__).parent
RESULTS = HERE.parent / "results"
BASELINES = {"NGSolve": "baseline_ngsolve.py", "grid": "baseline_grid.py"}
STYLES = {"femhjb": ("#0072b2", "o"), "NGSolve": ("#d55e00", "s"), "grid": ("#009e73", "^")}

# For each job's name, the credited run ("best") and a less accurate one for the plot ("coarser").
Timings = dict[str, dict[str, Run]]


def posed(case: Case) -> femhjb.TemperatureControl:
    return femhjb.TemperatureControl(
        case.problem.landscape,
        temperature_range=case.problem.temperature_range,
        discount=case.problem.discount,
        exploration=case.problem.exploration,
    )


def run_femhjb(case: Case, tol: float) -> tuple[list[float], int]:
    radius = np.linalg.norm(case.probes, axis=1).max()
    solution = femhjb.solve(posed(case), tol=tol, radius=radius, progress=False)
    density = solution.stationary_density()
    figures = [density.expectation(case.problem.landscape), *density.tv_to_gibbs(np.array(case.betas))]
    return [*solution.value(case.probes), *figures], solution.unknowns


def time_femhjb(jobs: list[Job]) -> Timings:
    """A job that femhjb refuses is reported and left out."""
    run_femhjb(jobs[0].case, 1e-2)  # warms the process
    timings = {}
    for job in jobs:
        try:
            coarser, first = (measure(run_femhjb, job, {"tol": tol}) for tol in (10 * job.tol, job.tol))
            timings[job.name] = {"best": best_of(run_femhjb, job, first), "coarser": coarser}
        except femhjb.ConvergenceError as error:
            print(f"femhjb refused {job.name}: {error}", file=sys.stderr)
    return timings


def time_baseline(script: str, jobs: list[Job]) -> Timings:
    """In a process of its own, since NGSolve's idle threads would spin against the other solvers."""
    command = [sys.executable, str(HERE / script), *(job.name for job in jobs)]
    lines = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout.splitlines()
    return _timings({name: runs for line in lines for name, runs in json.loads(line).items()})


def _timings(plain: dict) -> Timings:
    return {name: {role: Run(**run) for role, run in runs.items()} for name, runs in plain.items()}


def _credited(timings: Timings, job: Job) -> Run | None:
    return timings.get(job.name, {}).get("best")


def _time_cell(solver: str, run: Run | None, job: Job) -> str:
    if run is None:
        return "–"
    mark = "missed: " * (not run.promise_kept) if solver == "femhjb" else "> " * (run.error > job.tol)
    return f"{mark}{run.seconds:.3g} s ({run.error:.1e})"


def _speedup_cell(ours: Timings, theirs: Timings, jobs: list[Job]) -> str:
    """The geometric mean over the jobs that the baseline ran. It has none if femhjb failed one of them."""
    ratios, bound = [], ""
    for job in jobs:
        if other := _credited(theirs, job):
            own = _credited(ours, job)
            if own is None or not own.promise_kept:
                return "–"
            ratios.append(other.seconds / own.seconds)
            if other.error > job.tol:
                bound = "> "
    return f"{bound}{geometric_mean(ratios):.2f}×" if ratios else "–"


def table(results: dict[str, Timings], jobs: list[Job]) -> str:
    def speedups(jobs: list[Job]) -> list[str]:
        return [_speedup_cell(results["femhjb"], results[name], jobs) for name in BASELINES]

    header = ["case", "tol", *results, *(f"{name} / femhjb" for name in BASELINES)]
    rows = []
    for group in dict.fromkeys(job.case.group for job in jobs):
        members = [job for job in jobs if job.case.group == group]
        for job in members:
            times = [_time_cell(name, _credited(timings, job), job) for name, timings in results.items()]
            rows.append([job.case.name, f"{job.tol:.0e}", *times, *speedups([job])])
        if len(members) > 1:
            rows.append([f"**geometric mean: {group}**", *[""] * (1 + len(results)), *speedups(members)])
    return (
        f"{markdown(header, rows)}\n\n"
        "The largest absolute error is in brackets. A time after > did not bring it below tol, and is\n"
        "a lower bound. femhjb is held to its promise: v within tol·max(1, |v|), the mean of f within\n"
        "10·tol, and each TV distance within tol."
    )


def plot(results: dict[str, Timings], jobs: list[Job], path: Path) -> None:
    """Error against time, one panel a case."""
    names = list(dict.fromkeys(job.case.name for job in jobs))
    columns = min(3, len(names))
    rows = -(-len(names) // columns)
    figure = Figure(figsize=(3.4 * columns, 2.6 * rows + 0.6), layout="constrained")
    for place, name in enumerate(names, 1):
        axes = figure.add_subplot(rows, columns, place, title=name, xscale="log", yscale="log")
        own_jobs = [job for job in jobs if job.case.name == name]
        for solver, timings in results.items():
            runs = [run for job in own_jobs for run in timings.get(job.name, {}).values()]
            runs.sort(key=lambda run: run.seconds)
            color, marker = STYLES[solver]
            axes.plot(
                [r.seconds for r in runs], [r.error for r in runs], color=color, marker=marker, label=solver
            )
        for job in own_jobs:
            axes.axhline(
                job.tol, color="0.6", linestyle=":", label="tolerance" if job is own_jobs[0] else None
            )
        axes.xaxis.set_major_formatter("{x:g}")
        axes.xaxis.set_minor_formatter("")
        axes.set_xlim(
            10 ** np.floor(np.log10(axes.dataLim.x0)) / 1.2, 10 ** np.ceil(np.log10(axes.dataLim.x1)) * 1.2
        )
    figure.supxlabel("time (s)")
    figure.supylabel("largest error")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=4, frameon=False)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=130)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("jobs", nargs="*", help="parts of job names")
    parser.add_argument("--docs", action="store_true", help="write the plot to docs/images, not results")
    parser.add_argument("--reuse-baselines", action="store_true", help="take their times from the last run")
    options = parser.parse_args()
    jobs, record = select_jobs(options.jobs), RESULTS / "compare.json"
    if not jobs:
        parser.error(f"no job's name contains any of {options.jobs}")

    results = {"femhjb": time_femhjb(jobs)}
    for name, script in BASELINES.items():
        if options.reuse_baselines:
            results[name] = _timings(json.loads(record.read_text(encoding="utf-8"))["timings"][name])
        else:
            results[name] = time_baseline(script, jobs)
    RESULTS.mkdir(exist_ok=True)
    record.write_text(
        json.dumps({"machine": machine(), "timings": results}, default=asdict, indent=1), encoding="utf-8"
    )
    print(table(results, jobs), machine(), sep="\n\n")
    plot(
        results,
        jobs,
        (HERE.parent / "docs" / "images" if options.docs else RESULTS) / "error-against-time.png",
    )


if __name__ == "__main__":
    main()
