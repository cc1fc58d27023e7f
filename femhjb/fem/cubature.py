"""Adaptive integration over simplices, of functions that may kink or jump along curved surfaces.

A surface that crosses a simplex parts its vertices into two faces. The simplex is the union of the
straight lines from one face to the other, and each of them crosses the surface once. Gauss rules over
the lines, and along each line on either side of its crossing, converge as for a smooth function.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from femhjb.fem.leaves import Field, Leaves, closed_rule, inset, jumps
from femhjb.mesh.quadrature import barycentric, simplex_rule
from femhjb.support.arrays import Array
from femhjb.support.errors import ConvergenceError

__all__ = ["Integral", "Integrand", "grazing", "integrate"]

_MAX_ROUNDS = 80
_BLOCK = 200_000  # points at a time
_SECTIONS = 4  # into how many parts each step of a search cuts its bracket


@dataclass(frozen=True)
class Integrand:
    """A function of the fields that some leaves sample. Jumps of those fields are found unaided."""

    values: Callable[..., Array]
    """From samples ``(q, m)`` of each field to ``(q, m)``, or ``(k, q, m)`` of which the first is checked."""
    support: Callable[..., Array] | None = None
    """A smooth function of the same samples. The values are 0 where it is negative."""
    switches: Field | None = None
    """Truth values ``(r, q, m)``, which change wherever else the values may kink."""
    doubt: Callable[[Leaves], Array] | None = None
    """How much of the integral may lie unseen between the samples of each leaf."""


class Integral(NamedTuple):
    value: Array
    """``(k,)``"""
    error: float
    leaves: Leaves
    parts: Array
    """Each leaf's part of the first value."""


def integrate(integrand: Integrand, leaves: Leaves, tol: float, floor: float = math.inf) -> Integral:
    """Integrate to an error of ``tol``, or with a ``floor`` to ``tol * max(floor, abs(integral))``.

    Raises `ConvergenceError` if that takes too many leaves.
    """
    if len(leaves.corners) == 1:  # with so few leaves, two rules may well agree by chance
        tol = min(tol, max(tol / 100, 1e-11))
    sums, doubts, fresh = None, np.empty(0), leaves
    for _ in range(_MAX_ROUNDS):
        values = _with_rows(integrand.values(*fresh.samples))
        new = leaves.rule.weights @ values * fresh.volumes
        sums = new if sums is None else np.concatenate([sums, new], axis=2)
        allowed = tol if floor == math.inf else tol * max(floor, abs(sums[0, 0].sum()))
        stakes = np.ptp(values[0], axis=0) * fresh.volumes
        matter = np.flatnonzero(stakes > allowed * min(0.03, 10 / len(leaves)))
        unseen = integrand.doubt(fresh) if integrand.doubt else np.zeros(len(fresh))
        for crossed, level, sides, smooth in _surfaces(integrand, fresh, matter):
            # A surface that parts no vertices may pass between the lines. Smaller leaves will show it.
            parted = (sides != sides[0]).any(axis=0)
            unseen[crossed[~parted]] += stakes[crossed[~parted]] * (0.005 if smooth else 0.03)
            if (crossed := crossed[parted]).size:
                search = _interpolate if smooth else partial(_bracket, width=tol / 4)
                sums[..., crossed - len(fresh)] = _across(
                    integrand, fresh, crossed, level, sides[:, parted], search
                )
        doubts = np.r_[doubts, unseen]

        # The rules' differences, with room for those that cancel by chance.
        errors = abs(sums[0, 1])
        error = min(errors.sum(), abs(sums[0, 1].sum()) + 2 * np.linalg.norm(errors)) + doubts.sum()
        errors += doubts
        if error <= allowed:
            return Integral(sums[:, 0].sum(axis=1), float(error), leaves, sums[0, 0])
        if not np.isfinite(error):
            break
        ordered = np.sort(errors)
        kept = np.searchsorted(ordered.cumsum(), errors.sum() * max(0.4 * allowed / error, 0.02))
        chosen = errors >= ordered[kept]
        fresh = leaves.children(chosen)
        leaves, sums, doubts = leaves[~chosen].join(fresh), sums[..., ~chosen], doubts[~chosen]
    raise ConvergenceError(
        f"An integral's error stays at {error:.2g}, above {allowed:.2g}. The function may have a pole, "
        "or too much rounding for this tolerance. Smooth it, or raise tol."
    )


def grazing(leaves: Leaves, samples: Array) -> Array:
    """How much of the integral of a smooth function may lie past zero, where it turns between samples."""
    turns = ~np.isin(abs(samples).argmin(axis=0), leaves.rule.vertices) & (
        np.ptp(np.sign(samples), axis=0) == 0
    )
    depths = (0.03 * np.ptp(samples, axis=0) - abs(samples).min(axis=0)).clip(0)
    return turns * depths * leaves.volumes * 0.15 ** ((len(leaves.corners) + 1) / 2)


def _with_rows(values: Array) -> Array:
    return values[None] if values.ndim == 2 else values


def _surfaces(
    integrand: Integrand, leaves: Leaves, matter: Array
) -> Iterator[tuple[Array, Field, Array, bool]]:
    """For each kind of surface: the leaves it crosses, its level, their vertices' sides, and if it is smooth.

    The level is a field that takes leaves for cells, and changes sign at the surface. Each leaf comes
    once at most, under its worst surface. Only those that ``matter`` do.
    """
    vertices, waiting = leaves.rule.vertices, np.zeros(len(leaves), bool)
    waiting[matter] = True

    def jump(field: Field, middles: Array, points: Array, index: Array) -> Array:
        return field(points, leaves.cells[index]) - middles[index]

    for field, samples in zip(leaves.fields, leaves.samples, strict=True):
        middles = jumps(samples)
        if (crossed := np.flatnonzero(waiting & np.isfinite(middles))).size:
            waiting[crossed] = False
            yield (
                crossed,
                partial(jump, field, middles),
                samples[vertices][:, crossed] > middles[crossed],
                False,
            )

    if support := integrand.support:

        def edge(points: Array, index: Array) -> Array:
            return support(*(field(points, leaves.cells[index]) for field in leaves.fields))

        sides = support(*leaves.samples) > 0
        if (crossed := np.flatnonzero(waiting & (sides != sides[0]).any(axis=0))).size:
            waiting[crossed] = False
            yield crossed, edge, sides[vertices][:, crossed], True

    if switches := integrand.switches:
        suspects, rows = np.flatnonzero(waiting), np.zeros(len(leaves), int)
        (sides,) = leaves[suspects].evaluate([switches])
        changes = (sides != sides[:, :1]).any(axis=1)
        rows[suspects] = changes.argmax(axis=0)

        def switch(points: Array, index: Array) -> Array:
            return switches(points, leaves.cells[index])[rows[index], :, np.arange(index.size)].T - 0.5

        if (found := np.flatnonzero(changes.any(axis=0))).size:
            yield suspects[found], switch, sides[rows[suspects[found]], vertices[:, None], found], False


@cache
def _lines(dim: int, order: int) -> tuple[Array, Array, Array, Array]:
    """Lines from the first 1, 2, ... vertices to the others: the Gauss rule's, then the closed rule's.

    Returns barycentric starts and ends ``(faces, lines, dim + 1)``, and the nodes and weights
    ``(faces, order, lines)`` of a rule along each line, the weights times that of the line.
    """
    faces = []
    for near in range(1, (dim + 1) // 2 + 1):
        rules = []
        for rule in (simplex_rule, closed_rule):
            (a, a_weights), (b, b_weights), (t, t_weights) = (
                rule(d, order) for d in (near - 1, dim - near, 1)
            )
            starts = np.pad(barycentric(a).repeat(b_weights.size, axis=1), [(0, dim + 1 - near), (0, 0)])
            ends = np.pad(np.tile(barycentric(b), a_weights.size), [(near, 0), (0, 0)])
            weights = dim * math.comb(dim - 1, near - 1) * np.outer(t_weights, np.kron(a_weights, b_weights))
            rules.append([inset(starts), inset(ends), np.broadcast_to(t.T, weights.shape), weights])
        faces.append([np.hstack(pair) for pair in zip(*rules, strict=True)])
    starts, ends, nodes, weights = (np.array(part) for part in zip(*faces, strict=True))
    return starts.swapaxes(1, 2), ends.swapaxes(1, 2), nodes, weights


def _across(
    integrand: Integrand,
    leaves: Leaves,
    crossed: Array,
    level: Field,
    sides: Array,
    search: Callable[..., Array],
) -> Array:
    """Both rules' sums ``(k, 2, crossed)`` over leaves whose vertices lie on two ``sides`` of a surface.

    A line x = (1 − t) a + t b between faces of n and dim + 1 − n vertices has the Jacobian
    (1 − t)^(n − 1) t^(dim − n).
    """
    dim = len(leaves.corners)
    tables = _lines(dim, leaves.rule.order)
    lone = sides ^ (2 * sides.sum(axis=0) > dim + 1)
    counts, order = lone.sum(axis=0), np.argsort(~lone, axis=0, kind="stable")
    blocks, step = [], _BLOCK // (2 * tables[3][0].size)
    for near in np.unique(counts):
        starts, ends, nodes, weights = (table[near - 1] for table in tables)
        group = np.flatnonzero(counts == near)
        for part in (group[first : first + step] for first in range(0, group.size, step)):
            index = crossed[part]
            corners = np.ascontiguousarray(leaves.corners[:, order[:, part], index])
            along = partial(_along, starts @ corners, (ends - starts) @ corners)
            # The pieces of each line, (pieces, 1, lines, m): where they begin and end, and their weights.
            begin, end, length = search(lambda t: along(t, [level], index)[0])[:, :, None]  # noqa: B023
            t = begin + nodes[..., None] * (end - begin)
            values = _with_rows(
                integrand.values(
                    *(s.reshape(-1, part.size) for s in along(t, leaves.fields, leaves.cells[index]))
                )
            )
            factors = weights[..., None] * length * (1 - t) ** (near - 1) * t ** (dim - near)
            rules = (values.reshape(-1, *t.shape) * factors).sum(axis=(1, 2))
            gauss, closed = rules.reshape(len(rules), 2, -1, part.size).sum(axis=2).swapaxes(0, 1)
            blocks.append((part, np.stack([gauss, gauss - closed], axis=1) * leaves.volumes[index]))
    parts, sums = (np.concatenate(block, axis=-1) for block in zip(*blocks, strict=True))
    return sums[..., np.argsort(parts)]


def _along(starts: Array, spans: Array, t: Array, fields: Sequence[Field], cells: Array) -> list[Array]:
    """Fields ``(n, lines, m)`` at the shares ``t`` of the way along lines ``(dim, lines, m)``."""
    points = starts[:, None] + t.reshape(-1, *t.shape[-2:]) * spans[:, None]
    return [
        field(points.reshape(len(points), -1, cells.size), cells).reshape(points.shape[1:])
        for field in fields
    ]


def _bracket(level: Callable[[Array], Array], width: float) -> Array:
    """The pieces ``(3, 2, lines, m)`` on either side of the first change of sign, found to a ``width``."""
    grid = np.linspace(0, 1, _SECTIONS + 1)[:, None, None]
    sides = level(grid) > 0
    first, span = sides[0], 1 / _SECTIONS
    low = (sides[1:] != first).argmax(axis=0) * span
    while span > width:
        same = (level(low + span * grid[1:-1]) > 0) == first
        span /= _SECTIONS
        low += span * np.logical_and.accumulate(same).sum(axis=0)
    zero, middle = np.zeros(low.shape), low + span / 2
    return np.array([[zero, low + span], [low, zero + 1], [middle, 1 - middle]])


_GRID = (1 - np.cos(np.linspace(0, np.pi, 7))) / 2
_TO_POWERS = np.linalg.inv(np.vander(_GRID))


def _interpolate(level: Callable[[Array], Array]) -> Array:
    """The piece ``(3, 1, lines, m)`` on which a smooth level is positive.

    A line that changes sign more than once is taken from its first positive point to its end.
    """
    samples = level(_GRID[:, None, None])
    shape, samples = samples.shape[1:], samples.reshape(_GRID.size, -1)
    sides, lines = samples > 0, np.arange(samples.shape[1])
    changes = sides[1:] != sides[:-1]
    at = changes.argmax(axis=0)
    low, high, before, after = _GRID[at], _GRID[at + 1], samples[at, lines], samples[at + 1, lines]
    with np.errstate(all="ignore"):
        root, powers = low + (high - low) * before / (before - after), _TO_POWERS @ samples
        for _ in range(2):
            value, slope = powers[0], 0.0
            for coefficient in powers[1:]:
                value, slope = value * root + coefficient, slope * root + value
            root = np.fmin(np.fmax(root - value / slope, low), high)
    count = changes.sum(axis=0)
    begin, end = np.where(~sides[0] & (count > 0), root, 0), np.where(sides[0] & (count == 1), root, 1)
    return np.reshape([begin, end, end - begin], (3, 1, *shape))
