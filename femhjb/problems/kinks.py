"""Where a function has kinks or jumps, found from its values alone.

A kink between a cell's end and its first quadrature point escapes every estimate, so each needs a vertex.
Intervals are split for as long as a polynomial misses the function on them. Each split divides that
misfit by thousands where the function is smooth, but only by two at a kink, and by eight at a spline's knot.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
from numpy.polynomial import chebyshev

from femhjb.functions.function import Function
from femhjb.support.arrays import Array
from femhjb.support.errors import InputError

__all__ = ["find_kinks", "kink_sides", "switch_sides"]

Field = Callable[[Array], Array]

_NODES = chebyshev.chebpts2(17)
_LAST_TERMS = np.linalg.inv(chebyshev.chebvander(_NODES, 16))[-3:]
_ROUNDING = 2e-15
_SPLIT = 0.4871  # off centre, so that a kink at a round number does not fall between two intervals
_DEPTH = 50
_CROWD = 8192  # more rough intervals than this show noise, not kinks
_FAINT = 1e5  # times the noise; a smooth function's misfit is through this band in two splits
_LINGER = 5  # splits
_MOST_PLANES = 12  # across one line
_MOST_SWITCHES = 40
_ASKEW = np.array([[0, 0.031, 0.019], [0.023, 0, 0.041], [0.013, 0.029, 0], [0.0071, 0.0113, 0.0053]])


def switch_sides(function: Function) -> list[Field]:
    """A test of points ``(dim, ...)`` for each of the first ``switches`` of a formula."""
    rows = range(min(len(function.switches(np.zeros((function.dim, 1)))), _MOST_SWITCHES))
    return [partial(_switch, function, row) for row in rows]


def kink_sides(function: Function, vertices: Array, **others: Any) -> list[Field]:
    """Tests of points ``(dim, ...)`` that change at kinks, to which a mesh is to be fitted in turn.

    They are a formula's ``switches``, and what those do not show among the ``vertices`` ``(dim, n)``: in 1D
    every kink, and otherwise the flat kinks of a callable. ``others`` fixes the time and the controls.
    """
    sides, hidden, field = switch_sides(function), callable(function.source), partial(function, **others)
    with suppress(InputError):  # a callable need not be defined outside the mesh
        if len(vertices) > 1 and hidden:
            sides += [partial(_above, plane) for plane in _planes(field, vertices)]
        elif len(vertices) == 1 and (hidden or sides):
            places = find_kinks(partial(_along, field, np.zeros(1), np.ones(1)), np.unique(vertices))
            sides += [partial(_digit, places, bit) for bit in reversed(range(len(places).bit_length()))]
    return sides


@np.errstate(all="ignore")
def find_kinks(function: Field, edges: Array) -> Array:
    """The ascending places of the kinks between ascending ``edges``, as nearly as the values tell them."""
    start, widths = edges[:-1], np.diff(edges)
    spots = start + widths * np.array([[0.1283719], [0.4713541], [0.9067183]])
    noise = np.median([_misfits(function, x, x + 1e-5 * widths) for x in spots], axis=0)
    values = function(spots)
    noise = 16 * noise + _ROUNDING * (abs(values).max(axis=0) + np.ptp(values, axis=0) * abs(start) / widths)
    while (brackets := _brackets(function, edges, noise)) is None:
        noise = 100 * np.fmax(noise, np.nanmedian(noise) + 1e-30)
    low, high = brackets[:, np.argsort(brackets[0])]
    # Where the chords from either side meet is far nearer to a kink than the bracket's middle.
    width = high - low
    a, b, c, d = function(low + width * np.array([[-3.0], [-1.0], [2.0], [4.0]]))
    shares = (2 * (c - b) - 2 * (d - c) - (b - a)) / ((b - a) - (d - c))
    places = low + width * np.where(abs(shares - 0.5) < 1, shares, 0.5)
    apart = np.diff(places, prepend=-np.inf) > 2 * (width + np.roll(width, 1)) + 1e-8 * widths.min()
    return places[apart]


def _planes(field: Field, vertices: Array) -> list[tuple[Array, Array]]:
    """A point and the normal of each flat kink that crosses a line through the middle, one for each axis."""
    dim, low, high = len(vertices), vertices.min(axis=1), vertices.max(axis=1)
    axes = (np.eye(dim) + _ASKEW[:dim, :dim]) * (high - low) / 2
    center, edges = (low + high) / 2 + _ASKEW[-1, :dim] * (high - low), np.linspace(-1, 1, 33)
    planes: list[tuple[Array, Array]] = []
    for number, axis in enumerate(axes):
        aside = 1e-3 * np.delete(axes, number, axis=0)
        places = find_kinks(partial(_along, field, center, axis), edges)
        if not 0 < len(places) <= _MOST_PLANES:
            continue
        # Where it crosses dim more lines close by, a flat kink gives dim + 1 points in one plane.
        origins = center + np.array([*aside, -0.7 * aside.sum(axis=0)])
        beside = [np.r_[find_kinks(partial(_along, field, origin, axis), edges), 9] for origin in origins]
        for place in places:
            point = center + place * axis
            nearest = np.array([found[abs(found - place).argmin()] for found in beside])
            _, spans, directions = np.linalg.svd(origins + nearest[:, None] * axis - point)
            known = any(abs((point - other) @ normal) < 1e-4 * spans[-2] for other, normal in planes)
            if spans[-1] < 1e-7 * spans[-2] and not known:
                planes.append((point, directions[-1]))
    return planes


def _along(field: Field, origin: Array, direction: Array, distances: Array) -> Array:
    return field(np.moveaxis(origin + distances[..., None] * direction, -1, 0))


def _switch(function: Function, row: int, points: Array) -> Array:
    return function.switches(points)[row]


def _above(plane: tuple[Array, Array], points: Array) -> Array:
    return ((points.T - plane[0]) @ plane[1]).T > 0


def _digit(places: Array, bit: int, points: Array) -> Array:
    """One bit of the Gray code of how many ``places`` lie below each of the points ``(1, ...)``."""
    count = np.searchsorted(places, points[0])
    return (count ^ count >> 1) >> bit & 1 == 1


def _brackets(function: Field, edges: Array, noise: Array) -> Array | None:
    """The intervals ``(2, m)`` that stayed rough for long and whose parts are smooth; None for a crowd."""
    start, end, age, found = edges[:-1], edges[1:], np.zeros(len(noise), int), [np.empty((2, 0))]
    for depth in range(_DEPTH + 1):
        misfits = _misfits(function, start, end)
        rough = (misfits > noise) & (depth < _DEPTH)
        if depth:
            last = ~rough.reshape(-1, 2).any(axis=1) & (age[::2] >= _LINGER)
            found.append(np.array([start[::2], end[1::2]])[:, last])
        if not 0 < rough.sum() <= max(_CROWD, len(edges)):
            break
        age = age + ((misfits < _FAINT * noise) | (depth > _DEPTH / 2))
        middle = start + _SPLIT * (end - start)
        start, end = np.c_[start, middle][rough].ravel(), np.c_[middle, end][rough].ravel()
        noise, age = noise[rough].repeat(2), age[rough].repeat(2)
    return None if rough.any() else np.hstack(found)


def _misfits(function: Field, start: Array, end: Array) -> Array:
    """The last Chebyshev terms on each interval, less what the rounding of the argument accounts for."""
    values = function(start + (end - start) * (_NODES[:, None] + 1) / 2)
    terms = abs(_LAST_TERMS @ (values - values[0])).sum(axis=0)
    return np.maximum(terms - _ROUNDING * np.ptp(values, axis=0) * abs(end) / (end - start), 0)
