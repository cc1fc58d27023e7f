"""Cell matrices and loads, as products of coefficient arrays with reference tables."""

from typing import NamedTuple

import numpy as np

from femhjb.arrays import Array
from femhjb.fem.space import Space

__all__ = ["Operator", "apply", "cell_loads", "cell_matrices", "flux_matrices", "stiffness_matrices"]

_CHUNK = 150_000  # numbers in a temporary array: few enough to stay in the cache


class Operator(NamedTuple):
    """u ↦ value·u + gradient·∇u + curvature:D²u, with coefficients sampled at quadrature points.

    A ``curvature`` of shape ``(q, cells)`` stands for that multiple of the identity.
    """

    value: Array | float = 0.0
    gradient: Array | None = None
    curvature: Array | None = None


def cell_matrices(space: Space, *terms: tuple[Operator, Operator]) -> Array:
    """The matrices ``(cells, n, n)`` of Σ test(w)·trial(u), summed over the quadrature points.

    Each term is a pair (test, trial). The caller puts the quadrature weights into the coefficients.
    """
    tables = np.ascontiguousarray(space.rule.tables.swapaxes(0, 1))
    count, _, size = tables.shape
    sides = [[_pull_back(space, operator, count) for operator in side] for side in zip(*terms, strict=True)]
    matrices = np.empty((space.geometry.cells, size, size))
    step = max(8, _CHUNK // (len(terms) * count * size))
    for start in range(0, len(matrices), step):
        part = slice(start, start + step)
        test, trial = values = np.empty((2, len(terms), count, len(matrices[part]), size))
        for side, outputs in zip(sides, values, strict=True):
            for factors, output in zip(side, outputs, strict=True):
                np.matmul(factors[:, :, part].transpose(1, 2, 0), tables[:, : len(factors)], out=output)
        test, trial = values.reshape(2, len(terms) * count, -1, size)
        np.matmul(test.transpose(1, 2, 0), trial.swapaxes(0, 1), out=matrices[part])
    return matrices


def cell_loads(space: Space, test: Operator) -> Array:
    """The local values ``(n, cells)`` of Σ test(w), summed over the quadrature points."""
    factors = _pull_back(space, test, space.rule.weights.size)
    return space.rule.tables[: len(factors)].reshape(-1, space.element.size).T @ factors.reshape(
        -1, space.geometry.cells
    )


def stiffness_matrices(space: Space) -> Array:
    """The matrices ``(cells, n, n)`` of ∫ ∇u·∇w."""
    slopes, size = space.rule.tables[1 : space.dim + 1], space.element.size
    reference = (slopes.mT * space.rule.weights)[:, None] @ slopes
    factors = (space.geometry.metric * space.geometry.volumes).reshape(space.dim**2, -1).T
    return (factors @ reference.reshape(space.dim**2, -1)).reshape(-1, size, size)


def flux_matrices(space: Space, tensor: Array | None = None, outer: Array | None = None) -> Array:
    """The matrices ``(cells, n, n)`` of ∫ (A∇u·n) w over the facets of each cell.

    ``tensor`` holds the local values ``(dim, dim, n, cells)`` of A, which is otherwise the identity.
    Given the cells ``outer``, the result has only those, and only their facets on the mesh's boundary.
    """
    geometry, rule, size = space.geometry, space.facet_rule, space.element.size
    cells = slice(None) if outer is None else outer
    normals = (geometry.normals if outer is None else geometry.normals * geometry.on_boundary)[..., cells]
    inverse = geometry.inverse[..., cells]
    weighted, slopes = rule.tables[0] * rule.weights[:, None], rule.tables[1 : space.dim + 1]
    if tensor is None:
        reference = weighted.reshape(space.dim + 1, -1, size).mT @ slopes.reshape(
            space.dim, space.dim + 1, -1, size
        )
        factors = np.einsum("aic,ifc->caf", inverse, normals).reshape(normals.shape[-1], -1)
        return (factors @ reference.reshape(factors.shape[1], -1)).reshape(-1, size, size)
    normals = normals.repeat(rule.weights.size // (space.dim + 1), axis=1)
    conormals = np.einsum("ijqc,jqc->iqc", rule.tables[0] @ tensor[..., cells], normals)
    trial = np.einsum("aic,iqc->qca", inverse, conormals) @ slopes.swapaxes(0, 1)
    return weighted.T @ trial.swapaxes(0, 1)


def apply(matrices: Array, local: Array) -> Array:
    """Each cell's matrix times its local values ``(n, cells)``."""
    return (matrices @ np.ascontiguousarray(local.T)[:, :, None])[:, :, 0].T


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
        half = None if curvature.ndim == 2 else np.einsum("aic,ijqc->ajqc", geometry.inverse, curvature)
        for output, (a, b) in zip(factors[dim + 1 :], pairs, strict=True):
            both = 1 if a == b else 2
            if half is None:
                np.multiply(curvature, both * geometry.metric[a, b], out=output)
            else:
                np.einsum("jqc,jc->qc", half[a], both * geometry.inverse[b], out=output)
    return factors
