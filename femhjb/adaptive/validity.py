"""Where a solved level holds, and whether its process has a long run to ask about."""

import numpy as np

from femhjb.adaptive.level import Level
from femhjb.support.arrays import Array
from femhjb.support.errors import InputError
from femhjb.support.validation import COORDINATES, described

__all__ = ["holding_cells", "require_held", "require_stationary"]


def holding_cells(level: Level, points: Array) -> Array:
    """The cell of each of the points ``(dim, n)``, or −1 where the solution does not hold."""
    cells, ball = level.geometry.locate(points), level.setting.ball
    return cells if ball is None else np.where(ball.distances(points) <= 1 + 1e-9, cells, -1)


def require_held(level: Level, points: Array) -> Array:
    """`holding_cells`, which raises `InputError` in place of a −1."""
    cells, ball = holding_cells(level, points), level.setting.ball
    if (cells >= 0).all():
        return cells
    remedy = "It lies outside the mesh."
    if ball is not None:
        remedy = (
            f"It holds within {ball.radius:.4g} of {ball.center.round(6).tolist()}. "
            f"Solve with radius={1.001 * np.linalg.norm(points, axis=0).max():.4g} to cover these points."
        )
    place = described(COORDINATES[: len(points)], points[:, cells.argmin()])
    raise InputError(f"The solution does not hold at {place}. {remedy}")


def require_stationary(level: Level, subject: str) -> None:
    """Raise `InputError` unless the process runs for ever, under one policy, on a connected domain."""
    if level.setting.problem.horizon is not None:
        raise InputError(
            f"A problem with a horizon has no {subject}, as its policy changes in time. Use evolve."
        )
    if level.setting.problem.exit_value is not None:
        raise InputError(f"A process that stops at the boundary has no {subject}. Leave exit_value out.")
    if (pieces := level.geometry.pieces) > 1:
        raise InputError(
            f"The mesh has {pieces} separate pieces, between which the process cannot move, so there is "
            f"no one {subject}. Solve on each piece alone."
        )
