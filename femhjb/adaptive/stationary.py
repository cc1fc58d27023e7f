"""The stationary density on a level, its error in total variation, and where on the mesh that arises."""

import math
from contextlib import suppress
from typing import Any

import numpy as np
from scipy.spatial import KDTree

from femhjb.adaptive.level import Level, Solved
from femhjb.adaptive.loop import Verdict
from femhjb.adaptive.value import UNSEEN, safety
from femhjb.diffusion.dynamics import Dynamics
from femhjb.diffusion.laws import StationaryLaw
from femhjb.diffusion.stationary import Potential, doubts, lift, masses_of, solve_potential
from femhjb.fem.linear import LinearSolveError
from femhjb.fem.newton import NewtonError
from femhjb.fem.space import Space
from femhjb.hjb.relaxation import mean_diagonal
from femhjb.problems.fixed_policy import temperature_control
from femhjb.support.arrays import Array
from femhjb.support.errors import InputError

__all__ = ["assess_density", "error_shown_by", "low_potential", "settles"]

_GENTLE = 30  # a rise of u to a pass
_BARREN = 30  # a rise of f across a cell, in top temperatures
_FARTHEST = 100  # in radii of the ball, how far the mesh follows the bulk of the mass
_BY_CHANCE = 0.4  # the error left by cells' contributions of random sign, over their root sum of squares
_LOW_ORDER = 0.03  # the relative error of an edge flux's departure from equilibrium


def settles(level: Level) -> bool:
    """Whether the optimal process drifts inwards far out, on the whole, as a stationary law needs."""
    geometry = level.geometry
    facet, cell = np.nonzero(geometry.on_boundary)
    slopes = level.low.dynamics.slope[..., cell].mean(axis=1)
    return level.setting.ball is None or bool((slopes * geometry.normals[:, facet, cell]).sum() > 0)


def low_potential(level: Level, tol: float, prune: bool = False, rarest: float = 1.0) -> Potential:
    """The density at the lower degree, which is kept on the level. See `solve_potential` for ``prune``."""
    known = level.known
    if not (
        known.low
        and known.tol <= tol
        and min(known.rarest, known.tol) <= rarest
        and (prune or known.low.support.complete)
    ):
        known.low = _potential(level, level.low, known.start, 0.3 * tol, prune=prune, rarest=rarest)
        known.tol, known.rarest = tol, rarest
        _hand_on(level, known.low)
    return known.low


def assess_density(level: Level, tol: float) -> Verdict[StationaryLaw | None]:
    """Compare the densities of the two degrees, each under the policy of its own value function."""
    space, low = level.spaces[1], low_potential(level, tol, prune=True)
    ball, outermost = level.setting.ball, space.geometry.on_boundary.any(axis=0)
    if (
        ball
        and level.setting.adapt
        and (low.masses[:, outermost].sum() > max(0.02, tol) or _leaks(level, low))
    ):
        if level.geometry.inradius(ball.center) > _FARTHEST * ball.radius:
            raise InputError(
                "The optimal process has no stationary law on the whole space: however far the mesh reaches, "
                "its mass goes further. Make the drift or the cost confine it, or give a mesh."
            )
        return Verdict(None, math.inf, np.zeros(outermost.size), growth=4.0)
    high = _potential(level, level.high, (level.spaces[0], low.values), 0.1 * tol, prune=True, like=low)
    _hand_on(level, high)
    error, shares = _compare(level, low, high)
    if tol < error + UNSEEN * tol < 10 * tol:
        # What the last pass left where there is little mass can look like an error of the degree.
        low = _potential(level, level.low, (level.spaces[0], low.values), 0.3 * tol, low, prune=True)
        error, shares = _compare(level, low, high)

    escapes = ball and level.setting.adapt and high.masses[:, outermost].sum() > UNSEEN * tol
    solved, potential = (level.high, high) if level.answer is level.high else (level.low, low)
    law = StationaryLaw(solved.value, potential.values, potential.dynamics.bending)
    return Verdict(law, error + UNSEEN * tol, shares, True, 1.4 if escapes else 1.0, symmetric=True)


def error_shown_by(difference: Array) -> float:
    """The higher degree's error in total variation, from the ``difference`` (q, cells) of the two's masses.

    What cancels within cells is the lower degree's wiggle, of which the higher has well under half.
    """
    return float(0.6 * abs(difference).sum() + 0.4 * abs(difference.sum(axis=0)).sum()) / 2


def _compare(level: Level, low: Potential, high: Potential) -> tuple[float, Array]:
    """The error in total variation that the two degrees show, and each cell's share of it."""
    space = level.spaces[1]
    lifted = lift(level.spaces[0], low.values, space)
    coarse = level.low_control.response.diffusion
    warming = mean_diagonal(coarse).reshape(space.weights.shape) / high.dynamics.temperature
    others = masses_of(high.dynamics, lifted) / warming
    difference = high.masses - others / others.sum()
    doubtful = doubts(high.values, lifted - high.values, high.wells.floors)
    doubtful *= ~_barren(level, high.dynamics)[space.node_cells[high.wells.floors]]

    # An error in a cell shows in the mass there, and in the mass of all that lies beyond it.
    # The wells' weights are always asked after, for the two degrees may agree on them by chance.
    basins, signs = high.wells.labels[space.mesh.t[0]], high.masses * np.sign(difference)
    shifts, means, weights = (
        np.bincount(basins, part.sum(axis=0)) for part in (difference, signs, high.masses)
    )
    goal = (signs + high.masses * (np.sign(shifts) - means / (weights + 1e-300))[basins]) / 2
    goal[:, space.node_cells[high.wells.floors]] += space.rule.weights[:, None] * doubtful
    change = (lifted - high.values)[space.dofs]
    goal -= goal.sum() * high.masses
    carried, unresolved = high.influence(goal, change)
    if space.dim == 1 and not level.setting.problem.exploration:
        carried += high.influence(goal, _misplaced_switches(level))[0]
    own = space.sample(change - space.element.projection(1) @ change) + np.log(warming)
    # Both degrees cut off a dip between the nodes alike, though it may be real.
    cut_off = (masses_of(high.dynamics, high.values, slack=2) - high.masses).clip(0).sum(axis=0)
    unseen = _LOW_ORDER * unresolved + cut_off
    shares = (high.masses * np.minimum(abs(own), 1)).sum(axis=0) / 2 + carried + unseen
    distance = max(error_shown_by(difference), _BY_CHANCE * float(np.linalg.norm(carried)))
    return safety(level) * float(distance + doubtful.sum() + unseen.sum()), shares


def _misplaced_switches(level: Level) -> Array:
    """In 1D, local values of the error in u from a jump of the temperature between two quadrature points."""
    value, geometry = level.high.value, level.geometry
    ends = geometry.to_physical(np.array([[1e-6, 0.5, 1 - 1e-6]]))
    _, drift, diffusion = value.response(ends, np.arange(geometry.cells))
    jumps = np.ptp(1 / diffusion.reshape(3, -1), axis=0) * abs(drift).reshape(3, -1).max(axis=0)
    return value.space.element.nodes.T * jumps * geometry.widths / (2 * value.space.degree)


def _leaks(level: Level, potential: Potential) -> bool:
    """Whether the density, where it is highest at the boundary, falls too slowly to be integrable."""
    ball, space = level.setting.ball, potential.dynamics.space
    if ball is None or temperature_control(level.setting.problem):  # the survey vouches for a landscape
        return False
    outermost = np.flatnonzero(space.geometry.on_boundary.any(axis=0))
    heights = potential.values[space.dofs[:, outermost]].mean(axis=0)
    offsets = space.points[..., outermost] - ball.center[:, None, None]
    powers = space.rule.weights @ (potential.dynamics.slope[..., outermost] * offsets).sum(axis=0)
    warming = np.ptp(np.log(potential.dynamics.temperature[:, outermost]), axis=0)
    powers += warming / np.ptp(np.log(np.linalg.norm(offsets, axis=0)), axis=0)  # p is q over the diffusion
    return bool(np.average(powers, weights=np.exp(heights.min() - heights)) < space.dim)


def _potential(
    level: Level,
    solved: Solved,
    start: tuple[Space, Array] | None,
    tol: float,
    like: Potential | None = None,
    **options: Any,
) -> Potential:
    dynamics = solved.dynamics
    if start is not None:
        with suppress(NewtonError, LinearSolveError):
            return solve_potential(dynamics, lift(*start, dynamics.space), tol, like=like, **options)
    return solve_potential(dynamics, None, tol, barren=_barren(level, dynamics), **options)


def _barren(level: Level, dynamics: Dynamics) -> Array:
    """The very steep cells outside the ball, but for those at a well of the landscape.

    A valley that is narrower than their nodes are apart breaks up into false wells of any depth.
    """
    ball, survey, geometry = level.setting.ball, level.setting.survey, level.geometry
    if ball is None or survey is None or (thermal := temperature_control(level.setting.problem)) is None:
        return np.zeros(geometry.cells, bool)
    drifts = (np.linalg.norm(dynamics.slope, axis=0) * dynamics.temperature).mean(axis=0)
    barren = drifts * geometry.widths > _BARREN * thermal.temperature_range[1]
    barren &= (ball.distances(geometry.corners) > 1).all(axis=0)
    if (far := survey.wells[:, ball.distances(survey.wells) > 1]).size:
        barren &= KDTree(far.T).query(geometry.centroids.T)[0] > 2 * geometry.radii
    return barren


def _hand_on(level: Level, potential: Potential) -> None:
    """Leave u as the start for finer meshes, unless its barriers are so high that a fresh one is better."""
    gentle = potential.support.complete and potential.values[potential.wells.passes].max(initial=0) < _GENTLE
    # Without a landscape's smooth tails, interpolation digs false wells, on which the iteration in 3D stalls.
    gentle &= level.geometry.dim < 3 or temperature_control(level.setting.problem) is not None
    level.known.start = (potential.dynamics.space, potential.values) if gentle else None
