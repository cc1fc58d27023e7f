"""The part of the domain that a picture shows."""

from typing import Any, NamedTuple

import numpy as np

from femhjb.plotting.simplices import Simplices
from femhjb.plotting.snapshot import Snapshot, common_grid
from femhjb.problems.temperature import TemperatureControl
from femhjb.support.arrays import Array
from femhjb.support.errors import InputError
from femhjb.support.validation import interval, quoted

__all__ = ["Frame", "frame_of"]

_LOG_CUTOFF = 9.0  # how far ln p falls from its peak before the density stops mattering


class Frame(NamedTuple):
    box: Array
    """The least and greatest coordinates, ``(dim, 2)``."""
    ceiling: float
    """The wells, their passes and the mass lie where the landscape is below this."""
    focus: Array
    """The point through which slices go."""
    normal: int
    """The axis along which there is least to see, which in 2D is the third."""


def frame_of(snapshot: Snapshot, bounds: Any) -> Frame:
    """Frame the user's ``bounds``, or else the mass and the wells, or else the whole domain."""
    region = snapshot.region
    box = None if bounds is None else _checked_bounds(bounds, region.mesh.dim())
    grid = common_grid([snapshot], box, detail=0.4)
    points, ceiling = grid.points, np.inf
    matters, focus = np.ones(points.shape[1], bool), (points.min(axis=1) + points.max(axis=1)) / 2
    if (logs := _log_weights(snapshot, points)) is not None:
        focus = points[:, logs.argmax()]
        if box is None and (snapshot.landscape or not snapshot.solution):
            matters = logs > logs.max() - _LOG_CUTOFF
    if snapshot.landscape and box is None:
        f = snapshot.landscape(points)
        inner = region.domain.distances(points) < 0.95  # a minimum on the rim is a cut slope
        wells = grid.local_minima(f) & inner
        ceiling = max(f[matters].max(), grid.pass_level(f, wells) + np.ptp(f[matters]) / 4)
        matters = f <= ceiling
    spread = np.ptp(points[:, matters], axis=1)
    if box is None:
        shown = points[:, matters] if region.domain.unbounded else points
        box = np.stack([shown.min(axis=1) - 0.05 * spread, shown.max(axis=1) + 0.05 * spread], axis=1)
        box = box.clip(points.min(axis=1)[:, None], points.max(axis=1)[:, None])
    normal = int(np.flatnonzero(spread < 1.15 * spread.min())[-1]) if len(box) == 3 else 2
    return Frame(box, float(ceiling), _slicing_point(snapshot, focus, box, grid), normal)


def _slicing_point(snapshot: Snapshot, focus: Array, box: Array, grid: Simplices) -> Array:
    """The likeliest round point by the focus and off the box's edge, unless slices there would be empty."""
    step = 10 ** np.floor(np.log10(np.ptp(box, axis=1, keepdims=True) / 15))
    near = focus[:, None] + step * (np.indices([5] * len(box)).reshape(len(box), -1) - 2)
    near = (near.clip(box[:, :1] + step, box[:, 1:] - step) / step).round() * step + 0.0
    logs = _log_weights(snapshot, near) if len(box) == 3 else None
    focus = near[:, near.shape[1] // 2 if logs is None else logs.argmax()]
    offsets = grid.points[:, grid.cells] - focus[:, None, None]
    meets = ((offsets.min(axis=1) < 0) & (offsets.max(axis=1) >= 0)).any(axis=1)
    middles = offsets.mean(axis=1)
    return np.where(meets, focus, focus + middles[:, np.linalg.norm(middles, axis=0).argmin()])


def _log_weights(snapshot: Snapshot, points: Array) -> Array | None:
    """The logarithm of the density or, failing that, of a Gibbs law at a middling temperature."""
    if snapshot.density:
        return snapshot.density.log(points.T)
    if snapshot.solution and isinstance(problem := snapshot.solution.problem, TemperatureControl):
        return -problem.landscape(points) / np.sqrt(np.prod(problem.temperature_range))
    return None


def _checked_bounds(bounds: Any, dim: int) -> Array:
    pairs = np.array(bounds, object)
    if pairs.size != 2 * dim or pairs.shape[-1] != 2:
        raise InputError(
            f"bounds must give a pair (low, high) for each of {dim} coordinates, not {quoted(bounds)}."
        )
    box = np.array([interval("bounds", pair) for pair in pairs.reshape(dim, 2)])
    if not np.ptp(box, axis=1).all():
        raise InputError(f"bounds must have some width in each coordinate, not {quoted(bounds)}.")
    return box
