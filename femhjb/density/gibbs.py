"""The Gibbs law exp(−f/β)/Z as a density."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from femhjb.density.density import Density
from femhjb.density.mass import HUGE
from femhjb.density.partition import Partition, no_gibbs_law
from femhjb.domain.base import Domain
from femhjb.domain.bounded import Bounded
from femhjb.domain.whole_space import WholeSpace
from femhjb.functions.function import Function, as_function
from femhjb.mesh.files import as_mesh
from femhjb.mesh.generation import add_shells, subdivided_ball
from femhjb.mesh.geometry import Geometry
from femhjb.support.arrays import Array
from femhjb.support.errors import InputError
from femhjb.support.errstate import default_errstate
from femhjb.support.validation import number
from femhjb.survey import Survey
from femhjb.survey import survey as make_survey
from femhjb.survey.bounding import RAREST

__all__ = ["GibbsLaw", "gibbs", "gibbs_density"]

_LAYERS = {1: 16, 2: 6, 3: 3}
_TAIL = 1e-4  # the mass left past the mesh, as a share of tol: so little that moments are right too


@dataclass(frozen=True)
class GibbsLaw:
    """ln p = −(f − least)/β, with no current."""

    geometry: Geometry
    partition: Partition
    beta: float

    def log(self, points: Array, cells: Array) -> Array:
        f = self.partition.field(points, cells)
        return np.where(f < HUGE, (self.partition.least - f) / self.beta, -np.inf)

    def velocity(self, points: Array, cells: Array) -> Array:
        return np.zeros(points.shape)


@default_errstate()
def gibbs(
    landscape: Any,
    beta: float,
    *,
    dim: int | None = None,
    parameters: Mapping[str, float] | None = None,
    mesh: Any = None,
    tol: float | None = None,
) -> Density:
    """The density exp(−f/β)/Z at the temperature ``beta``, on the whole space or on a ``mesh``.

    ``tol`` is 1e-6 by default, and 1e-4 in 3D. Raises `InputError` if the law does not exist.
    """
    beta = number("beta", beta, positive=True)
    geometry = None if mesh is None else Geometry(as_mesh(mesh))
    if geometry and dim not in (None, geometry.dim):
        raise InputError(f"dim is {dim!r}, but the mesh has dimension {geometry.dim}. Leave dim out.")
    function = as_function(
        landscape, name="landscape", dim=geometry.dim if geometry else dim, parameters=parameters
    )
    tol = number("tol", (1e-4 if function.dim == 3 else 1e-6) if tol is None else tol, positive=True)
    if not 1e-12 <= tol < 1:
        raise InputError(f"tol must be at least 1e-12 and below 1, not {tol:g}.")
    return gibbs_density(function, beta, tol=tol, geometry=geometry)


def gibbs_density(
    landscape: Function,
    beta: float,
    *,
    tol: float,
    geometry: Geometry | None = None,
    survey: Survey | None = None,
    rare: bool = False,
) -> Density:
    """`gibbs` for checked arguments. With no ``geometry``, the law is that on the whole space.

    Its mesh holds nearly all the mass and, if ``rare``, nearly all of each well's too.
    """
    domain: Domain
    if geometry is None:
        survey = survey or make_survey(landscape, beta)
        low = survey.wells[:, survey.depths <= survey.minimum + 10 * beta]
        center = (low.min(axis=1) + low.max(axis=1)) / 2
        radius = survey.reach(center, 10 * beta)
        if radius > 1e60:
            raise no_gibbs_law(beta)
        geometry = Geometry(subdivided_ball(center, radius, _LAYERS[landscape.dim]))
        domain = WholeSpace(center, radius, survey)
    else:
        domain = Bounded(geometry.mesh, survey=survey)
    partition = Partition(landscape, geometry, tol, domain, beta)
    partition.require_precision(beta)
    if domain.unbounded:
        shells = partition.shells(beta, _TAIL * tol)
        if rare and survey:
            heights = survey.depths - survey.minimum
            reach = survey.reach(center, heights[heights < RAREST * beta].max() - beta * np.log(_TAIL * tol))
            shells = max(shells, np.ceil(np.log2(min(reach / geometry.inradius(center), 1e30))))
        factors = 2.0 ** np.arange(1, shells + 1)
        geometry = Geometry(add_shells(geometry.mesh, center, factors)[0])
    else:
        domain = Bounded(geometry.mesh, survey=partition.survey)
    return Density(
        GibbsLaw(geometry, partition, beta),
        tol=tol,
        error=_TAIL * tol * domain.unbounded,
        domain=domain,
        landscape=landscape,
        peaks=partition.features(geometry) | partition.wells(beta),
        refined=partial(_with_rare_wells, landscape, beta, tol, survey)
        if domain.unbounded and not rare
        else None,
    )


def _with_rare_wells(landscape: Function, beta: float, tol: float, survey: Survey | None, *_: Any) -> Density:
    return gibbs_density(landscape, beta, tol=tol, survey=survey, rare=True)
