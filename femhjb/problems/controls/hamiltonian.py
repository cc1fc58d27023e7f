"""The soft Hamiltonian of any controlled diffusion, at fixed points and one time.

The coefficients are the rows of one table: the cost, the drift b, and D = σσᵀ/2. Those that do not
depend on the control are evaluated once. The others are the terms of an integral over the controls.
"""

from collections.abc import Sequence
from functools import cached_property, reduce
from itertools import combinations_with_replacement
from operator import add, mul
from typing import NamedTuple

import numpy as np

from femhjb.functions.function import Function
from femhjb.problems.base import Response
from femhjb.problems.controls.actions import ActionSum
from femhjb.problems.controls.one_control import line_integral
from femhjb.problems.controls.sets import Actions, ControlSet, control_names, typical_control
from femhjb.problems.controls.terms import ControlIntegral, Terms
from femhjb.problems.controls.two_controls import box_integral
from femhjb.problems.policies import PointMass, Policy
from femhjb.support.arrays import Array, Selection
from femhjb.support.errors import InputError
from femhjb.support.validation import COORDINATES, described, quoted

__all__ = ["ControlHamiltonian", "ProblemFunctions"]

_BLOCK = 2**14  # points answered at once, which bounds memory and keeps the work in the processor's cache
_MODERATE = 100.0  # past this on an unbounded interval, NaN is taken for an overflow such as inf − inf


class ProblemFunctions(NamedTuple):
    """A problem's functions. A scalar volatility has one row, and ``sign`` makes a reward a cost."""

    sign: float
    running: Function
    drift: tuple[Function, ...]
    volatility: tuple[tuple[Function, ...], ...]

    @property
    def functions(self) -> tuple[Function, ...]:
        """The running cost or reward, the drift, and the volatility row by row."""
        return (self.running, *self.drift, *(entry for row in self.volatility for entry in row))

    def name(self, number: int) -> str:
        """What messages call that one of ``functions``."""
        if number == 0:
            return "cost" if self.sign > 0 else "reward"
        return "drift" if number <= len(self.drift) else "volatility"


class _Entry(NamedTuple):
    """A coefficient: ``factor`` times a sum of products of functions, given by number. It fills ``rows``."""

    rows: list[int]
    factor: float
    products: list[tuple[int, ...]]

    def evaluate(self, values: dict[int, Array]) -> Array:
        total = reduce(add, (reduce(mul, (values[i] for i in product)) for product in self.products))
        return total if self.factor == 1 else self.factor * total

    @property
    def needs(self) -> set[int]:
        return {number for product in self.products for number in product}


def _entries(coefficients: ProblemFunctions) -> list[_Entry]:
    """The cost, each bᵢ, and each Dᵢⱼ = ½ Σₖ σᵢₖ σⱼₖ with i ≤ j."""
    first = 1 + len(coefficients.drift)
    side, noises = len(coefficients.volatility), len(coefficients.volatility[0])
    entries = [_Entry([i], 1.0 if i else coefficients.sign, [(i,)]) for i in range(first)]
    for i, j in combinations_with_replacement(range(side), 2):
        products: list[tuple[int, ...]] = [
            (first + i * noises + k, first + j * noises + k) for k in range(noises)
        ]
        entries.append(_Entry(sorted({first + i * side + j, first + j * side + i}), 0.5, products))
    return entries


class ControlHamiltonian:
    """H(x, t, p, X) at ``points`` of shape ``(dim, n)``. See ``femhjb.problems.base.Hamiltonian``."""

    @np.errstate(all="ignore")
    def __init__(
        self,
        coefficients: ProblemFunctions,
        controls: ControlSet,
        exploration: float,
        points: Array,
        t: float,
    ) -> None:
        self._controls, self._exploration, self._points, self._t = controls, exploration, points, t
        self._coefficients = coefficients
        self._functions, self._names = coefficients.functions, control_names(controls)
        self._side, self._all = len(coefficients.volatility), np.arange(points.shape[1])
        self._steered = {i for i, f in enumerate(self._functions) if not f.variables.isdisjoint(self._names)}
        self._fixed_values = {}
        for number, function in enumerate(self._functions):
            if number not in self._steered:
                self._fixed_values[number] = values = self._call(function, self._all, ())
                self._require_finite(number, values, self._all, ())
        entries = _entries(coefficients)
        # The integral needs a term even if the control has no effect.
        self._controlled = [entry for entry in entries if entry.needs & self._steered] or entries[:1]
        self._needed = set.union(*(entry.needs for entry in self._controlled))
        self._fixed = np.zeros((1 + len(points) + self._side**2, len(self._all)))
        for entry in entries:
            if entry not in self._controlled:
                self._fixed[entry.rows] = entry.evaluate(self._fixed_values)
        self._present = [row for row, values in enumerate(self._fixed) if values.any()]
        self._terms(self._all, *typical_control(controls)[:, None, None], finite=True)

    @cached_property
    @np.errstate(all="ignore")
    def diffusion_range(self) -> tuple[Array, Array]:
        """The least and the greatest tr(D)/dim over the controls."""
        diagonal = 1 + len(self._points) + (self._side + 1) * np.arange(self._side)
        fixed = self._fixed[diagonal].mean(axis=0)
        weights = [
            np.full(len(fixed), (entry.rows[0] in diagonal) / self._side) for entry in self._controlled
        ]
        if not any(weight.any() for weight in weights):
            return fixed, fixed
        least, _ = self._integral.average(weights, slice(None), 0.0)
        negative, _ = self._integral.average([-weight for weight in weights], slice(None), 0.0)
        return fixed + np.maximum(least, 0), fixed - negative

    @np.errstate(all="ignore")
    def respond(self, gradient: Array, curvature: Array, where: Selection = slice(None)) -> Response:
        """H and its derivatives at the points ``where``."""
        numbers = self._all[where]
        table = np.empty((len(self._fixed), len(numbers)))
        whole = isinstance(where, slice) and where == slice(None)
        for first in range(0, len(numbers), _BLOCK):
            block = slice(first, first + _BLOCK)
            at, rows = block if whole else numbers[block], table[:, block]
            by_row, weights = self._weights(gradient[:, block], curvature[..., block])
            value, means = self._integral.average(weights, at, self._exploration)
            rows[:] = self._fixed[:, at]
            for row in self._present:
                value += by_row[row] * rows[row]
            self._fill(rows, means)
            rows[:, np.flatnonzero(value == -np.inf)] = 0.0
            rows[0] = value
        return self._response(table)

    @np.errstate(all="ignore")
    def policy(self, gradient: Array, curvature: Array) -> Policy:
        """The optimal law of the control at every point."""
        if not self._all.size:
            return PointMass(np.empty((len(self._names), 0)))
        diverges = np.flatnonzero(~np.isfinite(self.respond(gradient, curvature).value))
        if diverges.size:
            raise InputError(
                f"There is no optimal policy at {self._place(diverges[0], ())}: the integral over the "
                "controls diverges. Bound the controls, or make large ones cost more."
            )
        policy = self._integral.policy(self._weights(gradient, curvature)[1], self._exploration)
        if self._exploration == 0 and not isinstance(self._controls, Actions):
            return PointMass(policy.quadrature()[0][:, 0])
        return policy

    @np.errstate(all="ignore")
    def under(self, control: Array) -> Response:
        """The running cost, drift and diffusion under ``control``, of shape ``(controls, n)``."""
        table = self._fixed.copy()
        self._fill(table, self._terms(self._all, *control[:, None], finite=True))
        return self._response(table)

    @cached_property
    def _integral(self) -> ControlIntegral:
        terms = Terms(self._terms, len(self._all))
        if isinstance(self._controls, Actions):
            return ActionSum(
                Terms(lambda *at: self._terms(*at, finite=True), terms.points), self._controls.table
            )
        if len(self._controls) == 1:
            return line_integral(terms, self._controls[0])
        return box_integral(terms, self._controls)

    def _weights(self, gradient: Array, curvature: Array) -> tuple[list[Array], list[Array]]:
        """What multiplies each row of the table in the energy, and what multiplies each term."""
        by_row = [np.broadcast_to(1.0, gradient.shape[1:]), *gradient, *curvature.reshape(self._side**2, -1)]
        return by_row, [reduce(add, (by_row[row] for row in entry.rows)) for entry in self._controlled]

    def _fill(self, table: Array, terms: Sequence[Array]) -> None:
        for entry, values in zip(self._controlled, terms, strict=True):
            table[entry.rows] = values

    def _response(self, table: Array) -> Response:
        first, side = 1 + len(self._points), self._side
        diffusion = table[first] if side == 1 else table[first:].reshape(side, side, table.shape[1])
        return Response(table[0], table[1:first], diffusion)

    def _terms(self, index: Array, *controls: Array, finite: bool = False) -> list[Array]:
        """The entries that depend on the control, as ``Terms.at`` describes."""
        values = {}
        for number in self._needed:
            if number in self._steered:
                values[number] = self._call(self._functions[number], index, controls)
                self._require_finite(number, values[number], index, controls, finite)
            else:
                fixed = self._fixed_values[number]
                values[number] = fixed[:, index] if fixed.size > 1 else fixed
        return [entry.evaluate(values) for entry in self._controlled]

    def _call(self, function: Function, index: Array, controls: Sequence[Array]) -> Array:
        """The function's values, with an axis of length 1 for the points or controls that it ignores."""
        used = {name: u for name, u in zip(self._names, controls, strict=False) if name in function.variables}
        index = index[:1] if function.variables.isdisjoint(COORDINATES) else index
        return function(self._points.take(index, axis=1)[:, None], t=self._t, **used)

    def _require_finite(
        self, number: int, values: Array, index: Array, controls: Sequence[Array], strict: bool = True
    ) -> None:
        """Unless ``strict``, a function may be infinite, and undefined at an interval's end or far out."""
        wrong = ~np.isfinite(values) if strict else np.isnan(values)
        if not wrong.any():
            return
        if not strict and not isinstance(self._controls, Actions):
            for u, side in zip(controls, self._controls, strict=True):
                low, high = side.within(_MODERATE)
                wrong = wrong & (low < u) & (u < high)
        wrong, numbers, *given = np.broadcast_arrays(wrong, index, *controls)
        if wrong.any():
            place = self._place(numbers[wrong][0], [u[wrong][0] for u in given])
            raise InputError(
                f"The {self._coefficients.name(number)} {quoted(self._functions[number].source)} is not "
                f"finite at {place}. Define it there, or leave that point or control out of the problem."
            )

    def _place(self, number: int, control: Sequence[float] | Array) -> str:
        time = [self._t] if self._t else []
        names = [*COORDINATES[: len(self._points)], *self._names[: len(control)], *"t" * len(time)]
        return described(names, [*self._points[:, number], *control, *time])
