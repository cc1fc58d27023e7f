"""Rows of results, each a dict, as a CSV file."""

import csv
from collections.abc import Mapping, Sequence
from numbers import Real
from os import PathLike
from typing import Any

from femhjb.support.atomic import replacing

__all__ = ["write_csv"]

_FORMULA_STARTS = ("=", "+", "-", "@")


def write_csv(path: str | PathLike[str], rows: Sequence[Mapping[str, Any]]) -> None:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe. Numbers keep every digit."""
    keys = list(dict.fromkeys(key for row in rows for key in row))
    with replacing(path) as draft, draft.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(map(_cell, line) for line in [keys, *(map(row.get, keys) for row in rows)])


def _cell(value: Any) -> Any:
    if value is None or isinstance(value, Real):
        return value
    text = str(value)
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) or text[:1].isspace() else text
