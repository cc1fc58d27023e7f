"""A Lagrange element of any degree and dimension, which scikit-fem can use as one of its own."""

from functools import cache, cached_property
from itertools import combinations_with_replacement, product

import numpy as np
from scipy.special import roots_jacobi
from skfem.element import ElementH1
from skfem.refdom import RefLine, RefTet, RefTri

from femhjb.mesh.quadrature import barycentric, cell_rule
from femhjb.support.arrays import Array

__all__ = ["Lagrange", "lagrange"]


class Lagrange(ElementH1):
    """Polynomials of one degree on the reference simplex, given by their values at n nodes.

    Nodes come in scikit-fem's order: vertices, edges, faces, interior. Neighbouring cells agree on
    them only if each lists its vertices in ascending order.
    """

    def __init__(self, dim: int, degree: int) -> None:
        self.refdom = (RefLine, RefTri, RefTet)[dim - 1]
        self.degree = self.maxdeg = degree
        edges = RefTet.edges if dim == 3 else []
        facets = self.refdom.facets if dim > 1 else []
        #: The vertices of each sub-simplex.
        self.entities = [(i,) for i in range(dim + 1)] + [*map(tuple, edges + facets), tuple(range(dim + 1))]
        lattice = [index for index in product(range(degree + 1), repeat=dim + 1) if sum(index) == degree]
        #: Each node's place on the lattice of barycentric multi-indices, ``(n, dim + 1)``.
        self.indices = np.array(
            [index for entity in self.entities for index in lattice if tuple(np.flatnonzero(index)) == entity]
        )
        self.size = len(self.indices)
        self.nodes = np.array([_node(tuple(index)) for index in self.indices]).T[1:]

        inside = [
            1,
            degree - 1,
            (degree - 1) * (degree - 2) // 2,
            (degree - 1) * (degree - 2) * (degree - 3) // 6,
        ]
        self.nodal_dofs, self.interior_dofs = 1, inside[dim]
        self.facet_dofs = inside[dim - 1] if dim > 1 else 0
        self.edge_dofs = inside[1] if dim == 3 else 0
        self.doflocs, self.dofnames = self.nodes.T, ["u"] * sum(inside[: dim + 1])

        #: The points ``(dim, q)`` and weights of a rule that is exact for products of two basis functions.
        self.quadrature = cell_rule(dim, 2 * degree)
        #: Nodal values to the coefficients of `monomials`.
        self.to_monomials = np.linalg.inv(self.monomials(self.nodes).T)
        #: The pairs (a, b), a ≤ b, in the order in which second derivatives are stored.
        self.pairs = list(combinations_with_replacement(range(dim), 2))

    def monomials(self, reference: Array) -> Array:
        """The Bernstein polynomials at points ``(dim, ...)``, up to their constants: ``(n, ...)``."""
        coordinates = barycentric(reference)
        powers = np.ones((self.degree + 1, *coordinates.shape))
        for exponent in range(self.degree):
            np.multiply(powers[exponent], coordinates, out=powers[exponent + 1])
        result = powers[self.indices[:, 0], 0]
        for vertex in range(1, len(coordinates)):
            result *= powers[self.indices[:, vertex], vertex]
        return result

    def basis(self, reference: Array) -> Array:
        """The matrix ``(m, n)`` from nodal values to values at m points ``(dim, m)``."""
        return self.monomials(reference).T @ self.to_monomials

    @cached_property
    def derivatives(self) -> Array:
        """Matrices ``(terms, n, n)`` from nodal values to those of 1, each ∂_a, and each ∂_a ∂_b."""
        step = 1e-30  # the complex step has no cancellation
        coordinates = barycentric(self.nodes[:, None] + 1j * step * np.eye(self.dim)[:, :, None])
        monomials = np.ones((self.dim, self.size, self.size), complex)
        for exponents, coordinate in zip(self.indices.T, coordinates, strict=True):
            monomials *= np.vander(coordinate.ravel(), self.degree + 1, True)[:, exponents].reshape(
                monomials.shape
            )
        first = monomials.imag / step @ self.to_monomials
        first -= first.sum(axis=2)[:, :, None] * np.eye(self.size)  # constants are annihilated exactly
        return np.array([np.eye(self.size), *first, *(first[a] @ first[b] for a, b in self.pairs)])

    @cache  # noqa: B019 (elements live as long as the process)
    def projection(self, degree: int) -> Array:
        """The matrix ``(n, n)`` of the L² projection onto polynomials of at most this degree."""
        return self.fit(min(degree, self.degree)) @ self.basis(self.quadrature[0])

    @cache  # noqa: B019
    def fit(self, degree: int) -> Array:
        """The matrix from values at the points of `quadrature` to nodal values of their L² fit."""
        points, weights = self.quadrature
        if degree == 0:
            return np.tile(weights, (self.size, 1))
        target, root = lagrange(self.dim, degree), np.sqrt(weights)
        return target.basis(self.nodes) @ np.linalg.pinv(root[:, None] * target.basis(points)) * root

    def lbasis(self, X: Array, i: int) -> tuple[Array, Array]:
        """One basis function and its gradient, as scikit-fem asks for them."""
        values = self.derivatives[: self.dim + 1, :, i] @ self.basis(X.reshape(self.dim, -1)).T
        return values[0].reshape(X.shape[1:]), values[1:].reshape(X.shape)


@cache
def lagrange(dim: int, degree: int) -> Lagrange:
    """The one shared element of this dimension and degree."""
    return Lagrange(dim, degree)


@cache
def _node(index: tuple[int, ...]) -> Array:
    """Barycentric coordinates of a node, by Isaac's (2020) recursion on Gauss-Lobatto points.

    Equally spaced nodes would make interpolation and the matrices ill-conditioned at high degree.
    """
    degree = sum(index)
    if len(index) == 1 or degree == 0:
        return np.full(len(index), 1 / len(index))
    inner = roots_jacobi(degree - 1, 1, 1)[0] if degree > 1 else []
    lobatto = (1 + np.r_[-1, inner, 1]) / 2
    weights = lobatto[degree - np.array(index)]
    on_facets = [np.insert(_node(index[:i] + index[i + 1 :]), i, 0) for i in range(len(index))]
    return weights @ on_facets / weights.sum()
