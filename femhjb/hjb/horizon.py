"""The finite horizon: each step back in time is the stationary equation with a larger discount.

Steps start afresh at each jump in time, and a snapshot stands on either side of it, each with its own rate.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from femhjb.fem.stepping import march
from femhjb.hjb.scheme import Linearisation, Norm, Scheme
from femhjb.hjb.value import Timeline, ValueFunction
from femhjb.problems.events import Events
from femhjb.support.arrays import Array

__all__ = ["step_back"]

_FEWEST_STEPS = 30  # where coefficients depend on time
_MOST_SKIPPED = 20  # snapshots in a row, as the work of checking them grows with the square
_SETTLING = 1e-8  # of the horizon: the step in which a new exit value takes hold


def step_back(
    scheme: Scheme, events: Events, norm: Norm, tolerance: float, walls: bool
) -> tuple[Timeline, Array]:
    """v from the horizon back to time 0, with an error of ``tolerance`` in each step.

    With ``walls``, also the most by which a reflecting boundary would have changed each nodal value.
    """
    problem, space = scheme.problem, scheme.space
    assert problem.horizon is not None
    horizon, paid = problem.horizon, scheme.terminal_values
    cap = np.inf if problem.autonomous else horizon / _FEWEST_STEPS
    last = ValueFunction(problem, space, paid, time=horizon)

    def stage(
        elapsed: float, known: Array, lag: float, guess: Array, jacobian: Linearisation | None
    ) -> tuple[Array, Linearisation]:
        start = replace(last, values=guess, time=clock(elapsed))
        root = scheme.solve(start, norm, tolerance / 10, known=known, step=lag, jacobian=jacobian)
        return root.value.values, root.jacobian

    def clock(elapsed: float) -> float:
        return early if elapsed >= late - early else late - elapsed

    def longest(elapsed: float) -> float:
        return min(cap, events.longest(clock(elapsed)))

    kept, effect, largest = list[ValueFunction](), np.zeros(space.size), np.zeros(space.size)
    for early, late in reversed(events.stretches(0.0, horizon)):
        start, snapshots = kept[-1].values if kept else paid, []
        if kept and problem.exit_value is not None:  # if it jumped, the boundary has to catch up
            start, _ = stage(0.0, start, _SETTLING * horizon, start, None)
        for step in march(stage, start, late - early, norm, tolerance, longest):
            snapshots.append(replace(last, values=step.values, time=clock(step.time), rates=-step.rates))
            if walls:
                load = scheme.wall_load(step.values)
                for _ in range(round(step.length / step.lag)):  # implicit Euler, with the Jacobian at hand
                    source = step.jacobian.source_load(space.sample(effect[space.dofs]) / step.lag)
                    effect = step.jacobian.solve(load + source, 1e-5)
                largest = np.maximum(largest, abs(effect))
        # The equation need not hold at the horizon itself, so the rate at each start is extrapolated.
        first, second = snapshots[:2]
        assert first.rates is not None and second.rates is not None
        rates = first.rates + (late - first.time) / (first.time - second.time) * (first.rates - second.rates)
        kept += _thinned(
            [replace(last, values=start, time=late, rates=rates), *snapshots], norm, 2 * tolerance
        )
    return Timeline(tuple(kept[::-1])), largest


def _thinned(snapshots: list[ValueFunction], norm: Norm, tolerance: float) -> Iterator[ValueFunction]:
    """The snapshots, latest first, that cubics in time need. Over a short span, errors spoil their slope."""
    kept = 0
    yield snapshots[0]
    for end in range(2, len(snapshots)):
        cubic, skipped = Timeline((snapshots[end], snapshots[kept])), snapshots[kept + 1 : end]
        errors = (norm(cubic.at(each.time).values - each.values, each.values) for each in skipped)
        if len(skipped) > _MOST_SKIPPED or any(error > tolerance for error in errors):
            kept = end - 1
            yield snapshots[kept]
    yield snapshots[-1]
