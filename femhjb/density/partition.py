"""The normaliser Z(β) = ∫ exp(−(f − least)/β) of the Gibbs laws, on a mesh or on the whole space."""

import contextlib
import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from femhjb.density.mass import HUGE, switches_of
from femhjb.domain.base import Domain
from femhjb.fem.cubature import Integrand, integrate
from femhjb.fem.leaves import Leaves, Peaks
from femhjb.functions.function import Function, require_finite
from femhjb.mesh.geometry import Geometry
from femhjb.support.arrays import Array, lengths
from femhjb.support.errors import ConvergenceError, InputError
from femhjb.survey import survey as make_survey
from femhjb.survey.descent import sphere_minima

__all__ = ["Partition", "no_gibbs_law"]

_FEW_SHELLS, _MAX_SHELLS = 4, 100  # each is twice as wide as the last
_NARROWEST = 1e-10  # of its cell: a well that is narrower is lost in rounding


class Normaliser(NamedTuple):
    """G = exp(−(f − reference)/β − log), and the mean of f under G."""

    reference: float
    log: float
    mean: float


class Layer(NamedTuple):
    """Leaves that sample f, with a lower bound and the mean of f on each."""

    leaves: Leaves
    floors: Array
    means: Array


def no_gibbs_law(beta: float) -> InputError:
    return InputError(
        f"The Gibbs law at beta = {beta:g} does not exist, or its tail is too long to integrate: the "
        "landscape grows too slowly. Lower beta, add a confining term or give a mesh."
    )


class Partition:
    """A landscape sampled on a mesh and, for the whole space, on as many shells round it as a β needs.

    For the whole space the mesh must be star-shaped about its centroid. ``energy`` is a typical temperature.
    """

    def __init__(
        self, landscape: Function, geometry: Geometry, tol: float, domain: Domain, energy: float
    ) -> None:
        self.domain, self.survey, self.switches = domain, domain.survey, switches_of(landscape)
        with contextlib.suppress(*[] if domain.unbounded else [InputError]):  # on a mesh, f need not confine
            self.survey = self.survey or make_survey(landscape, energy)
        self.energy = energy
        self._known_floors: dict[int, Array] = {}
        self.landscape, self.geometry, self.tol = landscape, geometry, tol
        self.center = geometry.centroids @ geometry.volumes / geometry.volumes.sum()
        self._layers = [self._sampled(geometry.corners)]
        sampled = self._layers[0].leaves.samples[0].min()
        #: The least value of f that is known.
        self.least = self.survey.minimum if self.survey and domain.unbounded else sampled
        #: The error in a value of f near it.
        self.rounding = 1e-16 * abs(self.least) + 1e-26 * energy

    def field(self, points: Array, cells: Array) -> Array:
        """The landscape. Far out, where it overflows, it is `HUGE`."""
        values = self.landscape(points)
        if values.size and not values.min() > -np.inf:
            far = self.domain.unbounded & np.isnan(values)  # the survey vouches for what is low
            require_finite(np.where(far | (values == np.inf), 0, values), points, "landscape")
        return np.fmin(values, HUGE, out=values)

    def peaks(self, beta: float) -> Peaks:
        """The narrow features of f, and the wells that may hold mass at a temperature."""
        return self._features | self.wells(beta)

    def features(self, geometry: Geometry) -> Peaks:
        """The narrow features of f on a mesh. With no survey to rely on, its wells are among them."""
        tol = self.tol if self.domain.unbounded else _NARROWEST
        return Leaves.of(geometry.corners, self.tol).peaks_of(self.landscape, self.energy * tol)

    def wells(self, beta: float) -> Peaks:
        """The surveyed wells that may hold mass at a temperature."""
        if self.survey is None:
            return Peaks(np.empty((self.geometry.dim, 0)), np.empty(0))
        widths, low = self.survey.widths(beta), self.survey.depths - self.least
        spare = self.geometry.dim * np.log(widths / widths[0]).clip(0) - math.log(self.tol / 1e3)
        return Peaks(self.survey.wells[:, low < beta * spare], widths[low < beta * spare])

    def layers(self, beta: float, share: float) -> list[Layer]:
        """The mesh, and the shells that hold all but a ``share`` of the Gibbs law."""
        return [self._layer(number) for number in range(self.shells(beta, share) + 1)]

    def shells(self, beta: float, share: float) -> int:
        """How often the mesh must be doubled to hold all but a ``share`` of the Gibbs law."""
        if not self.domain.unbounded:
            return 0
        dim, total = self.geometry.dim, _log_mass(self._layers[0], self.least, beta)
        for count in (_FEW_SHELLS, _MAX_SHELLS):
            # The logarithm of the most that each shell can hold, and of its sum with all further ones.
            sizes = math.log(self.geometry.volumes.sum()) + dim * math.log(2) * np.arange(1, count + 1)
            bounds = sizes - self._floors(count) / beta
            rests = np.logaddexp.accumulate(bounds[::-1])[::-1]
            if bounds[-1] < total + math.log(share / 100):
                return int((rests > total + math.log(share)).sum())
        raise no_gibbs_law(beta)

    def require_precision(self, beta: float, weight: float = 1.0) -> None:
        """Raise `ConvergenceError` if rounding in f/β, times a ``weight``, spoils the tolerance."""
        if weight * self.rounding > beta * self.tol / 5:
            raise ConvergenceError(
                f"At beta = {beta:g}, rounding in a landscape of size {self.least:.3g} exceeds "
                f"tol = {self.tol:g}. Subtract a constant from the landscape, or raise beta or tol."
            )

    def normaliser(self, beta: float, tol: float) -> Normaliser:
        """Z to a relative ``tol``."""
        layers, peaks = self.layers(beta, tol / 10), self.peaks(beta)
        slight = max(_log_mass(layer, self.least, beta) for layer in layers)
        slight += math.log(tol / 10 / sum(len(layer.leaves) for layer in layers))
        first, *others = (
            leaves[
                (np.log(leaves.volumes) + (self.least - floors) / beta >= slight) | peaks.hidden_by(leaves)
            ]
            for leaves, floors, _ in layers
        )
        leaves = first.join(*others).split_while(peaks.hidden_by)
        leaves = leaves.uncover(lambda f: (self.least - f) / beta, tol / 10)
        reference = float(leaves.samples[0].min())

        def moments(f: Array) -> Array:
            weight = np.exp((reference - f) / beta)
            return np.array([weight, weight * (f - reference)])

        total, moment = integrate(Integrand(moments, switches=self.switches), leaves, tol, 0).value
        return Normaliser(reference, math.log(total), reference + moment / total)

    def _sampled(self, corners: Array) -> Layer:
        leaves = Leaves.of(corners, self.tol).sampling(self.field)
        (f,) = leaves.samples
        return Layer(leaves, -leaves.ceiling(-f), leaves.rule.weights[0] @ f)

    def _floors(self, count: int) -> Array:
        """How far at least f lies above its minimum, in each of the first shells."""
        if count not in self._known_floors:
            assert self.survey is not None
            radii = self.geometry.inradius(self.center) * 2.0 ** np.arange(count + 1)
            with np.errstate(all="ignore"):
                _, values, sphere = sphere_minima(self.landscape, self.center, radii, self.energy)
            floors = np.full(count + 1, HUGE)
            np.fmin.at(floors, sphere, values)
            floors = np.minimum(floors[:-1], floors[1:])
            shell = np.searchsorted(radii[:-1], lengths(self.survey.wells - self.center[:, None])) - 1
            np.minimum.at(floors, shell[shell >= 0], self.survey.depths[shell >= 0])
            self._known_floors[count] = (floors - self.least).clip(0)
        return self._known_floors[count]

    def _layer(self, number: int) -> Layer:
        while len(self._layers) <= number:
            self._layers.append(
                self._sampled(self.center[:, None, None] + 2.0 ** (len(self._layers) - 1) * self._shell)
            )
        return self._layers[number]

    @cached_property
    def _features(self) -> Peaks:
        return self.features(self.geometry)

    @cached_property
    def _shell(self) -> Array:
        """The simplices between the mesh's boundary and its double, about the origin."""
        dim, facets = self.geometry.dim, self.geometry.boundary_facets[1] - self.center[:, None, None]
        column = np.concatenate([facets, 2 * facets], axis=1)
        return np.concatenate([column[:, start : start + dim + 1] for start in range(dim)], axis=2)


def _log_mass(layer: Layer, least: float, beta: float) -> float:
    """A lower bound on ln ∫ exp(−(f − least)/β), by Jensen's inequality on each leaf."""
    logs = np.log(layer.leaves.volumes) + (least - layer.means) / beta
    return float(logs.max() + np.log(np.exp(logs - logs.max()).sum()))
