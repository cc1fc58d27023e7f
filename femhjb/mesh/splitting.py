"""Cutting curved cells into straight ones, and straight cells into simplices that meet face to face.

Points are ``(dim, n)``. Cells are ``(nodes, m)`` arrays under the name of their shape, with the corners
first and in VTK's order. The other nodes of a curved cell may come in any order.
"""

from functools import reduce
from itertools import permutations, product

import numpy as np

from femhjb.support.arrays import Array
from femhjb.support.errors import InputError

__all__ = ["CORNERS", "DIMENSION", "signed_volumes", "simplices", "straightened", "subdivision"]

CORNERS = {"line": 2, "triangle": 3, "quad": 4, "tetra": 4, "pyramid": 5, "wedge": 6, "hexahedron": 8}
DIMENSION = {"line": 1, "triangle": 2, "quad": 2, "tetra": 3, "pyramid": 3, "wedge": 3, "hexahedron": 3}

_FACTORS = {"quad": (1, 1), "wedge": (1, 2), "hexahedron": (1, 1, 1)}  # products of simplices
_TENSOR_ORDER = {"quad": [0, 1, 3, 2], "hexahedron": [0, 1, 3, 2, 4, 5, 7, 6]}
_FACES = {  # all turning the same way; a triangle repeats a corner
    "pyramid": [(0, 3, 2, 1), (0, 1, 4, 4), (1, 2, 4, 4), (2, 3, 4, 4), (3, 0, 4, 4)],
    "wedge": [(0, 2, 1, 1), (3, 4, 5, 5), (0, 1, 4, 3), (1, 2, 5, 4), (2, 0, 3, 5)],
    "hexahedron": [(0, 3, 2, 1), (4, 5, 6, 7), (0, 1, 5, 4), (1, 2, 6, 5), (2, 3, 7, 6), (3, 0, 4, 7)],
}
_MAX_ORDER = 10


def signed_volumes(corners: Array) -> Array:
    """The determinants of the edges from corner 0, for corners ``(dim, dim + 1, ...)``."""
    e = corners[:, 1:] - corners[:, :1]
    if len(e) == 3:
        return (e[0] * np.cross(e[1], e[2], axis=0)).sum(axis=0)
    return e[0, 0] * e[1, 1] - e[0, 1] * e[1, 0] if len(e) == 2 else e[0, 0]


def straightened(points: Array, shape: str, cells: Array) -> tuple[Array, list[tuple[str, Array]]]:
    """Split curved cells at their nodes. Missing centres of faces and cells are appended to the points."""
    if len(cells) == CORNERS[shape]:
        return points, [(shape, cells)]
    for order in range(2, 3 if shape == "pyramid" else _MAX_ORDER + 1):
        children = _children(shape, order)
        lattice, index = np.unique(
            np.concatenate([weights for _, weights in children]), axis=0, return_inverse=True
        )
        on_edges = np.count_nonzero(lattice, axis=1) <= 2
        if len(cells) == len(lattice) or (order == 2 and len(cells) == on_edges.sum()):
            break
    else:
        raise InputError(f"{shape} cells with {len(cells)} nodes are not supported. Mesh at order 1 or 2.")
    lattice = lattice / lattice[0].sum()
    given = on_edges | (len(cells) == len(lattice))
    nodes = np.empty((len(lattice), cells.shape[1]), dtype=np.int64)
    nodes[given] = cells[_node_order(points, cells, lattice[given])]
    corners = points[:, cells[: CORNERS[shape]]]
    for missing in np.flatnonzero(~given):
        # A centre moves off its straight position with the mid-nodes of the edges around it.
        weights, ends = lattice[missing], lattice[given] > 0
        pull = (ends @ weights) * (ends @ (weights == 0) == 0)
        centres = weights @ corners + pull @ (points[:, nodes[given]] - lattice[given] @ corners)
        nodes[missing] = points.shape[1] + np.arange(cells.shape[1])
        points = np.hstack([points, centres])
    rows = np.split(index.ravel(), np.cumsum([len(weights) for _, weights in children])[:-1])
    return points, [(name, nodes[row]) for (name, _), row in zip(children, rows, strict=True)]


def _children(shape: str, order: int) -> list[tuple[str, Array]]:
    """The shape of each piece of a cell, and its corners as integer weights on the corners of the cell."""
    if shape == "pyramid":
        unit = np.eye(5, dtype=int)
        mid = 2 * (unit[:, None] + unit)
        mid[[0, 1, 2, 3], [2, 3, 0, 1]] = centre = np.array([1, 1, 1, 1, 0])
        pyramids = [*mid, np.vstack([mid[4, :4], centre])]
        gaps = [np.array([centre, mid[a, b], mid[a, 4], mid[b, 4]]) for a, b in enumerate([1, 2, 3, 0])]
        return [(shape, child) for child in pyramids] + [("tetra", child) for child in gaps]
    factors = [subdivision(dim, order) for dim in _FACTORS.get(shape, [DIMENSION[shape]])]
    turn = _TENSOR_ORDER.get(shape, slice(None))
    return [(shape, reduce(np.kron, parts)[turn][:, turn]) for parts in product(*factors)]


def subdivision(dim: int, order: int) -> Array:
    """Freudenthal's ``m = order**dim`` pieces of a simplex, as integer weights ``(m, dim + 1, dim + 1)``.

    Each row weighs the corners of the simplex to give one corner of a piece. The pieces are the monotone
    lattice paths that stay in order ≥ x₁ ≥ … ≥ x_dim ≥ 0.
    """
    paths = [
        np.cumsum([start, *steps], axis=0)
        for start in product(range(order), repeat=dim)
        for steps in permutations(np.eye(dim, dtype=int))
    ]
    weights = -np.diff(paths, axis=2, prepend=order, append=0)
    return weights[weights.min(axis=(1, 2)) >= 0]


def _node_order(points: Array, cells: Array, lattice: Array) -> Array:
    """The row of ``cells`` that holds each lattice node.

    Every format numbers these nodes in its own way, so they are matched to the places that they would
    have in straight cells, over a sample of the cells.
    """
    from scipy.optimize import linear_sum_assignment

    x = points[:, cells[:, :: 1 + cells.shape[1] // 1000]]
    x = x - x.mean(axis=1, keepdims=True)
    x /= np.abs(x).max(axis=(0, 1)) + np.finfo(float).tiny
    straight = lattice @ x[:, : lattice.shape[1]]
    return linear_sum_assignment(np.tensordot(straight, x, axes=([0, 2], [0, 2])), maximize=True)[1]


def simplices(points: Array, shape: str, cells: Array) -> tuple[Array, Array]:
    """Split straight cells into simplices ``(dim + 1, m)``, appending any point that this needs.

    A solid is the cone from its lowest-numbered corner over its faces, or from its centre if it is too
    distorted for that. Collapsed cells, which repeat a corner, give fewer simplices.
    """
    if CORNERS[shape] == DIMENSION[shape] + 1:
        return points, cells
    if shape == "quad":
        triangles = _halves(points, cells, shortest=True).reshape(3, -1)
        return points, triangles[:, _distinct_corners(triangles)]
    faces = np.concatenate([_halves(points, cells[list(face)]) for face in _FACES[shape]], axis=1)
    cones = np.concatenate([faces, np.broadcast_to(cells.min(axis=0), faces[:1].shape)])
    volumes = np.array([signed_volumes(points[:, cone]) for cone in cones.swapaxes(0, 1)])
    total = volumes.sum(axis=0)
    distorted = ((volumes * total <= 1e-3 * total**2) & _distinct_corners(cones)).any(axis=0)
    cones[3][:, distorted] = points.shape[1] + np.arange(distorted.sum())
    points = np.hstack([points, points[:, cells[:, distorted]].mean(axis=1)])
    return points, cones[:, _distinct_corners(cones)]


def _halves(points: Array, quads: Array, shortest: bool = False) -> Array:
    """Two triangles ``(3, 2, m)`` for each quadrilateral, the same whichever cell it is seen from.

    The diagonal starts at the lowest-numbered corner, or is the shortest, unless it would lie outside.
    """
    quads = np.take_along_axis(quads, (quads.argmin(axis=0) + np.arange(4)[:, None]) % 4, axis=0)
    a, b, c, d = np.pad(points, [(0, 3 - len(points)), (0, 0)])[:, quads].swapaxes(0, 1)

    def inside(a: Array, b: Array, c: Array, d: Array) -> Array:
        left, right = np.cross(b - a, c - a, axis=0), np.cross(c - a, d - a, axis=0)
        return (left * right).sum(axis=0) > 1e-3 * ((left + right) ** 2).sum(axis=0)

    other = ~inside(a, b, c, d)
    if shortest:
        other |= ((b - d) ** 2).sum(axis=0) < 0.99 * ((a - c) ** 2).sum(axis=0)
    turned = np.where(other & inside(b, c, d, a), np.roll(quads, -1, axis=0), quads)
    return turned[np.array([[0, 0], [1, 2], [2, 3]])]


def _distinct_corners(cells: Array) -> Array:
    return np.all([cells[i] != cells[j] for i in range(len(cells)) for j in range(i)], axis=0)
