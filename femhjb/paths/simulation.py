"""Sample paths of the optimal process, with what each of them pays."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from femhjb.paths.process import Process
from femhjb.paths.stepping import MOST_STEPS, Stepper, Swarm, generator
from femhjb.problems.base import Problem
from femhjb.support.arrays import Array
from femhjb.support.errors import InputError
from femhjb.support.validation import number

__all__ = ["Paths", "simulate"]

_INTERVALS = 100
_SHARE = 0.9


@dataclass(frozen=True, eq=False, repr=False)
class Paths:
    """Sample paths of a controlled process.

    Attributes:
        times: About a hundred times, from 0 to the duration.
        states: The position at each, ``(times, paths, dim)``. A path that has stopped stays where it is.
        payoff: Each path's discounted cost or reward up to the duration, ``(paths,)``, with the entropy
            and any payment at the horizon or the boundary.
        exit_times: When each path stopped at the boundary, ``(paths,)``; inf if it did not.
        escaped: How many paths were at some time outside the ball in which the solution holds.
        steps: The mean number of steps of a path.
    """

    times: Array
    states: Array
    payoff: Array
    exit_times: Array
    escaped: int
    steps: float

    def __repr__(self) -> str:
        count = self.payoff.size
        error = f" ± {self.payoff.std(ddof=1) / math.sqrt(count):.2g}" if count > 1 else ""
        return (
            f"{count:,} paths to time {self.times[-1]:g}: mean payoff {self.payoff.mean():.6g}{error}, "
            f"{np.isfinite(self.exit_times).sum():,} stopped, {self.escaped:,} left the region solved"
        )


def simulate(process: Process, starts: Array, duration: float, *, seed: Any, step: float | None) -> Paths:
    """One path from each of the points ``(dim, paths)``. With no ``step``, each chooses its own."""
    problem, rng, duration = process.problem, generator(seed), _duration(duration, process.problem)
    if step is None:
        times = np.linspace(0, duration, _INTERVALS + 1)
        stepper = Stepper(process, rng, math.inf, _share(process, duration, starts.shape[1]))
    else:
        step = number("step", step, positive=True)
        if duration / step > MOST_STEPS:
            raise InputError(
                f"step={step:g} gives {duration / step:.3g} steps; the limit is {MOST_STEPS:,}. Lengthen it."
            )
        pairs = max(math.ceil(duration / step * (0.5 - 1e-12)), 1)
        times = np.unique(np.linspace(0, pairs, _INTERVALS + 1).round()) / pairs * duration
        stepper = Stepper(process, rng, step, None)

    swarm, states = Swarm.at(starts), np.empty((times.size, *starts.T.shape))
    states[0] = starts.T

    def record(moments: Array, arrived: Swarm) -> None:
        states[moments, arrived.numbers] = arrived.points.T

    stepper.run(swarm, times, record)
    exit_times = np.where(swarm.stopped, swarm.clocks, np.inf)
    np.copyto(states, swarm.points.T, where=(times[:, None] >= exit_times)[:, :, None])

    payoff = problem.sign * swarm.costs
    finished = ~swarm.stopped & (duration == problem.horizon)
    for payment, paid in (problem.exit_value, swarm.stopped), (problem.terminal, finished):
        if payment is not None and paid.any():
            payoff[paid] += swarm.discounts[paid] * payment(swarm.points[:, paid], t=swarm.clocks[paid])
    return Paths(times, states, payoff, exit_times, int(swarm.escaped.sum()), float(swarm.steps.mean()))


def _share(process: Process, duration: float, paths: int) -> float:
    """The step over the time in which the coefficients change.

    The bias goes as its square, and the sampling error as one over the root of the number of independent
    samples. A payoff holds one of those for each such time that the discount lets count.
    """
    counted = duration / (1 + process.problem.discount * duration)
    share = _SHARE * (max(paths, 100) * (1 + process.usual_rate * counted)) ** -0.25
    if duration * process.usual_rate / share > MOST_STEPS:
        raise InputError(f"duration={duration:g} would pass the limit of {MOST_STEPS:,} steps. Shorten it.")
    return share


def _duration(duration: Any, problem: Problem) -> float:
    duration, horizon = number("duration", duration, positive=True), problem.horizon
    if horizon is None or duration < horizon * (1 - 1e-12):
        return duration
    if duration > horizon * (1 + 1e-12):
        raise InputError(f"duration={duration:g} goes past the horizon {horizon:g}, where the policy ends.")
    return horizon
