"""The slowest mode of a generator: the eigenvalue of −L with the least real part, zero aside."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.sparse.linalg import ArpackError, LinearOperator, eigs

from femhjb.diffusion.generator import Generator, Inverse
from femhjb.fem.assembly import Operator, apply, cell_loads
from femhjb.fem.linear import LinearSolveError, System
from femhjb.mesh.wells import Wells
from femhjb.support.arrays import Array

__all__ = ["Mode", "slowest_mode"]


class Mode(NamedTuple):
    log_rate: float
    """ln of the eigenvalue's real part."""
    values: Array
    """Nodal values of the eigenfunction, which may be complex. Its stationary mean is 0."""
    rims: list[Array]
    presence: Callable[[], Array]
    """How much each node takes part in the mode. It may do so where the process has next to no mass."""
    modulus: float = 0.0
    """That of the eigenvalue, if there are no deep wells."""


def slowest_mode(generator: Generator, wells: Wells, accuracy: float, modulus: float = 0.0) -> Mode:
    """Raises `LinearSolveError` if the mesh is too coarse to give a decaying mode.

    A rough ``modulus`` of the eigenvalue saves a search.
    """
    if len(wells.groups):
        return _crossing(generator, wells, accuracy)
    return _settling(generator, accuracy, modulus)


def _crossing(generator: Generator, wells: Wells, accuracy: float) -> Mode:
    """With deep wells the mode is a jump between them, and among the largest of the balanced inverse."""
    space, inverse = generator.space, Inverse(generator, wells, wells.floors[:1])

    def centred(values: Array) -> Array:
        return values - (generator.masses * space.sample(values[space.dofs])).sum()

    def operator(values: Array) -> Array:
        return inverse(space.sample(centred(values)[space.dofs]))

    times, vectors = _largest(operator, space.size, min(3, len(wells.groups)), accuracy)
    rates = np.where(abs(times) > 0.1 * abs(times).max(), (1 / (times + 1e-300)).real, np.inf)
    values = centred(vectors[:, rates.argmin()])
    presence = np.bincount(wells.floors, abs(values[wells.floors]), space.size)
    return Mode(_log(rates.min()) - inverse.log_scale, values, inverse.rims, lambda: presence)


def _settling(generator: Generator, accuracy: float, modulus: float) -> Mode:
    """The eigenvalues γ + iω nearest to −σ have the least γ + (γ² + ω²)/2σ, so rotation needs a large σ."""
    space, masses, temperature = generator.space, generator.masses, generator.dynamics.temperature
    mean = space.add_up(cell_loads(space, Operator(masses)))

    def nearest(shift: float, count: int) -> Mode:
        system = System(space, generator.matrices + shift * generator.mass_matrices)
        precision = accuracy / max(1, shift / guess)

        def forward(values: Array) -> Array:
            result = system.solve(
                space.add_up(apply(generator.mass_matrices, values[space.dofs])), 0.1 * precision
            )
            return result - mean @ result  # leaves the constant out

        def backward(loads: Array) -> Array:
            result = system.solve(loads - mean * loads.sum(), 1e-5, transposed=True)
            return space.add_up(apply(generator.mass_matrices.mT, result[space.dofs]))

        def presence() -> Array:
            rank = np.count_nonzero(abs(inverses) > 0.99 * abs(inverses[slowest]))
            others, lefts = _largest(backward, space.size, int(rank), 1e-4 / max(1, shift / guess))
            # ARPACK may return either half of a conjugate pair alone.
            gaps = np.minimum(abs(others - inverses[slowest]), abs(others.conj() - inverses[slowest]))
            return abs(lefts[:, gaps.argmin()] * vectors[:, slowest])

        inverses, vectors = _largest(forward, space.size, count, precision)
        slowest = (1 / inverses).real.argmin()
        rate = 1 / inverses[slowest] - shift
        return Mode(_log(rate.real), vectors[:, slowest], [], presence, abs(rate))

    spread = np.cov(space.points.reshape(space.dim, -1), aweights=masses.ravel(), bias=True)
    variances = np.linalg.eigvalsh(np.atleast_2d(spread)).clip(space.geometry.widths.min() ** 2 / 1e4)
    guess = (masses * temperature).sum() / variances[-1]
    spin = np.sqrt((masses * (temperature * generator.flow) ** 2).sum() / variances[0])
    first = None if modulus else nearest(guess, 1)
    modulus = first.modulus if first else modulus
    if spin > 0.02 * modulus:
        return nearest(guess + spin**2 / modulus, 6 if spin > modulus else 3)
    return first or nearest(guess, 1)


def _largest(
    operator: Callable[[Array], Array], size: int, count: int, accuracy: float
) -> tuple[Array, Array]:
    if size < count + 2:
        raise LinearSolveError("the mesh has too few nodes")
    start = operator(np.random.default_rng(0).standard_normal(size))
    try:
        return eigs(
            LinearOperator((size, size), operator, dtype=float),
            count,
            v0=start,
            ncv=min(size, 6 + 4 * count),
            tol=accuracy,
            maxiter=200,
        )
    except ArpackError as error:
        raise LinearSolveError("Arnoldi's method did not settle") from error


def _log(rate: float) -> float:
    if not 0 < rate < np.inf:
        raise LinearSolveError("the slowest mode does not decay")
    return float(np.log(rate))
