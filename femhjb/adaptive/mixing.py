"""The spectral gap to a tolerance, and the error indicators that it shares with hitting times."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import numpy as np

from femhjb.adaptive.level import Level
from femhjb.adaptive.loop import Outcome, Verdict, refine
from femhjb.adaptive.stationary import dynamics_of, low_potential
from femhjb.adaptive.value import assess_value
from femhjb.arrays import Array
from femhjb.errors import ConvergenceError, InputError
from femhjb.fem.linear import LinearSolveError
from femhjb.fem.newton import NewtonError
from femhjb.fem.space import Space
from femhjb.fokker_planck.dynamics import Dynamics
from femhjb.fokker_planck.generator import Generator, deep_wells
from femhjb.fokker_planck.spectrum import slowest_mode
from femhjb.fokker_planck.stationary import solve_potential
from femhjb.fokker_planck.wells import Wells
from femhjb.problems.temperature import TemperatureControl

__all__ = [
    "coefficient_errors",
    "converge",
    "indicators",
    "low_heights",
    "overflow",
    "potentials",
    "relaxation_rate",
    "representable",
]

_RATE_SLACK = 10  # a rate may err by this many tolerances
_MOST_GROWTH = 12  # of the mesh's radius

R = TypeVar("R")


def relaxation_rate(level: Level, tol: float, enforced: bool) -> float:
    """The spectral gap, to a relative error of ``10 * tol``."""
    assess = partial(_assess_rate, tol=tol)
    outcome = converge(level, assess, tol, enforced, "relaxation rate", lambda best: np.exp(best.result))
    return float(representable(np.array(outcome.result), "relaxation rate"))


def converge(
    level: Level,
    assess: Callable[[Level], Verdict[R]],
    tol: float,
    enforced: bool,
    subject: str,
    present: Callable[[Outcome[R]], Any],
    most_growth: float = _MOST_GROWTH,
) -> Outcome[R]:
    """`refine`, for an ``assess`` that needs the true value function and may ask for ever larger meshes."""
    extent = np.ptp(level.geometry.mesh.p)

    def guarded(level: Level) -> Verdict[Any]:
        rough = level.low.scheme.viscosity or level.high.scheme.viscosity
        verdict = Verdict(None, math.inf, assess_value(level, tol).indicators) if rough else assess(level)
        if not enforced:
            return verdict._replace(growth=1.0)
        if verdict.growth > 1 and np.ptp(level.geometry.mesh.p) > most_growth * extent:
            raise ConvergenceError(
                f"The {subject} depends on the process beyond a mesh {np.ptp(level.geometry.mesh.p):.3g} wide: "
                "the drift holds it too weakly, or not at all. Add a confining term, or give a mesh."
            )
        return verdict

    return refine(level, guarded, tol if enforced else math.inf, subject, present)


def representable(logarithms: Array, subject: str) -> Array:
    """The exponentials, unless one is out of the range of floating-point numbers."""
    if (beyond := np.isfinite(logarithms) & (abs(logarithms) > 708)).any():
        raise InputError(
            f"The {subject} is about 1e{logarithms[beyond][0] / math.log(10):.0f}, which a floating-point "
            "number cannot hold. Raise the temperature or lower the barriers."
        )
    return np.exp(logarithms)


def low_heights(level: Level, tol: float) -> Array:
    """Nodal values of u at the lower degree."""
    known = _gibbs_potential(level, level.spaces[0])
    return low_potential(level, tol).values if known is None else known


def potentials(level: Level, tol: float) -> tuple[Array, Array]:
    """Nodal values of u at the two degrees, each under the policy of its own value function."""
    # The passes hold no mass, so a tolerance in total variation has to be much tighter to reach them.
    low, high = low_heights(level, 0.01 * tol), _gibbs_potential(level, level.spaces[1])
    if high is None:
        high = solve_potential(
            dynamics_of(level.high), level.spaces[0].transfer(low, level.spaces[1]), 1e-3 * tol
        ).values
    return low, high


def coefficient_errors(low: Dynamics, high: Dynamics) -> Array:
    """Samples of the relative change, from one degree to the other, in how the process crosses a cell."""
    space = high.space
    lift = low.space.element.basis(space.rule.points)

    def change(coarse: Array, fine: Array) -> Array:
        difference = lift @ low.space.fit(coarse) - fine
        return np.linalg.norm(difference.reshape(-1, *space.weights.shape), axis=0)

    drift = change(low.slope, high.slope) / (1 / space.geometry.widths + np.linalg.norm(high.slope, axis=0))
    errors = drift + change(np.log(low.temperature), np.log(high.temperature))
    return errors if low.shape is None or high.shape is None else errors + change(low.shape, high.shape)


def indicators(
    low: Generator,
    high: Generator,
    wells: Wells,
    rims: list[Array],
    values: Array,
    scale: float,
    height: float,
) -> Array:
    """Each cell's share in the relative error of a solution of the backward equation.

    Its nodal ``values`` matter where they are above ``scale``, and where u is below ``height`` or a pass.
    """
    space, degree = high.space, low.space.degree
    local, potential = values[space.dofs], high.potential[space.dofs]
    lowest = potential.min(axis=0)
    passes = _passes(high, wells, values, scale)
    importance = (1 + np.maximum(lowest - passes.max(initial=height), 0) / 4) ** -4
    rough = space.surplus(local, degree) / np.maximum(abs(local).max(axis=0), scale)
    shares = importance * (rough + 0.1 * space.rule.weights @ coefficient_errors(low.dynamics, high.dynamics))
    if not rims:
        return shares
    # A balance magnifies the errors in a cell that reaches from the rim far down into a well.
    for rim, top in zip(rims, passes, strict=True):
        shares[rim] = np.maximum(shares[rim], rough[rim] * np.exp(np.minimum(top - lowest[rim], 10)))
    lifted = low.space.transfer(low.potential, space)[space.dofs]
    floors = high.potential[wells.floors].take(wells.labels[space.mesh.t], mode="clip").max(axis=0)
    weights = np.exp(np.minimum(floors - potential, 0))
    return (
        shares
        + importance * np.ptp(potential - lifted, axis=0)
        + (lowest > floors - 5) * space.surplus(weights, degree) ** 2
    )


def overflow(generator: Generator, wells: Wells, values: Array, scale: float, free: Array) -> float:
    """Roughly the chance that the process meets the ``free`` nodes of the cut-off boundary before it has left a well."""
    passes = _passes(generator, wells, values, scale)
    return math.exp(min(0, passes.max(initial=-np.inf) - generator.potential[free].min(initial=np.inf)))


def _passes(generator: Generator, wells: Wells, values: Array, scale: float) -> Array:
    """u at the pass of each group, or −inf if ``values`` hardly change across it."""
    jumps = np.linalg.solve(
        wells.groups[:, 1:].T.astype(float), values[wells.floors[1:]] - values[wells.floors[0]]
    )
    return np.where(abs(jumps) > 1e-3 * scale, generator.potential[wells.passes], -np.inf)


def _gibbs_potential(level: Level, space: Space) -> Array | None:
    """u = f/β, if the temperature is constant."""
    problem = level.setting.problem
    if not isinstance(problem, TemperatureControl) or np.ptp(problem.temperature_range):
        return None
    landscape = problem.landscape(space.nodes)
    return (landscape - landscape.min()) / problem.temperature_range[0]


def _assess_rate(level: Level, tol: float) -> Verdict[float]:
    """The verdict's result is the logarithm of the rate."""
    try:
        heights = potentials(level, tol)
    except NewtonError:
        return Verdict(math.nan, math.inf, assess_value(level, tol).indicators)
    low, high = (Generator(dynamics_of(s), u) for s, u in zip((level.low, level.high), heights, strict=True))
    space, wells = high.space, deep_wells(high.dynamics, high.potential)
    try:
        coarse, mode = (slowest_mode(generator, wells, 0.01 * tol) for generator in (low, high))
    except LinearSolveError:
        lowest = high.heights.min(axis=0)
        above = np.maximum(lowest - high.potential[wells.passes].max(initial=lowest.min()), 0)
        return Verdict(math.nan, math.inf, (np.ptp(high.heights, axis=0) / (4 + above)) ** space.degree)

    sizes = abs(space.sample(mode.values[space.dofs]))
    logs = high.log_masses + 2 * np.log(sizes + 1e-300)
    weights = np.exp(logs - logs.max())
    weights /= weights.sum()
    scale, height = (weights * sizes).sum(), (weights * high.heights).sum()
    shares = indicators(low, high, wells, mode.rims, mode.values, scale, height)
    error = max(2 * abs(mode.log_rate - coarse.log_rate), 0.1 * shares.max())

    growth = 1.0
    if level.setting.ball is not None:
        edge = 0 if mode.rims else weights[:, space.geometry.on_boundary.any(axis=0)].sum()
        if edge + overflow(high, wells, mode.values, scale, space.boundary_nodes) > tol:
            growth = 1.5
    return Verdict(mode.log_rate, error / _RATE_SLACK, shares, growth=growth)
