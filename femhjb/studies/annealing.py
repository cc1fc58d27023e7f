"""Langevin algorithms for the least value of a landscape, under several schedules of the temperature."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from femhjb.functions.function import Function, as_function, require_finite
from femhjb.paths.stability import StabilityCheck
from femhjb.paths.stepping import MOST_STEPS, Stepper, Swarm, euler_step, generator, starting_points
from femhjb.solution import Solution, optimal_process
from femhjb.support.arrays import Array
from femhjb.support.errors import ConvergenceError, InputError
from femhjb.support.errstate import default_errstate
from femhjb.support.validation import COORDINATES, described, integer, number, quoted

__all__ = ["Annealing", "Constant", "PowerLaw", "ReplicaExchange", "anneal"]

_SHARE = 0.3  # of the time in which a solution's temperature or the gradient changes
_RUNAWAY = 1e12  # times the first step's reach


@dataclass(frozen=True)
class _Schedule:
    beta: float

    def __post_init__(self) -> None:
        vars(self).update(
            {name: number(name, value, non_negative=True) for name, value in vars(self).items()}
        )

    def temperature(self, step: int) -> float:
        """The temperature at a step, counted from 0."""
        return self.beta


@dataclass(frozen=True)
class Constant(_Schedule):
    """The temperature ``beta`` at every step. At 0 this is gradient descent."""


@dataclass(frozen=True)
class PowerLaw(_Schedule):
    """The temperature ``beta / (1 + k)**exponent`` at step k = 0, 1, ..."""

    exponent: float

    def temperature(self, step: int) -> float:
        return self.beta * (1 + step) ** -self.exponent


@dataclass(frozen=True)
class ReplicaExchange(_Schedule):
    """Gradient descent beside a Langevin copy at ``beta``. The two swap whenever the hot one is lower.

    The descending copy is the one reported. A step costs two gradient calls.
    """


@dataclass(frozen=True, eq=False, repr=False)
class Annealing:
    """The outcome of `anneal`.

    Attributes:
        mean_landscape: The mean of f over the paths after each step, ``(steps,)``.
        standard_error: That of each mean, ``(steps,)``; 0 for a single path.
        calls_per_path: The mean number of gradient calls of a path up to each step, ``(steps,)``.
        points: Where the paths ended, ``(paths, dim)``.
        best_point, best_value: The lowest point that any path visited, ``(dim,)``, and f there.
        gradient_calls: The number of points at which the gradient was used, over all paths.
    """

    mean_landscape: Array
    standard_error: Array
    calls_per_path: Array
    points: Array
    best_point: Array
    best_value: float
    gradient_calls: int

    def __repr__(self) -> str:
        return (
            f"Annealing of {len(self.points):,} paths: least f {self.best_value:.6g} at "
            f"{described(COORDINATES[: self.best_point.size], self.best_point)}, last mean "
            f"{self.mean_landscape[-1]:.6g}, {self.gradient_calls:,} gradient calls"
        )


@default_errstate()
def anneal(
    landscape: Any,
    start: Any,
    schedule: Solution | Constant | PowerLaw | ReplicaExchange,
    *,
    steps: int,
    step_size: float,
    paths: int = 1,
    seed: Any = None,
) -> Annealing:
    """Run X ← X − ∇f(X) h + √(2βh) ξ, with the temperature β of a schedule.

    Args:
        landscape: The function f. A formula may use the named parameters of a solution's problem.
        start: One point, or ``(paths, dim)`` of them.
        schedule: `Constant`, `PowerLaw` or `ReplicaExchange`, which take Euler steps of exactly
            ``step_size``; or a solution of a `TemperatureControl`, from `solve` or `evaluate`. That covers
            each ``step_size`` in two or more steps, which shrink where it is hot. Each is a gradient call.
        seed: A whole number or a NumPy generator, which fixes the result.

    Raises:
        ConvergenceError: The chain diverged, as it does when ``step_size`` is too long.
    """
    steps = integer("steps", steps, low=1, high=MOST_STEPS)
    step_size, rng = number("step_size", step_size, positive=True), generator(seed)
    if isinstance(schedule, _Schedule):
        function = _landscape(landscape, start, paths)
    elif isinstance(schedule, Solution) and (problem := schedule.problem).landscape:
        own = {} if isinstance(landscape, Function) else problem.parameters
        function = as_function(landscape, name="landscape", dim=problem.dim, parameters=own)
    else:
        raise InputError(
            "schedule must be Constant(beta), PowerLaw(beta, exponent), ReplicaExchange(beta) or the "
            f"solution of a TemperatureControl, not {quoted(schedule)}."
        )
    points = starting_points(start, function.dim, paths)
    log = _Log(function, points, steps)
    if isinstance(schedule, Solution):
        return log.outcome(_controlled(log, points, schedule, step_size, rng))
    return log.outcome(_euler_chain(log, points, schedule, step_size, rng))


def _landscape(landscape: Any, start: Any, paths: Any) -> Function:
    """The start sets the dimension, but a flat list with a number for each path may be points on a line."""
    if isinstance(landscape, Function):
        return landscape
    shape = np.array(start, object).shape
    on_a_line = shape == (paths,) and (paths > len(COORDINATES) or not callable(landscape))
    if shape and not 1 <= shape[-1] <= len(COORDINATES) and not on_a_line:
        raise InputError(
            f"start must be a point in 1 to 3 dimensions, or one for each path, not {quoted(start)}."
        )
    return as_function(landscape, name="landscape", dim=None if on_a_line else shape[-1] if shape else 1)


class _Log:
    """Evaluates the landscape, and keeps the lowest point and the moments of f at each step."""

    def __init__(self, landscape: Function, starts: Array, steps: int) -> None:
        self.landscape, self.steps = landscape, steps
        values, gradient = landscape.with_gradient(starts)
        require_finite(values, starts, "The landscape")
        require_finite(gradient, starts, "The landscape's gradient")
        self._best = values.min(), starts[:, values.argmin()].copy()
        self._origin = self._best[0]  # keeps a large constant out of the squares
        self._sums = np.zeros((3, steps))

    def evaluate(self, points: Array) -> tuple[Array, Array]:
        values, gradient = self.landscape.with_gradient(points)
        self._note(points, values)
        return values, gradient

    def record(self, steps: Array | int, points: Array, values: Array, calls: Array | int) -> None:
        """Count paths that have just ended these steps, with f and their gradient calls so far."""
        self._note(points, values)
        excess = values - self._origin
        for sums, terms in zip(self._sums, np.broadcast_arrays(excess, excess**2, calls), strict=True):
            np.add.at(sums, steps, terms.astype(float) if np.ndim(steps) else terms.sum())

    def outcome(self, points: Array) -> Annealing:
        paths = points.shape[1]
        mean, square, calls = self._sums / paths
        error = np.sqrt(np.maximum(square - mean**2, 0) / max(paths - 1, 1))
        value, point = self._best
        return Annealing(
            self._origin + mean, error, calls, points.T.copy(), point, float(value), int(self._sums[2, -1])
        )

    def _note(self, points: Array, values: Array) -> None:
        if values[lowest := values.argmin()] < self._best[0]:
            self._best = values[lowest], points[:, lowest].copy()


def _controlled(
    log: _Log, points: Array, solution: Solution, step_size: float, rng: np.random.Generator
) -> Array:
    if not solution.domain.unbounded:
        solution.temperature(points.T)  # refuses a start outside the mesh

    def record(steps: Array, arrived: Swarm) -> None:
        values = log.landscape(arrived.points)
        require_finite(values, arrived.points, "The landscape")
        log.record(steps, arrived.points, values, arrived.steps)

    swarm = Swarm.at(points)
    stepper = Stepper(optimal_process(solution), rng, step_size, _SHARE, lambda x: -log.evaluate(x)[1])
    stepper.run(swarm, step_size * np.arange(1, log.steps + 1), record)
    return swarm.points


@np.errstate(all="ignore")
def _euler_chain(
    log: _Log, points: Array, schedule: _Schedule, step_size: float, rng: np.random.Generator
) -> Array:
    """With replicas, the first half of the columns descends and the second half is hot."""
    paths, copies = points.shape[1], 2 if isinstance(schedule, ReplicaExchange) else 1
    points = np.tile(points, copies)
    values, gradient = log.evaluate(points)
    bound = _RUNAWAY * (
        abs(points).max() + step_size * abs(gradient).max() + math.sqrt(step_size * schedule.beta)
    )
    check = StabilityCheck(f"step_size={step_size:g}", paired=False)

    def drift(points: Array) -> Array:
        return -log.landscape.with_gradient(points)[1]

    for step in range(log.steps):
        before, earlier, moves = points, gradient, -step_size * gradient
        spread = np.array([step_size * schedule.temperature(step)])
        points = euler_step(points[:, -paths:], moves[:, -paths:], spread, rng)
        if copies == 2:
            points = np.hstack([before[:, :paths] + moves[:, :paths], points])
        values, gradient = log.evaluate(points)
        sound = (
            np.isfinite(values**2) & np.isfinite(gradient).all(axis=0) & (abs(points) <= bound).all(axis=0)
        )
        if not sound.all():
            lost, axes = sound.argmin(), COORDINATES[: len(points)]
            raise ConvergenceError(
                f"The Euler chain diverged at step {step + 1}: a path went from "
                f"{described(axes, before[:, lost])} to {described(axes, points[:, lost])}, where f is "
                f"{values[lost]:.3g}. Shorten step_size={step_size:g} or lower the temperature; the "
                "landscape must be finite and bounded below."
            )
        check(
            drift,
            points,
            points - before,
            earlier - gradient,
            step_size,
            f"The Euler chain diverged at step {step + 1}",
        )
        if copies == 2:
            swapped = np.flatnonzero(values[paths:] < values[:paths])
            for array in points, values, gradient:
                array[..., np.r_[swapped, swapped + paths]] = array[..., np.r_[swapped + paths, swapped]]
        log.record(step, points[:, :paths], values[:paths], copies * (step + 1))
    return points[:, :paths]
