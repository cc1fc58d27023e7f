"""The integral over a box of two controls, built from integrals over one."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from femhjb.problems.controls.gaussian import gaussian_policy, soft_parabola
from femhjb.problems.controls.one_control import NumericalIntegral, QuadraticIntegral, line_integral
from femhjb.problems.controls.peaks import scan_grid
from femhjb.problems.controls.sets import Interval
from femhjb.problems.controls.terms import (
    ControlIntegral,
    EnergyAndTerms,
    Terms,
    at_points,
    bilinear_coupling,
    weighted_sum,
)
from femhjb.problems.policies import Moments, Policy, weighted_moments
from femhjb.support.arrays import Array, Selection

__all__ = ["box_integral"]

_LINE = Interval(-math.inf, math.inf)


def box_integral(terms: Terms, box: Sequence[Interval]) -> ControlIntegral:
    """The fastest way to integrate over two controls that suits these terms."""
    origin = [0.0 if side.low < 0 < side.high else side.spread(1)[0] for side in box]
    coupling = bilinear_coupling(terms, box, origin)
    if coupling is not None:
        everywhere = np.arange(terms.points)
        along_first, along_second = (
            terms.given(axis, everywhere, np.array([origin[axis]])) for axis in (1, 0)
        )
        common = [values[0] for values in along_first.at(everywhere, np.array([origin[:1]]))]
        first, second = line_integral(along_first, box[0]), line_integral(along_second, box[1])
        if not any(k.any() for k in coupling):
            return _Separate(first, second, common)
        on_plane = all(side == _LINE for side in box)
        if on_plane and isinstance(first, QuadraticIntegral) and isinstance(second, QuadraticIntegral):
            return _Plane(first, second, common, coupling)
    return _Nested(terms, box)


@dataclass(frozen=True)
class _Separate(ControlIntegral):
    """A product of two laws, for terms c(u₁, u₂) = c(u₁, o₂) + c(o₁, u₂) − ``common``."""

    first: ControlIntegral
    second: ControlIntegral
    common: list[Array]

    def average(self, weights: Sequence[Array], where: Selection, exploration: float) -> EnergyAndTerms:
        (value1, means1), (value2, means2) = (
            line.average(weights, where, exploration) for line in (self.first, self.second)
        )
        common = [at_points(c, where) for c in self.common]
        means = [m1 + (m2 - c) for m1, m2, c in zip(means1, means2, common, strict=True)]
        return value1 + (value2 - weighted_sum(weights, common)), means

    def policy(self, weights: Sequence[Array], exploration: float) -> Policy:
        first, second = (line.policy(weights, exploration) for line in (self.first, self.second))
        return _Sheared(first, second, np.zeros(first.count))


@dataclass(frozen=True)
class _Plane(ControlIntegral):
    """A quadratic on the whole plane with a cross term k·u₁u₂. Then u₁ and u₂ + k·u₁/2a₂ are independent."""

    first: QuadraticIntegral
    second: QuadraticIntegral
    common: list[Array]
    coupling: list[Array]

    def average(self, weights: Sequence[Array], where: Selection, exploration: float) -> EnergyAndTerms:
        marginal, conditional, shear = self._complete_square(weights, where)
        value1, mean1, variance1 = soft_parabola(*marginal, _LINE, exploration)
        value2, mean2, variance2 = soft_parabola(*conditional, _LINE, exploration)
        mean2, variance2 = mean2 + shear * mean1, variance2 + shear**2 * variance1
        product = mean1 * mean2 + shear * variance1
        means1, means2 = self.first.means(mean1, variance1, where), self.second.means(mean2, variance2, where)
        means = [
            m1 + (m2 - at_points(c, where)) + at_points(k, where) * product
            for m1, m2, c, k in zip(means1, means2, self.common, self.coupling, strict=True)
        ]
        return value1 + value2 + self.first.coefficient(0, weights, where), means

    def policy(self, weights: Sequence[Array], exploration: float) -> Policy:
        marginal, conditional, shear = self._complete_square(weights, slice(None))
        first, second = (gaussian_policy(a, b, _LINE, exploration) for a, b in (marginal, conditional))
        return _Sheared(first, second, shear)

    def _complete_square(
        self, weights: Sequence[Array], where: Selection
    ) -> tuple[tuple[Array, Array], tuple[Array, Array], Array]:
        """(a, b) for u₁ and for u₂ − shear·u₁, and the shear."""
        a1, b1, a2, b2 = (
            line.coefficient(power, weights, where) for line in (self.first, self.second) for power in (2, 1)
        )
        k = weighted_sum(weights, [at_points(k, where) for k in self.coupling])
        shear = np.where(k == 0, 0.0, -0.5 * k / a2)
        a1 = np.where(np.isfinite(shear), a1 + 0.5 * k * shear, -1.0)  # a saddle if a₂ = 0 and k ≠ 0
        return (a1, b1 + b2 * shear), (a2, b2), shear


class _Nested(NumericalIntegral):
    """Any terms: the energy of the outer control is the soft minimum over the inner one.

    A control in which the terms are quadratic goes inside, where it costs a closed form.
    """

    def __init__(self, terms: Terms, box: Sequence[Interval]) -> None:
        index = np.resize(np.arange(terms.points), max(terms.points, 256))
        slices = [terms.given(axis, index, box[axis].spread(len(index))) for axis in (0, 1)]
        lines = [line_integral(slices[axis], box[1 - axis]) for axis in (0, 1)]
        self._axis = axis = int(isinstance(lines[1], QuadraticIntegral))
        self._inner = lines[axis]
        super().__init__(terms, scan_grid(slices[1 - axis], box[axis]))

    def policy(self, weights: Sequence[Array], exploration: float) -> Policy:
        @np.errstate(all="ignore")
        def conditional(index: Array, u: Array) -> Policy:
            inner, repeated = self._given([weight[index] for weight in weights], index, u)
            return inner.policy(repeated, exploration)

        return _Chained(super().policy(weights, exploration), conditional, self._axis)

    def _given(self, weights: Sequence[Array], index: Array, u: Array) -> tuple[ControlIntegral, list[Array]]:
        """The inner integral and its weights, with each of the q·m outer controls ``u`` as a point."""
        held = np.broadcast_to(u, (len(u), len(index))).ravel()
        inner = self._inner.with_terms(self.terms.given(self._axis, np.tile(index, len(u)), held))
        return inner, [np.tile(weight, len(u)) for weight in weights]

    def evaluate(
        self, weights: Sequence[Array], index: Array, u: Array, exploration: float
    ) -> EnergyAndTerms:
        inner, repeated = self._given(weights, index, u)
        value, means = inner.average(repeated, slice(None), exploration)
        shape = (len(u), len(index))
        return value.reshape(shape), [np.broadcast_to(mean, value.shape).reshape(shape) for mean in means]


class _Sheared(Policy):
    """The law of (u₁, u₂) when u₁ and u₂ − shear·u₁ are independent, with laws ``first`` and ``second``."""

    def __init__(self, first: Policy, second: Policy, shear: Array) -> None:
        super().__init__(2, first.count)
        self._first, self._second, self._shear = first, second, shear

    def moments(self) -> Moments:
        first, second, k = self._first.moments(), self._second.moments(), self._shear
        v1, v2 = first.covariance[0, 0], second.covariance[0, 0]
        covariance = np.array([[v1, k * v1], [k * v1, v2 + k * k * v1]])
        return Moments(self._pair(first.mean[0], second.mean[0]), covariance, first.entropy + second.entropy)

    def density(self, control: Array) -> Array:
        first, second = control[:1], control[1:]
        return self._first.density(first) * self._second.density(second - self._shear * first)

    def draw(self, rng: np.random.Generator, draws: int) -> Array:
        return self._pair(self._first.draw(rng, draws)[0], self._second.draw(rng, draws)[0])

    def quadrature(self) -> tuple[Array, Array]:
        (nodes1, weights1), (nodes2, weights2) = self._first.quadrature(), self._second.quadrature()
        nodes = self._pair(nodes1[0][:, None], nodes2[0])
        return nodes.reshape(2, -1, self.count), (weights1[:, None] * weights2).reshape(-1, self.count)

    def _pair(self, first: Array, second: Array) -> Array:
        return np.array(np.broadcast_arrays(first, second + self._shear * first))


class _Chained(Policy):
    """The law ``marginal`` of control number ``axis``, and given that, the law of the other control.

    ``conditional(index, u)`` is the latter at the q·m pairs of a point in ``index`` and a control in ``u``.
    """

    def __init__(self, marginal: Policy, conditional: Callable[[Array, Array], Policy], axis: int) -> None:
        super().__init__(2, marginal.count)
        self._marginal, self._conditional = marginal, conditional
        self._order, self._points = [axis, 1 - axis], np.arange(marginal.count)

    def moments(self) -> Moments:
        (outer,), weights = self._marginal.quadrature()
        chunks = np.array_split(self._points, min(outer.size // 2**16 + 1, self.count))
        parts = [self._conditional(index, outer[:, index]).moments() for index in chunks]
        inner, variance, entropy = (
            np.hstack([part.reshape(len(outer), -1) for part in field]) for field in zip(*parts, strict=True)
        )
        mean, covariance = weighted_moments(np.array([outer, inner]), weights)
        covariance[1, 1] += (weights * variance).sum(axis=0)
        entropy = self._marginal.moments().entropy + (weights * entropy).sum(axis=0)
        return Moments(mean[self._order], covariance[self._order][:, self._order], entropy)

    def density(self, control: Array) -> Array:
        outer, inner = control[self._order]
        marginal = self._marginal.density(outer[None])
        held = np.where(marginal > 0, outer, self._marginal.moments().mean)
        conditional = self._conditional(self._points, held).density(inner.reshape(1, 1, -1))
        return marginal * conditional.reshape(marginal.shape)

    def draw(self, rng: np.random.Generator, draws: int) -> Array:
        (outer,) = self._marginal.draw(rng, draws)
        inner = self._conditional(self._points, outer).draw(rng, 1)
        return np.array([outer, inner.reshape(outer.shape)])[self._order]

    def quadrature(self) -> tuple[Array, Array]:
        (outer,), weights = self._marginal.quadrature()
        inner, shares = self._conditional(self._points, outer).quadrature()
        nodes = np.array(np.broadcast_arrays(outer, inner.reshape(-1, *outer.shape)))[self._order]
        weights = shares.reshape(-1, *outer.shape) * weights
        return nodes.reshape(2, -1, self.count), weights.reshape(-1, self.count)
