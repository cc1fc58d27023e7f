"""Mean hitting times to a tolerance, at the points that are asked for."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from skfem import Mesh

from femhjb.adaptive.discrete import DiscreteSolution
from femhjb.adaptive.estimate import ErrorEstimate
from femhjb.adaptive.loop import refine_until
from femhjb.adaptive.options import Options
from femhjb.adaptive.pair import DegreePair
from femhjb.diffusion.dynamics import Dynamics
from femhjb.diffusion.generator import Generator, Inverse, deep_wells
from femhjb.domain.bounded import Bounded
from femhjb.estimators.backward import (
    indicators,
    overflow,
    potentials,
    representable,
    require_confined,
    require_within_reach,
    truncation_at_passes,
)
from femhjb.estimators.target import Target
from femhjb.estimators.value import undecided
from femhjb.fem.linear import LinearSolveError
from femhjb.fem.newton import NewtonError
from femhjb.fem.space import Space
from femhjb.functions.function import as_function
from femhjb.mesh.geometry import Geometry
from femhjb.mesh.refinement import crossing, fit_to_surface
from femhjb.mesh.wells import Wells
from femhjb.problems.kinks import switch_sides
from femhjb.support.arrays import Array
from femhjb.support.errors import InputError
from femhjb.support.validation import quoted

__all__ = ["HittingTimes"]

_SLACK = 100  # a hitting time may err by this many tolerances


@dataclass(frozen=True, eq=False)
class _Times:
    """The solutions of −LT = 1 at the two degrees, on a mesh that is fitted to the region."""

    pair: DegreePair
    generators: list[Generator]
    inverse: Inverse
    """That of the higher degree."""
    wells: Wells
    values: list[Array]
    """Nodal values, divided by exp(``inverse.log_scale``)."""
    strays: Array
    """The cells that hold a part of the region which the mesh has missed."""
    misfits: Array
    """The share of each cell that lies on the wrong side of the region's surface."""
    lingering: Array
    """Nodal values, divided likewise, of the time spent next to a boundary that cuts off the whole space."""


class _Surface(NamedTuple):
    """Nodes on the mesh's version of the region's surface, an outer cell for each, and the true points."""

    nodes: Array
    cells: Array
    points: Array


class HittingTimes:
    """The mean time to reach a region, as a function of points ``(dim, n)``.

    A time can fall by a hundred orders of magnitude down one slope, and resolving every slope would cost
    far more than most questions need. So the mesh is refined when points need it, and then kept.
    """

    def __init__(self, pair: DegreePair, region: Any, tol: float, options: Options) -> None:
        self._pair, self._tol, self._options = pair, tol, options
        problem = pair.problem
        self._region = as_function(region, name="region", dim=problem.dim, parameters=problem.parameters)
        self._target = Target(self._region, np.ptp(pair.geometry.mesh.p))
        self._times: _Times | None = None
        self._fit(pair)

    def __call__(self, points: Array) -> Array:
        outside = ~self._target.near(points, self._target.skin)
        logarithms = np.full(outside.size, -np.inf)

        def spread(found: Array) -> Array:
            logarithms[outside] = found
            return logarithms

        if outside.any():
            estimator = partial(self._estimate, points=points[:, outside])
            outcome = refine_until(self._pair, estimator, self._tol, self._options, "mean hitting time")
            outcome.require(lambda _, estimate: np.exp(spread(estimate.result).clip(max=709)))
            assert outcome.best
            self._pair = outcome.best[0]
        return representable(logarithms, "mean hitting time")

    def _fit(self, pair: DegreePair) -> tuple[Space, Array, Array]:
        """The higher space on a fitted mesh, its cells in the region, and those with a missed part."""
        mesh: Mesh = pair.geometry.mesh
        # Moving a vertex avoids slivers, but could take it off another surface, or wipe out a small region.
        kinked = any(map(switch_sides, pair.problem.functions))
        snap = 0.15 if not kinked and self._target.within(mesh.p)[mesh.t].all(axis=0).any() else 0.0
        for surface in [*switch_sides(self._region), self._target.within, *self._target.surfaces(mesh)]:
            fitted = fit_to_surface(mesh, surface, snap)
            mesh, snap = fitted, snap if fitted is mesh else 0.0
        space = Space(Geometry(mesh), pair.high.space.degree)
        samples = self._target.within(space.points)
        inside = space.rule.weights @ samples > 0.5
        strays: Any = samples.any(axis=0) & ~np.isin(mesh.t, mesh.t[:, inside]).any(axis=0)
        if not samples.any() and not self._stopped(pair, space, inside).size:
            remedy = "It is empty, too small to be found, or never hit, as a point is in 2D and a curve in 3D"
            if pair.far_cells.size:
                remedy += ", or it lies further out: then solve with a radius that reaches it"
            raise InputError(
                f"No point of the mesh is in the region {quoted(self._region.source)}. {remedy}."
            )
        return space, inside, strays

    def _stopped(self, pair: DegreePair, space: Space, inside: Array) -> Array:
        """The nodes of the cells ``inside``, and of the facets that the region covers."""
        geometry, covered = space.geometry, self._target.facets(space.geometry)[0]
        if isinstance(pair.domain, Bounded):
            (_, corners, normals), given = geometry.boundary_facets, Geometry(pair.domain.mesh)
            covered[geometry.on_boundary] |= self._target.covers(given, corners.mean(axis=1), normals)
        return np.unique(space.dofs[(space.element.indices == 0) @ covered | inside])

    def _estimate(self, pair: DegreePair, points: Array) -> ErrorEstimate[Array]:
        """The result holds the logarithms of the times."""
        if self._times is None or self._times.pair is not pair:
            space, inside, strays = self._fit(pair)
            if not self._stopped(pair, space, inside).size:
                return ErrorEstimate(points[0], math.inf, _to_parents(pair, space, strays.astype(float)))
            try:
                self._times = self._solve(pair, space, inside, strays)
            except (NewtonError, LinearSolveError):
                return undecided(pair)
        times = self._times
        (low, high), inverse = times.generators, times.inverse
        space, cells = high.space, high.space.geometry.locate(points)

        def at_points(space: Space, values: Array) -> Array:
            return space.interpolate(values[space.dofs], points, cells)

        coarse, fine = at_points(low.space, times.values[0]), at_points(space, times.values[1])
        size = np.maximum(abs(fine), 1e-300)
        errors = np.where(fine > 0, 3 * abs(fine - coarse) / np.maximum(size, abs(coarse)), 2)
        urgent = errors > _SLACK * self._tol * (errors.max() > _SLACK * self._tol)
        urgent[errors.argmax()] = True
        # Next to the region T is small, but in proportion to its values further out.
        peaks = abs(times.values[1][space.dofs]).max(axis=0)
        scale = np.maximum(
            size, 0.3 * peaks[cells] * np.isin(space.dofs[:, cells], inverse.stopped).any(axis=0)
        )[urgent].min()
        height = at_points(space, high.potential)[urgent].max()
        around = np.zeros(space.mesh.nvertices)
        np.maximum.at(around, space.mesh.t, np.broadcast_to(peaks, space.mesh.t.shape))
        rough = 3 * times.misfits**2 * around[space.mesh.t].max(axis=0)
        own, inherited, unseen = indicators(
            low, high, times.wells, inverse.rims, times.values[1], scale, height, rough, stops=True
        )
        # The degrees share the mesh's version of the region, and on a coarse mesh they can agree by chance.
        error, shares = max(errors.max(), 0.3 * min(own.max(), 1)) + unseen, np.minimum(own + inherited, 1)
        shares[np.r_[cells[fine == 0], np.flatnonzero(times.strays)]] = shares.max() or 1
        if times.strays.any() and self._options.enforced:
            error = math.inf

        free = np.setdiff1d(space.nodes_on(high.dynamics.far_field), inverse.stopped)
        lingering = (at_points(space, times.lingering) / size)[errors < 0.1].max(initial=0)
        if lingering > 0.5:
            require_confined(high, free, space.dofs[:, cells], "finite mean hitting time")
        spill = lingering + overflow(high, times.wells, times.values[1], size.min(), free)
        cut_off = reach = 0.0
        if error < 0.3 and self._options.enforced:
            parts = pair, high, times.wells, times.values[1], size.min()
            require_within_reach(*parts)
            cut_off, reach = truncation_at_passes(*parts, self._tol)
        logarithms = np.log(size) + inverse.log_scale
        return ErrorEstimate(
            logarithms,
            error / _SLACK,
            _to_parents(pair, space, shares),
            truncation=min(max(spill / (10 * self._tol), cut_off), 100),
            reach=reach,
        )

    def _solve(self, pair: DegreePair, space: Space, inside: Array, strays: Array) -> _Times:
        spaces = Space(space.geometry, pair.low.space.degree), space
        generators = [
            _generator(*parts)
            for parts in zip((pair.low, pair.high), potentials(pair, self._tol), spaces, strict=True)
        ]
        stopped = [self._stopped(pair, each, inside) for each in spaces]
        wells = deep_wells(generators[1].dynamics, generators[1].potential, stopped[1])
        values, scales = [], []
        for corrections, generator, nodes in zip((2, 3), generators, stopped, strict=True):
            space, source = generator.space, np.ones_like(generator.heights)
            inverse = Inverse(generator, wells, nodes)
            times, surface = inverse(source), self._surface(space, inside)
            # Facets only approximate a curved surface, so T is made to vanish on the true one instead.
            for _ in range(corrections if surface.nodes.size else 0):
                ends = np.zeros(space.size)
                ends[surface.nodes] = times[surface.nodes] - space.interpolate(
                    times[space.dofs], surface.points, surface.cells
                )
                times = inverse(source, ends[inverse.stopped])
            times[space.dofs[:, inside]] *= np.isin(space.dofs[:, inside], surface.nodes)
            values.append(times)
            scales.append(inverse.log_scale)
        values[0] *= math.exp(min(scales[0] - scales[1], 200))
        lingering = inverse(source * generator.dynamics.far_field.any(axis=0))
        misfits = space.rule.weights @ (self._target.within(space.points) != inside)
        misfits += np.sqrt(self._target.facets(space.geometry)[1].max(axis=0))
        return _Times(pair, generators, inverse, wells, values, strays, misfits, lingering)

    def _surface(self, space: Space, inside: Array) -> _Surface:
        """The nodes between the cells ``inside`` and the others that are not on the region's true surface."""
        indicator = np.isin(space.mesh.t, space.mesh.t[:, inside])
        touching = np.flatnonzero(~inside & indicator.any(axis=0))
        outward = (space.geometry.normals[:, :, touching] * indicator[:, touching]).sum(axis=1)
        slot, cell = np.nonzero(np.isin(space.dofs[:, touching], space.dofs[:, inside]))
        nodes, cells = space.dofs[slot, touching[cell]], touching[cell]
        normals = np.array([np.bincount(nodes, part[cell], space.size) for part in outward])
        # Of the cells at a node, the largest extrapolates best.
        order = np.argsort(-space.geometry.volumes[cells])
        nodes, first = np.unique(nodes[order], return_index=True)
        cells = cells[order][first]
        reach = normals[:, nodes] / (np.linalg.norm(normals[:, nodes], axis=0) + 1e-300)
        reach *= 0.25 * space.geometry.widths[cells]
        near, far = space.nodes[:, nodes] - reach, space.nodes[:, nodes] + reach
        share = crossing(self._target.within, near, far)
        off = (self._target.within(near) != self._target.within(far)) & (abs(share - 0.5) > 1e-9)
        return _Surface(nodes[off], cells[off], (near + 2 * share * reach)[:, off])


def _generator(solved: DiscreteSolution, potential: Array, space: Space) -> Generator:
    """The generator of the optimal process on another mesh of the same domain."""
    own, points = solved.value.space, space.points.reshape(space.dim, -1)
    _, drift, diffusion = solved.value.response(points, own.geometry.locate(points))
    heights = own.interpolate(potential[own.dofs], space.nodes, own.geometry.locate(space.nodes))
    return Generator(
        Dynamics(space, drift, diffusion, solved.norm.domain.boundary(space.geometry).far_field), heights
    )


def _to_parents(pair: DegreePair, space: Space, shares: Array) -> Array:
    """The largest of the ``shares`` of a fitted mesh in each cell of the pair."""
    parents = np.zeros(pair.geometry.cells)
    np.maximum.at(parents, pair.geometry.locate(space.geometry.centroids), shares)
    return parents
