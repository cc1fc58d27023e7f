"""The integral over one control: in closed form for quadratic terms, and numerically otherwise."""

import math
from collections.abc import Sequence

import numpy as np

from femhjb.problems.controls.exponential import exponential_policy, soft_minimum
from femhjb.problems.controls.gaussian import gaussian_policy, soft_parabola
from femhjb.problems.controls.panels import Energy, Integrand, Minima, PanelPolicy, integrate
from femhjb.problems.controls.peaks import ScanGrid, find_peaks, scan_grid
from femhjb.problems.controls.sets import Interval
from femhjb.problems.controls.terms import (
    ControlIntegral,
    EnergyAndTerms,
    Parabola,
    Terms,
    at_points,
    fit_parabolas,
    is_quadratic,
    weighted_sum,
)
from femhjb.problems.policies import PointMass, Policy
from femhjb.support.arrays import Array, Selection

__all__ = ["NumericalIntegral", "QuadraticIntegral", "line_integral"]


def line_integral(terms: Terms, interval: Interval) -> "QuadraticIntegral | NumericalIntegral":
    """The fastest way to integrate over one control that suits these terms."""
    parabolas = fit_parabolas(terms, interval)
    if is_quadratic(terms, interval, parabolas):
        return QuadraticIntegral(parabolas, interval)
    return NumericalIntegral(terms, scan_grid(terms, interval))


class QuadraticIntegral(ControlIntegral):
    """Terms that are polynomials of degree two at most."""

    def __init__(self, parabolas: Sequence[Parabola], interval: Interval) -> None:
        self.interval, self._terms = interval, len(parabolas)
        # For each power of w, the coefficients that do not vanish, by the number of their term.
        self._powers = [
            {j: c for j, c in enumerate(power) if c.any()} for power in zip(*parabolas, strict=True)
        ]
        self._exponential = not self._powers[2] and math.isfinite(interval.width)

    def with_terms(self, terms: Terms) -> "QuadraticIntegral":
        """The same kind of integral for other terms, which are known to be quadratic."""
        return QuadraticIntegral(fit_parabolas(terms, self.interval), self.interval)

    def coefficient(self, power: int, weights: Sequence[Array], where: Selection) -> Array:
        """The coefficient of that power of w in the energy."""
        present = self._powers[power]
        if not present:
            return np.zeros(len(weights[0]))
        return weighted_sum([weights[j] for j in present], [at_points(c, where) for c in present.values()])

    def means(self, mean: Array, variance: Array, where: Selection) -> list[Array]:
        """The mean of each term, from the mean and variance of w."""
        moments = (np.ones(1), mean, mean * mean + variance if self._powers[2] else variance)
        means = []
        for j in range(self._terms):
            present = [
                (at_points(c[j], where), m) for c, m in zip(self._powers, moments, strict=True) if j in c
            ]
            means.append(weighted_sum(*zip(*present, strict=True)) if present else np.zeros(1))
        return means

    def average(self, weights: Sequence[Array], where: Selection, exploration: float) -> EnergyAndTerms:
        b = self.coefficient(1, weights, where)
        if self._exponential:
            low, high = self.interval.centred
            (value, mean), variance = soft_minimum(b, low, high, exploration), np.zeros(1)  # never needed
        else:
            a = self.coefficient(2, weights, where)
            value, mean, variance = soft_parabola(a, b, self.interval, exploration)
        if self._powers[0]:
            value += self.coefficient(0, weights, where)
        return value, self.means(mean, variance, where)

    def policy(self, weights: Sequence[Array], exploration: float) -> Policy:
        b, a = (self.coefficient(power, weights, slice(None)) for power in (1, 2))
        if self._exponential:
            return exponential_policy(b, *self.interval, exploration)
        return gaussian_policy(a, b, self.interval, exploration)


class NumericalIntegral(ControlIntegral):
    """Any terms in one control, whose energy is scanned on ``grid``."""

    def __init__(self, terms: Terms, grid: ScanGrid) -> None:
        self.terms, self.grid = terms, grid

    def with_terms(self, terms: Terms) -> "NumericalIntegral":
        """The same kind of integral for other terms, which the same grid resolves."""
        return NumericalIntegral(terms, self.grid)

    def evaluate(self, weights: Sequence[Array], index: Array, u: Array, _: float) -> EnergyAndTerms:
        """The energy and the terms, from the weights at m points, their numbers, controls (q, m) and λ."""
        values = self.terms.at(index, u)
        return weighted_sum(weights, values), values

    def average(self, weights: Sequence[Array], where: Selection, exploration: float) -> EnergyAndTerms:
        integrand, _, peaks = self._prepare(weights, where, exploration)
        return integrate(integrand, peaks, exploration)

    def policy(self, weights: Sequence[Array], exploration: float) -> Policy:
        _, energy, peaks = self._prepare(weights, slice(None), exploration)
        if exploration == 0:
            return PointMass(peaks.control[None])
        return PanelPolicy(energy, peaks, self.grid.interval, exploration)

    def _prepare(
        self, weights: Sequence[Array], where: Selection, exploration: float
    ) -> tuple[Integrand, Energy, Minima]:
        numbers = np.arange(self.terms.points)[where]

        def integrand(index: Array, u: Array) -> EnergyAndTerms:
            values, terms = self.evaluate([w[index] for w in weights], numbers[index], u, exploration)
            # NaN comes from terms that overflow far out, where there is no mass.
            return np.fmin(np.broadcast_to(values, (len(u), len(index))), np.inf), terms

        def energy(index: Array, u: Array) -> Array:
            return integrand(index, u)[0]

        return integrand, energy, find_peaks(energy, len(numbers), self.grid, exploration)
