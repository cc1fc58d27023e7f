"""The functions of the formula language. Rules are formulas in the arguments a, b, c and the result r."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import erf, erfc

from femhjb.support.arrays import Array

__all__ = ["ALIASES", "CONDITIONS", "CONSTANTS", "DEFINITIONS", "FUNCTIONS", "OPERATIONS", "Operation"]


class Operation(NamedTuple):
    """A step that NumPy carries out."""

    evaluate: Callable[..., Array]
    partials: tuple[str, ...]
    """The derivative by each argument."""
    switch: str | None = None
    """A condition that changes wherever the operation is not smooth."""


def _condition(test: np.ufunc, switch: str | None = None) -> Operation:
    return Operation(lambda *arguments: test(*arguments).astype(float), ("0",) * test.nin, switch)


def _log_cosh(a: Array) -> Array:
    size = np.abs(a)
    return size + np.log1p(np.expm1(-2 * size) / 2)


CONDITIONS = {
    "less": _condition(np.less, "r"),
    "less_equal": _condition(np.less_equal, "r"),
    "equal": _condition(np.equal),
    "logical_and": _condition(np.logical_and),
    "logical_or": _condition(np.logical_or),
    "logical_not": _condition(np.logical_not),
}

OPERATIONS = CONDITIONS | {
    "add": Operation(np.add, ("1", "1")),
    "subtract": Operation(np.subtract, ("1", "-1")),
    "multiply": Operation(np.multiply, ("b", "a")),
    "divide": Operation(np.divide, ("1/b", "-(r/b)")),
    "power": Operation(np.power, ("b * a**(b - 1)", "where(r == 0, 0, r * log(a))")),
    "square": Operation(np.square, ("2*a",)),
    "sqrt": Operation(np.sqrt, ("0.5/r",)),
    "cbrt": Operation(np.cbrt, ("(1/3) / r**2",), "a > 0"),
    "hypot": Operation(np.hypot, ("where(r == 0, 0, a/r)", "where(r == 0, 0, b/r)")),
    "exp": Operation(np.exp, ("r",)),
    "expm1": Operation(np.expm1, ("exp(a)",)),
    "log": Operation(np.log, ("1/a",)),
    "log1p": Operation(np.log1p, ("1/(1 + a)",)),
    "logaddexp": Operation(np.logaddexp, ("expit(a - b)", "expit(b - a)")),
    "logcosh": Operation(_log_cosh, ("tanh(a)",)),
    "sin": Operation(np.sin, ("cos(a)",)),
    "cos": Operation(np.cos, ("-sin(a)",)),
    "tan": Operation(np.tan, ("1 + r**2",)),
    "asin": Operation(np.arcsin, ("1/sqrt(1 - a**2)",)),
    "acos": Operation(np.arccos, ("-1/sqrt(1 - a**2)",)),
    "atan": Operation(np.arctan, ("1/(1 + a**2)",)),
    "atan2": Operation(np.arctan2, ("b/max(a**2 + b**2, 1e-300)", "-a/max(a**2 + b**2, 1e-300)"), "a > 0"),
    "sinh": Operation(np.sinh, ("cosh(a)",)),
    "cosh": Operation(np.cosh, ("sinh(a)",)),
    "tanh": Operation(np.tanh, ("1 - r**2",)),
    "asinh": Operation(np.arcsinh, ("1/sqrt(a**2 + 1)",)),
    "acosh": Operation(np.arccosh, ("1/sqrt(a**2 - 1)",)),
    "atanh": Operation(np.arctanh, ("1/(1 - a**2)",)),
    "erf": Operation(erf, ("2/sqrt(pi) * exp(-a**2)",)),
    "erfc": Operation(erfc, ("-2/sqrt(pi) * exp(-a**2)",)),
    "abs": Operation(np.abs, ("sign(a)",), "a > 0"),
    "sign": Operation(np.sign, ("0",), "a > 0"),
    "heaviside": Operation(np.heaviside, ("0", "a == 0"), "a > 0"),
    "floor": Operation(np.floor, ("0",), "r % 2"),
    "mod": Operation(np.mod, ("1", "-floor(a/b)"), "floor(a/b) % 2"),
    "min": Operation(np.minimum, ("a < b", "not a < b"), "a < b"),
    "max": Operation(np.maximum, ("not a < b", "a < b"), "a < b"),
    "where": Operation(np.where, ("0", "a != 0", "a == 0")),
}

_RECIPROCALS = {"sec": "cos", "csc": "sin", "cot": "tan", "sech": "cosh", "csch": "sinh", "coth": "tanh"}

DEFINITIONS = {
    ("log", 2): "log(a)/log(b)",
    ("log2", 1): "log(a)/log(2)",
    ("log10", 1): "log(a)/log(10)",
    ("exp2", 1): "2**a",
    ("expit", 1): "1/(1 + exp(-a))",
    ("softplus", 1): "logaddexp(0, a)",
    **{(name, 1): f"1/{inverse}(a)" for name, inverse in _RECIPROCALS.items()},
    **{(f"a{name}", 1): f"a{inverse}(1/a)" for name, inverse in _RECIPROCALS.items()},
    ("cube", 1): "a**3",
    ("recip", 1): "1/a",
    ("step", 1): "0 <= a",
    ("delta", 1): "a == 0",
    ("boole", 1): "a != 0",
    ("trunc", 1): "sign(a) * floor(abs(a))",
    ("round", 1): "sign(a) * floor(abs(a) + 0.5)",
    ("fmod", 2): "a - b * trunc(a/b)",
    ("ceil", 1): "-floor(-a)",
    ("floor_divide", 2): "floor(a/b)",
    ("heaviside", 1): "heaviside(a, 0.5)",
    ("ite", 3): "(a and b) or (not a and c)",
    ("relu", 1): "max(a, 0)",
    ("clip", 3): "min(max(a, b), c)",
    ("greater", 2): "b < a",
    ("greater_equal", 2): "b <= a",
    ("not_equal", 2): "not a == b",
    ("Log", 1): "log(a)",
    ("Log", 2): "log(b)/log(a)",
    ("ArcTan", 1): "atan(a)",
    ("ArcTan", 2): "atan2(b, a)",
}
"""Functions that stand for a formula, by name and number of arguments. Capitals mark Mathematica's."""

ALIASES = {
    "ln": "log",
    "pow": "power",
    "fabs": "abs",
    "absolute": "abs",
    "sgn": "sign",
    "ceiling": "ceil",
    "minimum": "min",
    "maximum": "max",
    "sigmoid": "expit",
    "rational": "divide",
    "select": "where",
    "if": "where",
    "unitstep": "step",
    "heavisidetheta": "heaviside",
    "ramp": "relu",
    "logisticsigmoid": "expit",
    "cuberoot": "cbrt",
    "fix": "trunc",
    "rem": "fmod",
    "eq": "equal",
    "ne": "not_equal",
    "and": "logical_and",
    "or": "logical_or",
    "not": "logical_not",
} | {
    f"arc{name}": f"a{name}" for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh", *_RECIPROCALS)
}

FUNCTIONS = frozenset({*OPERATIONS, *ALIASES, *(name.lower() for name, _ in DEFINITIONS), "piecewise"})

CONSTANTS = {"pi": math.pi, "e": math.e, "true": 1.0, "false": 0.0}
CONSTANTS |= dict.fromkeys(["inf", "oo", "infinity"], math.inf)
CONSTANTS |= {"pi_2": math.pi / 2, "pi_4": math.pi / 4, "sqrt2": 2**0.5, "sqrt1_2": 0.5**0.5}  # PLUMED's
CONSTANTS |= {"ln2": math.log(2), "ln10": math.log(10), "log2e": 1 / math.log(2), "log10e": 1 / math.log(10)}
