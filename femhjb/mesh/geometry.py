"""The affine maps of a mesh's cells, and the search for the cell that holds a point."""

import math
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree
from skfem import Mesh

from femhjb.mesh.generation import simplex_mesh
from femhjb.mesh.quadrature import barycentric
from femhjb.support.arrays import Array, lengths

__all__ = ["Geometry", "facet_vertices"]

_SLACK = 1e-9  # how far outside a cell a point may lie, in barycentric coordinates
_MOST_CANDIDATES = 2_000_000  # pairs of a bin and a cell, unless the mesh is large


def facet_vertices(dim: int) -> Array:
    """The vertices ``(dim, dim + 1)`` of the facet opposite each vertex."""
    return (np.arange(1, dim + 1)[:, None] + np.arange(dim + 1)) % (dim + 1)


class Geometry:
    """The map x = origin + jacobian·ξ of each cell. The cell is the last axis of every array."""

    def __init__(self, mesh: Mesh) -> None:
        self.mesh, self.dim, self.cells = mesh, mesh.p.shape[0], mesh.t.shape[1]
        #: ``(dim, dim + 1, cells)``
        self.corners = mesh.p[:, mesh.t]
        self.origin = self.corners[:, 0]
        self.jacobian = self.corners[:, 1:] - self.corners[:, :1]
        stacked = self.jacobian.transpose(2, 0, 1)
        #: ∂ξ_a/∂x_i at ``[a, i, cell]``.
        self.inverse = np.ascontiguousarray(np.linalg.inv(stacked).transpose(1, 2, 0))
        determinant = abs(np.linalg.det(stacked))
        self.volumes = determinant / math.factorial(self.dim)
        self.widths = determinant ** (1 / self.dim)

    @cached_property
    def centroids(self) -> Array:
        return self.corners.mean(axis=1)

    @cached_property
    def radii(self) -> Array:
        """The distance from each cell's centroid to its farthest corner."""
        return np.linalg.norm(self.corners - self.centroids[:, None], axis=0).max(axis=0)

    @cached_property
    def metric(self) -> Array:
        """∇ξ_a·∇ξ_b, ``(dim, dim, cells)``."""
        return np.einsum("aic,bic->abc", self.inverse, self.inverse)

    @cached_property
    def trace_factors(self) -> Array:
        """The Laplacian's multiple of each ∂²/∂ξ_a∂ξ_b with a ≤ b, ``(pairs, cells)``."""
        first, second = np.triu_indices(self.dim)
        return self.metric[first, second] * (1 + (first < second))[:, None]

    @cached_property
    def normals(self) -> Array:
        """Outward normal times area of the facet opposite each vertex, ``(dim, dim + 1, cells)``."""
        gradients = np.concatenate([-self.inverse.sum(axis=0, keepdims=True), self.inverse])
        return -self.dim * self.volumes * gradients.swapaxes(0, 1)

    @cached_property
    def facets(self) -> Array:
        """The mesh's number for the facet opposite each vertex, ``(dim + 1, cells)``."""
        order = np.argsort([sum(range(self.dim + 1)) - sum(facet) for facet in self.mesh.refdom.facets])
        return self.mesh.t2f[order]

    @cached_property
    def on_boundary(self) -> Array:
        """Whether the facet opposite each vertex lies on the boundary, ``(dim + 1, cells)``."""
        return (np.bincount(self.facets.ravel()) == 1)[self.facets]

    @cached_property
    def boundary_facets(self) -> tuple[Array, Array, Array]:
        """The cells ``(k,)``, corners ``(dim, dim, k)`` and unit normals ``(dim, k)`` of those facets."""
        facet, cell = np.nonzero(self.on_boundary)
        normals = self.normals[:, facet, cell]
        return cell, self.corners[:, facet_vertices(self.dim)[:, facet], cell], normals / lengths(normals)

    @cached_property
    def pieces(self) -> int:
        """The number of parts that share no facet with each other."""
        first, second = self.mesh.f2t[:, self.mesh.f2t[1] >= 0]
        links = sparse.coo_array((np.ones(first.size), (first, second)), shape=(self.cells, self.cells))
        return int(sparse.csgraph.connected_components(links, directed=False)[0])

    def part(self, cells: Array) -> "Geometry":
        """That of the mesh which some of the cells make up."""
        vertices, numbers = np.unique(self.mesh.t[:, cells], return_inverse=True)
        return Geometry(simplex_mesh(self.mesh.p[:, vertices], numbers))

    def inradius(self, center: Array) -> float:
        """The radius of the largest ball about ``center`` that a convex mesh holds."""
        _, corners, normals = self.boundary_facets
        return float(((corners[:, -1] - center[:, None]) * normals).sum(axis=0).min())

    def to_physical(self, reference: Array) -> Array:
        """The images ``(dim, m, cells)`` of m reference points in every cell."""
        return barycentric(reference).T @ self.corners

    def to_reference(self, points: Array, cells: Array) -> Array:
        """Reference coordinates of points ``(dim, ..., m)`` in their cells ``(m,)``."""
        offsets = [
            coordinate - origin.take(cells) for coordinate, origin in zip(points, self.origin, strict=True)
        ]
        return np.array(
            [sum(g.take(cells) * x for g, x in zip(row, offsets, strict=True)) for row in self.inverse]
        )

    def locate(self, points: Array) -> Array:
        """The cell that holds each of the points ``(dim, n)``, or −1 outside the mesh."""
        cuts, starts, candidates = self._bins
        bins = _bin_numbers(cuts, points)
        found, waiting = np.full(points.shape[1], -1), np.arange(points.shape[1])
        position, end = starts[bins], starts[bins + 1]
        while (left := position < end).any():
            waiting, position, end = waiting[left], position[left], end[left]
            cells = candidates[position]
            inside = self.depth(points.take(waiting, axis=1), cells) >= -_SLACK
            found[waiting[inside]] = cells[inside]
            position = np.where(inside, end, position + 1)
        return found

    def nearest(self, mesh: Mesh) -> Array:
        """For each cell of another mesh, our cell whose centroid is closest to its own."""
        return np.asarray(KDTree(self.centroids.T).query(mesh.p[:, mesh.t].mean(axis=1).T)[1])

    def depth(self, points: Array, cells: Array) -> Array:
        """The least barycentric coordinate of each point in its cell: negative outside it."""
        reference = self.to_reference(points, cells)
        return np.minimum(reference.min(axis=0), 1 - reference.sum(axis=0))

    @cached_property
    def _bins(self) -> tuple[Array, Array, Array]:
        """A grid as graded as the mesh, and the cells that may reach into each bin, likeliest first."""
        count, pad = math.ceil(max(4 * self.cells, 256) ** (1 / self.dim)), 4 * _SLACK * self.radii
        while True:
            # Cuts through centroids seldom lie on facets, and so part few cells of a regular mesh.
            levels = np.quantile(self.centroids, np.linspace(0, 1, 2 * count + 1), axis=1).T
            cuts, middles = levels[:, 2:-1:2], levels[:, 1::2]
            low, high = (
                np.array([np.searchsorted(*pair) for pair in zip(cuts, bound, strict=True)])
                for bound in (self.corners.min(axis=1) - pad, self.corners.max(axis=1) + pad)
            )
            spans = high - low + 1
            sizes = spans.prod(axis=0)
            if sizes.sum() <= max(_MOST_CANDIDATES, 20 * self.cells):
                break
            count = count * 2 // 3
        cells = np.repeat(np.arange(self.cells), sizes)
        rank = np.arange(cells.size) - np.repeat(np.cumsum(sizes) - sizes, sizes)
        index = np.empty((self.dim, cells.size), int)
        for axis in range(self.dim):
            rank, offset = np.divmod(rank, spans[axis, cells])
            index[axis] = low[axis, cells] + offset
        bins = np.ravel_multi_index(tuple(index), [count] * self.dim)
        depth = self.depth(np.take_along_axis(middles, index, axis=1), cells)
        order = np.argsort(
            bins
            + 0.5 / (1.1 + np.maximum(depth, 0))
            + 0.5 * np.minimum(depth, 0) / (np.minimum(depth, 0) - 1)
        )
        starts = np.r_[0, np.cumsum(np.bincount(bins, minlength=count**self.dim))]
        return cuts, starts, cells[order]


def _bin_numbers(cuts: Array, points: Array) -> Array:
    numbers = np.zeros(points.shape[1], int)
    for edges, coordinate in zip(cuts, points, strict=True):
        numbers = numbers * (edges.size + 1) + np.searchsorted(edges, coordinate)
    return numbers
