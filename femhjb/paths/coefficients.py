"""The coefficients of the optimal process at any point, as rows: the cost, the drift, the diffusion."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from femhjb.domain.base import Domain
from femhjb.hjb.trend import Trend
from femhjb.hjb.value import ValueFunction
from femhjb.problems.base import Response
from femhjb.support.arrays import Array

__all__ = ["Coefficients", "split"]

_BLOCK = 2**15


def split(rows: Array, dim: int) -> tuple[Array, Array, Array]:
    """The cost ``(...)``, the drift ``(dim, ...)`` and the diffusion ``(1, ...)`` or ``(dim², ...)``."""
    return rows[0], rows[1 : dim + 1], rows[dim + 1 :]


@dataclass(frozen=True, eq=False)
class Coefficients:
    """The policy of ``value``, which holds in the region of the ``domain``.

    On the whole space the mesh reaches further than the ball, but its rim distorts v. So from part of the
    way out, v is carried on by its Taylor polynomial of degree two. The control that this gives is
    admissible, it pays its true cost, and it is still the best one if v is quadratic.
    """

    value: ValueFunction
    domain: Domain

    @cached_property
    def reach(self) -> float:
        return self.domain.reach(self.value.space.geometry)

    def __call__(self, points: Array) -> Array:
        """The rows at points ``(dim, n)``. They are NaN outside a given mesh and where no policy exists."""
        dim = len(points)
        rows = np.full((1 + dim + (1 if self.value.problem.isotropic else dim**2), points.shape[1]), np.nan)
        for start in range(0, points.shape[1], _BLOCK):
            self._fill(rows[:, start : start + _BLOCK], points[:, start : start + _BLOCK])
        rows[:, ~np.isfinite(rows).all(axis=0)] = np.nan
        return rows

    def _fill(self, rows: Array, points: Array) -> None:
        trusted = min(2, (1 + self.reach) / 2)
        anchors, beyond = self.domain.clipped(points, trusted), self.domain.distances(points) > trusted
        cells = self.value.space.geometry.locate(anchors)
        if (within := (cells >= 0) & ~beyond).any():
            rows[:, within] = _rows(self.value.response(points[:, within], cells[within]))
        if beyond.any():
            trend = Trend(self.value, points[:, beyond], anchors[:, beyond], cells[beyond], pointwise=True)
            rows[:, beyond] = _rows(response := trend.respond())
            rows[0, beyond] -= response.derivative_terms(trend.gradient, trend.curvature)


def _rows(response: Response) -> Array:
    return np.concatenate([part.reshape(-1, response.value.size) for part in response])
