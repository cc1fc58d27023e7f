"""Where the mass of a law lies, and how much there is."""

import math
from dataclasses import replace
from functools import cache, cached_property

import numpy as np

from femhjb.fem.cubature import Integrand, integrate
from femhjb.fem.element import lagrange
from femhjb.fem.law import BoundedLaw, Law
from femhjb.fem.leaves import Field, Leaves, Peaks, inset
from femhjb.functions.function import Function
from femhjb.mesh.quadrature import barycentric
from femhjb.problems.kinks import switch_sides
from femhjb.support.arrays import Array
from femhjb.support.errors import ConvergenceError, InputError

__all__ = ["HUGE", "Mass", "sparse_points", "switches_of"]

HUGE = 1e100
"""Stands for an infinite logarithm, so that differences and fits stay numbers."""


class Mass:
    """A law normalised to a twentieth of ``tol``, and ``leaves`` that resolve it and sample ln p.

    Cells with far too little mass to matter are left out of the leaves.
    """

    def __init__(self, law: Law, tol: float, peaks: Peaks | None, landscape: Function | None) -> None:
        self.law, self.tol, self.landscape, self.switches = law, tol, landscape, switches_of(landscape)
        self.cells = Leaves.of(law.geometry.corners, tol)
        #: The logarithm of the integral of the law as it was given.
        self.log_total = 0.0
        #: The whole mesh, split where it is too coarse for the ``peaks``.
        self.pieces = cells = self.cells if peaks is None else self.cells.split_while(peaks.hidden_by)
        if isinstance(law, BoundedLaw):
            typical, bounds = (part[cells.cells] for part in law.log_range())
        else:
            typical, bounds = _glance(self.log, cells)
        typical, bounds = typical + np.log(cells.volumes), bounds + np.log(cells.volumes)
        heavy = bounds > typical.max() + math.log(1e-3 * tol / len(cells))
        leaves = cells[heavy].sampling(self.log).uncover(lambda log: log, tol / 100)
        top = float(leaves.samples[0].max())
        if top <= -HUGE:
            raise InputError("The density is 0 at every point tried. Give one with mass on the mesh.")
        integral = integrate(
            Integrand(lambda log: np.exp(log - top), switches=self.switches), leaves, tol / 20, 0
        )
        self.error = float(integral.error / integral.value[0])
        self.log_total = top + math.log(integral.value[0])
        self.leaves = integral.leaves
        self.leaves.samples[0][...] -= self.log_total
        order = np.argsort(integral.parts)
        self._in_core = (integral.parts[order].cumsum() > integral.value[0] * tol / 200)[order.argsort()]
        self._light, self._light_bounds = cells[~heavy], bounds[~heavy] - self.log_total

    def log(self, points: Array, cells: Array) -> Array:
        """ln p, which is −`HUGE` where p vanishes."""
        if not cells.size:
            return np.empty(points.shape[1:])
        logs = self.law.log(points, cells)
        if not logs.max() < np.inf:
            place = points[:, ~(logs < np.inf)][:, 0].tolist()
            raise ConvergenceError(f"The density is not finite at {place}. Solve with a smaller tol.")
        return np.maximum(logs - self.log_total, -HUGE)

    def log_at(self, points: Array, cells: Array | None = None) -> Array:
        """ln p at any points ``(dim, ...)``, which is −inf where p vanishes."""
        flat = points.reshape(len(points), -1)
        cells = self.law.geometry.locate(flat) if cells is None else cells
        logs, held = np.full(cells.size, -np.inf), cells >= 0
        logs[held] = self.log(flat[:, held], cells[held])
        return np.where(logs > -HUGE / 2, logs, -np.inf).reshape(points.shape[1:])

    @cached_property
    def core(self) -> Leaves:
        """The leaves that hold all but a two-hundredth of ``tol``: enough for any bounded integrand."""
        return self.leaves[self._in_core]

    @property
    def outskirts(self) -> Leaves:
        """The rest of the mesh, with no samples."""
        return replace(self.leaves, fields=(), samples=())[~self._in_core].join(self._light)

    def leaves_for(self, function: Function, field: Field) -> Leaves:
        """Leaves that sample ln p and a function's field, with the light cells where it may make up for p."""
        sizes = abs(self._light.evaluate([field], sparse_points(len(self.cells.corners)))[0]).max(axis=0)
        if bounds := function.bounds(*self._light.boxes):
            sizes = np.abs(bounds).max(axis=0).clip(sizes, HUGE)
        woken = self._light[sizes * np.exp(self._light_bounds) > self.tol / 100 / len(self.cells)]
        return (self.leaves.join(woken.sampling(self.log)) if len(woken) else self.leaves).sampling(field)

    def spill(self, field: Field) -> float:
        """Roughly the integral of p·|field| past the mesh, judged by its size on the boundary."""
        cells, corners, _ = self.law.geometry.boundary_facets
        middles = corners.mean(axis=1, keepdims=True)
        sizes = np.exp(self.log(middles, cells)) * abs(field(middles, cells))
        return float(0.03 * sizes.mean() * self.law.geometry.volumes.sum())


def switches_of(*functions: Function | None) -> Field | None:
    """The switches of all the functions as one field, or None if they have none."""
    kinked = [f for f in functions if f is not None and switch_sides(f)]
    return (lambda points, _: np.concatenate([f.switches(points) for f in kinked])) if kinked else None


@cache
def sparse_points(dim: int) -> Array:
    """A few barycentric points ``(dim + 1, q)`` that cover a cell."""
    return inset(barycentric(lagrange(dim, (12, 3, 2)[dim - 1]).nodes))


def _glance(log: Field, cells: Leaves) -> tuple[Array, Array]:
    """From a few samples of a logarithm, its mean in each cell and a generous bound on it."""
    (logs,) = cells.evaluate([log], sparse_points(len(cells.corners)))
    top = logs.max(axis=0)
    spread = np.where(top > -HUGE, top - logs.min(axis=0), np.inf)
    return logs.mean(axis=0), top + 0.5 * spread + 2
