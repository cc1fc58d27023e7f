"""Cutting a high-order mesh into simplices so small that linear interpolation looks smooth."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from skfem import Mesh

from femhjb.domain.base import Domain
from femhjb.domain.whole_space import WholeSpace
from femhjb.fem.lattice import small_simplices
from femhjb.fem.space import Space
from femhjb.mesh.generation import simplex_mesh
from femhjb.mesh.geometry import Geometry
from femhjb.mesh.refinement import bisect
from femhjb.plotting.simplices import Simplices
from femhjb.support.arrays import Array
from femhjb.support.errors import InputError

__all__ = ["ClippedMesh", "tessellate"]

_STEPS = {1: 500, 2: 110, 3: 28}  # the least number of points across the domain, roughly
_DENSITY_ERROR = {1: 1e-4, 2: 3e-3, 3: 3e-2}  # of linear interpolation, as a share of the peak
_SERIES_MASS = 0.99  # noise in a tail looks like unseen peaks, whose points every step of a series would hold
_MOST_ROUNDS = 30
_MOST_POINTS = 300_000  # no detail is added beyond this, though the mesh's own is kept


class ClippedMesh(NamedTuple):
    """The part of a mesh, with elements of some degree, that lies in the region of the ``domain``."""

    mesh: Mesh
    degree: int
    domain: Domain


def tessellate(
    region: ClippedMesh,
    log_densities: Sequence[Callable[[Array], Array]] = (),
    box: Array | None = None,
    detail: float = 1.0,
) -> Simplices:
    """A grid of the domain, or of enough of it to cover a ``box`` (dim, 2).

    It has the nodes of the mesh, more where the cells are large, and more again under the peaks of the
    densities whose logarithms at points ``(n, dim)`` are given. ``detail`` scales the added resolution.
    """
    mesh, dim, degree = region.mesh, region.mesh.dim(), max(region.degree, 3)
    extent = (
        np.full(dim, 2 * ball.radius)
        if isinstance(ball := region.domain, WholeSpace)
        else np.ptp(mesh.p, axis=1)
    )
    extent = extent if box is None else np.minimum(extent, np.ptp(box, axis=1))
    width = degree * extent.prod() ** (1 / dim) / (detail * _STEPS[dim])
    for _ in range(_MOST_ROUNDS):
        geometry = Geometry(mesh := _wanted(mesh, region, box))
        coarse = geometry.radii > 0.75 * width
        if not coarse.any() and log_densities:
            quadratic, enough = Space(geometry, 2), _SERIES_MASS if len(log_densities) > 1 else np.inf
            errors = np.max(
                [_interpolation_errors(quadratic, region, log, enough) for log in log_densities], 0
            )
            coarse = errors * (detail / degree) ** 2 > _DENSITY_ERROR[dim]
        if not coarse.any() or mesh.nvertices * degree**dim > _MOST_POINTS:
            break
        mesh, _ = bisect(mesh, coarse)
    space = Space(geometry, degree)
    grid = Simplices(space.nodes, space.dofs[small_simplices(space.element)].reshape(dim + 1, -1))
    return _part(grid.level_set(region.domain.distances(grid.points), 1 - 1e-12, filled=True), box)


def _wanted(mesh: Mesh, region: ClippedMesh, box: Array | None) -> Mesh:
    """The cells that may reach into the ball and the box."""
    kept = np.ones(mesh.nelements, bool)
    if isinstance(ball := region.domain, WholeSpace):
        corners = mesh.p[:, mesh.t] - ball.center[:, None, None]
        outward = corners.mean(axis=1)
        nearest = (corners * outward[:, None]).sum(axis=0).min(axis=0)
        kept = nearest <= ball.radius * np.linalg.norm(outward, axis=0)
    return simplex_mesh(*_part(Simplices(mesh.p, mesh.t).part(kept), box))


def _part(grid: Simplices, box: Array | None) -> Simplices:
    if box is None:
        return grid
    if not (kept := grid.touches(box)).any():
        raise InputError(f"The bounds {box.tolist()} lie outside the part of space that was solved.")
    return grid.part(kept)


def _interpolation_errors(
    quadratic: Space, region: ClippedMesh, log_density: Callable[[Array], Array], enough: float
) -> Array:
    """Roughly the error in each cell of a linear interpolant of p / max p, even if no node sees the peak.

    Such peaks are sought until the nodes see ``enough`` of the mass.
    """
    logs = log_density(region.domain.clipped(quadratic.nodes, 1).T)  # only the peaks in the region count
    seen = np.exp(logs)[quadratic.dofs].mean(axis=0) @ quadratic.geometry.volumes
    logs = (logs - logs.max(initial=-1e100)).clip(-1e9)[quadratic.dofs]
    element = quadratic.element
    curvature = abs(logs - element.indices / 2 @ logs[: element.dim + 1]).max(axis=0)
    return curvature * np.exp(np.minimum(logs.max(axis=0) + (seen < enough) * curvature / 2, 0))
