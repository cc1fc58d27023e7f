"""Gradients of a function that can only be called, by differences with a step fitted to each point.

Five values at spacing h give the slope to fourth order. Their third and fourth differences show
whether the function is smooth on that scale: the step shrinks where it is not, as beside a kink, and
grows where rounding or noise spoils the slope. A few points find the noise and the step from which
the others start, so most cost four calls for each coordinate, whatever the unit of length.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from femhjb.support.arrays import Array

__all__ = ["differences", "is_staircase"]

_TARGET = 1e-10
_FIRST_STEP = 2.0**-12  # steps are powers of two, so that x + h is exact
_FACTOR = 8.0
_ROUNDS = 10
_PILOT_POINTS = 15


class _Estimate(NamedTuple):
    """What one stencil tells, all but the step in units of the slope."""

    slope: Array
    size: Array
    """The scale against which errors count. It does not vanish at a minimum."""
    truncation: Array
    rounding: Array
    third: Array
    fourth: Array
    step: Array

    @property
    def error(self) -> Array:
        return self.truncation + self.rounding

    @property
    def bound(self) -> Array:
        """A bound on the error that holds across a kink too."""
        return self.third + self.fourth + 8 * self.rounding


@dataclass(frozen=True)
class _Lines:
    """A function along ``axis`` through points ``(dim, n)``, where it is ``values`` ± ``noise``."""

    function: Callable[[Array], Array]
    points: Array
    values: Array
    axis: int
    single: bool
    noise: float = 0.0

    def take(self, which: Array) -> "_Lines":
        return replace(self, points=self.points[:, which], values=self.values[which])

    def stencil(self, step: Array | float) -> _Estimate:
        """f′ ≈ [8 (f₁ − f₋₁) − (f₂ − f₋₂)] / 12h"""
        h, samples = np.full(len(self.values), step), []
        for multiple in (-2, -1, 1, 2):
            moved = self.points.copy()
            moved[self.axis] += multiple * h
            samples.append((self.function(moved) - self.values) / h)
        a, b, c, d = samples
        slope = (8 * (c - b) - (d - a)) / 12
        second, third, fourth = np.abs(b + c), np.abs((d - a) / 2 - (c - b)), np.abs(a + d - 4 * (b + c))
        size = np.abs(slope) + 64 * second
        truncation = fourth / 100 + third * (third / (size + third + 1e-300)) / 10
        precision = 6e-8 if self.single else 1e-16 * (size > 0)
        rounding = (precision * (abs(self.values) + abs(self.points[self.axis] * slope)) + self.noise) / h
        undefined = ~np.isfinite(truncation)  # the stencil left the function's domain
        size[undefined], truncation[undefined], rounding[undefined] = 0.0, np.inf, 0.0
        return _Estimate(slope, size, truncation, rounding, third, fourth, h)


@np.errstate(all="ignore")
def differences(
    function: Callable[[Array], Array], points: Array, values: Array, single: bool = False
) -> tuple[Array, Array]:
    """The gradient ``(dim, n)`` and an estimate of its error, given the ``values`` at points ``(dim, n)``.

    ``single`` says that the function works in single precision.
    """
    gradient, error = np.full((2, *points.shape), np.nan)
    finite = np.flatnonzero(np.isfinite(values))
    pilot = finite[:: len(finite) // _PILOT_POINTS + 1]
    others = np.setdiff1d(finite, pilot, assume_unique=True)
    for axis in range(len(points) if len(finite) else 0):
        lines = _Lines(function, points, values, axis, single)
        start = _first_step(lines.take(pilot))
        found = _search(lines.take(pilot), start, 0.0)
        rough = np.mean(found.fourth > 100 * _TARGET * found.size) > 0.5  # at every step tried
        if rough and (noise := _noise(lines.take(pilot), start)):
            lines = replace(lines, noise=noise)
            found = _search(lines.take(pilot), start, 0.0)
        gradient[axis, pilot], error[axis, pilot] = found.slope, found.error
        if len(others):
            found = _search(lines.take(others), _median(found.step), 4 * _median(found.error))
            gradient[axis, others], error[axis, others] = found.slope, found.error
    return gradient, error


def is_staircase(function: Callable[[Array], Array], points: Array, values: Array, gradient: Array) -> bool:
    """Whether the function climbs by many jumps between plateaus, on which differences see no slope.

    That is tried on the line from the lowest to the highest of the points at which they saw none.
    """
    level = np.flatnonzero(~gradient.any(axis=0))
    if not level.size or np.ptp(values[level]) <= 1e-9 * np.abs(values[level]).max():
        return False
    low, high = points[:, level[[values[level].argmin(), values[level].argmax()]]].T
    line = np.linspace(low, high, 32, axis=1)
    heights = function(line)
    plateaus = np.sort(heights[~differences(function, line, heights)[0].any(axis=0)])
    return bool(np.count_nonzero(np.diff(plateaus) > 1e-3 * np.ptp(values[level])) > 5)


def _first_step(lines: _Lines) -> float:
    """The usual step, unless the coordinates suggest another unit of length and the values bear that out."""
    reach = np.abs(lines.points).max()
    spread = np.median(np.abs(np.diff(lines.points[lines.axis]))) if len(lines.values) > 1 else 0.0
    if not (0 < reach < 1e-3 or spread > 16):
        return _FIRST_STEP
    unit = float(_power_of_two(spread if spread > 16 else reach))
    trial = lines.stencil(unit * _FIRST_STEP)
    reliable = trial.bound < 1e-4 * trial.size
    if unit > 1:  # a long step can pass over a ripple
        usual = lines.stencil(_FIRST_STEP)
        reliable &= (np.abs(trial.slope - usual.slope) <= usual.bound) & (trial.error < usual.error)
    return unit * _FIRST_STEP if reliable.mean() > 0.5 else _FIRST_STEP


def _noise(lines: _Lines, step: float) -> float:
    """The scatter of the values, or 0. Unlike a jump or a bend, it is alike aside and at two steps."""
    points = lines.points.copy()
    points[lines.axis] += 37 * step
    aside = replace(lines, points=points, values=lines.function(points))
    wide, narrow = (h * _median(np.nan_to_num(aside.stencil(h).fourth)) for h in (step, step / _FACTOR))
    return wide / 4 if wide < 4 * narrow else 0.0


def _search(lines: _Lines, start: float, enough: float) -> _Estimate:
    """The best estimate at each point. No step grows for an error below ``enough``."""
    # The long step that suits far points would pass over a well among the near ones.
    longest = _power_of_two(np.maximum(np.abs(lines.points).max(axis=0), 32.0)) / 128
    step = np.clip(start, 2.0**22 * np.spacing(np.abs(lines.points[lines.axis])), longest)
    best = lines.stencil(step)
    rough = best.truncation > best.rounding
    active = np.flatnonzero((best.error > _TARGET * best.size) & (rough | (best.error > enough)))
    for _ in range(_ROUNDS):
        if not len(active):
            break
        shrinking, old = rough[active], _Estimate(*(part[active] for part in best))
        step[active] *= np.where(shrinking, 1 / _FACTOR, _FACTOR)
        new = lines.take(active).stencil(step[active])

        # Rounded values can lie on a line by chance. So a new slope must agree with the old one, or
        # else come from a smooth curve that the old step was too long to resolve.
        agrees = ~(np.abs(new.slope - old.slope) > old.bound)
        unresolved = shrinking & (old.truncation > 1e-6 * old.size)
        curve = (new.error < 1e-8 * new.size) & (new.bound > 16 * new.rounding)
        better = (agrees & (new.error < old.error)) | (unresolved & curve)
        for kept, found in zip(best, new, strict=True):
            kept[active[better]] = found[better]
        improving = (better | unresolved) & (~shrinking | (new.truncation > new.rounding))
        # Roughness that shorter steps do not cure is rounding inside the function: turn round.
        noisy = shrinking & ~better & ~improving & (old.error > enough)
        rough[active[noisy]], step[active[noisy]] = False, best.step[active[noisy]]
        active = active[noisy | (improving & (new.error > _TARGET * new.size))]
    return best


def _power_of_two(size: Array | float) -> Array:
    return 2.0 ** np.floor(np.log2(size))


def _median(values: Array) -> float:
    """One of the values, so that a step stays a power of two."""
    return float(np.sort(values)[len(values) // 2])
