"""What the solvers ask of a domain."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np
from skfem import Mesh

from femhjb.domain.rays import Rays
from femhjb.mesh.geometry import Geometry
from femhjb.problems.base import Problem
from femhjb.support.arrays import Array
from femhjb.support.errors import InputError
from femhjb.support.validation import COORDINATES, described
from femhjb.survey import Survey

__all__ = ["Boundary", "Domain"]

_EDGE = 1 + 1e-9  # the distance at which the region ends, with room for rounding


class Boundary(NamedTuple):
    """Which condition holds on the facet opposite each vertex, as masks ``(dim + 1, cells)``.

    The rest of the mesh's boundary reflects.
    """

    exits: Array
    """The process stops here, and the exit value is paid."""
    far_field: Array
    """The mesh ends here, but the domain goes on."""


class Domain(ABC):
    """The set on which the process runs, and the *region* within it where answers hold."""

    unbounded = False
    """Whether it goes on beyond every mesh."""
    center: Array | None = None
    radius: float | None = None
    """With ``center``, the ball that is the region. Both are None if that is all of the domain."""
    survey: Survey | None = None
    """The wells of the landscape, if they are known."""

    @abstractmethod
    def first_mesh(self, problem: Problem, tol: float, fitted: bool = True) -> Mesh:
        """A mesh that samples the problem's functions well. One from the user changes only if ``fitted``."""

    @abstractmethod
    def boundary(self, geometry: Geometry) -> Boundary: ...

    @abstractmethod
    def distances(self, points: Array) -> Array:
        """How far out points ``(dim, ...)`` of a mesh lie. It is at most 1 in the region."""

    @abstractmethod
    def length(self, geometry: Geometry) -> float:
        """The radius of the region."""

    @abstractmethod
    def reach(self, geometry: Geometry) -> float:
        """The least of the `distances` on the far field, which is inf if there is none."""

    def grown(
        self, mesh: Mesh, problem: Problem, tol: float, excess: float, reach: float
    ) -> tuple[Mesh, Array]:
        """The mesh with its far field moved out, and the nearest old cell for each of its own.

        ``excess`` is the truncation error over what it may be, and ``reach`` the least `reach` that will do.
        """
        return mesh, np.arange(mesh.nelements)

    @abstractmethod
    def _remedy(self, points: Array) -> str:
        """What to tell a user who asks outside the region."""

    def holding(self, points: Array) -> "Domain":
        """The same domain, with a region that holds these points ``(dim, n)`` too."""
        return self.widened(self.distances(points).max())

    def widened(self, distance: float) -> "Domain":
        """The same domain, with a region that reaches out to one of its present `distances`."""
        return self

    def clipped(self, points: Array, distance: float) -> Array:
        """The nearest points ``(dim, n)`` whose `distances` are at most this one."""
        return points

    def rays(self, problem: Problem, geometry: Geometry | None = None, **options: Any) -> Rays | None:
        """Rays past a mesh, or else past the region, with the ``options`` of `Rays.of`.

        There are none if nothing lies out there, or if a survey has seen all that is low.
        """
        return None

    def outside(self, points: Array) -> Array:
        """Whether the `distances` put each of the points beyond the region."""
        return self.distances(points) > _EDGE

    def locate(self, geometry: Geometry, points: Array) -> Array:
        """The cell of each of the points ``(dim, n)``, or −1 outside the region."""
        return np.where(self.distances(points) <= _EDGE, geometry.locate(points), -1)

    def require_held(self, geometry: Geometry, points: Array) -> Array:
        """`locate`, which raises `InputError` in place of a −1."""
        cells = self.locate(geometry, points)
        if (cells < 0).any():
            place = described(COORDINATES[: len(points)], points[:, cells.argmin()])
            raise InputError(f"The solution does not hold at {place}. {self._remedy(points)}")
        return cells
