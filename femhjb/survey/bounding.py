"""Branch and bound for the wells of a formula that are too narrow or too far for any samples."""

import numpy as np

from femhjb.functions.features import Boxes, boxes_around, branch_and_bound
from femhjb.functions.formulas.formula import Expression
from femhjb.functions.function import Function
from femhjb.support.arrays import Array
from femhjb.support.directions import cube_surface
from femhjb.support.validation import COORDINATES
from femhjb.survey.descent import sample

__all__ = ["RAREST", "bounded_minima"]

RAREST = 700
"""Temperatures above the minimum, past which a well's weight underflows."""

_FAINT, _DEEP = 0.01, 5  # temperatures: a shallower well matters nowhere, and a deeper one at any height


def bounded_minima(
    landscape: Function, center: Array, reach: tuple[float, float], least: float, temperature: float
) -> tuple[Array, Array]:
    """The dips ``(dim, n)`` among boxes at distances within ``reach`` of ``center``, and the boxes' sides.

    A box is dropped if f stays `RAREST` temperatures above the ``least`` value known. It is split if it may
    hide a well, or if it may reach far below that height although its middle lies above it.
    """
    dim, formula, top = len(center), landscape.evaluator, least + RAREST * temperature
    assert isinstance(formula, Expression)
    offsets, (low, high) = cube_surface(dim)[..., None], boxes_around(center, reach[0], reach[1] / reach[0])

    def is_open(boxes: Boxes, lower: Array, hidden: Array) -> Array:
        height = (lower - least) / temperature
        steep = height < RAREST / 4
        steep[steep] = sample(landscape, (boxes.low[:, steep] + boxes.high[:, steep]) / 2) > top
        return steep | ((lower < top) & (hidden > temperature * np.clip(height / 10, _FAINT, _DEEP)))

    rounds = branch_and_bound(formula, COORDINATES[:dim], low, high, is_open)
    low, high = np.concatenate([np.array(boxes[:2])[..., lower < top] for boxes, lower, _ in rounds], axis=2)
    points, sides = (low + high) / 2, high - low
    values = sample(landscape, points)
    dips = np.flatnonzero(values < top)
    for steps in (offsets[:, np.count_nonzero(offsets, axis=0).ravel() == 1], offsets):
        around = sample(landscape, points[:, None, dips] + steps * sides[:, None, dips])
        dips = dips[values[dips] <= around.min(axis=0)]
    dips = dips[np.argsort(values[dips])]
    return points[:, dips], sides[:, dips]
