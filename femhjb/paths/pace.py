"""How fast the coefficients change along a path. A time step must be short beside the inverse of this."""

from typing import Any

import numpy as np

from femhjb.paths.coefficients import split
from femhjb.paths.grid import Grid
from femhjb.support.arrays import Array, lengths

__all__ = ["pace"]

_NOISE_WEIGHT = 4.0
_SHARPEST = 500.0  # times the usual rate: at a jump in the noise or the cost, steps must stop shrinking


def pace(grid: Grid, rows: Array, cost_scale: float, length: float) -> Array:
    """A rate for each bin, from the coefficients ``(rows, *grid.shape)``. It is NaN where they are.

    Between a point and another at a distance r, with σ² = 2D, the coefficients change at the rate

        |Δb| / r + (4 |Δσ|² + σ² |Δcost / scale|²) / r².

    That counts only as far as a path gets there in time, that is, up to the rate σ²/r² + |b|/r. So steps
    shrink ahead of a sharp layer, and most where it is hot. ``length`` is the size of the region.
    """
    dim = len(grid.shape)
    _, drift, diffusion = split(rows, dim)
    noise, speed = np.sqrt(2 * lengths(diffusion)), lengths(drift)
    rate = np.where(np.isnan(speed), np.nan, 0.0)
    stiffness = np.nan_to_num(np.abs(np.diff(drift, axis=-1)).max(axis=0) / np.diff(grid.centers[-1]))
    cap = _SHARPEST * (np.median(stiffness) + (noise / length) ** 2 + speed / length)
    for axis, centers in enumerate(grid.centers):
        shifts = np.geomspace(1, centers.size / 2, 2 * centers.size.bit_length() - 4)
        rest = [slice(None)] * (dim - 1 - axis)
        for shift in np.unique(shifts.astype(int)):
            first: Any = (..., slice(-shift), *rest)
            second: Any = (..., slice(shift, None), *rest)
            gap = grid.along(axis, centers[shift:] - centers[:-shift])
            cost, push, spread = split(rows[second] - rows[first], dim)
            swing = 2 * lengths(spread) / (noise[first] + noise[second] + 1e-150)
            bending, warming = lengths(push) / gap, _NOISE_WEIGHT * (swing / gap) ** 2
            for end in first, second:
                crossing = (noise[end] / gap) ** 2
                change = bending + np.minimum(warming + crossing * (cost / cost_scale) ** 2, cap[end])
                if shift > 1:
                    change = np.minimum(change, crossing + speed[end] / (4 * gap))
                np.fmax(rate[end], change, out=rate[end])
    return rate
