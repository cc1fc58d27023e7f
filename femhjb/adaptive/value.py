"""The error of the value function and of its policy, and where on the mesh it arises."""

import math

import numpy as np
from scipy.spatial import KDTree

from femhjb.adaptive.level import Level
from femhjb.adaptive.loop import Verdict
from femhjb.arrays import Array
from femhjb.hjb.relaxation import mean_diagonal
import os

__all__ = ["assess_value"]

_CLEARANCE = 1.3  # the least ratio of the mesh's radius to that of the ball in which answers are wanted
# The temperature may err by 100 tolerances, and the lower degree by a few times that. In 1D it costs
# next to nothing to ask for more, and to ask for it inside switching layers too.
_POLICY_SLACK = {1: 10, 2: 200, 3: 200}
_LAYER = 0.1  # of the region's radius: a diffusion that changes e-fold within this is switching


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
        if os.environ.get("DBG"): print("   viscous",space.size,low.scheme.viscosity,high.scheme.viscosity)
        values = low.value.values
        rough = low.value.space.surplus(values[low.value.space.dofs], low.value.space.degree - 1)
        return Verdict(math.inf, math.inf, importance * rough)
    policy = _policy_errors(level) / _POLICY_SLACK[space.dim]
    if os.environ.get("DBG"): print(f"   N={space.size} v {error:.1e} share {shares.max():.1e} at {level.geometry.centroids[:,shares.argmax()].round(2)} h {level.geometry.widths[shares.argmax()]:.3f} pol {policy.max():.1e} at {level.geometry.centroids[:,policy.argmax()].round(2)} grow {growth:.2f} R {level.setting.ball.radius:.2f} worst {space.nodes[:,(abs(relative)*inside).argmax()].round(2)}",flush=True)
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


def _policy_errors(level: Level) -> Array:
    """The relative error of the optimal diffusion in each cell of the ball, outside switching layers."""
    ball, space, geometry = level.setting.ball, level.spaces[1], level.geometry
    rough, exact, shape = level.low_control, level.high.relaxed, space.weights.shape
    diffusion = mean_diagonal(exact.response.diffusion).reshape(shape) + 1e-300

    def size(tensor: Array) -> Array:
        return abs(tensor).reshape(-1, *shape).max(axis=0)

    # A control that jumps does so within the error of the curvature that steers it.
    errors = np.minimum(
        size(rough.response.diffusion - exact.response.diffusion) / diffusion,
        size(rough.curvature - exact.curvature) / (size(exact.curvature) + 1e-3 * size(exact.curvature).mean(axis=0) + 1e-300),
    )
    errors = (errors if ball is None else errors * (ball.distances(space.points) <= 1)).max(axis=0)
    if space.dim == 1:
        return errors
    thickness = _LAYER * (np.ptp(geometry.mesh.p, axis=1).max() / 2 if ball is None else ball.radius)
    switching = np.ptp(np.log(diffusion), axis=0) > np.minimum(geometry.widths / thickness, 1)
    if not switching.any():
        return errors
    gaps, nearest = KDTree(geometry.centroids[:, switching].T).query(geometry.centroids.T)
    return errors * (gaps > geometry.radii + geometry.radii[switching][nearest] + thickness / 2)
