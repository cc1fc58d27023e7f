"""The generator L of a diffusion, with an inverse that stays right behind barriers of any height.

In the notation of `Dynamics`, −Lw = f reads −div(A∇w) + b·∇w = f/β, with A∇w·n = 0 on the boundary.
Its solutions are smooth, and flat in wells, so streamline-upwinded elements find their shape. What they
lose is the height of each plateau, which the least error in a well outweighs. So w is fixed at the floor
of each deep well, and these values follow from one balance for each group of wells,

    ∫ exp(−u) (A∇w − (w − c) F)·∇ψ = ∫ exp(−u) ψ f/β,        F = b − A∇u,

with exp(−u)/β the stationary density. It holds for any constant c and any ψ that vanishes where the
process stops. If ψ falls from 1 to 0 on the group's rim, the left side involves only the cells there.
"""

from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.special import logsumexp

from femhjb.diffusion.dynamics import Dynamics
from femhjb.diffusion.pinned import PinnedSystem
from femhjb.fem.assembly import Operator, cell_loads, cell_matrices
from femhjb.mesh.wells import DEEP, Wells, find_wells
from femhjb.support.arrays import Array

__all__ = ["Generator", "Inverse", "deep_wells", "upwinding"]

_FLAT = 0.15  # ψ is 0 or 1 where the chance of falling into the group is within this of 0 or 1
_LARGEST_EXPONENT = 300.0


def upwinding(dynamics: Dynamics) -> Array:
    """Samples of τb. It is half the distance between nodes where drift dominates, and 0 where noise does."""
    geometry, degree = dynamics.space.geometry, dynamics.space.degree
    crossings = np.linalg.norm(np.einsum("aic,iqc->aqc", geometry.inverse, dynamics.scaled_drift), axis=0)
    drift, diffusion = 2 * degree * crossings, 4 * degree**3 * np.trace(geometry.metric)
    return dynamics.scaled_drift / np.hypot(drift, diffusion) * np.minimum(10 * drift / diffusion, 1) ** 2


def deep_wells(dynamics: Dynamics, potential: Array, stopped: Array | None = None) -> Wells:
    """The deep wells of u. The nodes ``stopped``, at which the process ends, count as one: the lowest."""
    mesh = dynamics.space.mesh
    heights, merged = potential[: mesh.nvertices].copy(), np.arange(mesh.nvertices)
    if stopped is not None:
        ends = stopped[stopped < mesh.nvertices]
        merged[ends], heights[ends[0]] = ends[0], heights.min() - 1
    return find_wells(merged[mesh.t], heights, DEEP, dynamics.may_rest)


class Generator:
    """−L on one space, with the nodal values ``potential`` of u."""

    def __init__(self, dynamics: Dynamics, potential: Array) -> None:
        self.dynamics, self.potential, self.space = dynamics, potential, dynamics.space
        self._upwind = self.space.weights * upwinding(dynamics)

    @cached_property
    def matrices(self) -> Array:
        """The cell matrices of −L/β."""
        dynamics, space = self.dynamics, self.space
        carried = dynamics.scaled_drift - (0 if dynamics.div_a is None else space.sample(dynamics.div_a))
        curvature = -np.ones_like(space.weights) if dynamics.shape is None else -dynamics.shape
        return dynamics.stiffness() + cell_matrices(
            space,
            (Operator(space.weights), Operator(gradient=dynamics.scaled_drift)),
            (Operator(gradient=self._upwind), Operator(gradient=carried, curvature=curvature)),
        )

    @cached_property
    def mass_matrices(self) -> Array:
        """The cell matrices of 1/β."""
        test = Operator(self.space.weights, self._upwind)
        return cell_matrices(self.space, (test, Operator(1 / self.dynamics.temperature)))

    @cached_property
    def heights(self) -> Array:
        """Samples of u, without the undershoot that a polynomial has in a steep tail."""
        local = self.potential[self.space.dofs]
        return np.maximum(self.space.sample(local), local.min(axis=0) - 2)

    @cached_property
    def log_masses(self) -> Array:
        """ln of the stationary mass of each quadrature point, up to a constant."""
        return np.log(self.space.weights / self.dynamics.temperature) - self.heights

    @cached_property
    def masses(self) -> Array:
        return np.exp(self.log_masses - logsumexp(self.log_masses))

    @cached_property
    def flow(self) -> Array:
        """Samples of F."""
        gradient = self.space.sample(self.space.gradient(self.potential[self.space.dofs]))
        return self.dynamics.scaled_drift - self.dynamics.times(gradient)

    def load(self, source: Array) -> Array:
        """The right-hand side for the samples of f."""
        share = source / self.dynamics.temperature
        return self.space.add_up(
            cell_loads(self.space, Operator(self.space.weights * share, self._upwind * share))
        )


class Inverse:
    """Solves −Lw = f with w given at the nodes ``stopped``, which include the floor of the lowest well.

    Solutions are divided by exp(``log_scale``), so that none overflows. ``rims`` lists for each group
    the cells in which its ψ falls.
    """

    def __init__(self, generator: Generator, wells: Wells, stopped: Array) -> None:
        self.generator, self.wells, self.stopped = generator, wells, stopped
        space = generator.space
        fixed, pins = np.r_[stopped, wells.floors[1:]], (wells.floors[group] for group in wells.groups)
        self._system = PinnedSystem(space, generator.matrices.copy(), fixed, pins, 1e-11)
        self.rims: list[Array] = []
        balances, weights, exponents = [], [], []
        for plateau, floor in zip(self._system.shapes, wells.floors[1:], strict=True):
            share = np.clip((plateau - _FLAT) / (1 - 2 * _FLAT), 0, 1)
            step = (share**2 * (3 - 2 * share))[space.dofs]
            self.rims.append(np.flatnonzero((step != step[0]).any(axis=0)))
            height = generator.heights[:, self.rims[-1]].min()
            balances.append(self._balance(step, self.rims[-1], height, floor))
            logs = np.where(step.any(axis=0), generator.log_masses + height, -np.inf)
            exponents.append(logs.max())
            weights.append(sparse.csr_array((np.exp(logs - logs.max()) * space.sample(step)).reshape(1, -1)))
        self.log_scale = max(0.0, max(exponents, default=0) - _LARGEST_EXPONENT)
        if balances:
            self._system.impose(sparse.vstack(balances))
            self._weights, self._factors = (
                sparse.vstack(weights),
                np.exp(np.array(exponents) - self.log_scale),
            )

    def __call__(self, source: Array, ends: Array | float = 0.0) -> Array:
        """Nodal values of w, from the samples of f and its (divided) values at the nodes ``stopped``."""
        load = self.generator.load(source) * np.exp(-self.log_scale)
        load[self._system.fixed] = 0
        load[self.stopped] = ends
        values = self._system.solve(load, 1e-11 if self.rims else 1e-9)
        if not self.rims:
            return values
        return self._system.balanced(values, self._factors * (self._weights @ source.ravel()))

    def _balance(self, step: Array, rim: Array, height: float, floor: int) -> sparse.csr_array:
        """The row of exp(height) times a balance's left side, for local values of ψ and c = w(floor)."""
        generator, space = self.generator, self.generator.space
        normals = np.zeros_like(generator.flow)
        normals[..., rim] = space.sample(space.gradient(step)[..., rim])
        normals *= space.weights * np.exp(np.minimum(height - generator.heights, 0))
        carried = (generator.flow * normals).sum(axis=0)
        row = space.add_up(cell_loads(space, Operator(-carried, generator.dynamics.times(normals))))
        row[floor] += carried.sum()
        return sparse.csr_array(row[None])
