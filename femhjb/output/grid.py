"""Piecewise linear fields on small simplices, which is what pictures and VTK files are made of."""

from bisect import bisect_left
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from scipy import sparse

from femhjb.arrays import Array

__all__ = ["Grid"]

# By the corners of a simplex and how many of them lie below a level: the edges on which each piece ends.
_CUTS = {
    (3, 1): [[(0, 1), (0, 2)]],
    (3, 2): [[(0, 2), (1, 2)]],
    (4, 1): [[(0, 1), (0, 2), (0, 3)]],
    (4, 2): [[(0, 2), (0, 3), (1, 3)], [(0, 2), (1, 3), (1, 2)]],
    (4, 3): [[(0, 3), (1, 3), (2, 3)]],
}


@dataclass(frozen=True, eq=False)
class Grid:
    """``points`` (dim, n), simplices ``cells`` (corners, m), and named ``arrays`` (..., n) at the points."""

    points: Array
    cells: Array
    arrays: Mapping[str, Array] = field(default_factory=dict)

    @property
    def dim(self) -> int:
        return len(self.points)

    def part(self, chosen: Array) -> Self:
        """The ``chosen`` cells, with no unused points."""
        cells = self.cells[:, chosen]
        used = np.bincount(cells.ravel(), minlength=self.points.shape[1]) > 0
        arrays = {name: values[..., used] for name, values in self.arrays.items()}
        return type(self)(self.points[:, used], (used.cumsum() - 1)[cells], arrays)

    def touches(self, box: Array) -> Array:
        """Whether the bounding box of each cell meets ``box`` (dim, 2)."""
        sides = np.concatenate([self.points >= box[:, :1], self.points <= box[:, 1:]])
        return np.asarray(sides[:, self.cells].any(axis=1).all(axis=0))

    def cropped(self, box: Array) -> Self:
        """The cells that touch a box, with the corners that stick out pressed onto its faces."""
        part = self.part(self.touches(box))
        return replace(part, points=part.points.clip(box[:, :1], box[:, 1:]))

    def level_set(self, values: Array, level: float) -> Self:
        """The loose segments or triangles on which ``values`` (n,) equal ``level``, with the arrays there."""
        corners, counts = len(self.cells), (values < level)[self.cells].sum(axis=0)
        edges = []
        for count in range(1, corners):
            cells = self.cells[:, counts == count]
            cells = np.take_along_axis(cells, values[cells].argsort(axis=0), axis=0)
            edges += [cells[np.transpose(piece)] for piece in _CUTS[corners, count]]
        below, above = np.concatenate(edges, axis=2).reshape(2, -1)
        share = (level - values[below]) / (values[above] - values[below])

        def between(data: Array) -> Array:
            return data[..., below] + share * (data[..., above] - data[..., below])

        arrays = {name: between(data) for name, data in self.arrays.items()}
        return type(self)(between(self.points), np.arange(share.size).reshape(corners - 1, -1), arrays)

    def local_minima(self, values: Array) -> Array:
        """Whether each point has no neighbour at which ``values`` (n,) are lower."""
        local = values[self.cells]
        return np.bincount(self.cells[local > local.min(axis=0)], minlength=values.size) == 0

    def pass_level(self, values: Array, ends: Array) -> float:
        """About the least level below which paths join the points ``ends``, or else the greatest value."""
        levels, tops = np.sort(values), values[self.cells].max(axis=0)

        def joined(rank: int) -> bool:
            cells = self.cells[:, tops <= levels[rank]]
            pairs = np.tile(cells[0], len(cells)), cells.ravel()
            links = sparse.coo_array((np.ones(cells.size), pairs), shape=(values.size, values.size))
            return np.unique(sparse.csgraph.connected_components(links, directed=False)[1][ends]).size <= 1

        return float(levels[bisect_left(range(levels.size - 1), True, key=joined)])
