"""What the boundary of a given mesh does to a step: it reflects the path, or stops it."""

import numpy as np
from scipy.spatial import KDTree

from femhjb.mesh.geometry import Geometry
from femhjb.mesh.quadrature import barycentric
from femhjb.paths.grid import Grid
from femhjb.support.arrays import Array, lengths

__all__ = ["Walls"]

_SAMPLES = {1: 0, 2: 4_000, 3: 20_000}  # points on the boundary, beside one for each facet
_SLACK = 0.2  # by which the nearest wall found may be farther than the nearest
_MOST_BOUNCES = 50
_ON_FACET = 1e-11


class Walls:
    """Steps are followed from cell to cell, so none cuts a corner or jumps a slit.

    A ``spread`` is the diffusion times the step's duration, ``(1, n)`` or ``(dim², n)``.
    """

    def __init__(self, geometry: Geometry, grid: Grid) -> None:
        self._geometry, dim = geometry, geometry.dim
        #: The cell across the facet opposite each vertex, or −1.
        self._neighbours = geometry.mesh.f2t.sum(axis=0)[geometry.facets] - np.arange(geometry.cells)
        facet, cell = np.nonzero(geometry.on_boundary)
        areas = lengths(geometry.normals[:, facet, cell])
        self._layer = geometry.volumes.sum() / areas.sum()  # nearer to a wall, steps stop shrinking

        owners = np.repeat(np.arange(cell.size), 1 + (_SAMPLES[dim] * areas / areas.sum()).astype(int))
        weights = np.random.default_rng(0).exponential(size=(dim + 1, owners.size))
        weights[facet[owners], np.arange(owners.size)] = 0
        samples = (geometry.corners[:, :, cell[owners]] * weights).sum(axis=1) / weights.sum(axis=0)
        distances, nearest = KDTree(samples.T).query(grid.points.T, eps=_SLACK)
        #: For each bin, the unit normal of the nearest wall.
        self._normals = (geometry.normals[:, facet, cell] / areas)[:, owners[nearest]]
        gap = 0.0 if dim == 1 else 6 / (dim - 1) * (areas.sum() / owners.size) ** (1 / (dim - 1))
        widths = lengths(np.reshape(np.meshgrid(*grid.widths, indexing="ij"), (dim, -1)))
        #: For each bin, a distance within which there is no wall.
        self._clearance = np.maximum(distances / (1 + _SLACK) - widths / 2 - gap, 0)

    def rates(self, bins: Array, drift: Array, diffusion: Array) -> Array:
        """A pace that shortens the steps towards a wall, where the scheme is of first order only."""
        variance, clearance = 2 * lengths(diffusion) + 1e-150, self._clearance[bins]
        speed = lengths(drift)
        layer = np.clip(variance / (speed + 1e-150) / 2, self._layer / 100, self._layer)
        reach = np.maximum(clearance, layer)
        return variance / reach**2 + speed / reach

    def reflect(
        self, starts: Array, ends: Array, spread: Array, bins: Array, rng: np.random.Generator
    ) -> None:
        """Push the ``ends`` back along the conormal Dn, by as much as their paths went past a wall.

        That is exact for one flat wall. An end that is still outside, as in a corner, is mirrored.
        """
        paths, cells, peaks = self._excursions(starts, ends, spread, bins, rng)
        starts = starts[:, paths]

        def push_back(paths: Array, overshoots: Array, normals: Array) -> None:
            ends[:, paths] -= (overshoots * normals).sum(axis=0) * _conormals(spread[:, paths], normals)[0]

        hit, places, _, normals = self._trace(starts, peaks, cells)
        push_back(paths[hit], (peaks - places)[:, hit], normals[:, hit])
        for _ in range(_MOST_BOUNCES):
            hit, starts, cells, normals = self._trace(starts, ends[:, paths], cells)
            paths, starts, cells = paths[hit], starts[:, hit], cells[hit]
            if not paths.size:
                return
            push_back(paths, 2 * (ends[:, paths] - starts), normals[:, hit])
        ends[:, paths] = starts

    def stop(self, starts: Array, ends: Array, spread: Array, bins: Array, rng: np.random.Generator) -> Array:
        """The numbers of the paths that touched a wall on the way. Their ``ends`` are moved to that place."""
        paths, cells, peaks = self._excursions(starts, ends, spread, bins, rng)
        touched, places, *_ = self._trace(starts[:, paths], peaks, cells)
        crossed, crossings, *_ = self._trace(starts[:, paths], ends[:, paths], cells)
        stopped = touched | crossed
        ends[:, paths[stopped]] = np.where(crossed, crossings, places)[:, stopped]
        return paths[stopped]

    def _excursions(
        self, starts: Array, ends: Array, spread: Array, bins: Array, rng: np.random.Generator
    ) -> tuple[Array, Array, Array]:
        """The paths that may have met a wall, their first cells, and their farthest points towards it.

        A path may cross and come back within a step. A Brownian bridge that moves by m with variance s²
        gets as far as m/2 + √(m²/4 + s²E/2), with E exponentially distributed.
        """
        moves, normals = ends - starts, self._normals.take(bins, axis=1)
        conormals, across = _conormals(spread, normals)
        bulge = np.sqrt((moves * normals).sum(axis=0) ** 2 / 4 + across * rng.exponential(size=bins.size))
        peaks = moves / 2 + bulge * conormals
        paths = np.flatnonzero(np.maximum(lengths(moves), lengths(peaks)) > self._clearance[bins])
        return paths, self._geometry.locate(starts[:, paths]), (starts + peaks)[:, paths]

    def _trace(self, starts: Array, ends: Array, cells: Array) -> tuple[Array, Array, Array, Array]:
        """Whether each segment meets a wall; and if so where, in which cell, and the unit normal there."""
        geometry, cells, walking = self._geometry, cells.copy(), np.arange(cells.size)
        hit, places, normals = np.zeros(cells.size, bool), starts.copy(), np.zeros(starts.shape)
        for _ in range(geometry.cells + 1):
            if not walking.size:
                break
            first, last = (
                barycentric(geometry.to_reference(points[:, walking], cells[walking]))
                for points in (starts, ends)
            )
            leaves = (last < -_ON_FACET) & (last < first)
            shares = np.divide(first, first - last, out=np.full(first.shape, np.inf), where=leaves)
            onward = leaves.any(axis=0)
            walking, shares = walking[onward], shares[:, onward]
            facets, shares = shares.argmin(axis=0), shares.min(axis=0)
            following = self._neighbours[facets, cells[walking]]
            wall = following < 0
            ended = walking[wall]
            hit[ended] = True
            places[:, ended] += shares[wall].clip(0) * (ends[:, ended] - starts[:, ended])
            outward = geometry.normals[:, facets[wall], cells[ended]]
            normals[:, ended] = outward / lengths(outward)
            walking = walking[~wall]
            cells[walking] = following[~wall]
        return hit, places, cells, normals


def _conormals(spread: Array, normals: Array) -> tuple[Array, Array]:
    """Dn / nᵀDn and nᵀDn. With no noise across the wall, the first is the normal."""
    if len(spread) == 1:
        return normals, spread[0].clip(0)
    pushed = np.einsum("ijn,jn->in", spread.reshape(len(normals), len(normals), normals.shape[1]), normals)
    across = (pushed * normals).sum(axis=0)
    noisy = across > 1e-9 * lengths(spread)
    return np.divide(pushed, across, out=normals.copy(), where=noisy), across.clip(0)
