"""What a command has to say."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

__all__ = ["Report", "aligned", "shown"]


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
