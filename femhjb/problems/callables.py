"""A user's Python function: finding out how it wants to be called, and calling it on many points."""

import contextlib
import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from femhjb.arrays import Array
from femhjb.errors import InputError
from femhjb.problems.differences import differences
from femhjb.problems.validation import COORDINATES, VARIABLES, described, quoted

__all__ = ["Callback", "probes"]

_PROBES = 40
_SPOT_CHECKS = 4


@functools.cache
def probes() -> dict[str, Array]:
    """Points ``(n,)`` at which to try a function: of sizes from 1e-3 to 1e3, and every other one positive."""
    rng = np.random.default_rng(0)
    values = np.sinh(np.linspace(-2.6, 2.6, _PROBES))
    values = np.exp(values) * rng.uniform(0.5, 1.5, (len(VARIABLES), _PROBES))
    values[:, ::2] *= rng.choice([-1.0, 1.0], (len(VARIABLES), _PROBES // 2))
    return dict(zip(VARIABLES, values, strict=True))


class Callback:
    """A Python function of named variables or of one vector, which gives a number or ``width`` of them.

    What it does for a single point defines it. It is given whole arrays only while that gives the same.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        name: str,
        dim: int | None,
        extra: tuple[str, ...],
        parameters: Mapping[str, float],
        width: int = 1,
    ) -> None:
        self._name, self._width = name, width
        self._function, self._named = _bind(function, name, COORDINATES[:dim] + extra, parameters)
        self._vector_length = dim or 1
        self._form, expected = self._find_form()
        self.variables = frozenset(self._columns)
        self._layout = next(
            (layout for layout in ("rows", "columns") if self._accepts(layout, expected)), None
        )

    def __call__(self, values: Mapping[str, Array]) -> Array:
        """The result ``(...)``, or ``(width, ...)`` for several, for arrays of the variables."""
        arrays = np.broadcast_arrays(*(values[name] for name in self._columns))
        shape = arrays[0].shape if arrays else ()
        table = np.reshape(np.array(arrays, float), (len(arrays), int(np.prod(shape))))
        with np.errstate(all="ignore"):
            result = self._checked_batch(table)
            result = self._pointwise(table) if result is None else result
        return result.reshape(shape if self._width == 1 else (self._width, *shape))

    def at(self, points: Array) -> Array:
        """The result ``(n,)`` or ``(width, n)`` at points ``(dim, n)``."""
        result = self(dict(zip(COORDINATES, points, strict=False)))
        return result if self._columns else np.multiply.outer(result, np.ones(points.shape[1]))

    def with_gradient(self, points: Array) -> tuple[Array, Array]:
        """The value ``(n,)`` and the gradient ``(dim, n)`` at points ``(dim, n)``."""
        values = self.at(points)
        return values, differences(self.at, points, values)[0]

    def switches(self, points: Array) -> Array:
        """No rows: the kinks of a Python function cannot be seen."""
        return np.empty((0, points.shape[1]), bool)

    @property
    def _columns(self) -> list[str]:
        """The variables in the order of the rows of a table. A vector's coordinates come first."""
        if self._form != "vector":
            return self._named
        return [*COORDINATES[: self._vector_length], *(name for name in self._named if name != "x")]

    def _probe_table(self) -> Array:
        return np.array([probes()[name] for name in self._columns]).reshape(-1, _PROBES)

    def _find_form(self) -> tuple[str, Array]:
        """Whether a point is passed as one vector, as numbers or as arrays of one; and the probes' results."""
        lone_x = [name for name in self._named if name in COORDINATES] == ["x"]
        failures = []
        for self._form in ["vector"] * (lone_x and self._vector_length > 1) + ["numbers", "arrays"]:
            table = self._probe_table()
            with np.errstate(all="ignore"):
                for row in table.T:
                    try:
                        self._one(row.copy())
                        return self._form, self._pointwise(table)
                    except Exception as error:
                        failure = error
            failures.append(failure)
        raise InputError(
            f"{self._name} failed at every point tried, with {type(failures[0]).__name__}: {failures[0]}. "
            "It must take x, y, z by name, or one vector if dim is given, and return nan where it has no value."
        ) from failures[0]

    def _arguments(self, table: Array, layout: str = "rows") -> Sequence[Any]:
        """The function's arguments for one point ``(columns,)`` or for many ``(columns, n)``."""
        if self._form != "vector":
            return table[:, None] if self._form == "arrays" and table.ndim == 1 else table  # type: ignore[return-value]
        vector, others = table[: self._vector_length], list(table[self._vector_length :])
        others.insert(self._named.index("x"), vector if layout == "rows" else vector.T)
        return others

    def _one(self, point: Array) -> Any:
        result = self._function(*self._arguments(point))
        if isinstance(result, float) and self._width == 1:
            return result
        array = np.asarray(result)
        if array.size != self._width or array.dtype.kind not in "biufc":
            wanted = "one real number" if self._width == 1 else f"{self._width} real numbers"
            raise TypeError(f"it returned {quoted(result)}, not {wanted}")
        array = np.where(array.imag == 0, array.real, np.nan).ravel()
        return array[0] if self._width == 1 else array

    def _pointwise(self, table: Array) -> Array:
        result = np.empty((table.shape[1], self._width) if self._width > 1 else table.shape[1])
        for index, point in enumerate(table.T.copy()):
            try:
                result[index] = self._one(point)
            except OverflowError:
                result[index] = np.inf
            except (ValueError, ZeroDivisionError):  # how the math module says nan
                result[index] = np.nan
            except Exception as error:
                place = described(self._columns, table[:, index])
                raise InputError(f"{self._name} failed at {place}, with {error!r}. Mend it there.") from error
        return result.T

    def _batch(self, table: Array, layout: str) -> Array | None:
        """The function's answer to whole arrays, or None if it has none of the right shape."""
        count = table.shape[1]
        with contextlib.suppress(Exception):
            result = self._function(*self._arguments(table.copy(), layout))
            if self._width > 1 and isinstance(result, list | tuple):
                result = np.broadcast_arrays(*result)
            result = np.asarray(result).T if layout == "columns" else np.asarray(result)
            if result.shape in ((self._width, count), (count,) * (self._width == 1) or None):
                return result.astype(float, casting="same_kind").reshape(
                    result.shape[-1 - (self._width > 1) :]
                )
        return None

    def _accepts(self, layout: str, expected: Array) -> bool:
        """Whether each point of an array is treated on its own, which np.sum or a norm would not do.

        A NaN among the points exposes such a term even where it is too small to see.
        """
        table = self._probe_table()
        with np.errstate(all="ignore"):
            result = self._batch(table, layout)
            if result is None or not _agree(result, expected) or (expected == expected[..., :1]).all():
                return False
            table[:, 0] = np.nan
            result = self._batch(table, layout)
            return result is None or _agree(result[..., 1:], expected[..., 1:])

    def _checked_batch(self, table: Array) -> Array | None:
        count = table.shape[1]
        result = self._batch(table, self._layout) if self._layout and count > _SPOT_CHECKS else None
        spots = slice(None, None, count // _SPOT_CHECKS + 1)
        return (
            result
            if result is not None and _agree(result[..., spots], self._pointwise(table[:, spots]))
            else None
        )


def _agree(found: Array, expected: Array) -> bool:
    close = np.abs(found - expected) <= 1e-10 * np.abs(found)
    return bool(
        np.where(
            np.isfinite(expected) & np.isfinite(found), close, np.isfinite(found) == np.isfinite(expected)
        ).all()
    )


def _bind(
    function: Callable[..., Any], name: str, variables: tuple[str, ...], parameters: Mapping[str, float]
) -> tuple[Callable[..., Any], list[str]]:
    """The function with its variables as the only arguments, all positional, and their names."""
    try:
        slots = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        return function, ["x"]
    if slots and slots[0].kind == slots[0].VAR_POSITIONAL:
        return function, ["x"]
    slots = [slot for slot in slots if slot.kind not in (slot.VAR_POSITIONAL, slot.VAR_KEYWORD)]
    fixed = {slot.name: parameters[slot.name] for slot in slots if slot.name in parameters}
    roles = {
        slot.name: slot.name.lower() if slot.name in ("X", "Y", "Z") else slot.name
        for slot in slots
        if slot.name not in fixed and (slot.default is slot.empty or slot.name in variables)
    }
    unknown = [key for key, role in roles.items() if role not in variables]
    if len(unknown) == 1 and unknown[0] not in VARIABLES and not set(roles.values()) & set(COORDINATES):
        roles[unknown.pop()] = "x"
    if unknown:
        raise InputError(
            f"{name} has the argument {unknown[0]!r}, which is not a variable here. Name its arguments out of "
            f"{', '.join(variables)} and the named parameters, or give dim and take one vector."
        )
    leading = slots[: len(roles)]
    if all(slot.name in roles and slot.kind != slot.KEYWORD_ONLY for slot in leading):
        return functools.partial(function, **fixed), list(roles.values())
    return functools.partial(_by_keyword, function, list(roles), fixed), list(roles.values())


def _by_keyword(function: Callable[..., Any], names: list[str], fixed: dict[str, float], *values: Any) -> Any:
    return function(**dict(zip(names, values, strict=True)), **fixed)
