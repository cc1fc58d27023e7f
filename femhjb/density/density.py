"""The public density: its values, its integrals and its distances to other laws."""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from femhjb.density.mass import HUGE, Mass, switches_of
from femhjb.density.nearest import GibbsDistance, NearestGibbs
from femhjb.density.rare import modes, rare_mass
from femhjb.density.regions import finely, showing, watching
from femhjb.domain.base import Domain
from femhjb.fem.cubature import Integrand, grazing, integrate
from femhjb.fem.law import Law
from femhjb.fem.leaves import Leaves, Peaks
from femhjb.functions.function import Function, as_function, require_finite, truth_values
from femhjb.plotting.export import export_density
from femhjb.plotting.plot import plot_density
from femhjb.plotting.summary import as_html, as_text
from femhjb.problems.samples import Samples
from femhjb.support.arrays import Array
from femhjb.support.errors import ConvergenceError, InputError
from femhjb.support.errstate import default_errstate_in_methods
from femhjb.support.points import as_points, as_result
from femhjb.support.threads import own_threads
from femhjb.support.validation import number, quoted

__all__ = ["Density"]

_RARE = 0.02  # above this mass, an absolute error of tol is a relative one well below 100 * tol
_DISTANCES = 0.08  # of the tolerance: what integrating a distance may add to the error


@default_errstate_in_methods
class Density:
    """A probability density p: never negative, with integral 1, and 0 past its mesh.

    ``error`` estimates its error in total variation, which is at most ``tol``. On the whole space, the
    ball of ``center`` and ``radius`` is the part worth looking at; on a given mesh, both are None.
    An integral that cannot be taken to its tolerance raises `ConvergenceError`.
    """

    @own_threads()
    def __init__(
        self,
        law: Law,
        *,
        tol: float,
        error: float,
        domain: Domain,
        landscape: Function | None = None,
        parameters: Mapping[str, float] | None = None,
        peaks: Peaks | None = None,
        refined: Callable[[Function, Array], "Density"] | None = None,
        samples: Samples | None = None,
    ) -> None:
        """Normalise a ``law`` whose own error is ``error``. ``peaks`` are those its mesh does not resolve.

        If ln p is not accurate in rare wells, ``refined`` makes a density in which it is, for a condition and
        the wells at which that holds. The law rests on the functions of the ``samples``, or on the landscape.
        """
        self.law, self.tol, self.domain = law, tol, domain
        self.dim, self.mesh = law.geometry.dim, law.geometry.mesh
        self.center, self.radius, self.landscape = domain.center, domain.radius, landscape
        self.parameters = {**(landscape.parameters if landscape else {}), **(parameters or {})}
        self.peaks, self._refine = peaks, refined
        self._refined: dict[Any, Density] = {}
        self._samples = samples or Samples.of((landscape,) if landscape else (), law.geometry)
        self._normalised = Mass(law, tol, peaks, landscape)
        self.error = float(error + self._mass.error + _DISTANCES * tol)

    def __repr__(self) -> str:
        return as_text(self)

    def _repr_html_(self) -> str:
        return as_html(self)

    def __call__(self, points: Any) -> Any:
        """The density ``(n,)`` at points ``(n, dim)``."""
        points, single = as_points(points, self.dim)
        return as_result(np.exp(self._mass.log_at(points)), single)

    def log(self, points: Any) -> Any:
        """ln p ``(n,)`` at points ``(n, dim)``. Finite where p underflows, and −inf past the mesh."""
        points, single = as_points(points, self.dim)
        return as_result(self._mass.log_at(points), single)

    def current(self, points: Any) -> Any:
        """The probability current ``(n, dim)`` at points ``(n, dim)``."""
        points, single = as_points(points, self.dim)
        cells, current = self.law.geometry.locate(points), np.zeros(points.shape)
        density = np.exp(self._mass.log_at(points, cells))
        if (held := density > 0).any():
            current[:, held] = density[held] * self.law.velocity(points[:, held], cells[held])
        return as_result(current, single)

    @own_threads()
    def expectation(self, function: Any) -> float:
        """The mean of a function of the coordinates, to ``10 * tol * max(1, abs(mean))``."""
        given = as_function(function, name="function", dim=self.dim, parameters=self.parameters)

        def field(points: Array, _: Array) -> Array:
            values = given(points).clip(-HUGE, HUGE)
            require_finite(values, points, "function")
            return values

        mean = self._mean(given, showing(given, self._mass.leaves_for(given, field), self.tol), self.tol)
        if self.domain.unbounded and self._mass.spill(field) > 10 * self.tol * max(1, abs(mean)):
            raise ConvergenceError(
                f"The function {quoted(given.source)} grows too fast: its mean depends on the tail past "
                "the mesh, and may not exist. Solve with a larger radius or a smaller tol.",
                mean,
            )
        return mean

    @own_threads()
    def probability(self, condition: Any) -> float:
        """The mass of the region where a condition such as ``"x < 0"`` holds, to ``tol``.

        If the region holds a well, the error is also within ``100 * tol`` of the mass, however small that is.
        Give a small or thin region as a formula. A callable can only be sampled, and may hide a separate
        part whose mass is below about 1e-4.
        """
        given = as_function(condition, name="condition", dim=self.dim, parameters=self.parameters)

        def field(points: Array, _: Array) -> Array:
            return truth_values(given, points, "condition", "For the mean of a function, use expectation.")

        core = self._mass.core
        leaves = finely(core, self.tol) if callable(given.source) else showing(given, core, self.tol)
        mass = self._mean(given, leaves.sampling(field), self.tol / 10)
        if mass >= _RARE or not given(self._wells).any():
            return mass
        if given.source not in self._refined:
            held = self._wells[:, given(self._wells) != 0]
            self._refined[given.source] = self._refine(given, held) if self._refine else self
        exact = self._refined[given.source]
        wells = exact._wells[:, (given(exact._wells) != 0) & (exact._mass.log_at(exact._wells) > -np.inf)]
        return rare_mass(exact._mass, given, field, wells) if wells.size else mass

    @own_threads()
    def tv(self, other: "Density") -> float:
        """Half the L¹ distance to a density on any mesh, to the larger of the two tolerances."""
        if not isinstance(other, Density) or other.dim != self.dim:
            raise InputError(f"other must be a density with dim={self.dim}, not {quoted(other)}.")

        def field(points: Array, cells: Array) -> Array:
            if other.law.geometry is self.law.geometry:
                return other._mass.log(points, cells)
            return other._mass.log_at(points).clip(-HUGE)

        # No leaf here may be much larger than those that the other density needed.
        centroids, radii = other._mass.core.balls
        leaves = self._mass.core.split_while(Peaks(centroids, radii / 2).hidden_by).sampling(field)
        excess = Integrand(
            lambda ours, theirs: (np.exp(ours) - np.exp(theirs)).clip(0),
            np.subtract,
            switches_of(self.landscape, other.landscape),
            lambda leaves: grazing(leaves, np.exp(leaves.samples[0]) - np.exp(leaves.samples[1])),
        )
        return min(1.0, float(integrate(excess, leaves, max(self.tol, other.tol) / 10).value[0]))

    @own_threads()
    def tv_to_gibbs(self, beta: Any) -> Any:
        """Half the L¹ distance to exp(−f/β)/Z, to ``tol``, for one temperature or an array of them."""
        self._samples.require_unchanged(self.tol)
        given = np.array(beta, object)
        betas = [number("beta", entry, positive=True) for entry in given.flat]
        distances = np.reshape([self._distance.at(entry).tv for entry in betas], given.shape)
        return distances if given.ndim else float(distances)

    @own_threads()
    def nearest_gibbs(self) -> NearestGibbs:
        """The temperature ``beta``, out of all, whose Gibbs law is nearest, and the distance ``tv`` to it."""
        self._samples.require_unchanged(self.tol)
        return self._nearest

    @own_threads()
    def nearest_gibbs_density(self, points: Any) -> Any:
        """The density ``(n,)`` of the nearest Gibbs law at points ``(n, dim)``."""
        points, single = as_points(points, self.dim)
        return as_result(self._distance.gibbs(self.nearest_gibbs().beta, points), single)

    def plot(self, path: Any = None, **options: Any) -> Any:
        """Show the density or, given a ``path``, write a ``.png``, ``.pdf`` or ``.svg`` picture.

        The options are ``panels``, ``bounds``, ``title``, ``cmap`` and ``ax``, as for `Solution.plot`.
        """
        return plot_density(self, path, **options)

    def export(self, path: Any) -> Any:
        """Write a ``.vtu`` file of the density for ParaView or pyvista."""
        return export_density(self, path)

    @property
    def _mass(self) -> Mass:
        self._samples.require_unchanged(self.tol)
        return self._normalised

    @cached_property
    def _wells(self) -> Array:
        survey, unbounded = self.domain.survey, self.domain.unbounded
        known = survey.wells if survey else np.empty((self.dim, 0))
        return known if survey and unbounded else np.hstack([known, modes(self._mass, self.domain)])

    @cached_property
    def _nearest(self) -> NearestGibbs:
        return self._distance.nearest()

    @cached_property
    def _distance(self) -> GibbsDistance:
        if self.landscape is None:
            raise InputError(
                "This density has no landscape, and so no Gibbs laws. "
                "Use density.tv(femhjb.gibbs(landscape, beta))."
            )
        return GibbsDistance(self._mass, self.landscape, self.domain)

    def _mean(self, function: Function, leaves: Leaves, tol: float) -> float:
        """The mean of the leaves' second field. The same points give the mass, so constants are exact."""

        def moments(log_p: Array, values: Array) -> Array:
            p = np.exp(log_p)
            return np.array([p * values, p])

        moment, mass = integrate(watching(function, self.landscape, moments), leaves, tol, 1).value
        return float(moment / mass)
