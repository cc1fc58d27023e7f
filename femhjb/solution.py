"""What `solve` returns."""

from collections.abc import Callable
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy.spatial import KDTree
from skfem import Mesh

from femhjb.adaptive.estimate import ErrorEstimate
from femhjb.adaptive.loop import refine_until
from femhjb.adaptive.options import Options
from femhjb.adaptive.pair import DegreePair
from femhjb.density import Density, gibbs_density
from femhjb.estimators.backward import representable
from femhjb.estimators.density import estimate_density
from femhjb.estimators.evolution import Laws, evolve
from femhjb.estimators.gap import estimate_gap
from femhjb.estimators.hitting import HittingTimes
from femhjb.estimators.policy import estimate_policy
from femhjb.estimators.starts import FunctionLaw, Spread
from femhjb.fem.law import Law
from femhjb.fem.leaves import Peaks
from femhjb.fem.space import Space
from femhjb.functions.function import Function, as_function
from femhjb.hjb.pointwise import mean_diagonal
from femhjb.hjb.value import ValueFunction
from femhjb.paths.process import Process
from femhjb.paths.simulation import Paths, simulate
from femhjb.paths.stepping import starting_points
from femhjb.plotting.export import export_solution
from femhjb.plotting.plot import plot_solution
from femhjb.plotting.summary import as_html, as_text
from femhjb.problems.base import temperature_range
from femhjb.problems.policies import Policy
from femhjb.problems.samples import Samples
from femhjb.result import Result
from femhjb.saving import save
from femhjb.support.arrays import Array
from femhjb.support.errors import InputError
from femhjb.support.errstate import default_errstate, default_errstate_in_methods
from femhjb.support.points import as_points, as_result
from femhjb.support.validation import number

__all__ = ["Solution", "optimal_process", "tolerance"]

_FINEST_TOLERANCE = 1e-11
_RARE_SHARE = 30  # tolerances, in total variation, for a rare set whose mass may err by 100 of them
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
    """

    def __init__(self, result: Result) -> None:
        self._result, self._pair = result, result.pair
        self.problem: Any = result.pair.problem
        self.error, self.history = result.error, result.history
        self.tol = result.pair.tol if result.options.enforced else None
        self.domain = result.pair.domain
        self.center, self.radius = self.domain.center, self.domain.radius
        self._densities: dict[float, Density] = {}

    def __repr__(self) -> str:
        return as_text(self)

    def _repr_html_(self) -> str:
        return as_html(self)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the functions alone, without the matrices and densities that can be made again."""
        result, (low, high) = self._result, (self._pair.low, self._pair.high)
        pair = DegreePair(low, high, self.degree, time_share=self._pair.time_share)
        return Solution, (result._replace(pair=pair, options=result.options._replace(progress=None)),)

    @property
    def mesh(self) -> Mesh:
        return self._pair.geometry.mesh

    @property
    def degree(self) -> int:
        return self._pair.degree

    @property
    def unknowns(self) -> int:
        return self._pair.answer.space.size

    def holds(self, points: Any) -> Any:
        """Whether the solution holds at each point."""
        points, single = as_points(points, self.problem.dim)
        return as_result(self.domain.locate(self._pair.geometry, points) >= 0, single)

    def value(self, points: Any, t: float | None = None) -> Any:
        """v, of shape ``(n,)``."""
        points, cells, single = self._locate(points)
        return as_result(
            self.problem.sign * self._pair.answer.timeline.at(self._time(t))(points, cells), single
        )

    def gradient(self, points: Any, t: float | None = None) -> Array:
        """∇v, of shape ``(n, dim)``."""
        points, cells, single = self._locate(points)
        value = self._pair.answer.timeline.at(self._time(t))
        return as_result(self.problem.sign * value.gradient(points, cells), single)

    def hessian(self, points: Any, t: float | None = None) -> Array:
        """D²v, of shape ``(n, dim, dim)``."""
        value, points, cells, single = self._for_policy(points, t)
        return as_result(self.problem.sign * value.hessian(points, cells), single)

    def temperature(self, points: Any, t: float | None = None) -> Any:
        """Half the variance that the optimal process gains per unit of time and per coordinate, ``(n,)``."""
        value, points, cells, single = self._for_policy(points, t)
        return as_result(mean_diagonal(value.response(points, cells).diffusion), single)

    def policy(self, points: Any, t: float | None = None) -> Policy:
        """The optimal law of the control at each point.

        Like `temperature` and `hessian`, it refines a private copy of v when it is first called, if need be.
        """
        value, points, cells, single = self._for_policy(points, t)
        policy = value.policy(points, cells)
        return policy.single() if single else policy

    def stationary_density(self, *, tol: float | None = None) -> Density:
        """The density that the optimal process settles to, within ``tol`` in total variation.

        ``tol`` is the solution's by default. The value function is refined privately if need be.
        """
        (asked, options), pair = self._request(tol, "stationary density"), self._pair
        if asked in self._densities:
            return self._densities[asked]
        if self.problem.landscape and np.ptp(span := temperature_range(self.problem)) == 0:
            geometry = None if pair.far_cells.size else pair.geometry
            density = gibbs_density(
                self.problem.landscape, span[0], tol=asked, geometry=geometry, survey=pair.domain.survey
            )
        else:
            density = self._stationary(pair, asked, options)
        return self._densities.setdefault(asked, density)

    def evolve(self, start: Any, times: Any, *, tol: float | None = None) -> Any:
        """The density of the optimal process at each of the ``times``, within ``tol`` in total variation.

        ``start`` is a point, a `Density`, or a function to which the first density is proportional.
        Returns a list of densities, or one density for one bare time.
        """
        (asked, options), given = self._request(tol), np.array(times, object)
        moments = [number("times", time, non_negative=True) for time in given.flat]
        if given.ndim > 1:
            raise InputError(f"times must be one time or a list of them, not of shape {given.shape}.")
        if self.problem.horizon is not None:
            self._time(max(moments, default=0))
        if self.problem.exit_value is not None:
            raise InputError("A process that stops at the boundary loses its density. Use simulate.")
        first = self._start(start, asked)
        if 0 in moments and not isinstance(first, Density):
            raise InputError("A point has no density at time 0. Ask for later times only.")
        later = np.setdiff1d(moments, 0)

        def present(laws: Laws) -> Any:
            found = {time: self._density(*law, asked) for time, law in zip(later, laws, strict=True)}
            densities = [found.get(time, first) for time in moments]
            return densities if given.ndim else densities[0]

        if not later.size:
            return present([])
        origin = Spread(first.law, first.log, first.peaks) if isinstance(first, Density) else first
        outcome = evolve(self._pair, origin, later, _LAW_SHARE * asked, options)
        return outcome.require(lambda _, found: present(found.result))

    def relaxation_rate(self, *, tol: float | None = None) -> float:
        """The spectral gap of the optimal process's generator, to a relative error of ``10 * tol``."""
        asked, options = self._request(tol, subject := "relaxation rate")
        outcome = refine_until(self._pair, partial(estimate_gap, tol=asked), asked, options, subject)
        return outcome.require(lambda _, found: float(representable(np.array(found.result), subject)))

    def hitting_time(self, region: Any, *, tol: float | None = None) -> Callable[[Any], Any]:
        """The mean time to reach a ``region`` such as ``"x < -1"``, as a function of the starting points.

        Its relative error is at most ``100 * tol``. It refines its mesh for the points that it is given.
        """
        times = HittingTimes(self._pair, region, *self._request(tol, "mean hitting time"))

        @default_errstate()
        def mean_time(points: Any) -> Any:
            points, _, single = self._locate(points)
            self._require_unchanged()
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
        return simulate(optimal_process(self), starts, duration, seed=seed, step=step)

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
        return save(self._result, path)

    @cached_property
    def _process(self) -> Process:
        """The optimal process, under a value function that is refined until its policy meets ``tol``."""
        pair, options = self._pair, self._result.options

        def process(refined: DegreePair, _: Any = None) -> Process:
            return Process(refined.answer.timeline, self.domain)

        def best(refined: DegreePair, estimate: ErrorEstimate[None]) -> Any:
            unenforced = self._result._replace(pair=refined, options=options._replace(enforced=False))
            return Solution(unenforced) if outcome.failure else process(refined)

        if not options.enforced:
            return process(pair)
        outcome = refine_until(pair, partial(estimate_policy, tol=pair.tol), pair.tol, options, "policy")
        return outcome.require(best)

    def _for_policy(self, points: Any, t: float | None) -> tuple[ValueFunction, Array, Array, bool]:
        (points, cells, single), time = self._locate(points), self._time(t)
        value = optimal_process(self).timeline.at(time)
        if value.space.geometry is not self._pair.geometry:
            cells = value.space.geometry.locate(points)
        return value, points, cells, single

    def _time(self, t: float | None) -> float:
        horizon = self.problem.horizon
        if t is not None and horizon is None:
            raise InputError(
                f"t={t!r} was given, but this problem has no horizon and does not depend on time."
            )
        time = 0.0 if t is None else number("t", t)
        if horizon is not None and not -1e-12 <= time / horizon <= 1 + 1e-12:
            raise InputError(f"t must lie between 0 and the horizon {horizon:g}, not at {time:g}.")
        return min(max(time, 0.0), horizon or 0.0)

    def _require_unchanged(self) -> None:
        self._result.samples.require_unchanged(self._pair.tol)

    def _request(self, tol: float | None, long_run: str = "") -> tuple[float, Options]:
        """The tolerance and the options for a further quantity, which may be one of the ``long_run``."""
        asked, options = tolerance(tol, self._pair.tol), self._result.options
        self._require_unchanged()
        if long_run and self.problem.horizon is not None:
            raise InputError(
                f"A problem with a horizon has no {long_run}, as its policy changes in time. Use evolve."
            )
        if long_run and self.problem.exit_value is not None:
            raise InputError(f"A process that stops at the boundary has no {long_run}. Leave exit_value out.")
        if long_run and (pieces := self._pair.geometry.pieces) > 1:
            raise InputError(
                f"The mesh has {pieces} separate pieces, between which the process cannot move, so there is "
                f"no one {long_run}. Solve on each piece alone."
            )
        return asked, options._replace(enforced=options.enforced or tol is not None)

    def _stationary(self, pair: DegreePair, tol: float, options: Options, focus: Any = None) -> Density:
        goal = _LAW_SHARE * tol if focus is None else min(_RARE_SHARE * tol, 0.1)
        estimator = partial(
            estimate_density, tol=goal if options.enforced else 1e-3, adapt=options.adapt, focus=focus
        )
        outcome = refine_until(
            pair, estimator, goal, options, "weight of a rare well" if focus else "stationary density"
        )
        refined = None if focus else partial(self._for_rare_wells, tol, options)
        return outcome.require(lambda _, found: self._density(found.result, found.error, tol, None, refined))

    def _for_rare_wells(self, tol: float, options: Options, condition: Function, wells: Array) -> Density:
        """A density whose mass is relatively right where a ``condition`` holds, as at the ``wells``."""

        def focus(space: Space) -> Array:
            held = condition(space.points) != 0
            held.flat[KDTree(space.points.reshape(space.dim, -1).T).query(wells.T)[1]] = True
            return held

        return self._stationary(self._pair.within(self.domain.holding(wells[:, :1])), tol, options, focus)

    def _start(self, start: Any, tol: float) -> Density | Array:
        """A user's start as a density, or as a point ``(dim, 1)``. A bare number in 1D is a point."""
        dim = self.problem.dim
        if isinstance(start, Density):
            if start.dim != dim:
                raise InputError(f"start has dim={start.dim}, but the problem has dim={dim}.")
            return start
        if isinstance(start, str) or callable(start) or hasattr(start, "free_symbols"):
            function = as_function(start, name="start", dim=dim, parameters=self.problem.parameters)
            law = FunctionLaw(self._pair.geometry, function)
            return self._density(law, 0.0, tol, law.peaks(tol), samples=Samples.of((function,), law.geometry))
        point = self._locate(start)[0]
        if point.shape[1] != 1:
            raise InputError(
                f"start must be one point, a density or a function, not {point.shape[1]} points."
            )
        return point

    def _density(
        self,
        law: Law,
        error: float,
        tol: float,
        peaks: Peaks | None = None,
        refined: Any = None,
        samples: Samples | None = None,
    ) -> Density:
        return Density(
            law,
            tol=tol,
            error=error,
            domain=self.domain,
            landscape=self.problem.landscape,
            parameters=self.problem.parameters,
            refined=refined,
            samples=samples or self._result.samples,
            peaks=peaks,
        )

    def _locate(self, points: Any) -> tuple[Array, Array, bool]:
        points, single = as_points(points, self.problem.dim)
        return points, self.domain.require_held(self._pair.geometry, points), single


def optimal_process(solution: Solution) -> Process:
    """The policy behind a solution's answers, for the modules that run or follow it."""
    solution._require_unchanged()
    return solution._process
