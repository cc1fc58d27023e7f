"""Measure the growth of time and memory, and time the other public calls.

    python benchmarks/calls.py                  # every measure; use an idle Linux machine
    python benchmarks/calls.py sweep points     # some of them
    python benchmarks/calls.py --large          # also two million unknowns in 2D and one million in 3D
    python benchmarks/calls.py plot --dims 3    # a call in 3D, where by default it runs in 1D and 2D

The exit status is 1 if a measure fails to run.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from cases import CASES, JOBS, Case
from compare import posed, run_femhjb
from report import machine, markdown
from scipy.interpolate import LinearNDInterpolator

import femhjb

WELL = CASES["doublewell2d"]
WELL_3D = CASES["doublewell3d"]
REPEAT_BELOW_S = 0.7
LINE = (-np.inf, np.inf)


class Measure(NamedTuple):
    name: str
    measured: str


def once(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def fastest(call: Callable[[], object], repeat_below: float = REPEAT_BELOW_S) -> float:
    """The best of three runs, or one long run."""
    first = once(call)
    return min(first, once(call), once(call)) if first < repeat_below else first


def ratio(name: str, ours: float, other: float, unit: str = "s") -> Measure:
    measured = f"{ours / other:.2f}× ({ours:.3g} {unit} against {other:.3g} {unit})"
    return Measure(name, measured)


def python(*arguments: str) -> str:
    return subprocess.run([sys.executable, *arguments], stdout=subprocess.PIPE, text=True, check=True).stdout


def footprint(case: Case, **goal: float) -> dict[str, float]:
    arguments = {
        name: getattr(case.problem, name) for name in ("temperature_range", "discount", "exploration")
    }
    script = str(Path(__file__).with_name("footprint.py"))
    return json.loads(python(script, case.problem.landscape, json.dumps(arguments), json.dumps(goal)))


def growth(case: Case, unknowns: int) -> Iterator[Measure]:
    """Meshes come in steps, so each factor is scaled to ten times the unknowns as a power law."""
    few, many = footprint(case, unknowns=unknowns), footprint(case, unknowns=10 * unknowns)
    power = 1 / np.log10(many["unknowns"] / few["unknowns"])
    for name, key, scale, unit in ("time", "seconds", 1, "s"), ("memory", "bytes", 1e9, "GB"):
        factor = (many[key] / few[key]) ** power
        runs = " to ".join(f"{run[key] / scale:.3g} {unit} for {run['unknowns']:,}" for run in (few, many))
        target = f"{case.problem.dim}D {name} for ten times the unknowns"
        yield Measure(target, f"{factor:.1f}× ({runs})")


def capacity(case: Case, unknowns: int) -> Iterator[Measure]:
    run = footprint(case, unknowns=unknowns)
    measured = f"{run['bytes'] / 1e9:.1f} GB and {run['seconds']:.0f} s for {run['unknowns']:,}"
    yield Measure(f"{unknowns:,} unknowns in {case.problem.dim}D", measured)


def memory() -> Iterator[Measure]:
    """Each case at its tightest tolerance."""
    jobs = {job.case.name: job for job in JOBS if job.case.group in ("2D", "deep")}
    peak, name = max((footprint(job.case, tol=job.tol)["bytes"], job.name) for job in jobs.values())
    yield Measure("Peak memory of the 2D reference cases", f"{peak / 1e9:.2f} GB ({name})")


def points() -> Iterator[Measure]:
    """Both sides are timed after a first call, so neither pays for its search structure."""
    solution = femhjb.solve(posed(WELL))
    nodes = solution._pair.answer.space.nodes.T
    nodes = nodes[solution.holds(nodes)]
    linear = LinearNDInterpolator(nodes, solution.value(nodes))
    cloud = solution.center + solution.radius * np.random.default_rng(0).uniform(-0.6, 0.6, (10**6, 2))
    linear(cloud[:1])
    ours, other = fastest(partial(solution.value, cloud)), fastest(partial(linear, cloud))
    yield ratio("v at a million points, against LinearNDInterpolator", ours, other)


def simulate() -> Iterator[Measure]:
    solution, paths, steps, step = femhjb.solve(posed(WELL)), 10_000, 500, 2e-3

    def euler() -> None:
        rng, state = np.random.default_rng(0), np.zeros((2, paths))
        for _ in range(steps):
            x, y = state
            gradient = np.array([4 * x * (x * x - 1) + 0.3, 2 * y])
            state += np.sqrt(2 * 0.3 * step) * rng.standard_normal(state.shape) - step * gradient

    solution.simulate([0, 0], step, paths=1)  # tabulates the policy
    ours = fastest(lambda: solution.simulate([0, 0], steps * step, paths=paths, seed=0, step=step))
    name = f"A step of `simulate` on {paths:,} paths, against a NumPy Euler step"
    yield ratio(name, 1e3 * ours / steps, 1e3 * fastest(euler) / steps, "ms")


def cold() -> Iterator[Measure]:
    seconds = fastest(partial(python, "-m", "femhjb", "solve", WELL.problem.landscape, "--json"), np.inf)
    yield Measure("A cold `femhjb solve --json` on doublewell2d", f"{seconds:.2f} s")


def sweep() -> Iterator[Measure]:
    """A separate solve finds the same figures as a row."""
    problem, weights = posed(WELL), np.geomspace(1, 0.01, 20)

    def separately() -> None:
        for weight in weights:
            density = femhjb.solve(problem.replace(exploration=weight)).stationary_density()
            density.nearest_gibbs(), density.expectation(problem.landscape)

    def together() -> None:
        if failures := [
            row["failure"] for row in femhjb.sweep(problem, exploration=weights) if row["failure"]
        ]:
            raise femhjb.ConvergenceError(failures[0])

    serial = once(separately)
    for workers in "new", "running":
        yield ratio(
            f"A sweep over 20 values with {workers} workers, against 20 solves", once(together), serial
        )


def written_out() -> femhjb.ControlProblem:
    return femhjb.ControlProblem(
        ["-4*x*(x**2 - 1) - 0.3", "-2*y"], "sqrt(2*u)", cost=WELL.problem.landscape, controls=(0.1, 1)
    )


def general() -> Iterator[Measure]:
    ours, special = fastest(lambda: femhjb.solve(written_out())), fastest(lambda: femhjb.solve(posed(WELL)))
    yield ratio("Temperature control as a `ControlProblem`, against its special form", ours, special)


MEASURES = {
    "growth2d": partial(growth, WELL, 20_000),
    "growth3d": partial(growth, WELL_3D, 10_000),
    "memory": memory,
    "points": points,
    "simulate": simulate,
    "cold": cold,
    "sweep": sweep,
    "general": general,
}
LARGE = {"large2d": partial(capacity, WELL, 2_000_000), "large3d": partial(capacity, WELL_3D, 1_000_000)}


def public_calls(dim: int, folder: Path) -> dict[str, Callable[[], float]]:
    """For each call, a function that times it at the default tolerance."""
    axes, controls = "xyz"[:dim], ["u"] if dim == 1 else ["u1", "u2"]
    squares, effort = (" + ".join(f"{name}**2" for name in names) for names in (axes, controls))
    formula = "(x**2 - 1)**2 + 0.3*x" + "".join(f" + {name}**2" for name in axes[1:])
    regulator = partial(femhjb.ControlProblem, [*controls, "-z"][:dim], 1, controls=[LINE] * len(controls))
    solved = cache(lambda: femhjb.solve(femhjb.TemperatureControl(formula)))
    start, file = [1.0, 0.0, 0.0][:dim], folder / "solution.npz"

    def landscape(x: np.ndarray) -> float:
        return (x[0] ** 2 - 1) ** 2 + 0.3 * x[0] + sum(x[1:] ** 2)

    def solving(pose: Callable[[], object]) -> Callable[[], float]:
        return lambda: fastest(lambda: femhjb.solve(pose()), 0.3)

    def using(
        call: Callable[..., object], prepare: Callable[..., object] = lambda solution: solution
    ) -> Callable[[], float]:
        """One run on a fresh copy of the solution, which has cached nothing."""
        return lambda: once(partial(call, prepare(femhjb.load(solved().save(file)))))

    return {
        "solve": solving(lambda: femhjb.TemperatureControl(formula)),
        "solve_callable": solving(lambda: femhjb.TemperatureControl(landscape, dim=dim)),
        "solve_regulator": solving(lambda: regulator(cost=f"{squares} + {effort}")),
        "solve_horizon": solving(lambda: regulator(cost=effort, horizon=1, terminal=f"log(1 + {squares})")),
        "stationary_density": using(lambda solution: solution.stationary_density()),
        "temperature": using(lambda solution: solution.temperature(start)),
        "nearest_gibbs": using(lambda density: density.nearest_gibbs(), femhjb.Solution.stationary_density),
        "evolve": using(lambda solution: solution.evolve(start, [1.0])),
        "relaxation_rate": using(lambda solution: solution.relaxation_rate()),
        "hitting_time": using(lambda solution: solution.hitting_time("x < -1")([start])),
        "export": using(lambda solution: solution.export(folder / "solution.vtu")),
        "plot": using(lambda solution: solution.plot(folder / "solution.png")),
        "save": using(lambda solution: solution.save(folder / "copy.npz")),
        "load": using(lambda path: femhjb.load(path), lambda _: file),
    }


def attempted(name: str, measure: Callable[[], object]) -> object:
    """What the measure gives, or None if it fails, so that the others are not lost."""
    start = time.perf_counter()
    try:
        outcome = measure()
    except (femhjb.ConvergenceError, femhjb.InputError, subprocess.CalledProcessError) as error:
        print(f"{name} failed: {error}", file=sys.stderr)
        return None
    print(f"{name} took {time.perf_counter() - start:.1f} s", file=sys.stderr)
    return outcome


def main(folder: Path) -> int:
    calls = {dim: public_calls(dim, folder) for dim in (1, 2, 3)}
    known = [*MEASURES, *LARGE, *calls[1]]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("measures", nargs="*", default=[*MEASURES, *calls[1]], help=", ".join(known))
    parser.add_argument("--large", action="store_true", help=f"add {' and '.join(LARGE)}")
    parser.add_argument("--dims", type=int, nargs="+", choices=calls, default=(1, 2), help="of the calls")
    options = parser.parse_args()
    if unknown := set(options.measures) - set(known):
        parser.error(f"{sorted(unknown)} are not among {', '.join(known)}")
    chosen = {*options.measures, *(LARGE if options.large else ())}

    run_femhjb(WELL, 1e-2)  # warms the process
    measured, times = [], []
    for name, measure in (MEASURES | LARGE).items():
        if name in chosen:
            found = attempted(name, partial(list, measure())) or [Measure(name, "failed")]
            measured += found
    for name in filter(chosen.__contains__, calls[1]):
        seconds = (attempted(name, calls[dim][name]) for dim in options.dims)
        times.append((name, *("failed" if taken is None else f"{taken:.3g} s" for taken in seconds)))
    headers = ["what", "measured"], ["call", *(f"{dim}D" for dim in options.dims)]
    for header, rows in zip(headers, (measured, times), strict=True):
        if rows:
            print(markdown(header, rows), end="\n\n")
    print(machine())
    return int(any("failed" in row for row in measured + times))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(main(Path(scratch)))
