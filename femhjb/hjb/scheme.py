"""The weak form of the HJB equation on one space, with its Jacobian.

With t from `pointwise`, and A the optimal diffusion scaled to the trace of I, v satisfies

    Σ_cells  ∮ (A∇v·n) w  +  ∫ t (w − τ b·∇w)  =  0        for every test function w.

For A = I the first term is ∫ ∇v·∇w + Δv w, so this is Galerkin's method for Δv = z, where z = Δv + t
is the Laplacian that the equation asks for. Left as it is, the boundary reflects. On the far
field, the flux of v's trend in each cell is let through, so that a solution which
grows is not bent. That trend is its best quadratic.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from femhjb.domain.base import Boundary
from femhjb.fem.assembly import (
    Operator,
    Tabulated,
    apply,
    cell_loads,
    cell_matrices,
    flux_matrices,
    isotropic_flux,
)
from femhjb.fem.linear import System
from femhjb.fem.newton import newton
from femhjb.fem.space import Space
from femhjb.functions.function import require_finite
from femhjb.hjb.pointwise import PointwiseSolution, mean_diagonal
from femhjb.hjb.value import ValueFunction
from femhjb.problems.base import Hamiltonian, Problem
from femhjb.support.arrays import Array

__all__ = ["PLAIN", "Linearisation", "Norm", "Root", "Scheme", "shape_of_diffusion"]

PLAIN = 1e100  # an accuracy for `solve_pointwise` at which the control is read at the cell's own Hessian
_RESTABILISED = (0, 3, 8)  # the residuals of a solve for which κ and τ are worked out afresh

Norm = Callable[[Array, Array], float]
"""The size of a step, given the nodal values from which it is taken."""


class Linearisation(System):
    """A Jacobian, with the ``test`` operator for a change of the cost."""

    def __init__(self, test: Operator, space: Space, matrices: Array, fixed: Array, rough: bool) -> None:
        super().__init__(space, matrices, fixed, rough=rough)
        self.test = test

    def source_load(self, samples: Array) -> Array:
        """The load of adding these samples to the running cost."""
        value, gradient, _ = self.test
        return self.space.add_up(cell_loads(self.space, Operator(value * samples, gradient * samples)))


class Residual(NamedTuple):
    vector: Array
    control: PointwiseSolution
    linearise: Callable[..., Linearisation]


class Root(NamedTuple):
    """A solution of the scheme, with the control and the Jacobian of Newton's last step."""

    value: ValueFunction
    viscosity: Array | None
    control: PointwiseSolution
    jacobian: Linearisation


class Scheme:
    """The equation on one space. The far field passes the flux of a polynomial of degree ``trend``."""

    def __init__(self, problem: Problem, space: Space, boundary: Boundary, trend: int = 2) -> None:
        self.problem, self.space, self.boundary = problem, space, boundary
        self.far_cells: Array = np.flatnonzero(boundary.far_field.any(axis=0))
        self._trend = space.element.projection(min(trend, space.degree - 1))
        self._exits = space.nodes_on(boundary.exits)
        self._latest: tuple[float, Hamiltonian] | None = None

    def hamiltonian(self, time: float = 0.0) -> Hamiltonian:
        """The Hamiltonian at the quadrature points."""
        if self._latest is None or (self._latest[0] != time and not self.problem.autonomous):
            self._latest = time, self.problem.hamiltonian(self.space.points.reshape(self.space.dim, -1), time)
        return self._latest[1]

    @cached_property
    def terminal_values(self) -> Array:
        """v at the horizon, at the nodes. On a jump it is the mean of the sides that keeps the integral."""
        problem, space = self.problem, self.space
        assert problem.terminal is not None
        points = space.nodes[:, space.dofs]
        sides = problem.terminal(
            points + 1e-12 * (space.geometry.centroids[:, None] - points), t=problem.horizon
        )
        require_finite(sides, points, "The terminal payment")
        volumes = np.broadcast_to(space.geometry.volumes, sides.shape)
        return problem.sign * space.add_up(sides * volumes) / space.add_up(volumes)

    def solve(
        self,
        guess: ValueFunction,
        norm: Norm,
        tolerance: float,
        *,
        viscosity: Array | None = None,
        known: Array | None = None,
        step: float = np.inf,
        jacobian: Linearisation | None = None,
        reduction: float = 0.0,
        plain: bool = False,
    ) -> Root:
        """Solve at the time of ``guess``. In a stage of a time step, ∂v/∂t is ``(known − v) / step``.

        ``viscosity`` is extra diffusion in each cell. ``plain`` reads the control at the cells' own Hessian,
        as in Howard's policy iteration. That is less accurate, but far from the solution it
        keeps away from where the integral over controls diverges.
        """
        accuracy = PLAIN if plain else min(1e-3, 0.3 * tolerance**0.5)
        control: PointwiseSolution | None = None
        evaluations = count()

        def candidate(values: Array) -> ValueFunction:
            return replace(guess, values=values, rates=None if known is None else (known - values) / step)

        def equation(values: Array) -> tuple[Array, Callable[[], Linearisation]]:
            nonlocal control
            # If the stabilisation always followed the drift, Newton's method would not settle.
            held = None if plain or next(evaluations) in _RESTABILISED else control
            vector, control, linearise = self.residual(
                candidate(values), 1 / step, held=held, accuracy=accuracy, viscosity=viscosity
            )
            return vector, partial(next_jacobian, linearise)

        def next_jacobian(linearise: Callable[[bool], Linearisation]) -> Linearisation:
            # Inexact steps do not pay near a far field, where Newton's method is slow to settle.
            nonlocal jacobian
            rough = known is None and not self.far_cells.size
            jacobian = linearise(rough and not (jacobian and jacobian.factorised))
            return jacobian

        values, jacobian = newton(
            equation, guess.values, norm, tolerance, reduction=reduction, jacobian=jacobian
        )
        assert control is not None
        return Root(candidate(values), viscosity, control, jacobian)

    def residual(self, value: ValueFunction, inertia: float = 0.0, **options: Any) -> Residual:
        """``inertia`` is −∂(∂v/∂t)/∂v. The ``options`` are those of the pointwise solve."""
        space, shape, far = self.space, self.space.weights.shape, self.far_cells
        control = value.pointwise_samples(self.hamiltonian(value.time), **options)
        tensor = None if self.problem.isotropic else shape_of_diffusion(space, control.response.diffusion)
        flux = self._isotropic_flux if tensor is None else flux_matrices(space, tensor)
        outflow = self._far_flux if tensor is None else flux_matrices(space, tensor, self.boundary.far_field)

        local = value.values[space.dofs]
        local -= local[0]
        loads = apply(flux, local) + cell_loads(space, self._test(control, control.excess))
        loads[:, far] -= apply(outflow, self._trend @ local[:, far])
        vector = space.add_up(loads) - self._terminal_flux
        if (payment := self.problem.exit_value) is not None:
            paid = payment(space.nodes[:, self._exits], t=value.time)
            require_finite(paid, space.nodes[:, self._exits], "The exit value")
            vector[self._exits] = value.values[self._exits] + value.offset - self.problem.sign * paid

        def linearise(rough: bool = False) -> Linearisation:
            # (tr(D)/d + κ) δt = (ρ + inertia) δv − b·∇δv − D:D²δv
            _, drift, diffusion = control.response
            test = self._test(control, 1 / (mean_diagonal(diffusion) + control.damping))
            change = Operator(
                self.problem.discount + inertia,
                -drift.reshape(-1, *shape),
                -diffusion.reshape(*diffusion.shape[:-1], *shape),
            )
            matrices = cell_matrices(space, (test, change), plus=flux)
            matrices[far] -= outflow @ self._trend
            return Linearisation(test, space, matrices, self._exits, rough and self._suits_gmres(control))

        return Residual(vector, control, linearise)

    def wall_load(self, values: Array) -> Array:
        """What the residual would gain if the far field reflected."""
        return self._far_load(self._trend, values) + self._terminal_flux

    @cached_property
    def _terminal_flux(self) -> Array | float:
        """What the terminal payment's flux has beyond its trend. Holding that back would start a layer."""
        if self.problem.horizon is None:
            return 0.0
        rest = np.eye(self.space.element.size) - self._trend
        return self._far_load(rest, self.terminal_values)

    def _far_load(self, projection: Array, values: Array) -> Array:
        local, loads = values[self.space.dofs[:, self.far_cells]], np.zeros(self.space.dofs.shape)
        loads[:, self.far_cells] = apply(self._far_flux, projection @ (local - local[0]))
        return self.space.add_up(loads)

    def _suits_gmres(self, control: PointwiseSolution) -> bool:
        """Not if drift dominates in the cells, or a small discount leaves one mode far slower than others."""
        _, drift, diffusion = control.response
        width, temperature = np.ptp(self.space.mesh.p, axis=1).max(), mean_diagonal(diffusion)
        rate = np.median(abs(drift[:, ::7])) / width + temperature.mean() / width**2
        return bool((control.damping < 3 * temperature).mean() > 0.5 and self.problem.discount > 0.1 * rate)

    def _test(self, control: PointwiseSolution, factor: Array) -> Operator:
        weighted = self.space.weights * factor.reshape(self.space.weights.shape)
        return Operator(weighted, weighted * control.upwind.reshape(-1, *weighted.shape))

    @cached_property
    def _isotropic_flux(self) -> Tabulated:
        return isotropic_flux(self.space)

    @cached_property
    def _far_flux(self) -> Array:
        return flux_matrices(self.space, None, self.boundary.far_field)


def shape_of_diffusion(space: Space, diffusion: Array) -> Array:
    """Local values of A = D·d/tr(D), made continuous, from D at the quadrature points."""
    size = mean_diagonal(diffusion)
    shape = np.where(size > 0, diffusion / np.maximum(size, 1e-300), np.eye(space.dim)[:, :, None])
    return space.average(
        space.fit(shape.reshape(space.dim, space.dim, *space.weights.shape), space.degree - 1)
    )
