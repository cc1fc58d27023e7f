"""The error of the policy, which rests on derivatives of v and so asks more of a mesh than v does.

A moment m of the policy may be off by 100·tol, at a point that is off by 10·tol radii R. If m follows a
derivative z of v, whose two degrees differ by δz, then

    error = |δz| / (100 / |∂ ln m/∂z| + 10 R |∇z|).

z is the curvature if the noise is controlled, and the gradient if the drift is.
"""

import numpy as np
from scipy.spatial.distance import cdist

from femhjb import tuning
from femhjb.adaptive.estimate import ErrorEstimate
from femhjb.adaptive.pair import DegreePair
from femhjb.estimators.value import COMMON, has_kinks, importance, local_errors
from femhjb.support.arrays import Array

__all__ = ["estimate_policy"]

_RELATIVE, _SHIFT = 100, 10


def estimate_policy(pair: DegreePair, tol: float) -> ErrorEstimate[None]:
    space = pair.high.space
    errors = np.maximum(_curvature_errors(pair), _gradient_errors(pair)) / tuning.POLICY_GAIN[space.dim]
    # A corner of a cell may reach into the region ahead of its quadrature points.
    distances = pair.domain.distances(space.points)
    errors = (errors * (distances <= 1 + np.ptp(distances, axis=0) / space.degree)).max(axis=0)
    error = float(errors.max())
    if error + COMMON * tol > tol:
        errors = np.maximum(errors, np.minimum(_inherited(pair, errors), error))
    return ErrorEstimate(None, error + COMMON * tol, errors, symmetric=True)


def _curvature_errors(pair: DegreePair) -> Array:
    """For a law exp(−uz/λ) on a range, ∂ ln(variance)/∂z is at most 2/z, and small while it is uniform."""
    space, rough, exact = pair.high.space, pair.low_control, pair.high.control
    least, most = pair.high.scheme.hamiltonian().diffusion_range
    z, change = _size(pair, exact.curvature), _size(pair, rough.curvature - exact.curvature)
    z += 1e-3 * np.median(z) + 1e-300
    soft = np.broadcast_to(pair.problem.exploration / (most - least + 1e-100), z.size).reshape(z.shape)
    margin = (z + 20 * soft * (soft / (z + soft))) / 2
    diffusions = np.stack([part.response.diffusion.reshape(-1, *z.shape) for part in (rough, exact)])
    if not pair.problem.isotropic:  # the control may turn the noise, and leave its size alone
        turned = _size(pair, np.diff(diffusions, axis=0)) / (_size(pair, diffusions[1]) + 1e-300)
        margin = np.minimum(margin, np.maximum(z, change / (turned + 1e-100)))
    varies = np.ptp(diffusions, axis=(0, 2)).any(axis=0)
    slope = np.linalg.norm(space.sample(space.gradient(space.fit(z))), axis=0)
    allowed = _RELATIVE * margin + _SHIFT * pair.domain.length(pair.geometry) * slope
    return varies * np.maximum(change / allowed, _jumps(pair, allowed))


def _jumps(pair: DegreePair, allowed: Array) -> Array | float:
    """Each cell's largest jump of the curvature at a node, over the least that is allowed around that node.

    Beside a front both degrees may overshoot alike, which adds to their slopes too. The cell next door
    shows it, since the true curvature is continuous unless the data have kinks.
    """
    space, value = pair.high.space, pair.high.value
    if has_kinks(pair):
        return 0.0
    excess = value.excess(space.nodes[:, space.dofs], np.arange(pair.geometry.cells))
    curvature = space.laplacian(value.values[space.dofs]) + excess.reshape(space.dofs.shape)
    nearest = allowed[cdist(space.element.nodes.T, space.rule.points.T).argmin(axis=1)]
    least = np.full(space.size, np.inf)
    np.minimum.at(least, space.dofs, np.maximum(nearest, np.median(allowed, axis=0)))
    on_facets = pair.high.norm.inside & (np.bincount(space.dofs.ravel()) == 2)
    jumps = 2 * abs(curvature - space.average(curvature)) * (on_facets / least)[space.dofs]
    return max(tuning.POLICY_GAIN[space.dim], 1) * jumps.max(axis=0)  # this is the higher degree's own error


def _gradient_errors(pair: DegreePair) -> Array | float:
    space, low, exact = pair.high.space, pair.low.value, pair.high.control
    fine, coarse = (
        space.sample(space.gradient(values[space.dofs]))
        for values in (pair.high.value.values, low.space.transfer(low.values, space))
    )
    reverse = pair.high.scheme.hamiltonian().respond(-fine.reshape(space.dim, -1), exact.curvature)
    if np.array_equal(reverse.drift, exact.response.drift):
        return 0.0
    z = _size(pair, fine)
    z += 0.1 * z[:, pair.high.norm.inside[space.dofs].any(axis=0)].mean() + 1e-300
    # Far from a horizon the gradient may have died away, and then it is judged by the size that it had.
    later = (np.ptp(each.values[pair.high.norm.inside]) for each in pair.high.timeline.snapshots[1:])
    z += 1e-4 * max(later, default=0) / pair.domain.length(pair.geometry)
    shift = _SHIFT * pair.domain.length(pair.geometry) * _size(pair, exact.curvature)
    return _size(pair, fine - coarse) / (_RELATIVE * z + shift)


def _inherited(pair: DegreePair, errors: Array) -> Array:
    """Indicators for the part of the policy's ``errors`` that is made in other cells.

    The cells that are worst for v have a share in it, and those outside the region cause what is at its rim.
    """
    error, parts = local_errors(pair)
    parts *= importance(pair.low)
    parts *= max(max(error, errors.max() / 6) / (parts.max() or 1), 1.5)
    inside = pair.high.norm.inside[pair.high.space.dofs]
    if parts[outside := ~inside.any(axis=0)].any():
        parts[outside] *= max(errors[~inside.all(axis=0)].max() / parts[outside].max(), 1)
    return parts


def _size(pair: DegreePair, tensors: Array) -> Array:
    """The largest component at each quadrature point, ``(q, cells)``."""
    return abs(tensors).reshape(-1, *pair.high.space.weights.shape).max(axis=0)
