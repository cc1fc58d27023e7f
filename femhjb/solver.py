"""From a problem to a solution."""

import math
from functools import partial
from typing import Any

import numpy as np
from skfem import Mesh

from femhjb.adaptive.first_mesh import Terrain
from femhjb.adaptive.level import Level, Setting
from femhjb.adaptive.limits import allowed_unknowns
from femhjb.adaptive.loop import Outcome, refine
from femhjb.adaptive.scouting import layers_for
from femhjb.adaptive.value import assess_value
from femhjb.adaptive.whole_space import solve_whole_space
from femhjb.domain.fitting import fit_to_data
from femhjb.mesh.files import as_mesh
from femhjb.mesh.generation import subdivided_ball
from femhjb.mesh.geometry import Geometry
from femhjb.problems.base import Problem
from femhjb.solution import Solution, tolerance
from femhjb.support.errors import InputError
from femhjb.support.points import as_points
from femhjb.support.threads import own_threads
from femhjb.support.validation import integer, number, quoted

__all__ = ["ball", "solve"]

_MOST_CELLS = 10_000_000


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
    if not hasattr(problem, "hamiltonian"):
        raise InputError(f"solve takes a TemperatureControl or a ControlProblem, not {quoted(problem)}.")
    enforced = adapt or tol is not None
    tol = tolerance(tol, 1e-3 if problem.dim == 3 else 1e-4)
    degree = (
        _default_degree(problem.dim, tol) if degree is None else integer("degree", degree, low=1, high=10)
    )
    radius = None if radius is None else number("radius", radius, positive=True)
    if center is not None:
        center, _ = as_points(center, problem.dim)
        if center.shape[1] != 1:
            raise InputError(f"center must be one point, not {center.shape[1]} of them.")
        center = center[:, 0]

    limit = allowed_unknowns(max_unknowns, problem.dim)
    terrain = ball = None
    if mesh is not None:
        mesh = _domain(problem, mesh, radius, center)
        mesh = fit_to_data(mesh, problem, tol) if adapt else mesh
    elif problem.exit_value is not None:
        raise InputError("exit_value is paid at the boundary of a domain. Give that domain as mesh=...")
    else:
        terrain = Terrain(problem, tol)
        ball = terrain.ball(center, radius)
    setting = Setting(problem, degree, ball, adapt, limit, progress, terrain.survey if terrain else None)

    def present(outcome: Outcome[float]) -> Solution:
        return Solution(outcome.level, outcome.result, outcome.history, tol if enforced else None)

    if terrain and ball:
        if adapt and problem.horizon is None:
            return present(solve_whole_space(setting, terrain, tol, present))
        # Each cell costs many time steps, so a horizon starts on the mesh of a looser tolerance.
        mesh = terrain.mesh(ball, layers_for(problem.dim, tol if problem.horizon is None else 10 * tol))
    goal = tol if enforced else math.inf
    return present(
        refine(
            Level(setting, Geometry(mesh), tol),
            partial(assess_value, tol=goal),
            goal,
            "value function",
            present,
        )
    )


def _domain(problem: Problem, mesh: Any, radius: float | None, center: Any) -> Mesh:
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
    return mesh


def _default_degree(dim: int, tol: float) -> int:
    return {1: 8, 2: 7 if tol > 2e-5 else 8 if tol > 2e-6 else 9, 3: 5 if tol > 5e-4 else 6}[dim]


def ball(dim: int, radius: float, cell_size: float) -> Mesh:
    """A simplex mesh of the ball about the origin, with vertices on spheres at most ``cell_size`` apart."""
    dim, radius = integer("dim", dim, low=1, high=3), number("radius", radius, positive=True)
    layers = math.ceil(min(radius / number("cell_size", cell_size, positive=True), _MOST_CELLS) - 1e-9) or 1
    if (cells := math.factorial(dim) * (2 * layers) ** dim) > _MOST_CELLS:
        raise InputError(
            f"cell_size={cell_size:g} would give {cells:.2g} cells or more; the limit is {_MOST_CELLS:,}."
        )
    return subdivided_ball(np.zeros(dim), radius, layers)
