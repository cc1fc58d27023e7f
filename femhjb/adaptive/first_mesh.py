"""The first ball and the first mesh, from what can be known before solving."""

import math
from functools import cache, partial

import numpy as np
from scipy.spatial import KDTree
from skfem import Mesh

from femhjb.adaptive.level import Ball
from femhjb.functions.function import Function
from femhjb.mesh.generation import onion, shell_factors, subdivided_ball
from femhjb.mesh.geometry import Geometry
from femhjb.mesh.refinement import bisect, fit_to_surface
from femhjb.problems.base import Problem
from femhjb.problems.fixed_policy import temperature_control
from femhjb.problems.kinks import kink_sides
from femhjb.support.arrays import Array
from femhjb.support.errors import InputError
from femhjb.survey import Survey, survey

__all__ = ["Terrain", "fit_to_kinks"]

_FEW_WELLS = 16  # this many are kept in the ball however high they lie; others only if they hold mass
_CORE = {1: 1.15, 2: 1.08, 3: 1.03}  # the reach of the even layers, in radii of the ball
# How far the first mesh reaches at most. In 3D a shell costs as much as the ball.
_OUTER = {1: 3, 2: 3, 3: 1.75}
_DEFAULT_RADIUS = 2.0
_MOST_KINKS = 40


class Terrain:
    """What a problem on the whole space looks like from afar. ``survey`` is None if it has no landscape."""

    def __init__(self, problem: Problem, tol: float) -> None:
        self.problem, self.rarity = problem, math.log(1 / tol) + problem.dim
        self.survey: Survey | None = None
        if thermal := temperature_control(problem):
            self.coldest, self.hottest = thermal.temperature_range
            found = self.survey = survey(thermal.landscape, self.hottest)
            self._widths = found.widths(self.hottest)
            self._lowest = found.depths <= found.depths[:_FEW_WELLS][-1] + 1e-6 * self.coldest

    def ball(self, center: Array | None, radius: float | None) -> Ball:
        """The ball that was asked for, enlarged to hold the lowest wells."""
        found, origin = self.survey, np.zeros(self.problem.dim)
        if found is None:
            return Ball(origin if center is None else center, radius or _DEFAULT_RADIUS)
        wells, widths = found.wells[:, self._lowest], self._widths[self._lowest]
        if center is None:
            # A mesh about the origin has the axes, where kinks tend to be, among its facets.
            low, high = (wells - widths).min(axis=1), (wells + widths).max(axis=1)
            center = (
                origin
                if radius
                else np.where(abs(low + high) < 0.3 * (high - low).max(), 0, (low + high) / 2)
            )
        distances = np.linalg.norm(wells - center[:, None], axis=0)
        extent = (distances + found.widths(math.sqrt(self.coldest * self.hottest))[self._lowest]).max()
        reach = found.reach(center, self.coldest * self.rarity)
        if reach > 1e9 * (distances + widths).max():
            raise InputError(
                "The landscape grows too slowly to hold the process at these temperatures, so there is no "
                "stationary law on the whole space. Add a confining term, cool it or give a mesh."
            )
        self._hot_reach = found.reach(center, self.hottest * self.rarity)
        return Ball(center, max(radius or 0, float(extent), reach))

    def mesh(self, ball: Ball, layers: int) -> Mesh:
        """Even ``layers`` in the ball, growing shells around it, and small cells in wells that may matter."""
        dim, found, core = self.problem.dim, self.survey, _CORE[self.problem.dim] * ball.radius

        def reaching(outer: float) -> Mesh:
            return onion(
                ball.center,
                core * np.r_[1, shell_factors(dim, outer / (core * _roundness(dim, layers)))],
                layers,
            )

        if found is None:
            # Up to a horizon, nothing need hold the process back from the boundary.
            reach = min(2.2, _OUTER[dim]) * (1 if self.problem.horizon is None else 1.45)
            return fit_to_kinks(reaching(reach * ball.radius), self.problem, rigid=False)
        kept = self._lowest | (found.depths <= found.minimum + self.hottest * self.rarity)
        wells, widths = found.wells[:, kept], self._widths[kept]
        farthest = (np.linalg.norm(wells - ball.center[:, None], axis=0) + widths).max()
        outer = max(
            1.1 * farthest,
            np.clip(self._hot_reach, 1.5 * ball.radius, _OUTER[dim] * ball.radius),
        )
        mesh, tree = reaching(outer), KDTree(wells.T)
        while True:
            geometry = Geometry(mesh)
            gaps, nearest = tree.query(geometry.centroids.T, k=list(range(1, min(4, len(widths)) + 1)))
            coarse = (
                geometry.radii
                > np.maximum(max(2, dim) * widths[nearest], 0.9 * gaps).min(axis=1) + 1e-9 * outer
            )
            if not coarse.any():
                return fit_to_kinks(mesh, self.problem, rigid=False)
            mesh, _ = bisect(mesh, coarse)


@cache
def _roundness(dim: int, layers: int) -> float:
    """The radius of the largest true ball within a meshed one of radius 1."""
    return Geometry(subdivided_ball(np.zeros(dim), 1, layers)).inradius(np.zeros(dim))


def fit_to_kinks(mesh: Mesh, problem: Problem, rigid: bool = True) -> Mesh:
    """Put facets where functions have flat kinks or jumps, so that the cells on either side are smooth.

    A boundary that is not ``rigid`` may move a little, which spares the cells there from becoming slivers.
    """

    def side(function: Function, row: int, points: Array) -> Array:
        return function.switches(points)[row]

    kinks = [
        partial(side, f, row) for f in problem.functions for row in range(len(f.switches(mesh.p[:, :1])))
    ]
    for kink in kinks[:_MOST_KINKS]:
        fitted = fit_to_surface(mesh, kink, 0.2 if len(kinks) == 1 else 0.0, rigid)
        # Beside a chord of a curved kink lies a sliver that no quadrature point, so no estimate, would see.
        corners = fitted.p[:, fitted.t]
        middles = (corners + np.roll(corners, 1, axis=1)) / 2
        sides = kink(middles + 1e-4 * (corners.mean(axis=1, keepdims=True) - middles))
        mesh = fitted if (sides == kink(corners.mean(axis=1))).all() else mesh
    unseen = kink_sides(problem, mesh.p)
    for test in unseen:
        mesh = fit_to_surface(mesh, test, 0.2 if len(kinks + unseen) == 1 else 0.0, rigid)
    return mesh
