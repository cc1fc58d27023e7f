"""The density of the optimal process in time, within a tolerance in total variation."""

import math
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from femhjb.adaptive.level import Level, Solved
from femhjb.adaptive.loop import Verdict
from femhjb.adaptive.mixing import coefficient_errors, converge, low_heights
from femhjb.adaptive.starts import Spread, fitted_to
from femhjb.adaptive.stationary import dynamics_of
from femhjb.arrays import Array
from femhjb.errors import ConvergenceError
from femhjb.fem.geometry import Geometry
from femhjb.fem.law import Law
from femhjb.fem.newton import NewtonError
from femhjb.fokker_planck.dynamics import Dynamics
from femhjb.fokker_planck.evolution import Transport, advance, point_mass
from femhjb.fokker_planck.generator import deep_wells
from femhjb.hjb.relaxation import mean_diagonal
from femhjb.hjb.value import ValueFunction

__all__ = ["TransientLaw", "evolve"]

_FEWEST_STEPS, _MOST_STEPS = 3, 2048
_ROUGH_TAIL = 0.05  # the relative error in a cell of a barrier beyond which its flux cannot be trusted
_RUNG = 8.0  # the ratio of the times at which the march is checked on its way to a late one


@dataclass(frozen=True, eq=False)
class TransientLaw:
    """The law p = max(q, 0)/β, from the nodal values of q and the value function that gives β."""

    value: ValueFunction
    values: Array
    bending: Array | None
    """Local values of div A, if the diffusion is not isotropic."""

    @property
    def geometry(self) -> Geometry:
        return self.value.space.geometry

    def log(self, points: Array, cells: Array) -> Array:
        temperature = mean_diagonal(self.value.response(points, cells).diffusion)
        return np.log(self._positive(points, cells)) - np.log(temperature).reshape(points.shape[1:])

    def velocity(self, points: Array, cells: Array) -> Array:
        """drift − D∇q/q − β div A"""
        space, (_, drift, diffusion) = self.value.space, self.value.response(points, cells)
        gradient = space.interpolate(space.gradient(self.values[space.dofs]), points, cells)
        slope = (gradient / self._positive(points, cells)).reshape(drift.shape)
        if self.bending is None:
            return (drift - diffusion * slope).reshape(points.shape)
        bending = space.interpolate(self.bending, points, cells).reshape(drift.shape)
        return (drift - (diffusion * slope).sum(axis=1) - mean_diagonal(diffusion) * bending).reshape(
            points.shape
        )

    def _positive(self, points: Array, cells: Array) -> Array:
        space = self.value.space
        return np.maximum(
            space.interpolate(self.values[space.dofs], points, cells), 1e-30 * self.values.max()
        )


Laws = list[tuple[Law, float]]


class _Leg(NamedTuple):
    """The march over one interval, at the higher degree."""

    density: Array
    values: Array
    shares: Array
    spill: float
    """The most mass that was ever in the cells on the boundary."""


def evolve(
    level: Level,
    start: Array | Spread,
    times: Array,
    tol: float,
    enforced: bool,
    present: Callable[[Laws], Any],
) -> Any:
    """``present`` of the laws and their errors at ascending positive ``times``. A point is ``(dim, 1)``."""
    level = fitted_to(level, start, times[0], tol)
    dynamics = dynamics_of(level.low)
    stops = np.union1d(times, _rungs(level, dynamics, times[-1]))
    assess = partial(
        _assess, start=start, times=times, stops=stops, counts=[_FEWEST_STEPS] * stops.size, tol=tol
    )
    outcome = converge(
        level, assess, tol, enforced, "evolving density", lambda best: present(best.result), 1e3
    )
    return present(outcome.result)


def _rungs(level: Level, dynamics: Dynamics, last: float) -> Array:
    """Times on the way to a late one, lest long steps skip the transient and damp any rotation."""
    inside = level.inside(dynamics.space)[dynamics.space.dofs].any(axis=0)
    shear = np.ptp(dynamics.slope * dynamics.temperature, axis=1).max(axis=0) / (2 * level.geometry.radii)
    rungs = _RUNG ** np.arange(1, 6) / max(np.median(shear[inside]), 1e-200)
    return rungs[rungs < last / 2]


def _floors(level: Level, dynamics: Dynamics, last: float, tol: float) -> tuple[Array, Array | None]:
    """The floors of the deep wells, if the time ``last`` is long enough for a leak to show.

    With several, also how much each cell matters to the flux between them.
    """
    space, none = dynamics.space, np.empty(0, int)
    extent = np.ptp(space.nodes[:, level.inside(space)], axis=1).max()
    if level.setting.problem.horizon is not None or last * dynamics.temperature.max() < 10 * extent**2:
        return none, None
    try:
        potential = low_heights(level, tol)
    except NewtonError:
        return none, None
    wells = deep_wells(dynamics, potential)
    if not wells.passes.size:
        return wells.floors, None
    above = np.maximum(potential[space.dofs].min(axis=0) - potential[wells.passes].max(), 0)
    return wells.floors, (1 + above / 4) ** -4


def _transport(solved: Solved, floors: Array) -> Callable[[float], Transport]:
    scheme = solved.scheme
    if scheme.problem.horizon is None:
        transport = Transport(dynamics_of(solved), floors)
        return lambda _: transport

    @lru_cache(maxsize=1)
    def at(time: float) -> Transport:
        _, drift, diffusion = solved.timeline.at(time).relaxed_samples(scheme.hamiltonian(time)).response
        return Transport(Dynamics(scheme.space, drift, diffusion, scheme.whole_space), floors)

    return at


def _assess(
    level: Level, start: Array | Spread, times: Array, stops: Array, counts: list[int], tol: float
) -> Verdict[Laws]:
    """March both degrees through the ``stops``. The ``counts`` of steps grow, for later meshes too."""
    floors, barrier = _floors(level, dynamics_of(level.low), stops[-1], tol)
    low_at, high_at = _transport(level.low, floors), _transport(level.high, floors)
    coarse, space = level.spaces
    lift = coarse.element.basis(space.rule.points)
    shares, spill, doubt, laws = np.zeros(space.geometry.cells), 0.0, 0.0, Laws()
    if isinstance(start, np.ndarray):
        low, high, missed = point_mass(coarse, start), point_mass(space, start), 0.0
    else:
        low, high = (np.exp(start.log(s.points)) for s in level.spaces)
        masses = (space.weights * high).sum(axis=0)
        missed = abs(masses.sum() - 1)
        shares += abs(masses - (coarse.weights * low).sum(axis=0))
        low, high = low / max((coarse.weights * low).sum(), 1e-300), high / max(masses.sum(), 1e-300)

    def distance(first: Array, second: Array, weights: Array) -> float:
        return float((weights * abs(first - second)).sum() / 2)

    for index, (begin, end) in enumerate(pairwise([0.0, *stops])):
        rough = deque(advance(low_at, low, begin, end, counts[index]), 1)[0][0]
        while True:
            steps = 2 * counts[index]
            reached = deque(advance(low_at, low, begin, end, steps), 1)[0][0]
            lag = distance(rough, reached, coarse.weights) / 7
            noise = distance(reached, abs(reached), coarse.weights)
            if lag <= max(0.3 * tol / math.sqrt(stops.size), 0.3 * noise) or not np.isfinite(lag):
                break
            if steps >= _MOST_STEPS:
                raise ConvergenceError(
                    f"The evolving density did not reach tol={tol:g} in {steps:,} steps between the times "
                    f"{begin:g} and {end:g}. Ask for times in between, or loosen tol."
                )
            rough, counts[index] = reached, steps
        leg = _leg(high_at, high, begin, end, steps, coarse.degree)
        transport, low, high = high_at(end), reached, leg.density
        if not np.isfinite(low.sum() + high.sum()):
            raise NewtonError("the density blew up")
        missed, spill = math.hypot(missed, lag), max(spill, leg.spill)

        difference = lift @ coarse.fit(low) - high
        own = difference - space.sample(space.fit(difference, 1))
        changes = coefficient_errors(low_at(end).dynamics, transport.dynamics)
        shares = np.maximum(
            shares, leg.shares + (space.weights * (abs(own) + 0.1 * abs(high) * changes)).sum(axis=0)
        )
        if barrier is not None:
            # The flux that a cell's error carries in this time, up to the cell's relative error.
            local = leg.values[space.dofs]
            least = space.geometry.widths**2 / space.geometry.volumes / end
            leaks = space.surplus(local, coarse.degree) / np.maximum(abs(local).max(axis=0), least)
            leaks *= barrier
            shares = np.maximum(shares, 0.01 * leaks)
            # If both degrees leak freely, they agree on the stationary density, and both are wrong.
            doubt = max(doubt, leaks.max() - _ROUGH_TAIL)
        if end in times:
            error = (
                distance(difference + high, high, space.weights)
                + abs((space.weights * high.clip(0)).sum() - 1)
                + missed
            )
            law = TransientLaw(level.high.timeline.at(end), leg.values, transport.dynamics.bending)
            laws.append((law, error + doubt))

    error = max(error for _, error in laws)
    outer = space.geometry.on_boundary.any(axis=0)
    grows = level.setting.ball is not None and spill > max(0.1 * tol, 3 * shares[outer].sum())
    return Verdict(laws, error, shares, additive=True, growth=2.0 if grows else 1.0)


def _leg(
    transport_at: Callable[[float], Transport],
    start: Array,
    begin: float,
    end: float,
    steps: int,
    degree: int,
) -> _Leg:
    """The shares are what a lower ``degree`` could not represent on the way, the earliest of which fades."""
    space = transport_at(begin).space
    outer = space.geometry.on_boundary.any(axis=0)
    shares, spill = np.zeros(space.geometry.cells), 0.0
    for count, (density, values) in enumerate(advance(transport_at, start, begin, end, steps), start=1):
        time = begin + (end - begin) * count / steps
        local = values[space.dofs]
        excess = space.sample(local - space.element.projection(degree) @ local)
        excess /= transport_at(min(time, end)).dynamics.temperature
        shares = np.maximum(shares, (time / end) ** 2 * (space.weights * abs(excess)).sum(axis=0))
        spill = max(spill, abs((space.weights * density)[:, outer].sum()))
    return _Leg(density, values, shares, spill)
