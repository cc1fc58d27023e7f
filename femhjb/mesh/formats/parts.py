"""What the readers share: numbers from text, node labels, and meshes that come in parts."""

from string import digits

import numpy as np
from scipy.spatial import KDTree

from femhjb.mesh.cleaning import Blocks, column_keys
from femhjb.mesh.splitting import CORNERS, DIMENSION
from femhjb.support.arrays import Array
from femhjb.support.errors import InputError

__all__ = ["FEW_GAPS", "Part", "gaps", "joined", "labelled", "named", "numbers"]

Part = tuple[Array, Blocks]

FEW_GAPS = 8  # a whole mesh may have some reference points, or pieces that touch at a corner


def numbers(text: str, dtype: type = float) -> Array:
    """The numbers in a text, which are separated by white space."""
    row = text.replace("\n", " ").replace("\r", " ").strip()
    return np.loadtxt([row], dtype, comments=None, ndmin=1) if row else np.empty(0, dtype)


def named(blocks: Blocks) -> Blocks:
    """Blocks ``(m, nodes)`` under meshio's names, such as "tetra10", as blocks ``(nodes, m)`` of shapes."""
    return [(name.rstrip(digits), cells.T) for name, cells in blocks if name != "vertex"]


def labelled(labels: Array, points: Array, blocks: Blocks) -> Part:
    """The part whose cells refer to nodes by their ``labels``, which may have gaps and any order."""
    if not len(labels):
        raise InputError("it has no nodes. Mesh the domain before saving it.")
    order = np.argsort(labels)
    known = labels[order].astype(np.int64)
    if (np.diff(known) == 0).any():
        raise ValueError("two nodes have the same number")
    gapless = known[-1] - known[0] == len(known) - 1
    result = []
    for shape, cells in blocks:
        cells = cells.astype(np.int64)
        index = (cells - known[0] if gapless else np.searchsorted(known, cells)).clip(0, len(known) - 1)
        if (known[index] != cells).any():
            raise ValueError(f"node {cells[known[index] != cells][0]} is used but not defined")
        result.append((shape, order[index]))
    return points, result


def joined(parts: list[Part]) -> Part:
    """Several parts as one, with three coordinates."""
    points, blocks = np.empty((3, 0)), []
    for own_points, own_blocks in parts:
        if any(((cells < 0) | (cells >= own_points.shape[1])).any() for _, cells in own_blocks):
            raise ValueError("a cell refers to a node that does not exist")
        blocks += [(shape, cells.astype(np.int64) + points.shape[1]) for shape, cells in own_blocks]
        points = np.hstack([points, np.pad(own_points, [(0, 3 - len(own_points)), (0, 0)])])
    return points, blocks


def gaps(points: Array, blocks: Blocks) -> int:
    """How many signs of lost cells there are, for a file that has no end mark.

    One is a node that no cell uses, unless it is the centre of an arc: equally far from the three nearest
    that are used. Another is a vertex in 2D, or an edge in 3D, where the boundary of simplices meets itself.
    """
    used = np.isin(np.arange(points.shape[1]), np.concatenate([cells.ravel() for _, cells in blocks]))
    distances = KDTree(points.T[used]).query(points.T[~used], k=3)[0]
    unused = int(np.sum(distances[:, 0] < 0.9999 * distances[:, 2]))
    dim = max(DIMENSION[shape] for shape, _ in blocks)
    corners = [cells[: CORNERS[shape]] for shape, cells in blocks if DIMENSION[shape] == dim]
    if dim == 1 or any(len(cells) > dim + 1 for cells in corners):
        return unused
    facets, counts = _facets(np.sort(np.hstack(corners), axis=0))
    return unused + int(np.sum(_facets(facets[:, counts == 1])[1] > 2))


def _facets(simplices: Array) -> tuple[Array, Array]:
    """The distinct facets of simplices with ascending vertices, and how many simplices share each."""
    facets = np.hstack([np.delete(simplices, i, axis=0) for i in range(len(simplices))])
    _, first, counts = np.unique(column_keys(facets), return_index=True, return_counts=True)
    return facets[:, first], counts
