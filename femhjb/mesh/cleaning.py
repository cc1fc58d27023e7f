"""From cells of any kind to one conforming simplex mesh of the same domain, or a refusal."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import chain, combinations

import numpy as np
import skfem
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from femhjb.mesh.generation import simplex_mesh
from femhjb.mesh.splitting import DIMENSION, signed_volumes, simplices, straightened
from femhjb.support.arrays import Array
from femhjb.support.errors import InputError

__all__ = ["Blocks", "clean_mesh", "column_keys"]

Blocks = list[tuple[str, Array]]

_FLAT = 1e-7  # a coordinate is constant if it varies by this fraction of the domain's width
_COINCIDENT = 1e-4  # nodes are one if they are this fraction of the shortest edge apart
_SLIVER = 1e-12  # a cell is degenerate if its volume is this fraction of its bounding box's
_CHUNK = 20_000


def clean_mesh(points: Array, blocks: Blocks) -> skfem.Mesh:
    """The simplex mesh of the highest-dimensional cells.

    ``points`` is ``(coordinates, n)``. Each block is a shape of `femhjb.mesh.splitting` with its cells
    ``(nodes, m)``. A mesh that is clean already keeps the numbers of its vertices and cells.
    """
    blocks = [(shape, cells) for shape, cells in blocks if cells.size]
    if not blocks:
        raise InputError("it has no cells. Mesh the domain before saving it.")
    dim = max(DIMENSION[shape] for shape, _ in blocks)
    blocks = _gathered(block for block in blocks if DIMENSION[block[0]] == dim)
    if any(cells.min() < 0 or cells.max() >= points.shape[1] for _, cells in blocks):
        raise InputError("a cell refers to a node that does not exist. Export the mesh again.")
    points, blocks = _without_unused(np.asarray(points, dtype=float), blocks)
    points = _flattened(points, dim)

    given, straight = points.shape[1], []
    for shape, cells in blocks:
        points, children = straightened(points, shape, cells)
        straight += children
    parts = []
    for shape, cells in _merged(points, _gathered(straight), given):
        first = np.unique(column_keys(np.sort(cells, axis=0)), return_index=True)[1]
        points, cells = simplices(points, shape, cells[:, np.sort(first)])
        parts.append(cells)
    points, [(_, cells)] = _without_unused(points, [("simplex", np.hstack(parts))])
    _check_tiling(points, np.sort(cells, axis=0))
    return simplex_mesh(points, cells)


def _gathered(blocks: Iterable[tuple[str, Array]]) -> Blocks:
    """One block for each kind of cell."""
    kinds = defaultdict(list)
    for shape, cells in blocks:
        kinds[shape, len(cells)].append(cells)
    return [(shape, np.hstack(parts).astype(np.int64)) for (shape, _), parts in kinds.items()]


def _without_unused(points: Array, blocks: Blocks) -> tuple[Array, Blocks]:
    used = np.zeros(points.shape[1], dtype=bool)
    for _, cells in blocks:
        used[cells] = True
    number = np.cumsum(used) - 1
    return np.ascontiguousarray(points[:, used]), [(shape, number[cells]) for shape, cells in blocks]


def _flattened(points: Array, dim: int) -> Array:
    """The ``dim`` coordinates that vary."""
    if not (np.abs(points) < 1e30).all():
        raise InputError("a node has a coordinate that is not a number below 1e30. Export the mesh again.")
    widths = np.ptp(points, axis=1)
    varying = widths > _FLAT * widths.max()
    if varying.sum() > dim:
        raise InputError(
            f"its cells form a {'curve' if dim == 1 else 'surface'} in {varying.sum()} dimensions, not a "
            "domain. Mesh the interior too (in gmsh, give it a physical group), or turn a flat mesh so "
            "that its other coordinates are constant."
        )
    if len(points) < dim or not varying.any():
        raise InputError(f"its {dim}-dimensional cells have no extent. Export the mesh again.")
    return points[np.sort(np.argsort(-widths)[:dim])]


def _merged(points: Array, blocks: Blocks, given: int) -> Blocks:
    """Merge coincident nodes. Those below ``given`` came with the mesh and may only join separate pieces."""
    shortest = np.inf
    for _, cells in blocks:
        for a, b in combinations(points[:, cells].swapaxes(0, 1), 2):
            lengths = np.abs(a - b).max(axis=0)
            shortest = lengths.min(where=lengths > 0, initial=shortest)
    radius = _COINCIDENT * min(shortest, np.ptp(points))
    pairs = KDTree(points.T, balanced_tree=False).query_pairs(radius, output_type="ndarray").T
    if not pairs.size:
        return blocks
    links = [np.stack([cells[0], row]) for _, cells in blocks for row in cells[1:]]
    piece = _components(np.hstack(links), points.shape[1])
    slit = pairs[0, (piece[pairs[0]] == piece[pairs[1]]) & (pairs.max(axis=0) < given)]
    if slit.size:
        raise InputError(
            f"two nodes of one connected piece coincide at {_place(points[:, slit[0]])}, which may be a slit "
            "or an open seam. Give a slit some width; close a seam by merging its nodes (Coherence Mesh in "
            "gmsh, Clean to Grid in ParaView)."
        )
    _, first, group = np.unique(_components(pairs, points.shape[1]), return_index=True, return_inverse=True)
    return [(shape, first[group][cells]) for shape, cells in blocks]


def _components(links: Array, size: int) -> Array:
    graph = coo_array((np.ones(links.shape[1], dtype=bool), tuple(links)), shape=(size, size))
    return connected_components(graph, directed=False)[1]


def column_keys(columns: Array) -> Array:
    """One integer for each column, equal where the columns are."""
    keys, base = np.zeros(columns.shape[1], dtype=np.int64), int(columns.max(initial=0)) + 1
    for row in columns:
        if int(keys.max(initial=0)) >= 2**62 // base:
            keys = np.unique(keys, return_inverse=True)[1]
        keys = keys * base + row
    return keys


def _check_tiling(points: Array, cells: Array) -> None:
    """Refuse simplices, with their vertices in ascending order, that are flat, overlap or do not conform."""
    if not cells.size:
        raise InputError("all its cells are degenerate. Mesh the domain again.")
    dim, corners = len(points), points[:, cells]
    volumes = signed_volumes(corners)
    flat = np.abs(volumes) <= _SLIVER * np.ptp(corners, axis=1).max(axis=0) ** dim
    if flat.any():
        place = _place(corners[:, :, flat.argmax()].mean(axis=1))
        raise InputError(f"the cell at {place} is degenerate. Mesh the domain again.")

    # Facet i lacks vertex i. No two cells may lie on the same side of one facet.
    facets = np.hstack([np.delete(cells, i, axis=0) for i in range(dim + 1)])
    sides = np.concatenate([(volumes > 0) ^ bool(i % 2) for i in range(dim + 1)])
    keys = 2 * column_keys(facets) + sides
    order = np.argsort(keys)
    keys = keys[order]
    overlaps = points[:, facets[:, order[1:][keys[1:] == keys[:-1]]]].mean(axis=1)
    if not overlaps.size:
        # Just beyond a facet that has one cell, near each of its vertices, there must be no other cell.
        changes = np.diff(keys // 2, prepend=-1, append=-1) != 0
        boundary = order[changes[1:] & changes[:-1]]
        ends = points[:, facets[:, boundary]]
        near = 0.8 * ends + 0.2 * ends.mean(axis=1, keepdims=True)
        probes = near + 1e-4 * (near - points[:, None, cells.ravel()[boundary]])
        overlaps = _covered(probes.reshape(dim, -1), corners)
    if overlaps.size:
        raise InputError(
            f"cells overlap, or do not meet face to face, at {_place(overlaps[:, 0])}. Mesh the domain as "
            "one body (in gmsh, join its parts with BooleanFragments)."
        )


def _covered(probes: Array, corners: Array) -> Array:
    """Some of the probes ``(dim, n)`` that lie in a simplex ``(dim, dim + 1, m)``, if any do."""
    tree = KDTree(probes.T)
    for start in range(0, corners.shape[2], _CHUNK):
        chunk = corners[:, :, start : start + _CHUNK]
        low, high = chunk.min(axis=1), chunk.max(axis=1)
        centres, reach = (low + high).T / 2, (high - low).max(axis=0) * 0.501
        some = np.flatnonzero(tree.query(centres, p=np.inf, distance_upper_bound=reach.max())[0] <= reach)
        found = tree.query_ball_point(centres[some], reach[some], p=np.inf, return_sorted=False)
        owners = np.repeat(np.arange(len(some)), np.fromiter(map(len, found), dtype=np.int64))
        candidates = probes[:, np.fromiter(chain.from_iterable(found), dtype=np.int64)]
        origins = chunk[:, 0, some]
        inverses = np.linalg.inv((chunk[:, 1:, some] - origins[:, None]).transpose(2, 0, 1))
        local = np.einsum("nij,jn->in", inverses[owners], candidates - origins[:, owners])
        inside = (local.min(axis=0) > -1e-9) & (local.sum(axis=0) < 1 + 1e-9)
        if inside.any():
            return candidates[:, inside]
    return probes[:, :0]


def _place(point: Array) -> str:
    return "(" + ", ".join(f"{x:.6g}" for x in point) + ")"
