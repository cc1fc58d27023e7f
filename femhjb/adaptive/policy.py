"""The error of the policy, which rests on second derivatives and so asks more of a mesh than v does."""

import numpy as np
from scipy.spatial import KDTree

from femhjb.adaptive.level import Level, Solved
from femhjb.hjb.relaxation import mean_diagonal
from femhjb.support.arrays import Array

__all__ = ["foreseen_policy_errors", "policy_errors"]

# The temperature may err by 100 tolerances, and the lower degree by a few times that. In 1D it costs
# next to nothing to ask for more, and to ask for it inside switching layers too.
_SLACK = {1: 10, 2: 300, 3: 400}
# In radii of the region: a temperature that changes e-fold within the first length is switching, and its
# layer reaches as far as the second. The sharper a front, the further its ripples go.
_LAYERS = (0.05, 0.05), (0.01, 0.12)
_LEFT_OVER = 0.15  # the error of the curvature as a share of its excess, give or take a factor of five


def policy_errors(level: Level) -> Array:
    """Each cell's error of the optimal diffusion or its variance, in units of the tolerance's quantity."""
    rough, exact = level.low_control, level.high.relaxed
    bent = _size(rough.curvature - exact.curvature)
    change = _size(rough.response.diffusion - exact.response.diffusion)
    # A control that jumps does so within the error of the curvature that steers it.
    errors = np.minimum(change / _temperature(level.high), bent / _curvature(level.high))
    return _where_promised(level, level.high, np.maximum(errors, bent * _sensitivity(level.high)))


def foreseen_policy_errors(level: Level) -> Array:
    """A guess at `policy_errors` from the lower degree alone."""
    bent = _LEFT_OVER * abs(level.low.relaxed.excess)
    return _where_promised(level, level.low, bent * _sensitivity(level.low))


def _sensitivity(solved: Solved) -> Array | float:
    """A bound on d ln(variance)/dz for a control whose law is exp(−uz/λ) on its range.

    The variance is flat where that law is uniform, and goes as z⁻² where it is pressed against an end.
    """
    if not (exploration := solved.scheme.problem.exploration):
        return 0.0
    least, most = solved.scheme.hamiltonian().diffusion_range
    z, soft = _curvature(solved), exploration / (most - least + 1e-100)
    return 2 / (z + 20 * soft * (soft / (z + soft)))


def _where_promised(level: Level, solved: Solved, errors: Array) -> Array:
    """Each cell's worst of ``errors`` at the quadrature points, in the ball and outside switching layers."""
    ball, space, geometry = level.setting.ball, solved.value.space, level.geometry
    errors = errors.reshape(space.weights.shape) / _SLACK[space.dim]
    if ball is not None:  # a corner of a cell may reach into the ball ahead of its quadrature points
        distances = ball.distances(space.points)
        errors *= distances <= 1 + np.ptp(distances, axis=0) / space.degree
    radius = np.ptp(geometry.mesh.p, axis=1).max() / 2 if ball is None else ball.radius
    suspect = errors > 0.03 * level.tol
    if space.dim > 1 and suspect.any():
        points, rates = _fronts(solved)
        for length, reach in radius * np.array(_LAYERS):
            tree = KDTree(points[:, rates * length > 1].T)
            errors[suspect] *= tree.query(space.points[:, suspect].T, distance_upper_bound=reach)[0] > reach
    return errors.max(axis=0)


def _fronts(solved: Solved) -> tuple[Array, Array]:
    """The quadrature points ``(dim, q, m)`` of the cells in which β varies much, and |∇ln β| there."""
    space = solved.value.space
    logs = np.log(_temperature(solved)).reshape(space.weights.shape)
    cells = np.flatnonzero(np.ptp(logs, axis=0) > 0.3)
    neighbours = KDTree(space.rule.points.T).query(space.rule.points.T, [2, 3, 4])[1].T
    points, logs = space.points[..., cells], logs[:, cells]
    steps = np.linalg.norm(points[:, neighbours] - points[:, None], axis=0)
    return points, (abs(logs[neighbours] - logs) / steps).max(axis=0)


def _temperature(solved: Solved) -> Array:
    return mean_diagonal(solved.relaxed.response.diffusion) + 1e-300


def _curvature(solved: Solved) -> Array:
    size = _size(solved.relaxed.curvature)
    return size + 1e-3 * np.median(size) + 1e-300


def _size(tensors: Array) -> Array:
    return abs(tensors).reshape(-1, tensors.shape[-1]).max(axis=0)
