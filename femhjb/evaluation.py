"""The value of a policy that the user brings."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, cast

import numpy as np
from scipy.spatial import KDTree

from femhjb.domain.rays import RIM
from femhjb.functions.function import Function, as_function
from femhjb.hjb.trend import Trend
from femhjb.mesh.quadrature import barycentric
from femhjb.paths.process import Process
from femhjb.problems.base import Problem, Response
from femhjb.problems.controls.averaging import settled_coefficients
from femhjb.problems.controls.sets import Actions, control_names
from femhjb.problems.fixed_policy import Feedback, FixedPolicy, Model, mean_coefficients
from femhjb.problems.policies import PointMass, Policy
from femhjb.solution import Solution, optimal_process, tolerance
from femhjb.solver import solve
from femhjb.support.arrays import Array
from femhjb.support.errors import InputError
from femhjb.support.errstate import default_errstate
from femhjb.support.validation import quoted

__all__ = ["evaluate", "with_policy"]

_BLOCK = 256  # points whose quadrature over the controls is held at once
_NOT_COEFFICIENTS = dict.fromkeys(["exploration", "discount", "horizon", "terminal", "exit_value"])


@default_errstate()
def evaluate(problem: Model, policy: Any, **options: Any) -> Solution:
    """The solution under a fixed policy, whose value less that of ``solve(problem)`` is the regret.

    Args:
        problem: A `TemperatureControl` or a `ControlProblem`.
        policy: The control as a function of the coordinates and ``t``, or a list of two such functions.
            It earns no entropy, so compare it with the optimum at ``exploration=0``. Or a solution of
            this or another problem, whose law is used; its entropy earns this problem's ``exploration``.
            With two controls and another model, that model must be smooth in the controls.
        options: Those of `solve`. For a solution, its ball or its given mesh is the default.

    >>> from femhjb import ControlProblem
    >>> problem = ControlProblem(drift=["u"], volatility=1, cost="x**2 + u**2", controls=(-99, 99))
    >>> round(evaluate(problem, "-2*x").value(0.0), 4)
    1.0
    """
    fixed = with_policy(problem, policy, options.get("tol"))
    if isinstance(policy, Solution) and all(options.get(key) is None for key in ("mesh", "radius", "center")):
        ball = {"radius": policy.radius, "center": [policy.center]}
        options |= ball if policy.domain.unbounded else {"mesh": policy.mesh}
    return solve(fixed, **options)


def with_policy(problem: Model, policy: Any, tol: float | None) -> Problem:
    """The problem that `evaluate` solves."""
    if not isinstance(problem, Model):
        raise InputError(f"evaluate takes a TemperatureControl or a ControlProblem, not {quoted(problem)}.")
    if not isinstance(policy, Solution):
        return cast(Problem, FixedPolicy(problem, Feedback(problem, policy)))
    other = policy.problem
    if isinstance(other, FixedPolicy):
        return with_policy(problem, other.rule.source, tol)
    ours, theirs = (
        f"dim={model.dim} and the control {', '.join(control_names(model.controls))}"
        for model in (problem, cast(Model, other))
    )
    if ours != theirs:
        raise InputError(f"The policy has {theirs}, but the problem has {ours}. They must agree.")
    if other.horizon is not None and other.horizon < (problem.horizon or 0):
        raise InputError(
            f"The policy ends at t = {other.horizon:g}, before the horizon {problem.horizon:g}. "
            "Solve for it on a horizon at least as long."
        )
    accuracy = 0.3 * tolerance(tol, 1e-4) * min(1, problem.discount + 1 / (problem.horizon or np.inf))
    return cast(Problem, FixedPolicy(problem, _OptimalLaw(policy, accuracy)))


@dataclass(frozen=True, eq=False)
class _Jumps(Function):
    """A stand-in function that shows the mesher where a policy switches."""

    sides: Callable[[Array], Array]

    def switches(self, points: Array) -> Array:
        rows = self.sides(points.reshape(len(points), -1))
        return rows.reshape(len(rows), *points.shape[1:])


class _OptimalLaw:
    """The rule that follows a solution.

    Past a mesh of the whole space, v goes on along each ray as its Taylor polynomial of degree 2, which
    is exact for a linear-quadratic problem. Past a given mesh, the law is that of a nearby boundary point.
    """

    def __init__(self, solution: Solution, accuracy: float) -> None:
        self._accuracy = accuracy
        self.source, self._model = solution, cast(Model, solution.problem)
        self.functions, self.autonomous = self._model.functions, self._model.horizon is None
        if self.autonomous and self._model.exploration == 0:
            zero = as_function(0, name="policy", dim=self._model.dim)
            self.functions += (_Jumps(**vars(zero), sides=self._sides),)

    def policy(self, points: Array, t: float) -> Policy:
        trend = self._trend(points, t)
        return trend.hamiltonian.policy(trend.gradient, trend.curvature)

    def coefficients(self, model: Model, points: Array, t: float) -> Response:
        alike = model.arguments() | _NOT_COEFFICIENTS == self._model.arguments() | _NOT_COEFFICIENTS
        if alike and (self.source.domain.unbounded or self.source.holds(points.T).all()):
            trend = self._trend(points, t)
            means = trend.respond()
            cost = means.value - means.derivative_terms(trend.gradient, trend.curvature)
            unpaid = model.exploration - self._model.exploration
            if np.isfinite(cost).all():
                entropy = trend.hamiltonian.policy(trend.gradient, trend.curvature).entropy if unpaid else 0.0
                return means._replace(value=cost - unpaid * entropy)
        blocks = np.array_split(points, points.shape[1] // _BLOCK + 1, axis=1)
        parts = zip(*(self._averaged(model, block, t) for block in blocks), strict=True)
        return Response(*(np.concatenate(part, axis=-1) for part in parts))

    def _averaged(self, model: Model, points: Array, t: float) -> Response:
        policy, controls = self.policy(points, t), self._model.controls
        if isinstance(controls, Actions) or len(controls) > 1 or isinstance(policy, PointMass):
            means = mean_coefficients(model, *policy.quadrature(), points, t)
        else:
            means = settled_coefficients(model, policy, controls[0], points, t, self._accuracy)
        # Among a continuum of controls, a law on finitely many earns no entropy, as a feedback earns none.
        same_measure = isinstance(model.controls, Actions) == isinstance(controls, Actions)
        return means._replace(value=means.value - same_measure * model.exploration * policy.entropy)

    def _sides(self, points: Array) -> Array:
        """Whether a bang-bang control lies above each level halfway between two of its values, ``(m, n)``."""
        controls, chosen = self._model.controls, self.policy(points, 0.0).moments().mean
        ends = controls.table if isinstance(controls, Actions) else [side.within(1) for side in controls]
        levels = [(values[1:] + values[:-1]) / 2 for values in map(np.unique, ends)]
        return np.concatenate([u > level[:, None] for u, level in zip(chosen, levels, strict=True)])

    def _trend(self, points: Array, t: float) -> Trend:
        value = self._process.timeline.at(min(max(t, 0.0), self._model.horizon or 0.0))
        geometry, anchors = value.space.geometry, self.source.domain.clipped(points, self._rim)
        if (beyond := (cells := geometry.locate(anchors)) < 0).any():
            cells[beyond] = nearest = KDTree(geometry.centroids.T).query(points[:, beyond].T)[1]
            shares = barycentric(geometry.to_reference(points[:, beyond], nearest)).clip(0)
            points = anchors = points.copy()
            anchors[:, beyond] = (geometry.corners[..., nearest] * shares).sum(axis=1) / shares.sum(axis=0)
        return Trend(value, points, anchors, cells, pointwise=True)

    @cached_property
    def _process(self) -> Process:
        return optimal_process(self.source)

    @cached_property
    def _rim(self) -> float:
        return RIM * self.source.domain.reach(self._process.timeline.space.geometry)
