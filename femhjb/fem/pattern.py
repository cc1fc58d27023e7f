"""Where the entries of cell matrices go in the global one, once the nodes inside cells are eliminated."""

from functools import cached_property
from weakref import WeakKeyDictionary

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import SuperLU, splu

from femhjb.fem.space import Space
from femhjb.mesh.geometry import Geometry
from femhjb.support.arrays import Array

__all__ = ["Pattern", "factorise", "pattern_of"]


class _Graph:
    """Which vertices, edges and faces share a cell, numbered so as to keep factors sparse if ``ordered``."""

    def __init__(self, names: Array, ordered: bool) -> None:
        distinct, entities = np.unique(names, return_inverse=True)
        self.size = distinct.size
        #: ``(cells, m)``
        self.entities = entities = _elimination_order(entities)[entities] if ordered else entities
        #: ``links`` has the number of each pair of a cell's entities, ``(cells, m, m)``.
        pairs, self.links = np.unique(
            entities[:, :, None] * self.size + entities[:, None], return_inverse=True
        )
        self.rows, self.columns = np.divmod(pairs, self.size)


class Pattern:
    """The sparsity pattern on the *skeleton*: the nodes on the boundaries of cells.

    The nodes of one vertex, edge or face all have the same neighbours. So the pattern is worked out on the
    far smaller graph of those entities, which also serves every degree.
    """

    def __init__(self, space: Space, ordered: bool) -> None:
        element, self.ordered = space.element, ordered
        self.outer = element.size - element.interior_dofs
        spans = (element.indices[: self.outer] > 0) @ 2 ** np.arange(space.dim + 1)
        _, leaders, owner, counts = np.unique(
            spans, return_index=True, return_inverse=True, return_counts=True
        )
        rank = np.arange(self.outer) - leaders[owner]  # of each node among those of its entity
        graphs, kind = _GRAPHS.setdefault(space.geometry, {}), (leaders.size, ordered)
        graph = graphs[kind] = graphs.get(kind) or _Graph(space.dofs[leaders].T, ordered)

        widths = np.empty(graph.size, np.intp)
        widths[graph.entities] = counts
        self.size = int(widths.sum())
        #: Our number for each node of each cell, ``(cells, outer)``.
        self.dofs = (widths.cumsum() - widths)[graph.entities].take(owner, axis=1) + rank
        #: The space's number for each of ours.
        self.nodes = np.empty(self.size, np.intp)
        self.nodes[self.dofs] = space.dofs[: self.outer].T

        ends = np.r_[0, widths[graph.columns].cumsum()]
        row_ends = ends[np.searchsorted(graph.rows, np.arange(graph.size + 1))]
        self._starts = np.r_[0, np.diff(row_ends).repeat(widths).cumsum()]
        offsets = (ends[:-1] - row_ends[graph.rows])[graph.links]
        #: The entry to which each number of each cell matrix is added, ``(cells, outer, outer)``.
        self.slots = (offsets.take(owner, axis=2) + rank).take(owner, axis=1)
        self.slots += self._starts[self.dofs, None]

    def add_up(self, matrices: Array) -> Array:
        """The entries of the sum of cell matrices ``(cells, outer, outer)``."""
        return np.bincount(self.slots.ravel(), matrices.ravel(), self._starts[-1])

    def matrix(self, entries: Array) -> sparse.csr_array:
        matrix = sparse.csr_array((entries, self._columns, self._starts.astype(np.int32)), (self.size,) * 2)
        matrix.has_canonical_format = True
        return matrix

    @cached_property
    def _columns(self) -> Array:
        columns = np.empty(self._starts[-1], np.int32)
        columns[self.slots] = self.dofs[:, None].astype(np.int32)
        return columns


_GRAPHS: WeakKeyDictionary[Geometry, dict[tuple[int, bool], _Graph]] = WeakKeyDictionary()
_PATTERNS: WeakKeyDictionary[Space, Pattern] = WeakKeyDictionary()


def pattern_of(space: Space, ordered: bool) -> Pattern:
    """The space's pattern, which is built once and lives as long as the space."""
    if space not in _PATTERNS:
        _PATTERNS[space] = Pattern(space, ordered)
    return _PATTERNS[space]


def factorise(matrix: sparse.csr_array, ordered: bool = False) -> SuperLU:
    """The factors of the transpose, whose columns are our rows as they lie in memory.

    SuperLU keeps to the diagonal, and to an ordering made for a symmetric pattern.
    """
    return splu(
        matrix.T,
        relax=1,
        panel_size=2 if matrix.shape[0] < 20_000 else 8,
        permc_spec="NATURAL" if ordered else "MMD_AT_PLUS_A",
        diag_pivot_thresh=1e-3,
        options={"SymmetricMode": True},
    )


def _elimination_order(entities: Array) -> Array:
    """Each entity's place by minimum degree, which SciPy gives only along with a factorisation."""
    rows, columns = np.broadcast_arrays(entities[:, :, None], entities[:, None])
    entries = np.tile(1 + np.eye(entities.shape[1]).ravel(), len(entities))
    return factorise(sparse.csr_array((entries, (rows.ravel(), columns.ravel())))).perm_c.astype(np.intp)
