"""What the readers share: numbers from text, node labels, and meshes that come in parts."""

from string import digits

import numpy as np

from femhjb.mesh.cleaning import Blocks
from femhjb.support.arrays import Array

__all__ = ["Part", "joined", "labelled", "named", "numbers"]

Part = tuple[Array, Blocks]


def numbers(text: str | bytes, dtype: type = float) -> Array:
    """The numbers in a text, which are separated by white space."""
    return np.fromstring(text.strip(), dtype=dtype, sep=" ")


def named(blocks: Blocks) -> Blocks:
    """Blocks ``(m, nodes)`` under meshio's names, such as "tetra10", as blocks ``(nodes, m)`` of shapes."""
    return [(name.rstrip(digits), cells.T) for name, cells in blocks if name != "vertex"]


def labelled(labels: Array, points: Array, blocks: Blocks) -> Part:
    """The part whose cells refer to nodes by their ``labels``, which may have gaps and any order."""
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
