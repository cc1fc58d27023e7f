"""The first mesh of the whole space, and the ball in which answers are wanted."""

import math
from functools import partial

import numpy as np
from scipy.spatial import KDTree
from skfem import Mesh

from femhjb.adaptive.level import Ball, Level
from femhjb.adaptive.stationary import dynamics_of, low_potential
from femhjb.arrays import Array
from femhjb.errors import InputError
from femhjb.fem.geometry import Geometry
from femhjb.fem.meshes import add_shells, subdivided_ball
from femhjb.fem.newton import NewtonError
from femhjb.fem.refinement import bisect, fit_to_surface
from femhjb.problems.base import Problem
from femhjb.problems.functions import Function
from femhjb.problems.survey import Survey
from femhjb.problems.temperature import TemperatureControl

__all__ = ["fit_to_kinks", "landscape_start", "needed_radius", "plain_start"]

_FEW_WELLS = 16  # this many are kept in the ball however high they lie; others only if they hold mass
_DEFAULT_RADIUS = 2.0
_MOST_KINKS = 40


def landscape_start(
    problem: TemperatureControl, found: Survey, tol: float, center: Array | None, radius: float | None
) -> tuple[Ball, Mesh]:
    """A ball around the lowest wells, and a mesh that resolves every well that may matter."""
    (coldest, hottest), rarity = problem.temperature_range, math.log(1 / tol) + problem.dim
    widths = found.widths(hottest)
    kept = found.depths <= found.depths[:_FEW_WELLS][-1] + 1e-6 * coldest
    if center is None:
        center = np.zeros(problem.dim)
        lows, highs = (
            (found.wells[:, kept] - widths[kept]).min(axis=1),
            (found.wells[:, kept] + widths[kept]).max(axis=1),
        )
        if radius is None:  # a mesh about the origin has the axes, where kinks tend to be, among its facets
            center = np.where(abs(lows + highs) < 0.3 * (highs - lows).max(), 0, (lows + highs) / 2)
    distances = np.linalg.norm(found.wells - center[:, None], axis=0) + found.widths(
        math.sqrt(coldest * hottest)
    )
    radius = max(radius or 0, float(distances[kept].max()), found.reach(center, coldest * rarity))
    if radius > 1e9 * max(widths.max(), distances.max()):
        raise InputError(
            "The landscape grows too slowly to hold the process at these temperatures, so there is no "
            "stationary law on the whole space. Add a confining term, lower the temperatures or give a mesh."
        )
    kept |= found.depths <= found.minimum + hottest * rarity
    outer = max(
        1.2 * distances[kept].max(), np.clip(found.reach(center, hottest * rarity), 2 * radius, 4 * radius)
    )
    mesh = _graded_ball(center, radius, outer)

    wells, widths = found.wells[:, kept], widths[kept]
    tree = KDTree(wells.T)
    for _ in range(60 * problem.dim):
        geometry = Geometry(mesh)
        gaps, nearest = tree.query(geometry.centroids.T, k=list(range(1, min(4, len(widths)) + 1)))
        coarse = geometry.radii > np.maximum(1.2 * widths[nearest], 0.7 * gaps).min(axis=1)
        if not coarse.any():
            break
        mesh, _ = bisect(mesh, coarse)
    return Ball(center, radius), mesh


def plain_start(problem: Problem, center: Array | None, radius: float | None) -> tuple[Ball, Mesh]:
    """The ball that was asked for and a mesh around it, for a problem with no landscape to go by."""
    ball = Ball(np.zeros(problem.dim) if center is None else center, radius or _DEFAULT_RADIUS)
    return ball, _graded_ball(ball.center, ball.radius, 3 * ball.radius)


def fit_to_kinks(mesh: Mesh, problem: Problem) -> Mesh:
    """Put facets where the formulas have kinks or jumps, so that the cells on either side are smooth."""

    def side(function: Function, row: int, points: Array) -> Array:
        return function.switches(points)[row]

    kinks = [
        partial(side, f, row) for f in problem.functions for row in range(len(f.switches(mesh.p[:, :1])))
    ]
    for kink in kinks[:_MOST_KINKS]:
        mesh = fit_to_surface(mesh, kink, snap=0.2 if len(kinks) == 1 else 0.0)
    return mesh


def needed_radius(level: Level, tol: float) -> float:
    """The radius that holds the passes between the wells and all but a fraction of ``tol`` of the mass.

    It is the present radius if the process does not settle, or has no density.
    """
    ball, geometry = level.setting.ball, level.geometry
    assert ball is not None
    try:
        if "low potential" not in level.notes:
            facet, cell = np.nonzero(geometry.on_boundary)
            if (
                dynamics_of(level.low).slope.mean(axis=1)[:, cell] * geometry.normals[:, facet, cell]
            ).sum() <= 0:
                return ball.radius
        potential = low_potential(level, 0.7 * tol, prune=True)
    except (InputError, NewtonError):
        return ball.radius
    distances = ball.distances(level.spaces[0].points).ravel()
    order = np.argsort(-distances)
    held = distances[order[np.searchsorted(np.cumsum(potential.masses.ravel()[order]), tol / 2)]]

    wells = potential.wells
    within = ball.distances(geometry.mesh.p[:, wells.floors]) <= max(1, held)
    linking = (wells.groups & within).any(axis=1) & (~wells.groups & within).any(axis=1)
    return ball.radius * max(
        1, held, ball.distances(geometry.mesh.p[:, wells.passes[linking]]).max(initial=0)
    )


def _graded_ball(center: Array, radius: float, outer: float) -> Mesh:
    """Even cells out to ``radius``, and shells of growing cells out to at least ``outer``."""
    dim = len(center)
    core = subdivided_ball(center, 1.05 * radius, 1 if dim == 3 else 2)
    mesh, _ = add_shells(core, center, outer / Geometry(core).inradius(center))
    return bisect(mesh, dim * (np.arange(mesh.nelements) < core.nelements))[0]
