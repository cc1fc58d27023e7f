"""One model's coefficients, averaged over a law that is optimal for another.

The law's own quadrature suits smooth functions of the control. A kink, as where an actuator saturates,
would leave an error of about 1%, so the gaps between its nodes are subdivided until the means settle.
"""

import numpy as np

from femhjb.problems.base import Response
from femhjb.problems.controls.sets import Interval
from femhjb.problems.fixed_policy import Model, mean_coefficients
from femhjb.problems.policies import Policy
from femhjb.support.arrays import Array
from femhjb.support.errors import ConvergenceError

__all__ = ["settled_coefficients"]

_PIECES = (1, 4, 16, 64, 256)


def settled_coefficients(
    model: Model, policy: Policy, support: Interval, points: Array, t: float, accuracy: float
) -> Response:
    """As `mean_coefficients`, for one control with a density, to ``accuracy * max(1, abs(mean))``."""
    nodes, weights = policy.quadrature()
    means = mean_coefficients(model, nodes, weights, points, t)
    nodes = np.sort(nodes[0], axis=0)
    ends = [np.full(policy.count, end) for end in support if np.isfinite(end)]
    edges = np.sort(np.vstack([nodes, *ends]), axis=0)
    change = np.inf
    for pieces in _PIECES:
        before, coarse = change, means
        means = mean_coefficients(model, *_composite(policy, edges, pieces), points, t)
        change = max((abs(a - b) / np.maximum(1, abs(b))).max() for a, b in zip(coarse, means, strict=True))
        # Two rules may agree by chance. At a kink, each change is about a sixteenth of the one before.
        if change <= 1e-3 * accuracy or max(change, before / 16) <= accuracy:
            return means
    raise ConvergenceError(
        f"The mean coefficients under the policy are uncertain by {max(change, before / 16):.1e}, as the "
        "problem's functions jump or bend sharply in the control. Smooth them, or loosen tol."
    )


def _composite(policy: Policy, edges: Array, pieces: int) -> tuple[Array, Array]:
    """Gauss's rule on equal pieces of each gap between the ``edges`` (m, n), weighted by the density."""
    roots, shares = np.polynomial.legendre.leggauss(4)
    places = ((np.arange(pieces)[:, None] + (roots + 1) / 2) / pieces).reshape(-1, 1, 1)
    gaps = np.diff(edges, axis=0)
    nodes = (edges[:-1] + places * gaps).reshape(1, -1, policy.count)
    mass = (np.tile(shares, pieces)[:, None, None] * gaps).reshape(-1, policy.count) * policy.density(nodes)
    return nodes, mass / mass.sum(axis=0)
