"""Reference figures for temperature control, from solvers that share no code with femhjb.

`solve_reference` solves twice, changing the resolution and the domain together, and takes the
difference as the error of the finer result.
"""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from problem import Problem

from reference.line import LineSolution
from reference.plane import PlaneSolution

__all__ = ["Questions", "Reference", "solve_reference", "temperature_moments"]

Solution = LineSolution | PlaneSolution


@dataclass(frozen=True)
class Questions:
    """What to report: fields at `probes` (n, dim), TV to Gibbs at `betas`, and the mass of x < `cut`.

    `passage` is the start and the lower target, in x or r, of a hitting time on a line or a radius.
    """

    probes: np.ndarray
    betas: tuple[float, ...]
    cut: float = 0.0
    passage: tuple[float, float] | None = None


@dataclass(frozen=True)
class Reference:
    """Figures and their absolute errors by name, and the density at the nodes of a quadrature rule.

    The names are value, temperature, variance, mean_landscape, mass and tv, with hitting_time on a
    line or a radius, and rate and mass_above in 1D. A figure beyond the solver is left out.
    `errors["density"]` is in total variation. `solutions` are the coarser and the finer one.
    """

    figures: dict[str, np.ndarray]
    errors: dict[str, np.ndarray]
    solutions: tuple[Solution, Solution]
    points: np.ndarray
    volumes: np.ndarray
    density: np.ndarray


def solve_reference(problem: Problem, questions: Questions, accuracy: float = 1e-7) -> Reference:
    """Solve a 1D or radial problem to about 1e-9, or refine a 2D one towards `accuracy`.

    Read the errors: refinement may stop short of it. Raises ArithmeticError if an iteration fails.
    """
    if problem.dim == 1 or problem.radial:
        return _compare(LineSolution(problem, 10, 26, 1e-9), LineSolution(problem, 14, 34, 1e-10), questions)
    depth = 2 - np.log(accuracy)
    coarse = PlaneSolution(problem, 0.05, depth, PlaneSolution(problem, 0.12, depth, None))
    for level in range(1, 7):
        fine = PlaneSolution(problem, 0.05 * 0.75**level, depth + level, coarse)
        reference = _compare(coarse, fine, questions)
        errors = reference.errors
        if max(np.median(errors["value"]), errors["density"], errors["tv"].max()) < accuracy:
            break
        if fine.quadrature()[1].size > 60_000 * (1e-5 / accuracy) ** 0.3:  # the next grid costs too much
            break
        coarse = fine
    return reference


def _compare(coarse: Solution, fine: Solution, questions: Questions) -> Reference:
    rough, figures = _figures(coarse, questions), _figures(fine, questions)
    figures = {name: figures[name] for name in figures if name in rough}
    errors = {name: abs(figures[name] - rough[name]) for name in figures}
    points, volumes = fine.quadrature()
    density = fine.density(points)
    errors["density"] = volumes @ np.maximum(density - coarse.density(points), 0)
    heavy = density * volumes > 1e-15
    return Reference(figures, errors, (coarse, fine), points[heavy], volumes[heavy], density[heavy])


def _figures(solution: Solution, questions: Questions) -> dict[str, np.ndarray]:
    problem = solution.problem
    points, volumes = solution.quadrature()
    f = problem.terrain(*([np.linalg.norm(points, axis=1)] if problem.radial else points.T))[0]
    if problem.transverse:  # the stationary mean of each k y² is half that of the temperature
        f = f + len(problem.transverse) * temperature_moments(solution, points)["temperature"] / 2
    figures = {
        "value": solution.value(questions.probes),
        **temperature_moments(solution, questions.probes),
        "mean_landscape": (volumes * solution.density(points)) @ f,
        "mass": solution.mass_below(questions.cut),
        "tv": [solution.tv_to_gibbs(beta) for beta in questions.betas],
    }
    if isinstance(solution, LineSolution) and not problem.radial:
        figures["mass_above"] = solution.mass_below(questions.cut, -1)
    if isinstance(solution, LineSolution) and questions.passage:
        with suppress(ArithmeticError):
            figures["hitting_time"] = solution.hitting_time(*questions.passage)
        if not problem.radial:
            with suppress(ArithmeticError):
                figures["rate"] = solution.relaxation_rate()
    return {name: np.asarray(figure) for name, figure in figures.items()}


def temperature_moments(solution: Solution, points: np.ndarray) -> dict[str, np.ndarray]:
    """The temperature and, where there is a choice and λ > 0, its variance under the policy."""
    z, temperature = solution.problem.invert(solution.level(points))
    low, high, exploration = solution.problem.constants
    if exploration == 0 or high == low:
        return {"temperature": temperature}
    y = np.maximum(abs(z) * (high - low) / exploration, 1e-3)
    return {
        "temperature": temperature,
        "variance": (high - low) ** 2 * (1 / y**2 - np.exp(-y) / np.expm1(-y) ** 2),
    }
