"""The stationary Fokker-Planck equation, solved for the logarithm of the density.

Write the diffusion as βA with tr A = d, and the density as p = exp(−u)/β. The current is then −exp(−u) F,

    F = b − A∇u,        b = div A − drift/β,        div F − ∇u·F = 0,

with F·n = 0 on the boundary. So p is positive by construction, and u is as smooth and as tame as a
landscape, however steeply p falls. The equation is tested with streamline-upwinded elements.

That alone would lose the weights of deep wells, since the least error inside a well outweighs the
flux over its barrier. So each well gets a source of unknown strength that takes up this error, and
in return the flux over the rim of each group of wells is made to vanish. These balances involve only
the cells on a rim, each scaled by its own pass, so no barrier is too high.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
from scipy import sparse

from femhjb.arrays import Array
from femhjb.fem.assembly import Operator, cell_loads, cell_matrices
from femhjb.fem.linear import System, invert
from femhjb.fem.newton import newton
from femhjb.fem.quadrature import barycentric
from femhjb.fem.space import Space
from femhjb.fokker_planck.dynamics import Dynamics
from femhjb.fokker_planck.rims import Rims
from femhjb.fokker_planck.wells import Wells, find_wells

__all__ = ["Potential", "doubts", "solve_potential"]

_DEEP = 3.0  # the rise of u over which a well gets a balance of its own
_TAIL = (
    8.0  # the fall of ln p, past the tolerance, over which the equation fades to its part that is linear in u
)
import os

_PECLET = float(os.environ.get("PE", 1))
_CAPTURE = float(os.environ.get("CAP", 4))
_SHIFT = 1e-5  # makes the Jacobian regular, in units of one over the density's variance


@dataclass(frozen=True, eq=False)
class Potential:
    """The nodal ``values`` of u, with its wells and the last Jacobian."""

    dynamics: Dynamics
    values: Array
    wells: Wells
    jacobian: "_Bordered"

    @cached_property
    def masses(self) -> Array:
        """The probability that belongs to each quadrature point, ``(q, cells)``."""
        return _masses(self.dynamics, self.values)

    def sensitivity(self, goal: Array) -> Array:
        """Samples ``(dim, q, cells)`` of G such that a change δb changes Σ goal·u by ∫ G·δb.

        ``goal`` is given at the quadrature points and adds up to zero.
        """
        space = self.dynamics.space
        dual = self.jacobian.solve_transposed(space.add_up(cell_loads(space, Operator(goal))))[space.dofs]
        slope = space.sample(space.gradient(self.values[space.dofs]))
        return space.sample(space.gradient(dual)) + space.sample(dual) * slope


def solve_potential(
    dynamics: Dynamics, guess: Array | None, tolerance: float, reduction: float = 0.0
) -> Potential:
    """Solve for u to a tolerance in total variation, from the nodal values ``guess`` if there are any."""
    space = dynamics.space
    values = _fitted_potential(dynamics) if guess is None else guess
    wells = _wells(dynamics, values)
    if guess is None:
        residual, linearise = _Equation(dynamics, wells, True)(np.r_[values, np.zeros(wells.floors.size)])
        values = values - linearise().solve(residual, 1e-3)[: space.size]
        wells = _wells(dynamics, values)

    def norm(step: Array, current: Array) -> float:
        change = space.sample(step[space.dofs])
        masses = _masses(dynamics, current) + _masses(dynamics, current - step)
        moved = (masses * abs(change - (masses * change).sum() / 2)).sum() / 4
        return float(moved + doubts(current - step, step, wells.floors).sum())

    for _ in range(3):
        start = np.r_[values - values[wells.floors[0]], np.zeros(wells.floors.size)]
        root = newton(_Equation(dynamics, wells), start, norm, tolerance, reduction=reduction, most=10)
        values, used = root.values[: space.size], wells
        wells = _wells(dynamics, values)
        if (
            np.unique(used.labels[_wells(dynamics, values, 1.5 * _DEEP).floors], return_counts=True)[1].max()
            == 1
        ):
            break
    return Potential(dynamics, values, wells, root.jacobian)


def doubts(values: Array, errors: Array, floors: Array) -> Array:
    """The mass that each well which looks empty might hold, if u there is uncertain by more than 1."""
    lowest = floors[values[floors].argmin()]
    doubt = abs(errors[floors] - errors[lowest])
    return np.exp(np.minimum(values[lowest] - values[floors] + 5 * doubt, 0)) * np.clip(doubt - 1, 0, 1)


def _masses(dynamics: Dynamics, values: Array) -> Array:
    potential = dynamics.space.sample(values[dynamics.space.dofs])
    masses = dynamics.space.weights / dynamics.temperature * np.exp(potential.min() - potential)
    return masses / masses.sum()


def _wells(dynamics: Dynamics, values: Array, depth: float = _DEEP) -> Wells:
    mesh = dynamics.space.mesh
    return find_wells(mesh, values[: mesh.nvertices], depth, dynamics.may_rest)


def _fitted_potential(dynamics: Dynamics) -> Array:
    """The u whose gradient is relatively closest to b. It has the drift's wells and passes."""
    space, slope = dynamics.space, dynamics.inverse_times(dynamics.slope)
    weights = 1 / ((slope**2).sum(axis=0).mean(axis=0) + 1 / space.geometry.widths**2)
    matrices = dynamics.stiffness(isotropic=True) * weights[:, None, None]
    load = space.add_up(cell_loads(space, Operator(gradient=space.weights * weights * slope)))
    pin = space.mesh.t[:1, weights.argmax()]
    load[pin] = 0
    return System(space, matrices, pin).solve(load, 1e-4)


class _Equation:
    """The residual of u and of the wells' sources: one entry for each node, then one for each well."""

    def __init__(self, dynamics: Dynamics, wells: Wells, linear: bool = False) -> None:
        self.dynamics, self.wells, self.linear = dynamics, wells, linear
        space = self.space = dynamics.space
        loads = (space.rule.tables[0].T * space.rule.weights) @ barycentric(space.rule.points).T
        nodes, basins = np.broadcast_arrays(space.dofs[:, None], wells.labels[space.mesh.t][None])
        entries = loads[:, :, None] * space.geometry.volumes
        self.sources = sparse.csr_array(
            (entries.ravel(), (basins.ravel(), nodes.ravel())), shape=(wells.floors.size, space.size)
        )
        self.rims: Rims | None = None

    def __call__(self, unknowns: Array) -> tuple[Array, Callable[[], "_Bordered"]]:
        dynamics, space, wells = self.dynamics, self.space, self.wells
        values, strengths = unknowns[: space.size], unknowns[space.size :]
        local = values[space.dofs]
        gradient = space.sample(space.gradient(local))
        flow = dynamics.slope - dynamics.times(gradient)
        spacing = space.geometry.widths / (2 * space.degree)
        if self.linear:
            gradient = dynamics.inverse_times(dynamics.slope)
            speed = np.linalg.norm(dynamics.slope, axis=0) + 1e-150
            carrier = dynamics.slope * np.minimum(1, _PECLET / (spacing * speed))
            reaction = np.einsum("iqc,iqc->qc", gradient, flow) * np.minimum(1, _PECLET / (spacing * speed))
        else:
            product = np.einsum("iqc,iqc->qc", gradient, flow)
            square = ((dynamics.slope - flow) ** 2 + flow**2).sum(axis=0) + 1e-300
            share = np.minimum(1, _PECLET / (spacing * np.sqrt(square)))
            reaction = share * product
            carrier = (dynamics.slope - 2 * flow) * (share - (share < 1) * reaction / square)
        loads = cell_loads(space, Operator(space.weights * reaction, space.weights * flow))

        @cache
        def factorise() -> tuple[System, Array]:
            masses = _masses(dynamics, values)
            mean = np.einsum("qc,iqc->i", masses, space.points)[:, None, None]
            variance = (masses * (((space.points - mean) ** 2).sum(axis=0) + spacing**2)).sum()
            transport = (Operator(space.weights), Operator(_SHIFT / variance, carrier))
            system = System(space, cell_matrices(space, transport) + dynamics.stiffness())
            return system, np.array([system.solve(row, 1e-7) for row in self.sources.toarray()])

        rims = self.rims = self.rims or Rims(dynamics, wells, factorise()[1])
        balances, derivatives = rims.balances(values, flow)
        residual = -np.r_[space.add_up(loads) + strengths @ self.sources, 0, balances]
        return residual, lambda: _Bordered(*factorise(), derivatives())


class _Bordered:
    """The matrix [[K, −S], [B, 0]] of the equation K, the wells' sources S and the balances B, given K⁻¹S."""

    def __init__(self, system: System, responses: Array, rows: sparse.csr_array) -> None:
        self._system, self._responses, self._rows = system, responses, rows
        self._inverse = invert(rows @ responses.T)

    def solve(self, load: Array, accuracy: float) -> Array:
        size = self._responses.shape[1]
        free = self._system.solve(load[:size], 1e-3 * accuracy)
        strengths = self._inverse @ (load[size:] - self._rows @ free)
        return np.r_[free + strengths @ self._responses, strengths]

    def solve_transposed(self, load: Array) -> Array:
        multipliers = (self._responses @ load) @ self._inverse
        return self._system.solve(load - multipliers @ self._rows, 1e-3, transposed=True)
