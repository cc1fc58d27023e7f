"""The error of the value function. With v_k the solution of degree k, and s the scale of `ErrorNorm`,

    error = C · max |v_k − v_{k−1}| / s        over the region and all times.

This is the error of the lower degree; `safety` gives C. A cell's indicator is the part of that difference
which is not linear in the cell, since the linear part was made elsewhere, times its `importance`.
"""

import math
from typing import Any

import numpy as np

from femhjb import tuning
from femhjb.adaptive.discrete import DiscreteSolution
from femhjb.adaptive.estimate import ErrorEstimate
from femhjb.adaptive.norm import ROUGH
from femhjb.adaptive.pair import DegreePair
from femhjb.estimators.truncation import truncation
from femhjb.support.arrays import Array

__all__ = ["COMMON", "estimate_value", "has_kinks", "high_order_part", "local_errors", "safety", "undecided"]

COMMON = 0.03  # of the tolerance: for what both degrees share, the far field and the iterations
_PREMATURE = 30  # the ratio of the far field's effect to the error, from which a mesh only grows


def estimate_value(pair: DegreePair, tol: float) -> ErrorEstimate[None]:
    error, indicators = local_errors(pair)
    error *= safety(pair) * tuning.VALUE_SAFETY[pair.geometry.dim]
    if error + COMMON * tol > tol:
        indicators *= importance(pair.low)
    indicators = np.minimum(indicators * max(error / (indicators.max() or 1), 1.5), error)
    hidden = _hidden_switches(pair)
    error += float(hidden.sum())
    indicators = np.maximum(indicators, hidden / (hidden.max() or 1) * hidden.sum())
    if (unvisited := _attractive_errors(pair) * (tol / ROUGH)).max() > tol:
        error, indicators = max(error, unvisited.max()), np.maximum(indicators, unvisited)
    allowed = max(0.3 * tol, 0.003 * error)
    cut_off, reach, exterior = truncation(pair.low, allowed, error <= tol)
    if error > ROUGH and cut_off * allowed > _PREMATURE * error:  # on a larger mesh, v is another function
        indicators *= 0
    error += max(COMMON * tol, exterior)
    return ErrorEstimate(None, error, indicators, False, cut_off, reach, symmetric=True)


def undecided(pair: DegreePair) -> ErrorEstimate[Any]:
    """For a mesh that is too coarse for any result: refine where the value function is roughest."""
    return ErrorEstimate(None, math.inf, high_order_part(pair.low) * importance(pair.low), symmetric=True)


def local_errors(pair: DegreePair) -> tuple[float, Array]:
    """The largest scaled difference of the degrees in the region, and its nonlinear part in each cell."""
    space, norm = pair.high.space, pair.high.norm
    error, parts = 0.0, np.zeros(space.geometry.cells)
    for fine in pair.high.timeline.snapshots:
        difference, scales = pair.differences(fine.time), norm.scales(fine)
        error = max(error, float(abs(difference / scales)[norm.inside].max()))
        parts = np.maximum(
            parts, space.projection_error(difference[space.dofs], 1) / scales[space.dofs].min(axis=0)
        )
    return error, parts


def high_order_part(solved: DiscreteSolution) -> Array:
    """The scaled size of v's highest terms in each cell: a guess at the error from one degree alone."""
    value, space = solved.value, solved.space
    scales = solved.norm.scales(value)[space.dofs].min(axis=0)
    return space.projection_error(value.values[space.dofs], space.degree - 1) / scales


def safety(pair: DegreePair) -> float:
    """The error of the answer as a multiple of the difference between the two degrees.

    Where the solution has kinks, a higher degree gains little. One close to a vertex can hide from both
    degrees, which in 1D is not evened out by other cells; there, a wide margin also costs next to nothing.
    """
    kinked = pair.problem.exploration == 0 or has_kinks(pair)
    factor = tuning.LINE_SAFETY if pair.problem.dim == 1 else tuning.KINK_SAFETY if kinked else 1
    return factor * (2 if pair.answer is pair.low else 1)


def has_kinks(pair: DegreePair) -> bool:
    return any(len(function.switches(pair.geometry.mesh.p[:, :1])) for function in pair.problem.functions)


def importance(solved: DiscreteSolution) -> Array:
    """How much of an error in each cell reaches the region: 1 in it, and outside by the adjoint equation."""
    space, norm = solved.space, solved.norm
    inside = norm.inside[space.dofs]
    if norm.problem.horizon is not None or inside.all():
        return np.maximum(norm.domain.distances(space.geometry.corners).min(axis=0), 1) ** -3.0
    load = space.add_up(inside * space.geometry.volumes)
    visits = abs(solved.jacobian.solve(load, 1e-4, transposed=True))[space.dofs].mean(axis=0)
    on_rim = inside.any(axis=0) & ~inside.all(axis=0)
    return np.where(inside.any(axis=0), 1, np.minimum(1, visits / np.median(visits[on_rim])))


def _attractive_errors(pair: DegreePair) -> Array:
    """The relative size of v's highest terms in the cells outside the region to which a control may steer."""
    value, space, norm = pair.high.value, pair.high.space, pair.high.norm
    cells = (norm.attractive(value.values) & ~norm.inside)[space.dofs].any(axis=0)
    local = value.values[space.dofs]
    size = abs(local + value.offset).max(axis=0) + norm.scales(value).max()
    return cells * space.projection_error(local, max(space.degree - 2, 1)) / size


def _hidden_switches(pair: DegreePair) -> Array:
    """In 1D, the error from a bang-bang switch between a cell's end and its first quadrature point.

    Neither degree sees it. It shows at the end itself, and puts a kink into v that is felt far off.
    """
    value, geometry, norm = pair.high.value, pair.geometry, pair.high.norm
    if geometry.dim > 1 or pair.problem.exploration:
        return np.zeros(geometry.cells)
    space, ends = value.space, geometry.to_physical(np.array([[1e-6, 1 - 1e-6]]))
    excess = abs(value.excess(ends, np.arange(geometry.cells))).reshape(2, -1).sum(axis=0)
    gaps = space.rule.points.min() * geometry.widths * norm.inside[space.dofs].any(axis=0)
    return excess * gaps * np.ptp(space.nodes[:, norm.inside]) / norm.scales(value).min()
