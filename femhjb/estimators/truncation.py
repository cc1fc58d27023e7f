"""The error that the value function has from cutting the domain off.

The far field lets the flux of a polynomial through. What would change if it reflected bounds its effect.
"""

import math

import numpy as np

from femhjb.adaptive.discrete import DiscreteSolution

__all__ = ["CLEARANCE", "truncation"]

CLEARANCE = 1.3  # the least reach of a mesh, in radii of the region


def truncation(solved: DiscreteSolution, allowed: float) -> tuple[float, float]:
    """The error over what is ``allowed``, and the reach that the mesh needs."""
    if not solved.scheme.far_cells.size:
        return 0.0, 0.0
    return _wall_effect(solved, allowed) / allowed, CLEARANCE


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
