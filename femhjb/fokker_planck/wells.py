"""The deep wells of a field on the vertices of a graph, and the passes over which they join."""

from typing import NamedTuple

import numpy as np

from femhjb.arrays import Array

__all__ = ["Wells", "find_wells"]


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
    order = np.argsort(heights, kind="stable")
    ranks = np.argsort(order)  # vertices are renumbered by height
    cells = ranks[cells]
    drains = np.arange(order.size)
    np.minimum.at(drains, cells, cells.min(axis=0)[None].repeat(len(cells), axis=0))
    while not np.array_equal(drains, further := drains[drains]):
        drains = further

    ends = cells[np.array(np.triu_indices(len(cells), 1))].reshape(2, -1)
    ends = ends[:, drains[ends[0]] != drains[ends[1]]]
    ends = ends[:, np.argsort(ends.max(axis=0))]
    _, lowest = np.unique(drains[ends].min(axis=0) * order.size + drains[ends].max(axis=0), return_index=True)
    ends = ends[:, np.sort(lowest)]

    members = {floor: [floor] for floor in np.unique(drains).tolist()}
    lake, well = np.arange(order.size), np.arange(order.size)
    flooded: dict[int, tuple[list[int], int]] = {}
    for shores, level in zip(drains[ends].T, ends.max(axis=0), strict=True):
        shore, _ = shores[np.argsort(lake[shores])]
        older, younger = sorted(lake[shores].tolist())
        if older == younger:
            continue
        basins = members.pop(younger)
        if heights[order[level]] - heights[order[younger]] >= depth and (
            allowed is None or allowed[order[younger]]
        ):
            flooded[younger] = (basins, level)
        else:
            well[well == younger] = well[shore]
        lake[basins] = older
        members[older] += basins

    well[~np.isin(well, list(flooded))] = 0  # parts of the graph that never join the lowest well
    floors = np.array([0, *sorted(flooded)])
    groups = np.array([np.isin(floors, flooded[floor][0]) for floor in floors[1:]], bool).reshape(
        -1, floors.size
    )
    passes = np.array([flooded[floor][1] for floor in floors[1:]], int)
    return Wells(order[floors], np.searchsorted(floors, well[drains[ranks]]), groups, order[passes])
