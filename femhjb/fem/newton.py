"""Newton's method, which keeps a factorised Jacobian for as long as it contracts quickly."""

from collections.abc import Callable
from typing import Protocol, TypeVar

import numpy as np

from femhjb import tuning
from femhjb.fem.linear import LinearSolveError
from femhjb.support.arrays import Array

__all__ = ["NewtonError", "newton"]

_LINEAR_ACCURACY = 3e-3  # the relative error of a step from an iterative solver
_RUNAWAY = 1e5  # how much longer than an earlier step a step may be
_PATIENCE = 4  # Jacobians without a new shortest step, before steps are damped


class NewtonError(ArithmeticError):
    """The iteration did not settle. ``step`` is its last one, and ``values`` are where it came closest."""

    def __init__(self, message: str, step: Array | None = None, values: Array | None = None) -> None:
        super().__init__(message)
        self.step, self.values = step, values


class Jacobian(Protocol):
    def solve(self, load: Array, accuracy: float) -> Array: ...


J = TypeVar("J", bound=Jacobian)


def newton(
    equation: Callable[[Array], tuple[Array, Callable[[], J]]],
    start: Array,
    norm: Callable[[Array, Array], float],
    tolerance: float,
    *,
    reduction: float = 0.0,
    jacobian: J | None = None,
    most: int = 25,
) -> tuple[Array, J]:
    """Find where a residual vanishes, building at most ``most`` Jacobians, and return the last.

    ``equation(values)`` gives the residual and a function that builds the Jacobian there, and
    ``norm(step, values)`` the size of a step. The iteration stops when the error that is left is
    below ``tolerance``, or below ``reduction`` times the first step.

    Steps are whole, since on a concave equation this is policy iteration, which converges without
    descending in any norm. They are damped only once the iteration has begun to cycle.
    """
    values, previous, shortest, damping = start, np.inf, np.inf, 1.0
    built = stalled = steps = 0
    step, closest = np.full(start.size, np.inf), start
    try:
        while True:
            with np.errstate(over="ignore", invalid="ignore"):
                residual, linearise = equation(values)
            size = np.inf
            if jacobian is not None:
                step = jacobian.solve(residual, _LINEAR_ACCURACY)
                size = norm(step, values)
            if jacobian is None or not size <= max(tuning.REUSE * previous, 0.1 * tolerance):
                if built == most or damping < 0.25:
                    raise NewtonError(
                        f"steps were still {previous:.1e} after {built} Jacobians", step, closest
                    )
                jacobian, built = linearise(), built + 1
                step = jacobian.solve(residual, _LINEAR_ACCURACY)
                size = norm(step, values)
                if not size < _RUNAWAY * shortest:
                    raise NewtonError(f"steps grew from {shortest:.1e} to {size:.1e}", step, closest)
                closest = values if size < shortest else closest
                shortest, stalled = min(size, shortest), 0 if size < 0.9 * shortest else stalled + 1
                if stalled == _PATIENCE:
                    damping, stalled = damping / 2, 0
            elif steps > 1:
                damping = 1.0
            if not steps:
                tolerance = max(tolerance, reduction * size)
            values, steps = values - damping * step, steps + 1
            # An old Jacobian contracts about half as well on the next step as it did on the last.
            if size * (min(1.0, max(3 * size / previous, 0.01)) if steps > 1 else 1.0) <= tolerance:
                return values, jacobian
            previous = size
            if damping < 1 and size < 0.3 * shortest:
                damping = 1.0
    except LinearSolveError as error:
        raise NewtonError(str(error), step, closest) from error
