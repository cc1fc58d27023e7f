"""The error of the stationary density in total variation.

Each degree k has its own policy, and so its own density p_k. Then

    error = C · (max(½∫|p_k − p_{k−1}|, χ‖η‖₂) + mass in doubt + error of low-order fluxes).

η is what each cell's error adds to the wells' weights, by the adjoint equation. It sets a floor, since the
two degrees may agree on those weights by chance. C is the `safety` of the value function.
"""

import math
from typing import Any

import numpy as np

from femhjb.adaptive.estimate import ErrorEstimate
from femhjb.adaptive.pair import DegreePair, NodalField
from femhjb.diffusion.laws import StationaryLaw
from femhjb.diffusion.stationary import Potential, doubts, lift, masses_of
from femhjb.estimators.potential import as_start, potential_of, spurious_cells
from femhjb.estimators.value import COMMON, safety, undecided
from femhjb.hjb.relaxation import mean_diagonal
from femhjb.support.arrays import Array
from femhjb.support.errors import InputError

__all__ = ["error_shown_by", "estimate_density"]

_FARTHEST = 100  # in radii of the region, how far the mesh follows the bulk of the mass
_BY_CHANCE = 0.4  # χ: the error left by cells' contributions of random sign, over their root sum of squares
_LOW_ORDER = 0.03  # the relative error of an edge flux's departure from equilibrium


def estimate_density(pair: DegreePair, tol: float, adapt: bool) -> ErrorEstimate[Any]:
    if pair.low.viscosity or pair.high.viscosity:
        return undecided(pair)
    low, far = potential_of(pair.low, pair.potential, 0.3 * tol, prune=True), pair.far_cells
    if adapt and far.size and (low.masses[:, far].sum() > max(0.02, tol) or _leaks(pair, low)):
        if (reach := pair.domain.reach(pair.geometry)) > _FARTHEST:
            raise InputError(
                "The optimal process has no stationary law on the whole space: however far the mesh reaches, "
                "its mass goes further. Make the drift or the cost confine it, or give a mesh."
            )
        return ErrorEstimate(None, math.inf, np.zeros(pair.geometry.cells), reach=4 * reach)
    start = NodalField(pair.low.space, low.values)
    high = potential_of(pair.high, start, 0.1 * tol, low, prune=True)
    error, indicators = _compare(pair, low, high)
    if tol < error + COMMON * tol < 10 * tol:
        # What the last pass left where there is little mass can look like an error of the degree.
        low = potential_of(pair.low, start, 0.3 * tol, low, prune=True)
        error, indicators = _compare(pair, low, high)

    potential = high if pair.answer is pair.high else low
    law = StationaryLaw(pair.answer.value, potential.values, potential.dynamics.bending)
    cut_off = adapt * high.masses[:, far].sum() / (COMMON * tol)
    return ErrorEstimate(
        law, error + COMMON * tol, indicators, True, cut_off, 0, as_start(high, pair.high), symmetric=True
    )


def error_shown_by(difference: Array) -> float:
    """The higher degree's error in total variation, from the ``difference`` (q, cells) of the two's masses.

    What cancels within cells is the lower degree's wiggle, of which the higher has well under half.
    """
    return float(0.6 * abs(difference).sum() + 0.4 * abs(difference.sum(axis=0)).sum()) / 2


def _compare(pair: DegreePair, low: Potential, high: Potential) -> tuple[float, Array]:
    """The error in total variation that the two degrees show, and each cell's share of it."""
    space = pair.high.space
    lifted = lift(pair.low.space, low.values, space)
    coarse = pair.low_control.response.diffusion
    warming = mean_diagonal(coarse).reshape(space.weights.shape) / high.dynamics.temperature
    others = masses_of(high.dynamics, lifted) / warming
    difference = high.masses - others / others.sum()
    doubtful = doubts(high.values, lifted - high.values, high.wells.floors)
    doubtful *= ~spurious_cells(pair.high)[space.node_cells[high.wells.floors]]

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
    if space.dim == 1 and not pair.problem.exploration:
        carried += high.influence(goal, _misplaced_switches(pair))[0]
    own = space.sample(change - space.element.projection(1) @ change) + np.log(warming)
    # Both degrees cut off a dip between the nodes alike, though it may be real.
    cut_off = (masses_of(high.dynamics, high.values, slack=2) - high.masses).clip(0).sum(axis=0)
    unseen = _LOW_ORDER * unresolved + cut_off
    shares = (high.masses * np.minimum(abs(own), 1)).sum(axis=0) / 2 + carried + unseen
    distance = max(error_shown_by(difference), _BY_CHANCE * float(np.linalg.norm(carried)))
    return safety(pair) * float(distance + doubtful.sum() + unseen.sum()), shares


def _misplaced_switches(pair: DegreePair) -> Array:
    """In 1D, local values of the error in u from a jump of the temperature between two quadrature points."""
    value, geometry = pair.high.value, pair.geometry
    ends = geometry.to_physical(np.array([[1e-6, 0.5, 1 - 1e-6]]))
    _, drift, diffusion = value.response(ends, np.arange(geometry.cells))
    jumps = np.ptp(1 / diffusion.reshape(3, -1), axis=0) * abs(drift).reshape(3, -1).max(axis=0)
    return value.space.element.nodes.T * jumps * geometry.widths / (2 * value.space.degree)


def _leaks(pair: DegreePair, potential: Potential) -> bool:
    """Whether the density, where it is highest at the boundary, falls too slowly to be integrable."""
    ball, space = pair.domain, potential.dynamics.space
    if ball.center is None or ball.survey:  # the survey vouches for a landscape
        return False
    outermost = pair.far_cells
    heights = potential.values[space.dofs[:, outermost]].mean(axis=0)
    offsets = space.points[..., outermost] - ball.center[:, None, None]
    powers = space.rule.weights @ (potential.dynamics.slope[..., outermost] * offsets).sum(axis=0)
    warming = np.ptp(np.log(potential.dynamics.temperature[:, outermost]), axis=0)
    powers += warming / np.ptp(np.log(np.linalg.norm(offsets, axis=0)), axis=0)  # p is q over the diffusion
    return bool(np.average(powers, weights=np.exp(heights.min() - heights)) < space.dim)
