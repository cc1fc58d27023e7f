"""Cheap solves at low degrees, which find the region and give the first accurate solve its mesh and start."""

import logging
from functools import partial

import numpy as np

from femhjb import tuning
from femhjb.adaptive.discrete import solve_stationary
from femhjb.adaptive.estimate import ErrorEstimate
from femhjb.adaptive.loop import Unsolved
from femhjb.adaptive.marking import next_mesh
from femhjb.adaptive.norm import ErrorNorm
from femhjb.adaptive.options import unknowns_on
from femhjb.adaptive.pair import WarmStart, degrees
from femhjb.domain.base import Domain
from femhjb.estimators.potential import as_start
from femhjb.estimators.region import MOST_WIDENINGS, needed_region
from femhjb.estimators.truncation import CLEARANCE, truncation
from femhjb.estimators.value import high_order_part, importance
from femhjb.fem.linear import LinearSolveError
from femhjb.fem.newton import NewtonError
from femhjb.problems.base import Problem

__all__ = ["coarse_start"]


def coarse_start(
    problem: Problem, domain: Domain, degree: int, tol: float, max_unknowns: int
) -> tuple[Unsolved, bool] | None:
    """A start in a region that holds the coarse density, and whether any region may do so."""
    first, confined, low, rough = domain, True, degrees(degree)[0], tuning.COARSE_TOL
    start = WarmStart.cold(
        problem, domain.first_mesh(problem, rough), min(low, tuning.COARSE_DEGREE[problem.dim])
    )
    try:
        for _ in range(MOST_WIDENINGS):
            norm = ErrorNorm(problem, domain, space := start.value.space, rough)
            if unknowns_on(space.mesh, space.degree) > max_unknowns:
                return None
            solved, density = solve_stationary(start.value, start.viscosity, norm, 0.05 * rough), None
            if high_order_part(solved)[norm.inside[space.dofs].any(axis=0)].max() < 4 * rough:
                domain, density = needed_region(solved, start.potential, tol, 0.4)
            moved = partial(WarmStart.transferred, solved, as_start(density, solved))
            if domain is norm.domain or domain.reach(space.geometry) > 1.2:
                break
            start = moved(*domain.grown(space.mesh, problem, tol, 0, CLEARANCE), space.degree)
        else:
            domain, confined = first, domain.survey is not None
        mesh = domain.first_mesh(problem, tol)
        predicts = problem.dim == 2 and low > tuning.PREDICTING_DEGREE + 1
        start = moved(mesh, space.geometry.nearest(mesh), tuning.PREDICTING_DEGREE if predicts else low)
        start = _refined_ahead(start, domain, degree, tol, max_unknowns) if predicts else start
    except (NewtonError, LinearSolveError) as failure:  # a finer mesh may do better, or will say why not
        logging.getLogger("femhjb").info("Starting without a coarse solution, as %s.", failure)
        return None
    return Unsolved(start, domain, degree, tol), confined


def _refined_ahead(start: WarmStart, domain: Domain, degree: int, tol: float, max_unknowns: int) -> WarmStart:
    """A start on a mesh that is refined where a middling degree shows that a high one would fall short."""
    space = start.value.space
    norm = ErrorNorm(start.value.problem, domain, space, 1e-3)
    solved = solve_stationary(start.value, start.viscosity, norm, 30 * tol)
    errors = high_order_part(solved) * importance(solved) / tuning.DEGREE_GAIN ** (degree - space.degree)
    cut_off, reach, _ = truncation(solved, 0.3 * tol, final=False)
    estimate = ErrorEstimate(None, errors.max(), errors, False, cut_off, reach)
    reduction = estimate.error / (tuning.AIM * tol) if estimate.error > tol else 1
    finer = next_mesh(solved, degree, estimate, reduction, True, max_unknowns)
    potential = as_start(needed_region(solved, start.potential, tol, 1)[1], solved)
    mesh, parents = finer or (space.mesh, np.arange(space.geometry.cells))
    return WarmStart.transferred(solved, potential, mesh, parents, degrees(degree)[0])
