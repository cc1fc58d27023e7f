"""What a command has to say, and its tables as text and as CSV."""

import csv
from collections.abc import Mapping, Sequence
from numbers import Real
from pathlib import Path
from typing import Any, NamedTuple

from femhjb.support.atomic import replacing

__all__ = ["Report", "aligned", "shown", "write_csv"]

_FORMULA_STARTS = ("=", "+", "-", "@")


class Report(NamedTuple):
    """One result, as data for ``--json`` and as lines for people. ``failure`` tells of a part that failed."""

    data: dict[str, Any]
    lines: list[str]
    files: list[Path]
    failure: str | None = None


def shown(value: Any) -> str:
    """A value with its numbers cut to six digits."""
    if isinstance(value, list | tuple):
        return f"({', '.join(map(shown, value))})"
    return "" if value is None else f"{value:.6g}" if isinstance(value, float) else str(value)


def aligned(rows: Sequence[Mapping[str, Any]]) -> list[str]:
    """Rows as a table under their keys. Empty columns are left out."""
    keys = dict.fromkeys(key for row in rows for key in row if row[key] is not None)
    lines = [list(keys), *([shown(row.get(key)) for key in keys] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return ["  ".join(map(str.ljust, line, widths)).rstrip() for line in lines]


def write_csv(path: Path, rows: Sequence[Mapping[str, Any]]) -> None:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe. Numbers keep every digit."""
    keys = list(dict.fromkeys(key for row in rows for key in row))
    with replacing(path) as draft, draft.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(map(_cell, line) for line in [keys, *(map(row.get, keys) for row in rows)])


def _cell(value: Any) -> Any:
    if value is None or isinstance(value, Real):
        return value
    text = str(value)
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) or text[:1].isspace() else text
