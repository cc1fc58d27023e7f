"""The optimal process of a solution, ready to be stepped."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from femhjb.hjb.value import Timeline
from femhjb.paths.coefficients import Coefficients, lengths, split
from femhjb.paths.grid import Grid
from femhjb.paths.table import Table
from femhjb.paths.walls import Walls
from femhjb.problems.base import Problem
from femhjb.support.arrays import Array

__all__ = ["Period", "Process"]

_BINS = {1: 2048, 2: 256, 3: 64}  # for each axis
_BINS_WITH_HORIZON = {1: 512, 2: 64, 3: 24}
_FEWEST_PERIODS = 24


@dataclass(frozen=True, eq=False)
class Period:
    """A span of time over which the coefficients are those of one table, or go linearly to a second."""

    start: float
    end: float
    first: Table
    last: Table | None = None

    def coefficients(self, points: Array, bins: Array, times: Array) -> Array:
        """The rows of `Coefficients` at points ``(dim, n)``, each in its bin and at its own time."""
        rows = self.first(points, bins)
        if self.last is not None:
            rows += (self.last(points, bins) - rows) * ((times - self.start) / (self.end - self.start))
        return rows

    @cached_property
    def rates(self) -> Array:
        return self.first.rates if self.last is None else np.maximum(self.first.rates, self.last.rates)


@dataclass(frozen=True, eq=False)
class Process:
    """The policy of a ``timeline``, which holds within ``radius`` of ``center``, or with None on its mesh."""

    timeline: Timeline
    center: Array | None
    radius: float | None

    @property
    def problem(self) -> Problem:
        return self.timeline.snapshots[0].problem

    @cached_property
    def grid(self) -> Grid:
        counts = _BINS if self.problem.horizon is None else _BINS_WITH_HORIZON
        return Grid(self._coefficients(0.0), counts[self.problem.dim])

    @cached_property
    def walls(self) -> Walls | None:
        return Walls(self.timeline.space.geometry, self.grid) if self.radius is None else None

    @property
    def usual_rate(self) -> float:
        """The median of `rates` over the region solved, at time 0 and away from walls."""
        return self._first_table.usual_rate + self.problem.discount

    def periods(self, duration: float) -> Iterator[Period]:
        """The spans that cover ``duration``. On a finite horizon, two or more for each step of the solver."""
        horizon, table = self.problem.horizon, self._first_table
        if horizon is None:
            yield Period(0.0, duration, table)
            return
        for early, late in pairwise(self.timeline.times):
            pieces = max(2, round(_FEWEST_PERIODS * (late - early) / horizon))
            for start, end in pairwise(np.linspace(early, late, pieces + 1).clip(max=duration)):
                if start < end:
                    first, table = table, Table(self._coefficients(end), self.grid)
                    yield Period(start, end, first, table)

    def rates(self, period: Period, points: Array, bins: Array, rows: Array, outside: Array) -> Array:
        """The inverse of the time in which the coefficients along each path change markedly."""
        rates = period.rates.take(bins) + self.problem.discount
        _, drift, diffusion = split(rows, len(points))
        if self.walls is not None:
            rates += self.walls.rates(bins, drift, diffusion)
        elif (far := np.flatnonzero(outside)).size:  # the grid may end here
            rates[far] = np.maximum(rates[far], 4 * lengths(drift[:, far]) / self._distances(points[:, far]))
        return rates

    def outside(self, points: Array) -> Array:
        """Whether each of the points ``(dim, n)`` lies outside the ball in which the solution holds."""
        if self.radius is None:
            return np.zeros(points.shape[1], bool)
        return self._distances(points) > (1 + 1e-9) * self.radius

    def _distances(self, points: Array) -> Array:
        return self._first_table.exact.distances(points)

    @cached_property
    def _first_table(self) -> Table:
        return Table(self._coefficients(0.0), self.grid)

    def _coefficients(self, time: float) -> Coefficients:
        return Coefficients(self.timeline.at(time), self.center, self.radius)
