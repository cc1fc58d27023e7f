"""Where the entries of cell matrices go in the global one, once the nodes inside cells are eliminated."""

from functools import cache, cached_property
from weakref import WeakKeyDictionary

import numpy as np
from scipy import sparse

from femhjb.arrays import Array
from femhjb.fem.element import Lagrange
from femhjb.fem.space import Space

__all__ = ["Pattern", "pattern_of"]


class Pattern:
    """The sparsity pattern on the *skeleton*: the nodes on the boundaries of cells.

    Two nodes span a sub-simplex, and the cells that share it are those that couple them. So pairs of
    nodes are numbered as nodes are, entity by entity, and nothing has to be sorted.
    """

    def __init__(self, space: Space) -> None:
        mesh, element = space.mesh, space.element
        self.outer = element.size - element.interior_dofs
        #: ``(cells, outer)``
        self.dofs = np.ascontiguousarray(space.dofs[: self.outer].T)
        self.size = int(self.dofs.max()) + 1

        edges, facets = [mesh.t2e] if space.dim == 3 else [], [mesh.t2f] if space.dim > 1 else []
        entity, rank, counts = _pair_layout(element)
        starts, self.entries = [], 0
        for count, numbers in zip(
            counts, [mesh.t, *edges, *facets, np.arange(mesh.nelements)[None]], strict=True
        ):
            starts.append(self.entries + count * numbers.astype(np.intp))
            self.entries += count * (int(numbers.max()) + 1)
        #: The entry to which each number of each cell matrix is added, ``(cells, outer, outer)``.
        self.slots = np.vstack(starts).T.take(entity, axis=1)
        self.slots += rank

    def add_up(self, matrices: Array) -> Array:
        """The entries of the sum of cell matrices ``(cells, outer, outer)``."""
        return np.bincount(self.slots.ravel(), matrices.ravel(), self.entries)

    def matrix(self, entries: Array) -> sparse.csr_array:
        layout = self._layout
        return sparse.csr_array(
            (entries.take(layout.data), layout.indices, layout.indptr), shape=layout.shape
        )

    @cached_property
    def _layout(self) -> sparse.csr_array:
        rows, columns = np.empty((2, self.entries), np.int32)
        rows[self.slots], columns[self.slots] = self.dofs[:, :, None], self.dofs[:, None, :]
        numbers = np.arange(self.entries, dtype=np.int32)
        return sparse.csr_array((numbers, (rows, columns)), shape=(self.size, self.size))


_PATTERNS: WeakKeyDictionary[Space, Pattern] = WeakKeyDictionary()


def pattern_of(space: Space) -> Pattern:
    """The space's pattern, which is built once and lives as long as the space."""
    if space not in _PATTERNS:
        _PATTERNS[space] = Pattern(space)
    return _PATTERNS[space]


@cache
def _pair_layout(element: Lagrange) -> tuple[Array, Array, list[int]]:
    """Each pair of skeleton nodes' entity and rank there; and the pairs per entity of each dimension."""
    outer = element.size - element.interior_dofs
    indices = element.indices[:outer]
    spans = (indices[:, None] + indices[None, :]) > 0
    entity, rank = np.empty((2, outer, outer), np.intp)
    counts = [0] * (element.dim + 1)
    for number, vertices in enumerate(element.entities):
        first, second = np.nonzero((spans == np.isin(range(element.dim + 1), vertices)).all(axis=2))
        order = np.lexsort(np.hstack([indices[first], indices[second]]).T)
        entity[first, second], rank[first[order], second[order]] = number, np.arange(order.size)
        counts[len(vertices) - 1] = order.size
    return entity, rank, counts
