"""The weak form of the HJB equation on one space, with its Jacobian.

With t from `relaxation`, and A the optimal diffusion scaled to the trace of I, v satisfies

    Σ_cells  ∮ (A∇v·n) w  +  ∫ t (w − τ b·∇w)  =  0        for every test function w.

For A = I the first term is ∫ ∇v·∇w + Δv w, so this is Galerkin's method for Δv = z, where z = Δv + t
is the Laplacian that the equation asks for. Left as it is, the boundary reflects. On the far
field, the flux of v's trend in each cell is let through, so that a solution which
grows is not bent. That trend is the best quadratic or, where the drift is strong, a higher polynomial.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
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
from femhjb.hjb.relaxation import Relaxed, mean_diagonal
from femhjb.hjb.value import ValueFunction
from femhjb.problems.base import Hamiltonian, Problem
from femhjb.support.arrays import Array

__all__ = ["PLAIN", "Linearisation", "Norm", "Root", "Scheme", "shape_of_diffusion"]

PLAIN = 1e100  # an accuracy for `relax` at which the control is read at the cell's own Hessian
_RESTABILISED = (0, 3, 8)  # the residuals of a solve for which κ, τ and the trends are worked out afresh

Norm = Callable[[Array, Array], float]
"""The size of a step, given the nodal values from which it is taken."""


class Linearisation(System):
    """A Jacobian, with the ``test`` operator for a change of the cost, and the far cells' ``trends``."""

    def __init__(self, test: Operator, trends: Array, *arguments: Any, rough: bool) -> None:
        super().__init__(*arguments, rough=rough)
        self.test, self.trends = test, trends

    def source_load(self, samples: Array) -> Array:
        """The load of adding these samples to the running cost."""
        value, gradient, _ = self.test
        return self.space.add_up(cell_loads(self.space, Operator(value * samples, gradient * samples)))


class Residual(NamedTuple):
    vector: Array
    control: Relaxed
    trends: Array
    linearise: Callable[..., Linearisation]


class Root(NamedTuple):
    """A solution of the scheme, with the control and the Jacobian of Newton's last step."""

    value: ValueFunction
    viscosity: Array | None
    control: Relaxed
    jacobian: Linearisation


class Scheme:
    """One problem's equation on one space. The far field passes the flux of at least the degree ``trend``."""

    def __init__(self, problem: Problem, space: Space, boundary: Boundary, trend: int = 2) -> None:
        self.problem, self.space, self.boundary = problem, space, boundary
        self.far_cells: Array = np.flatnonzero(boundary.far_field.any(axis=0))
        self._least_trends = np.full(self.far_cells.size, min(trend, space.degree - 1))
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
        latest: Residual | None = None
        evaluations = built = 0

        def candidate(values: Array) -> ValueFunction:
            return replace(guess, values=values, rates=None if known is None else (known - values) / step)

        def equation(values: Array) -> tuple[Array, Callable[[], Linearisation]]:
            nonlocal latest, evaluations
            # If the stabilisation always followed the drift, Newton's method would not settle.
            held = None if plain or evaluations in _RESTABILISED else latest
            latest = self.residual(candidate(values), 1 / step, held, accuracy=accuracy, viscosity=viscosity)
            evaluations += 1
            return latest.vector, linearise

        def linearise() -> Linearisation:
            # An inexact step must not be one far outside the region, where Newton's method is slow to settle.
            nonlocal jacobian, built
            assert latest is not None
            rough = known is None and not (jacobian and jacobian.factorised)
            rough &= (built < 2 or not self.far_cells.size) and self._suits_iteration(latest.control)
            jacobian, built = latest.linearise(rough), built + 1
            return jacobian

        root = newton(equation, guess.values, norm, tolerance, reduction=reduction, jacobian=jacobian)
        assert latest is not None
        return Root(candidate(root.values), viscosity, latest.control, root.jacobian)

    def residual(
        self, value: ValueFunction, inertia: float = 0.0, held: Residual | None = None, **options: Any
    ) -> Residual:
        """``inertia`` is −∂(∂v/∂t)/∂v. The stabilisation is that of ``held``, if it is given."""
        space, shape, far = self.space, self.space.weights.shape, self.far_cells
        control = value.relaxed_samples(self.hamiltonian(value.time), held=held and held.control, **options)
        trends = held.trends if held else self._trends(control)
        tensor = None if self.problem.isotropic else shape_of_diffusion(space, control.response.diffusion)
        flux = self._isotropic_flux if tensor is None else flux_matrices(space, tensor)
        outflow = self._far_flux if tensor is None else flux_matrices(space, tensor, self.boundary.far_field)
        projections = self._projections[trends]

        local = value.values[space.dofs]
        local -= local[0]
        loads = apply(flux, local) + cell_loads(space, self._test(control, control.excess))
        loads[:, far] -= apply(outflow, apply(projections, local[:, far]))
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
            matrices[far] -= outflow @ projections
            return Linearisation(test, trends, space, matrices, self._exits, rough=rough)

        return Residual(vector, control, trends, linearise)

    def wall_load(self, values: Array, trends: Array) -> Array:
        """What the residual would gain if the far field reflected."""
        return self._far_load(self._projections[trends], values) + self._terminal_flux

    @cached_property
    def _terminal_flux(self) -> Array | float:
        """What the terminal payment's flux has beyond its trend. Holding that back would start a layer."""
        if self.problem.horizon is None:
            return 0.0
        rest = np.eye(self.space.element.size) - self._projections[self._least_trends]
        return self._far_load(rest, self.terminal_values)

    def _far_load(self, projections: Array, values: Array) -> Array:
        local, loads = values[self.space.dofs[:, self.far_cells]], np.zeros(self.space.dofs.shape)
        loads[:, self.far_cells] = apply(self._far_flux, apply(projections, local - local[0]))
        return self.space.add_up(loads)

    def _suits_iteration(self, control: Relaxed) -> bool:
        """Not if drift dominates in the cells, or a small discount leaves one mode far slower than others."""
        _, drift, diffusion = control.response
        width, temperature = np.ptp(self.space.mesh.p, axis=1).max(), mean_diagonal(diffusion)
        rate = np.median(abs(drift[:, ::7])) / width + temperature.mean() / width**2
        return bool((control.damping < 3 * temperature).mean() > 0.5 and self.problem.discount > 0.1 * rate)

    def _test(self, control: Relaxed, factor: Array) -> Operator:
        weighted = self.space.weights * factor.reshape(self.space.weights.shape)
        return Operator(weighted, weighted * control.upwind.reshape(-1, *weighted.shape))

    @cached_property
    def _isotropic_flux(self) -> Tabulated:
        return isotropic_flux(self.space)

    @cached_property
    def _far_flux(self) -> Array:
        return flux_matrices(self.space, None, self.boundary.far_field)

    @cached_property
    def _projections(self) -> Array:
        return np.array([self.space.element.projection(degree) for degree in range(self.space.degree)])

    def _trends(self, control: Relaxed) -> Array:
        """The degree of the polynomial whose flux passes, in each far cell.

        The closer that flux is to v's own, the weaker is the layer at the boundary, whose ripples would
        reach the region. The equation stays well posed while the degree is below √(2 Péclet).
        """
        space, geometry, far, least = self.space, self.space.geometry, self.far_cells, self._least_trends
        if self.problem.horizon is not None:
            return least
        (_, drift, diffusion), facets = control.response, self.boundary.far_field[:, far].argmax(axis=0)
        normals = geometry.normals[:, facets, far]
        inward = -np.einsum("iqc,ic->qc", drift.reshape(space.points.shape)[..., far], normals)
        noise = mean_diagonal(diffusion).reshape(space.weights.shape)[:, far] + 1e-100
        depth = space.dim * geometry.volumes[far] / (normals**2).sum(axis=0)
        peclet = np.fmax((depth * inward / noise).min(axis=0), 0)
        return np.sqrt(2 * peclet).clip(least, np.maximum(space.degree - 2, least)).astype(int)


def shape_of_diffusion(space: Space, diffusion: Array) -> Array:
    """Local values of A = D·d/tr(D), made continuous, from D at the quadrature points."""
    size = mean_diagonal(diffusion)
    shape = np.where(size > 0, diffusion / np.maximum(size, 1e-300), np.eye(space.dim)[:, :, None])
    return space.average(
        space.fit(shape.reshape(space.dim, space.dim, *space.weights.shape), space.degree - 1)
    )
