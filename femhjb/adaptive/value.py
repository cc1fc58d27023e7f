"""The error of the value function and of its policy, and where on the mesh it arises."""

import math

import numpy as np

from femhjb.adaptive.level import Level
from femhjb.adaptive.loop import Verdict
from femhjb.adaptive.policy import policy_errors
from femhjb.support.arrays import Array

__all__ = ["UNSEEN", "assess_roughly", "assess_value", "importance", "safety"]

_CLEARANCE = 1.3  # the least ratio of the mesh's radius to that of the ball in which answers are wanted
UNSEEN = 0.03  # of the tolerance: for what both degrees share, the cut-off boundary and the iterations
# The worst error of the higher degree over the worst difference; on the coarse meshes of 3D it gains more.
_WORST_POINT = {1: 1.0, 2: 1.4, 3: 0.6}
_CAUTION = 1.5  # a cell's share of the error is at least this many times the wiggle in it


def assess_value(level: Level, tol: float) -> Verdict[float]:
    """The verdict's result is the error of v alone; its error covers the policy too."""
    if level.low.scheme.viscosity or level.high.scheme.viscosity:
        rough = assess_roughly(level)
        return rough._replace(error=math.inf, symmetric=True, indicators=rough.indicators * importance(level))
    space = level.spaces[1]
    inside, error, shares = level.inside(space), 0.0, np.zeros(space.geometry.cells)
    for fine in level.high.timeline.snapshots:
        coarse = level.low.timeline.at(fine.time)
        difference = fine.values - coarse.space.transfer(coarse.values, space)
        scales = level.scales(space, fine.values, fine.offset)
        scales = np.minimum(scales, scales[inside].max())
        error = max(error, float(abs(difference / scales)[inside].max()))
        shares = np.maximum(shares, space.surplus(difference[space.dofs], 1) / scales[space.dofs].min(axis=0))
    error *= safety(level) * _WORST_POINT[space.dim]
    hidden = _hidden_switches(level)
    error += float(hidden.sum())
    policy = np.maximum(policy_errors(level), hidden / (hidden.max() or 1) * hidden.sum())
    worst = max(error, float(policy.max()))
    unseen = UNSEEN * min(tol, level.tol)
    shares = _blame(level, shares * (importance(level) if worst + unseen > tol else 1), policy, error)
    return Verdict(
        error + unseen,
        worst + unseen,
        shares,
        growth=_growth(level, tol, error),
        symmetric=True,
    )


def _blame(level: Level, wiggles: Array, policy: Array, error: float) -> Array:
    """Each cell's share of the ``error`` of v, whose ``wiggles`` are given, and of the ``policy``'s.

    The policy's error may have been made elsewhere. So the cells that are worst for v have a part in it,
    and those outside the ball answer for what it is at the rim.
    """
    space, worst = level.spaces[1], max(error, policy.max())
    shares = wiggles * max(max(error, worst / 6) / (wiggles.max() or 1), _CAUTION)
    inside = level.inside(space)[space.dofs]
    if shares[outside := ~inside.any(axis=0)].any():
        shares[outside] *= max(policy[~inside.all(axis=0)].max() / shares[outside].max(), 1)
    return np.maximum(np.minimum(shares, worst), policy)


def safety(level: Level) -> float:
    """The error of the answer as a multiple of the difference between the two degrees.

    Where the solution has kinks, a higher degree gains little. One close to a vertex can hide from both
    degrees, which in 1D is not evened out by other cells; there, a wide margin also costs next to nothing.
    """
    problem, corner = level.setting.problem, level.geometry.mesh.p[:, :1]
    kinked = problem.exploration == 0 or any(len(function.switches(corner)) for function in problem.functions)
    return (10 if problem.dim == 1 else 1.7 if kinked else 1) * (2 if level.answer is level.low else 1)


def assess_roughly(level: Level) -> Verdict[float]:
    """A guess at the error from the lower degree alone: the size of its highest terms."""
    value = level.low.value
    space, scales = value.space, level.scales(value.space, value.values, value.offset)
    inside = level.inside(space)
    scales = np.minimum(scales, scales[inside].max())[space.dofs].min(axis=0)
    shares = space.surplus(value.values[space.dofs], space.degree - 1) / scales
    error = math.inf if level.low.scheme.viscosity else float(shares[inside[space.dofs].any(axis=0)].max())
    return Verdict(error, min(error, 1), shares, growth=max(1, _shortfall(level)))


def importance(level: Level) -> Array:
    """How much of an error in each cell reaches the ball: 1 in it, and outside it by the adjoint equation."""
    ball, space = level.setting.ball, level.spaces[0]
    if ball is None:
        return np.ones(level.geometry.cells)
    inside = level.inside(space)[space.dofs]
    if level.setting.problem.horizon is not None or inside.all():
        return np.maximum(ball.distances(level.geometry.corners).min(axis=0), 1) ** -3.0
    load = space.add_up(inside * level.geometry.volumes)
    visits = abs(level.low.linearised.solve(load, 1e-4, transposed=True))[space.dofs].mean(axis=0)
    on_rim = inside.any(axis=0) & ~inside.all(axis=0)
    return np.where(inside.any(axis=0), 1, np.minimum(1, visits / np.median(visits[on_rim])))


def _hidden_switches(level: Level) -> Array:
    """In 1D, the error from a bang-bang switch between a cell's end and its first quadrature point.

    Neither degree sees it. It shows at the end itself, and puts a kink into v that is felt far off.
    """
    value, geometry, problem = level.high.value, level.geometry, level.setting.problem
    if geometry.dim > 1 or problem.exploration:
        return np.zeros(geometry.cells)
    space, inside = value.space, level.inside(value.space)
    ends = geometry.to_physical(np.array([[1e-6, 1 - 1e-6]]))
    excess = abs(value.excess(ends, np.arange(geometry.cells))).reshape(2, -1).sum(axis=0)
    gaps = space.rule.points.min() * geometry.widths * inside[space.dofs].any(axis=0)
    scales = level.scales(space, value.values, value.offset)
    return excess * gaps * np.ptp(space.nodes[:, inside]) / scales.min()


def _shortfall(level: Level) -> float:
    ball = level.setting.ball
    return 0.0 if ball is None else _CLEARANCE * ball.radius / level.geometry.inradius(ball.center)


def _growth(level: Level, tol: float, error: float) -> float:
    """By what factor the mesh has to grow, for its boundary to be far from the ball and not to matter.

    The boundary lets a quadratic through. What would change if it reflected instead bounds its effect.
    """
    low, space = level.low, level.spaces[0]
    if level.setting.ball is None or (not level.setting.adapt and math.isinf(tol)):
        return 1.0
    if low.wall_effect is None and _climb(level) > math.log(1 / min(tol, 1)):
        return max(_shortfall(level), 1.0)
    effect = low.wall_effect
    if effect is None:
        effect = low.linearised.solve(low.scheme.wall_load(low.value.values), 1e-3 * min(1, 1e3 * tol))
    relative = (abs(effect) / level.scales(space, low.value.values, low.value.offset))[
        level.inside(space)
    ].max()
    allowed = max(0.3 * tol, 0.003 * error)
    return max(_shortfall(level), 1.0 if relative <= allowed else 1.4 if relative < 1e3 * allowed else 2.0)


def _climb(level: Level) -> float:
    """At most −ln of the chance to get from the ball to the boundary: ∫ least (inward drift / noise) dr."""
    ball, space, (_, drift, diffusion) = level.setting.ball, level.spaces[0], level.low.relaxed.response
    assert ball is not None
    offsets = space.points.reshape(space.dim, -1) - ball.center[:, None]
    radii, outer = np.linalg.norm(offsets, axis=0), max(level.geometry.inradius(ball.center), ball.radius)
    noise = diffusion if diffusion.ndim == 1 else np.trace(diffusion)
    slopes = (-(drift * offsets).sum(axis=0) / (noise + 1e-200) - (space.dim - 1)) / (radii + 1e-200)
    cuts = np.geomspace(ball.radius, outer, 9)
    least = np.full(cuts.size + 1, np.inf)
    np.minimum.at(least, np.searchsorted(cuts, radii), slopes)
    return float(np.nan_to_num(least[1:-1], posinf=0) @ np.diff(cuts))
