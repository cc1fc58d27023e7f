"""A user's Python function: finding out how it wants to be called, and calling it on many points."""

import functools
import inspect
import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from femhjb.functions.differences import differences, is_staircase
from femhjb.support.arrays import Array
from femhjb.support.errors import InputError
from femhjb.support.validation import COORDINATES, VARIABLES, described, quoted

__all__ = ["Callback", "as_callback", "probes"]

_LOG = logging.getLogger("femhjb")
_PROBES = 40
_SPOT_CHECKS = 4


def probes(names: tuple[str, ...]) -> Array:
    """Values ``(len(names), n)`` at which to try a function: sizes from 1e-3 to 1e3, most of them near 1."""
    rng = np.random.default_rng(0)
    values = np.exp(np.sinh(np.linspace(-2.6, 2.6, _PROBES))) * rng.uniform(0.5, 1.5, (len(names), _PROBES))
    values[:, ::2] *= rng.choice([-1.0, 1.0], (len(names), _PROBES // 2))
    return values


@dataclass(frozen=True)
class Callback:
    """A Python function with a way to call it. A *table* holds points, with a row for each of ``variables``.

    What the function gives for single points defines it. It gets whole arrays only while that gives the same.
    """

    function: Callable[..., Any]
    name: str
    variables: tuple[str, ...]
    width: int
    """How many numbers it returns."""
    vector: slice | None = None
    """The rows that are passed together, as one vector."""
    length_one: bool = False
    """Whether a number must be passed as an array of length one."""
    layout: Literal["components first", "points first"] | None = None
    """How it takes many points at once, if it does."""

    def __call__(self, values: Mapping[str, Array]) -> Array:
        """The result ``(...)``, or ``(width, ...)`` if there are several, for arrays of the variables."""
        table = np.array(np.broadcast_arrays(*(values[name] for name in self.variables)))
        shape, table = table.shape[1:], table.reshape(len(table), -1)
        spots = slice(None, None, table.shape[1] // _SPOT_CHECKS + 1)
        result = self._batch(table) if table.shape[1] > _SPOT_CHECKS else None
        if result is None or not _agree(result[:, spots], self._pointwise(table[:, spots])):
            if result is not None:
                _LOG.info("%s gives other values for arrays, so it is called point by point.", self.name)
            result = self._pointwise(table)
        return result.reshape(shape if self.width == 1 else (self.width, *shape))

    def with_gradient(self, points: Array) -> tuple[Array, Array]:
        """The value ``(n,)`` and the gradient ``(dim, n)`` at points ``(dim, n)``."""

        def at(moved: Array) -> Array:
            return self(dict(zip(COORDINATES, moved, strict=False)))

        values = at(points)
        gradient = differences(at, points, values, self._single)[0]
        if is_staircase(at, points, values, gradient):
            raise InputError(
                f"{self.name} changes only by jumps, as rounded values and nearest-neighbour tables do, so "
                "differences find no slope. Give its gradient, more digits or a smooth interpolant."
            )
        return values, gradient

    def switches(self, points: Array) -> Array:
        """No rows: the kinks of a Python function cannot be seen."""
        return np.empty((0, points.shape[1]), bool)

    def failure(self) -> Exception | None:
        """What goes wrong if the function gives a result at none of the probes."""
        failure: Exception | None = None
        for point in zip(*self._arguments(probes(self.variables), single=True), strict=True):
            try:
                with np.errstate(all="ignore"):
                    result = self.function(*point)
                if result is None or (self.length_one and np.ndim(result) == 0):
                    raise TypeError(f"it returned {quoted(result)}")
                self._stacked([result])
                return None
            except Exception as error:
                failure = error
        return failure

    def vectorised(self) -> "Callback":
        """A copy that passes whole arrays, if the function treats each point in them on its own.

        One that calls np.sum or a norm does not. A NaN among the points exposes such a term even where
        it is too small to see. Results that are all the same prove nothing.
        """
        table = probes(self.variables)
        expected = self._pointwise(table)
        with_nan = np.c_[np.full(len(table), np.nan), table]
        for trial in (replace(self, layout="components first"), replace(self, layout="points first")):
            plain, beside_nan = trial._batch(table), trial._batch(with_nan)
            independent = beside_nan is None or _agree(beside_nan[:, 1:], expected)
            if (
                plain is not None
                and _agree(plain, expected)
                and independent
                and (plain != plain[:, :1]).any()
            ):
                return trial
        _LOG.info("%s is not seen to be vectorised, so it is called point by point.", self.name)
        return self

    @functools.cached_property
    def _single(self) -> bool:
        """Whether its results vary, and all fit in single precision."""
        values = self._pointwise(probes(self.variables))
        values = np.unique(values[abs(values) < 1e38])
        return values.size > 2 and bool((values.astype(np.float32) == values).all())

    def _arguments(self, table: Array, single: bool) -> list[Array]:
        """An array for each argument, which the function may overwrite. Points come first if ``single``."""
        arguments = list(table[:, :, None].copy() if single and self.length_one else table.copy())
        if self.vector:
            vector = table[self.vector]
            arguments[self.vector] = [
                (vector.T if single or self.layout == "points first" else vector).copy()
            ]
        return arguments

    def _pointwise(self, table: Array) -> Array:
        results: list[Any] = []
        try:
            with np.errstate(all="ignore"):
                for point in zip(*self._arguments(table, single=True), strict=True):
                    try:
                        results.append(self.function(*point))
                    except OverflowError:
                        results.append(np.full(self.width, np.inf))
                    except (ValueError, ZeroDivisionError):  # how the math module says nan
                        results.append(np.full(self.width, np.nan))
            return self._stacked(results)
        except Exception as error:
            place = described(self.variables, table[:, len(results) % table.shape[1]])
            raise InputError(f"{self.name} failed at {place}: {error!r}. It must give a number.") from error

    def _stacked(self, results: list[Any]) -> Array:
        """The results for single points as an array ``(width, n)``, with nan for those that are not real."""
        try:
            values = np.array(results, complex)
        except ValueError:  # some are numbers, and some are arrays
            values = np.concatenate([np.ravel(result) for result in results]).astype(complex)
        if values.size != len(results) * self.width:
            raise TypeError(f"it returned {quoted(results[0])}, not {self.width} number(s)")
        return np.where(values.imag == 0, values.real, np.nan).reshape(-1, self.width).T

    def _batch(self, table: Array) -> Array | None:
        """The answer ``(width, n)`` to whole arrays, or None if there is none of the right shape."""
        if self.layout is None:
            return None
        shape = self.width, table.shape[1]
        try:
            with np.errstate(all="ignore"):
                result = self.function(*self._arguments(table, single=False))
            result = np.asarray(np.broadcast_arrays(*result) if isinstance(result, list | tuple) else result)
            result = np.atleast_2d(result.T if self.layout == "points first" else result)
            return result.astype(float, casting="same_kind") if result.shape == shape else None
        except Exception as error:  # a true fault recurs for a single point, and is reported there
            _LOG.info("%s fails on arrays with %s: %r", self.name, self.layout, error)
        return None


def as_callback(
    function: Callable[..., Any],
    name: str,
    dim: int | None,
    extra: tuple[str, ...],
    parameters: Mapping[str, float],
    width: int = 1,
) -> Callback:
    """Try the ways to call a function that returns ``width`` numbers, and keep the first that works.

    With ``dim`` given, a lone x may be the whole point. It is if a vector in gives ``width`` numbers out.
    """
    bound, names = _bind(function, name, dim, extra, parameters)
    ways = [Callback(bound, name, names, width), Callback(bound, name, names, width, length_one=True)]
    spatial = [role for role in names if role not in extra]
    if dim and spatial in (["x"], ["point"]):
        at = names.index(spatial[0])
        rows = (*names[:at], *COORDINATES[:dim], *names[at + 1 :])
        ways.insert(dim == 1, Callback(bound, name, rows, width, vector=slice(at, at + dim)))
    failures = []
    for way in ways:
        if "point" not in way.variables:
            failures.append(way.failure())
            if failures[-1] is None:
                return way.vectorised()
    raise InputError(
        f"{name} failed at every point tried: {failures[0]!r}. It must take x, y, z by name, or one vector "
        "if dim is given, and return nan where it has no value."
    ) from failures[0]


def _agree(found: Array, expected: Array) -> bool:
    finite = np.isfinite(expected)
    if (np.isfinite(found) != finite).any():
        return False
    size = np.abs(expected[finite])
    typical = np.sort(size)[(len(size) - 1) // 2] if len(size) else 0.0
    return bool((np.abs(found[finite] / 2 - expected[finite] / 2) <= 1e-11 * size + 1e-14 * typical).all())


def _bind(
    function: Callable[..., Any],
    name: str,
    dim: int | None,
    extra: tuple[str, ...],
    parameters: Mapping[str, float],
) -> tuple[Callable[..., Any], tuple[str, ...]]:
    """The function with its variables as the only arguments, all positional, and their names.

    A lone argument for the position may have any name. It is x in one dimension, and "point" in more.
    """
    variables, lone = COORDINATES[:dim] + extra, "x" if dim in (None, 1) else "point"
    inner = function.pyfunc if isinstance(function, np.vectorize) else function
    try:
        slots = list(inspect.signature(inner).parameters.values())
    except (TypeError, ValueError):
        return function, ("x",)
    if slots and slots[0].kind == slots[0].VAR_POSITIONAL:
        return function, COORDINATES[: dim or 1]
    slots = [slot for slot in slots if slot.kind not in (slot.VAR_POSITIONAL, slot.VAR_KEYWORD)]
    fixed = {slot.name: parameters[slot.name] for slot in slots if slot.name in parameters}
    roles = {
        slot.name: slot.name.lower() if slot.name in ("X", "Y", "Z") else slot.name
        for slot in slots
        if slot.name not in fixed and (slot.default is slot.empty or slot.name in variables)
    }
    spatial = [key for key, role in roles.items() if role not in extra]
    if len(spatial) == 1 and roles[spatial[0]] not in VARIABLES:
        roles[spatial[0]] = lone
    elif not roles or not set(roles.values()) <= set(variables):
        raise InputError(
            f"{name} takes ({', '.join(slot.name for slot in slots)}). Name its arguments out of "
            f"{', '.join([*variables, *parameters])}, or give dim and take one vector."
        )
    if all(slot.name in roles and slot.kind != slot.KEYWORD_ONLY for slot in slots[: len(roles)]):
        return functools.partial(function, **fixed), tuple(roles.values())
    return functools.partial(_by_keyword, function, list(roles), fixed), tuple(roles.values())


def _by_keyword(function: Callable[..., Any], names: list[str], fixed: dict[str, float], *values: Any) -> Any:
    return function(**dict(zip(names, values, strict=True)), **fixed)
