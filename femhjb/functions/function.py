"""One type for every function that a user gives: a formula, a number, a sympy expression or a callable."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

import numpy as np

from femhjb.functions.callables import Callback, as_callback, probes
from femhjb.functions.differences import differences
from femhjb.functions.formulas.formula import Expression, Formula, sympy_as_text
from femhjb.support.arrays import Array
from femhjb.support.errors import InputError
from femhjb.support.validation import COORDINATES, described, integer, named_parameters, number, quoted

__all__ = ["Function", "as_function", "require_finite", "truth_values"]

Evaluator = Expression | Callback


@dataclass(frozen=True, eq=False)
class Function:
    """A real function of points ``(dim, ...)``, and perhaps of time and controls. See ``as_function``."""

    source: Any
    """The text, the number or the callable."""
    dim: int
    parameters: dict[str, float]
    gradient_source: Any
    """The gradient that the user gave: None, a callable, or a list of sources."""
    evaluator: Evaluator = field(repr=False)
    _gradient: tuple[Evaluator, ...] = field(repr=False)

    @property
    def variables(self) -> frozenset[str]:
        """The names of the variables that it uses."""
        return frozenset(self.evaluator.variables)

    def __call__(self, points: Array, **extra: Any) -> Array:
        """A new array, of the shape that ``points[0]`` and the ``extra`` variables have in common."""
        values = {name: np.asarray(value, float) for name, value in extra.items() if value is not None}
        values.update(zip(COORDINATES, np.asarray(points, float), strict=False))
        shape = np.broadcast(*values.values()).shape
        result = self.evaluator(values)
        fresh = isinstance(result, np.ndarray) and all(result is not given for given in values.values())
        return result if fresh and result.shape == shape else np.full(shape, result)

    def with_gradient(self, points: Array) -> tuple[Array, Array]:
        """The value ``(...)`` and the gradient ``(dim, ...)`` of a function of the coordinates alone."""
        flat = _flattened(points)
        if self._gradient and isinstance(self.evaluator, Callback):
            value, gradient = self(flat), self._given_gradient(flat)
        else:
            value, gradient = self.evaluator.with_gradient(flat)
        return value.reshape(np.shape(points)[1:]), gradient.reshape(np.shape(points))

    def bounds(self, low: Array, high: Array, **ranges: tuple[Any, Any]) -> tuple[Array, Array] | None:
        """A lower and an upper bound ``(n,)`` on each box from ``low`` to ``high`` ``(dim, n)``.

        ``ranges`` such as ``t=(a, b)`` hold numbers or arrays; a variable with none is free. Ends may be
        infinite. The bounds hold where the formula is defined, up to rounding. A callable gives None.
        """
        if isinstance(self.evaluator, Callback):
            return None
        given = ranges | dict(zip(COORDINATES, zip(low, high, strict=True), strict=False))
        ends = {name: (np.asarray(a, float), np.asarray(b, float)) for name, (a, b) in given.items()}
        shape = np.broadcast(*(end for pair in ends.values() for end in pair)).shape
        lower, upper = self.evaluator.bounds(dict.fromkeys(self.variables, (-np.inf, np.inf)) | ends)
        return np.full(shape, lower), np.full(shape, upper)

    def switches(self, points: Array) -> Array:
        """Truth values ``(m, ...)``, one of which changes across each kink or jump of a formula in space."""
        rows = self.evaluator.switches(_flattened(points))
        return rows.reshape(len(rows), *np.shape(points)[1:])

    def _given_gradient(self, points: Array) -> Array:
        values = dict(zip(COORDINATES, points, strict=False))
        gradient = np.empty(points.shape)
        for rows, part in zip(np.split(gradient, len(self._gradient)), self._gradient, strict=True):
            rows[:] = part(values)
        return gradient


def as_function(
    source: Any,
    *,
    name: str,
    dim: int | None = None,
    extra: tuple[str, ...] = (),
    parameters: Mapping[str, float] | None = None,
    gradient: Any = None,
) -> Function:
    """Check and prepare what a user gave. Messages call it ``name``.

    ``extra`` lists the variables allowed beside the coordinates, out of t, u, u1 and u2. With no
    ``dim``, the last coordinate used sets it. ``gradient`` is a callable or one source per coordinate.
    """
    dim = None if dim is None else integer("dim", dim, low=1, high=len(COORDINATES))
    parameters = named_parameters(parameters)
    if isinstance(source, Function):
        fits = dim in (None, source.dim) and source.variables <= {*COORDINATES, *extra}
        if fits and gradient is None and parameters.items() <= source.parameters.items():
            return source
        gradient = source.gradient_source if gradient is None else gradient
        source, dim, parameters = source.source, dim or source.dim, source.parameters | parameters
    source = _plain(source, name)
    evaluator = _evaluator(source, name, dim, extra, parameters)
    dim = dim or max((i + 1 for i, axis in enumerate(COORDINATES) if axis in evaluator.variables), default=1)
    if gradient is None:
        return Function(source, dim, parameters, None, evaluator, ())
    gradient, components = _gradient(gradient, dim, parameters)
    function = Function(source, dim, parameters, gradient, evaluator, components)
    _check_gradient(function, name)
    return function


def require_finite(values: Array, points: Array, name: str) -> None:
    """Raise ``InputError``, naming the first of the points ``(dim, ...)`` at which a value is not finite.

    ``values`` has the shape of ``points[0]``, or more axes in front, or broadcasts with it.
    """
    finite = np.isfinite(values)
    if not finite.all():
        finite, values, *coordinates = np.broadcast_arrays(finite, values, *points)
        first = np.unravel_index(np.argmin(finite), finite.shape)
        place = described(COORDINATES[: len(points)], [axis[first] for axis in coordinates])
        raise InputError(
            f"{name} is not finite at {place}: it is {values[first]}. Define it there, or solve on a mesh "
            "that leaves the point out."
        )


def truth_values(condition: Function, points: Array, name: str, remedy: str = "") -> Array:
    """The values of a condition. Raises ``InputError`` unless each is 0 or 1."""
    values = condition(points)
    if (wrong := (values != 0) & (values != 1)).any():
        raise InputError(
            f"{name} must be true or false, as 'x < 0' is, but {quoted(condition.source)} gives "
            f"{values[wrong][0]:g}. {remedy}".rstrip()
        )
    return values


def _flattened(points: Array) -> Array:
    return np.asarray(points, float).reshape(len(points), -1)


def _plain(source: Any, name: str) -> Any:
    """The source as plain text, a float or a callable."""
    source = sympy_as_text(source.source if isinstance(source, Function) else source)
    if isinstance(source, str):
        return str(source)
    if callable(source):
        return source
    if isinstance(source, Real) or (isinstance(source, np.ndarray) and source.ndim == 0):
        return number(name, source)
    raise InputError(
        f"{name} must be a formula such as 'x**2', a number or a function, not {quoted(source)}."
    )


def _evaluator(
    source: Any, name: str, dim: int | None, extra: tuple[str, ...], parameters: dict[str, float]
) -> Evaluator:
    if callable(source):
        return as_callback(source, name, dim, tuple(extra), parameters)
    try:
        return Formula(str(source), (*COORDINATES[:dim], *extra), parameters, dim)
    except InputError as error:
        raise InputError(f"Cannot read {name} {quoted(source)}: {error}") from None


def _gradient(gradient: Any, dim: int, parameters: dict[str, float]) -> tuple[Any, tuple[Evaluator, ...]]:
    """A given gradient as plain data, and its evaluators: one for all components, or one for each."""
    if callable(sympy_as_text(gradient)):
        return gradient, (as_callback(gradient, "gradient", dim, (), parameters, width=dim),)
    sources = [_plain(part, "gradient") for part in np.array(gradient, object).ravel()]
    if len(sources) != dim:
        raise InputError(f"gradient must be a function or a list of {dim} formulas, not {quoted(gradient)}.")
    return sources, tuple(_evaluator(part, "gradient", dim, (), parameters) for part in sources)


def _check_gradient(function: Function, name: str) -> None:
    axes = COORDINATES[: function.dim]
    points = probes(axes)
    given, (found, error) = function._given_gradient(points), differences(function, points, function(points))
    size = np.abs(found).max(axis=0)
    with np.errstate(all="ignore"):
        allowed = 1e-6 * size + 1e-5 * np.median(np.nan_to_num(size)) + 1e3 * error
        wrong = np.flatnonzero((np.isfinite(allowed) & ~(np.abs(given - found) <= allowed)).any(axis=0))
    if len(wrong) > 2:  # rounding inside the function can spoil the odd difference
        at = wrong[len(wrong) // 2]
        raise InputError(
            f"gradient is not the gradient of {name}: at {described(axes, points[:, at])} it is "
            f"{given[:, at]}, but differences give {found[:, at]}. Correct it, or leave it out."
        )
