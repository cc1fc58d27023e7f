"""The error that the value function has from cutting the domain off. It has two parts.

The far field lets the flux of a polynomial through. What would change in the region if it reflected
instead, J⁻¹(that flux) with J the Jacobian, bounds the effect of that choice. And the problem may hold
something beyond the mesh of which that polynomial knows nothing; `exterior_error` gives its effect.
"""

import math

import numpy as np

from femhjb.adaptive.discrete import DiscreteSolution
from femhjb.domain.rays import Rays, directions, far_features
from femhjb.estimators.exterior import exterior_error

__all__ = ["CLEARANCE", "truncation"]

CLEARANCE = 1.3  # the least reach of a mesh, in radii of the region
_TIME_STEPS = 3, 32  # implicit steps carry the process too far, so a few of them are enough to clear a mesh


def truncation(solved: DiscreteSolution, allowed: float, final: bool) -> tuple[float, float]:
    """The error over what is ``allowed``, and the reach that the mesh needs.

    Only a mesh that may be the ``final`` one is worth the look beyond it.
    """
    if not solved.scheme.far_cells.size:
        return 0.0, 0.0
    error = _wall_effect(solved, allowed)
    if final and error <= allowed and solved.norm.domain.survey is None:  # a survey has seen all that is low
        return error / allowed, max(CLEARANCE, _reach_of_data(solved, allowed))
    return error / allowed, CLEARANCE


def _reach_of_data(solved: DiscreteSolution, allowed: float) -> float:
    """0 if the data beyond the mesh hardly matter, and inf if they matter the more the further they lie."""
    problem, ball, norm = solved.norm.problem, solved.norm.domain, solved.norm
    assert ball.center is not None and ball.radius is not None
    rim = 0.999 * solved.space.geometry.inradius(ball.center)
    rays = Rays.of(problem, ball.center, ball.radius, rim, directions(problem.dim))
    features, _ = far_features(problem, rays, allowed / 10)
    scale = min(np.maximum(1, abs(v.values + v.offset))[norm.inside].min() for v in solved.timeline.snapshots)
    for steps in _TIME_STEPS[: 1 if problem.horizon is None else None]:
        error, parts = exterior_error(solved.timeline, rays, ball.radius, features, steps, allowed / 10)
        if error <= allowed * scale:
            return 0.0
    parts = np.nan_to_num(parts, nan=np.inf) * (rays.radii > rim)
    if parts.argmax() + 1 in rays.valid.sum(axis=0):
        return math.inf
    needed = (np.cumsum(parts[::-1])[::-1] > min(allowed * scale, parts.sum()) / 10).sum()
    return float(rays.radii[min(needed + 1, len(parts) - 1)] / ball.radius)


def _wall_effect(solved: DiscreteSolution, allowed: float) -> float:
    effect, value = solved.wall_effect, solved.value
    if effect is None:
        if _climb(solved) > -math.log(min(allowed / 0.3, solved.norm.tol)):
            return 0.0
        load = solved.scheme.wall_load(value.values, solved.jacobian.trends)
        effect = solved.jacobian.solve(load, 1e-3 * min(1, 1e3 * allowed))
    return float((abs(effect) / solved.norm.scales(value))[solved.norm.inside].max())


def _climb(solved: DiscreteSolution) -> float:
    """At most −ln of the chance to get from the ball to the far field: ∫ least (inward drift / noise) dr."""
    ball, space, (_, drift, diffusion) = solved.norm.domain, solved.space, solved.control.response
    assert ball.center is not None and ball.radius is not None
    offsets = space.points.reshape(space.dim, -1) - ball.center[:, None]
    radii, noise = np.linalg.norm(offsets, axis=0), diffusion if diffusion.ndim == 1 else np.trace(diffusion)
    slopes = (-(drift * offsets).sum(axis=0) / (noise + 1e-200) - (space.dim - 1)) / (radii + 1e-200)
    cuts = ball.radius * np.geomspace(1, max(ball.reach(space.geometry), 1), 9)
    least = np.full(cuts.size + 1, np.inf)
    np.minimum.at(least, np.searchsorted(cuts, radii), slopes)
    return float(np.nan_to_num(least[1:-1], posinf=0) @ np.diff(cuts))
