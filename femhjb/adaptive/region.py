"""The ball that holds all but the tolerance of the mass, and the passes between its wells."""

import numpy as np

from femhjb.adaptive.level import Ball, Level
from femhjb.adaptive.stationary import low_potential, settles
from femhjb.fem.linear import LinearSolveError
from femhjb.fem.newton import NewtonError
from femhjb.support.errors import InputError

__all__ = ["MOST_WIDENINGS", "needed_ball"]

MOST_WIDENINGS = 10


def needed_ball(level: Level, tol: float, share: float) -> Ball | None:
    """A larger ball, if this one leaves out a pass between its wells or ``share * tol`` of the mass."""
    ball, vertices = level.setting.ball, level.geometry.mesh.p
    assert ball is not None
    try:
        if not settles(level):
            return None
        potential = low_potential(level, 0.8 * max(tol, level.tol), prune=True, rarest=tol)
    except (InputError, NewtonError, LinearSolveError):  # there is no density, or none on this mesh
        return None
    distances = ball.distances(level.spaces[0].points).ravel()
    order = np.argsort(-distances)
    held = max(1, distances[order[np.searchsorted(np.cumsum(potential.masses.ravel()[order]), share * tol)]])

    wells = potential.wells
    within = ball.distances(vertices[:, wells.floors]) <= held
    linking = (wells.groups & within).any(axis=1) & (~wells.groups & within).any(axis=1)
    held = ball.distances(vertices[:, wells.passes[linking]]).max(initial=held)
    return Ball(ball.center, 1.02 * held * ball.radius) if held > 1 else None
