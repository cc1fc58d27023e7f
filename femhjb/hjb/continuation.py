"""A way to the solution where Newton's method alone finds none: add diffusion, and take it away by stages.

From a poor start each front between hot and cold moves only a little per step, and with many wells the
fronts may never settle. Extra diffusion widens them. Continuation in the exploration does not help.
"""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from femhjb.fem.newton import NewtonError
from femhjb.hjb.relaxation import mean_diagonal
from femhjb.hjb.scheme import PLAIN, Norm, Root, Scheme
from femhjb.hjb.value import ValueFunction

__all__ = ["solve_by_continuation"]

_RATIO = 3.0
_MOST_HORIZONS = 60


def solve_by_continuation(
    scheme: Scheme,
    guess: ValueFunction,
    viscosity: float | None,
    norm: Norm,
    tolerance: float,
    reduction: float,
) -> Root:
    """Solve with the least viscosity that this mesh allows.

    ``viscosity`` is that for which ``guess`` was made, or None for a guess that knows nothing.
    """

    def attempt(start: ValueFunction, added: float) -> Root:
        accuracy = max(tolerance, 1e-3) if added else tolerance
        return scheme.solve(start, norm, accuracy, viscosity=added, reduction=reduction)

    if viscosity is None and scheme.problem.landscape is None:
        with suppress(NewtonError):
            guess = _stabilised(scheme, guess, norm)
    if not viscosity:
        try:
            return attempt(guess, 0.0)
        except NewtonError:
            pass
    least, most = (float(np.median(bound)) for bound in scheme.hamiltonian().diffusion_range)
    damping = float(np.median(guess.relaxed_samples(scheme.hamiltonian()).damping))
    top = most / 2 if np.isfinite(most) and most > 0 else max(least, damping)
    negligible = max(least / 2, 1e-8 * top)
    added = top if viscosity is None else viscosity or max(negligible * _RATIO, top * 1e-3)
    while True:
        try:
            best = attempt(guess, added)
            break
        except NewtonError:
            if added > 1e3 * top:
                raise
            added *= _RATIO**2
    while added:
        try:
            best = attempt(best.value, added / _RATIO if added > negligible * _RATIO else 0.0)
        except NewtonError:
            break
        added = best.viscosity
    return best


def _stabilised(scheme: Scheme, guess: ValueFunction, norm: Norm) -> ValueFunction:
    """A start whose policy keeps the process in hand, from ever longer horizons.

    If paths spread faster than the discount, Newton's method would find the root that lets them go.
    """
    space, discount = scheme.space, scheme.problem.discount
    offsets = space.points.reshape(space.dim, -1) - space.nodes.mean(axis=1, keepdims=True)
    squares, elapsed = (offsets**2).sum(axis=0), 0.0
    for _ in range(_MOST_HORIZONS):
        _, drift, diffusion = guess.relaxed_samples(scheme.hamiltonian(), accuracy=PLAIN).response
        rates = ((drift * offsets).sum(axis=0) + mean_diagonal(diffusion)) / squares
        # Polynomials of every degree that the elements hold have to decay within a step.
        growth = space.degree * rates[squares > squares.max() / 4].max()
        if growth < discount or elapsed > 5 / discount or not scheme.far_cells.size:
            break
        guess = scheme.solve(guess, norm, 1e-3, known=guess.values, step=0.7 / growth, plain=True).value
        guess, elapsed = replace(guess, rates=None), elapsed + 0.7 / growth
    return scheme.solve(guess, norm, 1e-2, plain=True).value
