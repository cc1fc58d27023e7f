"""Time steps of variable length and order, by the backward differentiation formulas.

A step of length h and order k extrapolates the last k + 1 values to a polynomial P, and solves

    y′(y) = P′ + (y − P)/lag,        lag = h / (1 + 1/2 + … + 1/k).

The Jacobian depends on the lag alone. So that is held for as long as it can be, and h follows the order.
"""

from collections.abc import Callable, Iterator
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from femhjb.fem.newton import NewtonError
from femhjb.support.arrays import Array

__all__ = ["Step", "march"]

_HIGHEST_ORDER = 5
_LENGTHS = np.cumsum([0, *(1 / np.arange(1, _HIGHEST_ORDER + 1))])  # h/lag at each order
_MOST_STEPS = 10_000
_WORTHWHILE = 2.0  # the least growth of the lag that pays for a new Jacobian

J = TypeVar("J")
Stage = Callable[[float, Array, float, Array, J | None], tuple[Array, J]]
"""``stage(time, known, lag, guess, jacobian)`` solves y = known + lag·y′(time, y).

It also returns its Jacobian, which comes back to it for as long as ``lag`` stays the same.
"""


class Step(NamedTuple, Generic[J]):
    """The end of a step."""

    time: float
    length: float
    values: Array
    rates: Array
    jacobian: J
    lag: float


def march(
    stage: Stage[J],
    start: Array,
    end: float,
    norm: Callable[[Array, Array], float],
    tolerance: float,
    longest: Callable[[float], float] = lambda _: np.inf,
) -> Iterator[Step[J]]:
    """Yield at least two steps from time 0 to ``end``, each of which adds an error within ``tolerance``.

    None is much longer than ``longest(time)``, lest it leap over a brief event.
    """
    times, past, unchecked = [0.0], [start], list[Step[J]]()  # the latest first
    lag, order, steady = min(end * min(0.1, 0.4 * tolerance**0.5), longest(0) / 2), 1, 0
    jacobian: J | None = None
    spent = 0.0
    while spent < _MOST_STEPS and lag >= max(1e-14, 1e-4 * tolerance) * max(times[0], 1e-6 * end):
        if lag > (safe := longest(times[0]) / 2):
            lag, jacobian = safe / _WORTHWHILE, None
        spent += 1 if lag < safe / 100 else 0.05  # steps that ``longest`` calls for are no sign of a stall
        length, left = lag * _LENGTHS[order], end - times[0]
        time = end if left < 1.1 * length else times[0] + min(length, left / 2)
        guess, slope = _extrapolate(times[: order + 1], past, time)
        try:
            values, jacobian = stage(time, guess - lag * slope, lag, guess, jacobian)
        except NewtonError:
            lag, jacobian, steady = lag / 4, None, 0
            continue
        unchecked.append(Step(time, time - times[0], values, slope + (values - guess) / lag, jacobian, lag))
        if len(times) == 1:  # the second step vouches for the first
            times, past = [time, *times], [values, *past]
            continue

        misses = {
            k: norm(values - _extrapolate(times[: k + 1], past, time)[0], values) / tolerance
            for k in range(max(order - 1, min(order, 2)), min(order + 1, len(times) - 1, _HIGHEST_ORDER) + 1)
        }
        errors = {k: miss * length / (times[0] + length - times[k]) for k, miss in misses.items()}
        accepted, steady = errors[order] <= 1, steady + 1
        # Where a high order is unstable it extrapolates little better than a lower one, and so gives way.
        # Each change upsets the next few extrapolations, so one that is not forced has to wait.
        allowed = [k for k in misses if k == order or (steady >= order if accepted else k < order)]
        _, best = min((misses[k] * 2**k, k) for k in allowed)
        factor = np.clip((3 * errors[best] + 1e-30) ** (-1 / (best + 1)), 0.1, 6)
        factor = min(factor * _LENGTHS[order] / _LENGTHS[best], safe / lag)
        if accepted:
            yield from unchecked
            if time == end:
                return
            times, past = [time, *times[:_HIGHEST_ORDER]], [values, *past[:_HIGHEST_ORDER]]
        elif len(unchecked) > 1:
            times, past = [0.0], [start]
        unchecked.clear()
        if not accepted:
            lag, jacobian, steady = 0.8 * lag * min(factor, 0.9), None, 0
        elif best > order and factor < 0.9:  # the longer step of that order would fail
            continue
        elif factor > _WORTHWHILE and steady > max(order - 1, 2) and best <= order and left > 4 * length:
            lag, jacobian, steady = lag * factor, None, 0
        order, steady = best, steady if best == order else 0
    raise NewtonError(f"time steps stalled after a time of {times[0]:.6g}; the solution may blow up there")


def _extrapolate(times: list[float], past: list[Array], time: float) -> tuple[Array, Array]:
    """The value and the slope at ``time`` of the polynomial through the first of ``past`` at ``times``."""
    gaps, others = time - np.array(times), ~np.eye(len(times), dtype=bool)
    weights = np.prod(gaps / np.where(others, gaps - gaps[:, None], gaps), axis=1)
    changes = np.array(past[: len(times)]) - past[0]
    return past[0] + weights @ changes, (weights * (others @ (1 / gaps))) @ changes
