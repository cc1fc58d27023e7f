"""Adaptive time steps by the L-stable SDIRK method of order four of Hairer and Wanner."""

from collections.abc import Callable, Iterable, Iterator
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from femhjb.arrays import Array
from femhjb.fem.newton import NewtonError

__all__ = ["DIAGONAL", "Step", "march", "take_step"]

DIAGONAL = 1 / 4
_BELOW_DIAGONAL = (
    (),
    (1 / 2,),
    (17 / 50, -1 / 25),
    (371 / 1360, -137 / 2720, 15 / 544),
    (25 / 24, -49 / 48, 125 / 16, -85 / 12),
)
_THIRD_ORDER = (59 / 48, -17 / 96, 225 / 32, -85 / 12, 0)
_MOST_STEPS = 3000

J = TypeVar("J")
Stage = Callable[[float, Array, float, Array, J | None], tuple[Array, J]]
"""``stage(time, known, step, guess, jacobian)`` solves y = known + step·y′(time, y).

It also returns its Jacobian, which comes back to it for as long as ``step`` stays the same.
"""


class Step(NamedTuple, Generic[J]):
    """The end of a step."""

    time: float
    length: float
    values: Array
    rates: Array
    error: Array
    """The difference from the embedded method of order three."""
    jacobian: J


def take_step(
    stage: Stage[J], time: float, length: float, values: Array, rates: Array, jacobian: J | None
) -> Step[J]:
    """One step from ``values`` at ``time``. The ``rates`` there serve only as a guess."""
    slopes: list[Array] = []
    times: list[float] = []
    for row in _BELOW_DIAGONAL:
        share = sum(row) + DIAGONAL
        known = values + length * sum(weight * slope for weight, slope in zip(row, slopes, strict=True))
        if len(slopes) > 1:
            rates = slopes[0] + (slopes[1] - slopes[0]) * (share - times[0]) / (times[1] - times[0])
        result, used = stage(
            time + share * length, known, DIAGONAL * length, known + DIAGONAL * length * rates, jacobian
        )
        rates, jacobian = (result - known) / (DIAGONAL * length), used
        slopes.append(rates)
        times.append(share)
    return Step(
        time + length,
        length,
        result,
        rates,
        result - values - length * (_THIRD_ORDER @ np.array(slopes)),
        used,
    )


def march(
    stage: Stage[J],
    values: Array,
    stops: Iterable[float],
    norm: Callable[[Array, Array], float],
    tolerance: float,
) -> Iterator[Step[J]]:
    """Yield steps from time 0 that meet the ascending ``stops``, each within the ``tolerance``."""
    time, length, rates, tries = 0.0, 0.0, np.zeros_like(values), 0
    jacobian: J | None = None
    for stop in stops:
        length = length or stop * min(0.1, tolerance ** (1 / 3))
        while time < stop:
            tries += 1
            if tries > _MOST_STEPS or length < 1e-14 * max(time, 1e-6 * stop):
                raise NewtonError(
                    f"time steps stalled after a time of {time:.6g}; the solution may blow up there"
                )
            ends = time + 1.1 * length >= stop
            try:
                step = take_step(
                    stage, time, stop - time if ends else length, values, rates, None if ends else jacobian
                )
            except NewtonError:
                length, jacobian = min(length, stop - time) / 4, None
                continue
            error = norm(step.error, step.values)
            factor = float(np.clip(0.85 * (tolerance / max(error, 1e-300)) ** (1 / 4), 0.1, 5))
            if error <= tolerance:
                time, values, rates = stop if ends else step.time, step.values, step.rates
                yield step._replace(time=time)
            keep = error <= tolerance and factor < 1.3 and not ends
            length, jacobian = (length, step.jacobian) if keep else (step.length * factor, None)
