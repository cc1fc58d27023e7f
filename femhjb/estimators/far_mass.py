"""The stationary mass beyond the mesh, for a process whose wells no landscape shows.

Along a ray the weight of the distance r is about  exp(∫ b/D dr) / D,  with b and D its drift and diffusion.
That is exact in 1D and for a gradient. A shear may push outwards in one direction and still confine, so in
more dimensions it is used only for the mean over all directions, and towards each far zero of the drift.
"""

import math
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp

from femhjb.adaptive.discrete import DiscreteSolution
from femhjb.diffusion.stationary import Potential
from femhjb.domain.rays import Rays, directions, far_features
from femhjb.estimators.exterior import radial_coefficients
from femhjb.hjb.trend import Trend
from femhjb.hjb.value import ValueFunction
from femhjb.problems.base import Response
from femhjb.support.arrays import Array
from femhjb.support.errors import InputError

__all__ = ["reach_of_mass", "reach_of_wells"]

_NEWTON_STEPS = 40
_MARGIN = 0.1  # the relative error of a climb, where the straight way need not be the easiest
_DOUBT = 0.02  # the error of a step, relative to the climb so far, above which it is halved
_RAREST = -700  # the logarithm of the least mass that is a floating-point number
_MOST_HALVINGS, _MOST_STEPS, _MOST_RAYS = 16, 256, 32


class _Profile(NamedTuple):
    """Steps between ``radii`` (n + 1, m) on the rays from ``anchors``, with ∫ b/D dr and D at their ends."""

    anchors: Array
    radii: Array
    climbs: Array
    noise: Array


@np.errstate(all="ignore")
def reach_of_mass(solved: DiscreteSolution, potential: Potential, share: float, rare: bool = False) -> float:
    """How far a mesh has to reach to leave out less than a ``share`` of the mass, and no ``rare`` well.

    It is 0 if this mesh does, and inf if no mesh would.
    """
    space, local = solved.space, potential.values[solved.space.dofs]
    total = logsumexp(-space.sample(local).clip(0), b=space.weights / potential.dynamics.temperature)
    dim, farthest = space.dim, 0.0
    for anchors, radii, climbs, noise in _profiles(solved, share):
        heights = space.interpolate(local, anchors, space.geometry.locate(anchors))
        sphere = 2 * math.pi ** (dim / 2) / math.gamma(dim / 2) * radii[0] ** (dim - 1)
        lengths = np.diff(radii, axis=0)
        logs = np.log(sphere / directions(dim).shape[1] * lengths / noise) + climbs - heights - total
        logs = np.nan_to_num(logs, nan=-np.inf, posinf=1e300, neginf=-np.inf)
        heavy = np.logaddexp.accumulate(logs[::-1])[::-1] > math.log(share / len(heights))
        wells = rare & _rises(climbs) & (logs > _RAREST)
        farthest = max(farthest, _reach(solved, radii, heavy), 2 * _reach(solved, radii, wells, strict=False))
    return farthest


@np.errstate(all="ignore")
def reach_of_wells(solved: DiscreteSolution, tol: float) -> float:
    """How far a mesh has to reach to hold every well, however little mass it has."""
    for _, radii, climbs, _ in _profiles(solved, tol, zeros_only=True):
        return _reach(solved, radii, _rises(climbs), solved.space.dim == 1)
    return 0.0


def _rises(climbs: Array) -> Array:
    return climbs > np.minimum.accumulate(climbs) + 0.1


def _reach(solved: DiscreteSolution, radii: Array, needed: Array, strict: bool = True) -> float:
    """Past the ``needed`` steps. A ray that is needed to its end gives inf if ``strict``, and else 0."""
    needed = needed & (np.diff(radii, axis=0) > 0)
    endless = (needed & (radii[1:] == radii[-1])).any(axis=0)
    if strict and endless.any():
        return math.inf
    return (
        1.1 * float((radii[1:] * needed * ~endless).max()) / solved.norm.domain.length(solved.space.geometry)
    )


def _profiles(solved: DiscreteSolution, tol: float, zeros_only: bool = False) -> Iterator[_Profile]:
    problem, value, dim = solved.norm.problem, solved.value, solved.space.dim
    if (rays := solved.norm.domain.rays(problem, solved.space.geometry)) is None:
        return
    center, rim = rays.center[:, None], rays.rim
    features, outside = far_features(problem, rays, tol)[:, -_MOST_STEPS:], rays.radii >= rim
    with suppress(InputError):  # if the problem is not defined out there, only the mesh can tell
        if dim > 1:
            if not zeros_only:
                radii = rays.lengths[outside]
                drift, noise = (
                    part.mean(axis=1, keepdims=True) + 0 * radii for part in _radial(value, rays, radii)
                )
                climbs = np.cumsum(_trapezoids(radii, drift, noise), axis=0)
                yield _Profile(center + rim * rays.units, radii, climbs, noise[1:])
            chosen = features[:, :0] if zeros_only else features[:, -_MOST_RAYS:]
            if not (features := np.hstack([chosen, _far_zeros(value, rays)])).size:
                return
            rays = rays.along(problem, (features - center) / np.linalg.norm(features - center, axis=0))
        stops = ((features - center).T @ rays.units).clip(rim, rays.lengths[-1])
        yield _climb(value, rays, np.sort(np.vstack([rays.lengths[outside], stops]), axis=0))


def _climb(value: ValueFunction, rays: Rays, radii: Array) -> _Profile:
    """An upper bound on ∫ b/D dr. Steps are halved while their middle is far from the mean of their ends."""
    table = np.array([radii, *_radial(value, rays, radii), np.full(radii.shape, np.inf)])
    for halving in range(_MOST_HALVINGS + 1):
        radii, drift, noise, doubts = table  # the doubt at a point is that of the step after it
        steps = _trapezoids(radii, drift, noise)
        excess = doubts[:-1] / (0.1 + _DOUBT * abs(np.cumsum(steps, axis=0) - steps))
        if halving == _MOST_HALVINGS or not (count := (excess > 1).sum(axis=0).max()):
            break
        worst = np.argsort(-excess, axis=0)[: min(count, _MOST_STEPS) if halving else None]
        left, right = (np.take_along_axis(table, worst[None] + end, axis=1) for end in (0, 1))
        middle = np.array([centre := (left[0] + right[0]) / 2, *_radial(value, rays, centre)])
        bulge = middle[1] / middle[2] - (left[1] / left[2] + right[1] / right[2]) / 2
        doubt = np.nan_to_num(abs(bulge) * (centre - left[0]), posinf=0)
        np.put_along_axis(doubts, worst, doubt, axis=0)
        table = np.hstack([table, [*middle, doubt]])
        table = np.take_along_axis(table, np.lexsort((table[3], table[0]), axis=0)[None], axis=1)
    steps += np.nan_to_num(doubts[:-1], posinf=0) + _MARGIN * abs(steps) * (len(rays.units) > 1)
    return _Profile(rays.center[:, None] + rays.rim * rays.units, radii, np.cumsum(steps, axis=0), noise[1:])


def _trapezoids(radii: Array, drift: Array, noise: Array) -> Array:
    slopes = np.nan_to_num(drift / noise).clip(-1e100, 1e100)
    return np.diff(radii, axis=0) * (slopes[1:] + slopes[:-1]) / 2


def _response(value: ValueFunction, rays: Rays, offsets: Array) -> Response:
    """The coefficients at ``offsets`` (dim, n) from the centre, under the trend of v beyond the mesh."""
    center = rays.center[:, None]
    anchors = center + rays.rim * offsets / np.linalg.norm(offsets, axis=0)
    return Trend.of(value, center + offsets, anchors).respond()


def _radial(value: ValueFunction, rays: Rays, radii: Array) -> Array:
    """The drift and the diffusion of the distance, at ``radii`` (n, m) on the m rays."""
    units, flat = np.tile(rays.units, len(radii)), radii.ravel()
    coefficients = radial_coefficients(_response(value, rays, units * flat), units, flat)
    return np.reshape(coefficients[:2], (2, *radii.shape))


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
        offsets = nudged.reshape(dim, -1) - rays.center[:, None]
        drift = np.nan_to_num(_response(value, rays, offsets).drift).reshape(nudged.shape)
        jacobians = ((drift[:, 1:] - drift[:, :1]) / (1e-6 * radii)).transpose(2, 0, 1)
        steps = (np.linalg.pinv(jacobians) @ drift[:, 0].T[:, :, None])[..., 0].T
        arrived = np.linalg.norm(steps, axis=0) < 1e-4 * radii
        zeros.append(points[:, arrived & (abs(np.linalg.det(jacobians)) > 0)])
        points = (points - steps)[:, ~arrived]
    found = np.hstack(zeros)
    return found[:, np.unique(np.round(found / rays.rim, 2), axis=1, return_index=True)[1]]
