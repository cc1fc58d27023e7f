"""Gradients of a function that can only be called, by differences with a step fitted to each point.

Five values at spacing h give the slope to fourth order. Their third and fourth differences show
whether the function is smooth on that scale: the step shrinks where it is not, as beside a kink, and
grows where rounding spoils the slope. A few points find the step from which the others start, so
most cost four calls for each coordinate, whatever the unit of length.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from femhjb.arrays import Array

__all__ = ["differences"]

_TARGET = 1e-10
_FIRST_STEP = 2.0**-12  # steps are powers of two, so that x + h is exact
_FACTOR = 8.0
_ROUNDS = 10
_SCOUTS = 15


class _Estimate(NamedTuple):
    """What one stencil tells, all in units of the slope."""

    slope: Array
    size: Array
    """The scale against which errors count. It does not vanish at a minimum."""
    truncation: Array
    rounding: Array
    bound: Array
    """A bound on the error that holds across a kink too."""

    @property
    def error(self) -> Array:
        return self.truncation + self.rounding


def differences(function: Callable[[Array], Array], points: Array, values: Array) -> tuple[Array, Array]:
    """The gradient ``(dim, n)`` and an estimate of its error, given the ``values`` at points ``(dim, n)``."""
    gradient, error = np.full((2, *points.shape), np.nan)
    finite = np.flatnonzero(np.isfinite(values))
    scouts = finite[:: len(finite) // _SCOUTS + 1]
    with np.errstate(all="ignore"):
        for axis in range(len(points)):
            step, enough = _first_step(function, points[:, scouts], values[scouts], axis), 0.0
            for group in filter(len, (scouts, np.setdiff1d(finite, scouts, assume_unique=True))):
                slope, errors, steps = _search(function, points[:, group], values[group], axis, step, enough)
                gradient[axis, group], error[axis, group] = slope, errors
                step, enough = np.sort(steps)[len(group) // 2], 4 * np.sort(errors)[len(group) // 2]
    return gradient, error


def _first_step(function: Callable[[Array], Array], points: Array, values: Array, axis: int) -> float:
    """The usual step, unless the coordinates suggest another unit of length and the values bear that out."""
    reach = np.abs(points).max(initial=0.0)
    spread = np.median(np.abs(np.diff(points[axis]))) if len(values) > 1 else 0.0
    if not (0 < reach < 1e-3 or spread > 16):
        return _FIRST_STEP
    unit = float(_power_of_two(spread if spread > 16 else reach))
    trial = _stencil(function, points, values, axis, np.full(len(values), unit * _FIRST_STEP))
    sound = trial.bound < 1e-4 * trial.size
    if unit > 1:  # a long step can pass over a ripple
        usual = _stencil(function, points, values, axis, np.full(len(values), _FIRST_STEP))
        sound &= (np.abs(trial.slope - usual.slope) <= usual.bound) & (trial.error < usual.error)
    return unit * _FIRST_STEP if sound.mean() > 0.5 else _FIRST_STEP


def _power_of_two(size: Array | float) -> Array:
    return 2.0 ** np.floor(np.log2(size))


def _search(
    function: Callable[[Array], Array], points: Array, values: Array, axis: int, start: float, enough: float
) -> tuple[Array, Array, Array]:
    """The best slope along ``axis``, its error and its step. No step grows for an error below ``enough``."""
    # The long step that suits far points would pass over a well among the near ones.
    longest = _power_of_two(np.maximum(np.abs(points).max(axis=0), 32.0)) / 128
    step = np.clip(start, 2.0**22 * np.spacing(np.abs(points[axis])), longest)
    best = _stencil(function, points, values, axis, step)
    rough, chosen = best.truncation > best.rounding, step.copy()
    active = np.flatnonzero((best.error > _TARGET * best.size) & (rough | (best.error > enough)))
    for _ in range(_ROUNDS):
        if not len(active):
            break
        shrinking, old = rough[active], _Estimate(*(part[active] for part in best))
        step[active] *= np.where(shrinking, 1 / _FACTOR, _FACTOR)
        new = _stencil(function, points[:, active], values[active], axis, step[active])

        # Rounded values can lie on a line by chance. So a new slope must agree with the old one, or
        # else come from a smooth curve that the old step was too long to resolve.
        agrees = ~(np.abs(new.slope - old.slope) > old.bound)
        unresolved = shrinking & (old.truncation > 1e-6 * old.size)
        curve = (new.error < 1e-8 * new.size) & (new.bound > 16 * new.rounding)
        better = (agrees & (new.error < old.error)) | (unresolved & curve)
        for kept, found in zip((*best, chosen), (*new, step[active]), strict=True):
            kept[active[better]] = found[better]
        onward = (better | unresolved) & (~shrinking | (new.truncation > new.rounding))
        # Roughness that shorter steps do not cure is rounding inside the function: turn round.
        noisy = shrinking & ~better & ~onward & (old.error > enough)
        rough[active[noisy]], step[active[noisy]] = False, chosen[active[noisy]]
        active = active[noisy | (onward & (new.error > _TARGET * new.size))]
    return best.slope, best.error, chosen


def _stencil(
    function: Callable[[Array], Array], points: Array, values: Array, axis: int, h: Array
) -> _Estimate:
    samples = []
    for multiple in (-2, -1, 1, 2):
        moved = points.copy()
        moved[axis] += multiple * h
        samples.append((function(moved) - values) / h)
    a, b, c, d = samples
    slope = (8 * (c - b) - (d - a)) / 12
    second, third, fourth = np.abs(b + c), np.abs((d - a) / 2 - (c - b)), np.abs(a + d - 4 * (b + c))
    size = np.abs(slope) + 64 * second
    truncation = fourth / 100 + third * (third / (size + third + 1e-300)) / 10
    rounding = 1e-16 * (np.abs(values) + np.abs(points[axis] * slope)) / h * (size > 0)
    undefined = ~np.isfinite(truncation)  # the stencil left the function's domain
    size[undefined], truncation[undefined], rounding[undefined] = 0.0, np.inf, 0.0
    return _Estimate(slope, size, truncation, rounding, third + fourth + 8 * rounding)
