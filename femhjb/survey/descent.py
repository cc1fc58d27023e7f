"""Many local searches at once, in any units: on rays, on grids, and downhill from what those find."""

from functools import cache

import numpy as np

from femhjb.functions.function import Function
from femhjb.support.arrays import Array
from femhjb.support.directions import cube_surface, neighbours

__all__ = ["descend", "directions", "grid_minima", "noise", "ray_minima", "sample", "sphere_minima", "star"]

_STEPS = np.array([0, 1 / 64, 1 / 8, 0.4, 1, 2.5, 8])  # tried all at once, in units of the quasi-Newton step
_ASKEW = np.array([0.031, 0.019, 0.043])  # takes a start off the lines of symmetry, which end in saddles
_MAX_ITERATIONS = 400  # a kink that curves takes some hundreds, a smooth well about ten


def noise(values: Array, temperature: float) -> Array:
    """The difference from ``values`` that is lost in rounding, or too small to matter at any temperature."""
    return 1e-12 * temperature + 1e-15 * np.abs(values)


def sample(landscape: Function, points: Array) -> Array:
    """The landscape at ``points`` (dim, ...), with +inf for NaN, so that no search goes there."""
    return np.fmin(landscape(points), np.inf)


@cache
def directions(dim: int) -> tuple[Array, Array]:
    """Unit vectors (dim, n) all round, the axes among them, and the indices (k, n) of their neighbours."""
    lattice = cube_surface(dim, 4 if dim == 2 else 2)
    units = lattice / np.linalg.norm(lattice, axis=0)
    return units, neighbours(units)


def star(center: Array, radii: Array) -> Array:
    """Points (dim, directions, radii) on rays from ``center``."""
    return center[:, None, None] + directions(len(center))[0][:, :, None] * radii


def ray_minima(values: Array, dim: int) -> Array:
    """Where the ``values`` on a star are below their neighbours. Of a level stretch, the outer end counts."""
    around = values[directions(dim)[1]].min(axis=0)
    lowest = values <= around
    lowest[:, 1:] &= values[:, 1:] <= around[:, :-1]
    lowest[:, :-1] &= values[:, :-1] < around[:, 1:]
    lowest[:, -1] = False
    return lowest


def grid_minima(landscape: Function, axes: list[Array], zooms: int) -> tuple[Array, Array]:
    """The dips (dim, n) of the landscape on a smoothly graded grid, lowest first, and its spacing there.

    A well that slips between the points still leaves a spike in the high differences of their values.
    Up to ``zooms`` of those get a fine grid of their own.
    """
    around = values = sample(landscape, np.stack(np.meshgrid(*axes, indexing="ij", copy=False)))
    for _ in axes:
        around = np.moveaxis(np.minimum(np.minimum(around[:-2], around[2:]), around[1:-1]), 0, -1)
    inner = values[(slice(1, -1),) * len(axes)]
    dips = np.flatnonzero((inner == around) & (inner < values[(slice(2, None),) * len(axes)]))
    index = np.array(np.unravel_index(dips, inner.shape)) + 1
    found = [_nodes(axes, index[:, np.argsort(values[tuple(index)])])]
    if zooms:
        for point, cell in np.transpose(_nodes(axes, _spikes(values)[:, :zooms]), (2, 0, 1)):
            found.append(grid_minima(landscape, list(np.linspace(point - cell, point + cell, 16).T), 0))
    points, cells = map(np.hstack, zip(*found, strict=True))
    return points, cells


def descend(
    landscape: Function, starts: Array, cells: Array, temperature: float, center: Array | None = None
) -> tuple[Array, Array]:
    """Local minima (dim, n) and their values, from ``starts`` (dim, n) that are about ``cells`` (dim, n) off.

    With a ``center``, each point keeps its distance from it, and stops once the slope is nearly radial.

    This is BFGS. A step ends before the first rise, so that it stays in its basin. Where the slope has not
    eased by then, the curvature is read from the next trial, which is what carries it along a kink.
    """
    dim, count = starts.shape
    points, values = starts.copy(), np.empty(count)
    active: Array = np.arange(count)
    stalls: Array = np.zeros(count)

    def probe(trials: Array) -> tuple[Array, Array, Array, Array]:
        if center is not None:
            normal = trials - center[:, None, None]
            normal /= _length(normal)
            trials = center[:, None, None] + _length(starts[:, active] - center[:, None]) * normal
        f, g = landscape.with_gradient(trials)
        if center is None:
            flat = 1e-9 * temperature / cells[:, active].max(axis=0)
            return trials, np.fmin(f, np.inf), g, np.broadcast_to(flat, f.shape)
        radial = (g * normal).sum(axis=0)
        return trials, np.fmin(f, np.inf), g - radial * normal, 0.1 * np.abs(radial)

    off = cells * _ASKEW[:dim, None] if center is None else 0
    x, _, g, _ = (part[..., 0, :] for part in probe((starts + off)[:, None]))
    inverse = np.eye(dim)[:, :, None] * (0.25 * cells**2 / _length(g * cells))
    for _ in range(_MAX_ITERATIONS):
        step = np.nan_to_num(-(inverse * g).sum(axis=1), posinf=0, neginf=0)
        xs, fs, gs, enough = probe(x[:, None] + _STEPS[:, None] * step[:, None])
        slopes = (gs * step[:, None]).sum(axis=0)
        lost = noise(fs[0], temperature)
        falls = (fs[1:] < fs[:-1]) | ((fs[1:] <= fs[:-1] + lost) & (slopes[1:] + slopes[:-1] < 0))
        best, each = np.logical_and.accumulate(falls).sum(axis=0), np.arange(len(active))
        pair = np.minimum(best + ~(slopes[best, each] > 0.9 * slopes[0]), len(_STEPS) - 1)
        s, y = xs[:, pair, each] - x, gs[:, pair, each] - g
        x, f, g = xs[:, best, each], fs[best, each], gs[:, best, each]
        points[:, active], values[active] = x, f

        # H ← H + (1 + y·Hy / s·y) s sᵀ / s·y − (s Hyᵀ + Hy sᵀ) / s·y
        sy, hy = (s * y).sum(axis=0), (inverse * y).sum(axis=1)
        half = s[:, None] * ((0.5 + 0.5 * (y * hy).sum(axis=0) / sy) * s - hy) / sy
        curved = (sy > 1e-9 * _length(s) * _length(y)) & np.isfinite(half).all(axis=(0, 1))
        inverse = np.where(
            curved, inverse + half + half.swapaxes(0, 1), inverse * _STEPS[np.maximum(best, 1)]
        )

        stalls = np.where(fs[0] - f > lost, 0, stalls + 1)
        going = (stalls <= 2 * dim + 2) & (_length(g) > enough[best, each]) & np.isfinite(f)
        if not going.all():
            active, x, g, inverse, stalls = (part[..., going] for part in (active, x, g, inverse, stalls))
            if not active.size:
                break
    return points, values


def sphere_minima(
    landscape: Function, center: Array, radii: Array, temperature: float, leads: Array | None = None
) -> tuple[Array, Array, Array]:
    """The floors of the valleys that cross some spheres: points (dim, n), values and indices into ``radii``.

    ``leads`` (dim, k) are unit vectors to start from on each sphere, beside the ones that look lowest.
    """
    dim = len(center)
    units, around = directions(dim)
    values = sample(landscape, star(center, radii))
    lowest = values == values[around].min(axis=0)
    ray, sphere = np.nonzero(lowest & (values <= np.sort(np.where(lowest, values, np.inf), axis=0)[:6][-1]))
    if dim == 1:
        return center[:, None] + units[:, ray] * radii[sphere], values[ray, sphere], sphere
    askew, leads = 0.2 * _ASKEW[:dim, None], units[:, :0] if leads is None else leads
    starts = np.hstack([units[:, ray] + askew, units[:, ray] - askew, np.repeat(leads, len(radii), axis=1)])
    sphere = np.concatenate([sphere, sphere, np.tile(np.arange(len(radii)), leads.shape[1])])
    starts = center[:, None] + starts * (radii[sphere] / _length(starts))
    return *descend(landscape, starts, np.tile(0.03 * radii[sphere], (dim, 1)), temperature, center), sphere


def _spikes(values: Array) -> Array:
    """The indices (dim, n) at which a tenth difference stands far above those nearby, tallest first."""
    bumps = np.abs(np.diff(values, 10, axis=0))
    peaks = bumps[6:-6]
    index = np.array(np.unravel_index(np.flatnonzero(peaks > 8 * (bumps[:-12] + bumps[12:])), peaks.shape))
    row, *rest = index
    heights, beside = peaks[row, *rest], np.maximum(bumps[row + 5, *rest], bumps[row + 7, *rest])
    tall = heights > beside + 1e-13 * np.abs(values[row + 11, *rest])
    index[0] += 11
    return index[:, tall][:, np.argsort(-heights[tall])]


def _nodes(axes: list[Array], index: Array) -> tuple[Array, Array]:
    """The points (dim, n) of a grid at ``index`` (dim, n), and its spacing (dim, n) there."""
    points = np.array([axis[i] for axis, i in zip(axes, index, strict=True)])
    return points, np.abs([axis[abs(i - 1)] for axis, i in zip(axes, index, strict=True)] - points)


def _length(vectors: Array) -> Array:
    return np.hypot.reduce(vectors, axis=0, initial=0)
