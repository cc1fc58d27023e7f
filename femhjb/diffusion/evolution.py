"""The Fokker-Planck equation in time, on one fixed mesh.

In the notation of `Dynamics`, with q = βp, it is ∂p/∂t = div(A∇q + bq). Each test function φ is
upwinded, to φ − τb·∇φ, which leaves the constant as it is and so conserves mass. The state is p at the
quadrature points, so the test functions may change in time, and a point mass is a legal start.

Rounding creates a little mass in every cell, and in a long enough step that outweighs the flux out of a
deep well. So q is first fixed at the floor of each well. The equations left for those values have known
column sums and entries that the tails of q give to full relative accuracy, and nothing cancels in them.
"""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from femhjb.diffusion.dynamics import Dynamics
from femhjb.diffusion.generator import upwinding
from femhjb.diffusion.pinned import PinnedSystem
from femhjb.fem.assembly import Operator, cell_loads, cell_matrices
from femhjb.fem.linear import invert
from femhjb.fem.newton import NewtonError
from femhjb.fem.space import Space
from femhjb.fem.stepping import march
from femhjb.problems.events import Events
from femhjb.support.arrays import Array

__all__ = ["Moment", "Transport", "follow", "point_mass", "propagate"]

_LAGS = 12  # the length of an interval over the lag of the resolvent that spans it
_CARRIED_LAGS = 48  # the same, where the drift carries the density far beyond its width
_MOST_VECTORS = 60
_MOST_PIECES = 1000


class Moment(NamedTuple):
    """The samples of p and the nodal values of q at one time."""

    time: float
    density: Array
    values: Array


class Transport:
    """The equation at one time, with the vertices ``floors`` of its deep wells.

    The cells marked ``no_upwinding`` are not upwinded. That would shift a point mass, alike at every degree.
    """

    def __init__(self, dynamics: Dynamics, floors: Array, no_upwinding: Array) -> None:
        self.dynamics, self.floors, self.space = dynamics, floors, dynamics.space
        self.test = Operator(self.space.weights, -self.space.weights * ~no_upwinding * upwinding(dynamics))

    @cached_property
    def matrices(self) -> Array:
        """The cell matrices of −div(A∇q + bq)."""
        dynamics, space = self.dynamics, self.space
        carried = dynamics.scaled_drift + (0 if dynamics.div_a is None else space.sample(dynamics.div_a))
        curvature = np.ones_like(space.weights) if dynamics.shape is None else dynamics.shape
        return dynamics.stiffness() + cell_matrices(
            space,
            (Operator(gradient=space.weights * dynamics.scaled_drift), Operator(1.0)),
            (
                Operator(gradient=self.test.gradient),
                Operator(-space.divergence(dynamics.scaled_drift), -carried, -curvature),
            ),
        )

    @cached_property
    def mass_matrices(self) -> Array:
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
        matrices = transport.matrices + transport.mass_matrices / length
        rows = np.zeros((floors.size, space.size))
        for row, floor in zip(rows, floors, strict=True):
            slots, cells = np.nonzero(space.dofs == floor)
            np.add.at(row, space.dofs.T[cells], matrices[cells, slots])
        system = self._system = PinnedSystem(space, matrices, floors, floors, self._accuracy)
        masses = np.array([(space.weights * transport.density(shape)).sum() for shape in system.shapes])
        system.impose(rows, _conserving_inverse(-rows @ system.shapes.T, masses / length))

    def __call__(self, known: Array) -> Array:
        transport, space = self.transport, self.transport.space
        weighted = Operator(transport.test.value * known, transport.test.gradient * known)
        load = space.add_up(cell_loads(space, weighted))
        own, load[transport.floors] = load[transport.floors], 0
        return self._system.balanced(self._system.solve(load, self._accuracy), own) / self._length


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


def propagate(
    transport: Transport, density: Array, begin: float, end: float, tolerance: float
) -> Iterator[Moment]:
    """The density on the way to ``end``, where it is within ``tolerance``, under a policy that stays."""
    pieces, done, lags = 1, 0, _LAGS
    while pieces <= _MOST_PIECES:
        length = (end - begin) / pieces
        resolvent = _Resolvent(transport, length / lags)
        while path := _exponential(resolvent, density, lags, tolerance, 1 / pieces):
            for share, values in path:
                density = transport.density(values)
                yield Moment(begin + (done + share) * length, density, values)
            if (done := done + 1) == pieces:
                return
        pieces, done, lags = 3 * pieces, 3 * done, _CARRIED_LAGS
    raise NewtonError(f"the density did not settle between the times {begin:g} and {end:g}")


def _exponential(
    resolvent: _Resolvent, start: Array, lags: int, tolerance: float, part: float
) -> list[tuple[float, Array]]:
    """The nodal values of q after shares of a time of ``lags`` lags. There are none if that is too long.

    With Z = (1 − lag·∂/∂t)⁻¹, the density after s lags is g(Z) Z p, where g(z) = exp(s − s/z)/z.
    Arnoldi's method projects Z onto the first few Zⁿp, and g is taken of that small matrix. It stops at a
    ``part`` of the tolerance or, on a mesh that leaves negative values, of a few percent of their mass.
    """
    transport, space = resolvent.transport, resolvent.transport.space
    weights = space.add_up(np.broadcast_to(space.geometry.volumes, space.dofs.shape))
    basis, hessenberg = (
        np.empty((_MOST_VECTORS + 1, space.size)),
        np.zeros((_MOST_VECTORS + 1, _MOST_VECTORS)),
    )
    first, earlier = resolvent(start), np.zeros_like(start)
    size = np.sqrt(weights @ first**2) or 1.0
    basis[0] = first / size

    def after(shares: Array, count: int) -> Array:
        z, vectors = np.linalg.eig(hessenberg[:count, :count])
        exponents = lags * shares[:, None] * (1 - 1 / (z + 1e-100))
        exponents[exponents.real > 1] = -np.inf  # nothing grows: such a z is 0, but for rounding
        parts = np.exp(exponents) / (z + 1e-100) * size * invert(vectors)[:, 0]
        return (parts @ vectors.T).real @ basis[:count]

    for count in range(1, _MOST_VECTORS + 1):
        vector = resolvent(transport.density(basis[count - 1]))
        for _ in range(2):  # once leaves it short of orthogonal
            overlaps = basis[:count] @ (weights * vector)
            hessenberg[:count, count - 1] += overlaps
            vector -= overlaps @ basis[:count]
        rest = hessenberg[count, count - 1] = np.sqrt(weights @ vector**2)
        if (complete := rest < 1e-13) or count % 3 == 0:
            reached = transport.density(after(np.ones(1), count)[0])
            # Iterates that agree have not converged if both have lost the mass.
            change = (space.weights * abs(reached - earlier)).sum() + abs(
                (space.weights * (reached - start)).sum()
            )
            if complete or change <= part * max(
                tolerance, -0.03 * (space.weights * reached.clip(max=0)).sum()
            ):
                shares = np.linspace(0.4, 1, max(4, count // 4))
                return list(zip(shares, after(shares, count), strict=True))
            earlier = reached
        basis[count] = vector / rest
    return []


def follow(
    transport_at: Callable[[float], Transport],
    events: Events,
    density: Array,
    begin: float,
    end: float,
    tolerance: float,
) -> Iterator[Moment]:
    """As `propagate`, under a policy that changes. ``tolerance`` is the error allowed in each time step."""
    stretches = events.stretches(begin, end)
    if begin == 0:  # steps would have to follow each transient of the start, so the policy is held a moment
        begin = stretches[0][0] = min(stretches[0][1], 4 * events.longest(0)) * tolerance ** (1 / 3)
        *_, (_, density, _) = propagate(transport_at(begin / 2), density, 0, begin, tolerance)
    weights, shape, time = transport_at(begin).space.weights.ravel(), density.shape, begin
    calm = min(end, 10 * events.longest(0), events.stretches(0, end)[0][1])

    def stage(elapsed: float, known: Array, lag: float, _: Array, __: Array | None) -> tuple[Array, Array]:
        nonlocal time
        time = min(early + elapsed, late)
        values = _Resolvent(transport_at(time), lag)(known.reshape(shape))
        return transport_at(time).density(values).ravel(), values

    def norm(error: Array, _: Array) -> float:
        """An early error is as narrow as the density then was, and fades, unless an event made it."""
        return float(weights @ abs(error)) * min(1, 4 * time / calm) ** 2

    def longest(elapsed: float) -> float:
        return min(end / 10, events.longest(early + elapsed))

    for early, late in stretches:
        for step in march(stage, density.ravel(), late - early, norm, tolerance, longest):
            density = step.values.reshape(shape)
            yield Moment(min(early + step.time, late), density, step.jacobian)


def point_mass(space: Space, point: Array) -> Array:
    """Samples whose integral against any polynomial of the space is its value at a point ``(dim, 1)``."""
    cell = space.geometry.locate(point)
    basis = space.element.basis(space.geometry.to_reference(point, cell))
    samples = np.zeros_like(space.weights)
    samples[:, cell] = (basis @ space.fit(np.eye(len(samples)))).T / space.weights[:, cell]
    return samples
