"""A value function carried past its mesh: ṽ(a + h) = v(a) + ∇v(a)·h + hᵀAh/2 about an anchor a."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from femhjb.hjb.value import ValueFunction
from femhjb.problems.base import Hamiltonian, Response
from femhjb.support.arrays import Array

__all__ = ["Trend"]


@dataclass(frozen=True, eq=False)
class Trend:
    """ṽ at ``points`` (dim, n), from ``anchors`` in the ``cells`` of the mesh.

    A is the Hessian of the best quadratic on the cell or, if ``pointwise``, the one that the policy uses.
    """

    source: ValueFunction
    points: Array
    anchors: Array
    cells: Array
    pointwise: bool = False

    @classmethod
    def of(cls, source: ValueFunction, points: Array, anchors: Array) -> "Trend":
        return cls(source, points, anchors, source.space.geometry.locate(anchors))

    @cached_property
    def value(self) -> Array:
        slope = (self._slope + self.gradient) / 2
        return self.source(self.anchors, self.cells) + (slope * (self.points - self.anchors)).sum(axis=0)

    @property
    def rate(self) -> Array | float:
        """∂ṽ/∂t."""
        if (rates := self.source.rates) is None:
            return 0.0
        return replace(self, source=replace(self.source, values=rates, offset=0.0)).value

    @cached_property
    def gradient(self) -> Array:
        return self._slope + np.einsum("ijn,jn->in", self._hessian, self.points - self.anchors)

    @cached_property
    def curvature(self) -> Array:
        return np.trace(self._hessian) if self.source.problem.isotropic else self._hessian

    @cached_property
    def hamiltonian(self) -> Hamiltonian:
        return self.source.problem.hamiltonian(self.points, self.source.time)

    def respond(self) -> Response:
        return self.hamiltonian.respond(self.gradient, self.curvature)

    @cached_property
    def _slope(self) -> Array:
        return self.source.gradient(self.anchors, self.cells)

    @cached_property
    def _hessian(self) -> Array:
        if self.pointwise:
            return self.source.hessian(self.anchors, self.cells)
        space = self.source.space
        quadratic = space.element.projection(min(2, space.degree)) @ self.source.values[space.dofs]
        return space.hessian(quadratic)[:, :, 0, self.cells]
