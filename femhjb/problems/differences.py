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


def differences(function: Callable[[Array], Array], points: Array, values: Array) -> tuple[Array, Array]:
    """The gradient ``(dim, n)`` and an estimate of its error, given the ``values`` at points ``(dim, n)``."""
    gradient, error = np.full((2, *points.shape), np.nan)
    finite = np.flatnonzero(np.isfinite(values))
    scouts = finite[:: len(finite) // _SCOUTS + 1]
    with np.errstate(all="ignore"):
        for axis in range(len(points)):
            step, enough = _FIRST_STEP, 0.0
            for group in filter(len, (scouts, np.setdiff1d(finite, scouts, assume_unique=True))):
                slope, errors, steps = _search(function, points[:, group], values[group], axis, step, enough)
                gradient[axis, group], error[axis, group] = slope, errors
                step, enough = np.sort(steps)[len(group) // 2], 4 * np.sort(errors)[len(group) // 2]
    return gradient, error


def _search(
    function: Callable[[Array], Array], points: Array, values: Array, axis: int, start: float, enough: float
) -> tuple[Array, Array, Array]:
    """The best slope along ``axis``, its error and its step. No step grows for an error below ``enough``."""
    step = np.maximum(start, 2.0**22 * np.spacing(np.abs(points[axis])))
    best = _stencil(function, points, values, axis, step)
    error, chosen = best.truncation + best.rounding, step.copy()
    rough = best.truncation > best.rounding
    active = np.flatnonzero((error > _TARGET * best.size) & (rough | (error > enough)))
    for _ in range(_ROUNDS):
        if not len(active):
            break
        shrinking, old = rough[active], _Estimate(*(part[active] for part in best))
        step[active] *= np.where(shrinking, 1 / _FACTOR, _FACTOR)
        new = _stencil(function, points[:, active], values[active], axis, step[active])
        new_error = new.truncation + new.rounding
        # Rounded values can look smooth by chance, so a new slope must agree with a sound old one.
        agrees = ~(np.abs(new.slope - old.slope) > old.bound)
        unresolved = shrinking & (old.truncation > 1e-6 * old.size)
        better = (agrees & (new_error < error[active])) | (unresolved & (new_error < 1e-8 * new.size))
        for kept, found in zip((*best, error, chosen), (*new, new_error, step[active]), strict=True):
            kept[active[better]] = found[better]
        onward = ((new.truncation > new.rounding) == shrinking) & (better | unresolved)
        active = active[onward & (new_error > _TARGET * new.size)]
    return best.slope, error, chosen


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
