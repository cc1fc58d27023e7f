"""The HJB equation, solved at each point for the Laplacian that it asks for.

H increases with the Hessian X, so wherever v, p = ∇v and X are given there is one t with

    H(x, p, X + (t/d) I) + κ t = s,        s = ρv − ∂v/∂t.

The exact solution has t = 0 for any κ ≥ 0. Where drift dominates, κ keeps errors in p from being
divided by a small diffusion. The control is read at X + (t/d) I, which is far more accurate than X.
"""

from typing import NamedTuple

import numpy as np

from femhjb.problems.base import Hamiltonian, Problem, Response
from femhjb.support.arrays import Array, Selection
from femhjb.support.errors import InputError

__all__ = ["PointwiseSolution", "mean_diagonal", "solve_pointwise"]

_MOST_STEPS = 120


class PointwiseSolution(NamedTuple):
    """The outcome at n points."""

    excess: Array
    """t"""
    curvature: Array
    """X + (t/d) I, or its trace for an isotropic problem."""
    response: Response
    damping: Array
    """κ"""
    upwind: Array
    """−τb, the direction in which the weak form leans its test functions, ``(dim, n)``."""


def mean_diagonal(diffusion: Array) -> Array:
    """tr(D)/d, for diffusions ``(dim, dim, n)`` or isotropic ones ``(n,)``."""
    return diffusion if diffusion.ndim == 1 else np.trace(diffusion) / len(diffusion)


def solve_pointwise(
    problem: Problem,
    hamiltonian: Hamiltonian,
    target: Array,
    gradient: Array,
    curvature: Array,
    spacing: Array,
    *,
    viscosity: Array | None = None,
    accuracy: float = 1e-9,
    held: PointwiseSolution | None = None,
) -> PointwiseSolution:
    """Solve for t at n points, given s, p, X and half the distance between nodes there.

    ``viscosity`` is added to the diffusion. The last step, of at most the relative size ``accuracy``,
    enters t but not the response. ``held`` is an earlier outcome to start from, whose κ and τb are kept.
    """
    identity = 1.0 if problem.isotropic else np.eye(problem.dim)[:, :, None]
    unit = identity if problem.isotropic else identity / problem.dim

    def respond(where: Selection, shift: Array) -> Response:
        bent = _take(curvature, where) + unit * shift
        value, drift, diffusion = hamiltonian.respond(_take(gradient, where), bent, where)
        if viscosity is not None:
            added = _take(viscosity, where)
            value, diffusion = value + added * _trace(bent), diffusion + added * identity
        return Response(value, drift, diffusion)

    where: Selection = slice(None)
    excess = np.zeros(target.size) if held is None else _trace(held.curvature - curvature)
    final = response = respond(where, excess)
    damping, upwind = held[3:] if held else _stabilisation(problem, hamiltonian, response, spacing, viscosity)

    size = abs(curvature) if problem.isotropic else abs(curvature).sum(axis=(0, 1))
    t, kappa, s = excess.copy(), damping, target
    safe = np.full(target.size, np.inf)  # the last t at which the integral over the controls was finite
    for count in range(_MOST_STEPS):
        # H is concave, so after one step Newton's method rises to the root from below.
        slope = mean_diagonal(response.diffusion) + kappa
        step = (s - response.value - kappa * t) / slope
        limit = accuracy * (size + abs(t)) + 1e-14 * abs(s) / slope
        if (diverges := np.isinf(response.value)).any():
            gap = safe - t
            retreat = np.where(np.isinf(gap), 1 + size + abs(t), gap * np.where(gap < limit, 1, 0.5))
            step, limit = np.where(diverges, retreat, step), np.where(diverges, -1, limit)
        safe = np.where(diverges, safe, t)
        # A root within rounding of where the integral diverges is never reached.
        excess[where] = t = t + step if count < _MOST_STEPS - 2 else safe
        unsettled = np.flatnonzero(abs(step) > limit)
        if not np.isfinite(step).all():  # the iterate has run off, as Newton's method will find
            break
        if np.isinf(t).any():
            raise InputError(
                "The integral over the controls diverges, whatever the curvature of the value: some "
                "direction of the control earns without limit or costs nothing. Bound the controls, or "
                "give them a cost that grows faster than linearly."
            )
        if not unsettled.size:
            break
        if isinstance(where, slice) and 2 * unsettled.size > t.size:
            final = response = respond(where, t)
            continue
        if isinstance(where, slice):
            where, final = np.arange(t.size), Response(*map(np.array, final))
        where = where.take(unsettled)
        t, kappa, s, size, safe = (part.take(unsettled) for part in (t, kappa, s, size, safe))
        response = respond(where, t)
        for whole, part in zip(final, response, strict=True):
            for row, new in zip(whole.reshape(-1, target.size), part.reshape(-1, t.size), strict=True):
                row[where] = new
    return PointwiseSolution(excess, curvature + unit * excess, final, damping, upwind)


def _stabilisation(
    problem: Problem, hamiltonian: Hamiltonian, response: Response, spacing: Array, viscosity: Array | None
) -> tuple[Array, Array]:
    """κ and −τb. With m = |b|·spacing and diffusions from a to c,

        κ = m min(1, m/3a),        τ = m/|b|² min(1, m/3c).

    Taking τ at a would stall Newton's method on a wide range of temperatures.
    """
    least, most = (bound if viscosity is None else bound + viscosity for bound in hamiltonian.diffusion_range)
    if np.isinf(most).any():
        most = np.where(np.isinf(most), mean_diagonal(response.diffusion), most)
    transport = spacing * np.sqrt(np.einsum("in,in->n", response.drift, response.drift)) + 1e-150
    # With neither drift nor noise, only the discount is left to set a scale.
    floor = 0.1 * (problem.discount + 1 / (problem.horizon or np.inf)) * spacing**2
    damping = transport**2 / np.maximum(transport, 3 * least) + np.maximum(floor - least, 0)
    return damping, response.drift * (-(spacing**2) / np.maximum(transport, 3 * most))


def _trace(tensor: Array) -> Array:
    return tensor if tensor.ndim == 1 else np.trace(tensor)


def _take(array: Array, where: Selection) -> Array:
    return array[..., where] if isinstance(where, slice) else array.take(where, axis=-1)
