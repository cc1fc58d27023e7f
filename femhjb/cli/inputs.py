"""From the words of a command to a problem, and to a folder for the results."""

import math
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from femhjb.functions.function import as_function
from femhjb.problems.files import (
    LANDSCAPES,
    OPTIONS,
    ProblemFile,
    formula_words,
    from_table,
    landscape_named,
    read_table,
)
from femhjb.support.errors import InputError
from femhjb.support.validation import named_parameters, suggestion

__all__ = ["SWEEPABLE", "covering", "make_folder", "problem_from"]

SWEEPABLE = ("exploration", "discount", "horizon", "temperature_range")


def problem_from(arguments: Mapping[str, Any]) -> ProblemFile:
    """The formula, named landscape or file, with the options that were given laid over it."""
    given = {}
    for name, values in arguments["parameter"]:
        if len(values) > 1:
            raise InputError(
                f"--parameter {name} has {len(values)} values. Write one, with a decimal point, or use sweep."
            )
        given[name] = values[0]
    table = _table(arguments["problem"], given)
    if given and isinstance(stated := table.get("parameters", {}), dict):
        table["parameters"] = stated | named_parameters(given)
    table |= {key: arguments[key] for key in (*SWEEPABLE, "dim", *OPTIONS) if arguments[key] is not None}
    words = formula_words(table)
    for name in given:
        if name not in words:
            raise InputError(f"No formula uses the parameter {name!r}.{suggestion(name, words)}")
    return from_table(table)


def covering(
    flag: str, points: Sequence[Sequence[float]], dim: int, options: dict[str, Any]
) -> dict[str, Any]:
    """The options of a solve, with a radius that reaches the points unless they say where to solve."""
    for point in points:
        if len(point) != dim or not all(map(math.isfinite, point)):
            raise InputError(f"{flag} takes one point of {dim} coordinates, each finite, not {point}.")
    if options.keys() & {"mesh", "radius", "center"}:
        return options
    return options | {"radius": max((math.hypot(*point) for point in points), default=0) or None}


def make_folder(folder: Path | None) -> None:
    """Refuse an unusable folder before the work is done."""
    try:
        if folder:
            folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(
            f"Cannot use '{folder}' as the output folder: {error.strerror}. Choose another."
        ) from error


def _table(source: str, parameters: dict[str, float]) -> dict[str, Any]:
    if landscape_named(source):
        return {"landscape": source}
    if os.path.isfile(source):
        return read_table(source)
    try:
        if set(source).isdisjoint("*^+("):  # with no arithmetic, it may be a misspelt name
            as_function(source, name="landscape", parameters=parameters)
    except InputError as error:
        hint = suggestion(source, [*LANDSCAPES, *(file.name for file in Path().glob("*.toml"))])
        raise InputError(
            f"There is no problem file '{source}', and no landscape of that name.{hint or f' {error}'}"
        ) from error
    return {"landscape": source}
