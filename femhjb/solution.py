"""What `solve` returns."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
from skfem import Mesh

from femhjb.adaptive.evolution import evolve
from femhjb.adaptive.gap import relaxation_rate
from femhjb.adaptive.hitting import HittingTimes
from femhjb.adaptive.inquiry import Inquiry
from femhjb.adaptive.level import Level
from femhjb.adaptive.loop import Outcome, Round
from femhjb.adaptive.starts import FunctionLaw, Spread
from femhjb.adaptive.stationary import assess_density
from femhjb.adaptive.validity import holding_cells, require_held, require_stationary
from femhjb.density import Density, gibbs_density
from femhjb.fem.law import Law
from femhjb.functions.function import as_function
from femhjb.hjb.relaxation import mean_diagonal
from femhjb.hjb.scheme import Scheme
from femhjb.hjb.value import ValueFunction
from femhjb.paths.process import Process
from femhjb.paths.simulation import Paths, simulate
from femhjb.paths.stepping import starting_points
from femhjb.plotting.export import export_solution
from femhjb.plotting.plot import plot_solution
from femhjb.plotting.summary import solution_html, solution_text
from femhjb.problems.fixed_policy import temperature_control
from femhjb.problems.policies import Policy
from femhjb.support.arrays import Array
from femhjb.support.errors import InputError
from femhjb.support.errstate import default_errstate_in_methods
from femhjb.support.points import as_points, as_result
from femhjb.support.validation import number

__all__ = ["Solution", "tolerance"]

_FINEST_TOLERANCE = 1e-11
_LAW_SHARE = 0.8  # of a density's tolerance; the rest is for integration


def tolerance(asked: float | None, default: float) -> float:
    """A user's ``tol``, checked."""
    tol = default if asked is None else number("tol", asked, positive=True)
    if not _FINEST_TOLERANCE <= tol < 1:
        raise InputError(
            f"tol must be at least {_FINEST_TOLERANCE:g}, which rounding allows, and below 1, not {tol:g}."
        )
    return tol


@default_errstate_in_methods
class Solution:
    """A value function with its optimal policy.

    Points have shape ``(n, dim)``, in 1D also ``(n,)``; one bare point gives one result. On a finite
    horizon ``t`` is the time, 0 by default.

    Attributes:
        problem: The problem that was solved.
        error: The estimated error of the value, relative to ``max(1, abs(v))``.
        tol: The tolerance that was met, or None if none was enforced.
        center, radius: The ball in which the solution holds, or None on a given mesh.
        history: The ``unknowns``, ``error`` and ``seconds`` of each mesh on the way.

    ``level``, ``at`` and ``process`` serve femhjb's other modules, and may change with any release.
    """

    def __init__(self, level: Level, error: float, history: tuple[Round, ...], tol: float | None) -> None:
        self.level = level.bare()
        self.error, self.history, self.tol = error, history, tol
        self.problem, ball = level.setting.problem, level.setting.ball
        self.center: Array | None = None if ball is None else ball.center
        self.radius: float | None = None if ball is None else float(ball.radius)
        self._densities: dict[float, Density] = {}

    def __repr__(self) -> str:
        return solution_text(self)

    def _repr_html_(self) -> str:
        return solution_html(self)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the functions alone, without the matrices and densities that can be made again."""
        old = self.level
        low, high = (
            replace(solved.bare(), scheme=Scheme(self.problem, solved.value.space, solved.scheme.whole_space))
            for solved in (old.low, old.high)
        )
        level = Level(replace(old.setting, progress=None), old.geometry, old.tol).holding(low, high)
        return Solution, (level, self.error, self.history, self.tol)

    @property
    def mesh(self) -> Mesh:
        return self.level.geometry.mesh

    @property
    def degree(self) -> int:
        return self.level.setting.degree

    @property
    def unknowns(self) -> int:
        return self.level.answer.value.space.size

    def holds(self, points: Any) -> Any:
        """Whether the solution holds at each point."""
        points, single = as_points(points, self.problem.dim)
        return as_result(holding_cells(self.level, points) >= 0, single)

    def value(self, points: Any, t: float | None = None) -> Any:
        """v, of shape ``(n,)``."""
        points, cells, single = self._locate(points)
        return as_result(self.problem.sign * self.at(t)(points, cells), single)

    def gradient(self, points: Any, t: float | None = None) -> Array:
        """∇v, of shape ``(n, dim)``."""
        points, cells, single = self._locate(points)
        return as_result(self.problem.sign * self.at(t).gradient(points, cells), single)

    def hessian(self, points: Any, t: float | None = None) -> Array:
        """D²v, of shape ``(n, dim, dim)``."""
        points, cells, single = self._locate(points)
        return as_result(self.problem.sign * self.at(t).hessian(points, cells), single)

    def temperature(self, points: Any, t: float | None = None) -> Any:
        """Half the variance that the optimal process gains per unit of time and per coordinate, ``(n,)``."""
        points, cells, single = self._locate(points)
        return as_result(mean_diagonal(self.at(t).response(points, cells).diffusion), single)

    def policy(self, points: Any, t: float | None = None) -> Policy:
        """The optimal law of the control at each point."""
        points, cells, single = self._locate(points)
        policy = self.at(t).policy(points, cells)
        return policy.single() if single else policy

    def stationary_density(self, *, tol: float | None = None) -> Density:
        """The density that the optimal process settles to, within ``tol`` in total variation.

        ``tol`` is the solution's by default. The value function is refined privately if need be.
        """
        asked = tolerance(tol, self.level.tol)
        if asked not in self._densities:
            require_stationary(self.level, "stationary density")
            if (thermal := temperature_control(self.problem)) and np.ptp(thermal.temperature_range) == 0:
                self._densities[asked] = gibbs_density(
                    thermal.landscape,
                    thermal.temperature_range[0],
                    tol=asked,
                    geometry=self.level.geometry if self.radius is None else None,
                    survey=self.level.setting.survey,
                )
            else:

                def present(outcome: Outcome[Any]) -> Density:
                    return self._density(outcome.result, outcome.error, asked)

                inquiry = self._inquiry(tol, _LAW_SHARE)
                assess = partial(assess_density, tol=min(inquiry.tol, 1e-3) if inquiry.enforced else 1e-3)
                self._densities[asked] = present(
                    inquiry.settle(assess, "stationary density", present, math.inf)
                )
        return self._densities[asked]

    def evolve(self, start: Any, times: Any, *, tol: float | None = None) -> Any:
        """The density of the optimal process at each of the ``times``, within ``tol`` in total variation.

        ``start`` is a point, a `Density`, or a function to which the first density is proportional.
        Returns a list of densities, or one density for one bare time.
        """
        asked, given = tolerance(tol, self.level.tol), np.array(times, object)
        moments = [number("times", time, non_negative=True) for time in given.flat]
        if given.ndim > 1:
            raise InputError(f"times must be one time or a list of them, not of shape {given.shape}.")
        if self.problem.horizon is not None:
            self.at(max(moments, default=0))
        if self.problem.exit_value is not None:
            raise InputError("A process that stops at the boundary loses its density. Use simulate.")
        first = self._start(start, asked)
        if 0 in moments and not isinstance(first, Density):
            raise InputError("A point has no density at time 0. Ask for later times only.")
        later = np.setdiff1d(moments, 0)

        def present(laws: list[tuple[Law, float]]) -> Any:
            found = {time: self._density(*law, asked) for time, law in zip(later, laws, strict=True)}
            densities = [found.get(time, first) for time in moments]
            return densities if given.ndim else densities[0]

        if not later.size:
            return present([])
        origin = Spread(first.law.geometry, first.log) if isinstance(first, Density) else first
        return evolve(self._inquiry(tol, _LAW_SHARE), origin, later, present)

    def relaxation_rate(self, *, tol: float | None = None) -> float:
        """The spectral gap of the optimal process's generator, to a relative error of ``10 * tol``."""
        require_stationary(self.level, "relaxation rate")
        return relaxation_rate(self._inquiry(tol))

    def hitting_time(self, region: Any, *, tol: float | None = None) -> Callable[[Any], Any]:
        """The mean time to reach a ``region`` such as ``"x < -1"``, as a function of the starting points.

        Its relative error is at most ``100 * tol``. It refines its mesh for the points that it is given.
        """
        require_stationary(self.level, "mean hitting time")
        times = HittingTimes(self._inquiry(tol), region)

        def mean_time(points: Any) -> Any:
            points, _, single = self._locate(points)
            return as_result(times(points), single)

        return mean_time

    def simulate(
        self, start: Any, duration: float, *, paths: int = 1000, seed: Any = None, step: float | None = None
    ) -> Paths:
        """Sample paths of the optimal process from ``start``: one point, or one for each path.

        By default the steps adapt, to keep their bias below the sampling error; ``step`` fixes their length.
        """
        starts = starting_points(start, self.problem.dim, paths)
        self._locate(starts.T)
        return simulate(self.process, starts, duration, seed=seed, step=step)

    @cached_property
    def process(self) -> Process:
        """The tabulated policy behind `simulate` and `femhjb.anneal`."""
        return Process(self.level.answer.timeline, self.center, self.radius)

    def plot(self, path: Any = None, **options: Any) -> Any:
        """Show the solution or, given a ``path``, write a ``.png``, ``.pdf`` or ``.svg`` picture.

        The options are ``panels``, ``bounds``, ``title``, ``cmap``, ``ax`` and ``density``, and on a finite
        horizon ``t`` and ``start``. `femhjb.plotting.plot.plot_solution` describes them.
        """
        return plot_solution(self, path, **options)

    def export(self, path: Any, **options: Any) -> Path:
        """Write the fields for ParaView or pyvista. See `femhjb.plotting.export.export_solution`."""
        return export_solution(self, path, **options)

    def save(self, path: Any) -> Path:
        """Write one ``.npz`` file, from which `femhjb.load` restores the solution."""
        from femhjb.storage import save

        return save(self, path)

    def at(self, t: float | None) -> ValueFunction:
        """The finite-element function behind the answers at one time."""
        horizon = self.problem.horizon
        if t is not None and horizon is None:
            raise InputError(
                f"t={t!r} was given, but this problem has no horizon and does not depend on time."
            )
        time = 0.0 if t is None else number("t", t)
        if horizon is not None and not -1e-12 <= time / horizon <= 1 + 1e-12:
            raise InputError(f"t must lie between 0 and the horizon {horizon:g}, not at {time:g}.")
        return self.level.answer.timeline.at(min(max(time, 0.0), horizon or 0.0))

    def _inquiry(self, tol: float | None, share: float = 1.0) -> Inquiry:
        """It gets a copy of the level to refine, so that the solution stays as it is."""
        enforced = tol is not None or self.tol is not None
        return Inquiry(self.level.bare(), share * tolerance(tol, self.level.tol), enforced)

    def _start(self, start: Any, tol: float) -> Density | Array:
        """A user's start as a density, or as a point ``(dim, 1)``. A bare number in 1D is a point."""
        dim = self.problem.dim
        if isinstance(start, Density):
            if start.dim != dim:
                raise InputError(f"start has dim={start.dim}, but the problem has dim={dim}.")
            return start
        if isinstance(start, str) or callable(start) or hasattr(start, "free_symbols"):
            function = as_function(start, name="start", dim=dim, parameters=self.problem.parameters)
            return self._density(FunctionLaw(self.level.geometry, function), 0.0, tol)
        point = self._locate(start)[0]
        if point.shape[1] != 1:
            raise InputError(
                f"start must be one point, a density or a function, not {point.shape[1]} points."
            )
        return point

    def _density(self, law: Law, error: float, tol: float) -> Density:
        return Density(
            law,
            tol=tol,
            error=error,
            whole_space=self.radius is not None,
            center=self.center,
            radius=self.radius,
            landscape=thermal.landscape if (thermal := temperature_control(self.problem)) else None,
            parameters=self.problem.parameters,
            survey=self.level.setting.survey,
        )

    def _locate(self, points: Any) -> tuple[Array, Array, bool]:
        points, single = as_points(points, self.problem.dim)
        return points, require_held(self.level, points), single
