"""From the words of a command to a problem, and to a folder for the results."""

import math
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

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

_SUFFIX = re.compile(r"(?<!\bnp)(?<!\bnumpy)(?<!\bmath)\.[A-Za-z][A-Za-z]+\d*$")
_NAME = re.compile(r"(?=.*[A-Za-z]{3})[\w/\\~.-]+")
_COORDINATE = re.compile(r"(?<![a-z_])[xyz](?![a-z_])", re.IGNORECASE)


def problem_from(arguments: Mapping[str, Any]) -> ProblemFile:
    """The formula, named landscape or file, with the options that were given laid over it."""
    table = _table(arguments["problem"])
    given = {}
    for name, values in arguments["parameter"]:
        if len(values) > 1:
            raise InputError(
                f"--parameter {name} has {len(values)} values. Write one, with a decimal point, or use sweep."
            )
        given[name] = values[0]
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


def _table(source: str) -> dict[str, Any]:
    if landscape_named(source):
        return {"landscape": source}
    if os.path.isfile(source) or _SUFFIX.search(source):
        return read_table(source)
    if _NAME.fullmatch(source) and not _COORDINATE.search(source):
        known = [*LANDSCAPES, *(file.name for file in Path().glob("*.toml"))]
        raise InputError(
            f"There is no problem file or named landscape '{source}'."
            + (suggestion(source, known) or " Check the name, or give a formula in x, y and z.")
        )
    return {"landscape": source}
