"""Continuous piecewise polynomials on a simplex mesh.

A field has three forms: a vector of its values at the nodes, ``(size,)``; *local* values at the nodes
of each cell, ``(..., n, cells)``, which may jump between cells, as derivatives do; and *samples* at
the quadrature points, ``(..., q, cells)``.
"""

from functools import cache, cached_property
from typing import NamedTuple

import numpy as np
from skfem.assembly import Dofs

from femhjb.fem.element import Lagrange, lagrange
from femhjb.mesh.geometry import Geometry
from femhjb.mesh.quadrature import facet_rule
from femhjb.support.arrays import Array

__all__ = ["Hosts", "Rule", "Space"]

_CHUNK = 200_000  # numbers in a temporary array: few enough to stay in the cache


class Rule(NamedTuple):
    """A quadrature rule on the reference cell, and an element's derivatives ``(terms, q, n)`` there."""

    points: Array
    weights: Array
    tables: Array


class Hosts(NamedTuple):
    """A cell for each of some points. Those ``beyond`` the mesh are only near theirs."""

    cells: Array
    beyond: Array


@cache
def _rules(element: Lagrange) -> tuple[Rule, Rule]:
    rules = element.quadrature, facet_rule(element.dim, element.degree)
    inside, facets = (Rule(x, weights, element.basis(x) @ element.derivatives) for x, weights in rules)
    return inside, facets


class Space:
    """The Lagrange elements of one degree on one mesh."""

    def __init__(self, geometry: Geometry, degree: int) -> None:
        self.geometry, self.mesh, self.dim, self.degree = geometry, geometry.mesh, geometry.dim, degree
        self.element = lagrange(self.dim, degree)
        self.rule, self.facet_rule = _rules(self.element)
        #: The number of each node of each cell, ``(n, cells)``. Those inside cells come last.
        self.dofs: Array = Dofs(self.mesh, self.element).element_dofs.astype(np.intp)
        self.size = int(self.dofs.max()) + 1

    @cached_property
    def nodes(self) -> Array:
        """``(dim, size)``"""
        return self.gather(self.geometry.to_physical(self.element.nodes))

    @cached_property
    def node_cells(self) -> Array:
        """A cell for each node."""
        return self.gather(np.broadcast_to(np.arange(self.geometry.cells), self.dofs.shape))

    @cached_property
    def points(self) -> Array:
        """The quadrature points, ``(dim, q, cells)``."""
        return self.geometry.to_physical(self.rule.points)

    @cached_property
    def weights(self) -> Array:
        """The quadrature weights, ``(q, cells)``."""
        return self.rule.weights[:, None] * self.geometry.volumes

    def nodes_on(self, facets: Array) -> Array:
        """The nodes on the facets that a mask ``(dim + 1, cells)`` marks, each opposite its vertex."""
        return np.unique(self.dofs[(self.element.indices == 0) @ facets])

    def gather(self, local: Array) -> Array:
        """The vector ``(..., size)`` of a continuous field's local values."""
        vector = np.empty((*local.shape[:-2], self.size), local.dtype)
        vector[..., self.dofs] = local
        return vector

    def add_up(self, local: Array) -> Array:
        """The sum ``(size,)``, at each node, of local values ``(n, cells)``."""
        return np.bincount(self.dofs.ravel(), local.ravel(), self.size)

    def average(self, local: Array) -> Array:
        """Local values ``(..., n, cells)`` made continuous by taking their mean at each node."""
        count = self.add_up(np.ones(self.dofs.shape))
        means = [(self.add_up(part) / count)[self.dofs] for part in local.reshape(-1, *self.dofs.shape)]
        return np.reshape(means, local.shape)

    def sample(self, local: Array) -> Array:
        """Local values to samples."""
        return self.rule.tables[0] @ local

    def fit(self, samples: Array, degree: int | None = None) -> Array:
        """Samples to local values, by L² projection in each cell onto polynomials of a degree."""
        return self.element.fit(self.degree if degree is None else degree) @ samples

    def gradient(self, local: Array) -> Array:
        """The gradient ``(dim, n, cells)`` of local values ``(n, cells)``."""
        reference = self.element.derivatives[1 : self.dim + 1] @ (local - local[0])
        return np.einsum("aic,anc->inc", self.geometry.inverse, reference)

    def divergence(self, samples: Array) -> Array:
        """Samples of the divergence of the polynomials that fit samples ``(dim, q, cells)``."""
        reference = np.einsum("aic,inc->anc", self.geometry.inverse, self.fit(samples))
        return (self.rule.tables[1 : self.dim + 1] @ reference).sum(axis=0)

    def hessian(self, local: Array) -> Array:
        """``(dim, dim, n, cells)``"""
        return np.array([self.gradient(part) for part in self.gradient(local)])

    def laplacian(self, local: Array) -> Array:
        """``(n, cells)``"""
        second = self.element.derivatives[self.dim + 1 :] @ (local - local[0])
        return np.einsum("tc,tnc->nc", self.geometry.trace_factors, second)

    def projection_error(self, local: Array, degree: int) -> Array:
        """How far, in each cell, local values ``(..., n, cells)`` are from polynomials of a degree."""
        return abs(local - self.element.projection(degree) @ local).max(axis=-2)

    def lower_bounds(self, local: Array) -> Array:
        """A bound in each cell on the polynomial with these local values: its least Bernstein coefficient."""
        constants = self.element.to_monomials.sum(axis=1, keepdims=True)
        return (self.element.to_monomials / constants @ local).min(axis=0)

    def interpolate(self, local: Array, points: Array, cells: Array) -> Array:
        """Local values at points ``(dim, m)`` or ``(dim, q, m)`` that lie in the ``cells`` (m,)."""
        element, fields = self.element, local.reshape(-1, *self.dofs.shape)
        grouped = points if points.ndim == 3 else points[:, None]
        few = cells.size < self.geometry.cells
        numbers = np.arange(cells.size) if few else cells
        coefficients = np.ascontiguousarray(
            (element.to_monomials @ (fields[..., cells] if few else fields)).transpose(2, 0, 1)
        )
        result = np.empty((len(fields), *grouped.shape[1:]))
        step = max(1, _CHUNK // (element.size * max(grouped.shape[1], len(fields))))
        for start in range(0, cells.size, step):
            part = slice(start, start + step)
            monomials = element.monomials(self.geometry.to_reference(grouped[..., part], cells[part]))
            if points.ndim == 3:
                values = coefficients[numbers[part]] @ np.ascontiguousarray(monomials.transpose(2, 0, 1))
                result[..., part] = values.transpose(1, 2, 0)
            else:
                result[:, 0, part] = np.einsum("mfn,nm->fm", coefficients[numbers[part]], monomials[:, 0])
        return result.reshape(*local.shape[:-2], *points.shape[1:])

    def hosts(self, target: "Space", parents: Array) -> Hosts:
        """Where the nodes of a space on another mesh lie, given one of our cells near each of its own."""
        cells = parents[target.node_cells]
        strays = np.flatnonzero(self.geometry.depth(target.nodes, cells) < -1e-6)
        found = self.geometry.locate(target.nodes[:, strays]) if strays.size else strays
        cells[strays[found >= 0]] = found[found >= 0]
        return Hosts(cells, strays[found < 0])

    def transfer(self, vector: Array, target: "Space", hosts: Hosts | None = None) -> Array:
        """The same field in another space: on this mesh or, given its ``hosts``, on another.

        Beyond this mesh, the host's best quadratic carries the field on.
        """
        local = vector[..., self.dofs]
        if hosts is None:
            return target.gather(self.element.basis(target.element.nodes) @ local)
        cells, beyond = hosts
        result = self.interpolate(local, target.nodes, cells)
        if beyond.size:
            quadratic = Space(self.geometry, 2)
            trend = self.element.basis(quadratic.element.nodes) @ self.element.projection(2) @ local
            result[..., beyond] = quadratic.interpolate(trend, target.nodes[:, beyond], cells[beyond])
        return result
