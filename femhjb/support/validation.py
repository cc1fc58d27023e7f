"""Checks of what users pass. Each returns the value as plain Python data, or raises ``InputError``."""

import difflib
import math
import os
import reprlib
from collections.abc import Callable, Collection, Iterable, Mapping
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np

from femhjb.support.errors import InputError

__all__ = [
    "COORDINATES",
    "VARIABLES",
    "described",
    "existing_file",
    "integer",
    "interval",
    "mapped",
    "named_parameters",
    "number",
    "output_path",
    "quoted",
    "replaced",
    "suggestion",
]

COORDINATES = ("x", "y", "z")
VARIABLES = (*COORDINATES, "t", "u", "u1", "u2")
"""The coordinates, the time and the controls."""

_SHORT = reprlib.Repr()
_SHORT.maxstring = _SHORT.maxother = 100


def quoted(value: Any) -> str:
    """The value's ``repr``, cut to a length that suits a message."""
    return _SHORT.repr(value.item() if isinstance(value, np.generic) else value)


def described(names: Iterable[str], values: Iterable[float]) -> str:
    """A point in a message, as in "x = 1, y = -0.5"."""
    return ", ".join(f"{name} = {value:.6g}" for name, value in zip(names, values, strict=True))


def number(
    name: str, value: Any, *, positive: bool = False, non_negative: bool = False, finite: bool = True
) -> float:
    """A real number. Text, truth values and NaN are refused, and so is ±inf if ``finite``."""
    try:
        result = math.nan if np.asarray(value).dtype.kind not in "iufO" else float(value)
    except (TypeError, ValueError, OverflowError):
        result = math.nan
    wrong_sign = (positive and result <= 0) or (non_negative and result < 0)
    if math.isnan(result) or wrong_sign or (finite and math.isinf(result)):
        kind = "finite " * finite + ("positive " if positive else "non-negative " * non_negative)
        raise InputError(f"{name} must be a {kind}number, not {quoted(value)}.")
    return result


def integer(name: str, value: Any, *, low: int = 0, high: int | None = None) -> int:
    """A whole number from ``low`` to ``high``, both included. A float such as 1e6 serves."""
    whole = isinstance(value, Integral) or (isinstance(value, float) and value.is_integer())
    if isinstance(value, bool) or not whole or value < low or (high is not None and value > high):
        span = f"of at least {low}" if high is None else f"from {low} to {high}"
        raise InputError(f"{name} must be a whole number {span}, not {quoted(value)}.")
    return int(value)


def interval(name: str, value: Any, *, positive: bool = False, finite: bool = True) -> tuple[float, float]:
    """A pair (low, high) of numbers with low ≤ high."""
    try:
        low, high = [] if isinstance(value, str | bytes | set | Mapping) else list(value)
    except (TypeError, ValueError):
        raise InputError(f"{name} must be a pair (low, high) of numbers, not {quoted(value)}.") from None
    low, high = (number(f"Each end of {name}", end, positive=positive, finite=finite) for end in (low, high))
    if low > high:
        raise InputError(f"{name} must be (low, high), but {low:g} is above {high:g}. Swap the two.")
    return low, high


def existing_file(kind: str, path: Any) -> Path:
    """The path of a file to read, with ``~`` expanded."""
    if not isinstance(path, str | os.PathLike) or not os.path.isfile(file := os.path.expanduser(path)):
        raise InputError(f"There is no {kind} '{path}'. Check the name and the working folder.")
    return Path(file)


def output_path(path: Any, *suffixes: str) -> Path:
    """The path of a file to write, with ``~`` expanded. It must end in one of the ``suffixes``, if any."""
    name = os.fspath(path) if isinstance(path, os.PathLike) else path
    if not isinstance(name, str) or (suffixes and Path(name).suffix.lower() not in suffixes):
        ending = f" that ends in one of {', '.join(suffixes)}" if suffixes else ""
        raise InputError(f"path must be a file name{ending}, not {quoted(name)}.")
    return Path(os.path.expanduser(name))


def suggestion(name: str, known: Iterable[str]) -> str:
    """A question that offers the nearest known name, with a space before it, or "" if none is near."""
    spellings = {word.lower(): word for word in known}
    nearest = difflib.get_close_matches(name.lower(), spellings, n=1, cutoff=0.7)
    return f" Did you mean {spellings[nearest[0]]!r}?" if nearest else ""


def named_parameters(parameters: Any, arguments: Collection[str] = ()) -> dict[str, float]:
    """Named constants. None may be called as a variable is, or as one of the constructor's ``arguments``."""
    if parameters is None:
        return {}
    if not isinstance(parameters, Mapping):
        raise InputError(
            f"parameters must map names to numbers, as in {{'tilt': 0.3}}, not {quoted(parameters)}."
        )
    for name in parameters:
        if not isinstance(name, str) or not name.isidentifier():
            raise InputError(f"A parameter's name must be one word, such as 'tilt', not {quoted(name)}.")
        if name in VARIABLES or name in arguments:
            role = "a variable" if name in VARIABLES else "an argument of the problem"
            raise InputError(f"The parameter {name!r} has the name of {role}. Give it another name.")
    return {name: number(f"The parameter {name!r}", value) for name, value in parameters.items()}


def mapped(value: Any, leaf: Callable[[Any], Any] = lambda value: value) -> Any:
    """Nested data as dicts and lists, which arrays and sympy matrices become, with ``leaf`` of all else."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, Mapping):
        return {key: mapped(entry, leaf) for key, entry in value.items()}
    return [mapped(entry, leaf) for entry in value] if isinstance(value, list | tuple) else leaf(value)


def replaced(arguments: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """A constructor's ``arguments`` after ``changes`` to them or to their ``parameters``."""
    result = {name: changes.get(name, value) for name, value in arguments.items()}
    parameters = named_parameters(result["parameters"])
    for name, value in changes.items():
        if name in parameters:
            parameters[name] = value
        elif name not in arguments:
            known = [*parameters, *arguments]
            raise InputError(
                f"{name!r} is neither an argument nor a named parameter of this problem."
                f"{suggestion(name, known)} It has {', '.join(known)}."
            )
    return result | {"parameters": parameters}
