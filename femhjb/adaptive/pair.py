"""The value function on one mesh at two degrees. Their difference measures the error of the lower one."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from skfem import Mesh

from femhjb.adaptive.discrete import DiscreteSolution, solve_on_horizon, solve_stationary
from femhjb.adaptive.norm import ErrorNorm
from femhjb.diffusion.stationary import Potential, lift
from femhjb.domain.base import Domain
from femhjb.fem.space import Space
from femhjb.hjb.pointwise import PointwiseSolution
from femhjb.hjb.value import ValueFunction
from femhjb.mesh.geometry import Geometry
from femhjb.problems.base import Problem
from femhjb.support.arrays import Array

__all__ = ["DegreePair", "NodalField", "WarmStart", "degrees"]


class NodalField(NamedTuple):
    space: Space
    values: Array


def degrees(degree: int) -> tuple[int, int]:
    """Below 3 the other degree is higher, as linear elements have no curvature to check by."""
    return (degree - 1, degree) if degree > 2 else (degree, degree + 1)


@dataclass(frozen=True, eq=False)
class WarmStart:
    """A mesh, and what earlier meshes tell about the solution on it."""

    value: ValueFunction
    """At the lower degree."""
    viscosity: Array | None = None
    """That for which ``value`` was made, or None if nothing is known."""
    potential: NodalField | None = None
    """That of the stationary density."""
    error: float = 0.0
    """About the error that this mesh will have."""
    time_share: float = 1 / 3
    """The error allowed in a time step of the lower degree, in tolerances. It shrinks from mesh to mesh."""

    @classmethod
    def cold(cls, problem: Problem, mesh: Mesh, degree: int) -> "WarmStart":
        space = Space(Geometry(mesh), degree)
        return cls(ValueFunction(problem, space, np.zeros(space.size)))

    @classmethod
    def transferred(
        cls, solved: DiscreteSolution, potential: NodalField | None, mesh: Mesh, parents: Array, degree: int
    ) -> "WarmStart":
        """From a solution on another mesh, whose cells ``parents`` are nearest those of this one."""
        space = Space(Geometry(mesh), degree)
        hosts = solved.space.hosts(space, parents)
        value = solved.value.transfer(space, hosts)
        if value.problem.horizon is None:
            shift = float(np.median(solved.value.values[solved.norm.inside]))
            value = replace(value, values=value.values - shift, offset=value.offset + shift)
        viscosity = np.zeros(len(parents)) if solved.viscosity is None else 2 * solved.viscosity[parents]
        # A cell that was refined is tried without its viscosity.
        viscosity *= space.geometry.volumes > 0.7 * solved.space.geometry.volumes[parents]
        if value.problem.landscape is None and np.ptp(mesh.p) > 1.01 * np.ptp(solved.space.mesh.p):
            potential = None  # it would hide the wells in the new cells
        return cls(value, viscosity, potential and NodalField(space, lift(*potential, space, hosts)))


@dataclass(frozen=True, eq=False)
class DegreePair:
    """``degree`` is the one that was asked for. ``potential`` and ``time_share`` are as in `WarmStart`."""

    low: DiscreteSolution
    high: DiscreteSolution
    degree: int
    potential: NodalField | None = None
    time_share: float = 1 / 3
    density: Potential | None = None
    """The potential at the lower degree, to ``tol``, if it was solved for in order to check the region."""

    @classmethod
    def solve(cls, start: WarmStart, domain: Domain, degree: int, tol: float) -> "DegreePair":
        """Solve at both degrees, to well within ``tol``."""
        problem, spaces = start.value.problem, (start.value.space,)
        low_norm, high_norm = (
            ErrorNorm(problem, domain, space, tol)
            for space in (*spaces, Space(spaces[0].geometry, degrees(degree)[1]))
        )
        strict = problem.dim == 1  # its estimates have wide margins, and would see the iteration
        if problem.horizon is None:
            low = solve_stationary(
                start.value, start.viscosity, low_norm, (1e-4 if strict else 0.05) * max(tol, start.error)
            )
            guess = low.value.transfer(high_norm.space)
            assert low.viscosity is not None
            # With half the viscosity, the difference of the degrees shows its effect too.
            high = solve_stationary(
                guess,
                low.viscosity / 2,
                high_norm,
                (1e-4 if strict else 0.01) * tol,
                3e-3 if strict else 0.02,
            ).without_matrices()
        else:
            # The degrees take different care, so that their difference shows the error in time too.
            allowed = tol * start.time_share / (10 if strict else 1)
            low = solve_on_horizon(low_norm, allowed / 2, walls=True)
            high = solve_on_horizon(high_norm, allowed / 10, walls=False)
        return cls(low, high, degree, start.potential, start.time_share)

    @property
    def problem(self) -> Problem:
        return self.low.norm.problem

    @property
    def domain(self) -> Domain:
        return self.low.norm.domain

    @property
    def tol(self) -> float:
        return self.low.norm.tol

    @property
    def geometry(self) -> Geometry:
        return self.low.space.geometry

    @property
    def far_cells(self) -> Array:
        return self.low.scheme.far_cells

    @property
    def answer(self) -> DiscreteSolution:
        """The solution at the degree that was asked for."""
        return self.high if self.degree == self.high.space.degree else self.low

    @cached_property
    def low_control(self) -> PointwiseSolution:
        """The control of the lower degree at time 0, at the quadrature points of the higher."""
        return self.low.value.pointwise_samples(
            self.high.scheme.hamiltonian(), self.high.space, accuracy=max(self.tol, 1e-9)
        )

    def differences(self, time: float = 0.0) -> Array:
        """v_k − v_{k−1} at the nodes of the higher degree."""
        coarse = self.low.timeline.at(time)
        return self.high.timeline.at(time).values - coarse.space.transfer(coarse.values, self.high.space)

    def warm_start(self, mesh: Mesh, parents: Array, potential: NodalField | None = None) -> WarmStart:
        norm, degree = self.high.norm, self.low.space.degree
        error = float(abs(self.differences() / norm.scales(self.high.value))[norm.inside].max())
        if error > 1 and not self.low.is_viscous:  # this solution is further from the true one than 0 is
            return WarmStart.cold(self.problem, mesh, degree)
        start = WarmStart.transferred(self.high, potential, mesh, parents, degree)
        return replace(start, error=error / 10, time_share=self.time_share / 2)

    def without_matrices(self) -> "DegreePair":
        return replace(self, low=self.low.without_matrices())

    def within(self, domain: Domain) -> "DegreePair":
        """The same pair, with answers wanted in another region."""
        return replace(self, low=self.low.within(domain), high=self.high.within(domain))
