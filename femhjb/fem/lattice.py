"""The small simplices between an element's nodes, and their edges."""

from functools import cache
from typing import NamedTuple

import numpy as np

from femhjb.fem.element import Lagrange
from femhjb.mesh.quadrature import simplex_rule
from femhjb.mesh.splitting import subdivision
from femhjb.support.arrays import Array

__all__ = ["Lattice", "lattice", "small_simplices"]


class Lattice(NamedTuple):
    """The e edges of Freudenthal's subdivision of the reference cell."""

    ends: Array
    """The two nodes of each edge, ``(2, e)``."""
    steps: Array
    """From the first end to the second, ``(dim, e)``."""
    means: Array
    """The matrix ``(e, n)`` from nodal values to their mean along each edge."""
    weights: Array
    """``(dim, dim, e)``. For linear elements on the small simplices, the mean of G∇u·∇w over the cell
    is Σ (G:weights) Δu Δw, where Δ is the difference along an edge."""


def small_simplices(element: Lagrange) -> Array:
    """The ``degree**dim`` simplices ``(dim + 1, m)`` between an element's nodes."""
    numbers = {tuple(index): node for node, index in enumerate(element.indices)}
    pieces = subdivision(element.dim, element.degree)
    return np.array([[numbers[tuple(corner)] for corner in piece] for piece in pieces]).T


@cache
def lattice(element: Lagrange) -> Lattice:
    dim = element.dim
    totals = np.zeros((element.size, element.size, dim, dim))
    linked = np.zeros((element.size, element.size), bool)
    for nodes in small_simplices(element).T:
        affine = np.vstack([np.ones(dim + 1), element.nodes[:, nodes]])
        slopes = np.linalg.inv(affine)[:, 1:]
        totals[np.ix_(nodes, nodes)] -= abs(np.linalg.det(affine)) * np.einsum("ia,jb->ijab", slopes, slopes)
        linked[np.ix_(nodes, nodes)] = True
    first, second = np.nonzero(np.triu(linked, 1))
    steps = element.nodes[:, second] - element.nodes[:, first]
    (shares,), weights = simplex_rule(1, element.degree // 2 + 1)
    means = sum(
        weight * element.basis(element.nodes[:, first] + share * steps)
        for share, weight in zip(shares, weights, strict=True)
    )
    return Lattice(
        np.array([first, second]), steps, np.asarray(means), totals[first, second].transpose(1, 2, 0)
    )
