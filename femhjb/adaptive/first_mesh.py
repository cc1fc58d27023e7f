"""The first ball and the first mesh, from what can be known before solving."""

import math
from functools import cache

import numpy as np
from scipy.spatial import KDTree
from skfem import Mesh

from femhjb.adaptive.level import Ball
from femhjb.domain.fitting import fit_to_data
from femhjb.mesh.generation import onion, shell_factors, subdivided_ball
from femhjb.mesh.geometry import Geometry
from femhjb.mesh.refinement import bisect
from femhjb.problems.base import Problem
from femhjb.problems.fixed_policy import temperature_control
from femhjb.support.arrays import Array
from femhjb.support.errors import InputError
from femhjb.survey import Survey, survey

__all__ = ["Terrain"]

_FEW_WELLS = 16  # this many are kept in the ball however high they lie; others only if they hold mass
_CORE = {1: 1.15, 2: 1.08, 3: 1.03}  # the reach of the even layers, in radii of the ball
# How far the first mesh reaches at most. In 3D a shell costs as much as the ball.
_OUTER = {1: 3, 2: 3, 3: 1.75}
_DEFAULT_RADIUS = 2.0


class Terrain:
    """What a problem on the whole space looks like from afar. ``survey`` is None if it has no landscape."""

    def __init__(self, problem: Problem, tol: float) -> None:
        self.problem, self.tol, self.rarity = problem, tol, math.log(1 / tol) + problem.dim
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
            return fit_to_data(reaching(reach * ball.radius), self.problem, self.tol, rigid=False)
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
                return fit_to_data(mesh, self.problem, self.tol, rigid=False)
            mesh, _ = bisect(mesh, coarse)


@cache
def _roundness(dim: int, layers: int) -> float:
    """The radius of the largest true ball within a meshed one of radius 1."""
    return Geometry(subdivided_ball(np.zeros(dim), 1, layers)).inradius(np.zeros(dim))
