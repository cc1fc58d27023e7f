"""The error of the stationary density in total variation.

Each degree k has its own policy, and so its own density p_k. Then

    error = C · √(max(½∫|p_k − p_{k−1}|, χ‖η‖₂)² + (error of low-order fluxes + `doubtful_mass`)²).

η is what each cell's error adds to the wells' weights, by the adjoint equation. It sets a floor, since the
two degrees may agree on those weights by chance. C is the `safety` of the value function.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from femhjb import tuning
from femhjb.adaptive.estimate import ErrorEstimate
from femhjb.adaptive.pair import DegreePair, NodalField
from femhjb.diffusion.dynamics import Dynamics
from femhjb.diffusion.laws import StationaryLaw
from femhjb.diffusion.stationary import Potential, lift, masses_of
from femhjb.estimators.barriers import doubtful_mass
from femhjb.estimators.far_mass import reach_of_mass
from femhjb.estimators.potential import as_start, potential_of
from femhjb.estimators.truncation import CLEARANCE, truncation
from femhjb.estimators.value import COMMON, safety
from femhjb.fem.lattice import lattice
from femhjb.fem.space import Space
from femhjb.hjb.pointwise import mean_diagonal
from femhjb.support.arrays import Array
from femhjb.support.errors import InputError

__all__ = ["error_shown_by", "estimate_density"]

_FARTHEST = 100  # in radii of the region, how far the mesh follows the bulk of the mass


def estimate_density(
    pair: DegreePair, tol: float, adapt: bool, focus: Callable[[Space], Array] | None = None
) -> ErrorEstimate[Any]:
    """With a ``focus``, which marks the quadrature points of a rare set, errors are relative to its mass."""
    far, reach, accuracy = pair.far_cells, pair.domain.reach(pair.geometry), min(tol, 1e-3)
    low = pair.density if focus is None and accuracy >= 0.8 * pair.tol else None
    rough: dict[str, Any]
    fine: dict[str, Any]
    rough, fine = (
        {"prune": True} if focus is None else {"focus": focus(each.space)} for each in (pair.low, pair.high)
    )
    low = low or potential_of(pair.low, pair.potential, 0.3 * accuracy, **rough)
    needed = max(reach_of_mass(pair.low, low, COMMON * tol, True), CLEARANCE * bool(focus)) if adapt else 0
    if adapt and (low.masses[:, far].sum() > max(0.02, tol) or needed > 4 * reach):
        if reach > _FARTHEST and math.isinf(needed or math.inf):
            raise InputError(
                "The optimal process has no stationary law on the whole space: however far the mesh reaches, "
                "its mass goes further. Make the drift or the cost confine it, or give a mesh."
            )
        return ErrorEstimate(None, math.inf, np.zeros(pair.geometry.cells), reach=4 * reach)
    start = NodalField(pair.low.space, low.values)
    high = potential_of(pair.high, start, 0.1 * accuracy, low, **fine)
    emphasis = np.ones(high.masses.shape) * fine.get("focus", 1)
    emphasis /= (emphasis * high.masses).sum() + 1e-280
    error, indicators = _compare(pair, low, high, emphasis)

    cut_off = (emphasis * high.masses)[:, far].sum() / (COMMON * tol)
    if focus:  # the region has widened since v was solved for
        cut_off = max(cut_off, truncation(pair.low, 0.3 * pair.tol, final=False).excess)
    potential = high if pair.answer is pair.high else low
    return ErrorEstimate(
        StationaryLaw(pair.answer.value, potential.values, potential.dynamics.div_a),
        error + COMMON * tol,
        indicators,
        additive=True,
        truncation=adapt * cut_off,
        reach=needed,
        potential=as_start(high, pair.high),
        symmetric=True,
    )


def error_shown_by(difference: Array) -> float:
    """The higher degree's error in total variation, from the ``difference`` (q, cells) of the two's masses.

    What cancels within cells is the lower degree's high-order part, of which the higher has well under half.
    """
    return float(0.6 * abs(difference).sum() + 0.4 * abs(difference.sum(axis=0)).sum()) / 2


def _compare(pair: DegreePair, low: Potential, high: Potential, emphasis: Array) -> tuple[float, Array]:
    """The error and each cell's part in it, with the mass at each quadrature point times its ``emphasis``."""
    space, masses, wells = pair.high.space, emphasis * high.masses, high.wells
    lifted = lift(pair.low.space, low.values, space)
    change, (_, drift, diffusion) = (lifted - high.values)[space.dofs], pair.low_control.response
    warming = mean_diagonal(diffusion).reshape(masses.shape) / high.dynamics.temperature
    others = masses_of(high.dynamics, lifted) / warming
    difference = masses - emphasis * others / others.sum()

    # The goal of the adjoint is the distance itself, but with the whole weight of each well in it.
    basins, signs = wells.labels[space.mesh.t[0]], masses * np.sign(difference)
    shifts, means, weights = (
        np.bincount(basins, part.sum(axis=0), wells.floors.size) for part in (difference, signs, masses)
    )
    goal = (signs + masses * (np.sign(shifts) - means / (weights + 1e-300))[basins]) / 2
    goal -= goal.sum() * high.masses
    # An error is made where the coefficients differ or u is rough. Elsewhere it is only carried along.
    rough = [tuning.ROUGH_POTENTIAL * (change - space.element.projection(pair.low.space.degree - 1) @ change)]
    rough += [_misplaced_switches(pair)] if space.dim == 1 and not pair.problem.exploration else []
    first, second = np.moveaxis(np.array([*rough, change])[:, lattice(space.element).ends], 1, 0)
    other = Dynamics(space, drift, diffusion, high.dynamics.far_field)
    parts, low_order = high.influence(goal, np.r_[[other.rises - high.dynamics.rises], second - first])
    carried, passing = parts[:-1].sum(axis=0), parts[-1]

    # Both degrees use edge fluxes in the same steep cells, and cut off a dip between the nodes alike.
    common = tuning.LOW_ORDER_FLUX * low_order + tuning.LOW_ORDER_CELL * masses.sum(axis=0) * high.departures
    common += (emphasis * (masses_of(high.dynamics, high.values, slack=2) - high.masses).clip(0)).sum(axis=0)

    floors, exact = _floors(pair, high), pair.high.control.response.drift
    turning = np.linalg.norm(drift - exact, axis=0) / (np.linalg.norm(exact, axis=0) + 1e-100)
    common += doubtful_mass(
        high.dynamics,
        abs(np.log(warming)) + turning.reshape(masses.shape),
        space.node_cells[floors],
        np.log(np.maximum(emphasis[:, space.node_cells[floors]].max(axis=0), 1)) - high.values[floors],
        5 * abs((lifted - high.values)[floors] - (lifted - high.values)[floors[0]]),
    )
    own = space.sample(change - space.element.projection(1) @ change) + np.log(warming)
    indicators = (masses * np.minimum(abs(own), 1)).sum(axis=0) / 2 + carried + common
    distance = max(error_shown_by(difference), tuning.BY_CHANCE * float(np.linalg.norm(carried)))
    # What those sources do not account for is sought in all the cells that it passes through.
    indicators += passing * max(distance - indicators.sum(), 0) / (passing.sum() + 1e-300)
    return safety(pair) * math.hypot(distance, common.sum()), indicators


def _floors(pair: DegreePair, potential: Potential) -> Array:
    """The lowest node of each well of u, the lowest first. One that holds no well of a landscape is false."""
    survey, wells = pair.domain.survey, potential.wells
    if survey is None:
        return wells.floors
    cells = pair.geometry.locate(survey.wells)
    return wells.floors[np.union1d(0, wells.labels[pair.geometry.mesh.t[:, cells[cells >= 0]]])]


def _misplaced_switches(pair: DegreePair) -> Array:
    """In 1D, local values of the error in u from a jump of the temperature between two quadrature points."""
    value, geometry = pair.high.value, pair.geometry
    ends = geometry.to_physical(np.array([[1e-6, 0.5, 1 - 1e-6]]))
    _, drift, diffusion = value.response(ends, np.arange(geometry.cells))
    jumps = np.ptp(1 / diffusion.reshape(3, -1), axis=0) * abs(drift).reshape(3, -1).max(axis=0)
    return value.space.element.nodes.T * jumps * geometry.widths / (2 * value.space.degree)
