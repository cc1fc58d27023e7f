"""The spectral gap, to a tolerance."""

import math

import numpy as np

from femhjb.adaptive.estimate import ErrorEstimate
from femhjb.adaptive.pair import DegreePair
from femhjb.diffusion.dynamics import Dynamics
from femhjb.diffusion.generator import Generator, deep_wells
from femhjb.diffusion.spectrum import slowest_mode
from femhjb.diffusion.stationary import lift
from femhjb.domain.whole_space import WholeSpace
from femhjb.estimators.backward import (
    indicators,
    low_heights,
    overflow,
    potentials,
    require_confined,
    truncation_at_passes,
)
from femhjb.estimators.far_mass import reach_of_wells
from femhjb.estimators.value import undecided
from femhjb.fem.linear import LinearSolveError
from femhjb.fem.newton import NewtonError
from femhjb.problems.base import temperature_range
from femhjb.support.arrays import Array

__all__ = ["estimate_gap"]

_RATE_SLACK = 10  # a rate may err by this many tolerances
_ROUGH = 0.02  # on a mesh that leaves a mode rougher than this, the two degrees may agree by chance
_FAR = 300  # a mode that still reaches out after this rise of u belongs to a continuous spectrum
_ROUGH_WEIGHTS = 1e-3  # a tolerance for the stationary density that shows its deep wells


def _pull(dynamics: Dynamics, gradient: Array) -> Array:
    """Samples of β∇u·A∇u/4: the least rate of a mode on a long slope with this gradient of u."""
    return dynamics.temperature * (gradient * dynamics.times(gradient)).sum(axis=0) / 4


def _truncation(generator: Generator, pair: DegreePair, far: Array, rate: float, tol: float) -> float:
    """However little mass lies far out, the pull there has to be strong enough to keep slower modes away."""
    space, dynamics = generator.space, generator.dynamics
    outer, mean = pair.far_cells, space.rule.weights
    gradient = dynamics.inverse_times(dynamics.scaled_drift)
    radii = pair.domain.length(pair.geometry) * pair.domain.distances(space.points)
    rise = (mean @ (np.linalg.norm(gradient, axis=0) * radii))[outer]
    margin = np.maximum(1 - rate / ((mean @ _pull(dynamics, gradient))[outer] + 1e-300), 0)
    climb = generator.potential[far].min() - generator.potential.min()
    if min(climb, (rise * np.sqrt(margin)).min() / 3) > -math.log(tol):
        return 0.0
    return 100.0 if min(climb, rise.min()) < _FAR else math.inf


def estimate_gap(pair: DegreePair, tol: float) -> ErrorEstimate[float]:
    """The result is the logarithm of the rate."""
    try:
        # Only the balances between deep wells need u to the tolerance.
        rough = low_heights(pair, _ROUGH_WEIGHTS)
        deep = deep_wells(pair.low.dynamics, rough).passes.size
        heights = potentials(pair, tol) if deep else (rough, lift(pair.low.space, rough, pair.high.space))
    except (NewtonError, LinearSolveError):
        return undecided(pair)
    low, high = (Generator(s.dynamics, u) for s, u in zip((pair.low, pair.high), heights, strict=True))
    space, wells = high.space, deep_wells(high.dynamics, high.potential)
    far = space.nodes_on(high.dynamics.far_field)
    require_confined(high, far, pair.high.norm.inside, "relaxation rate")
    try:
        coarse = slowest_mode(low, wells, 0.01 * tol)
        mode = slowest_mode(high, wells, 0.01 * tol, coarse.modulus)
        weights = mode.presence()
    except LinearSolveError:
        lowest = high.heights.min(axis=0)
        above = np.maximum(lowest - high.potential[wells.passes].max(initial=lowest.min()), 0)
        return ErrorEstimate(math.nan, math.inf, (np.ptp(high.heights, axis=0) / (4 + above)) ** space.degree)

    rate = math.exp(mode.log_rate)
    if not mode.rims:
        # A mode lives where the pull is below its rate. Elsewhere its presence is noise.
        pull = _pull(high.dynamics, space.sample(space.gradient(high.potential[space.dofs]))).min(axis=0)
        weights *= space.add_up(np.broadcast_to(pull <= max(4 * rate, pull.min()), space.dofs.shape)) > 0
    scale = np.average(abs(mode.values), weights=weights)
    height = np.quantile(high.potential, 0.95, weights=weights, method="inverted_cdf")
    own, inherited, unseen = indicators(low, high, wells, mode.rims, mode.values, scale, height)
    error = 2 * abs(mode.log_rate - coarse.log_rate) + max(0, own.max() - _ROUGH) + unseen

    cut_off = 0.0
    if far.size and error < 0.3:
        spill = overflow(high, wells, mode.values, scale, far) / tol
        spill = max(spill, truncation_at_passes(pair, high, wells, mode.values, scale, tol)[0])
        cut_off = max(_truncation(high, pair, far, rate, tol), min(spill, 100))
    reach, domain = reach_of_wells(pair.low, tol), pair.domain
    if isinstance(domain, WholeSpace) and domain.survey:  # the slowest mode may live on a hot, empty slope
        rise = temperature_range(pair.problem)[1] * -math.log(tol)
        reach = domain.survey.reach(domain.center, rise) / domain.radius
    return ErrorEstimate(mode.log_rate, error / _RATE_SLACK, own + inherited, False, cut_off, reach)
