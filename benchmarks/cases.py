"""The timed jobs, and the reference figures that every solver's answer is held to.

    python benchmarks/cases.py ripple2d        # recompute a 2D case's figures in cases.json

fourwell2d, tiltedring2d and ripple2d are held out: femhjb's settings are not tuned on them. Their figures
come from `reference`. The others come from 12th-order differences on finer grids, good to 5e-8.
"""

import json
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from problem import Problem
from reference import Questions, solve_reference

__all__ = ["CASES", "JOBS", "Case", "Job"]

PATH = Path(__file__).with_name("cases.json")


@dataclass(frozen=True)
class Case:
    """`figures` lists v at the `probes` (n, dim), the mean of f, and the TV to Gibbs at each of `betas`.

    `radii` are the domain sizes that a baseline may choose from.
    """

    name: str
    group: str
    problem: Problem
    probes: np.ndarray
    betas: tuple[float, ...]
    radii: tuple[float, ...]
    figures: np.ndarray

    def error(self, found: list[float]) -> float:
        """The largest absolute error in an answer, which is infinite if any figure is NaN."""
        return float(np.nan_to_num(abs(np.array(found) - self.figures).max(), nan=np.inf))

    def keeps_promise(self, found: list[float], tol: float) -> bool:
        """Whether v is within tol·max(1, |v|), the mean of f within 10·tol, and each TV within tol."""
        values = self.figures[: len(self.probes)]
        allowed = tol * np.r_[np.maximum(1, abs(values)), 10, np.ones(len(self.betas))]
        return bool((abs(np.array(found) - self.figures) <= allowed).all())


@dataclass(frozen=True)
class Job:
    case: Case
    tol: float

    @property
    def name(self) -> str:
        return f"{self.case.name}@{self.tol:.0e}"


def _case(name: str, entry: dict) -> Case:
    problem = Problem(**entry["problem"])
    probes, figures = (
        np.array(entry["probes"], float),
        np.r_[entry["value"], entry["mean_landscape"], entry["tv"]],
    )
    return Case(name, entry["group"], problem, probes, tuple(entry["betas"]), tuple(entry["radii"]), figures)


_ENTRIES = json.loads(PATH.read_text(encoding="utf-8"))
CASES = {name: _case(name, entry) for name, entry in _ENTRIES.items()}
JOBS = [Job(case, tol) for case in CASES.values() for tol in _ENTRIES[case.name]["tolerances"]]


def recompute(case: Case) -> None:
    reference = solve_reference(case.problem, Questions(case.probes, case.betas), accuracy=5e-8)
    for name in ("value", "mean_landscape", "tv"):
        _ENTRIES[case.name][name] = reference.figures[name].tolist()
        print(f"{case.name}: {name} to {reference.errors[name].max():.0e}")
    entries = (
        f'  "{name}": {{\n'
        + ",\n".join(f'    "{key}": {json.dumps(item)}' for key, item in entry.items())
        + "\n  }"
        for name, entry in _ENTRIES.items()
    )
    PATH.write_text("{\n" + ",\n".join(entries) + "\n}\n", encoding="utf-8")


if __name__ == "__main__":
    for name in sys.argv[1:]:
        recompute(CASES[name])
