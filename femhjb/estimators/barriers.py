"""The mass that may be in a well which looks empty.

The logarithm of a well's weight is the integral of g = ∇u along a path to it from the lowest well. Behind a
high barrier that is a small difference of two large climbs. With β_k the temperature at degree k, its error
is at most about

    U = ∫ |ln β_k − ln β_{k−1}| · |g·dl|.

Nothing cancels in U, so it is not small by chance. While U > 1, the weight is not known to within a factor,
and all of  weight · exp(U)  is in doubt. A well can be left out only when that is negligible.
"""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import dijkstra

from femhjb.diffusion.dynamics import Dynamics
from femhjb.support.arrays import Array

__all__ = ["doubtful_mass"]

_DIRECT = 0.1  # the price of a step along a level line, so that a path follows the drift
_SAFETY = 2.0  # a path through the centroids only samples the cells that it crosses


def doubtful_mass(dynamics: Dynamics, changes: Array, cells: Array, weights: Array, known: Array) -> Array:
    """Each cell's part in that mass, from samples of the ``changes`` of ln β or of the drift.

    The wells lie in the ``cells``, the lowest first. Their logarithmic ``weights`` have ``known`` errors too.
    """
    geometry, mean = dynamics.space.geometry, dynamics.space.rule.weights
    parts = np.zeros(geometry.cells)
    if cells.size < 2:
        return parts
    slopes, (first, second) = mean @ dynamics.scaled_drift, geometry.mesh.f2t[:, geometry.mesh.f2t[1] >= 0]

    def climbs(tails: Array, heads: Array) -> Array:
        steps, slope = (
            geometry.centroids[:, heads] - geometry.centroids[:, tails],
            slopes[:, heads] + slopes[:, tails],
        )
        return (
            abs((slope * steps).sum(axis=0)) + _DIRECT * np.linalg.norm([slope, steps], axis=1).prod(axis=0)
        ) / 2

    graph = sparse.csr_array((climbs(first, second), (first, second)), (parts.size,) * 2)
    _, previous = dijkstra(graph, False, cells[0], return_predecessors=True)
    every = np.arange(parts.size)
    errors = (
        _SAFETY * climbs(np.where(previous < 0, every, previous), every) * (mean @ np.minimum(changes, 1))
    )
    for cell, weight, error in zip(cells[1:], weights[1:], known[1:], strict=True):
        path = [cell]
        while previous[path[-1]] >= 0:
            path.append(previous[path[-1]])
        if (doubt := max(errors[path].sum(), error)) > 1:
            mass = np.exp(min(weight + doubt, 0)) * min(doubt - 1, 1)
            parts[path] += mass * (errors[path] + 1e-100) / (errors[path] + 1e-100).sum()
    return parts
