"""The coefficients of the optimal process at any point, as rows: the cost, the drift, the diffusion."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from femhjb.hjb.value import ValueFunction
from femhjb.problems.base import Hamiltonian, Response
from femhjb.support.arrays import Array

__all__ = ["Coefficients", "continued", "lengths", "split"]

_BLOCK = 2**15


def split(rows: Array, dim: int) -> tuple[Array, Array, Array]:
    """The cost ``(...)``, the drift ``(dim, ...)`` and the diffusion ``(1, ...)`` or ``(dim², ...)``."""
    return rows[0], rows[1 : dim + 1], rows[dim + 1 :]


def lengths(vectors: Array) -> Array:
    """The Euclidean norms over the first axis."""
    return np.sqrt(np.einsum("i...,i...->...", vectors, vectors))


def continued(
    value: ValueFunction, points: Array, anchors: Array, cells: Array
) -> tuple[Hamiltonian, Array, Array]:
    """At the points: H, and the gradient and curvature of v's quadratic Taylor polynomial at ``anchors``."""
    hessian = value.hessian(anchors, cells)
    gradient = value.gradient(anchors, cells) + np.einsum("ijn,jn->in", hessian, points - anchors)
    curvature = np.trace(hessian) if value.problem.isotropic else hessian
    return value.problem.hamiltonian(points, value.time), gradient, curvature


@dataclass(frozen=True, eq=False)
class Coefficients:
    """The policy of ``value``, which holds within ``radius`` of ``center``, or with None on the whole mesh.

    On the whole space the mesh reaches further than the ball, but its rim distorts v. So from part of the
    way out, v is carried on by its Taylor polynomial of degree two. The control that this gives is
    admissible, it pays its true cost, and it is still the best one if v is quadratic.
    """

    value: ValueFunction
    center: Array | None
    radius: float | None

    @cached_property
    def reach(self) -> float:
        """On the whole space, the radius of the largest ball in the mesh."""
        assert self.center is not None
        return self.value.space.geometry.inradius(self.center)

    def distances(self, points: Array) -> Array:
        """On the whole space, how far the points ``(dim, n)`` are from the centre."""
        assert self.center is not None
        return lengths(points - self.center[:, None])

    def __call__(self, points: Array) -> Array:
        """The rows at points ``(dim, n)``. They are NaN outside a given mesh and where no policy exists."""
        dim = len(points)
        rows = np.full((1 + dim + (1 if self.value.problem.isotropic else dim**2), points.shape[1]), np.nan)
        for start in range(0, points.shape[1], _BLOCK):
            self._fill(rows[:, start : start + _BLOCK], points[:, start : start + _BLOCK])
        rows[:, ~np.isfinite(rows).all(axis=0)] = np.nan
        return rows

    def _fill(self, rows: Array, points: Array) -> None:
        anchors, beyond = points, np.zeros(points.shape[1], bool)
        if self.center is not None and self.radius is not None:
            trusted = min(2 * self.radius, (self.radius + self.reach) / 2)
            shrink = trusted / np.maximum(self.distances(points), trusted)
            anchors, beyond = points + (1 - shrink) * (self.center[:, None] - points), shrink < 1
        cells = self.value.space.geometry.locate(anchors)
        if (within := (cells >= 0) & ~beyond).any():
            rows[:, within] = _rows(self.value.response(points[:, within], cells[within]))
        if beyond.any():
            far = points[:, beyond], anchors[:, beyond], cells[beyond]
            hamiltonian, gradient, curvature = continued(self.value, *far)
            response = hamiltonian.respond(gradient, curvature)
            rows[:, beyond] = _rows(response)
            rows[0, beyond] -= response.derivative_terms(gradient, curvature)


def _rows(response: Response) -> Array:
    return np.concatenate([part.reshape(-1, response.value.size) for part in response])
