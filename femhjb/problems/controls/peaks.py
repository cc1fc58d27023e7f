"""Where exp(−E(u)/λ) has its mass, for any energy in one control.

E is scanned on a grid fine enough to show the shape of its terms. Every local minimum of the scan is
refined, and from each one that matters a panel runs to either side, as far as the mass does.
On a wide interval the grid is graded, so a best control far from the anchor is scanned around again.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from femhjb.problems.controls.panels import CUTOFF, Energy, Minima, Panels
from femhjb.problems.controls.sets import Interval
from femhjb.problems.controls.terms import Terms
from femhjb.support.arrays import Array

__all__ = ["ScanGrid", "find_peaks", "scan_grid"]

_FAR = 1e18  # mass that reaches this far counts as divergence
_TAIL = 16  # the outermost nodes, from about 1e9 on, which show how E behaves at infinity
_SCAN = 2**18  # values scanned at once
_CELLS = 1024  # of the grid on which terms are examined; the scan takes every 2nd to 32nd node
_CORE = 3.2  # the grid is all but uniform this far from the anchor
_GOLDEN = (3 - math.sqrt(5)) / 2
_EPSILON = np.finfo(float).eps


class ScanGrid(NamedTuple):
    """The controls at which to scan an interval. Near the anchor they lie ``step`` apart, or closer."""

    interval: Interval
    nodes: Array
    step: float


def scan_grid(terms: Terms, interval: Interval) -> ScanGrid:
    """The coarsest grid whose chords follow each term to 2% of its range, at a sample of points."""
    low, high = interval.within(10.0)
    fine = _graded(interval, _CELLS)
    fine = fine[(low < fine) & (fine < high)]
    index = terms.sample(16)
    curves = [values for values in terms.at(index, fine[:, None]) if len(values) > 1]
    for stride in (32, 16, 8, 4, 2):
        if all(_is_followed(values, stride) for values in curves):
            break
    grid = _graded(interval, _CELLS // stride).copy()
    for end, inward in ((0, 1), (-1, -1)):  # a term such as log(u) need not be finite at an end
        if not all(np.isfinite(values).all() for values in terms.at(index, grid[[end], None])):
            grid[end] += inward * 1e-15 * max(abs(grid[end]), min(interval.width, 1.0))
    return ScanGrid(interval, grid, _CORE * stride / _CELLS)


def find_peaks(energy: Energy, count: int, grid: ScanGrid, exploration: float) -> Minima:
    """The global minimum of E at each of ``count`` points and, for λ > 0, panels that hold the mass."""
    chunks = np.array_split(np.arange(count), count * len(grid.nodes) // _SCAN + 1)
    controls, floors, panels = zip(
        *(_follow(energy, index, grid, exploration) for index in chunks), strict=True
    )
    return Minima(np.concatenate(controls), np.concatenate(floors), Panels.joined(*panels))


@lru_cache(maxsize=64)
def _graded(interval: Interval, cells: int) -> Array:
    """About ``cells`` cells across a short interval or the core of a wide one; outside the core they grow."""

    def march(length: float) -> Array:
        distances = [0.0]
        while (d := distances[-1]) < min(length, _FAR):
            step = min(interval.width / cells, _CORE / cells * math.hypot(1, d) if d < 100 else 3 * d)
            distances.append(d + step if d + 1.3 * step < length else length)
        return np.array(distances)

    low, high, anchor = *interval, interval.anchor
    return np.unique(np.clip([*(anchor - march(anchor - low)), *(anchor + march(high - anchor))], low, high))


def _is_followed(values: Array, stride: int) -> bool:
    """Whether chords over ``stride`` rows stay within 2% of each column's range."""
    chords = (values[:-stride] + values[stride:]) / 2
    gap = np.abs(values[stride // 2 : len(values) - stride // 2] - chords)
    return not (gap > 0.02 * np.ptp(values, axis=0) + 1e-13 * np.abs(chords)).any()


def _follow(energy: Energy, index: Array, grid: ScanGrid, exploration: float) -> Minima:
    """Search the grid, then add a finer one around each best control until that stays within its core."""
    interval, nodes = grid.interval, grid.nodes[:, None]
    control, floor, panels = _search(energy, index, nodes, interval, exploration)
    center = np.full(len(index), interval.anchor)
    offsets = np.sinh(np.arange(-5, 5, grid.step) + _GOLDEN * grid.step)[:, None]
    for _ in range(5 if interval.width > 3 * _CORE else 0):
        far = np.flatnonzero(
            (np.abs(control - center) > _CORE) & (np.abs(control) < 1e9) & np.isfinite(floor)
        )
        if not far.size:
            break
        center[far] = control[far]
        extra = center[far] + offsets
        inside = (nodes[0] < extra) & (extra < nodes[-1])
        extra = np.where(inside, extra, interval.spread(len(extra))[:, None])  # nodes must be distinct
        both = np.sort(np.vstack([np.tile(nodes, len(far)), extra]), axis=0)
        control[far], floor[far], found = _search(energy, index[far], both, interval, exploration)
        panels = Panels.joined(panels.take(~np.isin(panels.owner, index[far])), found)
    return Minima(control, floor, panels)


def _search(energy: Energy, index: Array, nodes: Array, interval: Interval, exploration: float) -> Minima:
    """The peaks that a scan shows on increasing ``nodes``, with one column for all points or one for each."""
    scan, last = energy(index, nodes), len(nodes) - 1
    grid = np.broadcast_to(nodes, scan.shape)
    falls = np.pad(scan[1:] < scan[:-1], ((1, 1), (0, 0)))
    falls[0] = True
    node, column = np.nonzero(falls[:-1] & ~falls[1:] & np.isfinite(scan))
    around = np.clip(node + np.array([[-1], [0], [1]]), 0, last)
    u, least = _minimise(
        energy, index[column], grid[around, column], scan[around, column], 0.05 * exploration
    )

    floor, control = scan.min(axis=0), grid[last // 2].copy()
    np.minimum.at(floor, column, least)
    best = np.flatnonzero(least == floor[column])[::-1]
    control[column[best]] = u[best]
    floor[_diverges(scan, nodes, floor, interval, exploration)] = -np.inf

    def level(column: Array, u: Array) -> Array:
        """The energy above which there is no mass. The logarithm allows for long, slowly falling tails."""
        return floor[column] + exploration * (CUTOFF + np.log1p(np.abs(u)))

    matters = (least <= level(column, u)) & np.isfinite(floor[column])
    if exploration == 0 or not matters.any():
        return Minima(control, floor, Panels(index[:0], u[:0], u[:0]))
    around, column, u, least = around[:, matters], column[matters], u[matters], least[matters]
    stops = (~falls[:-1] & falls[1:]) | (scan > level(np.arange(len(index)), nodes))
    rows = np.arange(last + 1, dtype=np.int16)[:, None]
    below = np.maximum.accumulate(np.where(stops, rows, 0))[around[0], column]
    above = np.minimum.accumulate(np.where(stops, rows, last)[::-1])[::-1][around[2], column]

    stop, column, u, least = np.concatenate([below, above]), *(np.tile(a, 2) for a in (column, u, least))
    panels = Panels(index[column], u, grid[stop, column])
    room = np.maximum(level(column, u) - least, exploration)
    panels = _tighten(energy, panels, least, scan[stop, column] - least, room)
    across = panels.start * panels.end < 0  # |u| and its like have their kink at 0
    halves = panels.take(across).split(np.zeros(across.sum()))
    return Minima(control, floor, Panels.joined(panels.take(~across & (panels.start != panels.end)), halves))


def _diverges(scan: Array, nodes: Array, floor: Array, interval: Interval, exploration: float) -> Array:
    """Where the integral has no finite value or, at λ = 0, the energy has no lower bound.

    The mass in each decade of u goes as exp(−F/λ) with F = E − λ ln|u|. So F has to keep rising toward an
    infinite end, however far above the floor it already lies.
    """
    diverges = floor < -1e100
    for end, outward in zip(interval, (slice(None, None, -1), slice(None)), strict=True):
        if not math.isinf(end):
            continue
        energy, distances = scan[outward], np.abs(nodes[outward][-_TAIL:] - interval.anchor)
        tail = energy[-_TAIL:] - exploration * np.log(distances)
        tail[np.isinf(tail)] = np.nan
        near, far = np.split(tail, 2)
        if exploration > 0:
            highest = np.fmax.reduce(near)
            diverges |= np.fmin.reduce(far[-4:]) <= highest + 1e-9 * exploration + 16 * _EPSILON * np.abs(
                highest
            )
            diverges |= energy[-1] <= floor + exploration * (math.log(_FAR) + 25)
        else:  # it falls without slowing, or swings ever lower
            falls = -np.diff(tail[:-1], axis=0)
            steady = (falls[1:] > 0.9 * falls[:-1]) & (falls[1:] > 1e-12 * np.abs(tail[2:-1]))
            diverges |= steady[-_TAIL // 2 :].all(axis=0)
            diverges |= np.fmin.reduce(far) < -100 * np.abs(energy[-2 * _TAIL : -_TAIL // 2]).max(axis=0)
    return diverges


def _minimise(energy: Energy, owner: Array, u: Array, e: Array, accuracy: float) -> tuple[Array, Array]:
    """Shrink brackets u (3, k) with energies e until a convex E can dip no more than ``accuracy`` in them.

    A step goes to the vertex of the parabola, but at least a hundredth into the longer side, which then
    collapses. Where two steps have not halved the bracket, as at a kink, a golden section follows.
    """
    best, least = u[1].copy(), e[1].copy()
    first = u[2] - u[0]
    state = np.vstack([u, e, 1e-13 * first, 4 * first, 4 * first])
    active = np.arange(len(owner))
    for _ in range(200):
        a, b, c, ea, eb, ec, resolution, previous, older = state
        best[active], least[active] = b, eb
        left, right, width = b - a, c - b, c - a
        up_left, up_right = (ea - eb) * right, (ec - eb) * left
        dip = np.maximum(up_left / left, up_right / right)  # NaN at an end of the interval
        settled = (dip <= accuracy + 4 * _EPSILON * np.abs(eb)) | np.isneginf(eb)
        going = ~settled & (width > resolution + 8 * _EPSILON * np.abs(b))
        if not going.any():
            break
        longer = np.where(right > left, right, -left)
        step = (up_left * right - up_right * left) / (2 * (up_left + up_right))
        step = np.where(np.abs(step) > 0.01 * np.abs(longer), step, 0.01 * longer)
        trial = (b + np.where(width > older / 2, _GOLDEN * longer, step))[going]
        active = active[going]
        a, b, c, ea, eb, ec, resolution, previous, _older = state[:, going]
        value = energy(owner[active], trial[None])[0]
        better = value < eb
        moves_a = better == (trial > b)
        outer, rim = np.where(better, b, trial), np.where(better, eb, value)
        state = np.array([
            np.where(moves_a, outer, a), np.where(better, trial, b), np.where(moves_a, c, outer),
            np.where(moves_a, rim, ea), np.minimum(value, eb), np.where(moves_a, ec, rim),
            resolution, c - a, previous,
        ])  # fmt: skip
    return best, least


def _tighten(energy: Energy, panels: Panels, least: Array, rise: Array, room: Array) -> Panels:
    """Draw in each panel's end until E has risen there by little more than ``room``."""
    owner, start, end = panels
    active = np.flatnonzero(rise > 1.3 * room)
    while active.size:
        factor = np.maximum(np.sqrt(1.1 * room[active] / rise[active]), 0.05)
        trial = start[active] + factor * (end[active] - start[active])
        rise[active] = energy(owner[active], trial[None])[0] - least[active]
        holds = (rise[active] > 0.9 * room[active]) & (trial != end[active])
        end[active[holds]] = trial[holds]
        active = active[holds & (rise[active] > 1.3 * room[active])]
    return panels
