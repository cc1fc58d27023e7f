"""The weak form of the HJB equation on one space, with its Jacobian.

With t from `relaxation`, and A the optimal diffusion scaled to the trace of I, v satisfies

    Σ_cells  ∮ (A∇v·n) w  +  ∫ t (w − τ b·∇w)  =  0        for every test function w.

For A = I the first term is ∫ ∇v·∇w + Δv w, so this is Galerkin's method for Δv = z, where z = Δv + t
is the Laplacian that the equation asks for. Left as it is, the boundary reflects. Where it only cuts
off the whole space, the flux of v's trend in each outer cell is let through, so that a solution which
grows is not bent. That trend is the best quadratic or, where the drift is strong, a higher polynomial.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from itertools import count
from typing import Any

import numpy as np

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
from femhjb.fem.newton import Root, newton
from femhjb.fem.space import Space
from femhjb.functions.function import require_finite
from femhjb.hjb.relaxation import Relaxed, mean_diagonal
from femhjb.hjb.value import ValueFunction
from femhjb.problems.base import Hamiltonian, Problem
from femhjb.support.arrays import Array

__all__ = ["PLAIN", "Scheme", "shape_of_diffusion"]

PLAIN = 1e100  # an accuracy for `relax` at which the control is read at the cell's own Hessian
_RESTABILISED = (0, 3, 8)  # the residuals of a solve for which κ and τ are worked out afresh


class Scheme:
    """One problem's equation on one space.

    ``viscosity`` is extra diffusion, which makes it easier. ``trend`` is the least degree of the polynomial
    whose flux a cut-off boundary lets through.
    """

    def __init__(
        self, problem: Problem, space: Space, whole_space: bool, viscosity: float = 0.0, trend: int = 2
    ) -> None:
        self.trend = min(trend, space.degree - 1)
        self.problem, self.space, self.whole_space, self.viscosity = problem, space, whole_space, viscosity
        self._frozen: tuple[float, Hamiltonian] | None = None
        #: The pointwise solution behind the latest residual.
        self.relaxed: Relaxed | None = None
        self._linear_test: Operator
        self._jacobians = 0
        self._inflow: Array | float = 0.0

    def hamiltonian(self, time: float = 0.0) -> Hamiltonian:
        """The Hamiltonian at the quadrature points."""
        if self._frozen is None or (self._frozen[0] != time and not self.problem.autonomous):
            self._frozen = time, self.problem.hamiltonian(self.space.points.reshape(self.space.dim, -1), time)
        return self._frozen[1]

    def bare(self) -> "Scheme":
        """A copy without the matrices."""
        copy = Scheme(self.problem, self.space, self.whole_space, self.viscosity, self.trend)
        copy._frozen = self._frozen
        return copy

    def solve(
        self,
        guess: ValueFunction,
        norm: Callable[[Array, Array], float],
        tolerance: float,
        *,
        known: Array | None = None,
        step: float = np.inf,
        jacobian: System | None = None,
        reduction: float = 0.0,
        plain: bool = False,
    ) -> tuple[ValueFunction, Root[System]]:
        """Solve at the time of ``guess``. In a stage of a time step, ∂v/∂t is ``(known − v) / step``.

        ``plain`` reads the control at the cells' own Hessian, as in Howard's policy iteration. That is
        less accurate, but far from the solution it keeps away from where the integral over controls diverges.
        """

        def candidate(values: Array) -> ValueFunction:
            return replace(guess, values=values, rates=None if known is None else (known - values) / step)

        evaluations, accuracy = count(), PLAIN if plain else min(1e-3, 0.3 * tolerance**0.5)

        def equation(values: Array) -> tuple[Array, Callable[[], System]]:
            # If the stabilisation always followed the drift, Newton's method would not settle.
            held = None if plain or next(evaluations) in _RESTABILISED else self.relaxed
            return self.equation(candidate(values), 1 / step, accuracy=accuracy, held=held)

        root = newton(equation, guess.values, norm, tolerance, reduction=reduction, jacobian=jacobian)
        return candidate(root.values), root

    def equation(
        self, value: ValueFunction, inertia: float = 0.0, **options: Any
    ) -> tuple[Array, Callable[[], System]]:
        """The residual, and a function that builds the Jacobian. ``inertia`` is −∂(∂v/∂t)/∂v."""
        space, shape = self.space, self.space.weights.shape
        relaxed = value.relaxed_samples(self.hamiltonian(value.time), viscosity=self.viscosity, **options)
        self.relaxed = relaxed
        flux, (outer, passed) = self._plain_fluxes if self.problem.isotropic else self._shaped_fluxes(relaxed)
        local = value.values[space.dofs]
        local -= local[0]
        loads = apply(flux, local) + cell_loads(space, self._test(relaxed, relaxed.excess))
        loads[:, outer] -= apply(passed, local[:, outer])
        residual, fixed = space.add_up(loads) - self._inflow, None
        if (payment := self.problem.exit_value) is not None:
            fixed = space.boundary_nodes
            paid = payment(space.nodes[:, fixed], t=value.time)
            require_finite(paid, space.nodes[:, fixed], "The exit value")
            residual[fixed] = value.values[fixed] + value.offset - self.problem.sign * paid

        def linearise() -> System:
            # (tr(D)/d + κ) δt = (ρ + inertia) δv − b·∇δv − D:D²δv
            _, drift, diffusion = relaxed.response
            self._linear_test = self._test(relaxed, self._gain(relaxed))
            change = Operator(
                self.problem.discount + inertia,
                -drift.reshape(-1, *shape),
                -diffusion.reshape(*diffusion.shape[:-1], *shape),
            )
            matrices = cell_matrices(space, (self._linear_test, change), plus=flux)
            matrices[outer] -= passed
            return System(space, matrices, fixed, rough=not inertia and self._suits_iteration(relaxed))

        return residual, linearise

    def source_load(self, source: Array) -> Array:
        """The load, for the latest Jacobian, of adding the field with nodal values ``source`` to the cost."""
        samples, (value, gradient, _) = self.space.sample(source[self.space.dofs]), self._linear_test
        return self.space.add_up(cell_loads(self.space, Operator(value * samples, gradient * samples)))

    def admit(self, values: Array) -> None:
        """Have a cut-off boundary let the flux of these nodal values through as it is.

        Terminal data that did not meet the boundary condition would start a layer, and bend the value.
        """
        cells, trend = self._passed_flux(None)
        self._inflow = self._outer_load(cells, flux_matrices(self.space, None, cells) - trend, values)

    def wall_load(self, values: Array) -> Array:
        """What the residual would gain if the cut-off boundary reflected."""
        return self._outer_load(*self._passed_flux(None), values) + self._inflow

    def _outer_load(self, cells: Array, matrices: Array, values: Array) -> Array:
        local, loads = values[self.space.dofs[:, cells]], np.zeros(self.space.dofs.shape)
        loads[:, cells] = apply(matrices, local - local[0])
        return self.space.add_up(loads)

    def _suits_iteration(self, relaxed: Relaxed) -> bool:
        """Whether the next Jacobian can be solved iteratively, with an error of a small share of the step.

        That share must not be of a step far outside the ball, where Newton's method may be slow to settle.
        Nor may drift dominate in the cells, or a small discount leave one mode far slower than the others.
        """
        self._jacobians += 1
        if self.whole_space and self._jacobians > 2:
            return False
        width, temperature = (
            np.ptp(self.space.mesh.p, axis=1).max(),
            mean_diagonal(relaxed.response.diffusion),
        )
        rate = np.median(abs(relaxed.response.drift[:, ::7])) / width + temperature.mean() / width**2
        return bool((relaxed.damping < 3 * temperature).mean() > 0.5 and self.problem.discount > 0.1 * rate)

    def _test(self, relaxed: Relaxed, factor: Array) -> Operator:
        weighted = self.space.weights * factor.reshape(self.space.weights.shape)
        return Operator(weighted, weighted * relaxed.upwind.reshape(-1, *weighted.shape))

    def _gain(self, relaxed: Relaxed) -> Array:
        return 1 / (mean_diagonal(relaxed.response.diffusion) + relaxed.damping)

    @cached_property
    def _plain_fluxes(self) -> tuple[Tabulated, tuple[Array, Array]]:
        return isotropic_flux(self.space), self._passed_flux(None)

    def _shaped_fluxes(self, relaxed: Relaxed) -> tuple[Array, tuple[Array, Array]]:
        tensor = shape_of_diffusion(self.space, relaxed.response.diffusion)
        return flux_matrices(self.space, tensor), self._passed_flux(tensor)

    def _passed_flux(self, tensor: Array | None) -> tuple[Array, Array]:
        """The cells at a cut-off boundary, and their matrices of the flux that is let through."""
        space = self.space
        cells = np.flatnonzero(space.geometry.on_boundary.any(axis=0) & self.whole_space)
        matrices = flux_matrices(space, tensor, cells)
        projections = np.array([space.element.projection(degree) for degree in range(space.degree)])
        return cells, matrices @ projections[self._trends[cells]]

    @cached_property
    def _trends(self) -> Array:
        """The degree of the polynomial whose flux passes, in each outer cell.

        The closer that flux is to v's own, the weaker is the layer at the boundary, whose ripples would
        reach the ball. The equation stays well posed while the degree is below the root of the Péclet number.
        """
        space, geometry = self.space, self.space.geometry
        trends = np.full(geometry.cells, self.trend)
        if self.problem.horizon is None and self.relaxed:
            facet, cell = np.nonzero(geometry.on_boundary)
            normals, (_, drift, diffusion) = geometry.normals[:, facet, cell], self.relaxed.response
            inward = -np.einsum("iqc,ic->qc", drift.reshape(space.points.shape)[..., cell], normals)
            noise = mean_diagonal(diffusion).reshape(space.weights.shape)[:, cell] + 1e-100
            reach = space.dim * geometry.volumes[cell] / (normals**2).sum(axis=0)
            peclet = (reach * inward / noise).min(axis=0).clip(0)
            trends[cell] = np.sqrt(2 * peclet).clip(self.trend, max(space.degree - 2, self.trend))
        return trends


def shape_of_diffusion(space: Space, diffusion: Array) -> Array:
    """Local values of A = D·d/tr(D), made continuous, from D at the quadrature points."""
    size = mean_diagonal(diffusion)
    shape = np.where(size > 0, diffusion / np.maximum(size, 1e-300), np.eye(space.dim)[:, :, None])
    return space.average(
        space.fit(shape.reshape(space.dim, space.dim, *space.weights.shape), space.degree - 1)
    )
