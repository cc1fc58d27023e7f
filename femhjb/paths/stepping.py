"""Time steps of dX = b dt + √(2D) dB for many paths, each on its own clock.

Steps come in pairs of equal length h, as in the weak trapezoidal method of Anderson and Mattingly. The
first is Euler's, from X to Y. The second is Euler's too, but with the coefficients

    2 b(Y) − b(X),        2 D(Y) − D(X),        2 cost(Y) − cost(X).

That gives weak order two, with one evaluation a step and no derivatives, for any noise. Once the cost at
the pair's end is known it replaces the third of these, since Y is less accurate than the ends are.
"""

from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from femhjb.paths.coefficients import split
from femhjb.paths.process import Period, Process
from femhjb.paths.stability import StabilityCheck
from femhjb.support.arrays import Array
from femhjb.support.errors import ConvergenceError, InputError
from femhjb.support.points import as_points
from femhjb.support.validation import integer, quoted

__all__ = ["MOST_STEPS", "Stepper", "Swarm", "euler_step", "generator", "starting_points"]

MOST_STEPS = 10_000_000
_MOST_PATHS = 1_000_000


def generator(seed: Any) -> np.random.Generator:
    """The source of random numbers for a user's ``seed``."""
    try:
        return np.random.default_rng(seed)
    except (TypeError, ValueError):
        raise InputError(
            f"seed must be None, a whole number of at least 0 or a NumPy generator, not {quoted(seed)}."
        ) from None


def starting_points(start: Any, dim: int, paths: Any) -> Array:
    """A user's one point, or one for each path, as an array ``(dim, paths)``."""
    points, paths = as_points(start, dim)[0], integer("paths", paths, low=1, high=_MOST_PATHS)
    if points.shape[1] not in (1, paths):
        raise InputError(
            f"start has {points.shape[1]} points, but paths={paths}. Give one point, or one for each path."
        )
    return np.broadcast_to(points, (dim, paths)).copy()


def euler_step(points: Array, move: Array, spread: Array, rng: np.random.Generator) -> Array:
    """X + b h + √(2Dh) ξ, for a ``move`` b h and a ``spread`` D h of shape ``(1, ...)`` or ``(dim², n)``."""
    ends = rng.standard_normal(points.shape)
    if len(spread) == 1:
        ends *= np.sqrt(np.maximum(2 * spread, 0))
    else:
        ends = np.einsum("ijn,jn->in", _root(2 * spread.reshape(len(points), len(points), -1)), ends)
    ends += move
    ends += points
    return ends


def _root(matrices: Array) -> Array:
    """Cholesky factors ``(dim, dim, n)``, cut back where a matrix is singular or slightly indefinite."""
    root = np.zeros(matrices.shape)
    for i, row in enumerate(root):
        left = np.maximum(matrices[i, i], 0)
        for j in range(i):
            entry = (matrices[i, j] - (row[:j] * root[j, :j]).sum(axis=0)) / (root[j, j] + 1e-150)
            row[j] = np.clip(entry, -np.sqrt(left), np.sqrt(left))
            left = np.maximum(left - row[j] ** 2, 0)
        row[i] = np.sqrt(left)
    return root


@dataclass
class Swarm:
    """The state of n paths. The path is the last axis."""

    numbers: Array
    points: Array
    clocks: Array
    costs: Array
    """The discounted running cost so far."""
    last_cost: Array
    last_weight: Array
    """The two factors of what the last step added to ``costs``."""
    discounts: Array
    steps: Array
    escaped: Array
    """Whether it has been outside the ball in which the solution holds."""
    stopped: Array

    @classmethod
    def at(cls, points: Array) -> "Swarm":
        n = points.shape[1]
        clocks, costs, last_cost, last_weight = np.zeros((4, n))
        steps, escaped, stopped = np.zeros(n, int), np.zeros(n, bool), np.zeros(n, bool)
        return cls(
            np.arange(n), points, clocks, costs, last_cost, last_weight, np.ones(n), steps, escaped, stopped
        )

    def part(self, chosen: Array) -> "Swarm":
        return Swarm(*(getattr(self, field.name).take(chosen, axis=-1) for field in fields(self)))

    def update(self, part: "Swarm") -> None:
        for field in fields(self):
            getattr(self, field.name)[..., part.numbers] = getattr(part, field.name)


@dataclass(frozen=True, eq=False)
class Stepper:
    """Steps are at most ``longest``, and at most ``share`` of the time in which the coefficients change."""

    process: Process
    rng: np.random.Generator
    longest: float
    share: float | None
    drift: Callable[[Array], Array] | None = None
    """A function of the points that takes the place of the process's own drift."""

    def run(self, swarm: Swarm, times: Array, record: Callable[[Array, Swarm], None]) -> None:
        """Move the swarm from 0 to the last of the ascending ``times``.

        Whenever some paths arrive at one of these, ``record`` gets the times' numbers and those paths.
        """
        check = StabilityCheck(f"step={self.longest:g}", paired=True)
        for period in self.process.periods(times[-1]):
            first, last = np.searchsorted(times, [period.start, period.end], side="right")
            stops = np.union1d(times[first:last], period.end)
            active = swarm.part(np.flatnonzero(~swarm.stopped))
            goals = np.zeros(active.numbers.size, int)
            while goals.size:
                arrived = self._pair(active, period, stops.take(goals), check)
                if (due := np.flatnonzero(arrived & (goals < last - first))).size:
                    record(first + goals[due], active.part(due))
                goals += arrived
                if (done := (goals == stops.size) | active.stopped).any():
                    swarm.update(active.part(np.flatnonzero(done)))
                    active, goals = active.part(np.flatnonzero(~done)), goals[~done]
        swarm.escaped |= self.process.domain.outside(swarm.points)

    @np.errstate(over="ignore", invalid="ignore")
    def _pair(self, swarm: Swarm, period: Period, goals: Array, check: StabilityCheck) -> Array:
        """Take two steps, and tell which paths have reached their goals in time."""
        bins, first = self._evaluate(swarm, period)
        swarm.costs += swarm.last_weight * (first[0] - swarm.last_cost)
        outside = self.process.domain.outside(swarm.points)
        swarm.escaped |= outside
        left = goals - swarm.clocks
        frequency: Array | float = 1 / self.longest
        if self.share is not None:
            frequency = np.maximum(
                frequency, self.process.rates(period, swarm.points, bins, first, outside) / self.share
            )
        pairs = np.maximum(np.ceil(left * frequency * (0.5 - 1e-9)), 1)
        if not pairs.max() <= MOST_STEPS:
            raise ConvergenceError(
                f"Near time {swarm.clocks[pairs.argmax()]:.3g} the coefficients change so fast that a path "
                f"needs over {MOST_STEPS:,} steps. Shorten the run, or narrow the range of the control."
            )
        step = left / (2 * pairs)
        fading = np.expm1(-self.process.problem.discount * step)
        starts = swarm.points
        self._step(swarm, bins, first, step, fading)
        bins, second = self._evaluate(swarm, period)
        if self.share is None:
            pushes = slice(1, len(starts) + 1)
            move, change = swarm.points - starts, second[pushes] - first[pushes]
            check(
                lambda x: period.tables[0].exact(x)[pushes],
                swarm.points,
                move,
                change,
                step.max(),
                f"A path ran off near time {swarm.clocks.max():.3g}",
            )
        second *= 2
        second -= first
        self._step(swarm, bins, second, step, fading)
        swarm.steps += 2
        arrived = (pairs == 1) & ~swarm.stopped
        np.copyto(swarm.clocks, goals, where=arrived)
        return arrived

    def _evaluate(self, swarm: Swarm, period: Period) -> tuple[Array, Array]:
        bins = self.process.grid.bins(swarm.points)
        rows = period.coefficients(swarm.points, bins, swarm.clocks)
        if self.drift is not None:
            split(rows, len(swarm.points))[1][:] = self.drift(swarm.points)
        return bins, rows

    def _step(self, swarm: Swarm, bins: Array, rows: Array, step: Array, fading: Array) -> None:
        """One Euler step, over which the discount factor changes by the share ``fading``."""
        walls, problem, starts = self.process.walls, self.process.problem, swarm.points
        cost, drift, diffusion = split(rows, len(starts))
        spread = diffusion * step
        ends = euler_step(starts, drift * step, spread, self.rng)
        if not max(ends.max(), -ends.min()) < 1e30:
            raise ConvergenceError(
                f"A path ran off to infinity near time {swarm.clocks[abs(ends).max(axis=0).argmax()]:.3g}. "
                "Take a shorter step; if that does not help, the process itself explodes."
            )
        if walls is not None and problem.exit_value is None:
            walls.reflect(starts, ends, spread, bins, self.rng)
        elif walls is not None:
            stopping, step = walls.stop(starts, ends, spread, bins, self.rng), step * ~swarm.stopped
            ends = np.where(swarm.stopped, starts, ends)
            step[stopping] /= 2  # on average it stopped half-way
            swarm.stopped[stopping] = True
            fading = np.expm1(-problem.discount * step)
        swarm.points = ends
        swarm.clocks += step
        change = swarm.discounts * fading
        swarm.last_cost, swarm.last_weight = cost, change / -problem.discount if problem.discount else step
        swarm.costs += cost * swarm.last_weight
        swarm.discounts += change
