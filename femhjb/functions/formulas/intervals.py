"""Interval arithmetic: for each operation, bounds on its result from bounds on its arguments.

The bounds hold wherever the operation is defined, and up to rounding. Ends may be infinite.
"""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from femhjb.functions.formulas.graph import Node
from femhjb.functions.formulas.operations import OPERATIONS

__all__ = ["Bounds", "enclosure", "flattened", "may_be_sharp"]

Bounds = tuple[Any, Any]
"""The lower and the upper ends: arrays or numbers."""

_RESOLVED = 4.0  # a change of an exponent or a phase, or a ratio of divisors, that a few samples follow
_SATURATED = 30.0  # exp(−30) is lost in rounding


def enclosure(name: str, *arguments: Bounds) -> Bounds:
    """Bounds on an operation. An end that cannot be told, such as ∞ − ∞, is infinite."""
    low, high = _RULES[name](*arguments)
    return np.fmax(low, -np.inf), np.fmin(high, np.inf)


def flattened(name: str, *arguments: Bounds) -> Bounds:
    """The `enclosure`, shrunk to its middle wherever the operation may do something that samples miss."""
    low, high = enclosure(name, *arguments)
    if name not in _SHARP or not np.any(sharp := _SHARP[name](*arguments)):
        return low, high
    middle = low.clip(-1e300, 1e300) / 2 + high.clip(-1e300, 1e300) / 2
    return np.where(sharp, middle, low), np.where(sharp, middle, high)


def may_be_sharp(node: Node) -> bool:
    """Whether `flattened` can differ from the `enclosure`."""
    return node.name in _SHARP and (node.name != "divide" or isinstance(node.arguments[1], Node))


def _rising(name: str, start: float = -np.inf, end: float = np.inf) -> Callable[..., Bounds]:
    """The rule of an operation that rises with each argument, and is defined from ``start`` to ``end``."""
    f = OPERATIONS[name].evaluate
    if start > -np.inf:
        return lambda a: (f(np.clip(a[0], start, end)), f(np.clip(a[1], start, end)))
    return lambda *arguments: (f(*(a[0] for a in arguments)), f(*(a[1] for a in arguments)))


def _even(name: str) -> Callable[..., Bounds]:
    rule = _rising(name)
    return lambda *arguments: rule(*map(_abs, arguments))


def _abs(a: Bounds) -> Bounds:
    return np.maximum(np.maximum(a[0], -a[1]), 0.0), np.maximum(-a[0], a[1])


def _hull(*values: Any) -> Bounds:
    return reduce(np.fmin, values), reduce(np.fmax, values)


def _unless(condition: Any, bounds: Bounds, low: Any = -np.inf, high: Any = np.inf) -> Bounds:
    return np.where(condition, low, bounds[0]), np.where(condition, high, bounds[1])


def _subtract(a: Bounds, b: Bounds) -> Bounds:
    return a[0] - b[1], a[1] - b[0]


def _multiply(a: Bounds, b: Bounds) -> Bounds:
    if a is b:
        return _RULES["square"](a)
    if a[0] is a[1] and isinstance(a[0], float) and a[0]:
        return (a[0] * b[0], a[0] * b[1])[:: 1 if a[0] > 0 else -1]
    low, high = _hull(a[0] * b[0], a[0] * b[1], a[1] * b[0], a[1] * b[1])
    return _unless(np.isnan(low), (low, high), 0.0, 0.0)  # 0 times anything


def _divide(a: Bounds, b: Bounds) -> Bounds:
    if b[0] is b[1] and isinstance(b[0], float) and b[0]:
        return (a[0] / b[0], a[1] / b[0])[:: 1 if b[0] > 0 else -1]
    inverse = np.where(b[1] == 0, -np.inf, np.divide(1, b[1])), np.divide(1, b[0] + 0.0)
    return _multiply(a, _unless(((b[0] < 0) & (b[1] > 0)) | (inverse[0] > inverse[1]), inverse))


def _power(a: Bounds, b: Bounds) -> Bounds:
    """A negative base counts only where the exponent may be a whole number."""
    signed = (a[0] < 0) & (np.floor(b[1]) >= b[0])
    base = _unless(signed, (np.maximum(a[0], 0.0), np.maximum(a[1], 0.0)), *_abs(a))
    low, high = _hull(*(np.power(x, y) for x in base for y in b))
    return np.where(signed, -high, low), high


def _passes(a: Bounds, phase: float, period: float) -> Any:
    return np.floor((a[1] - phase) / period) >= np.ceil((a[0] - phase) / period)


def _wave(f: np.ufunc, crest: float, a: Bounds) -> Bounds:
    low, high = _hull(f(a[0]), f(a[1]))
    tops, bottoms = _passes(a, crest, 2 * np.pi), _passes(a, crest + np.pi, 2 * np.pi)
    return np.where(bottoms, -1.0, low), np.where(tops, 1.0, high)


def _atan2(a: Bounds, b: Bounds) -> Bounds:
    corners = _hull(*(np.arctan2(y, x) for y in a for x in b))
    return _unless(_holds_zero(a) & (b[0] <= 0), corners, -np.pi, np.pi)


def _mod(a: Bounds, b: Bounds) -> Bounds:
    ends = _hull(*(np.mod(x, y) for x in a for y in b))
    return _unless(_wraps(a, b), ends, np.minimum(b[0], 0.0), np.maximum(b[1], 0.0))


def _wraps(a: Bounds, b: Bounds) -> Any:
    low, high = _hull(*(np.floor_divide(x, y) for x in a for y in b))
    return (low != high) | _holds_zero(b) | np.isinf(a[1] - a[0])


def _where(condition: Bounds, a: Bounds, b: Bounds) -> Bounds:
    first, second = (condition[0] != 0) | (condition[1] != 0), _holds_zero(condition)
    low, high = (np.where(first, end, np.nan) for end in a)
    return np.fmin(low, np.where(second, b[0], np.nan)), np.fmax(high, np.where(second, b[1], np.nan))


def _holds_zero(a: Bounds) -> Any:
    return (a[0] <= 0) & (a[1] >= 0)


def _equal(a: Bounds, b: Bounds) -> Bounds:
    return 1.0 * ((a[0] == b[1]) & (a[1] == b[0])), 1.0 * ((a[0] <= b[1]) & (b[0] <= a[1]))


_RULES: dict[str, Callable[..., Bounds]] = {
    **{name: _rising(name) for name in ("add", "min", "max", "logaddexp", "exp", "expm1", "cbrt", "floor")},
    **{name: _rising(name) for name in ("atan", "sinh", "tanh", "asinh", "erf", "sign")},
    **{name: _rising(name, start) for name, start in [("sqrt", 0), ("log", 0), ("log1p", -1), ("acosh", 1)]},
    **{name: _rising(name, -1, 1) for name in ("asin", "atanh")},
    **{name: _even(name) for name in ("square", "hypot", "cosh", "logcosh")},
    "acos": lambda a: _rising("acos", -1, 1)(a)[::-1],
    "erfc": lambda a: _rising("erfc")(a)[::-1],
    "less": lambda a, b: _rising("less")(a[::-1], b),
    "less_equal": lambda a, b: _rising("less_equal")(a[::-1], b),
    "equal": _equal,
    "logical_and": _rising("min"),
    "logical_or": _rising("max"),
    "logical_not": partial(_subtract, (1.0, 1.0)),
    "subtract": _subtract,
    "multiply": _multiply,
    "divide": _divide,
    "power": _power,
    "abs": _abs,
    "sin": partial(_wave, np.sin, np.pi / 2),
    "cos": partial(_wave, np.cos, 0.0),
    "tan": lambda a: _unless(_passes(a, np.pi / 2, np.pi), (np.tan(a[0]), np.tan(a[1]))),
    "atan2": _atan2,
    "heaviside": lambda a, b: _hull(*(np.heaviside(x, y) for x in (*a, np.clip(0.0, *a)) for y in b)),
    "mod": _mod,
    "where": _where,
}


def _long(a: Bounds) -> Any:
    return a[1] - a[0] > _RESOLVED


def _near_pole(a: Bounds, distance: float = 0.0) -> Any:
    """Whether the interval is long beside its distance from a pole, which is ``distance`` off 0."""
    return a[1] - a[0] > _RESOLVED * (_abs(a)[0] + distance)


def _soft_kink(a: Bounds) -> Any:
    return _long(a) & (_abs(a)[0] < _SATURATED)


_SHARP: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("exp", "expm1", "sinh", "cosh", "tanh", "sin", "cos", "erf", "erfc"), _long),
    **dict.fromkeys(("sqrt", "cbrt", "log"), _near_pole),
    **dict.fromkeys(("atan", "asinh", "log1p"), partial(_near_pole, distance=1.0)),
    **dict.fromkeys(("abs", "sign", "heaviside"), lambda a, *_: _holds_zero(a)),
    **dict.fromkeys(("less", "less_equal", "min", "max"), lambda a, b: _holds_zero(_subtract(a, b))),
    **dict.fromkeys(("hypot", "atan2"), lambda a, b: _near_pole(_RULES["hypot"](a, b))),
    "divide": lambda a, b: _near_pole(b),
    "power": lambda a, b: _near_pole(a) | _long(_multiply(b, _RULES["log"](_abs(a)))),
    "tan": lambda a: _passes(a, np.pi / 2, np.pi),
    "logcosh": _soft_kink,
    "logaddexp": lambda a, b: _soft_kink(_subtract(a, b)),
    "floor": lambda a: np.floor(a[0]) != np.floor(a[1]),
    "mod": _wraps,
    "where": lambda condition, a, b: (condition[0] < 1) & (condition[1] > 0),
}
"""Where an operation is far from any polynomial of low degree. Sums and products never are."""
