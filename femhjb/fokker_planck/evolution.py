"""The Fokker-Planck equation in time, on one fixed mesh.

In the notation of `Dynamics`, with q = βp, it is ∂p/∂t = div(A∇q + bq). Each test function φ leans
downstream, to φ − τb·∇φ, which leaves the constant as it is and so conserves mass. The state is p at the
quadrature points, so the test functions may change in time, and a point mass is a legal start.

Rounding creates a little mass in every cell, and in a long enough step that outweighs the flux out of a
deep well. So q is first fixed at the floor of each well. The equations left for those values have known
column sums and entries that the tails of q give to full relative accuracy, and nothing cancels in them.
"""

from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np

from femhjb.arrays import Array
from femhjb.fem.assembly import Operator, apply, cell_loads, cell_matrices
from femhjb.fem.linear import System
from femhjb.fem.space import Space
from femhjb.fem.stepping import DIAGONAL, take_step
from femhjb.fokker_planck.dynamics import Dynamics
from femhjb.fokker_planck.generator import upwinding

__all__ = ["Transport", "advance", "point_mass"]


class Transport:
    """The equation at one time, with the vertices ``floors`` of its deep wells."""

    def __init__(self, dynamics: Dynamics, floors: Array) -> None:
        self.dynamics, self.floors, self.space = dynamics, floors, dynamics.space
        self.test = Operator(self.space.weights, -self.space.weights * upwinding(dynamics))

    @cached_property
    def matrices(self) -> Array:
        """The cell matrices of −div(A∇q + bq)."""
        dynamics, space = self.dynamics, self.space
        carried = dynamics.slope + (0 if dynamics.bending is None else space.sample(dynamics.bending))
        curvature = np.ones_like(space.weights) if dynamics.shape is None else dynamics.shape
        return dynamics.stiffness() + cell_matrices(
            space,
            (Operator(gradient=space.weights * dynamics.slope), Operator(1.0)),
            (
                Operator(gradient=self.test.gradient),
                Operator(-space.divergence(dynamics.slope), -carried, -curvature),
            ),
        )

    @cached_property
    def inertia(self) -> Array:
        """The cell matrices of 1/β."""
        return cell_matrices(self.space, (self.test, Operator(1 / self.dynamics.temperature)))

    def density(self, values: Array) -> Array:
        """Samples of p, from the nodal values of q."""
        return self.space.sample(values[self.space.dofs]) / self.dynamics.temperature


class _Resolvent:
    """Solves p = known + length·∂p/∂t for the nodal values of q."""

    def __init__(self, transport: Transport, length: float) -> None:
        self.transport, self._length = transport, length
        space, floors = transport.space, transport.floors
        self._accuracy = 1e-11 if floors.size > 1 else 1e-6
        matrices = transport.matrices + transport.inertia / length
        self._near = np.flatnonzero(np.isin(space.mesh.t, floors).any(axis=0))
        self._rows = matrices[self._near]
        self._system = System(space, matrices, floors)
        units = (np.arange(space.size) == floor for floor in floors)
        self._shapes = np.reshape(
            [self._system.solve(1.0 * unit, self._accuracy) for unit in units], (-1, space.size)
        )
        masses = np.array([(space.weights * transport.density(shape)).sum() for shape in self._shapes])
        rates = np.array([-self._at_floors(shape) for shape in self._shapes]).T
        self._inverse = _conserving_inverse(rates, masses / length)

    def __call__(self, known: Array) -> Array:
        transport, space = self.transport, self.transport.space
        weighted = Operator(transport.test.value * known, transport.test.gradient * known)
        load = space.add_up(cell_loads(space, weighted))
        own, load[transport.floors] = load[transport.floors], 0
        values = self._system.solve(load, self._accuracy)
        return (
            values / self._length
            + (self._inverse @ (own - self._at_floors(values)) / self._length) @ self._shapes
        )

    def _at_floors(self, values: Array) -> Array:
        dofs = self.transport.space.dofs[:, self._near]
        return np.bincount(dofs.ravel(), apply(self._rows, values[dofs]).ravel(), values.size)[
            self.transport.floors
        ]


def _conserving_inverse(rates: Array, sums: Array) -> Array:
    """The inverse of the matrix with −``rates`` off its diagonal and these column ``sums``.

    As in the method of Grassmann, Taksar and Heyman, each pivot is a sum and never a difference.
    """
    count = sums.size
    rates, sums, inverse, pivots = rates.copy(), sums.copy(), np.eye(count), np.empty(count)
    for k in range(count):
        pivots[k] = sums[k] + rates[k + 1 :, k].sum()
        shares = rates[k + 1 :, k, None] / pivots[k]
        rates[k + 1 :, k + 1 :] += shares * rates[k, k + 1 :]
        inverse[k + 1 :] += shares * inverse[k]
        sums[k + 1 :] += sums[k] / pivots[k] * rates[k, k + 1 :]
    for k in reversed(range(count)):
        inverse[k] = (inverse[k] + rates[k, k + 1 :] @ inverse[k + 1 :]) / pivots[k]
    return inverse


def advance(
    transport_at: Callable[[float], Transport], density: Array, start: float, stop: float, steps: int
) -> Iterator[tuple[Array, Array]]:
    """Take equal steps from the samples of p. After each, yield those of p and the nodal values of q.

    One factorisation serves for as long as ``transport_at`` returns the same object.
    """
    length = (stop - start) / steps
    values = np.empty(0)

    def stage(
        count: float, known: Array, _: float, __: Array, last: _Resolvent | None
    ) -> tuple[Array, _Resolvent]:
        nonlocal values
        transport = transport_at(min(start + count * length, stop))
        resolvent = last if last and last.transport is transport else _Resolvent(transport, DIAGONAL * length)
        values = resolvent(known.reshape(density.shape))
        return transport.density(values).ravel(), resolvent

    state, resolvent = density.ravel(), None
    for count in range(steps):
        step = take_step(stage, count, 1.0, state, state, resolvent)
        state, resolvent = step.values, step.jacobian
        yield state.reshape(density.shape), values


def point_mass(space: Space, point: Array) -> Array:
    """Samples whose integral against any polynomial of the space is its value at a point ``(dim, 1)``."""
    cell = space.geometry.locate(point)
    basis = space.element.basis(space.geometry.to_reference(point, cell))
    samples = np.zeros_like(space.weights)
    samples[:, cell] = (basis @ space.fit(np.eye(len(samples)))).T / space.weights[:, cell]
    return samples
