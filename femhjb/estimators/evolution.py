"""The density of the optimal process in time, within a tolerance in total variation."""

from collections import deque
from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from itertools import pairwise

import numpy as np

from femhjb.adaptive.discrete import DiscreteSolution
from femhjb.adaptive.estimate import ErrorEstimate
from femhjb.adaptive.loop import Outcome, refine_until
from femhjb.adaptive.options import Options
from femhjb.adaptive.pair import DegreePair
from femhjb.diffusion.dynamics import Dynamics
from femhjb.diffusion.evolution import Moment, Transport, follow, point_mass, propagate
from femhjb.diffusion.generator import deep_wells
from femhjb.diffusion.laws import TransientLaw
from femhjb.estimators.backward import coefficient_errors, low_heights
from femhjb.estimators.density import error_shown_by
from femhjb.estimators.starts import Spread, fitted_to
from femhjb.fem.law import Law
from femhjb.fem.newton import NewtonError
from femhjb.support.arrays import Array

__all__ = ["evolve"]

_IN_TIME = 0.1  # of the tolerance: for the error in time that both degrees may share
_ROUGH_TAIL = 0.05  # the relative error in a cell of a barrier beyond which its flux cannot be trusted
_CHECKPOINT_RATIO = 8.0  # the ratio of the times at which the march is checked on its way to a late one

Laws = list[tuple[Law, float]]


def evolve(
    pair: DegreePair, start: Array | Spread, times: Array, tol: float, options: Options
) -> Outcome[Laws]:
    """The laws and their errors at ascending positive ``times``. A point is ``(dim, 1)``."""
    first = fitted_to(pair, start, times[0], tol, options.adapt)
    stops = np.union1d(times, _checkpoints(pair, pair.low.dynamics, times[-1]))
    estimator = partial(_estimate, start=start, times=times, stops=stops, tol=tol)
    return refine_until(first, estimator, tol, options, "evolving density")


def _checkpoints(pair: DegreePair, dynamics: Dynamics, last: float) -> Array:
    """Times on the way to a late one, at which to see whether the mesh resolves the transient."""
    inside = pair.low.norm.inside[dynamics.space.dofs].any(axis=0)
    shear = np.ptp(dynamics.scaled_drift * dynamics.temperature, axis=1).max(axis=0) / (
        2 * pair.geometry.radii
    )
    checkpoints = _CHECKPOINT_RATIO ** np.arange(1, 6) / max(np.median(shear[inside]), 1e-200)
    return checkpoints[checkpoints < last / 2]


def _floors(pair: DegreePair, last: float, tol: float) -> tuple[Array, Array | None]:
    """The floors of the deep wells, if the time ``last`` is long enough for a leak to show.

    With several, also how much each cell matters to the flux between them.
    """
    dynamics, space, none = pair.low.dynamics, pair.low.space, np.empty(0, int)
    extent = np.ptp(space.nodes[:, pair.low.norm.inside], axis=1).max()
    if pair.problem.horizon is not None or last * dynamics.temperature.max() < 10 * extent**2:
        return none, None
    try:
        potential = low_heights(pair, tol)
    except NewtonError:
        return none, None
    wells = deep_wells(dynamics, potential)
    if not wells.passes.size:
        return wells.floors, None
    above = np.maximum(potential[space.dofs].min(axis=0) - potential[wells.passes].max(), 0)
    return wells.floors, (1 + above / 4) ** -4


def _transport(solved: DiscreteSolution, floors: Array, no_upwinding: Array) -> Callable[[float], Transport]:
    scheme = solved.scheme
    if scheme.problem.horizon is None:
        transport = Transport(solved.dynamics, floors, no_upwinding)
        return lambda _: transport

    @lru_cache(maxsize=1)
    def at(time: float) -> Transport:
        _, drift, diffusion = solved.timeline.at(time).pointwise_samples(scheme.hamiltonian(time)).response
        return Transport(
            Dynamics(scheme.space, drift, diffusion, scheme.boundary.far_field), floors, no_upwinding
        )

    return at


def _estimate(
    pair: DegreePair, start: Array | Spread, times: Array, stops: Array, tol: float
) -> ErrorEstimate[Laws]:
    """Carry both degrees through the ``stops``."""
    floors, barrier = _floors(pair, stops[-1], tol)
    cells = pair.geometry.mesh.t
    origin = cells[:, pair.geometry.locate(start) if isinstance(start, np.ndarray) else []]
    no_upwinding = np.asarray(np.isin(cells, origin).any(axis=0))
    low_at, high_at = (_transport(solved, floors, no_upwinding) for solved in (pair.low, pair.high))
    coarse, space = pair.low.space, pair.high.space
    lift = coarse.element.basis(space.rule.points)
    shares, spill, doubt, laws = np.zeros(space.geometry.cells), 0.0, 0.0, Laws()
    if isinstance(start, np.ndarray):
        low, high, missed = point_mass(coarse, start), point_mass(space, start), 0.0
    else:
        low, high = (np.exp(start.log(s.points)) for s in (coarse, space))
        masses = (space.weights * high).sum(axis=0)
        missed = abs(masses.sum() - 1)
        shares += abs(masses - (coarse.weights * low).sum(axis=0))
        low, high = low / max((coarse.weights * low).sum(), 1e-300), high / max(masses.sum(), 1e-300)

    def advance(
        transport_at: Callable[[float], Transport], density: Array, begin: float, end: float, care: float
    ) -> Iterator[Moment]:
        """The degrees take different ``care``, so that their difference shows the error in time too."""
        if pair.problem.horizon is None:
            return propagate(transport_at(begin), density, begin, end, _IN_TIME * tol / care / stops.size)
        return follow(transport_at, events, density, begin, end, min(tol, 1e-2) * pair.time_share * 2 / care)

    outer, events = pair.far_cells, pair.high.norm.events
    for begin, end in pairwise([0.0, *stops]):
        low, passing = deque(advance(low_at, low, begin, end, 1), 1)[0].density, np.zeros_like(shares)
        for time, high, values in advance(high_at, high, begin, end, 4):  # noqa: B020
            # What the lower degree could not represent on the way; the earliest of that fades.
            local = values[space.dofs]
            excess = space.sample(local - space.element.projection(coarse.degree) @ local)
            excess /= high_at(min(time, end)).dynamics.temperature
            passing = np.maximum(passing, (time / end) ** 2 * (space.weights * abs(excess)).sum(axis=0))
            spill = max(spill, abs((space.weights * high)[:, outer].sum()))
        if not np.isfinite(low.sum() + high.sum()):
            raise NewtonError("the density blew up")

        transport = high_at(end)
        difference = lift @ coarse.fit(low) - high
        own = difference - space.sample(space.fit(difference, 1))
        changes = coefficient_errors(low_at(end).dynamics, transport.dynamics)
        shares = np.maximum(
            shares, passing + (space.weights * (abs(own) + 0.1 * abs(high) * changes)).sum(axis=0)
        )
        if barrier is not None:
            # The flux that a cell's error carries in this time, up to the cell's relative error.
            least = space.geometry.widths**2 / space.geometry.volumes / end
            leaks = space.projection_error(local, coarse.degree) / np.maximum(abs(local).max(axis=0), least)
            leaks *= barrier
            shares = np.maximum(shares, 0.01 * leaks)
            # If both degrees leak freely, they agree on the stationary density, and both are wrong.
            doubt = max(doubt, leaks.max() - _ROUGH_TAIL)
        if end in times:
            error = error_shown_by(space.weights * difference)
            error += abs((space.weights * high.clip(0)).sum() - 1)
            law = TransientLaw(pair.high.timeline.at(end), values, transport.dynamics.div_a)
            laws.append((law, float(error + missed + doubt + _IN_TIME * tol / 2)))

    error = max(error for _, error in laws)
    if spill > max(0.1 * tol, 3 * shares[outer].sum()):
        return ErrorEstimate(
            laws, error + spill, np.zeros_like(shares), truncation=1e3
        )  # no cell is to blame
    return ErrorEstimate(laws, error, shares, additive=True)
