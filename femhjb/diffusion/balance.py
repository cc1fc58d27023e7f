"""The stationary equation as a linear system in which the weights of deep wells are not lost.

It is a `PinnedSystem`, in which the equation at each floor gives way to the balance of a group of wells: the
sum of the equations at all its nodes. In that sum everything cancels but the fluxes over the group's
rim, and only those are computed, scaled by the group's own pass. No barrier is too high for this.
"""

import numpy as np
from scipy import sparse

from femhjb.diffusion.dynamics import Dynamics
from femhjb.diffusion.fluxes import flux_operator
from femhjb.diffusion.pinned import PinnedSystem
from femhjb.fem.lattice import lattice
from femhjb.mesh.wells import DEEP, find_wells
from femhjb.support.arrays import Array

__all__ = ["Balance"]

_ACCURACIES = 1e-6, 1e-3  # the range for the error of solving for w − 1, in which any smaller w is lost


class Balance:
    """The equation for w = q·exp(u), where u has the nodal ``values``. At the nodes ``border``, w is 1."""

    def __init__(
        self, dynamics: Dynamics, values: Array, resolved: Array, border: Array, accuracy: float
    ) -> None:
        self.dynamics, self.values = dynamics, values
        # Elimination on edge fluxes alone hardly cancels, and so finds the smallest w too.
        self._exact = not resolved.any() and dynamics.space.dim < 3
        self.smallest = 1e-200 if self._exact else float(np.clip(accuracy, *_ACCURACIES))
        space, local = dynamics.space, values[dynamics.space.dofs]
        allowed = np.ones(space.size, bool)
        allowed[border] = False
        wells = self.wells = find_wells(dynamics.edges.reshape(2, -1), values, DEEP, allowed)
        matrices = flux_operator(dynamics, local, resolved)
        self._residual = space.add_up(matrices.sum(axis=2).T)

        # Each pair of a group and a cell on its rim. Unscaled columns add up to zero, so only
        # the entries between a node inside the group and one outside it count.
        labels = (wells.labels * allowed)[space.dofs]  # the border, like the lowest well, is in no group
        mixed = np.flatnonzero((labels != labels[0]).any(axis=0))
        inside = wells.groups[:, labels[:, mixed]]
        self._groups, which = np.nonzero(inside.any(axis=1) & ~inside.all(axis=1))
        self._cells, self._inside = mixed[which], inside[self._groups, :, which].astype(float)
        self._passes = values[wells.passes][self._groups]
        scales = _exp(self._passes - local[:, self._cells]).T
        crossing = (
            (self._inside[:, :, None] - self._inside[:, None]) * scales[:, :, None] * matrices[self._cells]
        )
        places = np.broadcast_arrays(self._groups[:, None], space.dofs[:, self._cells].T)
        shape = wells.passes.size, space.size
        rims = sparse.csr_array((crossing.sum(axis=1).ravel(), (places[0].ravel(), places[1].ravel())), shape)
        fixed = np.r_[wells.floors, border]
        self._system = PinnedSystem(space, matrices, fixed, wells.floors[1:], 0.1 * self.smallest, -values)
        self._system.impose(rims)

    def solve(self) -> Array:
        """The nodal values of w. They hold down to `smallest`."""
        load = np.zeros_like(self._residual)
        if self._exact:
            load[self._system.fixed] = 1
            load[self.wells.floors[1:]] = 0
            factors = self._system.solve(load)
        else:
            self._residual[self._system.fixed] = 0
            factors = 1 - self._system.solve(self._residual, self.smallest, scale=1)
        return self._system.balanced(factors)

    def sensitivities(self, goal: Array) -> Array:
        """Roughly, the derivative of ``goal``·w with respect to the rise ψ of each edge, ``(e, cells)``."""
        dynamics, values = self.dynamics, self.values
        multipliers = (self._system.shapes @ goal) @ self._system.inverse
        dual = self._system.solve(goal - multipliers @ self._system.rows, 1e-2, transposed=True)
        dual[self._system.fixed] = 0
        # The dual is q times a function that varies little beyond the wells and their passes. At the
        # upper ends of steep cells, polynomials make it swing far more.
        heights = values - values.min()
        bulk = (heights < DEEP + 2) | (abs(goal) > 0.01 * abs(goal).max())
        bound = 3 * abs(dual[bulk] * _exp(heights[bulk])).max() * _exp(-heights)
        for multiplier, level in zip(multipliers, values[self.wells.passes], strict=True):
            bound += 3 * abs(multiplier) * _exp(level - values)
        dual = dual.clip(-bound, bound)
        # Mass comes from the upper end of an edge, so the flux follows q there.
        first, second = dynamics.edges
        upper = values[np.where(dynamics.rises > 0, second, first)]
        change = dual[second] * _exp(values[second] - upper, 3) - dual[first] * _exp(values[first] - upper, 3)
        step = np.diff(self._inside.T[lattice(dynamics.space.element).ends], axis=0)[0]
        np.add.at(
            change.T,
            self._cells,
            (multipliers[self._groups] * step * _exp(self._passes - upper[:, self._cells])).T,
        )
        spread = np.minimum(abs(dynamics.rises), abs(values[second] - values[first]))
        return -dynamics.conductances * (1 + spread) * change


def _exp(exponents: Array, largest: float = 200) -> Array:
    return np.exp(exponents.clip(-200, largest))
