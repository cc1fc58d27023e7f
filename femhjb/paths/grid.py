"""A tensor grid, graded as the mesh is, in which the bin of a point is found by arithmetic alone."""

import numpy as np

from femhjb.domain.whole_space import WholeSpace
from femhjb.paths.coefficients import Coefficients
from femhjb.support.arrays import Array

__all__ = ["Grid"]

_LATTICE = 2**16  # the edges of the bins lie on a lattice of this many steps an axis
_KNOTS = 33


class Grid:
    """About ``count`` bins an axis over the mesh. The outermost bins stand for all that lies beyond.

    Half the bins are spread evenly over the region where the solution holds, and half follow the cells.
    """

    def __init__(self, coefficients: Coefficients, count: int) -> None:
        space, domain = coefficients.value.space, coefficients.domain
        low, high = space.mesh.p.min(axis=1), space.mesh.p.max(axis=1)
        even = np.linspace(low, high, _KNOTS)
        if isinstance(domain, WholeSpace):
            low, high = domain.center + np.array([[-1], [1]]) * space.geometry.inradius(domain.center)
            even = np.linspace(
                domain.center - 1.1 * domain.radius, domain.center + 1.1 * domain.radius, _KNOTS
            )
        samples = space.points[:, :, :: 1 + space.geometry.cells // 2000].reshape(space.dim, -1)
        graded = np.quantile(samples, np.linspace(0, 1, _KNOTS), axis=1)
        knots = np.sort([low, *even, *graded, high], axis=0).clip(low, high)
        self._low, self._scale = low[:, None], (_LATTICE / (high - low))[:, None]

        self.centers: list[Array] = []
        self.widths: list[Array] = []
        self._bins: list[Array] = []
        for axis, start, scale in zip(knots.T, low, self._scale[:, 0], strict=True):
            # Every other knot is dropped, as two may lie close together by chance.
            kept = np.r_[axis[:-1:2], axis[-1]]
            cuts = np.interp(np.linspace(0, kept.size - 1, count + 1), np.arange(kept.size), kept)
            edges = np.unique(np.round((cuts - start) * scale).astype(int))
            self.centers.append(start + (edges[:-1] + edges[1:]) / (2 * scale))
            self.widths.append(np.diff(edges) / scale)
            self._bins.append(np.repeat(np.arange(edges.size - 1, dtype=np.int16), np.diff(edges)))
        self.shape = tuple(len(axis) for axis in self.centers)
        #: The centres of all bins, ``(dim, bins)``.
        self.points = np.reshape(np.meshgrid(*self.centers, indexing="ij"), (space.dim, -1))

    def bins(self, points: Array) -> Array:
        """The number of the bin of each of the points ``(dim, n)``."""
        steps = ((points - self._low) * self._scale).astype(np.intp)
        numbers = self._bins[0].take(steps[0], mode="clip").astype(np.intp)
        for size, bins, step in zip(self.shape[1:], self._bins[1:], steps[1:], strict=True):
            numbers *= size
            numbers += bins.take(step, mode="clip")
        return numbers

    def along(self, axis: int, values: Array) -> Array:
        """One value for each bin of an axis, shaped to broadcast over the grid."""
        return values.reshape(-1, *[1] * (len(self.shape) - 1 - axis))
