"""Narrow features: spikes, ridges and small or thin regions, which pass between the samples of a function.

Boxes are split for as long as they may hide something. For a formula, interval bounds tell that; for a
callable, an outlier among dense samples does. A point p is then on a feature of width below r if, along
nearly every line through it, f is smooth from r to 5r on both sides and f(p) stands out from both.
A lone kink or jump is therefore no feature, nor is a ripple: any samples show those.
"""

from collections.abc import Callable, Iterator
from functools import cache
from typing import NamedTuple

import numpy as np

from femhjb.functions.formulas.formula import Expression
from femhjb.functions.function import Function
from femhjb.support.arrays import Array
from femhjb.support.directions import cube_surface
from femhjb.support.errors import InputError
from femhjb.support.validation import COORDINATES

__all__ = ["Boxes", "Features", "boxes_around", "branch_and_bound", "narrow_features"]

_PARTS = (16, 4, 3, 3, 2, 2)  # of each side of a box, by the number of variables
_BUDGET = 512  # boxes that are split in one round, unless the first round splits more
_SMALLEST = 1e-11  # of the first box: rounding hides what is narrower
_SAMPLES = 30_000  # of a callable in all the first boxes together, at least
_SIDE = (32, 8, 6)  # samples of a callable along each side of a box, at least
_ZOOMS = 6
_OUTLIER = 10  # times the misfit around it
_RADII = 1.5 * 4.0 ** np.arange(4)  # the r that are tried, in spacings of the samples
_STENCIL = np.array([1, 1.73, 2.61, 3.87, 5])  # uneven, so that no period fits it
_FIT = np.linalg.pinv(np.vander(_STENCIL, 3))
_GOLDEN = (5**0.5 - 1) / 2


class Boxes(NamedTuple):
    """Corners ``(variables, n)``, the first box that each lies in, and its side as a share of that one's."""

    low: Array
    high: Array
    origins: Array
    share: float

    def take(self, chosen: Array) -> "Boxes":
        return Boxes(self.low[:, chosen], self.high[:, chosen], self.origins[chosen], self.share)

    def lattice(self, side: int) -> Array:
        """The centres ``(variables, side**variables, n)`` of their parts."""
        return self.low[:, None] + _lattice(len(self.low), side)[..., None] * (self.high - self.low)[:, None]


class Features(NamedTuple):
    """Points ``(dim, n)`` on narrow features, with their rough widths and heights ``(n,)``."""

    points: Array
    widths: Array
    heights: Array
    others: dict[str, Array]
    """The time and the controls at which each was seen."""


def boxes_around(center: Array, half: float, ratio: float) -> tuple[Array, Array]:
    """Corners ``(dim, n)`` of boxes that fill a cube, from this ``half`` side out to ``ratio`` times it."""
    halves = half * 3.0 ** np.arange(np.log(ratio) // np.log(3) + 1)
    middles = 2 * cube_surface(len(center))[..., None]
    low, high = (center[:, None] + ((middles + sign) * halves).reshape(len(center), -1) for sign in (-1, 1))
    return low, high


def branch_and_bound(
    formula: Expression,
    names: tuple[str, ...],
    low: Array,
    high: Array,
    is_open: Callable[[Boxes, Array, Array], Array],
    **fixed: float,
) -> Iterator[tuple[Boxes, Array, Array]]:
    """Each round's boxes, the formula's lower bounds on them, and the indices of those that are split.

    Those are the ones for which ``is_open(boxes, lower, hidden)``, where ``hidden`` bounds what samples could
    miss. Past the budget, the least crowded go first, so a long front cannot starve a lone spike.
    """
    boxes, crowding = Boxes(low, high, np.arange(low.shape[1]), 1.0), np.ones(low.shape[1])
    parts, budget = _PARTS[len(names) - 1], 0
    children = parts ** len(names)
    while boxes.origins.size and boxes.share > _SMALLEST:
        ranges = {name: (value, value) for name, value in fixed.items()}
        ranges.update(zip(names, zip(boxes.low, boxes.high, strict=True), strict=True))
        lower, hidden = (np.broadcast_to(part, crowding.shape) for part in formula.blind_bounds(ranges))
        wanted = is_open(boxes, lower, hidden)
        if budget:
            crowding = crowding * np.tile(wanted.reshape(children, -1).sum(axis=0), children)
        chosen, budget = np.flatnonzero(wanted), budget or max(_BUDGET, wanted.sum())
        chosen = chosen[np.lexsort((-hidden[chosen], crowding[chosen]))[:budget]]
        yield boxes, lower, chosen
        boxes = boxes.take(chosen)
        centres, half = boxes.lattice(parts), (boxes.high - boxes.low)[:, None] / (2 * parts)
        low, high = ((centres + sign * half).reshape(len(names), -1) for sign in (-1, 1))
        boxes = Boxes(low, high, np.tile(boxes.origins, children), boxes.share / parts)
        crowding = np.tile(crowding[chosen], children)


@np.errstate(all="ignore")
def narrow_features(
    function: Function, low: Array, high: Array, tol: Array | float, **ranges: tuple[float, float]
) -> Features:
    """``narrow_features(function, low, high, tol, t=(a, b), u=(a, b))``: the features in some boxes.

    ``low`` and ``high`` are finite, of shape ``(dim, n)``, and every other variable needs a finite range.
    A feature counts if it is under a tenth as wide as its box, and its height times that share exceeds
    ``tol``, a number or one for each box. A ridge gives many points, and so may a spike.
    """
    dim, tol = len(low), np.broadcast_to(tol, low.shape[1])
    names = tuple(name for name in ranges if name in function.variables)
    search = _formula_probes if isinstance(function.evaluator, Expression) else _callable_probes
    found = [np.empty((dim + len(names) + 2, 0))]
    found += search(function, low, high, tol, {name: ranges[name] for name in names})
    if len(found) == 1:
        return Features(low[:, :0], np.empty(0), np.empty(0), dict.fromkeys(names, np.empty(0)))
    *coordinates, shares, origins = np.hstack(found)
    sizes, tol = (high - low).max(axis=0)[origins.astype(int)], tol[origins.astype(int)]

    rung, probe = np.nonzero(_RADII[:, None] * shares < 0.4)
    at, shares = np.array(coordinates)[:, probe], _RADII[rung] * shares[probe]
    heights = _prominence(function, at, names, shares * sizes[probe], tol[probe] / shares)
    real = np.flatnonzero(heights)
    real = real[np.unique(probe[real], return_index=True)[1]]  # the least r of each point
    widths = (shares * sizes[probe])[real] / 4
    return Features(at[:dim, real], widths, heights[real], dict(zip(names, at[dim:, real], strict=True)))


def _formula_probes(
    function: Function, low: Array, high: Array, tol: Array, ranges: dict[str, tuple[float, float]]
) -> Iterator[Array]:
    """Columns of a point, its other variables, its spacing as a share of its first box, and that box."""
    formula, dim = function.evaluator, len(low)
    assert isinstance(formula, Expression)
    if formula.sharp_variables.isdisjoint(COORDINATES):
        return
    fixed = {
        name: a + _GOLDEN * (b - a) for name, (a, b) in ranges.items() if name not in formula.sharp_variables
    }
    free = tuple(name for name in ranges if name not in fixed)
    low, high = (
        np.vstack([end, *(np.full(tol.size, ranges[name][i]) for name in free)])
        for i, end in enumerate((low, high))
    )

    def is_open(boxes: Boxes, _: Array, hidden: Array) -> Array:
        return hidden * boxes.share > tol[boxes.origins]

    side = _PARTS[len(low) - 1]
    for boxes, _, chosen in branch_and_bound(formula, COORDINATES[:dim] + free, low, high, is_open, **fixed):
        points = boxes.take(chosen).lattice(side)
        others = dict(zip(free, points[dim:], strict=True)) | {
            name: np.full(points.shape[1:], value) for name, value in fixed.items()
        }
        misfits = _misfits(function(points[:dim], **others), len(low), side)
        table, each = np.array([*points[:dim], *map(others.get, ranges)]), np.arange(chosen.size)
        for best in (misfits.argmin(axis=0), misfits.argmax(axis=0)):
            yield np.vstack(
                [table[:, best, each], np.full(each.size, boxes.share / side), boxes.origins[chosen]]
            )


def _callable_probes(
    function: Function, low: Array, high: Array, tol: Array, ranges: dict[str, tuple[float, float]]
) -> Iterator[Array]:
    """The same by zooming in on outliers. Each box is tried at a few times and controls of its own."""
    dim, origins = len(low), np.tile(np.arange(tol.size), 3 if ranges else 1)
    draws = np.random.default_rng(0).random((len(ranges), origins.size))
    others = {name: a + draw * (b - a) for draw, (name, (a, b)) in zip(draws, ranges.items(), strict=True)}
    boxes = Boxes(low[:, origins], high[:, origins], origins, 1.0)
    side = max(_SIDE[dim - 1], int((_SAMPLES / max(origins.size, 1)) ** (1 / dim)))
    for _ in range(_ZOOMS):
        if not boxes.origins.size:
            return
        points = boxes.lattice(side)
        values = _tried(function, points, others)
        misfits = abs(_misfits(values, dim, side))
        noise = _OUTLIER * np.median(misfits, axis=0) + 1e-13 * abs(values).max(axis=0)
        odd = np.flatnonzero(misfits.max(axis=0) > noise)
        centres, step = points[:, misfits.argmax(axis=0)[odd], odd], (boxes.high - boxes.low)[:, odd] / side
        others = {name: value[odd] for name, value in others.items()}
        yield np.vstack(
            [centres, *others.values(), np.full(odd.size, boxes.share / side), boxes.origins[odd]]
        )
        boxes = Boxes(centres - step, centres + step, boxes.origins[odd], 2 * boxes.share / side)
        side = _SIDE[dim - 1]


def _prominence(function: Function, at: Array, names: tuple[str, ...], radii: Array, least: Array) -> Array:
    """How far f stands out at each column of ``at``, or 0 unless it tops ``least`` on nearly all lines."""
    dim = len(at) - len(names)
    heights, spare = np.zeros(radii.size), np.full(radii.size, min(dim - 1, 1))
    steps = np.r_[0, _STENCIL, -_STENCIL][:, None]
    for direction in _directions(dim):
        if not (alive := np.flatnonzero(spare >= 0)).size:
            break
        points = at[:dim, None, alive] + direction[:, None, None] * steps * radii[alive]
        values = _tried(function, points, dict(zip(names, at[dim:, alive], strict=True)))
        sides = (values[1:] - values[0]).reshape(2, _STENCIL.size, -1)
        parabolas = _FIT @ sides
        misfit = abs(np.vander(_STENCIL, 3) @ parabolas - sides).max(axis=(0, 1))
        left, right = parabolas[:, -1]
        height = np.minimum(abs(left), abs(right)) * (left * right > 0)
        bend = abs(parabolas[:, 1].sum(axis=0))  # the tip of a cone stands out by less than this
        stands = height > np.maximum(3 * _OUTLIER * misfit + bend + 1e-12 * abs(values[0]), least[alive])
        heights[alive[stands]] = height[stands]
        spare[alive[~stands]] -= 1
    return heights * (spare >= 0)


def _tried(function: Function, points: Array, others: dict[str, Array]) -> Array:
    """The values ``(q, n)``, with NaN in the columns where a callable fails, as it may outside a mesh."""
    try:
        return function(points, **others)
    except InputError:
        if (count := points.shape[-1]) == 1:
            return np.full(points.shape[1:], np.nan)
        halves = np.array_split(np.arange(count), [count // 2])
        parts = ((points[..., half], {name: at[half] for name, at in others.items()}) for half in halves)
        return np.hstack([_tried(function, *part) for part in parts])


def _misfits(values: Array, dim: int, side: int) -> Array:
    """Values ``(side**dim, n)`` on a lattice, less the nearest polynomial of low degree."""
    basis = _polynomials(dim, side)
    return values - basis @ (basis.T @ values)


@cache
def _lattice(dim: int, side: int) -> Array:
    return (np.indices((side,) * dim).reshape(dim, -1) + 0.5) / side


@cache
def _polynomials(dim: int, side: int) -> Array:
    degree = min(side // 2, 8 - 2 * dim if dim < 3 else 3)
    powers = np.indices((degree + 1,) * dim).reshape(dim, -1)
    powers = powers[:, None, powers.sum(axis=0) <= degree]
    return np.linalg.qr(((_lattice(dim, side)[..., None] - 0.5) ** powers).prod(axis=0))[0]


@cache
def _directions(dim: int) -> Array:
    """Unit vectors ``(k, dim)``, well apart and along no axis or diagonal."""
    k = np.arange((1, 4, 6)[dim - 1])
    angles, heights = (
        (np.pi * (k + 0.37) / 4, 0 * k) if dim < 3 else (2 * np.pi * _GOLDEN * (k + 0.3), (k + 0.5) / 6)
    )
    units = np.array([np.cos(angles), np.sin(angles), heights / np.sqrt(1 - heights**2)])[:dim]
    return (units / np.linalg.norm(units, axis=0)).T
