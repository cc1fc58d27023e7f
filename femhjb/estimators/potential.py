"""The potential of the stationary density under a discrete solution's policy."""

import logging
from typing import Any

import numpy as np
from scipy.spatial import KDTree

from femhjb import tuning
from femhjb.adaptive.discrete import DiscreteSolution
from femhjb.adaptive.pair import NodalField
from femhjb.diffusion.stationary import Potential, lift, solve_potential
from femhjb.fem.linear import LinearSolveError
from femhjb.fem.newton import NewtonError
from femhjb.problems.base import temperature_range
from femhjb.support.arrays import Array

__all__ = ["as_start", "potential_of", "spurious_cells"]

_SPURIOUS = 30  # a rise of f across a cell, in top temperatures


def potential_of(
    solved: DiscreteSolution,
    start: NodalField | None,
    tol: float,
    like: Potential | None = None,
    **options: Any,
) -> Potential:
    """`solve_potential` from a ``start`` on the same mesh or, if that fails, from the least action."""
    if start is not None:
        try:
            return solve_potential(solved.dynamics, lift(*start, solved.space), tol, like=like, **options)
        except (NewtonError, LinearSolveError) as failure:
            logging.getLogger("femhjb").info("Starting the density afresh, as %s.", failure)
    return solve_potential(solved.dynamics, None, tol, spurious=spurious_cells(solved), **options)


def as_start(potential: Potential | None, solved: DiscreteSolution) -> NodalField | None:
    """u as the start for finer meshes, unless its barriers are so high that a fresh one is better."""
    if potential is None:
        return None
    gentle = (
        potential.support.complete
        and potential.values[potential.wells.passes].max(initial=0) < tuning.GENTLE_BARRIER
    )
    # Without a landscape's smooth tails, interpolation digs false wells, on which the iteration in 3D stalls.
    gentle &= solved.space.dim < 3 or solved.norm.problem.landscape is not None
    return NodalField(solved.space, potential.values) if gentle else None


def spurious_cells(solved: DiscreteSolution) -> Array:
    """The very steep cells outside the region, but for those at a well of the landscape.

    A valley that is narrower than their nodes are apart breaks up into false wells of any depth.
    """
    domain, dynamics, geometry = solved.norm.domain, solved.dynamics, solved.space.geometry
    if domain.survey is None:
        return np.zeros(geometry.cells, bool)
    drifts = (np.linalg.norm(dynamics.scaled_drift, axis=0) * dynamics.temperature).mean(axis=0)
    steep = drifts * geometry.widths > _SPURIOUS * temperature_range(solved.norm.problem)[1]
    steep &= (domain.distances(geometry.corners) > 1).all(axis=0)
    if (far := domain.survey.wells[:, domain.distances(domain.survey.wells) > 1]).size:
        steep &= KDTree(far.T).query(geometry.centroids.T)[0] > 2 * geometry.radii
    return steep
