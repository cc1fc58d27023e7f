"""The Fokker-Planck operator on q = exp(−u) w, for a u that is close to −ln q.

The current is −(A∇q + bq) = −exp(−u) (A∇w + F w), with F = b − A∇u. In cells that *resolve* exp(−u) it is
tested with the gradients of the element's own polynomials, which is accurate to high order. In steeper
cells it runs along the edges between the nodes, as Scharfetter and Gummel's flux

    J = conductance · (B(ψ) q_first − B(−ψ) q_second),        B(ψ) = ψ / (exp(ψ) − 1),

which keeps q positive on any mesh. Both conserve mass exactly, and both are exact for a Gibbs law.
Row i of each matrix is multiplied by exp(u_i), so that nothing underflows.
"""

import numpy as np

from femhjb.diffusion.dynamics import Dynamics
from femhjb.fem.assembly import Operator, cell_matrices
from femhjb.fem.lattice import lattice
from femhjb.support.arrays import Array

__all__ = ["LARGEST_GAIN", "flux_operator", "steepness"]

LARGEST_GAIN = 8.0  # the most by which u can be found too high in one pass; it keeps the matrix tame


def steepness(dynamics: Dynamics, local: Array) -> Array:
    """By how much ln q changes across each cell, or about how much it would if the current vanished."""
    pushed = dynamics.space.degree * np.sqrt((dynamics.rises**2).mean(axis=0))
    return np.maximum(np.ptp(local, axis=0), pushed)


def flux_operator(dynamics: Dynamics, local: Array, resolved: Array) -> Array:
    """The cell matrices ``(cells, n, n)``, given the local values of u and which cells are ``resolved``."""
    space = dynamics.space
    if resolved.any():
        relative = (local - local.min(axis=0)) * resolved
        weights = space.weights * np.exp(-space.sample(relative))
        flow = dynamics.scaled_drift - dynamics.times(space.sample(space.gradient(relative)))
        axes = np.eye(space.dim)[:, :, None, None] * np.ones_like(weights)
        rows = axes if dynamics.shape is None else dynamics.shape
        terms = [(Operator(gradient=weights * axes[i]), Operator(flow[i], rows[i])) for i in range(space.dim)]
        matrices = cell_matrices(space, *terms)
        matrices *= np.exp(relative).T[:, :, None]
    else:
        matrices = np.empty((space.geometry.cells, space.element.size, space.element.size))

    steep = np.flatnonzero(~resolved)
    ends, rises = lattice(space.element).ends, dynamics.rises[:, steep]
    size = np.maximum(abs(rises), 1e-300)
    downhill = dynamics.conductances[:, steep] * size / -np.expm1(-size)
    matrices[steep] = 0
    for (source, target), climb in ((ends, np.maximum(rises, 0)), (ends[::-1], np.maximum(-rises, 0))):
        gain = local[target][:, steep] - local[source][:, steep] - climb
        matrices[steep, target[:, None], source[:, None]] = -downhill * np.exp(np.minimum(gain, LARGEST_GAIN))
        nodes = np.arange(space.element.size)[:, None]
        matrices[steep, nodes, nodes] += (nodes == source) @ (downhill * np.exp(-climb))
    return matrices
