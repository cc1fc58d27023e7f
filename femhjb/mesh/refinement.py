"""Conforming refinement of a simplex mesh by splitting edges, in any dimension."""

from collections.abc import Callable

import numpy as np
from skfem import Mesh

from femhjb.mesh.generation import simplex_mesh
from femhjb.support.arrays import Array

__all__ = ["bisect", "crossing", "fit_to_surface"]

_BITS = 32  # an edge's key holds its two vertex numbers


def bisect(mesh: Mesh, times: Array, metric: Array | None = None) -> tuple[Mesh, Array]:
    """Halve each cell across its longest edge ``times`` times, and others as conformity needs.

    Returns the mesh and the old cell in which each new one lies. ``dim`` bisections halve a cell's width.
    A ``metric`` of shape ``(dim, dim, vertices)`` measures the edges. A cell is then left as soon as it is
    as short in that metric as those bisections would make it, so cells grow thin across a layer only.
    """
    points, cells, parents = mesh.p, mesh.t.astype(np.int64), np.arange(mesh.nelements)
    owed = np.asarray(times, int)
    halved, midpoints = np.empty(0, np.int64), np.empty(0, np.int64)
    enough = np.zeros(mesh.nelements)
    if metric is not None:
        enough = _lengths(points, _edge_keys(cells), metric).max(axis=0) * 4.0 ** (-owed / len(points))
    while True:
        keys = _edge_keys(cells)
        touched = np.zeros(points.shape[1], bool)
        touched[_ends(halved)] = True
        suspects = np.flatnonzero(touched[cells].sum(axis=0) > 1)
        chosen = owed > 0
        chosen[chosen] = _lengths(points, keys[:, chosen], metric).max(axis=0) > enough[parents[chosen]]
        nearest = halved.take(np.searchsorted(halved, keys[:, suspects]), mode="clip")
        chosen[suspects] |= (nearest == keys[:, suspects]).any(axis=0)
        if not chosen.any():
            return simplex_mesh(points, cells), parents
        keys = keys[:, chosen]
        longest = keys[_lengths(points, keys, metric).argmax(axis=0), np.arange(keys.shape[1])]
        fresh = np.setdiff1d(longest, halved)
        halved, midpoints = np.r_[halved, fresh], np.r_[midpoints, points.shape[1] + np.arange(fresh.size)]
        order = np.argsort(halved)
        halved, midpoints = halved[order], midpoints[order]
        points = np.hstack([points, points[:, _ends(fresh)].mean(axis=1)])
        if metric is not None:
            metric = np.concatenate([metric, metric[..., _ends(fresh)].mean(axis=2)], axis=2)
        cells, source = _split(cells, chosen, longest, midpoints[np.searchsorted(halved, longest)])
        parents, owed = parents[source], (owed - chosen)[source]


def fit_to_surface(mesh: Mesh, side: Callable[[Array], Array], snap: float = 0.2, rigid: bool = True) -> Mesh:
    """Make the surface on which ``side(points)`` changes from False to True a union of facets.

    A vertex within the share ``snap`` of an edge from the surface is moved onto it, unless it lies on a
    ``rigid`` boundary. The other edges that cross it are split there. A plane is matched exactly, a curved
    surface to second order.
    """
    points, cells = mesh.p.copy(), mesh.t.astype(np.int64)
    keys = np.unique(_edge_keys(cells))
    sides = np.asarray(side(points), bool)
    keys = keys[np.not_equal(*sides[_ends(keys)])]
    if not keys.size:
        return mesh
    ends = _ends(keys)
    share = crossing(side, *points[:, ends].swapaxes(0, 1))
    hits = points[:, ends[0]] * (1 - share) + points[:, ends[1]] * share
    nearer, gap = np.where(share < 0.5, *ends), np.minimum(share, 1 - share)

    settled = np.zeros(mesh.nvertices, bool)
    movable = np.flatnonzero((gap < snap) & ~(rigid & np.isin(nearer, mesh.boundary_nodes())))
    movable = movable[np.argsort(-gap[movable])]  # the shortest move of a vertex is written last
    points[:, nearer[movable]], settled[nearer[movable]] = hits[:, movable], True
    while (squashed := cells[:, _volumes(points, cells) / _volumes(mesh.p, cells) < 0.25]).size:
        points[:, squashed], settled[squashed] = mesh.p[:, squashed], False
    settled[nearer[gap < 1e-9]] = True

    cut = ~settled[ends].any(axis=0)
    keys, numbers = keys[cut], mesh.nvertices + np.arange(cut.sum())
    points = np.hstack([points, hits[:, cut]])
    while (crossed := np.isin(own := _edge_keys(cells), keys)).any():
        chosen = np.asarray(crossed.any(axis=0))
        longest = own[np.where(crossed, _lengths(points, own), 0).argmax(axis=0), np.arange(own.shape[1])][
            chosen
        ]
        cells, _ = _split(cells, chosen, longest, numbers[np.searchsorted(keys, longest)])
    return simplex_mesh(points, cells)


def crossing(side: Callable[[Array], Array], start: Array, end: Array, steps: int = 45) -> Array:
    """The share of the way from ``start`` to ``end``, each ``(dim, n)``, at which ``side`` changes."""
    first, share = side(start), np.full(start.shape[1], 0.5)
    for step in range(steps):
        share += np.where(side(start + share * (end - start)) == first, 0.25, -0.25) / 2**step
    return share


def _edge_keys(cells: Array) -> Array:
    """Keys ``(edges, cells)`` in ascending order, so that cells break ties between equal edges alike."""
    first, second = np.triu_indices(len(cells), 1)
    return (cells[first] << _BITS) | cells[second]


def _ends(keys: Array) -> Array:
    return np.array([keys >> _BITS, keys & (2**_BITS - 1)])


def _lengths(points: Array, keys: Array, metric: Array | None = None) -> Array:
    """The squared lengths of edges. Each comes out the same, to the last bit, in every cell that has it."""
    first, second = _ends(keys)
    steps = points[:, first] - points[:, second]
    if metric is None:
        return (steps**2).sum(axis=0)
    return (steps[:, None] * (metric[..., first] + metric[..., second]) * steps).sum(axis=(0, 1))


def _volumes(points: Array, cells: Array) -> Array:
    return np.linalg.det((points[:, cells[1:]] - points[:, cells[:1]]).T)


def _split(cells: Array, chosen: Array, edges: Array, vertices: Array) -> tuple[Array, Array]:
    """Split the chosen cells at a new vertex on one edge of each. Also returns where each cell came from."""
    halves = [
        np.sort(np.where(cells[:, chosen] == end, vertices, cells[:, chosen]), axis=0) for end in _ends(edges)
    ]
    numbers = np.arange(cells.shape[1])
    return np.hstack([cells[:, ~chosen], *halves]), np.r_[numbers[~chosen], numbers[chosen], numbers[chosen]]
