"""Where an evolving density starts, and a first mesh that does not miss it."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from skfem import Mesh

from femhjb.adaptive.loop import Unsolved
from femhjb.adaptive.pair import DegreePair
from femhjb.domain.fitting import fit_to_functions
from femhjb.fem.law import Law
from femhjb.fem.leaves import Leaves, Peaks
from femhjb.functions.function import Function, require_finite
from femhjb.hjb.pointwise import mean_diagonal
from femhjb.mesh.geometry import Geometry
from femhjb.mesh.refinement import bisect, fit_to_surface
from femhjb.support.arrays import Array
from femhjb.support.errors import InputError
from femhjb.support.validation import quoted

__all__ = ["FunctionLaw", "Spread", "fitted_to"]

_NARROWEST = 1e-8  # the least width of a density, in widths of the mesh


@dataclass(frozen=True, eq=False)
class FunctionLaw:
    """The law that is proportional to a user's function, and at rest."""

    geometry: Geometry
    function: Function

    def log(self, points: Array, cells: Array) -> Array:
        values = self.function(points)
        require_finite(values, points, "start")
        if values.min(initial=0) < 0:
            raise InputError(
                f"start must not be negative, but {quoted(self.function.source)} gives {values.min():g}."
            )
        return np.log(values, out=np.full(values.shape, -np.inf), where=values > 0)

    def velocity(self, points: Array, cells: Array) -> Array:
        return np.zeros(points.shape)

    def peaks(self, tol: float) -> Peaks:
        """The narrow features that may hold a share ``tol`` of the mass."""
        return Leaves.of(self.geometry.corners, tol).peaks_of(self.function, tol * self.mean / 10)

    @cached_property
    def mean(self) -> float:
        """The function's mean, as far as samples show it."""
        cells = Leaves.of(self.geometry.corners, 1.0).sampling(self.log)
        return float(cells.rule.weights[0] @ np.exp(cells.samples[0]) @ cells.volumes / cells.volumes.sum())


class Spread(NamedTuple):
    """A start with a density: its law, ln p at users' points ``(n, dim)``, and what its mesh hides."""

    law: Law
    log_density: Callable[[Array], Array]
    peaks: Peaks | None

    def log(self, points: Array) -> Array:
        """ln p at points ``(dim, ...)``."""
        return self.log_density(points.reshape(len(points), -1).T).reshape(points.shape[1:])


def fitted_to(
    pair: DegreePair, start: Array | Spread, first: float, tol: float, adapt: bool
) -> DegreePair | Unsolved:
    """A mesh with cells not far wider than a spread, or than a point becomes by the time ``first``."""
    mesh = pair.geometry.mesh
    peaks = _bulk(pair, start, tol) if isinstance(start, Spread) else _bloom(pair, start, first)
    if not adapt:
        return pair
    if isinstance(start, Spread):
        if isinstance(law := start.law, FunctionLaw):
            mesh = fit_to_functions(
                mesh, [law.function], tol * law.mean / 10, cells=np.arange(mesh.nelements)
            )
        mesh = fit_to_surface(mesh, lambda points: start.log(points) > -np.inf, snap=0.0)
    mesh = _resolving(mesh, peaks)
    if mesh is pair.geometry.mesh:
        return pair
    warm_start = pair.warm_start(mesh, pair.geometry.locate(Geometry(mesh).centroids), pair.potential)
    return Unsolved(warm_start, pair.domain, pair.degree, min(pair.tol, tol))


def _resolving(mesh: Mesh, peaks: Peaks) -> Mesh:
    while (coarse := peaks.hidden_by(Leaves.of(mesh.p[:, mesh.t], 1.0))).any():
        mesh, _ = bisect(mesh, coarse)
    return mesh


def _bloom(pair: DegreePair, point: Array, time: float) -> Peaks:
    geometry = pair.geometry
    diffusion = pair.low.value.response(point, geometry.locate(point)).diffusion
    width = math.sqrt(2 * time * mean_diagonal(diffusion)[0])
    if width < _NARROWEST * max(np.ptp(geometry.mesh.p), abs(point).max()):
        raise InputError(
            f"At time {time:g} the noise has spread the start by only {width:.1g}, which no mesh can "
            "resolve. Ask for a later time, or start from a density."
        )
    return Peaks(point, np.array([width / 3]))


def _bulk(pair: DegreePair, start: Spread, tol: float) -> Peaks:
    """The places that hold the mass. Raises `InputError` if the solution does not hold there."""
    cells = Leaves.of(start.law.geometry.corners, tol)
    cells = cells.split_while(start.peaks.hidden_by) if start.peaks else cells
    cells = cells.sampling(lambda points, _: start.log(points).clip(-1e100))
    leaves = cells.uncover(lambda log: log, tol / 100)
    masses = leaves.rule.weights[0][:, None] * np.exp(leaves.samples[0]) * leaves.volumes
    points = (leaves.rule.points.T @ leaves.corners).reshape(pair.geometry.dim, -1)
    beyond = pair.domain.locate(pair.geometry, points).reshape(masses.shape) < 0
    if (share := masses[beyond].sum() / masses.sum()) > 2 * max(tol, pair.tol):
        remedy = "Solve with a radius that covers it" if pair.far_cells.size else "Start within the mesh"
        raise InputError(f"The start has {share:.2g} of its mass where the solution does not hold. {remedy}.")
    centroids, radii = leaves[masses.sum(axis=0) > tol / len(leaves)].balls
    return Peaks(centroids, radii / 2)
