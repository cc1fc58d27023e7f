"""The whole space. Answers hold in a ball, and the mesh is cut off in a far field beyond it."""

import math
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

import numpy as np
from scipy.spatial import KDTree
from skfem import Mesh

from femhjb import tuning
from femhjb.domain.base import Boundary, Domain
from femhjb.domain.fitting import fit_to_data, ranges_of, typical_values
from femhjb.domain.rays import RIM, Rays
from femhjb.mesh.generation import add_shells, shell_factors, shell_mesh, subdivided_ball
from femhjb.mesh.geometry import Geometry
from femhjb.mesh.refinement import bisect
from femhjb.problems.base import Problem, temperature_range
from femhjb.support.arrays import Array, lengths
from femhjb.support.errors import InputError
from femhjb.survey import Survey, survey

__all__ = ["WholeSpace", "survey_of"]

_FEW_WELLS = 16  # this many are kept in the ball however high they lie; others only if they hold mass
_STEEPEST, _MOST_HALVINGS = 5.0, 5  # a rise of the logarithm across a cell, which x⁸ stays below
_DEFAULT_RADIUS = 2.0
_WIDEST = 1e9  # the ratio of the ball's radius to the scale of the wells, past which rounding hides them


def survey_of(problem: Problem) -> Survey | None:
    """The wells of the problem's landscape, if it has one."""
    return survey(problem.landscape, temperature_range(problem)[1]) if problem.landscape else None


@dataclass(frozen=True, eq=False)
class WholeSpace(Domain):
    unbounded = True
    center: Array = field()
    radius: float = field()
    survey: Survey | None = None
    hot_radius: float = 0.0
    """That of a ball which would hold the mass at the highest temperature."""

    @classmethod
    def around(cls, problem: Problem, tol: float, center: Array | None, radius: float | None) -> "WholeSpace":
        """The ball that was asked for, enlarged to hold the lowest wells and their mass when coldest."""
        origin = np.zeros(problem.dim)
        if (found := survey_of(problem)) is None:
            return cls(origin if center is None else center, radius or _DEFAULT_RADIUS)
        (coldest, hottest), lowest = temperature_range(problem), _lowest(problem, found)
        wells, widths = found.wells[:, lowest], found.widths(hottest)[lowest]
        if center is None:
            # A mesh about the origin has the axes, where kinks tend to be, among its facets.
            low, high = (wells - widths).min(axis=1), (wells + widths).max(axis=1)
            off_centre = abs(low + high) >= 0.3 * (high - low).max()
            center = origin if radius else np.where(off_centre, (low + high) / 2, 0)
        distances = np.linalg.norm(wells - center[:, None], axis=0)
        extent = (distances + found.widths(math.sqrt(coldest * hottest))[lowest]).max()
        cold, hot = (found.reach(center, beta * _tail_height(problem, tol)) for beta in (coldest, hottest))
        if cold > _WIDEST * (distances + widths).max():
            raise InputError(
                "The landscape grows too slowly to hold the process at these temperatures, so there is no "
                "stationary law on the whole space. Add a confining term, cool it or give a mesh."
            )
        if (radius or 0) > _WIDEST * widths.min():
            raise InputError(
                f"radius={radius:g} is over {_WIDEST:.0e} times the width of a well, which rounding would "
                "hide. Give a smaller one."
            )
        return cls(center, max(radius or 0, float(extent), cold), found, hot)

    def first_mesh(self, problem: Problem, tol: float, fitted: bool = True) -> Mesh:
        """Even layers in the ball, growing shells around it, and small cells in wells that may matter."""
        dim, found = problem.dim, self.survey
        # On a horizon each cell costs many time steps, and nothing need hold the process back.
        layers = tuning.at_tolerance(tuning.LAYERS[dim], tol if problem.horizon is None else 10 * tol)
        wanted = 2.2 if problem.horizon is None else 3.2
        outer = self.radius * min(wanted, tuning.FIRST_REACH[dim] * wanted / 2.2)
        if found is not None:
            hottest = temperature_range(problem)[1]
            kept = _lowest(problem, found) | (
                found.depths <= found.minimum + hottest * _tail_height(problem, tol)
            )
            wells, widths = found.wells[:, kept], found.widths(hottest)[kept]
            farthest = (np.linalg.norm(wells - self.center[:, None], axis=0) + widths).max()
            outer = max(
                1.1 * farthest,
                np.clip(self.hot_radius, 1.5 * self.radius, tuning.FIRST_REACH[dim] * self.radius),
            )
        core = tuning.EVEN_REACH[dim] * self.radius
        factors = shell_factors(dim, outer / (core * _roundness(dim, layers)))
        mesh = shell_mesh(self.center, core * np.r_[1, factors], layers)
        if found is not None:
            mesh = _resolving_wells(mesh, wells, widths)
        return fit_to_data(mesh, problem, tol, rigid=False)

    def boundary(self, geometry: Geometry) -> Boundary:
        return Boundary(np.zeros_like(geometry.on_boundary), geometry.on_boundary)

    def distances(self, points: Array) -> Array:
        """From the centre, in radii."""
        return lengths((points.T - self.center).T) / self.radius

    def clipped(self, points: Array, distance: float) -> Array:
        excess = 1 - distance / np.maximum(self.distances(points), distance)
        return points + excess * (self.center[:, None] - points)

    def rays(self, problem: Problem, geometry: Geometry | None = None, **options: Any) -> Rays | None:
        if self.survey is not None:
            return None
        rim = self.radius if geometry is None else RIM * geometry.inradius(self.center)
        return Rays.of(problem, self.center, self.radius, rim, **options)

    def length(self, geometry: Geometry) -> float:
        return self.radius

    def reach(self, geometry: Geometry) -> float:
        return geometry.inradius(self.center) / self.radius

    def grown(
        self, mesh: Mesh, problem: Problem, tol: float, excess: float, reach: float
    ) -> tuple[Mesh, Array]:
        factor = max(np.clip(excess**0.1, *tuning.GROWTH) * (excess > 1), reach / self.reach(Geometry(mesh)))
        larger, parents = add_shells(mesh, self.center, shell_factors(problem.dim, factor))
        fitted = fit_to_data(larger, problem, tol, False, np.arange(mesh.nelements, larger.nelements))
        if self.survey is None:  # a landscape's drift grows with it, and keeps far errors out
            fitted = _resolving_growth(fitted, problem, mesh.p)
        return fitted, parents if fitted is larger else parents[Geometry(larger).nearest(fitted)]

    def widened(self, distance: float) -> Domain:
        return replace(self, radius=float(1.02 * distance * self.radius)) if distance > 1 else self

    def _remedy(self, points: Array) -> str:
        return (
            f"It holds within {self.radius:.4g} of {self.center.round(6).tolist()}. "
            f"Solve with radius={1.001 * np.linalg.norm(points, axis=0).max():.4g} to cover these points."
        )


def _tail_height(problem: Problem, tol: float) -> float:
    """The rise of a Gibbs law's exponent beyond which lies less than ``tol`` of its mass."""
    return math.log(1 / tol) + problem.dim


def _lowest(problem: Problem, found: Survey) -> Array:
    return found.depths <= found.depths[:_FEW_WELLS][-1] + 1e-6 * temperature_range(problem)[0]


def _resolving_wells(mesh: Mesh, wells: Array, widths: Array) -> Mesh:
    """Bisect until no cell is much wider than a well nearby, or than its distance from that well."""
    tree, neighbours = KDTree(wells.T), list(range(1, min(4, len(widths)) + 1))
    while True:
        geometry = Geometry(mesh)
        gaps, nearest = tree.query(geometry.centroids.T, k=neighbours)
        allowed = np.maximum(max(2, geometry.dim) * widths[nearest], 0.9 * gaps).min(axis=1)
        if not (coarse := geometry.radii > allowed + 1e-9 * np.ptp(mesh.p)).any():
            return mesh
        mesh, _ = bisect(mesh, coarse)


def _resolving_growth(mesh: Mesh, problem: Problem, known: Array) -> Mesh:
    """Bisect where a function, once past its size at the ``known`` points, grows too fast for a polynomial.

    The ripples from such a cell would outweigh all of v in the region.
    """
    others = typical_values(ranges_of(problem))
    for function in problem.functions:
        usual = np.nanmax(abs(function(known, **others))) + 1
        for _ in range(_MOST_HALVINGS * problem.dim):
            sizes = np.log(np.fmin(abs(function(mesh.p, **others)), 1e300) + usual)[mesh.t]
            if not (steep := np.ptp(sizes, axis=0) > _STEEPEST).any():
                break
            mesh, _ = bisect(mesh, steep)
    return mesh


@cache
def _roundness(dim: int, layers: int) -> float:
    """The radius of the largest true ball within a meshed one of radius 1."""
    return Geometry(subdivided_ball(np.zeros(dim), 1, layers)).inradius(np.zeros(dim))
