"""Laws p = q/β of the optimal process, where a value function gives β and finite elements give q."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from femhjb.arrays import Array
from femhjb.fem.geometry import Geometry
from femhjb.hjb.relaxation import mean_diagonal
from femhjb.hjb.value import ValueFunction

__all__ = ["ProcessLaw", "TransientLaw"]


@dataclass(frozen=True, eq=False)
class ProcessLaw(ABC):
    """A `Law` whose q is given, in a way that subclasses define, by nodal ``values``."""

    value: ValueFunction
    values: Array
    bending: Array | None
    """Local values of div A, if the diffusion is not isotropic."""

    @property
    def geometry(self) -> Geometry:
        return self.value.space.geometry

    def log(self, points: Array, cells: Array) -> Array:
        temperature = mean_diagonal(self.value.response(points, cells).diffusion)
        return self._log_q(points, cells) - np.log(temperature).reshape(points.shape[1:])

    def velocity(self, points: Array, cells: Array) -> Array:
        """drift − D∇ln q − β div A"""
        _, drift, diffusion = self.value.response(points, cells)
        slope = self._log_slope(points, cells).reshape(drift.shape)
        if self.bending is None:
            return (drift - diffusion * slope).reshape(points.shape)
        bending = self.value.space.interpolate(self.bending, points, cells).reshape(drift.shape)
        return (drift - (diffusion * slope).sum(axis=1) - mean_diagonal(diffusion) * bending).reshape(
            points.shape
        )

    def _gradient(self, points: Array, cells: Array) -> Array:
        """That of the field with the nodal ``values``."""
        space = self.value.space
        return space.interpolate(space.gradient(self.values[space.dofs]), points, cells)

    @abstractmethod
    def _log_q(self, points: Array, cells: Array) -> Array: ...

    @abstractmethod
    def _log_slope(self, points: Array, cells: Array) -> Array:
        """∇ln q"""


class TransientLaw(ProcessLaw):
    """The ``values`` are those of q, which is cut off just above 0."""

    def _log_q(self, points: Array, cells: Array) -> Array:
        space = self.value.space
        return np.log(
            space.interpolate(self.values[space.dofs], points, cells).clip(1e-30 * self.values.max())
        )

    def _log_slope(self, points: Array, cells: Array) -> Array:
        return self._gradient(points, cells) / np.exp(self._log_q(points, cells))
