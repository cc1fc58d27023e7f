"""Cell matrices and loads, as products of coefficient arrays with reference tables."""

from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from femhjb.fem.element import Lagrange
from femhjb.fem.space import Space
from femhjb.support.arrays import Array
from femhjb.support.threads import in_parts

__all__ = [
    "Operator",
    "Tabulated",
    "apply",
    "cell_loads",
    "cell_matrices",
    "flux_matrices",
    "isotropic_flux",
    "stiffness_matrices",
]

_CHUNK = 150_000  # numbers in a temporary array: few enough to stay in the cache


class Operator(NamedTuple):
    """u ↦ value·u + gradient·∇u + curvature:D²u, with coefficients sampled at quadrature points.

    A ``curvature`` of shape ``(q, cells)`` stands for that multiple of the identity.
    """

    value: Array | float = 0.0
    gradient: Array | None = None
    curvature: Array | None = None


@dataclass(frozen=True, eq=False)
class Tabulated:
    """Cell matrices, not stored but summed from ``factors`` (terms, cells) times ``tables`` (terms, n, n)."""

    factors: Array
    tables: Array

    def __getitem__(self, cells: slice) -> Array:
        return np.tensordot(self.factors[:, cells].T, self.tables, 1)


def cell_matrices(
    space: Space, *terms: tuple[Operator, Operator], plus: Array | Tabulated | None = None
) -> Array:
    """The matrices ``(cells, n, n)`` of Σ test(w)·trial(u) over the quadrature points, ``plus`` others.

    Each term is a pair (test, trial). The caller puts the quadrature weights into the coefficients.
    """
    tables = np.ascontiguousarray(space.rule.tables.swapaxes(0, 1))
    count, _, size = tables.shape
    sides = [[_pull_back(space, operator, count) for operator in side] for side in zip(*terms, strict=True)]
    matrices = np.empty((space.geometry.cells, size, size))

    def multiply(part: slice) -> None:
        test, trial = values = np.empty((2, len(terms), count, len(matrices[part]), size))
        for side, outputs in zip(sides, values, strict=True):
            for factors, output in zip(side, outputs, strict=True):
                np.matmul(factors[:, :, part].transpose(1, 2, 0), tables[:, : len(factors)], out=output)
        test, trial = values.reshape(2, len(terms) * count, -1, size)
        np.matmul(test.transpose(1, 2, 0), trial.swapaxes(0, 1), out=matrices[part])
        if plus is not None:
            matrices[part] += plus[part]

    in_parts(multiply, len(matrices), max(8, _CHUNK // (len(terms) * count * size)))
    return matrices


def cell_loads(space: Space, test: Operator) -> Array:
    """The local values ``(n, cells)`` of Σ test(w), summed over the quadrature points."""
    factors = _pull_back(space, test, space.rule.weights.size)
    return space.rule.tables[: len(factors)].reshape(-1, space.element.size).T @ factors.reshape(
        -1, space.geometry.cells
    )


def stiffness_matrices(space: Space) -> Array:
    """The matrices ``(cells, n, n)`` of ∫ ∇u·∇w."""
    return Tabulated(space.geometry.trace_factors * space.geometry.volumes, _tables(space.element)[0])[:]


def isotropic_flux(space: Space) -> Tabulated:
    """The matrices of ∫ (∇u·n) w over the facets of each cell, which is ∫ ∇u·∇w + Δu w over the cell."""
    return Tabulated(
        space.geometry.trace_factors * space.geometry.volumes, _tables(space.element).sum(axis=0)
    )


def flux_matrices(space: Space, tensor: Array | None = None, facets: Array | None = None) -> Array:
    """The matrices ``(cells, n, n)`` of ∫ (A∇u·n) w over the facets of each cell.

    ``tensor`` holds the local values ``(dim, dim, n, cells)`` of A, which is otherwise the identity.
    Given a mask of ``facets`` ``(dim + 1, cells)``, the result has only those, and only the cells with any.
    """
    geometry, rule = space.geometry, space.facet_rule
    cells = slice(None) if facets is None else facets.any(axis=0)
    normals = (geometry.normals if facets is None else geometry.normals * facets)[..., cells]
    normals = normals.repeat(rule.weights.size // (space.dim + 1), axis=1)
    if tensor is not None:
        normals = np.einsum("ijqc,jqc->iqc", rule.tables[0] @ tensor[..., cells], normals)
    slopes = rule.tables[1 : space.dim + 1].swapaxes(0, 1)
    trial = np.einsum("aic,iqc->qca", geometry.inverse[..., cells], normals) @ slopes
    return (rule.tables[0].T * rule.weights) @ trial.swapaxes(0, 1)


def apply(matrices: Array | Tabulated, local: Array) -> Array:
    """Each cell's matrix times its local values ``(n, cells)``."""
    if isinstance(matrices, Tabulated):
        return np.einsum("tc,tnc->nc", matrices.factors, matrices.tables @ local)
    return (matrices @ np.ascontiguousarray(local.T)[:, :, None])[:, :, 0].T


@cache
def _tables(element: Lagrange) -> Array:
    """The means ``(2, pairs, n, n)`` over a cell of ∂_a u ∂_b w, made symmetric, and of w ∂_a∂_b u."""
    points, weights = element.quadrature
    values = element.basis(points) @ element.derivatives
    tests, slopes = values.mT * weights, values[1:]
    products = np.array([tests[1 + a] @ slopes[b] for a, b in element.pairs])
    return np.array([(products + products.mT) / 2, tests[0] @ values[element.dim + 1 :]])


def _pull_back(space: Space, operator: Operator, count: int) -> Array:
    """The coefficients ``(terms, q, cells)`` of the derivatives in reference coordinates."""
    geometry, dim, pairs = space.geometry, space.dim, space.element.pairs
    value, gradient, curvature = operator
    terms = 1 + (dim + len(pairs) if curvature is not None else dim if gradient is not None else 0)
    factors = np.zeros((terms, count, geometry.cells))
    factors[0] = value
    if gradient is not None:
        np.einsum("aic,iqc->aqc", geometry.inverse, gradient, out=factors[1 : dim + 1])
    if curvature is not None:
        if curvature.ndim == 2:
            np.multiply(curvature, geometry.trace_factors[:, None], out=factors[dim + 1 :])
        else:
            half = np.einsum("aic,ijqc->ajqc", geometry.inverse, curvature)
            for output, (a, b) in zip(factors[dim + 1 :], pairs, strict=True):
                np.einsum("jqc,jc->qc", half[a], (1 if a == b else 2) * geometry.inverse[b], out=output)
    return factors
