"""The error of the value function and of its policy, and where on the mesh it arises."""

import math

import numpy as np

from femhjb.adaptive.level import Level
from femhjb.adaptive.loop import Verdict
from femhjb.arrays import Array
from femhjb.hjb.relaxation import mean_diagonal
from femhjb.hjb.value import ValueFunction

__all__ = ["assess_value"]

_CLEARANCE = 1.3  # the least ratio of the mesh's radius to that of the ball in which answers are wanted
_POLICY_SLACK = 100  # the policy may err by this many tolerances
# Where the curvature of v is below this share of its usual size, the control may be switching, and
# no tolerance on it is promised. In 1D it costs next to nothing to resolve that too.
_SWITCHING = {1: 1e-3, 2: 0.3, 3: 0.3}


def assess_value(level: Level, tol: float) -> Verdict[float]:
    """The verdict's result is the error of v alone; its error covers the policy too."""
    low, high, space = level.low, level.high, level.spaces[1]
    inside, importance = level.inside(space), _importance(level)
    error, shares = 0.0, np.zeros(space.geometry.cells)
    for fine in high.timeline.snapshots:
        coarse = low.timeline.at(fine.time)
        if fine.time == level.setting.problem.horizon:  # exact at the nodes, so compare the interpolants
            coarse = low.timeline.snapshots[-1]
        difference = fine.values - coarse.space.transfer(coarse.values, space)
        scales = level.scales(space, fine.values, fine.offset)
        relative = difference / np.minimum(scales, scales[inside].max())
        error = max(error, float(abs(relative[inside]).max()))
        local = space.surplus(difference[space.dofs], 1) / np.minimum(scales, scales[inside].max())[
            space.dofs
        ].min(axis=0)
        shares = np.maximum(shares, importance * local)
    if level.answer is low:
        error *= 2
    growth = _growth(level, tol, error)
    if low.scheme.viscosity or high.scheme.viscosity:
        values = low.value.values
        rough = low.value.space.surplus(values[low.value.space.dofs], low.value.space.degree - 1)
        return Verdict(math.inf, math.inf, importance * rough)
    policy = _policy_errors(level, low.value, high.value) / _POLICY_SLACK
    shares = np.maximum(shares * (error / (shares.max() or 1)), policy)
    return Verdict(error, max(error, float(policy.max())), shares, growth=growth)


def _importance(level: Level) -> Array:
    """How much of an error in each cell reaches the ball: 1 in it, and outside it by the adjoint equation."""
    ball, space = level.setting.ball, level.spaces[0]
    if ball is None:
        return np.ones(level.geometry.cells)
    inside = level.inside(space)[space.dofs]
    if level.setting.problem.horizon is not None or inside.all():
        return np.maximum(ball.distances(level.geometry.corners).min(axis=0), 1) ** -3.0
    load = space.add_up(inside * level.geometry.volumes)
    visits = abs(level.low.linearised.solve(load, 1e-5, transposed=True))[space.dofs].mean(axis=0)
    on_rim = inside.any(axis=0) & ~inside.all(axis=0)
    return np.where(inside.any(axis=0), 1, np.minimum(1, visits / np.median(visits[on_rim])))


def _growth(level: Level, tol: float, error: float) -> float:
    """By what factor the mesh has to grow, for its boundary to be far from the ball and not to matter.

    The boundary lets a quadratic through. What would change if it reflected instead bounds its effect.
    """
    ball, low, space = level.setting.ball, level.low, level.spaces[0]
    if ball is None:
        return 1.0
    shortfall = _CLEARANCE * ball.radius / level.geometry.inradius(ball.center)
    effect = low.wall_effect
    if effect is None:
        effect = low.linearised.solve(low.scheme.wall_load(low.value.values), 1e-7)
    relative = (abs(effect) / level.scales(space, low.value.values, low.value.offset))[
        level.inside(space)
    ].max()
    return max(
        shortfall, 1.0 if relative <= max(0.3 * tol, 0.03 * error) else 1.4 if relative < 1e3 * tol else 2.0
    )


def _policy_errors(level: Level, coarse: ValueFunction, fine: ValueFunction) -> Array:
    """The relative error of the optimal diffusion in each cell of the ball, outside switching layers."""
    ball, space, scheme = level.setting.ball, fine.space, level.high.scheme
    rough, exact = (
        coarse.relaxed_samples(scheme.hamiltonian(fine.time), space, accuracy=1e-6),
        level.high.relaxed,
    )
    inside = np.ones(space.weights.size, bool) if ball is None else ball.distances(space.points).ravel() <= 1

    def size(tensor: Array) -> Array:
        return abs(tensor).reshape(-1, inside.size).max(axis=0)

    changed = size(rough.response.diffusion - exact.response.diffusion) / (
        mean_diagonal(exact.response.diffusion) + 1e-300
    )
    usual = _SWITCHING[space.dim] * np.median(size(exact.curvature)[inside]) if inside.any() else 0.0
    cause = size(rough.curvature - exact.curvature) / (np.maximum(size(exact.curvature), usual) + 1e-300)
    errors = (inside * np.minimum(changed, cause)).reshape(space.weights.shape).max(axis=0)
    diffusion = mean_diagonal(exact.response.diffusion).reshape(space.weights.shape)
    return errors if space.dim == 1 else errors * (diffusion.max(axis=0) < 2 * diffusion.min(axis=0))
