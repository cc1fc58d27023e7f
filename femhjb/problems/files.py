"""Problems as plain data: the tables of TOML problem files and of saved solutions."""

import contextlib
import inspect
import math
import os
import re
import tomllib
import unicodedata
from collections.abc import Mapping
from typing import Any, NamedTuple, get_args

import numpy as np

from femhjb import landscapes
from femhjb.problems.control import ControlProblem
from femhjb.problems.fixed_policy import Model
from femhjb.support.errors import InputError
from femhjb.support.validation import existing_file, mapped, quoted, suggestion

__all__ = [
    "LANDSCAPES",
    "OPTIONS",
    "ProblemFile",
    "as_plain",
    "formula_words",
    "from_table",
    "landscape_named",
    "read_problem",
    "read_table",
]

LANDSCAPES = {name: getattr(landscapes, name) for name in landscapes.__all__ if name.islower()}
OPTIONS = ("tol", "radius", "center", "mesh", "degree", "adapt", "max_unknowns")

_FORMULAS = ("landscape", "gradient", "drift", "volatility", "cost", "reward", "terminal", "exit_value")
_LARGEST_FILE = 1_000_000
_KINDS = {kind: inspect.signature(kind).parameters for kind in get_args(Model)}


class ProblemFile(NamedTuple):
    """A problem, and the options to solve it with: ``solve(problem, **options)``."""

    problem: Model
    options: dict[str, Any]


def read_problem(path: str | os.PathLike[str]) -> ProblemFile:
    """Read a TOML file whose top-level keys are a problem's arguments and `solve`'s options.

    ``landscape`` may be a name from `femhjb.landscapes`. ``mesh`` is a path, relative to the file.
    """
    return from_table(read_table(path))


def read_table(path: str | os.PathLike[str]) -> dict[str, Any]:
    """The keys of a problem file, with the path of its mesh resolved."""
    file = existing_file("problem file", path)
    try:
        if file.stat().st_size > _LARGEST_FILE:
            raise ValueError(f"it is larger than {_LARGEST_FILE:,} bytes")
        table = _toml(file.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(
            f"Cannot read the problem file '{path}': {error}. It must be TOML, saved as UTF-8, with lines "
            'such as landscape = "x^2" and exploration = 0.1.'
        ) from error
    if isinstance(parameters := table.get("parameters"), dict):
        for key in OPTIONS:
            if key in parameters and key not in formula_words(table):
                raise InputError(
                    f"{key!r} stands under [parameters] in '{path}', but is an option of solve. Move it "
                    "above that line."
                )
    if isinstance(table.get("mesh"), str):
        table["mesh"] = file.parent / os.path.expanduser(table["mesh"])
    return table


def from_table(table: Mapping[str, Any]) -> ProblemFile:
    """Build the kind of problem that has its first argument among the keys. Numbers may be given as text."""
    texts = (*_FORMULAS, "mesh")
    given = {key: value if key in texts else mapped(value, _unquoted) for key, value in table.items()}
    options = {key: given.pop(key) for key in OPTIONS if key in given}
    kind = next((kind for kind, slots in _KINDS.items() if next(iter(slots)) in given), ControlProblem)
    _check_keys(given, kind)
    if not isinstance(options.get("adapt", True), bool):
        raise InputError(f"adapt must be true or false, not {quoted(options['adapt'])}.")
    if named := landscape_named(given.get("landscape")):
        given["landscape"] = named
    return ProblemFile(kind(**given), options)


def formula_words(table: Mapping[str, Any]) -> set[str]:
    """The names that occur in the table's formulas."""
    texts = [np.array(table.get(key, ""), object).ravel() for key in _FORMULAS]
    return set(re.findall(r"[^\W\d]\w*", " ".join(map(str, np.concatenate(texts)))))


def landscape_named(name: Any) -> str | None:
    """The formula of a name such as ``three_hole`` or ``Three-Hole``, or None for anything else."""
    return LANDSCAPES.get(name.strip().lower().replace("-", "_")) if isinstance(name, str) else None


def as_plain(value: Any) -> Any:
    """Nested data as strict JSON can hold it: arrays become lists, and inf and nan become text."""
    return mapped(value, lambda x: str(x) if isinstance(x, float) and not math.isfinite(x) else x)


def _toml(text: str) -> dict[str, Any]:
    """Parse TOML. An error quotes its line, and names a character that only looks like the right one."""
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        place = re.search(r"line (\d+)", str(error))
        line = text.split("\n")[int(place[1]) - 1 if place else -1]
        odd = [c for c in line.partition("#")[0] if not (c.isascii() or c.isalnum())]
        names = " and ".join(dict.fromkeys(unicodedata.name(c, repr(c)).lower() for c in odd))
        raise ValueError(f"{error} in {quoted(line)}" + f", which has a {names}" * bool(odd)) from None


def _unquoted(value: Any) -> Any:
    """The number or truth value, if this is one written as text."""
    if not isinstance(value, str):
        return value
    with contextlib.suppress(ValueError):
        return float(value.replace("−", "-"))
    return {"true": True, "false": False}.get(value.lower(), value)


def _check_keys(given: Mapping[str, Any], kind: type[Model]) -> None:
    slots, known = _KINDS[kind], [key for keys in _KINDS.values() for key in keys]
    for key, value in given.items():
        if key not in known:
            stem = next((word for word in (*known, *OPTIONS) if key.startswith(word)), key)
            hint = suggestion(stem, [*known, *OPTIONS]) or (
                f" Keys stand at the top level: remove the line [{key}]."
                if isinstance(value, dict)
                else " A constant of a formula belongs under [parameters]."
            )
            raise InputError(f"A problem has no key {quoted(key)}.{hint}")
    if missing := [key for key, slot in slots.items() if slot.default is slot.empty and key not in given]:
        raise InputError(
            "A problem needs a landscape, or else drift, volatility, controls and a cost or a reward. "
            f"This one has no landscape, and no {' or '.join(missing)}."
        )
    for key in given:
        if key not in slots:
            having = "with" if "landscape" in slots else "without"
            raise InputError(
                f"{key!r} does not apply to a problem {having} a landscape, which takes {', '.join(slots)}."
            )
