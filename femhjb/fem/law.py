"""What a probability density on a mesh has to provide."""

from typing import Protocol

from femhjb.mesh.geometry import Geometry
from femhjb.support.arrays import Array

__all__ = ["Law"]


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
