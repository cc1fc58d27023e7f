"""The finite horizon: each step back in time is the stationary equation with a larger discount."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from femhjb.fem.stepping import march
from femhjb.hjb.scheme import Linearisation, Norm, Scheme
from femhjb.hjb.value import Timeline, ValueFunction
from femhjb.support.arrays import Array

__all__ = ["step_back"]

_FEWEST_STEPS = 30  # where coefficients depend on time


def step_back(scheme: Scheme, norm: Norm, tolerance: float, walls: bool) -> tuple[Timeline, Array]:
    """v from the horizon back to time 0, with an error of ``tolerance`` in each step.

    With ``walls``, also the most by which a reflecting boundary would have changed each nodal value.
    """
    problem, space = scheme.problem, scheme.space
    assert problem.horizon is not None
    horizon, paid = problem.horizon, scheme.terminal_values
    last = ValueFunction(problem, space, paid, time=horizon)

    def stage(
        elapsed: float, known: Array, lag: float, guess: Array, jacobian: Linearisation | None
    ) -> tuple[Array, Linearisation]:
        start = replace(last, values=guess, time=horizon - elapsed)
        root = scheme.solve(start, norm, tolerance / 10, known=known, step=lag, jacobian=jacobian)
        return root.value.values, root.jacobian

    snapshots, effect, largest = list[ValueFunction](), np.zeros(space.size), np.zeros(space.size)
    longest = np.inf if problem.autonomous else horizon / _FEWEST_STEPS
    for step in march(stage, paid, horizon, norm, tolerance, longest):
        snapshots.append(replace(last, values=step.values, time=horizon - step.time, rates=-step.rates))
        if walls:
            load = scheme.wall_load(step.values, step.jacobian.trends)
            for _ in range(round(step.length / step.lag)):  # implicit Euler steps with the Jacobian at hand
                source = step.jacobian.source_load(space.sample(effect[space.dofs]) / step.lag)
                effect = step.jacobian.solve(load + source, 1e-5)
            largest = np.maximum(largest, abs(effect))
    # The equation need not hold at the horizon itself, so the rate there is extrapolated.
    first, second = snapshots[:2]
    assert first.rates is not None and second.rates is not None
    share = (horizon - first.time) / (first.time - second.time)
    snapshots.insert(0, replace(last, rates=first.rates + share * (first.rates - second.rates)))
    return Timeline(tuple(_thinned(snapshots, norm, 2 * tolerance))[::-1]), largest


def _thinned(snapshots: list[ValueFunction], norm: Norm, tolerance: float) -> Iterator[ValueFunction]:
    """The snapshots, latest first, that cubics in time need. Over a short span, errors spoil their slope."""
    kept = 0
    yield snapshots[0]
    for end in range(2, len(snapshots)):
        cubic, skipped = Timeline((snapshots[end], snapshots[kept])), snapshots[kept + 1 : end]
        if any(norm(cubic.at(each.time).values - each.values, each.values) > tolerance for each in skipped):
            kept = end - 1
            yield snapshots[kept]
    yield snapshots[-1]
