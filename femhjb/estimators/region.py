"""The region where answers have to hold: all but the tolerance of the mass, and the passes between wells."""

import logging
import math

import numpy as np

from femhjb.adaptive.discrete import DiscreteSolution
from femhjb.adaptive.pair import NodalField
from femhjb.diffusion.stationary import Potential
from femhjb.domain.base import Domain
from femhjb.estimators.far_mass import reach_of_mass
from femhjb.estimators.potential import potential_of
from femhjb.fem.linear import LinearSolveError
from femhjb.fem.newton import NewtonError
from femhjb.support.errors import InputError

__all__ = ["MOST_WIDENINGS", "needed_region"]

MOST_WIDENINGS = 10


def needed_region(
    solved: DiscreteSolution, start: NodalField | None, tol: float, share: float, final: bool = False
) -> tuple[Domain, Potential | None]:
    """The domain, with a larger region if this one leaves out a pass or ``share * tol`` of the mass.

    Also returns the potential that shows it. Only a ``final`` solution is worth the look beyond its mesh.
    """
    domain = solved.norm.domain
    if not solved.scheme.far_cells.size:
        return domain, None
    try:
        if not _drifts_inwards(solved):
            return domain, None
        potential = potential_of(solved, start, 0.24 * max(tol, solved.norm.tol), prune=True, rarest=tol)
    except (InputError, NewtonError, LinearSolveError) as reason:
        logging.getLogger("femhjb").info("The region is chosen without a density. %s", reason)
        return domain, None
    distances, vertices = domain.distances(solved.space.points).ravel(), solved.space.mesh.p
    order = np.argsort(-distances)
    held = max(1, distances[order[np.searchsorted(np.cumsum(potential.masses.ravel()[order]), share * tol)]])

    wells = potential.wells
    within = domain.distances(vertices[:, wells.floors]) <= held
    linking = (wells.groups & within).any(axis=1) & (~wells.groups & within).any(axis=1)
    held = domain.distances(vertices[:, wells.passes[linking]]).max(initial=held)
    beyond = reach_of_mass(solved, potential, share * tol) if final else 0.0
    if math.isinf(beyond):
        return domain, None
    return domain.widened(max(held, beyond)), potential


def _drifts_inwards(solved: DiscreteSolution) -> bool:
    """On the far field, on the whole, as a stationary law needs."""
    facet, cell = np.nonzero(solved.scheme.boundary.far_field)
    slopes = solved.dynamics.scaled_drift[..., cell].mean(axis=1)
    return bool((slopes * solved.space.geometry.normals[:, facet, cell]).sum() > 0)
