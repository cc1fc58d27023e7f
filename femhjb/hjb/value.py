"""A finite-element value function, of the minimised cost, and the control that it implies."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from femhjb.fem.space import Hosts, Space
from femhjb.hjb.pointwise import PointwiseSolution, mean_diagonal, solve_pointwise
from femhjb.problems.base import Hamiltonian, Problem, Response
from femhjb.problems.policies import Policy
from femhjb.support.arrays import Array

__all__ = ["Timeline", "ValueFunction"]


@dataclass(frozen=True, eq=False)
class ValueFunction:
    """v at one time: ``offset`` plus the field with nodal ``values``, whose ∂v/∂t is ``rates``.

    The offset keeps a large constant out of the differences that make derivatives. Methods take points
    ``(dim, m)`` or ``(dim, q, m)`` with the ``cells`` (m,) in which they lie.
    """

    problem: Problem
    space: Space
    values: Array
    offset: float = 0.0
    time: float = 0.0
    rates: Array | None = None

    def __call__(self, points: Array, cells: Array) -> Array:
        return self.offset + self.space.interpolate(self.values[self.space.dofs], points, cells)

    def gradient(self, points: Array, cells: Array) -> Array:
        return self.space.interpolate(self._jet[1 : self.space.dim + 1], points, cells)

    def hessian(self, points: Array, cells: Array) -> Array:
        """The Hessian ``(dim, dim, m)``, with the trace that the equation asks for."""
        hessian = self.space.interpolate(self.space.hessian(self.values[self.space.dofs]), points, cells)
        return hessian + np.eye(self.space.dim)[:, :, None] * self.excess(points, cells) / self.space.dim

    def excess(self, points: Array, cells: Array) -> Array:
        """The Laplacian that the equation asks for, less that of the polynomial, point by point."""
        return self._pointwise(points, cells)[2].excess

    def response(self, points: Array, cells: Array) -> Response:
        """The running cost (entropy included), drift and diffusion under the optimal policy."""
        _, gradient, control = self._pointwise(points, cells)
        response = control.response
        return response._replace(
            value=response.value - response.derivative_terms(gradient, control.curvature)
        )

    def temperature_and(self, local: Array, points: Array, cells: Array) -> tuple[Array, Array]:
        """tr(D)/d under the optimal policy, and another field's ``local`` values at the same points."""
        fields = self.space.interpolate(np.concatenate([local[None], self._jet]), points, cells)
        hamiltonian = self.problem.hamiltonian(points.reshape(self.space.dim, -1), self.time)
        diffusion = self._solve(hamiltonian, fields[1:], cells).response.diffusion
        return mean_diagonal(diffusion).reshape(fields[0].shape), fields[0]

    def policy(self, points: Array, cells: Array) -> Policy:
        hamiltonian, gradient, control = self._pointwise(points, cells)
        return hamiltonian.policy(gradient, control.curvature)

    def pointwise_samples(
        self, hamiltonian: Hamiltonian, space: Space | None = None, **options: Any
    ) -> PointwiseSolution:
        """The pointwise solution at the quadrature points of a space on this mesh, as of ``hamiltonian``."""
        space = space or self.space
        basis = space.rule.tables[0] if space is self.space else self.space.element.basis(space.rule.points)
        return self._solve(hamiltonian, basis @ self._jet, np.arange(space.geometry.cells), **options)

    def transfer(self, space: Space, hosts: Hosts | None = None) -> "ValueFunction":
        rates = None if self.rates is None else self.space.transfer(self.rates, space, hosts)
        return replace(self, space=space, values=self.space.transfer(self.values, space, hosts), rates=rates)

    @cached_property
    def _jet(self) -> Array:
        """Local values of s = ρv − ∂v/∂t, of the gradient and of the curvature, one above the other."""
        space, local = self.space, self.values[self.space.dofs]
        target = self.problem.discount * (local + self.offset)
        if self.rates is not None:
            target -= self.rates[space.dofs]
        curvature = space.laplacian(local) if self.problem.isotropic else space.hessian(local)
        return np.concatenate([target[None], space.gradient(local), curvature.reshape(-1, *local.shape)])

    def _pointwise(self, points: Array, cells: Array) -> tuple[Hamiltonian, Array, PointwiseSolution]:
        dim, jet = self.space.dim, self.space.interpolate(self._jet, points, cells)
        hamiltonian = self.problem.hamiltonian(points.reshape(dim, -1), self.time)
        return hamiltonian, jet[1 : dim + 1].reshape(dim, -1), self._solve(hamiltonian, jet, cells)

    def _solve(
        self,
        hamiltonian: Hamiltonian,
        jet: Array,
        cells: Array,
        viscosity: Array | None = None,
        **options: Any,
    ) -> PointwiseSolution:
        dim = self.space.dim
        spacing = np.broadcast_to(self.space.geometry.widths[cells] / (2 * self.space.degree), jet.shape[1:])
        if viscosity is not None and viscosity.any():
            options["viscosity"] = np.broadcast_to(viscosity[cells], spacing.shape).ravel()
        jet = jet.reshape(len(jet), -1)
        curvature = jet[dim + 1] if self.problem.isotropic else jet[dim + 1 :].reshape(dim, dim, -1)
        return solve_pointwise(
            self.problem, hamiltonian, jet[0], jet[1 : dim + 1], curvature, spacing.ravel(), **options
        )


@dataclass(frozen=True, eq=False)
class Timeline:
    """v at ascending times, or at the one time of a problem with no horizon."""

    snapshots: tuple[ValueFunction, ...]

    @property
    def space(self) -> Space:
        return self.snapshots[0].space

    @cached_property
    def times(self) -> Array:
        return np.array([snapshot.time for snapshot in self.snapshots])

    def at(self, time: float) -> ValueFunction:
        """The cubic in time that has the values and the rates of the snapshots on either side."""
        index = int(np.searchsorted(self.times, time).clip(max=len(self.times) - 1))
        before, after = self.snapshots[index - 1], self.snapshots[index]
        if time == after.time or before.rates is None or after.rates is None:
            return after
        if (span := after.time - before.time) < 8 * np.spacing(after.time):  # the instant of a jump
            return after
        share, slope = (time - before.time) / span, (after.values - before.values) / span
        square, cube = 3 * slope - 2 * before.rates - after.rates, before.rates + after.rates - 2 * slope
        values = before.values + span * share * (before.rates + share * (square + share * cube))
        return replace(
            before, values=values, time=time, rates=before.rates + share * (2 * square + 3 * share * cube)
        )
