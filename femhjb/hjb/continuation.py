"""A way to the solution where Newton's method alone finds none.

High-order elements have no maximum principle. So in a cell that does not resolve a front, the policy may flip
to and fro for ever. Such cells are given the viscosity of an upwind scheme, which widens the front to the
distance between their nodes. It stays in the solution, and the error estimates see it.
"""

import logging
from contextlib import suppress
from dataclasses import replace
from itertools import count

import numpy as np

from femhjb.fem.newton import NewtonError
from femhjb.hjb.pointwise import mean_diagonal
from femhjb.hjb.scheme import PLAIN, Norm, Root, Scheme
from femhjb.hjb.value import ValueFunction
from femhjb.support.arrays import Array

__all__ = ["solve_by_continuation"]

_RATIO = 3.0
_MOST_ATTEMPTS = 10
_MOST_HORIZONS = 60


def solve_by_continuation(
    scheme: Scheme,
    guess: ValueFunction,
    viscosity: Array | None,
    norm: Norm,
    tolerance: float,
    reduction: float,
) -> Root:
    """``viscosity`` is that for which ``guess`` was made, or None for a guess that knows nothing."""
    space = scheme.space
    if viscosity is None:
        viscosity = np.zeros(space.geometry.cells)
        if scheme.problem.landscape is None:
            try:
                guess = _stabilised(scheme, guess, norm)
            except NewtonError as failure:
                logging.getLogger("femhjb").info("Starting with no finite horizons first, as %s.", failure)
    upwind = None
    for attempt in count(1):
        try:
            root = scheme.solve(guess, norm, tolerance, viscosity=viscosity, reduction=reduction)
            break
        except NewtonError as failure:
            if attempt == _MOST_ATTEMPTS:
                raise
            troubled = _troubled(guess, failure.step, 0.1**attempt)
            logging.getLogger("femhjb").info("Adding viscosity to %d cells, as %s.", troubled.sum(), failure)
            upwind = _upwind_viscosity(scheme, guess) if upwind is None else upwind
            viscosity = np.where(troubled, np.maximum(_RATIO**2 * viscosity, upwind), viscosity)
            guess = guess if failure.values is None else replace(guess, values=failure.values)
    # A front that has far to go moves only a little in each step. More than upwinding only serves for that.
    with suppress(NewtonError):
        while upwind is not None and (viscosity > upwind).any():
            viscosity = np.maximum(viscosity / _RATIO, np.minimum(viscosity, upwind))
            root = scheme.solve(root.value, norm, tolerance, viscosity=viscosity, reduction=reduction)
    return root


def _troubled(value: ValueFunction, step: Array | None, share: float) -> Array:
    """The cells in which the last ``step`` bends by a ``share`` of its worst, and their neighbours."""
    space, cells = value.space, value.space.mesh.t
    if step is None or not np.isfinite(step).all():
        return np.ones(space.geometry.cells, bool)
    local = value.values[space.dofs]
    bends = space.projection_error(step[space.dofs], 1) / (
        np.ptp(local, axis=0) + np.median(np.ptp(local, axis=0)) + 1e-100
    )
    touched = np.zeros(space.mesh.nvertices, bool)
    touched[cells[:, bends >= share * min(bends.max(), 1)]] = True
    return touched[cells].any(axis=0)


def _upwind_viscosity(scheme: Scheme, value: ValueFunction) -> Array:
    """max |b|·h/2k in each cell or, where there is little drift, a part of the noise."""
    space, control = scheme.space, value.pointwise_samples(scheme.hamiltonian(), accuracy=PLAIN)
    speed = np.linalg.norm(control.response.drift, axis=0).reshape(space.weights.shape)
    noise = (mean_diagonal(control.response.diffusion) + control.damping).reshape(space.weights.shape)
    upwind = speed * space.geometry.widths / (2 * space.degree)
    return np.nan_to_num(np.fmax(upwind, 0.1 * noise), posinf=0).max(axis=0)


def _stabilised(scheme: Scheme, guess: ValueFunction, norm: Norm) -> ValueFunction:
    """A start whose policy keeps the process in hand, from ever longer horizons.

    If paths spread faster than the discount, Newton's method would find the root that lets them go.
    """
    space, discount = scheme.space, scheme.problem.discount
    offsets = space.points.reshape(space.dim, -1) - space.nodes.mean(axis=1, keepdims=True)
    squares, elapsed = (offsets**2).sum(axis=0), 0.0
    for _ in range(_MOST_HORIZONS):
        _, drift, diffusion = guess.pointwise_samples(scheme.hamiltonian(), accuracy=PLAIN).response
        rates = ((drift * offsets).sum(axis=0) + mean_diagonal(diffusion)) / squares
        # Polynomials of every degree that the elements hold have to decay within a step.
        growth = space.degree * rates[squares > squares.max() / 4].max()
        if growth < discount or elapsed > 5 / discount or not scheme.far_cells.size:
            break
        guess = scheme.solve(guess, norm, 1e-3, known=guess.values, step=0.7 / growth, plain=True).value
        guess, elapsed = replace(guess, rates=None), elapsed + 0.7 / growth
    return scheme.solve(guess, norm, 1e-2, plain=True).value
