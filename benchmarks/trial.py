"""Test what `tol` promises, on seeded random problems, against independent solvers and closed forms.

    python benchmarks/trial.py                              # seeds 0 to 299
    python benchmarks/trial.py --seeds 0 60 --family radial deep --jobs 2

Each case ends as one of:
    met           every promise that the reference can judge holds, or an infinite value is refused
    refused       femhjb raised InputError or ConvergenceError, having broken no promise so far
    missed        a promise is broken, or femhjb raised anything else
    timed out     not every answer came within the time limit, and no promise was broken so far
    no reference  the reference cannot certify v or the density to a fifth of `tol`

Any case that is not met is printed as Python, to be run after `from femhjb import *; from math import inf`.
The exit status is 1 if any case is missed.
"""

import argparse
import signal
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from frame import Dice
from random_cases import FAMILIES, draw_case, family_of
from report import markdown
from truth import Field, Figure, Law, Truth, call

import femhjb

OUTCOMES = ("met", "refused", "missed", "timed out", "no reference")
MARGIN = 5  # a reference figure judges only if it is this many times better than the promise
ROUNDING = 1e-9


class Check(NamedTuple):
    """The least error that femhjb can have made, the error allowed, and the call that shows it."""

    promise: str
    error: float
    allowed: float
    evidence: str


class Verdict(NamedTuple):
    outcome: str
    report: str = ""
    checks: tuple[Check, ...] = ()
    seconds: float = 0


class OutOfTime(BaseException):
    """Not an Exception, so that no handler in the code under test swallows it."""


class Examination:
    """Calls of femhjb, each compared with the truth as soon as it returns. `last` is the latest call."""

    def __init__(self, options: dict) -> None:
        self.options, self.tol, self.last = options, options["tol"], ""
        self.names = {name: getattr(femhjb, name) for name in femhjb.__all__} | {"inf": np.inf}

    def run(self, text: str) -> np.ndarray:
        self.last = text
        return eval(text, self.names)

    def checks(self, solve: str, truth: Truth | None, dynamics: bool) -> Iterator[Check]:
        solution = self.names["s"] = self.run(solve)
        if truth is None:
            yield Check("value", np.inf, self.tol, "s  # the value is infinite")
            return
        held = solution.holds(truth.probes)
        if "radius" in self.options:
            distances = np.linalg.norm(truth.probes - self.options.get("center", 0), axis=1)
            yield Check("ball", (~held & (distances < self.options["radius"])).sum(), 0, "s.radius, s.center")
        probes = self.names["probes"] = truth.probes[held]
        made = [check for field in truth.values for check in self.field(field, probes, self.tol, 0)]
        yield from self.estimate("Solution", "s.error", made)
        for law in truth.laws:
            yield from self.law(law)
        for field in truth.policy:
            yield from self.field(field, probes, 100 * self.tol, 10 * self.tol * solution.radius)
        for figure in truth.dynamics if dynamics else ():
            yield from self.figure(figure)

    def estimate(self, name: str, text: str, made: list[Check], before: str = "") -> Iterator[Check]:
        """An estimate is at most `tol`, and at least a third of the errors that were `made`."""
        yield from made
        claimed, worst = self.run(text), max([0, *(check.error for check in made)])
        evidence = f"{before}{text}  # {claimed:.2e}, true error {worst:.2e}"
        yield Check(f"{name}.error", claimed, self.tol, evidence)
        yield Check(f"3*{name}.error", worst, 3 * claimed + ROUNDING, evidence)

    def figure(self, figure: Figure, before: str = "") -> Iterator[Check]:
        scale, allowed = max(figure.floor, abs(figure.truth)), figure.factor * self.tol
        if MARGIN * figure.doubt <= allowed * scale and (found := self.run(figure.call)) is not None:
            evidence = f"{before}{figure.call}  # {found:.9g}, true {figure.truth:.9g}"
            yield Check(figure.promise, (abs(found - figure.truth) - figure.doubt) / scale, allowed, evidence)

    def field(self, field: Field, probes: np.ndarray, allowed: float, slack: float) -> Iterator[Check]:
        """The worst error at the probes, each against the true values within the distance `slack` of it."""
        found, (truth, doubt) = self.run(field.call.format("probes")), field.truth(probes)
        scale = np.maximum(field.floor, abs(truth))
        errors = np.nan_to_num((abs(found - truth) - doubt) / scale, nan=np.inf)
        judged = np.flatnonzero(MARGIN * doubt <= allowed * scale)
        inner = Dice(0).ball(probes.shape[1], 1, 100)
        offsets = slack * np.r_[inner, inner / np.linalg.norm(inner, axis=1, keepdims=True)]
        worst, where = -np.inf, None
        for i in judged[np.argsort(-errors[judged])]:
            if errors[i] <= max(worst, 0) and where is not None:
                break
            if slack:  # the true values over the ball are taken to fill the interval between their extremes
                around, doubts = field.truth(probes[i] + offsets)
                nearest = np.clip(found[i], (around - doubts).min(), (around + doubts).max())
                errors[i] = np.fmin(errors[i], abs(found[i] - nearest) / max(field.floor, abs(nearest)))
            if errors[i] > worst:
                worst, where = errors[i], i
        if where is not None:
            text = field.call.format([probes[where].tolist()])
            yield Check(
                field.promise, worst, allowed, f"{text}  # {found[where]:.9g}, true {truth[where]:.9g}"
            )

    def law(self, law: Law) -> Iterator[Check]:
        density, before, made = self.run(law.call), f"p = {law.call}; ", []
        self.names["p"] = density
        if law.nodes:
            points, volumes, truth = law.nodes
            found = density(points)
            yield Check("sign", -found.min(), 0, f"{before}p({[points[found.argmin()].tolist()]})")
            # Gauss nodes sample |p − p_ref| well enough to give the TV to a few percent.
            shortfall = volumes * np.maximum(truth - found, 0)
            i, distance = shortfall.argmax(), shortfall.sum() - law.doubt
            evidence = f"p({[points[i].tolist()]})  # {found[i]:.9g}, true {truth[i]:.9g}; TV {distance:.2e}"
            made.append(Check(law.promise, distance, self.tol, before + evidence))
            yield made[0]
        for figure in law.figures:
            for check in self.figure(figure, before):
                made += [check] * (check.promise == "tv")
                yield check
        yield from list(self.estimate("Density", "p.error", made, before))[len(made) :]


def certify(truth: Truth, tol: float) -> None:
    doubts = [law.doubt for law in truth.laws]
    for field in truth.values:
        value, doubt = field.truth(truth.probes)
        doubts.append(np.median(doubt / np.maximum(1, abs(value))))
    if not MARGIN * np.max(doubts) <= tol:
        raise ArithmeticError(f"the reference is only good to {np.max(doubts):.1e}")


def judge(seed: int, options: argparse.Namespace) -> Verdict:
    case = draw_case(seed)
    solve = call("solve", case.problem, **case.options)
    try:
        if truth := case.truth and case.truth(options.cache):
            certify(truth, case.options["tol"])
    except ArithmeticError as error:
        return Verdict("no reference", f"({case.shape}): s = {solve}  # {error}")
    if options.references_only:
        return Verdict("met")
    examination, made, outcome, ending = Examination(case.options), [], "met", ""
    signal.signal(signal.SIGPROF, _out_of_time)
    start = time.process_time()
    signal.setitimer(signal.ITIMER_PROF, options.time_limit)
    try:
        made.extend(examination.checks(solve, truth, not options.no_dynamics))
    except (femhjb.InputError, femhjb.ConvergenceError) as error:
        outcome, ending = "refused" if truth else "met", repr(error)
    except OutOfTime:
        outcome = "timed out"
    except Exception as error:
        outcome, ending = "missed", repr(error)
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
    last = "" if examination.last == solve else f"; {examination.last}"
    report = f"({case.shape}): s = {solve}{last}  # {ending}"
    if broken := [check for check in made if not check.error <= check.allowed]:
        summary = "; ".join(f"{check.promise} {check.error:.1e} > {check.allowed:.1e}" for check in broken)
        outcome, report = "missed", f"({case.shape}; {summary}): s = {solve}; {broken[0].evidence} {ending}"
    return Verdict(outcome, report, tuple(made), time.process_time() - start)


def _out_of_time(*_: object) -> None:
    raise OutOfTime


def summarise(families: dict[str, list[Verdict]]) -> None:
    counts, ratios = [], []
    for family, verdicts in families.items():
        outcomes = [verdict.outcome for verdict in verdicts]
        seconds = sum(verdict.seconds for verdict in verdicts)
        counts.append([family, *(str(outcomes.count(outcome)) for outcome in OUTCOMES), f"{seconds:.0f}"])
        found: dict[str, list[float]] = {}
        for check in (check for verdict in verdicts for check in verdict.checks if check.allowed):
            found.setdefault(check.promise, []).append(max(check.error / check.allowed, 0))
        ratios.append([family, ", ".join(f"{name} {np.max(r):.2g} ({len(r)})" for name, r in found.items())])
    print("\n" + markdown(["family", *OUTCOMES, "CPU seconds"], counts))
    print("\n" + markdown(["family", "largest true error over allowed error (comparisons)"], ratios))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seeds", type=int, nargs=2, default=(0, 300), metavar=("FIRST", "STOP"))
    parser.add_argument(
        "--family", nargs="+", choices=FAMILIES, default=FAMILIES, metavar="NAME", help=", ".join(FAMILIES)
    )
    parser.add_argument("--time-limit", type=float, default=60, help="CPU seconds a case, over all threads")
    parser.add_argument("--jobs", type=int, default=1, help="the number of processes")
    cache = Path(__file__).parent.parent / "results" / "references"
    parser.add_argument("--cache", type=Path, default=cache, help="the folder of stored references")
    parser.add_argument("--no-dynamics", action="store_true", help="leave out rates, hitting times and paths")
    parser.add_argument("--references-only", action="store_true", help="fill the cache, and run no femhjb")
    options = parser.parse_args()
    seeds = [seed for seed in range(*options.seeds) if family_of(seed) in options.family]
    families: dict[str, list[Verdict]] = {family: [] for family in (*options.family, "all")}
    with ProcessPoolExecutor(options.jobs) as pool:
        for seed, verdict in zip(seeds, pool.map(partial(judge, options=options), seeds), strict=True):
            families[family_of(seed)].append(verdict)
            families["all"].append(verdict)
            if verdict.outcome != "met":
                print(f"seed {seed} {family_of(seed)} {verdict.outcome} {verdict.report}", flush=True)
    if not options.references_only:
        summarise({family: verdicts for family, verdicts in families.items() if verdicts})
    return int(any(verdict.outcome == "missed" for verdict in families["all"]))


if __name__ == "__main__":
    sys.exit(main())
