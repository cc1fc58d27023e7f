"""Directions all round a point, taken from the surface of a cube."""

import numpy as np

from femhjb.support.arrays import Array

__all__ = ["cube_surface", "neighbours"]


def cube_surface(dim: int, side: int = 1) -> Array:
    """The integer points ``(dim, n)`` whose largest coordinate is ±``side``."""
    lattice = np.indices((2 * side + 1,) * dim).reshape(dim, -1) - side
    return lattice[:, abs(lattice).max(axis=0) == side]


def neighbours(units: Array) -> Array:
    """The indices ``(k, n)`` of each of the unit vectors ``(dim, n)`` and then of those around it."""
    return np.argsort(-units.T @ units, axis=0)[: 3 ** (len(units) - 1)]
