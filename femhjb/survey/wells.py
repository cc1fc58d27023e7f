"""Where a landscape lives: its wells, their widths and the reach of its level sets, found with no mesh."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy.spatial import KDTree

from femhjb.functions.function import Function, require_finite
from femhjb.support.arrays import Array
from femhjb.support.errors import InputError
from femhjb.survey.bounding import bounded_minima
from femhjb.survey.descent import (
    descend,
    directions,
    grid_minima,
    noise,
    ray_minima,
    sample,
    sphere_minima,
    star,
)

__all__ = ["Survey", "survey"]

_RELEVANT = 40  # temperatures above the minimum, beyond which a Gibbs law has no mass
_HORIZON = 1e7  # thermal lengths; much further out, cancelling terms of a formula leave only rounding
_MAX_WELLS = 2000
_MAX_ON_RING = 24
_GRID_SIDE = {1: 2048, 2: 144, 3: 80}
_MAX_GRID_SIDE = {1: 40_000, 2: 400, 3: 90}
_RADII = 2.0 ** np.arange(-44, 64)


@dataclass(frozen=True, eq=False)
class Survey:
    """The local minima ``wells`` (dim, m) of a landscape, lowest first, and their ``depths`` (m,)."""

    wells: Array
    depths: Array
    _landscape: Function = field(repr=False)
    _temperature: float = field(repr=False)
    _on_ring: Array = field(repr=False)  # (m,)
    _seen: Array = field(repr=False)  # (dim + 1, n): points, with the landscape in the last row

    @property
    def minimum(self) -> float:
        """The least value of the landscape."""
        return float(self.depths[0])

    @np.errstate(all="ignore")
    def widths(self, level: float) -> Array:
        """Roughly the shortest way (m,) from each well to a rise of ``level``, or to its rim if nearer."""
        radii, rises, rims = self._profiles
        outer = np.clip((rises < level).sum(axis=1), 1, len(radii) - 1)
        low, high = (np.log(rises[np.arange(len(outer)), index]) for index in (outer - 1, outer))
        share = np.nan_to_num((np.log(level) - low) / (high - low), nan=1).clip(0, 1)
        return np.minimum(radii[outer] * 2 ** (share - 1), rims)

    @np.errstate(all="ignore")
    def reach(self, center: Array, level: float) -> float:
        """The radius of a ball about ``center`` that just holds all points with f ≤ minimum + ``level``.

        It is inf if that set goes on past 1e150. Where f overflows or is NaN, it counts as higher.
        """
        center, top = np.asarray(center, dtype=float), self.minimum + level
        inside = self._seen[:-1, self._seen[-1] <= top] - center[:, None]
        lengths = np.linalg.norm(inside, axis=0)
        leads = inside[:, np.unique([lengths.argmax(), *inside.argmax(axis=1), *inside.argmin(axis=1)])]
        leads = leads[:, np.linalg.norm(leads, axis=0) > lengths.max() / 2]
        radius, ratio = max(lengths.max(), _RADII[0]), 1.04
        while radius < 1e150:
            radii = np.minimum(radius * ratio ** np.arange(1, 21), 1e150)
            points, values, sphere = sphere_minima(self._landscape, center, radii, self._temperature, leads)
            passed = sphere[values <= top].max(initial=-1)
            if passed >= 0:
                radius = radii[passed]
                leads = points[:, (sphere == passed) & (values <= top)][:, :4] - center[:, None]
            if passed == len(radii) - 1:
                ratio = ratio**10
            elif ratio > 1.05:
                ratio = ratio**0.1
            else:
                return float(1.02 * ratio * radius)
        return np.inf

    @cached_property
    def _profiles(self) -> tuple[Array, Array, Array]:
        """Radii (k,), the most that f rises from each well within them (m, k), and the nearest rims (m,)."""
        dim = len(self.wells)
        units = np.hstack([np.eye(dim), -np.eye(dim)])
        extent = self.reach(self.wells[:, 0], self._temperature) + np.ptp(self.wells, axis=1).max()
        radii = min(extent, _RADII[-1]) * 2.0 ** np.arange(-40, 21)
        values = sample(self._landscape, self.wells[:, None, :, None] + units[:, :, None, None] * radii)
        highest = np.maximum.accumulate(values, axis=-1)
        rises = np.maximum(highest.max(axis=0) - self.depths[:, None], 0)
        # A chord of a ring of minima also crosses a hump, but one far lower than the walls.
        hump = 0.1 * self._on_ring[:, None] * np.roll(rises, 2, axis=1)
        lost = 100 * noise(values, self._temperature)
        risen = highest > self.depths[:, None] + lost  # a search can stop just short of a kink's tip
        past_rim = (risen & (values < highest - hump - lost)).any(axis=0)
        return radii, rises, np.where(past_rim, radii / 2, np.inf).min(axis=1)


@np.errstate(all="ignore")
def survey(landscape: Function, temperature: float) -> Survey:
    """Find the wells of a landscape, at the hottest ``temperature`` in play.

    A formula is bounded on boxes. A callable is only sampled, which can miss a well much narrower than a
    fiftieth of its distance from the others. The search ends at about 1e7 thermal lengths.
    A flat, convex floor counts as one well.
    Raises InputError if f has no stationary law on the whole space, or is not finite where it is low.
    """
    search = _Search(landscape, temperature)
    search.look_from_origin()
    visited = np.full((landscape.dim, 1), np.inf)
    for _ in range(6):
        lowest = search.wells[:, : 3 if search.zooms and len(search.depths) < 12 else 1]
        fresh = lowest[:, ~(lowest[:, :, None] == visited[:, None]).all(axis=0).any(axis=1)]
        if not fresh.size:
            break
        search.look_around(fresh)
        visited = np.hstack([visited, fresh])
    for _ in range(8):
        if not search.look_between():
            break
    seen = np.hstack([*search.seen, np.vstack([search.wells, search.depths])])
    return Survey(search.wells, search.depths, landscape, temperature, search.on_ring, seen)


class _Search:
    """The wells found so far, and the ways to look for more."""

    def __init__(self, landscape: Function, temperature: float) -> None:
        self.f, self.temperature, self.dim = landscape, temperature, landscape.dim
        self.wells, self.depths = np.empty((self.dim, 0)), np.empty(0)
        self.on_ring = np.empty(0, dtype=bool)
        self.seen: list[Array] = []
        self.radii = _RADII
        # Bounds find the narrow wells of a formula. A callable needs finer grids, and zooms on their spikes.
        self.zooms, self.side = (
            (16, _GRID_SIDE[self.dim]) if callable(landscape.source) else (0, _GRID_SIDE[self.dim] * 2 // 3)
        )

    def look_from_origin(self) -> None:
        """Find the scale of length, check that f confines, and follow its valleys down to the first wells."""
        origin = np.zeros(self.dim)
        values = sample(self.f, star(origin, _RADII))
        if np.isinf(values).all() or (np.isfinite(values[:, 0]).any() and np.isinf(self.f(origin[:, None]))):
            require_finite(self.f(origin[:, None]), origin[:, None], "landscape")
        # Along each ray: how far it is to a rise of one temperature, and to a rise of a million.
        least = np.minimum.accumulate(values, axis=1)
        rise = (values - least - 1e-9 * np.abs(least)) / self.temperature
        near, far = (_RADII[(rise > h).argmax(axis=1)[(rise > h).any(axis=1)]] for h in (1, 1e6))
        length = near.max() if near.size else 1.0
        inner = min(1e-9 * length, 0.01 * near.min(initial=length))
        outer = _HORIZON * max(length, 1e-3 * far.max(initial=0))
        self.radii = 2 ** np.arange(np.log2(inner), np.log2(outer), 0.5)

        radii = self.radii[self.radii > length / 4][::2]
        points, values, sphere = sphere_minima(self.f, origin, radii, self.temperature)
        self.seen.append(np.vstack([points, values]))
        order = np.lexsort((values, sphere))
        floor = order[np.searchsorted(sphere[order], np.arange(len(radii)))]
        points, values = points[:, floor], values[floor]
        starts, cells, rays = self._rays(origin)
        _require_confining(self.f, points, values, rays, self.temperature)
        dips = 1 + np.flatnonzero((values[1:-1] < values[:-2]) & (values[1:-1] <= values[2:]))
        self._add(
            np.hstack([starts, points[:, dips]]),
            np.hstack([cells, np.tile(0.1 * radii[dips], (self.dim, 1))]),
        )

    def look_around(self, centers: Array) -> None:
        """Look along rays from some wells (dim, k), and on a grid that is finest at the lowest of all."""
        found = []
        for center in centers.T:
            starts, cells, rays = self._rays(center)
            found.append((starts, cells))
            if (center == self.wells[:, 0]).all():
                self._require_finite_near(center, rays)
                # Barriers far below the temperature get a grid on their own scale.
                falls = rays[:, 1:] < rays[:, :-1] - 1e3 * noise(rays[:, :-1], self.temperature)
                relief = np.max(rays[:, :-1][falls] - self.depths[0], initial=0)
                for energy in [self.temperature, relief][: 1 + (0 < relief < self.temperature / 4)]:
                    found.append(grid_minima(self.f, self._graded_axes(center, rays, energy), self.zooms))
                if not self.zooms:
                    reach = self.radii[0] * 1e6, self.radii[-1]
                    found.append(bounded_minima(self.f, center, reach, self.depths[0], self.temperature))
        self._add(*map(np.hstack, zip(*found, strict=True)))

    def look_between(self) -> bool:
        """Cover the wells with a grid that resolves their spacing. Tell if another look is worthwhile."""
        wells, before = self.wells[:, ~self.on_ring], self.depths
        count = wells.shape[1]
        if count < 2:
            return False
        gaps, near = KDTree(wells.T).query(wells.T, range(2, min(count, 2 * self.dim + 1) + 1))
        gap = np.sort(gaps[:, 0])[count // 10]
        margin = 0.2 * np.ptp(wells, axis=1) + (2 if count >= 6 else 0.7) * gap
        low, high = wells.min(axis=1) - margin, wells.max(axis=1) + margin
        sides = np.clip(4.3 * (high - low) / gap, _GRID_SIDE[self.dim] // 3, _MAX_GRID_SIDE[self.dim])
        self._add(*grid_minima(self.f, list(map(np.linspace, low, high, sides.astype(int))), self.zooms))
        if 6 <= count < _MAX_WELLS:
            # The outer wells of a lattice are too shallow for a grid: continue each row by one.
            beyond = (2 * wells[:, :, None] - wells[:, near]).reshape(self.dim, -1)
            self._add(beyond, np.tile(0.15 * gaps.ravel(), (self.dim, 1)))
        return (~self.on_ring).sum() > count or self.depths.sum() < before.sum() - self.temperature

    def _rays(self, center: Array) -> tuple[Array, Array, Array]:
        """The dips (dim, n) on rays from ``center``, the spacing there (dim, n), and all the values."""
        points = star(center, self.radii)
        values = sample(self.f, points)
        self.seen.append(np.vstack([points, values[None]]).reshape(self.dim + 1, -1))
        dips = ray_minima(values, self.dim)
        # Close to the centre f is level but for rounding, and its dips there are all one.
        level = np.abs(values - values[0, 0]) < 1e3 * noise(values[0, 0], self.temperature)
        first = level.all(axis=0).argmin()
        dips[0, first], dips[1:, first], dips[:, :first] = dips[:, : first + 1].any(), False, False
        ray, ring = np.nonzero(dips)
        cells = self.radii[ring] * np.where(ring > first, 0.3, 2)
        return points[:, ray, ring], np.tile(cells, (self.dim, 1)), values

    def _graded_axes(self, center: Array, rays: Array, energy: float) -> list[Array]:
        """Axes that span the low part of the ``rays`` from ``center``, finest where f rises by ``energy``."""
        units = directions(self.dim)[0]
        core, span = (
            1.3 * units * np.where(rays <= self.depths[0] + level, self.radii, self.radii[0]).max(axis=1)
            for level in (2 * energy, _RELEVANT * energy)
        )
        scales = np.abs(core).max(axis=1)
        low, high = np.arcsinh(span.min(axis=1) / scales), np.arcsinh(span.max(axis=1) / scales)
        return list((center + scales * np.sinh(np.linspace(low, high, self.side))).T)

    def _require_finite_near(self, center: Array, rays: Array) -> None:
        """Refuse a landscape that is not finite next to a low point on the ``rays`` from its minimum."""
        low = rays < self.depths[0] + _RELEVANT * self.temperature
        broken = ~np.isfinite(rays) & np.hstack([np.ones_like(low[:, :1]), low[:, :-1]])
        if broken.any():
            points = star(center, self.radii)[:, broken]
            require_finite(self.f(points), points, "landscape")
        if self.f(center[:, None] * (1 + 1e-11))[0] > self.depths[0] + self.temperature:
            raise InputError(
                f"The landscape is not finite at {_show(center)}: it has a pole. Smooth it there."
            )

    def _add(self, starts: Array, cells: Array) -> None:
        """Descend from those ``starts`` that have no known well in their cell, and keep each well once."""
        if self.depths.size:
            nearest = self.wells[:, KDTree(self.wells.T).query(starts.T)[1]]
            unknown = np.flatnonzero((np.abs(starts - nearest) > cells).any(axis=0))[: 2 * _MAX_WELLS]
            starts, cells = starts[:, unknown], cells[:, unknown]
        if not cells.size:
            return
        points, values = descend(self.f, starts, cells, self.temperature)
        lost = (values == np.inf) & (self.depths.size > 0 or np.isfinite(values).any())
        if not np.isfinite(values[~lost]).all():
            require_finite(self.f(points[:, ~lost]), points[:, ~lost], "landscape")
        points, values = np.hstack([self.wells, points]), np.append(self.depths, values)
        # A known well stays ahead of a copy that is lower by rounding alone.
        handicap = noise(values, self.temperature) * (np.arange(len(values)) >= len(self.depths))
        order = np.argsort(values + handicap, kind="stable")[: np.isfinite(values).sum()]
        order = order[self._distinct(points[:, order], values[order])]
        order = order[np.argsort(values[order], kind="stable")]
        keep, on_ring = self._thin_rings(points[:, order], values[order])
        order, self.on_ring = order[keep][:_MAX_WELLS], on_ring[keep][:_MAX_WELLS]
        self.wells, self.depths = points[:, order], values[order]

    def _distinct(self, points: Array, values: Array) -> Array:
        """The indices of the sorted ``points`` that a barrier parts from each earlier one nearby."""
        shares = np.array([1e-3, 0.006, 0.02, 0.06, 0.15, 0.47, 0.83])[:, None]
        keep = np.sort(np.unique(points, axis=1, return_index=True)[1])
        while len(keep) > 1:
            x, f = points[:, keep], values[keep]
            near = KDTree(x.T).query(x.T, min(len(keep), 5))[1]
            later, column = np.nonzero(near < np.arange(len(keep))[:, None])
            between = x[:, None, later] + shares * (x[:, near[later, column]] - x[:, later])[:, None]
            joined = sample(self.f, between).max(axis=0) <= f[later] + 4 * noise(
                f[later], 300 * self.temperature
            )
            if not joined.any():
                break
            keep = np.delete(keep, later[joined])
        return keep

    def _thin_rings(self, points: Array, values: Array) -> tuple[Array, Array]:
        """Masks of the sorted wells to keep, and of those that lie on a curve or surface of minima."""
        keep, on_ring = np.ones(len(values), dtype=bool), np.zeros(len(values), dtype=bool)
        depth = np.append(0, np.cumsum(np.diff(values) > 1e3 * noise(values[1:], self.temperature)))
        crowd = np.flatnonzero(np.bincount(depth)[depth] >= 6)
        if crowd.size and self.dim > 1:
            # Nudged towards its neighbour, a lone well comes back, and a point on a ring does not.
            x = points[:, crowd]
            gaps, near = (column[:, 0] for column in KDTree(x.T).query(x.T, [2]))
            back, _ = descend(
                self.f, x + 0.05 * (x[:, near] - x), np.tile(0.01 * gaps, (self.dim, 1)), self.temperature
            )
            on_ring[crowd] = np.linalg.norm(back - x, axis=0) > 0.02 * gaps
        for ring in np.unique(depth[on_ring]):
            members = np.flatnonzero(depth == ring)
            if on_ring[members].mean() > 0.5:
                on_ring[members], keep[members] = True, False
                distance = np.full(len(members), np.inf)
                for _ in range(_MAX_ON_RING):
                    pick = members[distance.argmax()]
                    keep[pick] = True
                    distance = np.minimum(
                        distance, np.linalg.norm(points[:, members].T - points[:, pick], axis=1)
                    )
        return keep, on_ring


def _require_confining(
    landscape: Function, points: Array, floor: Array, rays: Array, temperature: float
) -> None:
    """Refuse a landscape unless its ``floor``, the least values on doubling spheres, rises at the far end."""
    far, before = floor[-4:].min(), floor[-12:-7]
    plunges = floor.min() < -1e30 * temperature  # further out, overflow may have turned into +inf or NaN
    if not plunges and (
        far > before.max() + 0.01 * (temperature + before.max() - floor.min()) or far == np.inf
    ):
        return
    last = len(floor) - 4 + floor[-4:].argmin()
    # Rounding can sink the far end of a flat valley, but not the middle.
    level = np.ptp(floor[-16:-12]) < 1e-6 * temperature < np.ptp(rays[:, -30])
    if plunges or (not level and far < before.min() - 0.01 * (temperature + np.ptp(floor[:-7]))):
        last = np.argmax(floor <= max(floor.min(), floor[0] - 1e3 * temperature))
        cause = f"is unbounded below: it falls to {floor[last]:.4g} at {_show(points[:, last])}, and further"
    elif rays[:, -4:].max() >= 2 * rays[:, :-14].max() - floor.min() + temperature:
        direction = np.round(points[:, last] / np.linalg.norm(points[:, last]), 3) + 0.0
        cause = f"is flat along the direction {_show(direction)}"
    else:
        cause = f"is bounded: it is still {floor[last]:.4g} at {_show(points[:, last])}"
    raise InputError(
        f"The landscape {cause}. It has no stationary law on the whole space; "
        "add a confining term or give a mesh."
    )


def _show(point: Array) -> str:
    return "(" + ", ".join(f"{x:.4g}" for x in point) + ")"
