"""The sum over a finite set of actions: a log-sum-exp, and its softmax law."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import entr

from femhjb.problems.controls.terms import ControlIntegral, EnergyAndTerms, Terms, weighted_sum
from femhjb.problems.policies import Moments, Policy, weighted_moments
from femhjb.support.arrays import Array, Selection

__all__ = ["ActionSum"]

_BATCH = 2**17  # energies held at once


@dataclass(frozen=True)
class ActionSum(ControlIntegral):
    """The integral against counting measure on ``table``, of shape ``(controls, actions)``."""

    terms: Terms
    table: Array

    def average(self, weights: Sequence[Array], where: Selection, exploration: float) -> EnergyAndTerms:
        numbers = np.arange(self.terms.points)[where]
        rows = np.empty((1 + len(weights), len(numbers)))
        size = _BATCH // self.table.shape[1] + 1
        for first in range(0, len(numbers), size):
            part = slice(first, first + size)
            value, shares, terms = self._softmax([w[part] for w in weights], numbers[part], exploration)
            rows[:, part] = [value, *((shares * term).sum(axis=0) for term in terms)]
        return rows[0], list(rows[1:])

    def policy(self, weights: Sequence[Array], exploration: float) -> Policy:
        return _Discrete(self.table, self._softmax(weights, np.arange(self.terms.points), exploration)[1])

    def _softmax(
        self, weights: Sequence[Array], index: Array, exploration: float
    ) -> tuple[Array, Array, list[Array]]:
        """The soft minimum ``(m,)``, the probabilities ``(actions, m)`` and the terms."""
        terms = self.terms.at(index, *self.table[:, :, None])
        energy = np.broadcast_to(weighted_sum(weights, terms), (self.table.shape[1], len(index)))
        floor = energy.min(axis=0)
        if exploration == 0:
            return floor, 1.0 * (np.arange(len(energy))[:, None] == energy.argmin(axis=0)), terms
        heights = np.exp((floor - energy) / exploration)
        mass = heights.sum(axis=0)
        return floor - exploration * np.log(mass), heights / mass, terms


class _Discrete(Policy):
    def __init__(self, table: Array, probabilities: Array) -> None:
        super().__init__(len(table), probabilities.shape[1])
        self._table, self._probabilities = table, probabilities

    def moments(self) -> Moments:
        return Moments(*weighted_moments(*self.quadrature()), entr(self._probabilities).sum(axis=0))

    def density(self, control: Array) -> Array:
        result = np.zeros(control.shape[1:])
        for action, probability in zip(self._table.T, self._probabilities, strict=True):
            result += probability * (control == action[:, None, None]).all(axis=0)
        return result

    def draw(self, rng: np.random.Generator, draws: int) -> Array:
        level = rng.random((draws, self.count))
        chosen = np.zeros(level.shape, dtype=int)
        for below in np.cumsum(self._probabilities[:-1], axis=0):
            chosen += level >= below
        return self._table[:, chosen]

    def quadrature(self) -> tuple[Array, Array]:
        return np.broadcast_to(self._table[:, :, None], (*self._table.shape, self.count)), self._probabilities
