"""What the problem's data beyond the mesh would change in the value function.

Let ṽ be the solution, carried on past the mesh by its quadratic trend. Its error w = v − ṽ solves

    ρw − ∂w/∂t = H(x, ∇ṽ + ∇w, D²ṽ + D²w) − H(x, ∇ṽ, D²ṽ) + r,        r = H(x, ∇ṽ, D²ṽ) − ρṽ + ∂ṽ/∂t,

where the residual r vanishes on the mesh. That is a control problem too, so it weighs each far payment by
its size and by what it costs any control to get there. Only the magnitude of w is needed. It is found by
policy iteration for a Markov chain on rays, whose steps along a ray are exact for constant coefficients.
"""

import logging
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import SuperLU, splu

from femhjb.domain.rays import Rays
from femhjb.hjb.value import Timeline, ValueFunction
from femhjb.problems.base import Hamiltonian, Response
from femhjb.support.arrays import Array
from femhjb.support.errors import InputError

__all__ = ["Trend", "exterior_error", "radial_coefficients"]

_MOST_ITERATIONS = 100  # a change of policy may travel only one point in each


class Trend(NamedTuple):
    """ṽ, ∂ṽ/∂t, ∇ṽ and the curvature of ṽ at some points, with the Hamiltonian there."""

    value: Array
    rate: Array
    gradient: Array
    curvature: Array
    hamiltonian: Hamiltonian

    @classmethod
    def of(cls, value: ValueFunction, points: Array, anchors: Array) -> "Trend":
        """At ``points`` (dim, n), from the value, gradient and best quadratic at ``anchors`` on the mesh."""
        space, offsets, dim = value.space, points - anchors, len(points)
        cells = space.geometry.locate(anchors)

        def carried(nodal: Array) -> tuple[Array, Array, Array]:
            local = nodal[space.dofs]
            jet = space.interpolate(np.concatenate([local[None], space.gradient(local)]), anchors, cells)
            hessian = space.hessian(space.element.projection(min(2, space.degree)) @ local)[:, :, 0, cells]
            gradient = jet[1:] + np.einsum("ijn,jn->in", hessian, offsets)
            return jet[0] + ((jet[1:] + gradient) * offsets).sum(axis=0) / 2, gradient, hessian

        level, gradient, hessian = carried(value.values)
        rate = 0 * level if value.rates is None else carried(value.rates)[0]
        curvature = np.trace(hessian) if value.problem.isotropic else hessian.reshape(dim, dim, -1)
        return cls(
            level + value.offset, rate, gradient, curvature, value.problem.hamiltonian(points, value.time)
        )


def radial_coefficients(response: Response, units: Array, radii: Array) -> tuple[Array, Array, Array]:
    """The drift and the diffusion of the distance from the centre, and the diffusion across the ray."""
    _, drift, diffusion = response
    along = diffusion if diffusion.ndim == 1 else np.einsum("in,ijn,jn->n", units, diffusion, units)
    across = (len(units) * diffusion if diffusion.ndim == 1 else np.trace(diffusion)) - along
    return (drift * units).sum(axis=0) + across / radii, along, across


def exterior_error(
    timeline: Timeline, rays: Rays, radius: float, features: Array, steps: int, accuracy: float
) -> tuple[float, Array]:
    """The largest |w| within a ``radius`` at any time, and the part of it that arises at each radius.

    Each of the narrow ``features`` (dim, k) takes the place of the nearest point. A horizon is crossed in
    at least that many ``steps``.
    """
    problem, points = timeline.snapshots[0].problem, rays.points
    points[:, *rays.nearest(features)] = features
    points, anchors = points.reshape(problem.dim, -1), rays.anchors.reshape(problem.dim, -1)
    chain, final = _Chain(rays), np.zeros(points.shape[1])
    times = np.array([np.inf, 0])
    try:
        if problem.terminal is not None and problem.horizon is not None:
            paid = problem.sign * problem.terminal(points, t=problem.horizon)
            final += chain.beyond * np.nan_to_num(
                paid - Trend.of(timeline.snapshots[-1], points, anchors).value
            )
            times = np.linspace(0, problem.horizon, steps + 1)
            times = np.union1d(times, [] if problem.autonomous else timeline.times)[::-1]
        stages: list[_Stage] = []
        for late, early in pairwise(times):
            trend, later = (
                Trend.of(timeline.at(early), points, anchors),
                stages[-1].error if stages else final,
            )
            stages.append(chain.settle(trend, problem.discount, 1 / (late - early), later, accuracy))
    except InputError as reason:
        outermost = rays.valid.any(axis=1).sum()
        if rays.radii[outermost - 1] <= rays.rim:
            raise
        logging.getLogger("femhjb").info("Looking less far beyond the mesh. %s", reason)
        nearer = rays.radii <= max(rays.radii[outermost * 2 // 3], rays.rim)
        shorter = rays._replace(valid=rays.valid & nearer[:, None])
        return exterior_error(timeline, shorter, radius, features[:, :0], steps, accuracy)

    held = chain.radii <= rays.radii[np.searchsorted(rays.radii, radius)]
    errors = abs(np.array([stage.error for stage in stages])) * held
    step, node = np.unravel_index(errors.argmax(), errors.shape)
    visits, parts = 1.0 * (np.arange(final.size) == node), np.zeros(final.size)
    for stage in stages[step::-1]:  # the adjoint equation
        visits = stage.factors.solve(visits) * stage.durations
        parts, visits = parts + abs(visits * stage.costs), visits * stage.inertia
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
        (count, width), dim = rays.valid.shape, len(rays.units)
        self.radii = rays.radii.repeat(width)
        self.units, self.beyond = np.tile(rays.units, count), (self.radii > rays.rim) & rays.valid.ravel()
        gaps = np.diff(rays.radii)
        self.inward, self.outward = np.r_[gaps[0], gaps].repeat(width), np.r_[gaps, gaps[-1]].repeat(width)
        # Both ends of a ray reflect.
        numbers = np.arange(count * width)
        self.inner = np.where(numbers < width, numbers, numbers - width)
        self.outer = np.where(np.r_[rays.valid[1:].ravel(), [False] * width], numbers + width, numbers)
        sideways = np.argsort(-rays.units.T @ rays.units, axis=0)[1 : 3 ** (dim - 1)]
        self.beside = np.tile(sideways, count) + numbers // width * width
        self.chords = (self.units[:, self.beside] - self.units[:, None]) * self.radii

    @np.errstate(all="ignore")
    def settle(self, trend: Trend, discount: float, inertia: float, later: Array, accuracy: float) -> _Stage:
        """w, given its values ``later`` by the time 1/``inertia``. Each policy bounds it from above."""
        response = trend.hamiltonian.respond(trend.gradient, trend.curvature)
        base = np.where(self.beyond, discount * trend.value - trend.rate, response.value)
        best, error = np.full(later.size, np.inf), later
        slope = bend = np.zeros(later.size)
        terms = np.zeros((3 + len(self.beside), later.size))
        shifts, ratios = self._halfway(*radial_coefficients(response, self.units, self.radii)[:2])
        for _ in range(_MOST_ITERATIONS):
            drift, along, across = radial_coefficients(response, self.units, self.radii)
            cost = response.value - base - drift * slope - along * bend
            rounding = 1e-13 * (abs(drift * slope) + abs(along * bend))
            found = np.vstack(
                [
                    np.where(abs(cost - terms[0]) < rounding, terms[0], cost),
                    drift,
                    along,
                    self._sideways(response.drift, across),
                ]
            )
            terms = np.where(np.isfinite(found).all(axis=0), found, terms)  # no policy where H diverges
            factors, durations = self._factorise(
                terms[1] + shifts, terms[2] * ratios, terms[3:], discount + inertia
            )
            error = factors.solve(durations * (terms[0] + inertia * later), "T")
            settled = not (best - error > 0.03 * abs(error) + accuracy * (1 + abs(trend.value))).any()
            best = np.fmin(best, error)
            if settled:
                break
            rise, fall = (error[self.outer] - error) / self.outward, (error - error[self.inner]) / self.inward
            slope = (rise + fall) / 2
            bend = 2 * (rise - fall) / (self.outward + self.inward)
            response = trend.hamiltonian.respond(
                trend.gradient + slope * self.units, trend.curvature + self._curvature(trend, slope, bend)
            )
        return _Stage(best, factors, durations, terms[0], inertia)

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
        return np.nan_to_num(drift[ends] - drift) / 2, np.nan_to_num(
            along[ends] / along, nan=1, posinf=1
        ) ** 0.5

    def _factorise(self, drift: Array, along: Array, sideways: Array, rate: float) -> tuple[SuperLU, Array]:
        """On the steps out and in, w is a constant plus multiples of exp(μr), with Dμ² + bμ = rate.

        Its slope is continuous at the point between them.
        """
        leaving, lengths = rate + sideways.sum(axis=0), np.array([self.outward, self.inward])
        total = np.hypot(drift, 2 * np.sqrt(along * leaving)) + abs(drift) + 1e-100
        easy, hard = 2 * leaving / total, total / (2 * along + 1e-100)
        ahead, behind = np.where(drift * [[1], [-1]] > 0, [easy, hard], [hard, easy])
        weights = (ahead + behind) / -np.expm1(-(ahead + behind) * lengths)
        diagonal = (behind + weights * np.exp(-(ahead + behind) * lengths)).sum(axis=0)
        outer, inner = weights * np.exp(-ahead * lengths) / diagonal
        stay = np.maximum(1 - outer - inner, 1e-14) / leaving
        columns = np.vstack([np.arange(stay.size), self.outer, self.inner, self.beside])
        entries = np.vstack([outer + inner + stay * leaving, -outer, -inner, -stay * sideways])
        starts = len(columns) * np.arange(stay.size + 1)
        transposed = sparse.csc_array((entries.T.ravel(), columns.T.ravel(), starts))
        # Elimination in this order, with no pivoting, subtracts no large far values from each other.
        return splu(transposed, permc_spec="NATURAL", diag_pivot_thresh=0, relax=1, panel_size=2), stay
