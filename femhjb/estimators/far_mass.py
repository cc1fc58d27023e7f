"""The stationary mass beyond the mesh, for a process whose wells no landscape shows.

Along a ray the weight of the distance r is about  exp(∫ b/D dr) / D,  with b and D its drift and diffusion.
That is exact in 1D and for a gradient. A shear may push outwards in one direction and still confine, so in
more dimensions it is used only for the mean over all directions, and towards each far zero of the drift.
"""

import math

import numpy as np
from scipy.special import logsumexp

from femhjb.adaptive.discrete import DiscreteSolution
from femhjb.diffusion.stationary import Potential
from femhjb.domain.rays import Rays, directions, far_features
from femhjb.estimators.exterior import Trend, radial_coefficients
from femhjb.hjb.value import ValueFunction
from femhjb.support.arrays import Array
from femhjb.support.errors import InputError

__all__ = ["reach_of_mass"]

_NEWTON_STEPS = 40
_MARGIN = 0.1  # the relative error of a climb, as the rays sample it


@np.errstate(all="ignore")
def reach_of_mass(solved: DiscreteSolution, potential: Potential, share: float) -> float:
    """How far a mesh has to reach to leave out less than a ``share`` of the mass.

    It is 0 if this mesh does, and inf if no mesh would.
    """
    domain, problem, space = solved.norm.domain, solved.norm.problem, solved.space
    if domain.center is None or domain.radius is None or domain.survey is not None:
        return 0.0
    dim, value, rim = space.dim, solved.value, 0.999 * space.geometry.inradius(domain.center)
    rays = Rays.of(problem, domain.center, domain.radius, rim, directions(dim))
    features, widths = far_features(problem, rays, share)
    try:
        targets = np.hstack([features, _far_zeros(value, rays)] if dim > 1 else [features])
        offsets, plain = targets - domain.center[:, None], rays.units.shape[1]
        units = np.hstack([rays.units, offsets / np.linalg.norm(offsets, axis=0)])
        rays = Rays.of(problem, domain.center, domain.radius, rim, units)
        outside = rays.radii >= rim
        radii, valid, points = rays.radii[outside, None], rays.valid[outside], rays.points[:, outside]
        drift, noise = (part.reshape(valid.shape) for part in _radial(value, rays, points.reshape(dim, -1)))
        pushes = np.nan_to_num(np.divide(*_radial(value, rays, features)))
    except InputError:  # the problem is not defined out there, so only the mesh can tell
        return 0.0

    anchors = points[:, 0]
    heights = space.interpolate(potential.values[space.dofs], anchors, space.geometry.locate(anchors))
    total = logsumexp(
        -space.sample(potential.values[space.dofs]).clip(0), b=space.weights / potential.dynamics.temperature
    )
    if dim > 1:
        drift[:, :plain], noise[:, :plain] = (
            part[:, :plain].mean(axis=1)[:, None] for part in (drift, noise)
        )
    slopes = np.nan_to_num(drift / noise)
    steps = np.diff(radii, axis=0) * (slopes[1:] + slopes[:-1]) / 2
    # A narrow feature of the drift may hold a well as deep as its push is strong.
    own, rows = plain + np.arange(widths.size), rays.nearest(features)[0] - (~outside).sum()
    steps[rows - 1, own] += 4 * widths * abs(pushes - slopes[rows, own])
    logs = np.cumsum(steps + _MARGIN * abs(steps) * (np.arange(len(heights)) >= plain), axis=0)
    sphere = 2 * math.pi ** (dim / 2) / math.gamma(dim / 2) * rim ** (dim - 1) / plain
    logs += np.log(sphere * np.diff(radii, axis=0) / noise[1:]) - heights - total
    logs = np.where(valid[1:], np.nan_to_num(logs, nan=-np.inf, posinf=1e300), -np.inf)
    heavy = np.logaddexp.accumulate(logs[::-1])[::-1] > math.log(share / len(heights))
    if not heavy.any():
        return 0.0
    if heavy[valid[1:].sum(axis=0) - 1, np.arange(len(heights))].any():
        return math.inf
    return float(radii[heavy.any(axis=1).sum() + 1, 0] / domain.radius)


def _drift(value: ValueFunction, rays: Rays, points: Array) -> tuple[Array, Array, Trend]:
    """The directions and the distances of points beyond the mesh, and the trend of v there."""
    offsets = points - rays.center[:, None]
    radii = np.linalg.norm(offsets, axis=0)
    return offsets / radii, radii, Trend.of(value, points, rays.center[:, None] + rays.rim * offsets / radii)


def _radial(value: ValueFunction, rays: Rays, points: Array) -> tuple[Array, Array]:
    if not points.size:
        return np.empty(0), np.empty(0)
    units, radii, trend = _drift(value, rays, points)
    return radial_coefficients(trend.hamiltonian.respond(trend.gradient, trend.curvature), units, radii)[:2]


def _far_zeros(value: ValueFunction, rays: Rays) -> Array:
    """Zeros of the drift beyond the mesh, by Newton's method from every eighth point of the rays."""
    dim, starts = len(rays.center), rays.valid & (rays.radii > rays.rim)[:, None]
    starts[np.arange(len(starts)) % 8 > 0] = False
    points, zeros = rays.points[:, starts], [np.empty((dim, 0))]
    for _ in range(_NEWTON_STEPS):
        radii = np.linalg.norm(points.T - rays.center, axis=1)
        points = points[:, (radii > rays.rim) & (radii < rays.lengths[-1].min())]
        if not points.size:
            break
        radii = np.linalg.norm(points.T - rays.center, axis=1)
        nudged = points[:, None] + 1e-6 * radii * np.eye(dim, dim + 1, 1)[:, :, None]
        trend = _drift(value, rays, nudged.reshape(dim, -1))[2]
        drift = np.nan_to_num(trend.hamiltonian.respond(trend.gradient, trend.curvature).drift).reshape(
            nudged.shape
        )
        jacobians = ((drift[:, 1:] - drift[:, :1]) / (1e-6 * radii)).transpose(2, 0, 1)
        steps = (np.linalg.pinv(jacobians) @ drift[:, 0].T[:, :, None])[..., 0].T
        arrived = np.linalg.norm(steps, axis=0) < 1e-4 * radii
        zeros.append(points[:, arrived & (abs(np.linalg.det(jacobians)) > 0)])
        points = (points - steps)[:, ~arrived]
    found = np.hstack(zeros)
    return found[:, np.unique(np.round(found / rays.rim, 2), axis=1, return_index=True)[1]]
