"""The optimal process of a solution, ready to be stepped."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from femhjb.domain.base import Domain
from femhjb.hjb.value import Timeline
from femhjb.paths.coefficients import Coefficients, split
from femhjb.paths.grid import Grid
from femhjb.paths.table import Table
from femhjb.paths.walls import Walls
from femhjb.problems.base import Problem
from femhjb.problems.events import find_events
from femhjb.support.arrays import Array, lengths

__all__ = ["Period", "Process"]

_BINS = {1: 2048, 2: 256, 3: 64}  # for each axis
_BINS_WITH_HORIZON = {1: 512, 2: 64, 3: 24}
_FEWEST_PERIODS = 12
_EVENT_TOL = 1e-7  # a path feels a push whose integral is small beside the whole horizon
_CHECKED = 0.21  # the share of a period at which a parabola errs most
_SLACK = 0.1  # of the change over a period: what the parabola may miss there
_MISSED = 0.005  # the share of the bins in which it may miss more
_BRIEFEST = 1e-3  # of the horizon: a moving jump is never fitted, so halving has to stop


@dataclass(frozen=True, eq=False)
class Period:
    """A span of time over which the coefficients are those of one table, or the parabola through three."""

    start: float
    end: float
    tables: tuple[Table, ...]
    rate: float = 0.0
    """The inverse of the time in which the coefficients change markedly at a fixed point."""

    def coefficients(self, points: Array, bins: Array, times: Array) -> Array:
        """The rows of `Coefficients` at points ``(dim, n)``, each in its bin and at its own time."""
        rows = [table(points, bins) for table in self.tables]
        shares = (times - self.start) / (self.end - self.start)
        return rows[0] if len(rows) == 1 else _parabola(rows, shares.clip(0, 1))

    @cached_property
    def rates(self) -> Array:
        return np.max([table.rates for table in self.tables], axis=0) + self.rate


def _parabola(rows: list[Array], share: Array | float) -> Array:
    first, middle, last = rows
    return first + share * (last - first + 2 * (share - 1) * (first + last - 2 * middle))


@dataclass(frozen=True, eq=False)
class Process:
    """The policy of a ``timeline``, which holds in the region of the ``domain``."""

    timeline: Timeline
    domain: Domain

    @property
    def problem(self) -> Problem:
        return self.timeline.snapshots[0].problem

    @cached_property
    def grid(self) -> Grid:
        counts = _BINS if self.problem.horizon is None else _BINS_WITH_HORIZON
        return Grid(self._coefficients(0.0), counts[self.problem.dim])

    @cached_property
    def walls(self) -> Walls | None:
        return None if self.domain.unbounded else Walls(self.timeline.space.geometry, self.grid)

    @property
    def usual_rate(self) -> float:
        """The median of `rates` over the region solved, at time 0 and away from walls."""
        return self._first_table.usual_rate + self.problem.discount

    def periods(self, duration: float) -> Iterator[Period]:
        """Spans that cover ``duration``, ending at the solver's steps and on both sides of each jump."""
        horizon, table = self.problem.horizon, self._first_table
        if horizon is None:
            yield Period(0.0, duration, (table,))
            return
        events = find_events(self.problem, self.timeline.space, _EVENT_TOL)
        cuts = np.unique(np.r_[self.timeline.times, events.jumps.ravel()].clip(max=duration))
        for start, late in pairwise(cuts):
            while start < late:
                safe = 3 * events.longest(start)
                count = math.ceil((late - start) / min(safe, horizon / _FEWEST_PERIODS))
                end = late if count == 1 else start + (late - start) / count
                for period in self._halved(start, end, table, self._table(end), 1 / safe):
                    yield period
                start, table = end, period.tables[-1]

    def _halved(self, start: float, end: float, first: Table, last: Table, rate: float) -> Iterator[Period]:
        """One period, or its halves where a feature moves past more bins than the parabola can follow."""
        middle = (start + end) / 2
        tables = first, self._table(middle), last
        if not self.problem.autonomous and end - start > _BRIEFEST * self.timeline.times[-1]:
            rows, exact = (
                [table.held_rows for table in tables],
                self._coefficients(start + _CHECKED * (end - start)),
            )
            if first.missed_share(exact, _parabola(rows, _CHECKED), _SLACK * np.ptp(rows, axis=0)) > _MISSED:
                rate = max(rate, 1 / (end - start))
                yield from self._halved(start, middle, first, tables[1], rate)
                yield from self._halved(middle, end, tables[1], last, rate)
                return
        yield Period(start, end, tables, rate)

    def rates(self, period: Period, points: Array, bins: Array, rows: Array, outside: Array) -> Array:
        """The inverse of the time in which the coefficients along each path change markedly."""
        rates = period.rates.take(bins) + self.problem.discount
        _, drift, diffusion = split(rows, len(points))
        if self.walls is not None:
            rates += self.walls.rates(bins, drift, diffusion)
        elif (far := np.flatnonzero(outside)).size:  # the grid may end here
            distances = self.domain.distances(points[:, far]) * self.domain.length(
                self.timeline.space.geometry
            )
            rates[far] = np.maximum(rates[far], 4 * lengths(drift[:, far]) / distances)
        return rates

    @cached_property
    def _first_table(self) -> Table:
        return self._table(0.0)

    def _table(self, time: float) -> Table:
        return Table(self._coefficients(time), self.grid)

    def _coefficients(self, time: float) -> Coefficients:
        return Coefficients(self.timeline.at(time), self.domain)
