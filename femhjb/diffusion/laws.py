"""Laws p = q/β of the optimal process, where a value function gives β and finite elements give q."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from femhjb.diffusion.stationary import least_values
from femhjb.hjb.pointwise import mean_diagonal
from femhjb.hjb.value import ValueFunction
from femhjb.mesh.geometry import Geometry
from femhjb.support.arrays import Array

__all__ = ["ProcessLaw", "StationaryLaw", "TransientLaw"]


@dataclass(frozen=True, eq=False)
class ProcessLaw(ABC):
    """A `Law` whose q is given, in a way that subclasses define, by nodal ``values``."""

    value: ValueFunction
    values: Array
    div_a: Array | None
    """Local values of div A, if the diffusion is not isotropic."""

    @property
    def geometry(self) -> Geometry:
        return self.value.space.geometry

    def log(self, points: Array, cells: Array) -> Array:
        temperature, field = self.value.temperature_and(self._local, points, cells)
        return self._log_q(field, cells) - np.log(temperature)

    def velocity(self, points: Array, cells: Array) -> Array:
        """drift − D∇ln q − β div A"""
        _, drift, diffusion = self.value.response(points, cells)
        slope = self._log_slope(points, cells).reshape(drift.shape)
        if self.div_a is None:
            return (drift - diffusion * slope).reshape(points.shape)
        div_a = self.value.space.interpolate(self.div_a, points, cells).reshape(drift.shape)
        return (drift - (diffusion * slope).sum(axis=1) - mean_diagonal(diffusion) * div_a).reshape(
            points.shape
        )

    @cached_property
    def _local(self) -> Array:
        return self.values[self.value.space.dofs]

    def _gradient(self, points: Array, cells: Array) -> Array:
        """That of the field with the nodal ``values``."""
        space = self.value.space
        return space.interpolate(space.gradient(self._local), points, cells)

    @abstractmethod
    def _log_q(self, field: Array, cells: Array) -> Array:
        """ln q where the field with the nodal ``values`` is ``field``."""

    @abstractmethod
    def _log_slope(self, points: Array, cells: Array) -> Array:
        """∇ln q"""


class StationaryLaw(ProcessLaw):
    """The ``values`` are those of the potential u = −ln q."""

    def log_range(self) -> tuple[Array, Array]:
        """The mean of ln p in each cell and a generous bound on it, however the polynomial for u swings."""
        space = self.value.space
        corners = space.geometry.to_physical(
            space.element.nodes[:, : space.dim + 1] * 0.9 + 0.1 / (space.dim + 1)
        )
        temperatures, _ = self.value.temperature_and(self._local, corners, np.arange(space.geometry.cells))
        logs = np.log(temperatures)
        return -self._local.mean(axis=0) - logs.max(axis=0), 2 - self._floors - logs.min(axis=0)

    @cached_property
    def _floors(self) -> Array:
        return least_values(self.value.space, self.values)

    def _log_q(self, field: Array, cells: Array) -> Array:
        return -np.maximum(field, self._floors[cells])

    def _log_slope(self, points: Array, cells: Array) -> Array:
        return -self._gradient(points, cells)


class TransientLaw(ProcessLaw):
    """The ``values`` are those of q, which is cut off just above 0."""

    def _log_q(self, field: Array, cells: Array) -> Array:
        return np.log(field.clip(1e-30 * self.values.max()))

    def _log_slope(self, points: Array, cells: Array) -> Array:
        field = self.value.space.interpolate(self._local, points, cells)
        return self._gradient(points, cells) / np.exp(self._log_q(field, cells))
