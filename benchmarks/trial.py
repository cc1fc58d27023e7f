"""Test what `tol` promises, on seeded random problems, against independent solvers.

    python benchmarks/trial.py                              # seeds 0 to 299
    python benchmarks/trial.py --seeds 0 60 --family radial

Each case ends as one of:
    met           every promise that the reference can judge holds
    refused       femhjb raised InputError or ConvergenceError, having broken no promise so far
    missed        a promise is broken, or femhjb raised anything else
    timed out     no answer within the time limit
    no reference  the reference cannot certify v or the density to a fifth of `tol`

The exit status is 1 if any case is missed. References are kept under results/references.
"""

import argparse
import hashlib
import pickle
import signal
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from random_cases import FAMILIES, RandomCase, draw_case
from reference import Reference, solve_reference

import femhjb

CACHE = Path(__file__).parent.parent / "results" / "references"
OUTCOMES = ("met", "refused", "missed", "timed out", "no reference")
MARGIN = 5  # a reference figure judges only if it is this many times better than the promise
ROUNDING = 1e-9

# A promise's name, the least error that femhjb can have made, and the error allowed.
Check = tuple[str, float, float]


class OutOfTime(BaseException):
    """Not an Exception, so that no handler in the code under test swallows it."""


def cached_reference(case: RandomCase) -> Reference | None:
    """The reference, or None if it cannot certify v near the wells and the density."""
    path = CACHE / (hashlib.sha256(repr(case).encode()).hexdigest()[:16] + ".pickle")
    if not path.exists():
        try:
            result = solve_reference(case.problem, case.questions, case.tol / (2 * MARGIN))
        except ArithmeticError:
            result = None
        CACHE.mkdir(parents=True, exist_ok=True)
        path.with_suffix(".part").write_bytes(pickle.dumps(result))
        path.with_suffix(".part").replace(path)
    reference = pickle.loads(path.read_bytes())
    if reference is None:
        return None
    error = np.max([np.median(reference.errors["value"]), reference.errors["density"]])
    return reference if MARGIN * error <= case.tol else None


def checks(case: RandomCase, reference: Reference, dynamics: bool) -> Iterator[Check]:
    """Run femhjb on the case, yielding each comparison as soon as it can be made."""
    tol, problem, questions = case.tol, case.problem, case.questions

    def compare(name: str, found: object, allowed: float, floor: float, where: Any = ...) -> list[Check]:
        """The error over max(floor, |truth|), less the reference's own; nothing if that one is too large."""
        if name not in reference.figures:
            return []
        truth, doubt = reference.figures[name][where], reference.errors[name][where]
        scale = np.maximum(floor, abs(truth))
        errors = ((abs(found - truth) - doubt) / scale)[MARGIN * doubt <= allowed * scale]
        return [(name, errors.max(), allowed)] if errors.size else []

    def estimate(name: str, claimed: float, made: list[Check]) -> Iterator[Check]:
        yield from made
        yield f"{name}.error", claimed, tol
        yield (
            f"error against 3*{name}.error",
            np.max([0, *(check[1] for check in made)]),
            3 * claimed + ROUNDING,
        )

    landscape = case.rewrite(problem.landscape)
    control = femhjb.TemperatureControl(
        landscape,
        temperature_range=problem.temperature_range,
        discount=problem.discount,
        exploration=problem.exploration,
    )
    ball = {"radius": case.radius, "center": case.shift} if case.radius else {}
    solution = femhjb.solve(control, tol=tol, **ball)
    probes = case.place(questions.probes)
    held = solution.holds(probes)
    if case.radius:
        yield "probes not held", (~held & (np.linalg.norm(questions.probes, axis=1) < case.radius)).sum(), 0
    held &= (
        np.linalg.norm(questions.probes, axis=1) <= problem.reach
    )  # further out, the reference has its wall
    yield from estimate(
        "solution", solution.error, compare("value", solution.value(probes[held]), tol, 1, held)
    )
    calm = held & ~reference.layer
    yield from compare("temperature", solution.temperature(probes[calm]), 100 * tol, 0, calm)
    yield from compare("variance", solution.policy(probes[calm]).variance, 100 * tol, 0, calm)

    density = solution.stationary_density()
    found = density(case.place(reference.points))
    yield "negative density", -found.min(), 0
    # Gauss nodes sample |p − p_ref| well enough to give the TV to a few percent.
    shortfall = reference.volumes @ np.maximum(reference.density - found, 0)
    distances = compare("tv", [density.tv_to_gibbs(beta) for beta in questions.betas], tol, 1)
    yield from estimate(
        "density", density.error, [("density", shortfall - reference.errors["density"], tol), *distances]
    )
    yield from compare("mass", density.probability(case.rewrite(f"x < {questions.cut}")), 2 * tol, 1)
    yield from compare("mean_landscape", density.expectation(landscape), 10 * tol, 1)

    if dynamics and "rate" in reference.figures:
        yield from compare("rate", solution.relaxation_rate(), 10 * tol, 0)
    if dynamics and questions.passage and "hitting_time" in reference.figures:
        distance, target = questions.passage
        start = case.place(distance * np.eye(1, problem.dim))
        if solution.holds(start)[0]:
            time = solution.hitting_time(case.rewrite(f"{problem.variables} < {target}"))
            yield from compare("hitting_time", time(start)[0], 100 * tol, 0)


def judge(case: RandomCase, seconds: float, dynamics: bool) -> tuple[str, str, list[Check]]:
    """The outcome, its reason, and the comparisons made."""
    reference = cached_reference(case)
    if reference is None:
        return "no reference", "", []
    outcome, reason = "met", ""
    made: list[Check] = []
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        made.extend(checks(case, reference, dynamics))
    except (femhjb.InputError, femhjb.ConvergenceError) as error:
        outcome, reason = "refused", repr(error)
    except OutOfTime:
        outcome = "timed out"
    except Exception as error:
        outcome, reason = "missed", repr(error)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
    broken = [f"{name} {error:.1e} > {allowed:.1e}" for name, error, allowed in made if not error <= allowed]
    return "missed" if broken else outcome, "; ".join(filter(None, [*broken, reason])), made


def describe(case: RandomCase) -> str:
    problem = case.problem
    ball = f", radius={case.radius}, center={case.shift.tolist()}" if case.radius else ""
    return (
        f'solve(TemperatureControl("{case.rewrite(problem.landscape)}", '
        f"temperature_range={problem.temperature_range}, "
        f"discount={problem.discount}, exploration={problem.exploration}), tol={case.tol}{ball})"
    )


def _out_of_time(*_: object) -> None:
    raise OutOfTime


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seeds", type=int, nargs=2, default=(0, 300), metavar=("FIRST", "STOP"))
    parser.add_argument("--family", nargs="+", choices=list(dict.fromkeys(FAMILIES)), default=FAMILIES)
    parser.add_argument("--time-limit", type=float, default=60, help="seconds for femhjb on one case")
    parser.add_argument("--no-dynamics", action="store_true", help="leave out rates and hitting times")
    parser.add_argument("--references-only", action="store_true", help="fill the cache, and run no femhjb")
    options = parser.parse_args()
    cases = [case for case in map(draw_case, range(*options.seeds)) if case.family in options.family]
    if options.references_only:
        lacking = [case.seed for case in cases if cached_reference(case) is None]
        print(f"{len(cases) - len(lacking)} of {len(cases)} references certified; not seeds {lacking}")
        return 0

    signal.signal(signal.SIGALRM, _out_of_time)
    counts: dict[str, Counter] = {family: Counter() for family in (*(case.family for case in cases), "all")}
    judged: Counter[str] = Counter()
    for case in cases:
        outcome, reason, made = judge(case, options.time_limit, not options.no_dynamics)
        counts[case.family][outcome] += 1
        counts["all"][outcome] += 1
        judged.update(name for name, *_ in made)
        if outcome != "met":
            print(
                f"seed {case.seed} ({case.family}, {case.shape}) {outcome}: {reason} | {describe(case)}",
                flush=True,
            )
    print("\n| family |", " | ".join(OUTCOMES), "|\n|" + " --- |" * (len(OUTCOMES) + 1))
    for family, row in counts.items():
        print(f"| {family} |", " | ".join(str(row[outcome]) for outcome in OUTCOMES), "|")
    print("\nCases judged on each promise:", ", ".join(f"{name} {count}" for name, count in judged.items()))
    return int(counts["all"]["missed"] > 0)


if __name__ == "__main__":
    sys.exit(main())
