"""What a probability density on a mesh has to provide."""

from typing import Protocol, runtime_checkable

from femhjb.mesh.geometry import Geometry
from femhjb.support.arrays import Array

__all__ = ["BoundedLaw", "Law"]


class Law(Protocol):
    """A density p on a mesh, up to a constant factor.

    Points have shape ``(dim, m)`` or ``(dim, q, m)`` and lie in the ``cells``, of shape ``(m,)``.
    """

    @property
    def geometry(self) -> Geometry: ...

    def log(self, points: Array, cells: Array) -> Array:
        """ln p, which is −inf where p vanishes."""

    def velocity(self, points: Array, cells: Array) -> Array:
        """The probability current divided by p, of the shape of ``points``."""


@runtime_checkable
class BoundedLaw(Protocol):
    """A `Law` that knows its size on each cell better than a few samples would tell."""

    def log_range(self) -> tuple[Array, Array]:
        """The mean of ln p in each cell, and an upper bound on it."""
