"""What the problem's data beyond the mesh would change in the value function.

Let ṽ be the solution, carried on past the mesh by its quadratic trend. Its error w = v − ṽ solves

    ρw − ∂w/∂t = H(x, ∇ṽ + ∇w, D²ṽ + D²w) − H(x, ∇ṽ, D²ṽ) + r,        r = H(x, ∇ṽ, D²ṽ) − ρṽ + ∂ṽ/∂t,

where the residual r vanishes on the mesh. That is a control problem too, so it weighs each far payment by
its size and by what it costs any control to get there. Only the magnitude of w is needed. It is found by
policy iteration for a Markov chain on rays, whose steps along a ray are exact for constant coefficients.
"""

import logging
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import SuperLU, splu

from femhjb.domain.rays import Rays
from femhjb.hjb.trend import Trend
from femhjb.hjb.value import Timeline
from femhjb.problems.base import Response
from femhjb.support.arrays import Array
from femhjb.support.directions import neighbours
from femhjb.support.errors import InputError

__all__ = ["exterior_error", "radial_coefficients"]

_MOST_ITERATIONS = 100  # a change of policy may travel only one point in each
_SETTLED = 0.03  # the relative gain at which the iteration ends


def radial_coefficients(response: Response, units: Array, radii: Array) -> tuple[Array, Array, Array]:
    """The drift and the diffusion of the distance from the centre, and the diffusion across the ray."""
    _, drift, diffusion = response
    along = diffusion if diffusion.ndim == 1 else np.einsum("in,ijn,jn->n", units, diffusion, units)
    across = (len(units) * diffusion if diffusion.ndim == 1 else np.trace(diffusion)) - along
    return (drift * units).sum(axis=0) + across / radii, along, across


def exterior_error(
    timeline: Timeline, rays: Rays, features: Array, times: Array, accuracy: float
) -> tuple[float, Array]:
    """The largest |w| in the region at any time, and the part of it that arises at each radius.

    Each of the narrow ``features`` (dim, k) takes the place of the nearest point. Steps go back through
    the ``times``, which are inf and 0 if there is no horizon.
    """
    problem, points = timeline.snapshots[0].problem, rays.points
    points[:, *rays.nearest(features)] = features
    points, anchors = points.reshape(problem.dim, -1), rays.anchors.reshape(problem.dim, -1)
    chain, final = _Chain(rays), np.zeros(points.shape[1])
    try:
        if problem.terminal is not None and problem.horizon is not None:
            paid = problem.sign * problem.terminal(points, t=problem.horizon)
            expected = Trend.of(timeline.snapshots[-1], points, anchors).value
            final += chain.beyond * np.nan_to_num(paid - expected)
        stages: list[_Stage] = []
        for late, early in pairwise(times):
            trend = Trend.of(replace(timeline.at(early), time=early), points, anchors)
            later = stages[-1].error if stages else final
            stages.append(chain.settle(trend, problem.discount, 1 / (late - early), later, accuracy))
    except InputError as reason:
        outermost = rays.valid.any(axis=1).sum()
        if rays.radii[outermost - 1] <= rays.rim:
            raise
        logging.getLogger("femhjb").info("Looking less far beyond the mesh. %s", reason)
        nearer = rays.radii <= max(rays.radii[outermost * 2 // 3], rays.rim)
        shorter = rays._replace(valid=rays.valid & nearer[:, None])
        return exterior_error(timeline, shorter, features[:, :0], times, accuracy)

    held = chain.radii <= rays.radii[np.searchsorted(rays.radii, rays.radius)]
    errors = abs(np.array([stage.error for stage in stages])) * held
    step, node = np.unravel_index(errors.argmax(), errors.shape)
    visits, parts = 1.0 * (np.arange(final.size) == node), np.zeros(final.size)
    for stage in stages[step::-1]:  # the adjoint equation
        visits = stage.factors.solve(visits)
        parts, visits = parts + abs(visits * stage.costs), visits * stage.durations * stage.inertia
    return float(errors.max()), (parts + abs(visits * final)).reshape(rays.valid.shape).sum(axis=1)


class _Stage(NamedTuple):
    """w at one time, and the chain under the last policy: its matrix, and each point's stay and cost."""

    error: Array
    factors: SuperLU
    durations: Array
    costs: Array
    inertia: float


class _Chain:
    """The equation for w on the points of some rays, which are numbered by radius and then by ray."""

    def __init__(self, rays: Rays) -> None:
        count, width = rays.valid.shape
        self.radii = rays.radii.repeat(width)
        self.units, self.beyond = np.tile(rays.units, count), (self.radii > rays.rim) & rays.valid.ravel()
        gaps = np.diff(rays.radii)
        self.inward, self.outward = np.r_[gaps[0], gaps].repeat(width), np.r_[gaps, gaps[-1]].repeat(width)
        # Both ends of a ray reflect.
        numbers = np.arange(count * width)
        self.inner = np.where(numbers < width, numbers, numbers - width)
        self.outer = np.where(np.r_[rays.valid[1:].ravel(), [False] * width], numbers + width, numbers)
        self.beside = np.tile(neighbours(rays.units)[1:], count) + numbers // width * width
        self.mutual = self.beside[:, self.beside] == numbers
        self.neighbours = np.vstack([self.outer, self.inner, self.beside])
        self.chords = (self.units[:, self.beside] - self.units[:, None]) * self.radii

    @np.errstate(all="ignore")
    def settle(self, trend: Trend, discount: float, inertia: float, later: Array, accuracy: float) -> _Stage:
        """w, given its values ``later`` by the time 1/``inertia``.

        Each point tries the best control for the slope on either side, and takes it only if that lowers w.
        """
        first = trend.respond()
        base = np.where(self.beyond, discount * trend.value - trend.rate, first.value)
        shifts, ratios = self._halfway(*radial_coefficients(first, self.units, self.radii)[:2])

        def moves(response: Response, slope: Array | float, bend: Array | float) -> Array:
            """Rows: the stay, its cost, and the chances to go on to each neighbour."""
            drift, along, across = radial_coefficients(response, self.units, self.radii)
            cost = response.value - base - drift * slope - along * bend
            cost += 1e-13 * (abs(drift * slope) + abs(along * bend))  # rounding must not pass for a gain
            sideways = self._sideways(response.drift, across)
            stay, *chances = self._steps(drift + shifts, along * ratios, sideways, discount + inertia)
            return np.array([stay, stay * cost, *chances])

        def updated(policy: Array, error: Array) -> Array:
            return policy[0] * inertia * later + policy[1] + (policy[2:] * error[self.neighbours]).sum(axis=0)

        policy, negligible = moves(first, 0, 0), accuracy * (1 + abs(trend.value))
        policy = np.where(np.isfinite(policy).all(axis=0), policy, 0)  # no policy where H diverges
        for _ in range(_MOST_ITERATIONS):
            factors = self._factorise(policy[2:])
            error = factors.solve(policy[0] * inertia * later + policy[1], "T")
            stage, lowest = _Stage(error, factors, policy[0], policy[1], inertia), error
            if (abs(error) < negligible).all():
                break
            rise, fall = (error[self.outer] - error) / self.outward, (error - error[self.inner]) / self.inward
            bend = 2 * (rise - fall) / (self.outward + self.inward)
            for slope in rise, fall:
                response = trend.hamiltonian.respond(
                    trend.gradient + slope * self.units, trend.curvature + self._curvature(trend, slope, bend)
                )
                value = updated(tried := moves(response, slope, bend), error)
                better = (value < lowest) & np.isfinite(value)
                policy, lowest = np.where(better, tried, policy), np.where(better, value, lowest)
            gain = abs(factors.solve(error - lowest, "T"))
            if not (gain > _SETTLED * abs(error) + negligible).any():
                break
        return stage

    def _curvature(self, trend: Trend, slope: Array, bend: Array) -> Array:
        dim, outer = len(self.units), self.units[:, None] * self.units
        if trend.curvature.ndim == 1:
            return bend + (dim - 1) * slope / self.radii
        return bend * outer + (np.eye(dim)[:, :, None] - outer) * slope / self.radii

    def _sideways(self, drift: Array, across: Array) -> Array:
        """The rates of steps to the neighbouring rays: the drift along the sphere upwind, and the noise."""
        tangent, lengths = drift - (drift * self.units).sum(axis=0) * self.units, (self.chords**2).sum(axis=0)
        pushes = np.maximum((tangent[:, None] * self.chords).sum(axis=0), 0)
        speed = (tangent**2).sum(axis=0) / ((pushes**2 / lengths).sum(axis=0) + 1e-300)
        return (pushes * speed + 2 * across / max(len(lengths), 1)) / lengths

    def _halfway(self, drift: Array, along: Array) -> tuple[Array, Array]:
        """The drift's shifts and the diffusion's factors from each point to the middle of its two steps."""
        ends = np.array([self.outer, self.inner])
        ratios = np.nan_to_num(along[ends] / along, nan=1, posinf=1)
        return np.nan_to_num(drift[ends] - drift) / 2, ratios**0.5

    def _steps(self, drift: Array, along: Array, sideways: Array, rate: float) -> list[Array]:
        """The discounted stay at each point, and the discounted chances of the steps to its neighbours.

        On the steps out and in, w is a constant plus multiples of exp(μr), with Dμ² + bμ = rate. Its slope is
        continuous at the point between them. A step sideways ends the stay, unless it only goes to and fro
        across a valley, which must not undo the progress along it.
        """
        onward = (sideways - (sideways[:, self.beside] * self.mutual).sum(axis=0)).clip(0)
        leaving, lengths = rate + onward.sum(axis=0), np.array([self.outward, self.inward])
        total = np.hypot(drift, 2 * np.sqrt(along * leaving)) + abs(drift) + 1e-100
        easy, hard = 2 * leaving / total, total / (2 * along + 1e-100)
        ahead, behind = np.where(drift * [[1], [-1]] > 0, [easy, hard], [hard, easy])
        out, back = np.expm1(-ahead * lengths), np.expm1(-behind * lengths)
        weights = -1 / np.expm1(-(ahead + behind) * lengths)
        outer, inner = weights * (ahead + behind) * np.exp(-ahead * lengths)
        stay = (weights * (ahead * (1 + out) * back - behind * out)).sum(axis=0).clip(0) / leaving
        total = outer + inner + stay * (rate + sideways.sum(axis=0))
        total *= 1 + 1e-14  # no circle of quick steps lasts for ever
        return [part / total for part in (stay, outer, inner, *stay * sideways)]

    def _factorise(self, chances: Array) -> SuperLU:
        columns = np.vstack([np.arange(self.radii.size), self.neighbours])
        entries = np.vstack([np.ones(self.radii.size), -chances])
        starts = len(columns) * np.arange(self.radii.size + 1)
        transposed = sparse.csc_array((entries.T.ravel(), columns.T.ravel(), starts))
        # Elimination in this order, with no pivoting, subtracts no large far values from each other.
        return splu(transposed, permc_spec="NATURAL", diag_pivot_thresh=0, relax=1, panel_size=2)
