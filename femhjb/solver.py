"""From a problem to a solution."""

import math
from typing import Any

import numpy as np
from skfem import Mesh

from femhjb import tuning
from femhjb.adaptive.estimate import ErrorEstimate
from femhjb.adaptive.options import Options, allowed_unknowns
from femhjb.adaptive.pair import DegreePair
from femhjb.domain.base import Domain
from femhjb.domain.bounded import Bounded
from femhjb.domain.whole_space import WholeSpace
from femhjb.mesh.files import as_mesh
from femhjb.mesh.generation import subdivided_ball
from femhjb.problems.base import Problem
from femhjb.problems.samples import Samples
from femhjb.result import Result
from femhjb.solution import Solution, tolerance
from femhjb.support.errors import InputError
from femhjb.support.errstate import default_errstate
from femhjb.support.points import as_points
from femhjb.support.threads import own_threads
from femhjb.support.validation import integer, number, quoted
from femhjb.value_function import solve_value_function

__all__ = ["ball", "solve"]

_MOST_CELLS = 10_000_000
_WIDEST = 1e30  # powers of a length have to stay within the range of floating-point numbers


@own_threads()
def solve(
    problem: Problem,
    *,
    tol: float | None = None,
    radius: float | None = None,
    center: Any = None,
    mesh: Any = None,
    degree: int | None = None,
    adapt: bool = True,
    max_unknowns: int | None = None,
    progress: Any = None,
) -> Solution:
    """Find the value function, to within ``tol * max(1, abs(v))`` wherever the solution holds.

    Args:
        problem: A `TemperatureControl` or a `ControlProblem`.
        tol: By default 1e-4, and 1e-3 in 3D. With ``adapt=False`` and no ``tol``, nothing is enforced.
        radius, center: Answers are wanted in at least this ball, about the origin by default.
        mesh: A scikit-fem mesh or a file. That polytope is then the domain, not the whole space.
        degree: Of the elements, 1 to 10. By default it suits the dimension and ``tol``.
        adapt: Whether the mesh may be refined.
        max_unknowns: Give up beyond this many.
        progress: True, False, or a function that takes lines of text. By default long solves show
            their progress on a terminal.

    Raises:
        InputError: The problem or an option is not valid.
        ConvergenceError: ``tol`` was not met. Its ``best`` is the closest solution.
    """
    if isinstance(problem, type) or not hasattr(problem, "hamiltonian"):
        raise InputError(f"solve takes a problem, such as TemperatureControl('x**2'), not {quoted(problem)}.")
    options = Options(
        bool(adapt), allowed_unknowns(max_unknowns, problem.dim), progress, adapt or tol is not None
    )
    tol = tolerance(tol, 1e-3 if problem.dim == 3 else 1e-4)
    degree = integer(
        "degree",
        tuning.at_tolerance(tuning.DEGREES[problem.dim], tol) if degree is None else degree,
        low=1,
        high=10,
    )
    domain = _domain(problem, tol, mesh, radius, center)
    outcome = solve_value_function(problem, domain, degree, tol, options)

    def solution(pair: DegreePair, estimate: ErrorEstimate[None]) -> Solution:
        met = options._replace(enforced=options.enforced and not outcome.failure)
        samples = Samples.of(problem.functions, pair.geometry, problem)
        return Solution(Result(pair.without_matrices(), met, estimate.error, outcome.history, samples))

    return outcome.require(solution)


def _domain(problem: Problem, tol: float, mesh: Any, radius: Any, center: Any) -> Domain:
    radius = None if radius is None else _radius(radius)
    if center is not None:
        center, _ = as_points(center, problem.dim)
        if center.shape[1] != 1:
            raise InputError(f"center must be one point, not {center.shape[1]} of them.")
        center = center[:, 0]
        if abs(center).max() > _WIDEST:
            raise InputError(f"center must lie within {_WIDEST:g} of the origin, not at {center.tolist()}.")
    if mesh is None:
        if problem.exit_value is not None:
            raise InputError("exit_value is paid at the boundary of a domain. Give that domain as mesh=...")
        return WholeSpace.around(problem, tol, center, radius)
    if radius is not None or center is not None:
        raise InputError(
            "A mesh is the whole domain, so radius and center do not apply. Give one or the other."
        )
    mesh = as_mesh(mesh)
    if mesh.dim() != problem.dim:
        raise InputError(
            f"The mesh has {mesh.dim()} dimensions and the problem has {problem.dim}. If a landscape does "
            f"not use every coordinate, give it dim={mesh.dim()}."
        )
    return Bounded(mesh, problem.exit_value is not None)


def _radius(given: Any) -> float:
    if not 1 / _WIDEST < (radius := number("radius", given, positive=True)) < _WIDEST:
        raise InputError(f"radius must lie between {1 / _WIDEST:g} and {_WIDEST:g}, not at {radius:g}.")
    return radius


@default_errstate()
def ball(dim: int, radius: float, cell_size: float) -> Mesh:
    """A simplex mesh of the ball about the origin, with vertices on spheres at most ``cell_size`` apart."""
    dim, radius = integer("dim", dim, low=1, high=3), _radius(radius)
    layers = math.ceil(min(radius / number("cell_size", cell_size, positive=True), _MOST_CELLS) - 1e-9) or 1
    if (cells := math.factorial(dim) * (2 * layers) ** dim) > _MOST_CELLS:
        raise InputError(
            f"cell_size={cell_size:g} would give {cells:.2g} cells or more; the limit is {_MOST_CELLS:,}."
        )
    return subdivided_ball(np.zeros(dim), radius, layers)
