"""The flux over the rim of each group of wells.

For any χ that is 1 in a group and 0 in the other wells, the flux is ∫ exp(−u) F·∇χ. It can be told from
the errors in F only if χ falls where the process chooses between wells, which is where exp(−u) is
least on the way over. The linearised equation's own responses to the wells' sources fall just there.
"""

from collections.abc import Callable

import numpy as np
from scipy import sparse

from femhjb.arrays import Array
from femhjb.fem.linear import invert
from femhjb.fokker_planck.dynamics import Dynamics
from femhjb.fokker_planck.wells import Wells

__all__ = ["Rims"]

_FLAT = 0.15  # responses within this of 0 or 1 are made exactly so, which confines χ's fall to the rim


class Rims:
    """The pairs of a group and a cell in which its χ falls, given the ``responses`` (wells, size)."""

    def __init__(self, dynamics: Dynamics, wells: Wells, responses: Array) -> None:
        self.dynamics, self.wells = dynamics, wells
        space = dynamics.space
        groups, cells, local = [np.empty(0, int)], [np.empty(0, int)], [np.empty((space.element.size, 0))]
        for group, weights in enumerate(wells.groups @ invert(responses[:, wells.floors])):
            share = np.clip((weights @ responses - _FLAT) / (1 - 2 * _FLAT), 0, 1)
            steps = (share**2 * (3 - 2 * share))[space.dofs]
            cells.append(np.flatnonzero((steps != steps[0]).any(axis=0)))
            groups.append(np.full(cells[-1].size, group))
            local.append(steps[:, cells[-1]])
        self.groups, self.cells = np.concatenate(groups), np.concatenate(cells)
        reference = space.rule.tables[1 : space.dim + 1] @ np.hstack(local)
        #: ∇χ, ``(dim, q, pairs)``
        self.normals = np.einsum("air,aqr->iqr", space.geometry.inverse[:, :, self.cells], reference)

    def balances(self, values: Array, flow: Array) -> tuple[Array, Callable[[], sparse.csr_array]]:
        """Each rim's flux, scaled to be a mean of F, from u's nodal ``values`` and the samples of F.

        Also returns a function that builds minus their derivatives, beneath a row that holds u still
        in the lowest well.
        """
        space, wells, cells = self.dynamics.space, self.wells, self.cells
        drop = values[wells.passes][self.groups] - space.sample(values[space.dofs[:, cells]])
        # A coarse cell may reach from the pass far down into a well, and must not be ruled by that end.
        # The cap depends on the degree so that, where it bites, the error estimate sees it.
        cap = space.degree / 2 + 1
        weights = space.weights[:, cells] * np.exp(np.clip(drop, -600, cap))
        weights /= self._add_up(weights * np.linalg.norm(self.normals, axis=0))[self.groups]
        crossing = weights * np.einsum("iqr,iqr->qr", flow[:, :, cells], self.normals)

        def derivatives() -> sparse.csr_array:
            conormals = weights * self.dynamics.times(self.normals, cells)
            factors = np.einsum("air,iqr->aqr", space.geometry.inverse[:, :, cells], conormals)
            entries = (space.rule.tables[1 : space.dim + 1].mT @ factors).sum(axis=0)
            rows = np.r_[0, np.broadcast_to(self.groups + 1, entries.shape).ravel()]
            columns = np.r_[wells.floors[0], space.dofs[:, cells].ravel()]
            return sparse.csr_array(
                (np.r_[1, entries.ravel()], (rows, columns)), (wells.floors.size, space.size)
            )

        return self._add_up(crossing), derivatives

    def _add_up(self, samples: Array) -> Array:
        return np.bincount(self.groups, samples.sum(axis=0), self.wells.passes.size)
