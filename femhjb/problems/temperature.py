"""Temperature control of Langevin dynamics: dX = −∇f dt + √(2u) dB, with running cost f and u in [a, c].

Its Hamiltonian has a closed form. With z the Laplacian of the value,

    H = f − ∇f·p + H₀(z),        H₀(z) = −λ ln ∫ exp(−u z / λ) du.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from femhjb.functions.function import Function, as_function, require_finite
from femhjb.problems.base import Response
from femhjb.problems.controls.exponential import exponential_policy, soft_minimum
from femhjb.problems.controls.sets import ControlSet, Interval
from femhjb.problems.policies import Policy
from femhjb.support.arrays import Array, Selection
from femhjb.support.errstate import default_errstate
from femhjb.support.validation import interval, named_parameters, number, replaced

__all__ = ["TemperatureControl"]

_ARGUMENTS = ("landscape", "temperature_range", "discount", "exploration", "dim", "gradient", "parameters")


@dataclass(frozen=True, init=False, repr=False, eq=False)
class TemperatureControl:
    """Choose the temperature of Langevin dynamics so that the discounted mean of a landscape is least.

    Args:
        landscape: The function f: a formula in x, y, z, a sympy expression or a callable.
        temperature_range: The lowest and the highest temperature. If they are equal, this is plain
            Langevin dynamics, with no entropy term.
        discount: The rate ρ > 0 at which later costs count less.
        exploration: The weight λ ≥ 0 of the policy's entropy. At 0 the control is bang-bang.
        dim: The dimension, 1 to 3. By default the last coordinate in ``landscape`` sets it.
        gradient: For a callable landscape, its gradient, which then replaces differences.
        parameters: Values of the named constants in ``landscape``.
    """

    landscape: Function
    temperature_range: tuple[float, float]
    discount: float
    exploration: float
    _given_dim: int | None

    sign = 1.0
    isotropic = True
    autonomous = True
    horizon = None
    terminal = None
    exit_value = None

    @default_errstate()
    def __init__(
        self,
        landscape: Any,
        *,
        temperature_range: tuple[float, float] = (0.1, 1.0),
        discount: float = 1.0,
        exploration: float = 0.1,
        dim: int | None = None,
        gradient: Any = None,
        parameters: Mapping[str, float] | None = None,
    ) -> None:
        parameters = named_parameters(parameters, _ARGUMENTS)
        function = as_function(landscape, name="landscape", dim=dim, parameters=parameters, gradient=gradient)
        vars(self).update(
            landscape=function,
            temperature_range=interval("temperature_range", temperature_range, positive=True),
            discount=number("discount", discount, positive=True),
            exploration=number("exploration", exploration, non_negative=True),
            _given_dim=function.dim if dim is not None or isinstance(landscape, Function) else None,
        )

    def __repr__(self) -> str:
        arguments = self.arguments()
        landscape = arguments.pop("landscape")
        arguments["temperature_range"] = self.temperature_range
        options = [f"{name}={value!r}" for name, value in arguments.items() if value not in (None, {})]
        return f"TemperatureControl({landscape!r}, {', '.join(options)})"

    @property
    def dim(self) -> int:
        return self.landscape.dim

    @property
    def parameters(self) -> dict[str, float]:
        return dict(self.landscape.parameters)

    @property
    def controls(self) -> ControlSet:
        return (Interval(*self.temperature_range),)

    @property
    def functions(self) -> tuple[Function, ...]:
        return (self.landscape,)

    def hamiltonian(self, points: Array, t: float = 0.0) -> "_Hamiltonian":
        """The Hamiltonian at points ``(dim, n)``."""
        cost, slope = self.landscape.with_gradient(points)
        require_finite(cost, points, "The landscape")
        require_finite(slope, points, "The landscape's gradient")
        return _Hamiltonian(cost, -slope, self.temperature_range, self.exploration)

    def replace(self, **changes: Any) -> Self:
        """A copy with other constructor arguments or named parameters, as in ``replace(tilt=0.3)``."""
        return type(self)(**replaced(self.arguments(), changes))

    def arguments(self) -> dict[str, Any]:
        """The constructor's arguments as plain data; callables stay as they are."""
        return {
            "landscape": self.landscape.source,
            "temperature_range": list(self.temperature_range),
            "discount": self.discount,
            "exploration": self.exploration,
            "dim": self._given_dim,
            "gradient": self.landscape.gradient_source,
            "parameters": self.parameters,
        }


@dataclass(frozen=True, eq=False)
class _Hamiltonian:
    """H at n points, from f ``(n,)`` and −∇f ``(dim, n)``."""

    cost: Array
    drift: Array
    diffusion_range: tuple[float, float]
    exploration: float

    def __post_init__(self) -> None:
        self.cost.flags.writeable = self.drift.flags.writeable = False  # responses hand out views of them

    def respond(self, gradient: Array, curvature: Array, where: Selection = slice(None)) -> Response:
        value, temperature = soft_minimum(curvature, *self.diffusion_range, self.exploration)
        # Indexing row by row is several times faster than indexing the second axis with an array.
        drift = self.drift[:, where] if isinstance(where, slice) else np.array([b[where] for b in self.drift])
        value += self.cost[where]
        value += np.einsum("in,in->n", drift, gradient)
        return Response(value, drift, temperature)

    def policy(self, gradient: Array, curvature: Array) -> Policy:
        return exponential_policy(curvature, *self.diffusion_range, self.exploration)

    def under(self, control: Array) -> Response:
        return Response(self.cost, self.drift, control[0])
