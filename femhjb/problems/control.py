"""Any controlled diffusion dX = b(X, t, u) dt + σ(X, t, u) dB, with a cost or a reward."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from femhjb.functions.function import Function, as_function
from femhjb.problems.controls.hamiltonian import ControlHamiltonian, ProblemFunctions
from femhjb.problems.controls.sets import Actions, ControlSet, control_names, control_set
from femhjb.support.arrays import Array
from femhjb.support.errors import InputError
from femhjb.support.errstate import default_errstate
from femhjb.support.validation import mapped, named_parameters, number, quoted, replaced

__all__ = ["Actions", "ControlProblem"]

_ARGUMENTS = (
    "drift", "volatility", "cost", "reward", "controls", "discount", "exploration",
    "horizon", "terminal", "exit_value", "parameters",
)  # fmt: skip


@dataclass(frozen=True, init=False, repr=False, eq=False)
class ControlProblem:
    """Minimise a cost, or maximise a reward, over randomised controls whose entropy earns ``exploration``.

    Args:
        drift: One function for each coordinate, in one to three dimensions.
        volatility: One function, which multiplies the identity, or a matrix with a row for each coordinate.
        cost, reward: The running payment. Give one of the two.
        controls: An interval ``(low, high)``, bounded or not, a list of one or two intervals, or ``Actions``.
            One control is named ``u``, and two are ``u1`` and ``u2``.
        discount: The discount rate ρ. It defaults to 1, and with a horizon to 0.
        exploration: The weight λ of entropy. At 0 the problem is the classical one.
        horizon: The final time, if there is one. Functions may then depend on ``t``.
        terminal: The payment at the horizon, 0 by default.
        exit_value: If given, the process stops at the boundary of the mesh and this is paid.
        parameters: Named constants for the formulas.

    >>> problem = ControlProblem(drift=["u"], volatility=1, cost="x**2 + u**2", controls=(-1, 1))
    >>> problem.dim, problem.control_names
    (1, ('u',))
    """

    coefficients: ProblemFunctions
    controls: ControlSet
    discount: float
    exploration: float
    horizon: float | None
    terminal: Function | None
    exit_value: Function | None
    _parameters: dict[str, float]
    _given_discount: float | None

    landscape = None

    @default_errstate()
    def __init__(
        self,
        drift: Any,
        volatility: Any,
        *,
        controls: Any,
        cost: Any = None,
        reward: Any = None,
        discount: float | None = None,
        exploration: float = 0.1,
        horizon: float | None = None,
        terminal: Any = None,
        exit_value: Any = None,
        parameters: Mapping[str, float] | None = None,
    ) -> None:
        if (cost is None) == (reward is None):
            raise InputError(
                "Give either cost, which is minimised, or reward, which is maximised, and not both."
            )
        if horizon is None and terminal is not None:
            raise InputError(f"terminal={quoted(terminal)} is paid at the horizon. Give horizon too.")
        horizon = None if horizon is None else number("horizon", horizon, positive=True)
        controls, parameters = control_set(controls), named_parameters(parameters, _ARGUMENTS)
        names, drift = control_names(controls), _drift_entries(drift)

        def function(name: str, source: Any, *extra: str) -> Function:
            result = as_function(
                source, name=name, dim=len(drift), extra=("t", *extra), parameters=parameters
            )
            if horizon is None and "t" in result.variables:
                raise InputError(f"The {name} {quoted(source)} depends on t. Give a horizon, or take t out.")
            return result

        coefficients = ProblemFunctions(
            1.0 if reward is None else -1.0,
            function("cost", cost, *names) if reward is None else function("reward", reward, *names),
            tuple(function("drift", entry, *names) for entry in drift),
            tuple(
                tuple(function("volatility", entry, *names) for entry in row)
                for row in _volatility_rows(volatility, len(drift))
            ),
        )
        rate = _discount(discount, horizon)
        vars(self).update(
            coefficients=coefficients,
            controls=controls,
            discount=rate,
            exploration=number("exploration", exploration, non_negative=True),
            horizon=horizon,
            terminal=None if horizon is None else function("terminal", 0 if terminal is None else terminal),
            exit_value=None if exit_value is None else function("exit_value", exit_value),
            _parameters=parameters,
            _given_discount=None if discount is None else rate,
        )

    @property
    def dim(self) -> int:
        return len(self.coefficients.drift)

    @property
    def sign(self) -> float:
        """−1 for a reward, 1 for a cost."""
        return self.coefficients.sign

    @property
    def isotropic(self) -> bool:
        """Whether the volatility is a scalar, or there is one dimension."""
        return len(self.coefficients.volatility) == 1

    @property
    def parameters(self) -> dict[str, float]:
        return dict(self._parameters)

    @property
    def control_names(self) -> tuple[str, ...]:
        """``("u",)`` or ``("u1", "u2")``."""
        return control_names(self.controls)

    @property
    def autonomous(self) -> bool:
        """Whether the drift, the volatility and the running payment are all free of t."""
        return not any("t" in function.variables for function in self.coefficients.functions)

    @property
    def functions(self) -> tuple[Function, ...]:
        """The running payment, the drift, the volatility, and the payments at the horizon and the exit."""
        payments = (payment for payment in (self.terminal, self.exit_value) if payment is not None)
        return (*self.coefficients.functions, *payments)

    def hamiltonian(self, points: Array, t: float = 0.0) -> ControlHamiltonian:
        """The soft Hamiltonian at ``points`` of shape ``(dim, n)``."""
        return ControlHamiltonian(self.coefficients, self.controls, self.exploration, points, t)

    def replace(self, **changes: Any) -> Self:
        """A copy with other constructor arguments or named parameters.

        A ``cost`` replaces a ``reward`` and the reverse, and ``horizon=None`` drops ``terminal``.
        A ``discount`` that was never given takes the default for the new ``horizon``.
        """
        arguments = dict.fromkeys(_ARGUMENTS) | self.arguments() | {"discount": self._given_discount}
        if "cost" in changes or "reward" in changes:
            arguments.update(cost=None, reward=None)
        if changes.get("horizon", self.horizon) is None:
            arguments.update(terminal=None)
        return type(self)(**replaced(arguments, changes))

    def arguments(self) -> dict[str, Any]:
        """The constructor's arguments as plain data, less those that are None. Callables stay as they are."""
        controls, (_, running, drift, volatility) = self.controls, self.coefficients
        matrix = [[entry.source for entry in row] for row in volatility]
        arguments = {
            "drift": [entry.source for entry in drift],
            "volatility": matrix[0][0] if len(matrix) == len(matrix[0]) == 1 else matrix,
            "cost" if self.sign > 0 else "reward": running.source,
            "controls": mapped({"actions": controls.values} if isinstance(controls, Actions) else controls),
            "discount": self.discount,
            "exploration": self.exploration,
            "horizon": self.horizon,
            "terminal": self.terminal and self.terminal.source,
            "exit_value": self.exit_value and self.exit_value.source,
            "parameters": self.parameters,
        }
        return {name: value for name, value in arguments.items() if value is not None}

    def __repr__(self) -> str:
        shown = (f"{name}={value!r}" for name, value in self.arguments().items() if value != {})
        return f"ControlProblem({', '.join(shown)})"


def _discount(discount: Any, horizon: float | None) -> float:
    if discount is None:
        return 1.0 if horizon is None else 0.0
    rate = number("discount", discount, non_negative=True)
    if rate == 0 and horizon is None:
        raise InputError(
            "discount=0 leaves the total payment unbounded. Give a positive discount, or a horizon."
        )
    return rate


def _drift_entries(drift: Any) -> list[Any]:
    entries = mapped(drift)
    entries = entries if isinstance(entries, list) else [entries]
    entries = [entry[0] if isinstance(entry, list) and len(entry) == 1 else entry for entry in entries]
    if not 1 <= len(entries) <= 3 or any(isinstance(entry, list) for entry in entries):
        raise InputError(f"drift must list one function for each of 1 to 3 coordinates, not {quoted(drift)}.")
    return entries


def _volatility_rows(volatility: Any, dim: int) -> list[list[Any]]:
    rows = mapped(volatility)
    if not isinstance(rows, list):
        return [[rows]]
    if dim == 1 and not any(isinstance(row, list) for row in rows):
        rows = [rows]
    if len(rows) != dim or not all(isinstance(row, list) and len(row) == len(rows[0]) > 0 for row in rows):
        raise InputError(
            f"volatility must be one function, or a matrix with {dim} rows of equal length, one for each "
            f"entry of drift, not {quoted(volatility)}."
        )
    return rows
