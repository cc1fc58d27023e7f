"""A problem whose control is already chosen. With the mean coefficients of that law, H is linear:

H = cost − λ·entropy + b·p + D:X.
"""

from dataclasses import dataclass
from typing import Any, Protocol, Self

import numpy as np

from femhjb.functions.function import Function, as_function, require_finite
from femhjb.problems.base import Response
from femhjb.problems.control import ControlProblem
from femhjb.problems.controls.sets import contains, control_names
from femhjb.problems.policies import PointMass, Policy
from femhjb.problems.temperature import TemperatureControl
from femhjb.support.arrays import Array, Selection
from femhjb.support.errors import InputError
from femhjb.support.validation import COORDINATES, described, quoted

__all__ = ["ControlLaw", "Feedback", "FixedPolicy", "Model", "mean_coefficients"]

Model = TemperatureControl | ControlProblem
"""The kinds of problem that files can hold and `evaluate` takes."""

_BATCH = 2**15  # pairs of a point and a control that are evaluated at once


class ControlLaw(Protocol):
    """A law of the control at every point and time. ``source`` is what the user gave."""

    source: Any
    functions: tuple[Function, ...]
    autonomous: bool

    def policy(self, points: Array, t: float) -> Policy:
        """The law at points ``(dim, n)``."""

    def coefficients(self, model: Model, points: Array, t: float) -> Response:
        """The model's mean running cost, entropy included, drift and diffusion under that law."""


class Feedback:
    """The rule that takes the control from a function of x and t, or from a list of two."""

    def __init__(self, model: Model, source: Any) -> None:
        given, names = np.array(source, object).ravel(), control_names(model.controls)
        if len(given) != len(names):
            wanted = "one function" if len(names) == 1 else "a list of two functions"
            raise InputError(
                f"policy must be a solution, or {wanted} for {' and '.join(names)}, not {quoted(source)}."
            )
        self.functions = tuple(
            as_function(entry, name="policy", dim=model.dim, extra=("t",), parameters=model.parameters)
            for entry in given
        )
        self.source = [function.source for function in self.functions]
        self.autonomous = not any("t" in function.variables for function in self.functions)

    def policy(self, points: Array, t: float) -> Policy:
        control = np.array([function(points, t=t) for function in self.functions])
        require_finite(control, points, "The policy")
        return PointMass(control)

    def coefficients(self, model: Model, points: Array, t: float) -> Response:
        return mean_coefficients(model, *self.policy(points, t).quadrature(), points, t)


@dataclass(frozen=True, repr=False, eq=False)
class FixedPolicy:
    """The problem ``model`` under ``rule``. It has the model's attributes, but for those below."""

    model: Model
    rule: ControlLaw

    def __post_init__(self) -> None:
        if self.model.horizon is None and not self.rule.autonomous:
            raise InputError(
                "The policy depends on t, but the problem has no horizon. Give it one, or a policy free of t."
            )

    def __getattr__(self, name: str) -> Any:
        if name == "model" or name.startswith("_"):  # pickle asks before there is a model
            raise AttributeError(name)
        return getattr(self.model, name)

    def __repr__(self) -> str:
        return f"{self.model!r} under the policy {quoted(self.rule.source)}"

    @property
    def autonomous(self) -> bool:
        return self.model.autonomous and self.rule.autonomous

    @property
    def functions(self) -> tuple[Function, ...]:
        return (*self.model.functions, *self.rule.functions)

    def hamiltonian(self, points: Array, t: float = 0.0) -> "_LinearHamiltonian":
        """The Hamiltonian at points ``(dim, n)``."""
        return _LinearHamiltonian(self, points, t, self.rule.coefficients(self.model, points, t))

    def replace(self, **changes: Any) -> Self:
        """The same policy in a model with other arguments or named parameters."""
        return type(self)(self.model.replace(**changes), self.rule)

    def arguments(self) -> dict[str, Any]:
        """The model's arguments, and the ``policy``."""
        return self.model.arguments() | {"policy": self.rule.source}


@dataclass(frozen=True, eq=False)
class _LinearHamiltonian:
    problem: FixedPolicy
    points: Array
    t: float
    means: Response

    @property
    def diffusion_range(self) -> tuple[Array, Array]:
        diffusion = self.means.diffusion
        size = diffusion if diffusion.ndim == 1 else np.trace(diffusion) / len(diffusion)
        return size, size

    def respond(self, gradient: Array, curvature: Array, where: Selection = slice(None)) -> Response:
        means = Response(*(part[..., where].copy() for part in self.means))
        return means._replace(value=means.value + means.derivative_terms(gradient, curvature))

    def policy(self, gradient: Array, curvature: Array) -> Policy:
        return self.problem.rule.policy(self.points, self.t)


def mean_coefficients(model: Model, nodes: Array, weights: Array, points: Array, t: float) -> Response:
    """The running cost, without entropy, the drift and the diffusion, averaged by a `Policy.quadrature`."""
    means: list[Any] = [0.0, 0.0, 0.0]
    rows = _BATCH // max(points.shape[1], 1) + 1
    for first in range(0, len(weights), rows):
        shares = weights[first : first + rows]
        control = nodes[:, first : first + rows].reshape(len(nodes), -1)
        places = np.tile(points, len(shares))
        if not (allowed := contains(model.controls, control)).all():
            wrong = allowed.argmin()
            raise InputError(
                f"The policy leaves the controls at {described(COORDINATES[: model.dim], places[:, wrong])}"
                f"{f', t = {t:g}' if t else ''}: it takes {control[:, wrong].squeeze().tolist()}. Keep it "
                "within them everywhere, with min and max if need be, or widen the problem's controls."
            )
        for index, part in enumerate(model.hamiltonian(places, t).under(control)):
            means[index] += (shares * part.reshape(*part.shape[:-1], *shares.shape)).sum(axis=-2)
    return Response(*means)
