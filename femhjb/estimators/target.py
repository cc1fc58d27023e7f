"""The set at which a process stops, and the facets of a mesh on the parts of it that have no volume.

A point is *near* the target if interval arithmetic allows the formula to be true in a small box around it.
A part with no volume lies where the two sides of a comparison cross or touch, so there the difference of
the sides changes sign, or its slope does. The mesh is fitted to these surfaces. A diffusion hits them, but
no smaller set, and likewise only whole facets stop it.
"""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import product

import numpy as np
from skfem import Mesh

from femhjb.functions.formulas.formula import Expression
from femhjb.functions.function import Function, truth_values
from femhjb.mesh.geometry import Geometry, facet_vertices
from femhjb.mesh.refinement import crossing
from femhjb.support.arrays import Array

__all__ = ["Target"]

_SKIN = 1e-9  # a point this near the target, in widths of the mesh, counts as in it
_ASKEW = np.array([0.83, 0.47, 0.29])  # a direction that no ordinary surface runs along
_BULGE = 0.15  # how far a curved surface may lie from a facet with its corners on it, in the facet's widths
_GAPS = _BULGE * 0.5 ** np.arange(16)


class Target:
    """The set on which ``region`` is true, on a mesh of about this ``width``."""

    def __init__(self, region: Function, width: float) -> None:
        self.region, self.skin = region, _SKIN * width

    def within(self, points: Array) -> Array:
        return truth_values(self.region, points, "region") == 1

    def near(self, points: Array, distance: Array | float) -> Array:
        """Whether the target comes within ``distance`` of points ``(dim, ...)`` along each axis."""
        bounds = self.region.bounds(points - distance, points + distance)
        return self.within(points) | (bounds[1] > 0 if bounds else self._volume_near(points, distance))

    def surfaces(self, mesh: Mesh) -> Iterator[Callable[[Array], Array]]:
        """Tests that change across the parts with no volume."""
        if not isinstance(formula := self.region.evaluator, Expression):
            return
        ends = mesh.p[:, mesh.t[np.array(np.triu_indices(len(mesh.t), 1))].reshape(2, -1)]
        for node, margin in formula.margins(("equal", "less_equal")).items():
            for slope in False, True:
                side = partial(_side, margin, slope)
                start, end = ends[..., side(ends[:, 0]) != side(ends[:, 1])].swapaxes(0, 1)
                hits = start + crossing(side, start, end) * (end - start)
                if (node.name == "equal" and not slope) or self._thin(hits, self.skin).any():
                    yield side

    def facets(self, geometry: Geometry) -> tuple[Array, Array]:
        """Which facets ``(dim + 1, cells)`` lie on a part with no volume, and how many cells off it."""
        corners, widths = _facets(geometry)
        found, gaps = self._thin(corners[:, 0], self.skin + _GAPS[4] * widths), np.zeros(widths.shape)
        if not found.any():
            return found, gaps
        corners, widths = corners[..., found], widths[found]
        middles = corners.mean(axis=1)
        near = self.near(middles[:, None], self.skin + _GAPS[:, None] * widths)
        gaps[found] = _GAPS[near.sum(axis=0) - 1] * widths / geometry.widths[np.nonzero(found)[1]]
        found[found] = self._thin(corners, self.skin + _GAPS[4] * widths).all(axis=0) & near[0]
        return found, gaps * found

    def covers(self, given: Geometry, points: Array, normals: Array) -> Array:
        """Whether it covers points on the boundary of the ``given`` mesh, which has these unit ``normals``.

        A target that touches the mesh at all corners of a facet is the curved rim which that stands for.
        """
        corners, widths = _facets(given)
        inward = corners + 1e-3 * (given.centroids[:, None, None] - corners)
        touching = (self.near(corners, self.skin + 1e-4 * widths) & ~self.within(inward)).all(axis=0)
        vertices = given.mesh.t[facet_vertices(given.dim)]
        touched = np.isin(vertices, vertices[:, touching & given.on_boundary]).any(axis=0)
        reaches = (_BULGE * widths * given.on_boundary * touched).max(axis=0)
        step = (self.skin + reaches[given.locate(points - self.skin * normals)]) / 16
        along = points[:, None] + np.arange(17)[:, None] * step * normals[:, None]
        return np.asarray(self.near(along, step).any(axis=0))

    def _thin(self, points: Array, distance: Array | float) -> Array:
        return self.near(points, distance) & ~self._volume_near(points, 3 * distance)

    def _volume_near(self, points: Array, distance: Array | float) -> Array:
        steps = np.array(list(product((-1, 1), repeat=len(points)))) * _ASKEW[: len(points)] / _ASKEW.min()
        steps = steps.reshape(*steps.shape, *[1] * (points.ndim - 1))
        return np.asarray(np.any([self.within(points + step * distance) for step in steps], axis=0))


def _side(margin: Expression, slope: bool, points: Array) -> Array:
    value, gradient = margin.with_gradient(points)
    return (_ASKEW[: len(points)] @ gradient if slope else value) > 0


def _facets(geometry: Geometry) -> tuple[Array, Array]:
    """The corners ``(dim, dim, dim + 1, cells)`` of each cell's facets, and their widths."""
    corners = geometry.corners[:, facet_vertices(geometry.dim)]
    return corners, np.linalg.norm(np.ptp(corners, axis=1), axis=0)
