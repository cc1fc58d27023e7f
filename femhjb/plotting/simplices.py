"""Small simplices on which fields are linear, which is what pictures and VTK files are made of."""

from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np

from femhjb.mesh.splitting import signed_volumes, subdivision
from femhjb.mesh.wells import find_wells
from femhjb.support.arrays import Array

__all__ = ["Simplices"]

_SECTION_CELLS = 50_000


class Simplices(NamedTuple):
    """``points`` (dim, n) and simplices ``cells`` (corners, m)."""

    points: Array
    cells: Array

    @staticmethod
    def joined(grids: Sequence["Simplices"]) -> "Simplices":
        """Several grids as one, with their points in turn."""
        firsts = np.cumsum([0] + [grid.points.shape[1] for grid in grids[:-1]])
        cells = [grid.cells + first for grid, first in zip(grids, firsts, strict=True)]
        return Simplices(np.hstack([grid.points for grid in grids]), np.hstack(cells))

    def part(self, chosen: Array) -> "Simplices":
        """The ``chosen`` cells, with no unused points."""
        cells = self.cells[:, chosen]
        used = np.bincount(cells.ravel(), minlength=self.points.shape[1]) > 0
        return Simplices(self.points[:, used], (used.cumsum() - 1)[cells])

    def touches(self, box: Array) -> Array:
        """Whether the bounding box of each cell meets ``box`` (dim, 2)."""
        sides = np.concatenate([self.points >= box[:, :1], self.points <= box[:, 1:]])
        return np.asarray(sides[:, self.cells].any(axis=1).all(axis=0))

    def level_set(self, values: Array, level: float, filled: bool = False) -> "Simplices":
        """A conforming grid where ``values`` (n,) equal ``level`` or, if ``filled``, are at most that."""
        corners, counts = len(self.cells), (values < level)[self.cells].sum(axis=0)
        edges = []
        for count in range(1, corners + filled):
            cells = np.sort(self.cells[:, counts == count], axis=0)
            cells = np.take_along_axis(cells, (values[cells] >= level).argsort(axis=0, kind="stable"), axis=0)
            edges += [cells[piece] for piece in _pieces(corners, count, filled)]
        ends = np.concatenate(edges, axis=2).reshape(2, -1)
        _, first, cells = np.unique(np.array([values.size, 1]) @ ends, return_index=True, return_inverse=True)
        below, above = ends[:, first]
        share = (level - values[below]) / np.where(below == above, 1, values[above] - values[below])
        points = self.points[:, below] + share * (self.points[:, above] - self.points[:, below])
        return Simplices(points, cells.reshape(corners - 1 + filled, -1))

    def section(self, axis: int, place: float) -> "Simplices":
        """A slice of tetrahedra across an axis, whose triangles are subdivided if there are few."""
        cut = self.level_set(self.points[axis], place)
        areas = abs(signed_volumes(np.delete(cut.points, axis, axis=0)[:, cut.cells]))
        corners = cut.points[:, cut.cells[:, areas > 1e-9 * areas.max(initial=0)]]
        count = corners.shape[2]
        order = int(np.clip(np.sqrt(_SECTION_CELLS / (1 + count)), 1, 4))
        nodes, pieces = np.unique(subdivision(2, order).reshape(-1, 3), axis=0, return_inverse=True)
        cells = np.add.outer(count * pieces.reshape(-1, 3).T, np.arange(count))
        return Simplices((nodes / order @ corners).reshape(3, -1), cells.reshape(3, -1))

    def local_minima(self, values: Array) -> Array:
        """Whether each point has no neighbour at which ``values`` (n,) are lower."""
        local = values[self.cells]
        return np.bincount(self.cells[local > local.min(axis=0)], minlength=values.size) == 0

    def pass_level(self, values: Array, ends: Array) -> float:
        """The least level below which paths join the points in the mask ``ends``, as far as any do."""
        heights = np.where(ends, -1, values - values.min())  # so that no other well drains one of them
        passes = find_wells(self.cells, heights, 1, ends).passes
        return float(np.r_[values[passes], values[ends]].max(initial=values.min()))


def _pieces(corners: int, count: int, filled: bool) -> Iterator[Array]:
    """The simplices of a cut through a cell whose first ``count`` corners lie below the level.

    Each is given by the two ends of the edge on which each of its corners lies. The cut is a product of two
    simplices, those of the lower and the upper ends, so each staircase through their table is one piece.
    A ``filled`` cut has one more column, of the lower corners themselves.
    """
    steps = corners - 2 + filled
    for downs in combinations(range(steps), count - 1):
        rows = np.searchsorted(downs, np.arange(steps + 1))
        columns = np.arange(steps + 1) - rows - filled
        yield np.array([rows, np.where(columns < 0, rows, count + columns)])
