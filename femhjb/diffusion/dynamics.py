"""A diffusion's coefficients at the quadrature points, in the form that the Fokker-Planck equation takes."""

from copy import copy
from functools import cached_property

import numpy as np

from femhjb.fem.assembly import Operator, cell_matrices, stiffness_matrices
from femhjb.fem.lattice import lattice
from femhjb.fem.space import Space
from femhjb.mesh.geometry import Geometry
from femhjb.support.arrays import Array, Selection
from femhjb.support.errors import InputError
from femhjb.support.validation import COORDINATES, described

__all__ = ["Dynamics"]

_DEGENERATE = 1e-7  # the least eigenvalue of A that counts as noise


class Dynamics:
    """A drift ``(dim, points)`` and a diffusion βA, with tr A = dim. The current of p = q/β is −(A∇q + bq).

    ``diffusion`` has shape ``(dim, dim, points)``, or ``(points,)`` if A = I. ``far_field`` marks the
    facets ``(dim + 1, cells)`` at which the mesh ends though the domain does not.
    """

    def __init__(self, space: Space, drift: Array, diffusion: Array, far_field: Array) -> None:
        self.space, self.far_field, dim, shape = space, far_field, space.dim, space.weights.shape
        diffusion = diffusion.reshape(*diffusion.shape[:-1], *shape)
        #: β, ``(q, cells)``
        self.temperature: Array = diffusion if diffusion.ndim == 2 else np.trace(diffusion) / dim
        self._require(self.temperature > 0)
        #: A, or None for the identity.
        self.shape: Array | None = None if diffusion.ndim == 2 else diffusion / self.temperature
        #: b = div A − drift/β, ``(dim, q, cells)``
        self.scaled_drift: Array = -drift.reshape(dim, *shape) / self.temperature
        #: Local values of div A.
        self.div_a: Array | None = None
        if self.shape is not None:
            self._require(np.linalg.det(self.shape.T).T > _DEGENERATE)
            smooth = space.sample(space.average(space.fit(self.shape)))
            self.div_a = space.fit(np.array([space.divergence(row) for row in smooth]))
            self.scaled_drift += space.sample(self.div_a)

    @cached_property
    def edges(self) -> Array:
        """The two nodes of each edge between neighbouring nodes, ``(2, e, cells)``."""
        return self.space.dofs[lattice(self.space.element).ends]

    @cached_property
    def rises(self) -> Array:
        """ψ = ∫ A⁻¹b·dl along each edge, ``(e, cells)``."""
        space, edges = self.space, lattice(self.space.element)
        force = np.einsum("iac,iqc->aqc", space.geometry.jacobian, self.inverse_times(self.scaled_drift))
        local = space.fit(force)
        means = edges.means @ local
        # Where polynomials cannot follow b they overshoot, which would dig wells that are not there.
        rough = np.flatnonzero(
            space.projection_error(local, space.degree - 1).max(axis=0) > 0.1 * abs(force).max(axis=(0, 1))
        )

        def bounded(samples: Array) -> Array:
            return space.fit(samples).clip(
                samples.min(axis=-2, keepdims=True), samples.max(axis=-2, keepdims=True)
            )

        temperature = self.temperature[:, rough]
        local = bounded(force[..., rough] * temperature) / np.exp(bounded(np.log(temperature)))
        means[..., rough] = (local[:, edges.ends[0]] + local[:, edges.ends[1]]) / 2
        return np.einsum("ae,aec->ec", edges.steps, means)

    @cached_property
    def conductances(self) -> Array:
        """The weight of each edge in ∫ A∇u·∇w, ``(e, cells)``. Obtuse angles would make some negative."""
        geometry, metric = self.space.geometry, self.space.geometry.metric
        if self.shape is not None:
            mean = self.space.rule.weights @ self.shape
            metric = np.einsum("aic,ijc,bjc->abc", geometry.inverse, mean, geometry.inverse)
        weights = np.tensordot(
            lattice(self.space.element).weights, metric * geometry.volumes, ([0, 1], [0, 1])
        )
        return np.maximum(weights, 1e-4 * weights.mean(axis=0))

    @property
    def may_rest(self) -> Array:
        """Whether mass can gather at each vertex: not on the far field."""
        return ~np.isin(np.arange(self.space.mesh.nvertices), self.space.nodes_on(self.far_field))

    def within(self, cells: Array, geometry: Geometry) -> "Dynamics":
        """The same coefficients on some of the cells, which make up that ``geometry``."""
        part = copy(self)
        part.space = Space(geometry, self.space.degree)
        for name, array in vars(self).items():
            if isinstance(array, np.ndarray):
                setattr(part, name, array.take(cells, axis=-1))
        vars(part).pop("edges", None)
        return part

    def times(self, vectors: Array, cells: Selection = slice(None)) -> Array:
        """A times samples ``(dim, q, cells)``."""
        return vectors if self.shape is None else (self.shape[..., cells] * vectors).sum(axis=1)

    def inverse_times(self, vectors: Array) -> Array:
        return vectors if self.shape is None else (self._inverse * vectors).sum(axis=1)

    def stiffness(self, isotropic: bool = False) -> Array:
        """The cell matrices of ∫ A∇u·∇w, or with ``isotropic`` of ∫ ∇u·∇w."""
        space = self.space
        if self.shape is None or isotropic:
            return stiffness_matrices(space)
        axes = np.eye(space.dim)[:, :, None, None] * space.weights
        return cell_matrices(
            space,
            *(
                (Operator(gradient=e), Operator(gradient=row))
                for e, row in zip(axes, self.shape, strict=True)
            ),
        )

    @cached_property
    def _inverse(self) -> Array:
        assert self.shape is not None
        return np.ascontiguousarray(np.linalg.inv(self.shape.T).T)

    def _require(self, noisy: Array) -> None:
        if not noisy.all():
            point = described(COORDINATES[: self.space.dim], self.space.points[:, ~noisy][:, 0])
            raise InputError(
                f"The diffusion is degenerate under the optimal policy at {point}. Densities are computed "
                "only where there is noise in every direction. Add a little volatility, or simulate paths."
            )
