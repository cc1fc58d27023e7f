"""The sets from which a control is chosen: one or two intervals, or finitely many actions."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from femhjb.support.arrays import Array
from femhjb.support.errors import InputError
from femhjb.support.validation import interval, number, quoted

__all__ = ["Actions", "ControlSet", "Interval", "contains", "control_names", "control_set", "typical_control"]


@dataclass(frozen=True, init=False, repr=False)
class Actions:
    """A finite set of controls: numbers, named ``u``, or pairs of numbers, named ``u1`` and ``u2``.

    >>> Actions([0.1, 1])
    Actions([0.1, 1.0])
    """

    values: tuple[Any, ...]

    def __init__(self, values: Iterable[Any]) -> None:
        try:
            given = np.array(list(values), dtype=object)
        except (TypeError, ValueError):
            given = np.empty(0)
        if given.size == 0 or given.shape[1:] not in ((), (1,), (2,)):
            raise InputError(
                f"Actions takes a list of numbers, or of pairs of numbers, not {quoted(values)}."
            )
        rows = [tuple(number("Each action", entry) for entry in row) for row in given.reshape(len(given), -1)]
        if len(set(rows)) < len(rows):
            raise InputError(
                f"The actions {quoted(values)} hold one action twice, which would double its weight. "
                "List each once."
            )
        object.__setattr__(self, "values", tuple(row if len(row) == 2 else row[0] for row in rows))

    @property
    def table(self) -> Array:
        """The actions as an array of shape ``(controls, actions)``."""
        return np.atleast_2d(np.transpose(self.values))

    def __repr__(self) -> str:
        return f"Actions({list(self.values)})"


class Interval(NamedTuple):
    """The range of one control. Either end may be infinite."""

    low: float
    high: float

    @property
    def width(self) -> float:
        return self.high - self.low

    @property
    def anchor(self) -> float:
        """The control nearest to 0, about which polynomials are expanded and grids are graded."""
        return min(max(0.0, self.low), self.high)

    @property
    def centred(self) -> tuple[float, float]:
        """The range of w = u − anchor."""
        return self.low - self.anchor, self.high - self.anchor

    def within(self, reach: float) -> "Interval":
        """This interval, with each infinite end brought to the distance ``reach`` from the anchor."""
        low = self.low if math.isfinite(self.low) else self.anchor - reach
        return Interval(low, self.high if math.isfinite(self.high) else self.anchor + reach)

    def spread(self, count: int, reach: float = 3.0) -> Array:
        """Controls inside ``within(reach)`` that fill it evenly, with no period and no round numbers."""
        low, high = self.within(reach)
        return low + (high - low) * (np.arange(1, count + 1) * (math.sqrt(5) - 1) / 2 % 1)


ControlSet = Actions | tuple[Interval, ...]


def control_set(controls: Any) -> ControlSet:
    """The set meant by an interval, a list of intervals, ``Actions`` or ``{"actions": [...]}``."""
    if isinstance(controls, Actions):
        return controls
    if isinstance(controls, Mapping) and list(controls) == ["actions"]:
        return Actions(controls["actions"])
    entries = controls.tolist() if isinstance(controls, np.ndarray) else controls
    if not isinstance(entries, list | tuple):
        entries = []
    elif len(entries) == 2 and not isinstance(entries[0], list | tuple | np.ndarray):
        entries = [entries]
    if len(entries) not in (1, 2):
        raise InputError(
            "controls must be an interval (low, high), a list of one or two intervals, or "
            f"femhjb.Actions([...]), not {quoted(controls)}."
        )
    box = tuple(Interval(*interval("controls", entry, finite=False)) for entry in entries)
    if any(low == high for low, high in box):
        raise InputError(
            f"controls={quoted(controls)} has an interval of no length. Use Actions for a fixed control."
        )
    return box


def control_names(controls: ControlSet) -> tuple[str, ...]:
    """What formulas call the controls."""
    return ("u",) if len(typical_control(controls)) == 1 else ("u1", "u2")


def typical_control(controls: ControlSet) -> Array:
    """One member of the set, away from the ends of an interval, with shape ``(controls,)``."""
    if isinstance(controls, Actions):
        return controls.table[:, 0]
    return np.array([side.spread(1)[0] for side in controls])


def contains(controls: ControlSet, control: Array) -> Array:
    """Whether each column of ``control`` (controls, n) is in the set, up to rounding."""
    if isinstance(controls, Actions):
        members = list(controls.table.T[:, :, None])
    else:
        members = [np.clip(control, *np.transpose(controls)[:, :, None])]
    inside = np.zeros(control.shape[1], dtype=bool)
    for member in members:
        inside |= np.isclose(control, member, rtol=1e-9, atol=1e-12).all(axis=0)
    return inside
