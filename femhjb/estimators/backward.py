"""What the spectral gap and hitting times share: the stationary weights, and the cells' errors."""

import math

import numpy as np

from femhjb.adaptive.discrete import DiscreteSolution
from femhjb.adaptive.pair import DegreePair
from femhjb.diffusion.dynamics import Dynamics
from femhjb.diffusion.generator import Generator, deep_wells
from femhjb.diffusion.stationary import solve_potential
from femhjb.estimators.potential import potential_of
from femhjb.estimators.truncation import truncation
from femhjb.mesh.wells import Wells
from femhjb.problems.base import temperature_range
from femhjb.support.arrays import Array
from femhjb.support.errors import ConvergenceError, InputError

__all__ = [
    "coefficient_errors",
    "indicators",
    "low_heights",
    "overflow",
    "potentials",
    "representable",
    "require_confined",
    "require_within_reach",
    "truncation_at_passes",
]

_REACH = 300  # how far above its highest pass u is followed


def representable(logarithms: Array, subject: str) -> Array:
    """The exponentials, unless one is out of the range of floating-point numbers."""
    if (beyond := np.isfinite(logarithms) & (abs(logarithms) > 708)).any():
        raise InputError(
            f"The {subject} is about 1e{logarithms[beyond][0] / math.log(10):.0f}, which a floating-point "
            "number cannot hold. Raise the temperature or lower the barriers."
        )
    return np.exp(logarithms)


def low_heights(pair: DegreePair, tol: float) -> Array:
    """Nodal values of u at the lower degree."""
    known = _direct_potential(pair.low)
    if known is None:
        return potential_of(pair.low, pair.potential, 0.3 * tol, rarest=math.exp(-_REACH)).values
    return known


def potentials(pair: DegreePair, tol: float) -> tuple[Array, Array]:
    """Nodal values of u at the two degrees, each under the policy of its own value function."""
    # The passes hold no mass, so a tolerance in total variation has to be much tighter to reach them.
    low, high = low_heights(pair, 0.01 * tol), _direct_potential(pair.high)
    if high is None:
        guess = pair.low.space.transfer(low, pair.high.space)
        high = solve_potential(pair.high.dynamics, guess, 1e-3 * tol, rarest=math.exp(-_REACH)).values
    return low, high


def require_within_reach(
    pair: DegreePair, generator: Generator, wells: Wells, values: Array, scale: float
) -> None:
    """Raise `ConvergenceError` if a pass that matters lies above the range in which u is solved for."""
    heights, own = generator.potential, deep_wells(generator.dynamics, generator.potential)
    rise = _passes(generator, wells, values, scale).max(initial=0) - heights[own.passes].max(initial=0)
    if rise > _REACH and _direct_potential(pair.high) is None:
        raise ConvergenceError(
            f"The region lies up a slope, where the stationary density is exp(−{rise:.0f}) times that "
            f"at any pass or well. That is followed only to exp(−{_REACH}), except in 1D and at a "
            "constant temperature. Choose a nearer region."
        )


def coefficient_errors(low: Dynamics, high: Dynamics) -> Array:
    """Samples of the relative change, from one degree to the other, in how the process crosses a cell."""
    space = high.space
    lift = low.space.element.basis(space.rule.points)

    def change(coarse: Array, fine: Array) -> Array:
        difference = lift @ low.space.fit(coarse) - fine
        return np.linalg.norm(difference.reshape(-1, *space.weights.shape), axis=0)

    drift = change(low.scaled_drift, high.scaled_drift) / (
        1 / space.geometry.widths + np.linalg.norm(high.scaled_drift, axis=0)
    )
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
    known: Array | float = 0.0,
    stops: bool = False,
) -> tuple[Array, Array, float]:
    """Each cell's share in the relative error of a solution of the backward equation.

    Its nodal ``values`` matter where they are above ``scale``, and where u is below ``height`` or a pass.
    ``known`` holds errors in each cell that the values do not show. ``stops`` says that the first well is
    the region where the process ends, whose mass does not matter. Returns the shares that come from
    the solution's own shape, those that come from the coefficients, and an error that both degrees may have.
    """
    space, degree = high.space, low.space.degree
    local, potential = values[space.dofs], high.potential[space.dofs]
    lowest, passes = potential.min(axis=0), _passes(high, wells, values, scale)
    importance = (1 + np.maximum(lowest - passes.max(initial=height), 0) / 4) ** -4
    rough = (space.projection_error(local, degree) + known) / np.maximum(abs(local).max(axis=0), scale)
    extents = np.minimum(1, np.ptp(potential, axis=0) + space.geometry.widths / np.ptp(space.mesh.p))
    changes = extents * (space.rule.weights @ coefficient_errors(low.dynamics, high.dynamics))
    # Quadrature misplaces a jump of the coefficients. Along a surface, such errors partly cancel.
    misplaced = importance * (extents * _jumps(high.dynamics) / (4 * space.degree)) ** ((space.dim + 1) / 2)
    own, inherited = importance * rough, 0.1 * importance * changes + misplaced
    if not rims:
        return own, inherited, misplaced.max()

    # A balance magnifies the errors in a cell that reaches from the rim far down into a well.
    for rim, top in zip(rims, passes, strict=True):
        own[rim] = np.maximum(own[rim], rough[rim] * np.exp(np.minimum(top - lowest[rim], 10)))
    # Its right side needs the mass of each well. Gauss points square the error of interpolation.
    floors = np.r_[-np.inf if stops else high.potential[wells.floors[0]], high.potential[wells.floors[1:]]]
    floors = floors.take(wells.labels[space.mesh.t], mode="clip").max(axis=0)
    own += space.projection_error(np.exp(np.minimum(floors - potential, 0)), degree) ** 2
    change = high.potential - low.space.transfer(low.potential, space)
    tilts = importance * space.projection_error(change[space.dofs], 0)
    barriers = abs(change[wells.passes] - change[wells.floors[1:]])[passes > -np.inf].max(initial=0)
    crossed = np.concatenate([rim[lowest[rim] < top + 2] for rim, top in zip(rims, passes, strict=True)])
    barriers += tilts[crossed].max(initial=0)
    return own, inherited + tilts * min(1, barriers / (tilts.max() or 1)), misplaced.max() + barriers / 2


def _jumps(dynamics: Dynamics) -> Array:
    """The relative size of a switch of the policy in each cell, or for the temperature also next to it."""
    space = dynamics.space
    warmth, size = space.fit(np.log(dynamics.temperature)), abs(dynamics.scaled_drift).max(axis=(0, 1))
    kinks = space.projection_error(space.fit(dynamics.scaled_drift), max(space.degree - 1, 2)).max(axis=0)
    return abs(warmth - space.average(warmth)).max(axis=0) + kinks / (size + 1 / space.geometry.widths)


def overflow(generator: Generator, wells: Wells, values: Array, scale: float, free: Array) -> float:
    """Roughly the chance of meeting the ``free`` nodes of the cut-off boundary before leaving a well."""
    passes = _passes(generator, wells, values, scale)
    return math.exp(min(0, passes.max(initial=-np.inf) - generator.potential[free].min(initial=np.inf)))


def truncation_at_passes(
    pair: DegreePair, generator: Generator, wells: Wells, values: Array, scale: float, tol: float
) -> tuple[float, float]:
    """The `truncation` of v out to the passes that matter, since the policy there sets their heights."""
    nodes = wells.passes[_passes(generator, wells, values, scale) > -np.inf]
    distance = pair.domain.distances(generator.space.nodes[:, nodes]).max(initial=0)
    if distance <= 1 or (pair.problem.landscape and not np.ptp(temperature_range(pair.problem))):
        return 0.0, 0.0
    error, reach, _ = truncation(pair.low.within(pair.domain.widened(distance)), 0.3 * tol, final=False)
    return error, reach * distance


def require_confined(generator: Generator, edge: Array, inner: Array, subject: str) -> None:
    """Raise `InputError` if u is much lower somewhere on the cut-off ``edge`` than at all ``inner`` nodes."""
    if generator.potential[edge].min(initial=np.inf) < generator.potential[inner].min() - 3:
        raise InputError(
            f"The drift carries the process off to the edge of the mesh, so it may have no {subject}. If it "
            "comes to rest further out, solve with a radius that reaches there. Otherwise give a mesh."
        )


def _passes(generator: Generator, wells: Wells, values: Array, scale: float) -> Array:
    """u at the pass of each group, or −inf if ``values`` hardly change across it."""
    jumps = np.linalg.solve(
        wells.groups[:, 1:].T.astype(float), values[wells.floors[1:]] - values[wells.floors[0]]
    )
    return np.where(abs(jumps) > 1e-3 * scale, generator.potential[wells.passes], -np.inf)


def _direct_potential(solved: DiscreteSolution) -> Array | None:
    """u where no current flows, so that ∇u = b: at a constant temperature, and in 1D."""
    problem, space = solved.scheme.problem, solved.scheme.space
    if problem.landscape and not np.ptp(temperature_range(problem)):
        values = problem.landscape(space.nodes) / temperature_range(problem)[0]
    elif space.dim == 1:
        roots, lengths = np.sqrt(space.rule.weights)[:, None], space.geometry.jacobian[0, 0]
        slopes = solved.dynamics.scaled_drift[0] * lengths
        local = np.linalg.lstsq(roots * space.rule.tables[1], roots * slopes)[0]
        left, right = np.where(lengths > 0, local[:2], local[1::-1])
        order, local = np.argsort(space.geometry.centroids[0]), local - right
        local[:, order] += np.cumsum((right - left)[order])
        values = space.gather(local)
    else:
        return None
    return values - values.min()
