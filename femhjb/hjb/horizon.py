"""The finite horizon: each stage of a step back in time is the stationary equation with a larger discount."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from femhjb.arrays import Array
from femhjb.fem.linear import System
from femhjb.fem.stepping import Step, march
from femhjb.hjb.scheme import Scheme
from femhjb.hjb.value import ValueFunction
from femhjb.problems.functions import require_finite

__all__ = ["step_back"]


def step_back(
    scheme: Scheme, norm: Callable[[Array, Array], float], tolerance: float
) -> Iterator[tuple[ValueFunction, Step[System]]]:
    """Yield v from the horizon back to time 0, each with the step that ends or, first, starts there."""
    problem, space = scheme.problem, scheme.space
    assert problem.horizon is not None and problem.terminal is not None
    horizon = problem.horizon
    paid = problem.sign * problem.terminal(space.nodes, t=horizon)
    require_finite(paid, space.nodes, "The terminal payment")
    if scheme.whole_space:
        scheme.admit(paid)
    last = ValueFunction(problem, space, paid, time=horizon)

    def stage(
        elapsed: float, known: Array, step: float, guess: Array, jacobian: System | None
    ) -> tuple[Array, System]:
        start = replace(last, values=guess, time=max(horizon - elapsed, 0.0))
        value, root = scheme.solve(start, norm, tolerance / 300, known=known, step=step, jacobian=jacobian)
        return value.values, root.jacobian

    for number, step in enumerate(march(stage, paid, [horizon], norm, tolerance)):
        if (
            number == 0
        ):  # the equation need not hold at the horizon itself, so a parabola gives the rate there
            yield replace(last, rates=step.rates - 2 * (step.values - paid) / step.length), step
        yield replace(last, values=step.values, time=horizon - step.time, rates=-step.rates), step
