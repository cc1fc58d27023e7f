"""The law of the control at each of n points, as users and solvers see it."""

import copy
from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from femhjb.support.arrays import Array
from femhjb.support.errors import InputError
from femhjb.support.errstate import default_errstate

__all__ = ["Moments", "PointMass", "Policy", "weighted_moments"]


class Moments(NamedTuple):
    """Mean ``(controls, n)``, covariance ``(controls, controls, n)`` and entropy ``(n,)`` of a law."""

    mean: Array
    covariance: Array
    entropy: Array


def weighted_moments(nodes: Array, weights: Array) -> tuple[Array, Array]:
    """The mean and covariance of ``nodes`` (controls, q, n) with probabilities ``weights`` (q, n)."""
    mean = np.einsum("iqn,qn->in", nodes, weights)
    deviation = nodes - mean[:, None]
    return mean, np.einsum("iqn,jqn,qn->ijn", deviation, deviation, weights)


class Policy(ABC):
    """The law of the control at each of n points.

    A control is a number, or a pair along the last axis. For one bare point the axis of length n is
    left out of every result. With no exploration the law is a point mass, whose entropy counts as 0.

    A subclass supplies ``moments``, ``density``, ``draw`` and ``quadrature``, all components-first.
    """

    _bare = False

    def __init__(self, controls: int, count: int) -> None:
        self.controls, self.count = controls, count

    @abstractmethod
    def moments(self) -> Moments:
        """The mean, covariance and entropy together, components-first."""

    @abstractmethod
    def density(self, control: Array) -> Array:
        """The density ``(m, n)`` at ``control`` of shape ``(controls, m, n)``."""

    @abstractmethod
    def draw(self, rng: np.random.Generator, draws: int) -> Array:
        """Independent controls of shape ``(controls, draws, n)``."""

    @abstractmethod
    def quadrature(self) -> tuple[Array, Array]:
        """Nodes ``(controls, q, n)`` and weights ``(q, n)`` that average a smooth function over the law."""

    @property
    def mean(self) -> Array:
        """The mean control: ``(n,)``, or ``(n, 2)`` for two controls."""
        return self._public(self._moments.mean, components=1)

    @property
    def variance(self) -> Array:
        """The variance ``(n,)``, or for two controls the covariance ``(n, 2, 2)``."""
        return self._public(self._moments.covariance, components=2)

    @property
    def entropy(self) -> Array:
        """The entropy ``(n,)``: against Lebesgue measure, and for ``Actions`` against counting measure."""
        return self._public(self._moments.entropy, components=0)

    @default_errstate()
    def pdf(self, u: Any) -> Array:
        """The density at ``u``; for ``Actions``, the probability. A point mass gives inf at its point.

        ``u`` is broadcast against the points: one control for all, one for each, or a grid of shape
        ``(m, 1)``, which gives ``(m, n)``. At a single point any shape serves.
        """
        try:
            given = np.asarray(u, dtype=float)
            control = given[None] if self.controls == 1 else np.moveaxis(given, -1, 0)
            shape = np.broadcast_shapes(control.shape[1:], () if self._bare else (self.count,))
            components = [np.broadcast_to(part, shape) for part in control]
            control = np.reshape(components, (self.controls, -1, self.count))
            if len(components) != self.controls or np.isnan(given).any():
                raise ValueError
        except (TypeError, ValueError):
            pair = "" if self.controls == 1 else ", with the two controls along a last axis"
            raise InputError(
                f"u={u!r} does not fit a policy at {self.count} points. Give one control, one for each "
                f"point, or a grid of shape (m, 1){pair}."
            ) from None
        return self.density(control).reshape(shape)[()]

    @default_errstate()
    def sample(self, rng: Any = None, size: int | tuple[int, ...] | None = None) -> Array:
        """One control for each point, shaped as ``mean``, with ``size`` as leading axes if given.

        ``rng`` is a ``numpy.random.Generator`` or a seed.
        """
        try:
            generator = np.random.default_rng(rng)
            shape = np.broadcast_shapes(() if size is None else size)
        except (TypeError, ValueError):
            raise InputError(
                f"Cannot sample with rng={rng!r} and size={size!r}. Give a numpy Generator or a seed, "
                "and a whole number of draws."
            ) from None
        draws = self.draw(generator, int(np.prod(shape)))
        return self._public(draws.reshape(self.controls, *shape, self.count), components=1)

    def single(self) -> Self:
        """The view of a policy at one point whose results have no axis for the points."""
        view = copy.copy(self)
        view._bare = True
        return view

    def __repr__(self) -> str:
        mean, variance = (
            np.array2string(np.asarray(values), precision=4, threshold=6, separator=", ").replace("\n", "")
            for values in (self.mean, self.variance)
        )
        return f"Policy(mean={mean}, variance={variance})"

    @cached_property
    @default_errstate()
    def _moments(self) -> Moments:
        return self.moments()

    def _public(self, values: Array, components: int) -> Array:
        """A copy of ``values`` with its leading ``components`` axes last, or dropped for one control."""
        if self._bare:
            values = values[..., 0]
        if self.controls == 1:
            return np.array(values[(0,) * components])[()]
        return np.array(np.moveaxis(values, range(components), range(-components, 0)))[()]


class PointMass(Policy):
    """The law that always takes ``control``, of shape ``(controls, n)``."""

    def __init__(self, control: Array) -> None:
        super().__init__(*control.shape)
        self._control = control

    def moments(self) -> Moments:
        covariance = np.zeros((self.controls, self.controls, self.count))
        return Moments(self._control, covariance, np.zeros(self.count))

    def density(self, control: Array) -> Array:
        return np.where((control == self._control[:, None]).all(axis=0), np.inf, 0.0)

    def draw(self, rng: np.random.Generator, draws: int) -> Array:
        return np.repeat(self._control[:, None], draws, axis=1)

    def quadrature(self) -> tuple[Array, Array]:
        return self._control[:, None], np.ones((1, self.count))
