"""Quadrature on the reference simplex, with positive weights at every order."""

from functools import cache

import numpy as np
from scipy.special import roots_jacobi

from femhjb.support.arrays import Array

__all__ = ["barycentric", "cell_rule", "facet_rule", "simplex_rule"]

_TABULATED = {2: 50, 3: 15}


def barycentric(reference: Array) -> Array:
    """Reference coordinates ``(dim, ...)`` as barycentric ones, ``(dim + 1, ...)``."""
    return np.concatenate([1 - reference.sum(axis=0, keepdims=True), reference])


@cache
def simplex_rule(dim: int, count: int) -> tuple[Array, Array]:
    """The collapsed Gauss-Jacobi rule: points ``(dim, count**dim)`` and weights that add up to one.

    It is exact to degree ``2 * count - 1``.
    """
    if dim == 0:
        return np.empty((0, 1)), np.ones(1)
    base, base_weights = simplex_rule(dim - 1, count)
    roots, weights = roots_jacobi(count, dim - 1, 0)
    height = (1 + roots) / 2
    points = np.vstack(
        [np.kron(1 - height, base).reshape(dim - 1, count**dim), height.repeat(base_weights.size)]
    )
    return points, np.kron(weights / weights.sum(), base_weights)


@cache
def cell_rule(dim: int, exactness: int) -> tuple[Array, Array]:
    """As `simplex_rule`, exact to a given degree with as few points as are known to do.

    The rules of Xiao and Gimbutas (2010) need two thirds of the points in 2D, and a third in 3D.
    """
    if dim == 1 or exactness > _TABULATED[dim]:
        return simplex_rule(dim, exactness // 2 + 1)
    from modepy import XiaoGimbutasSimplexQuadrature

    rule = XiaoGimbutasSimplexQuadrature(exactness, dim)
    return (1 + rule.nodes) / 2, rule.weights / rule.weights.sum()


@cache
def facet_rule(dim: int, count: int) -> tuple[Array, Array]:
    """`simplex_rule` on each facet in turn. Facet i lies opposite vertex i; its weights add up to one."""
    points, weights = simplex_rule(dim - 1, count)
    facets = [np.insert(barycentric(points), vertex, 0, axis=0)[1:] for vertex in range(dim + 1)]
    return np.hstack(facets), np.tile(weights, dim + 1)
