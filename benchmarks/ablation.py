"""What each speed setting in `femhjb.tuning` is worth, on landscapes outside the reference cases.

    python benchmarks/ablation.py                # every row of the table in docs/tuning.md
    python benchmarks/ablation.py AIM=0.5        # one change

A job runs from the formula to the nearest Gibbs law. The figure is the geometric mean of its CPU time with
the change, over that without.
"""

import ast
import sys
import time
from unittest.mock import patch

import numpy as np
from threadpoolctl import threadpool_limits

import femhjb
from femhjb import tuning

# The formula, the range of temperatures, the exploration and the tolerance.
JOBS = {
    "three-hump camel": ("2*x^2 - 1.05*x^4 + x^6/6 + x*y + y^2", (0.1, 1), 0.1, 1e-4),
    "Wolfe-Quapp": ("x^4 + y^4 - 2*x^2 - 4*y^2 + x*y + 0.3*x + 0.1*y", (0.3, 3), 0.3, 1e-4),
    "Bohachevsky": ("x^2 + 2*y^2 - 0.3*cos(3*pi*x) - 0.4*cos(4*pi*y)", (0.2, 1), 0.3, 1e-3),
    "Zakharov": ("x^2 + y^2 + (x/2 + y)^2 + (x/2 + y)^4", (0.1, 1), 0.1, 1e-6),
    "Aluffi-Pentini": ("x^4/4 - x^2/2 + x/10 + y^2/2", (0.05, 0.5), 0.05, 1e-6),
    "Zettl": ("(x^2 + y^2 - 2*x)^2 + x/4", (0.1, 1), 0.1, 1e-4),
    "Cerjan-Miller": ("(1 - y^2)*x^2*exp(-x^2) + y^2/2 + x^4/20", (0.05, 0.5), 0.05, 1e-5),
    "two rings": ("(x^2 + y^2)*(x^2 + y^2 - 1.5)^2", (0.05, 1), 0.02, 1e-4),
    "valley": ("4*(y - x^2)^2 + (1 - x)^2", (0.1, 1), 0.1, 1e-3),
}
CHANGES = [
    "AIM=0.2",  # no change, which shows the noise
    "AIM=0.05",
    "AIM=0.6",
    "ORDER=0.6",
    "ASPECT=1",
    "ASPECT=10",
    "SHELL_ROUNDS=0",
    "COARSE_DEGREE={2: 3}",
    "COARSE_DEGREE={2: 5}",
    "PREDICTING_DEGREE=10",
    "FIRST_REACH={2: 2}",
    "EVEN_REACH={2: 1.3}",
    "DEGREE_GAIN=2",
    "GROWTH=(2, 2)",
    "DEGREES={2: {0: 6}}",
    "LAYERS={2: {0: 4}}",
    "GENTLE_BARRIER=0",
    "STEEPEST={2: (12, 14, 14)}",
    "REUSE=0",
]


def seconds(job: tuple) -> float:
    formula, span, exploration, tol = job
    start = time.process_time()
    problem = femhjb.TemperatureControl(formula, temperature_range=span, exploration=exploration)
    femhjb.solve(problem, tol=tol).stationary_density().nearest_gibbs()
    return time.process_time() - start


def ratio(job: tuple, change: str) -> float:
    """The runs with and without the change follow each other, so that a drift in speed cancels."""
    name, value = change.split("=")
    usual = seconds(job)
    with patch.object(tuning, name, ast.literal_eval(value)):
        return seconds(job) / usual


def main() -> None:
    usual = [min(seconds(job), seconds(job)) for job in JOBS.values()]
    print(", ".join(f"{name} {taken:.2f} s" for name, taken in zip(JOBS, usual, strict=True)))
    print("\n| change | mean | least | most |\n| --- | --- | --- | --- |")
    for change in sys.argv[1:] or CHANGES:
        ratios = np.array([ratio(job, change) for job in JOBS.values()])
        figures = np.exp(np.log(ratios).mean()), ratios.min(), ratios.max()
        print(f"| `{change}` |", " | ".join(f"{figure:.2f}" for figure in figures), "|", flush=True)


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
