"""The deep wells of a field on the vertices of a graph, and the passes over which they join."""

from typing import NamedTuple

import numpy as np

from femhjb.support.arrays import Array

__all__ = ["DEEP", "Wells", "find_wells"]

DEEP = 5.0
"""The rise of a potential u, with density ∝ exp(−u), over which a well needs an unknown of its own."""


class Wells(NamedTuple):
    """m wells, the lowest first.

    As the level rises, each other well's group is flooded from a lower well at one pass. The flux over
    the rim of such a group is not swamped by any larger one, so its balance can be taken exactly.
    """

    floors: Array
    """The lowest vertex of each well, ``(m,)``."""
    labels: Array
    """The well to which each vertex drains."""
    groups: Array
    """Whether a well belongs to the group of well 1, 2, …, ``(m − 1, m)``."""
    passes: Array
    """The vertex at which each group is flooded, ``(m − 1,)``."""


def find_wells(cells: Array, heights: Array, depth: float, allowed: Array | None = None) -> Wells:
    """The wells at least ``depth`` below their pass, whose floor is an ``allowed`` vertex.

    Others drain into these. Each column of ``cells`` lists vertices that are joined to each other.
    """
    order = np.argsort(heights)
    ranks = np.empty_like(order)  # vertices are renumbered by height
    ranks[order] = np.arange(order.size)
    first, second = (ranks[cells[side].ravel()] for side in np.triu_indices(len(cells), 1))
    lower, upper = np.minimum(first, second), np.maximum(first, second)
    drains = np.arange(order.size)
    np.minimum.at(drains, upper, lower)
    while not np.array_equal(drains, further := drains[drains]):
        drains = further
    is_pit = drains == np.arange(order.size)
    pits, basins = order[is_pit], (is_pit.cumsum() - 1)[drains]

    # The lowest edge between each two basins, in the order in which the rising water reaches them.
    borders = np.flatnonzero(basins[lower] != basins[upper])
    borders = borders[np.argsort(upper[borders])]
    shores = np.sort([basins[lower[borders]], basins[upper[borders]]], axis=0)
    lowest = np.sort(np.unique(shores[0] * pits.size + shores[1], return_index=True)[1])

    lakes, owners = np.arange(pits.size), np.arange(pits.size)  # of each basin, named by their lowest pit
    flooded: dict[int, tuple[Array, int]] = {}
    for pair, saddle in zip(
        shores[:, lowest].T.tolist(), order[upper[borders[lowest]]].tolist(), strict=True
    ):
        (older, shore), (younger, _) = sorted((lakes[basin], basin) for basin in pair)
        if older == younger:
            continue
        members = lakes == younger
        lakes[members] = older
        if heights[saddle] - heights[pits[younger]] >= depth and (allowed is None or allowed[pits[younger]]):
            flooded[younger] = members, saddle
        else:
            owners[owners == younger] = owners[shore]

    floors = np.array([0, *sorted(flooded)])
    numbers = np.zeros(pits.size, int)  # parts of the graph that never join the lowest well count as its own
    numbers[floors] = np.arange(floors.size)
    groups = np.array([flooded[floor][0][floors] for floor in floors[1:]], bool).reshape(-1, floors.size)
    passes = np.array([flooded[floor][1] for floor in floors[1:]], int)
    return Wells(pits[floors], numbers[owners][basins[ranks]], groups, passes)
