"""Rays from the centre of the region to far beyond the mesh, on which the rest of the space is sampled."""

from contextlib import suppress
from functools import cache
from typing import NamedTuple

import numpy as np

from femhjb.domain.fitting import ranges_of, typical_values
from femhjb.functions.features import Features, boxes_around, narrow_features
from femhjb.functions.function import Function
from femhjb.problems.base import Problem
from femhjb.support.arrays import Array
from femhjb.support.directions import cube_surface
from femhjb.support.errors import InputError

__all__ = ["RIM", "Rays", "directions", "far_features"]

RIM = 0.999
"""The share of a mesh's inradius from which v is carried on, so that rounding leaves it in the mesh."""

_STEPS = np.arange(1, 77)
_OUTER = np.exp(0.06 * _STEPS + 0.002 * _STEPS**2)  # in radii of the mesh, up to 1e7
_INNER = 12  # points within the mesh
_LARGEST = 1e30  # a ray ends where a function is this many times what it is on the mesh
_SIDE = {1: 1, 2: 4, 3: 1}


class Rays(NamedTuple):
    """Points at ascending ``radii`` (n,) along the ``units`` (dim, m).

    The region ends at ``radius``, and the mesh at ``rim``.
    """

    center: Array
    radius: float
    units: Array
    radii: Array
    rim: float
    valid: Array
    """Whether the problem is defined at each point, ``(n, m)``, and at all before it."""

    @classmethod
    def of(
        cls,
        problem: Problem,
        center: Array,
        radius: float,
        rim: float,
        units: Array | None = None,
        largest: float = _LARGEST,
    ) -> "Rays":
        units = directions(problem.dim) if units is None else units
        radii = np.r_[np.geomspace(min(radius, rim) / 4, rim, _INNER), rim * _OUTER]
        points = center[:, None, None] + radii[:, None] * units[:, None]
        others = typical_values(ranges_of(problem))
        valid = np.ones(points.shape[1:], bool)
        for function in problem.functions:
            for end in (len(radii), *range(len(radii) * 3 // 4, 0, -_INNER // 2)):
                with suppress(InputError), np.errstate(all="ignore"):  # a callable may refuse far points
                    sizes = abs(function(points[:, :end], **others))
                    valid[:end] &= sizes <= largest * (1 + sizes[:_INNER].max())
                    break
            valid[end:] = False
        valid[:_INNER] = True
        return cls(center, radius, units, radii, rim, np.logical_and.accumulate(valid))

    @property
    def points(self) -> Array:
        """``(dim, n, m)``. Those that are not valid stay at the last one that is."""
        return self.center[:, None, None] + self.lengths * self.units[:, None]

    @property
    def lengths(self) -> Array:
        return np.maximum.accumulate(self.radii[:, None] * self.valid)

    @property
    def anchors(self) -> Array:
        """Each point itself or, beyond the mesh, that of its ray on the rim."""
        return self.center[:, None, None] + np.minimum(self.radii, self.rim)[:, None] * self.units[:, None]

    def along(self, problem: Problem, units: Array) -> "Rays":
        """The same in other directions."""
        return Rays.of(problem, self.center, self.radius, self.rim, units)

    def nearest(self, points: Array) -> tuple[Array, Array]:
        """The indices of the radius and the ray that are nearest to each of the points ``(dim, k)``."""
        offsets = points - self.center[:, None]
        gaps = abs(np.log(np.linalg.norm(offsets, axis=0) / self.radii[_INNER:, None]))
        return _INNER + gaps.argmin(axis=0), (self.units.T @ offsets).argmax(axis=0)


@cache
def directions(dim: int, density: int = 1) -> Array:
    """Unit vectors ``(dim, m)`` all round."""
    side = density * _SIDE[dim]
    lattice = np.tan(np.pi / 4 * cube_surface(dim, side) / side)
    return lattice / np.linalg.norm(lattice, axis=0)


def far_features(problem: Problem, rays: Rays, tol: float) -> Array:
    """The points ``(dim, k)`` of narrow features beyond the mesh, the highest last."""
    dim = problem.dim
    low, high = boxes_around(rays.center, rays.rim / dim**0.5, rays.lengths.max() / rays.rim)
    found = [np.empty((dim + 1, 0))]
    for function in problem.functions:
        with suppress(InputError), np.errstate(all="ignore"):
            if (features := narrow_features(function, low, high, tol, **ranges_of(problem))).widths.size:
                found.append(_peaks(function, features))
    rows = np.hstack(found)
    rows = rows[:, np.linalg.norm(rows[:dim] - rays.center[:, None], axis=0) > rays.rim]
    return rows[:dim, np.argsort(rows[-1])]


def _peaks(function: Function, features: Features) -> Array:
    """Rows of the coordinates and the height: points that were found on a flank climb it, axis by axis."""
    points, widths, _, others = features
    strides, columns = np.linspace(-6, 6, 25)[:, None] * widths, np.arange(widths.size)
    for axis in np.eye(len(points)):
        line = points[:, None] + axis[:, None, None] * strides
        values = function(line, **others)
        heights = np.nan_to_num(abs(values - (values[0] + values[-1]) / 2))
        points = line[:, heights.argmax(axis=0), columns]
    return np.vstack([points, heights.max(axis=0)])
