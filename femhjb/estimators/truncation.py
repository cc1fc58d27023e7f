"""The error that the value function has from cutting the domain off. It has two parts.

The far field lets the flux of a polynomial through. What would change in the region if it reflected
instead, J⁻¹(that flux) with J the Jacobian, bounds the effect of that choice. And the problem may hold
something beyond the mesh of which that polynomial knows nothing; `exterior_error` gives its effect.
"""

import math
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from femhjb.adaptive.discrete import DiscreteSolution
from femhjb.domain.base import Domain
from femhjb.domain.rays import Rays, directions, far_features
from femhjb.domain.whole_space import WholeSpace
from femhjb.estimators.exterior import exterior_error
from femhjb.fem.space import Space
from femhjb.hjb.value import Timeline, ValueFunction
from femhjb.mesh.generation import subdivided_ball
from femhjb.mesh.geometry import Geometry
from femhjb.problems.base import Problem
from femhjb.problems.events import find_events
from femhjb.support.arrays import Array
from femhjb.support.errors import ConvergenceError

__all__ = ["CLEARANCE", "Truncation", "reach_of_payments", "truncation"]

CLEARANCE = 1.3  # the least reach of a mesh, in radii of the region
_TIME_STEPS = 3, 32  # implicit steps carry the process too far, so a few of them are enough to clear a mesh
_SURPRISING, _DENSER = 10, 5  # a growth that more rays have to confirm, as few overrate a strong shear
_MOST_EVENTS = 60  # beyond the mesh; more are a forcing, which any few times sample
_RUNAWAY = 100  # how many times the payments of a ray's inner half its last one has to be
_EXACT = 1e12  # the growth of a function up to which rounding leaves its dependence on the control


class Truncation(NamedTuple):
    excess: float
    """The bound on the far field's effect, over what is allowed."""
    reach: float
    """That which the mesh needs."""
    exterior: float = 0.0
    """The effect of the data beyond the mesh, if it is within what is allowed."""


def truncation(solved: DiscreteSolution, allowed: float, final: bool) -> Truncation:
    """Only a mesh that may be the ``final`` one is worth the look beyond it."""
    if not solved.scheme.far_cells.size:
        return Truncation(0.0, 0.0)
    error, problem, domain = _wall_effect(solved, allowed), solved.norm.problem, solved.norm.domain
    if final and error <= allowed and (rays := domain.rays(problem, solved.space.geometry)):
        reach, exterior = _reach_of_data(solved, rays, allowed)
        if problem.dim == 2 and reach > _SURPRISING * domain.reach(solved.space.geometry):
            reach, exterior = _reach_of_data(solved, rays.along(problem, directions(2, _DENSER)), allowed)
        return Truncation(error / allowed, max(CLEARANCE, reach), exterior)
    return Truncation(error / allowed, CLEARANCE)


def reach_of_payments(problem: Problem, domain: Domain, suspect: bool) -> float:
    """How far out the payments lie that make up v, or inf if they count the more the further they lie.

    It needs no solution. It is 0 unless the problem is ``suspect``, or outgrows all powers.
    """
    rays = domain.rays(problem, largest=_EXACT) if suspect else domain.rays(problem)
    if rays is None or (rays.valid.all() and not suspect):
        return 0.0
    space = Space(Geometry(subdivided_ball(rays.center, 2 * rays.radius, 1)), 2)
    zero = Timeline((ValueFunction(problem, space, np.zeros(space.size)),))
    features = far_features(problem, rays, 1e-3) if suspect else np.empty((problem.dim, 0))
    _, parts = exterior_error(zero, rays, features, _times(problem, _TIME_STEPS[1]), 1e-3)
    peak = parts.argmax()
    inner = parts[rays.radii**2 <= rays.radii[peak] * rays.rim].sum()
    if peak + 1 in rays.valid.sum(axis=0) and parts[peak] > _RUNAWAY * inner:
        return math.inf
    return float(rays.radii[parts >= 0.1 * parts[peak]].max(initial=0) / rays.radius)


def _times(problem: Problem, steps: int, events: Array | tuple[()] = ()) -> Array:
    if problem.horizon is None:
        return np.array([np.inf, 0])
    return np.union1d(np.linspace(0, problem.horizon, steps + 1), events)[::-1]


def _far_events(problem: Problem, space: Space, points: Array, tol: float) -> Array:
    """Times that sample all that happens at the ``points``, however brief."""
    if problem.horizon is None or problem.autonomous:
        return np.empty(0)
    spans = np.linspace(0, problem.horizon, _TIME_STEPS[1] + 1)
    with suppress(ConvergenceError):  # too many to follow
        events = find_events(problem, space, tol, points)
        brief = np.hstack([events.jumps, events.pieces[:, np.argsort(np.diff(events.pieces, axis=0)[0])]])
        return np.r_[spans, brief[:, :_MOST_EVENTS].ravel()]
    return spans


def _reach_of_data(solved: DiscreteSolution, rays: Rays, allowed: float) -> tuple[float, float]:
    """The reach that the far data need, inf if they grow without end; or else 0 and their small effect."""
    problem, norm = solved.norm.problem, solved.norm
    features = far_features(problem, rays, allowed / 10)
    scale = min(np.maximum(1, abs(v.values + v.offset))[norm.inside].min() for v in solved.timeline.snapshots)
    events = _far_events(problem, solved.space, np.hstack([rays.points[:, rays.valid], features]), allowed)
    for steps in _TIME_STEPS[: 1 if problem.horizon is None else None]:
        times = _times(problem, steps, events)
        error, parts = exterior_error(solved.timeline, rays, features, times, allowed / 10)
        if error <= allowed * scale:
            return 0.0, float(error / scale)
    parts = np.nan_to_num(parts, nan=np.inf) * (rays.radii > rays.rim)
    if parts.argmax() + 1 in rays.valid.sum(axis=0):
        return math.inf, 0.0
    needed = (np.cumsum(parts[::-1])[::-1] > min(allowed * scale, parts.sum()) / 10).sum()
    return float(rays.radii[min(needed + 1, len(parts) - 1)] / rays.radius), 0.0


def _wall_effect(solved: DiscreteSolution, allowed: float) -> float:
    effect, value = solved.wall_effect, solved.value
    if effect is None:
        if _climb(solved) > -math.log(min(allowed / 0.3, solved.norm.tol)):
            return 0.0
        load = solved.scheme.wall_load(value.values)
        effect = solved.jacobian.solve(load, 1e-3 * min(1, 1e3 * allowed))
    return float((abs(effect) / solved.norm.scales(value))[solved.norm.inside].max())


def _climb(solved: DiscreteSolution) -> float:
    """At most −ln of the chance to get from the ball to the far field: ∫ least (inward drift / noise) dr."""
    ball, space, (_, drift, diffusion) = solved.norm.domain, solved.space, solved.control.response
    assert isinstance(ball, WholeSpace)
    offsets = space.points.reshape(space.dim, -1) - ball.center[:, None]
    radii, noise = np.linalg.norm(offsets, axis=0), diffusion if diffusion.ndim == 1 else np.trace(diffusion)
    slopes = (-(drift * offsets).sum(axis=0) / (noise + 1e-200) - (space.dim - 1)) / (radii + 1e-200)
    cuts = ball.radius * np.geomspace(1, max(ball.reach(space.geometry), 1), 9)
    least = np.full(cuts.size + 1, np.inf)
    np.minimum.at(least, np.searchsorted(cuts, radii), slopes)
    return float(np.nan_to_num(least[1:-1], posinf=0) @ np.diff(cuts))
