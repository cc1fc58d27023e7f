"""The coefficients of the optimal process at one time, tabulated so that a step need not solve for them."""

import numpy as np

from femhjb.paths.coefficients import Coefficients, split
from femhjb.paths.grid import Grid
from femhjb.paths.pace import pace
from femhjb.support.arrays import Array, lengths
from femhjb.support.errors import ConvergenceError
from femhjb.support.validation import COORDINATES, described

__all__ = ["Table"]

_ACCURACY = 1e-2  # at single points; the errors have mean zero in each bin, so paths feel far less
_MOST_CHECKS = 20_000


class Table:
    """In each bin, the affine function with the coefficients' own mean and slope.

    Where the neighbours or the mesh's quadrature points show a bad fit, the exact coefficients serve.
    """

    def __init__(self, exact: Coefficients, grid: Grid) -> None:
        from scipy.ndimage import distance_transform_edt

        self.exact, self._grid, dim = exact, grid, len(grid.shape)
        distances = exact.domain.distances(grid.points)
        held, covered = distances <= 1, distances <= exact.reach
        known = exact(grid.points[:, covered])
        rows = np.full((len(known), covered.size), np.nan)
        rows[:, covered] = known
        self._held, self.held_rows = held, rows[:, held]
        costs = rows[0, held & ~np.isnan(rows[0])]
        costs = costs if costs.size else np.zeros(1)
        self._typical_cost = np.median(costs)
        self._length = exact.domain.radius or float(np.ptp(grid.points, axis=1).max())
        # The cost is H less b·∇v + D:∇²v, so it carries the rounding of those terms even where it is zero.
        _, drift, diffusion = split(np.nan_to_num(self.held_rows), dim)
        crossing = (lengths(drift) + lengths(diffusion) / self._length) / self._length
        terms = np.ptp(exact.value.values) * crossing.max(initial=0) + abs(self._typical_cost)
        self._cost_scale = np.ptp(costs) + 1e-6 * terms + 1e-150

        # Rates are needed in every bin, so one whose centre lies outside takes that of the nearest inside.
        gridded = rows.reshape(-1, *grid.shape)
        nearest = distance_transform_edt(np.isnan(gridded[0]), return_distances=False, return_indices=True)
        rates = pace(grid, gridded, self._cost_scale, self._length)
        self.rates = np.nan_to_num(rates[tuple(nearest)]).ravel()
        self.usual_rate = float(np.median(self.rates[held]))

        means, slopes, misfits = (part.reshape(*part.shape[:-dim], -1) for part in _fit(grid, gridded))
        self._slopes, self._intercepts = slopes, means - np.einsum("irb,ib->rb", slopes, grid.points)
        self._intercepts[:, ~self._fits(rows, misfits)] = np.nan
        checks = exact.value.space.points.reshape(dim, -1)
        checks = checks[:, :: 1 + checks.shape[1] // min(_MOST_CHECKS, covered.size)]
        bins, wanted = grid.bins(checks), exact(checks)
        self._intercepts[:, bins[~self._fits(wanted, self._affine(checks, bins) - wanted)]] = np.nan

    def __call__(self, points: Array, bins: Array) -> Array:
        """The rows of `Coefficients` at points ``(dim, n)``, which lie in these bins of the grid."""
        rows = self._affine(points, bins)
        if (missing := np.flatnonzero(np.isnan(rows[0]))).size:
            rows[:, missing] = exact = self.exact(points[:, missing])
            if np.isnan(exact[0]).any():
                place = described(COORDINATES[: len(points)], points[:, missing[np.isnan(exact[0]).argmax()]])
                raise ConvergenceError(
                    f"A path reached {place}, where the solution gives no policy. Solve with a larger "
                    "radius, or take a shorter step."
                )
        return rows

    def missed_share(self, exact: Coefficients, expected: Array, slack: Array) -> float:
        """The share of the bins in the region in which rows like `held_rows` do not fit ``exact``."""
        rows = exact(self._grid.points[:, self._held])
        errors = (abs(expected - rows) - slack).clip(0)
        return float(np.mean(~self._fits(rows, errors) & ~np.isnan(errors[0])))

    def _affine(self, points: Array, bins: Array) -> Array:
        rows, term = np.empty((len(self._intercepts), bins.size)), np.empty(bins.size)
        for number, row in enumerate(rows):
            self._intercepts[number].take(bins, out=row, mode="clip")
            for slopes, coordinate in zip(self._slopes[:, number], points, strict=True):
                slopes.take(bins, out=term, mode="clip")
                term *= coordinate
                row += term
        return rows

    def _fits(self, rows: Array, errors: Array) -> Array:
        """Whether errors are small beside the coefficients; for the drift, also beside the noise."""
        dim = len(self._grid.shape)
        cost, drift, diffusion = split(rows, dim)
        cost_error, drift_error, diffusion_error = split(errors, dim)
        spread = lengths(diffusion)
        return (
            (abs(cost_error) <= _ACCURACY * (self._cost_scale / 10 + abs(cost - self._typical_cost)))
            & (lengths(drift_error) <= _ACCURACY * (lengths(drift) + 10 * spread / self._length))
            & (lengths(diffusion_error) <= _ACCURACY * spread)
        )


def _fit(grid: Grid, values: Array) -> tuple[Array, Array, Array]:
    """Each bin's mean, slopes ``(dim, rows, ...)`` and misfit, by parabolas through its neighbours."""
    means, slopes, misfits = values.copy(), [], np.zeros(values.shape)
    for axis, (centers, widths) in enumerate(zip(grid.centers, grid.widths, strict=True)):
        gaps = np.diff(centers, prepend=np.nan, append=np.nan)
        before, after = grid.along(axis, gaps[:-1]), grid.along(axis, gaps[1:])
        back = np.diff(values, axis=axis + 1, prepend=np.nan) / before
        ahead = np.diff(values, axis=axis + 1, append=np.nan) / after
        bend = (ahead - back) / (before + after)
        slopes.append(back + bend * before)
        bulge = bend * grid.along(axis, widths) ** 2 / 12
        means += bulge
        misfits += 2 * abs(bulge)
    return means, np.array(slopes), misfits
