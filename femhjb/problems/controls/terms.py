"""The coefficients that depend on the control, and numerical tests of how they do.

The energy of a control is E(u) = Σ aⱼ cⱼ(x, u). The *terms* cⱼ are the cost and entries of b and D,
and the *weights* aⱼ are 1 and entries of p and X. Terms are tested by evaluation alone, so that a
callable or D = (√(2u))²/2 is recognised as readily as a plain polynomial.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import NamedTuple, Protocol

import numpy as np

from femhjb.problems.controls.sets import Interval
from femhjb.problems.policies import Policy
from femhjb.support.arrays import Array, Selection

__all__ = [
    "ControlIntegral",
    "EnergyAndTerms",
    "Parabola",
    "Terms",
    "at_points",
    "bilinear_coupling",
    "fit_parabolas",
    "is_quadratic",
    "weighted_sum",
]

_ROUNDING = 8 * np.finfo(float).eps  # a coefficient this small beside the values that gave it is zero
_AGREEMENT = 1e-12  # the relative misfit up to which a term counts as a polynomial
_STEP = 128.0  # on an unbounded interval, a long step keeps a large constant from drowning the u² term
_REACHES = (1e-3, 1.0, 10.0, 100.0, 1e4, 1e9)

EnergyAndTerms = tuple[Array, list[Array]]
"""An energy with the value of each term or, after an integral, its soft minimum with their means."""


class Terms(NamedTuple):
    """The terms at ``points`` points.

    ``at(index, *controls)`` takes the numbers of m points and controls that broadcast to ``(q, m)``.
    It gives one array with two axes for each term, of length 1 along an axis where that term is constant.
    """

    at: Callable[..., list[Array]]
    points: int

    def sample(self, count: int) -> Array:
        """The numbers of at most ``count`` points, from first to last."""
        return np.linspace(0, self.points - 1, min(count, self.points)).astype(int)

    def batches(self) -> list[Array]:
        """The numbers of all points, in runs short enough to stay in the processor's cache."""
        return np.array_split(np.arange(self.points), self.points // 4096 + 1)

    def given(self, axis: int, index: Array, control: Array) -> "Terms":
        """The terms at the points ``index``, with control number ``axis`` of two held at ``control``."""

        def at(where: Array, free: Array) -> list[Array]:
            held = at_points(control, where)[None]
            return self.at(index[where], *((held, free) if axis == 0 else (free, held)))

        return Terms(at, len(index))


class ControlIntegral(Protocol):
    """A way to integrate exp(−E/λ) over the controls. ``weights`` holds an array for each term."""

    def average(self, weights: Sequence[Array], where: Selection, exploration: float) -> EnergyAndTerms:
        """−λ ln ∫ exp(−E/λ) du, and the mean of each term, at the points ``where``.

        Where the integral diverges the first is −inf and the means are meaningless.
        """

    def policy(self, weights: Sequence[Array], exploration: float) -> Policy:
        """The law ∝ exp(−E/λ) at every point."""


class Parabola(NamedTuple):
    """A term c₀ + c₁w + c₂w² in w = u − anchor. A coefficient is ``(n,)``, or ``(1,)`` if it is constant."""

    constant: Array
    linear: Array
    quadratic: Array


def at_points(coefficient: Array, where: Selection) -> Array:
    """A coefficient at the points ``where``. One of length 1 is the same at every point."""
    return coefficient[where] if len(coefficient) > 1 else coefficient


def weighted_sum(weights: Sequence[Array], terms: Sequence[Array]) -> Array:
    """Σ aⱼ cⱼ, as a new array."""
    first, *rest = (weight * term for weight, term in zip(weights, terms, strict=True))
    return sum(rest, first)


def fit_parabolas(terms: Terms, interval: Interval) -> list[Parabola]:
    """The parabola through three values of each term in one control."""
    step = _step(interval)
    nodes = interval.anchor + step * np.array([[0.0], [0.5], [1.0]])
    parabolas = []
    for values in terms.at(np.arange(terms.points), nodes):
        first, middle, last = np.broadcast_to(values, (3, values.shape[1]))
        size = 4 * (np.abs(first) + np.abs(middle) + np.abs(last))
        bend = _denoised(2 * (first + last) - 4 * middle, size)
        parabolas.append(Parabola(first, _denoised(last - first - bend, size) / step, bend / step**2))
    return parabolas


def is_quadratic(terms: Terms, interval: Interval, parabolas: Sequence[Parabola]) -> bool:
    """Whether the terms equal these parabolas: at a few controls everywhere, and at many on a sample."""
    step = abs(_step(interval))
    few = _few(interval)
    for index, u in [(terms.sample(16), _many(interval)), *((batch, few) for batch in terms.batches())]:
        w = u[:, None] - interval.anchor
        for values, parabola in zip(terms.at(index, u[:, None]), parabolas, strict=True):
            c0, c1, c2 = (at_points(c, index) for c in parabola)
            size = np.abs(c0) + np.abs(c1) * step + np.abs(c2) * step**2
            growth = np.abs(w / step) + (w / step) ** 2
            if not _agree(values, c0 + w * (c1 + w * c2), np.abs(c0) + size * growth):
                return False
    return True


def bilinear_coupling(terms: Terms, box: Sequence[Interval], origin: Sequence[float]) -> list[Array] | None:
    """For each term the k with c(u₁, u₂) = f(u₁) + g(u₂) + k·u₁u₂, or None if some term has no such form."""

    def mixed(index: Array, u1: Array, u2: Array) -> tuple[Array, list[tuple[Array, Array]]]:
        """The area from the origin to (u₁, u₂), and each term's mixed difference and size over it."""
        (o1, o2), u1, u2 = np.reshape(origin, (2, 1, 1)), u1[:, None], u2[:, None]
        corners = zip(*(terms.at(index, a, b) for a in (u1, o1) for b in (u2, o2)), strict=True)
        parts = [((a - b) - (c - d), abs(a) + abs(b) + abs(c) + abs(d)) for a, b, c, d in corners]
        return (u1 - o1) * (u2 - o2), parts

    area, parts = mixed(np.arange(terms.points), *(side.spread(4, _STEP)[3:] for side in box))
    coupling = [(_denoised(difference, size) / area)[0] for difference, size in parts]
    first, second = box
    few = _few(first)[[0, 0, 1, 1, 2]], _few(second)[[0, 1, 0, 1, 3]]
    many = _many(first), np.random.default_rng(0).choice(_many(second), len(_many(first)))
    trials = [(terms.sample(16), *many), *((batch, *few) for batch in terms.batches())]
    for index, u1, u2 in trials:
        area, parts = mixed(index, u1, u2)
        for (difference, size), k in zip(parts, coupling, strict=True):
            if not _agree(difference, at_points(k, index) * area, size):
                return None
    return coupling


def _step(interval: Interval) -> float:
    """The signed distance from the anchor to the farthest control that a fit uses."""
    low, high = interval.within(_STEP)
    return max(high - interval.anchor, low - interval.anchor, key=abs)


def _few(interval: Interval) -> Array:
    """Two extreme controls, between which any single kink shows, and two moderate ones."""
    low, high = interval.within(1e6)
    margin = 1e-9 * min(high - low, 1.0)
    return np.array([low + margin, high - margin, *interval.spread(2)])


@lru_cache(maxsize=64)
def _many(interval: Interval) -> Array:
    """Controls that fill the interval at every scale."""
    low, high, anchor = *interval, interval.anchor
    parts = {Interval(max(low, anchor - reach), min(high, anchor + reach)) for reach in _REACHES}
    return np.concatenate([part.spread(max(128, 512 // len(parts))) for part in sorted(parts)])


def _denoised(difference: Array, size: Array) -> Array:
    return np.where(np.abs(difference) <= _ROUNDING * size, 0.0, difference)


def _agree(values: Array, expected: Array, size: Array) -> bool:
    return bool(np.isfinite(size).all() and (np.abs(values - expected) <= _AGREEMENT * size).all())
