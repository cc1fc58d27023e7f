"""Adaptive quadrature of exp(−E(u)/λ) over one control, at many points at once.

Each point has its own panels, which start at the minima of E. A panel is halved until the Chebyshev
series of the integrand has decayed on it. The rule includes a panel's ends, so no kink hides there.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from femhjb.problems.controls.sets import Interval
from femhjb.problems.controls.terms import EnergyAndTerms
from femhjb.problems.policies import Moments, Policy
from femhjb.support.arrays import Array, Selection

__all__ = ["CUTOFF", "Energy", "Integrand", "Minima", "PanelPolicy", "Panels", "integrate"]

Energy = Callable[[Array, Array], Array]
"""E of shape ``(q, m)``, from the numbers of m points and controls that broadcast to that shape."""
Integrand = Callable[[Array, Array], EnergyAndTerms]
"""The same, with the quantities to be averaged."""

CUTOFF = 32.0
"""Controls whose energy lies more than this times λ above the least carry no mass."""

_DEGREE = 40
_TOLERANCE = 1e-9
_BATCH = 2048  # panels evaluated at once
_DEPTH = 80
_CROWD = 32  # past this many open panels at a point, the likely cause is rounding, and the tolerance yields


def _clenshaw_curtis(degree: int) -> tuple[Array, Array]:
    """Nodes in [0, 1], and three rows that give the integral and the last two Chebyshev coefficients."""
    nodes = np.polynomial.chebyshev.chebpts2(degree + 1)
    coefficients = np.linalg.inv(np.polynomial.chebyshev.chebvander(nodes, degree))
    weights = 1 / (1 - np.arange(0, degree + 1, 2) ** 2) @ coefficients[::2]
    return (nodes[:, None] + 1) / 2, np.vstack([weights, coefficients[-2:]])


_NODES, _RULES = _clenshaw_curtis(_DEGREE)


class Panels(NamedTuple):
    """Intervals of the control, each belonging to the point ``owner``. The ends may be in either order."""

    owner: Array
    start: Array
    end: Array

    @classmethod
    def joined(cls, *parts: "Panels") -> "Panels":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def take(self, which: Selection) -> "Panels":
        return Panels(self.owner[which], self.start[which], self.end[which])

    def split(self, at: Array) -> "Panels":
        return Panels.joined(self._replace(end=at), self._replace(start=at))

    def nodes(self) -> Array:
        nodes = _NODES * (self.end - self.start)
        nodes += self.start
        nodes[-1] = self.end
        return nodes


class Minima(NamedTuple):
    """The best control and its energy (−inf on divergence), each ``(n,)``, and panels that hold the mass."""

    control: Array
    floor: Array
    panels: Panels


def integrate(integrand: Integrand, peaks: Minima, exploration: float) -> EnergyAndTerms:
    """−λ ln ∫ exp(−E/λ) du, and the means of the integrand's quantities; at λ = 0, their limits."""
    count = len(peaks.floor)
    if exploration == 0 or len(peaks.panels.owner) == 0:
        _, quantities = integrand(np.arange(count), peaks.control[None])
        return peaks.floor, [np.broadcast_to(quantity[0], count) for quantity in quantities]
    mass, *sums = sum(
        np.array([np.bincount(panels.owner, row, count) for row in rows])
        for panels, _, rows in _resolve(integrand, peaks, exploration)
    )  # type: ignore[misc]
    value = np.where(mass > 0, peaks.floor - exploration * np.log(mass), peaks.floor)
    return value, [total / mass for total in sums]


def _resolve(
    integrand: Integrand, peaks: Minima, exploration: float
) -> Iterator[tuple[Panels, Array, Array]]:
    """Level by level, the finished panels, the integrand's height on each, and its integrals over each."""
    panels, count = peaks.panels, len(peaks.floor)
    finished = np.zeros(count)
    tolerance = _TOLERANCE + 4 * np.finfo(float).eps * np.abs(peaks.floor) / exploration
    for depth in range(_DEPTH + 1):
        owner = panels.owner
        batches = (panels.take(slice(first, first + _BATCH)) for first in range(0, len(owner), _BATCH))
        rows = np.hstack([_measure(integrand, batch, peaks.floor, exploration) for batch in batches])
        error, height, mass = rows[:3]
        crowding = np.maximum(np.bincount(owner, minlength=count) / _CROWD, 1) ** 4
        allowed = tolerance * crowding * (finished + np.bincount(owner, mass, count))
        done = ~(error > allowed[owner]) | (depth == _DEPTH)
        yield panels.take(done), height[done], rows[2:, done]
        if done.all():
            return
        finished += np.bincount(owner[done], mass[done], count)
        panels = panels.take(~done)
        panels = panels.split((panels.start + panels.end) / 2)


def _height(energy: Array, floor: Array, exploration: float) -> Array:
    """exp(−(E − floor)/λ), capped in case the rounding of E is far larger than λ."""
    exponent = floor - energy
    exponent /= exploration
    return np.exp(np.minimum(exponent, 300, out=exponent), out=exponent)


def _measure(integrand: Integrand, panels: Panels, floor: Array, exploration: float) -> Array:
    """Rows over the panels: error, greatest height, mass, and the integral of each quantity."""
    energy, quantities = integrand(panels.owner, panels.nodes())
    height = _height(energy, floor[panels.owner], exploration)
    length = np.abs(panels.end - panels.start)
    mass, *tail = _RULES @ height * length
    rows = [np.abs(tail).sum(axis=0), height.max(axis=0), mass]
    for quantity in quantities:
        integral = _RULES[0] @ (height * quantity)
        if np.isnan(integral).any():  # an infinite cost has no mass
            integral = _RULES[0] @ np.where(height > 0, height * quantity, 0.0)
        rows.append(integral * length)
    return np.array(rows)


class PanelPolicy(Policy):
    """The law ∝ exp(−E/λ) of one control, for λ > 0."""

    @np.errstate(all="ignore")
    def __init__(self, energy: Energy, peaks: Minima, interval: Interval, exploration: float) -> None:
        super().__init__(1, len(peaks.floor))
        self._energy, self._peaks, self._interval, self._exploration = energy, peaks, interval, exploration

        def integrand(index: Array, u: Array) -> EnergyAndTerms:
            values, w = energy(index, u), u - peaks.control[index]
            return values, [w, w * w, (values - peaks.floor[index]) / exploration]

        levels, heights, rows = zip(*_resolve(integrand, peaks, exploration), strict=True)
        panels, integrals = Panels.joined(*levels), np.hstack(rows)
        self._mass, *self._sums = (np.bincount(panels.owner, row, self.count) for row in integrals)
        share = integrals[0] / self._mass[panels.owner]
        order = np.argsort(panels.owner, kind="stable")
        order = order[share[order] > 1e-14]
        self._panels, self._share, self._height = panels.take(order), share[order], np.hstack(heights)[order]
        self._first = np.searchsorted(self._panels.owner, np.arange(self.count + 1))

    def moments(self) -> Moments:
        shift, square, excess = (total / self._mass for total in self._sums)
        variance = square - shift**2
        return Moments((self._peaks.control + shift)[None], variance[None, None], excess + np.log(self._mass))

    def density(self, control: Array) -> Array:
        u, (low, high) = control[0], self._interval
        inside = (low <= u) & (u <= high) & np.isfinite(u)
        heights = self._heights(np.arange(self.count), np.where(inside, u, self._peaks.control))
        return np.where(inside, heights / self._mass, 0.0)

    def draw(self, rng: np.random.Generator, draws: int) -> Array:
        """Pick a panel by its mass, then reject under the integrand's height on it."""
        before = np.concatenate([[0.0], np.cumsum(self._share)])
        first, last = self._first[:-1], self._first[1:]
        level = rng.uniform(before[first], before[last], (draws, self.count))
        chosen = np.clip(np.searchsorted(before, level) - 1, first, last - 1).ravel()
        result, waiting = np.empty(chosen.size), np.arange(chosen.size)
        while waiting.size:
            owner, start, end = self._panels.take(chosen[waiting])
            result[waiting] = u = start + (end - start) * rng.random(waiting.size)
            roof = 1.25 * self._height[chosen[waiting]]  # the margin covers a peak between two nodes
            waiting = waiting[roof * rng.random(waiting.size) > self._heights(owner, u[None])[0]]
        return result.reshape(1, draws, self.count)

    def quadrature(self) -> tuple[Array, Array]:
        owner, start, end = self._panels
        rank = np.arange(len(owner)) - self._first[owner]
        shape = (rank.max() + 1, len(_NODES), self.count)
        nodes, weights = np.full(shape, self._peaks.control), np.zeros(shape)
        u = self._panels.nodes()
        mass = _RULES[0][:, None] * self._heights(owner, u) * np.abs(end - start) / self._mass[owner]
        nodes[rank, :, owner], weights[rank, :, owner] = u.T, mass.T
        return nodes.reshape(1, -1, self.count), weights.reshape(-1, self.count)

    @np.errstate(all="ignore")
    def _heights(self, index: Array, u: Array) -> Array:
        return _height(self._energy(index, u), self._peaks.floor[index], self._exploration)
