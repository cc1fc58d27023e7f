"""The spectral gap, to a tolerance."""

import math
from functools import partial

import numpy as np

from femhjb.adaptive.backward import (
    indicators,
    low_heights,
    overflow,
    potentials,
    representable,
    require_confined,
)
from femhjb.adaptive.inquiry import Inquiry, undecided
from femhjb.adaptive.level import Ball, Level
from femhjb.adaptive.loop import Verdict
from femhjb.diffusion.dynamics import Dynamics
from femhjb.diffusion.generator import Generator, deep_wells
from femhjb.diffusion.spectrum import slowest_mode
from femhjb.diffusion.stationary import lift
from femhjb.fem.linear import LinearSolveError
from femhjb.fem.newton import NewtonError
from femhjb.support.arrays import Array

__all__ = ["relaxation_rate"]

_RATE_SLACK = 10  # a rate may err by this many tolerances
_ROUGH = 0.02  # on a mesh that leaves a mode rougher than this, the two degrees may agree by chance
_FAR = 300  # a mode that still reaches out after this rise of u belongs to a continuous spectrum
_GROWTH = 1.6
_ROUGH_WEIGHTS = 1e-3  # a tolerance for the stationary density that shows its deep wells


def relaxation_rate(inquiry: Inquiry) -> float:
    """The spectral gap, to a relative error of ``10 * tol``."""
    assess = partial(_assess_rate, tol=inquiry.tol)
    outcome = inquiry.settle(assess, "relaxation rate", lambda best: np.exp(best.result))
    return float(representable(np.array(outcome.result), "relaxation rate"))


def _pull(dynamics: Dynamics, gradient: Array) -> Array:
    """Samples of β∇u·A∇u/4: the least rate of a mode on a long slope with this gradient of u."""
    return dynamics.temperature * (gradient * dynamics.times(gradient)).sum(axis=0) / 4


def _growth(generator: Generator, ball: Ball, rate: float, tol: float) -> float:
    """However little mass lies far out, the pull there has to be strong enough to keep slower modes away."""
    space, dynamics = generator.space, generator.dynamics
    outer, mean = space.geometry.on_boundary.any(axis=0), space.rule.weights
    gradient = dynamics.inverse_times(dynamics.slope)
    rise = (mean @ (np.linalg.norm(gradient, axis=0) * ball.radius * ball.distances(space.points)))[outer]
    margin = np.maximum(1 - rate / ((mean @ _pull(dynamics, gradient))[outer] + 1e-300), 0)
    climb = generator.potential[space.boundary_nodes].min() - generator.potential.min()
    if min(climb, (rise * np.sqrt(margin)).min() / 3) > -math.log(tol):
        return 1.0
    return _GROWTH if min(climb, rise.min()) < _FAR else math.inf


def _assess_rate(level: Level, tol: float) -> Verdict[float]:
    """The verdict's result is the logarithm of the rate."""
    try:
        # Only the balances between deep wells need u to the tolerance.
        rough = low_heights(level, _ROUGH_WEIGHTS)
        deep = deep_wells(level.low.dynamics, rough).passes.size
        heights = potentials(level, tol) if deep else (rough, lift(level.spaces[0], rough, level.spaces[1]))
    except (NewtonError, LinearSolveError):
        return undecided(level, tol)
    low, high = (Generator(s.dynamics, u) for s, u in zip((level.low, level.high), heights, strict=True))
    space, wells = high.space, deep_wells(high.dynamics, high.potential)
    if level.setting.ball is not None:
        require_confined(high, space.boundary_nodes, level.inside(space), "relaxation rate")
    try:
        coarse = slowest_mode(low, wells, 0.01 * tol)
        mode = slowest_mode(high, wells, 0.01 * tol, coarse.modulus)
        weights = mode.presence()
    except LinearSolveError:
        lowest = high.heights.min(axis=0)
        above = np.maximum(lowest - high.potential[wells.passes].max(initial=lowest.min()), 0)
        return Verdict(math.nan, math.inf, (np.ptp(high.heights, axis=0) / (4 + above)) ** space.degree)

    rate = math.exp(mode.log_rate)
    if not mode.rims:
        # A mode lives where the pull is below its rate. Elsewhere its presence is noise.
        pull = _pull(high.dynamics, space.sample(space.gradient(high.potential[space.dofs]))).min(axis=0)
        weights *= space.add_up(np.broadcast_to(pull <= max(4 * rate, pull.min()), space.dofs.shape)) > 0
    scale = np.average(abs(mode.values), weights=weights)
    height = np.quantile(high.potential, 0.95, weights=weights, method="inverted_cdf")
    own, inherited, unseen = indicators(low, high, wells, mode.rims, mode.values, scale, height)
    error = 2 * abs(mode.log_rate - coarse.log_rate) + max(0, own.max() - _ROUGH) + unseen

    growth = 1.0
    if level.setting.ball is not None and error < 0.3:
        growth = _growth(high, level.setting.ball, rate, tol)
        if overflow(high, wells, mode.values, scale, space.boundary_nodes) > tol:
            growth = max(growth, _GROWTH)
    return Verdict(mode.log_rate, error / _RATE_SLACK, own + inherited, growth=growth)
