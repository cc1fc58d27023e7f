"""The limit of −ln p for weak noise, by shortest paths between the nodes.

It needs no resolution and no linear solve, and no barrier is too high for it. So it tells which wells
can hold mass, and it scales the first linear system so that nothing in it overflows.
"""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import dijkstra

from femhjb.diffusion.dynamics import Dynamics
from femhjb.support.arrays import Array

__all__ = ["least_action"]


def least_action(dynamics: Dynamics, spurious: Array | None = None) -> Array:
    """Freidlin and Wentzell's quasi-potential at the nodes. A step costs its rise, or nothing downhill.

    Attractors in the cells that are marked ``spurious`` are taken for artefacts of the mesh.
    """
    space, size = dynamics.space, dynamics.space.size
    first, second = dynamics.edges.reshape(2, -1)
    keys, copies = np.unique(np.r_[first * size + second, second * size + first], return_inverse=True)
    tails, heads = np.divmod(keys, size)
    starts = np.searchsorted(tails, np.arange(size + 1))
    rise = np.bincount(copies, np.r_[dynamics.rises.ravel(), -dynamics.rises.ravel()]) / np.bincount(copies)
    bowl = ((space.nodes - space.nodes[:, :1]) ** 2).sum(axis=0)  # a plateau has to drain somewhere
    rise += 1e-6 * (bowl[heads] - bowl[tails]) / bowl.max()
    costs = np.maximum(rise, 1e-300)

    # Following the drift from node to node ends on a cycle, which stands for an attractor.
    grade = rise / np.linalg.norm(space.nodes.take(heads, axis=1) - space.nodes.take(tails, axis=1), axis=0)
    steepest = np.flatnonzero(grade == np.minimum.reduceat(grade, starts[:-1])[tails])
    pointers, lowest = np.empty(size, int), np.arange(size)
    pointers[tails[steepest]] = heads[steepest]
    for _ in range(size.bit_length()):
        lowest, pointers = np.minimum(lowest, lowest[pointers]), pointers[pointers]
    attractors, basins = np.unique(lowest[pointers], return_inverse=True)

    def distances(prices: Array, entry: Array) -> Array:
        """From one more node, which leads to each attractor at the price ``entry``."""
        parts = (
            np.r_[prices, entry + 1e-300],
            np.r_[heads, attractors],
            np.r_[starts, heads.size + entry.size],
        )
        return dijkstra(sparse.csr_array(parts, shape=(size + 1, size + 1)), indices=size)[:size]

    levels = np.zeros(attractors.size)
    if attractors.size > 1:
        leaving = basins[tails] != basins[heads]
        climbs = distances(np.where(leaving, np.inf, costs), levels)
        exits = np.full((attractors.size, attractors.size), np.inf)
        np.minimum.at(
            exits, (basins[tails[leaving]], basins[heads[leaving]]), (climbs[tails] + costs)[leaving]
        )
        levels = _levels(exits)
    if spurious is not None and not (false := spurious[space.node_cells[attractors]]).all():
        levels[false] = np.inf
    return distances(costs, levels - levels.min())


def _levels(exits: Array) -> Array:
    """−ln of the stationary law of a chain with rates exp(−exits), to leading order.

    This is the elimination of Grassmann, Taksar and Heyman with sums replaced by their largest term.
    """
    count = len(exits)
    for last in range(count - 1, 0, -1):
        into, onto = (np.flatnonzero(np.isfinite(line[:last])) for line in (exits[:, last], exits[last]))
        exits[into, last] -= exits[last, onto].min() if onto.size else 0
        block = np.ix_(into, onto)
        exits[block] = np.minimum(exits[block], exits[into, last, None] + exits[last, onto])
    levels = np.zeros(count)
    for last in range(1, count):
        levels[last] = (levels[:last] + exits[:last, last]).min()
    return levels
