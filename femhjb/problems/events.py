"""Where in time a problem's functions jump, and how long a step may be without leaping over a feature.

A *probe* watches one function on one piece of the horizon, at one point and control. The piece is *rough*
if the last Chebyshev terms of nine values do not vanish or, for a formula, if interval arithmetic allows
values far beyond those seen. Rough pieces are halved. One that stays rough down to rounding holds a jump.
Each halving also brings fresh probes, half as many for each piece, so that a feature is met whether it
is brief, narrow or partly both. A formula's bounds over all points and controls are watched as well.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.polynomial import chebyshev

from femhjb.fem.space import Space
from femhjb.functions.function import Function
from femhjb.problems.base import Problem
from femhjb.problems.controls.sets import Actions, ControlSet, control_names
from femhjb.support.arrays import Array
from femhjb.support.errors import ConvergenceError

__all__ = ["Events", "find_events"]

_NODES = (chebyshev.chebpts2(9)[:, None] + 1) / 2
_LAST_TERMS = np.linalg.inv(chebyshev.chebvander(chebyshev.chebpts2(9), 8))[-2:]
_SMOOTH = 1e-6  # relative; above the rounding of single precision
_FIRST, _LAST = 5, 44  # halvings of the horizon: to the longest step, and to the rounding of t
_FRESH = {True: 11, False: 9}  # the last halving with fresh probes, for a callable and for a formula
_INSTANT = 2.0 ** (4 - _LAST)  # of the horizon: jumps this close together are one
_PROBES = 3  # that follow one rough piece
_SAMPLES = 23
_MOST_PIECES = 2**16


@dataclass(frozen=True, eq=False)
class Events:
    """The times ``(2, m)`` just before and after each jump, and the ends ``(2, n)`` of rough pieces."""

    horizon: float
    jumps: Array
    pieces: Array

    def stretches(self, begin: float, end: float) -> list[list[float]]:
        """The spans between the jumps, ascending from ``begin`` to ``end``."""
        margin = _INSTANT * self.horizon
        inner = self.jumps[:, (self.jumps[0] > begin + margin) & (self.jumps[1] < end - margin)]
        return np.r_[begin, inner.T.ravel(), end].reshape(-1, 2).tolist()

    def longest(self, time: float) -> float:
        """The longest safe step from a time, in either direction."""
        start, end = self.pieces
        distances = np.maximum(start - time, time - end).clip(0)
        return float(((end - start) / 4 + distances / 2).min(initial=np.inf))

    def samples(self) -> list[tuple[float, float]]:
        """A few times within events, each with about how long the functions stay as they are then."""
        stretches = np.transpose(self.stretches(0, self.horizon))[:, : self.jumps.size]
        spans = np.hstack([part[:, :: part.shape[1] // _SAMPLES + 1] for part in (stretches, self.pieces)])
        return [((a + b) / 2, min(b - a, 4 * self.longest((a + b) / 2))) for a, b in spans.T.tolist()]


class _Probes(NamedTuple):
    """The numbers of their pieces, and the corners ``(coordinates + controls, n)`` of their boxes."""

    piece: Array
    low: Array
    high: Array

    def take(self, which: Array) -> "_Probes":
        return _Probes(*(part[..., which] for part in self))


def find_events(problem: Problem, space: Space, tol: float, far: Array | None = None) -> Events:
    """The events on a mesh, or at ``far`` points. Features that matter far less than ``tol`` are left out."""
    horizon, found = problem.horizon or 0.0, [(np.empty((2, 0)), np.empty((2, 0)))]
    for function in dict.fromkeys(problem.functions):
        if horizon and "t" in function.variables and function is not problem.terminal:
            points = (
                space.nodes[:, space.nodes_on(space.geometry.on_boundary)]
                if function is problem.exit_value
                else (space.nodes if far is None else far)
            )
            found.append(_Search(function, points, problem.controls, horizon).run(tol))
    jumps, pieces = map(np.hstack, zip(*found, strict=True))
    before, after = np.sort(jumps, axis=1)
    apart = np.r_[before, np.inf] - np.r_[-np.inf, after] > _INSTANT * horizon
    jumps = np.array([before[apart[:-1]], after[apart[1:]]])
    plain = np.searchsorted(jumps[1], pieces[0]) == np.searchsorted(jumps[0], pieces[1], side="right")
    return Events(horizon, jumps, np.unique(pieces[:, plain], axis=1))


class _Search:
    def __init__(self, function: Function, points: Array, controls: ControlSet, horizon: float) -> None:
        self._function, self._horizon, self._names = function, horizon, control_names(controls)
        self._formula, count = not callable(function.source), 2 ** _FRESH[True]
        rng = np.random.default_rng(0)
        if isinstance(controls, Actions):
            u = rng.choice(controls.table, count, axis=1)
        else:
            u = np.array([rng.permutation(side.spread(count)) for side in controls])
        self._places = np.vstack([rng.choice(points, count, axis=1), u])
        self._whole = [np.r_[end(points, axis=1), end(u, axis=1)][:, None] for end in (np.min, np.max)]

    @np.errstate(all="ignore")
    def run(self, tol: float) -> tuple[Array, Array]:
        """The jumps and the rough pieces that matter."""
        probes, pieces, mean = _Probes(np.empty(0, int), *np.empty((2, len(self._places), 0))), [], 0.0
        for level in range(_FIRST, _LAST + 1):
            halves = [probes._replace(piece=2 * probes.piece + half) for half in (0, 1)]
            probes = _Probes(*map(np.hstack, zip(*halves, *self._fresh(level), strict=True)))
            if not probes.piece.size:
                break
            times = (probes.piece + _NODES) * (self._horizon / 2**level)
            lower, upper = self._range(probes, times, times)
            values = np.where(np.ptp(upper, axis=0) >= np.ptp(lower, axis=0), upper, lower)
            sizes, changes = np.nan_to_num(abs(values).mean(axis=0), posinf=0), abs(np.diff(values, axis=0))
            mean = max(mean, sizes.mean() * min(1, sizes.size / 2**level))
            sizes += 1e-3 * mean + 1e-300
            misfits = abs(_LAST_TERMS @ (values - values[0])).sum(axis=0) / sizes
            # One sudden change shows at the ends of any step, so the error control meets it.
            lone = (changes.max(axis=0) > 0.9 * changes.sum(axis=0)) & (level > _FIRST + 2)
            seen = (misfits > _SMOOTH) & np.isfinite(misfits)
            weights = misfits * np.unique(probes.piece[seen]).size / 2**level
            pieces.append(times[[0, -1]][:, seen & ~lone & (weights > 0.01 * tol)])
            if self._formula:
                least, most = self._range(probes, times[0], times[-1])
                hidden = np.fmax(lower.min(axis=0) - least, most - upper.max(axis=0))
                misfits = np.fmax(misfits, (hidden - 2 * changes.sum(axis=0)) / sizes)
            order = np.lexsort((-misfits, probes.piece))
            order = order[misfits[order] > _SMOOTH]
            rank = np.arange(order.size) - np.searchsorted(probes.piece[order], probes.piece[order])
            probes = probes.take(order[rank < _PROBES])
            if (rank == 0).sum() > _MOST_PIECES:
                if pieces[-1].shape[1] > _MOST_PIECES / 2:
                    raise ConvergenceError(
                        f"The problem changes in time at over {_MOST_PIECES:,} places, which is too fast to "
                        "follow. Shorten the horizon, or average the fast forcing."
                    )
                probes = probes.take(order[:0])  # noise, or bounds that are never sharp
        return self._jumps(probes), np.hstack(pieces)

    def _fresh(self, level: int) -> list[_Probes]:
        last = _FRESH[not self._formula]
        if level > last:
            return []
        every, varied = np.arange(2**level), self._function.variables != {"t"}
        piece = np.resize(every, 2**last) if varied else every
        places = np.roll(self._places, 101 * level, axis=1)[:, : piece.size]
        whole = _Probes(every, *(np.tile(corner, every.size) for corner in self._whole))
        return [_Probes(piece, places, places), *[whole] * (varied and self._formula)]

    def _jumps(self, probes: _Probes) -> Array:
        """Neighbouring times across which a function jumps. A front that only passes a probe is left out."""
        if not probes.piece.size:
            return np.empty((2, 0))

        def change(probes: _Probes, early: Array, late: Array) -> Array:
            times = np.array([early, late])
            return abs(np.diff(self._range(probes, times, times), axis=1)).sum(axis=(0, 1))

        early, late = (probes.piece + _NODES[[0, -1]]) * (self._horizon / 2**_LAST)
        whole = change(probes, early, late)
        for _ in range(24):
            middle = (early + late) / 2
            first = change(probes, early, middle) > change(probes, middle, late)
            early, late = np.where(first, early, middle), np.where(first, middle, late)
        shift = 1e-7 * (self._places.mean(axis=1, keepdims=True) - probes.low)
        beside = probes._replace(low=probes.low + shift, high=probes.high + shift)
        return np.array([early, late])[:, change(beside, early, late) > whole / 4]

    def _range(self, probes: _Probes, early: Array, late: Array) -> tuple[Array, Array]:
        """Bounds on the probes' boxes between two times. A callable is asked only for single points."""
        dim, (_, low, high) = self._function.dim, probes
        controls = dict(zip(self._names, zip(low[dim:], high[dim:], strict=True), strict=True))
        if bounds := self._function.bounds(low[:dim], high[:dim], t=(early, late), **controls):
            return bounds
        values = self._function(low[:dim], t=early, **{name: u for name, (u, _) in controls.items()})
        return values, values
