"""A polytope, given as a mesh. Answers hold on all of it."""

import math
from dataclasses import dataclass

import numpy as np
from skfem import Mesh

from femhjb.domain.base import Boundary, Domain
from femhjb.domain.fitting import fit_to_data
from femhjb.mesh.geometry import Geometry
from femhjb.problems.base import Problem
from femhjb.support.arrays import Array
from femhjb.survey import Survey

__all__ = ["Bounded"]


@dataclass(frozen=True, eq=False)
class Bounded(Domain):
    """The boundary reflects or, if the process ``stops`` there, pays the exit value."""

    mesh: Mesh
    stops: bool = False
    survey: Survey | None = None

    def first_mesh(self, problem: Problem, tol: float, fitted: bool = True) -> Mesh:
        return fit_to_data(self.mesh, problem, tol) if fitted else self.mesh

    def boundary(self, geometry: Geometry) -> Boundary:
        return Boundary(geometry.on_boundary & self.stops, np.zeros_like(geometry.on_boundary))

    def distances(self, points: Array) -> Array:
        return np.zeros(points.shape[1:])

    def length(self, geometry: Geometry) -> float:
        return float(np.ptp(geometry.mesh.p, axis=1).max() / 2)

    def reach(self, geometry: Geometry) -> float:
        return math.inf

    def _remedy(self, points: Array) -> str:
        return "It lies outside the mesh."
