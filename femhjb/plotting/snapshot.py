"""The named fields of a solution or a density, which pictures and exports both draw on."""

import logging
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from femhjb.functions.function import Function
from femhjb.mesh.files import in_space
from femhjb.plotting.simplices import Simplices
from femhjb.plotting.tessellation import ClippedMesh, tessellate
from femhjb.problems.temperature import TemperatureControl
from femhjb.support.arrays import Array
from femhjb.support.errors import ConvergenceError, InputError
from femhjb.support.validation import number, quoted

__all__ = ["Snapshot", "common_grid", "snapshots_of"]

_BLOCK = 20_000  # points at which a policy is held at once
_DENSITY_DEGREE = 4


@dataclass(frozen=True, eq=False)
class Snapshot:
    """A `Solution` at one time, a `Density`, or both. Points are ``(dim, n)`` and fields ``(..., n)``."""

    solution: Any
    density: Any
    t: float | None = None

    @property
    def region(self) -> ClippedMesh:
        source = self.solution or self.density
        degree = self.solution.degree if self.solution else _DENSITY_DEGREE
        return ClippedMesh(source.mesh, degree, source.domain)

    @property
    def landscape(self) -> Function | None:
        if self.solution and isinstance(self.solution.problem, TemperatureControl):
            return self.solution.problem.landscape
        return self.density.landscape if self.density else None

    def fields(self, points: Array, names: Collection[str] = ()) -> dict[str, Array]:
        """Those of the named fields that apply, by default all. Vectors have three components."""
        blocks = [
            {name: field() for name, field in self._evaluators(block).items() if not names or name in names}
            for block in np.array_split(points.T, -(-points.shape[1] // _BLOCK))
        ]
        return {name: np.concatenate([block[name] for block in blocks], axis=-1) for name in blocks[0]}

    def _evaluators(self, points: Array) -> dict[str, Callable[[], Array]]:
        """How to compute each field that applies, at points ``(n, dim)``."""
        solution, density, landscape, t = self.solution, self.density, self.landscape, self.t
        policy, logs = cache(lambda: solution.policy(points, t)), cache(lambda: density.log(points))
        fields: dict[str, Callable[[], Array]] = {}
        if solution:
            fields["value"] = lambda: solution.value(points, t)
            fields["temperature"] = lambda: solution.temperature(points, t)
            fields["policy_mean"] = lambda: policy().mean.T
            fields["policy_variance"] = lambda: (
                policy().variance.reshape(-1, 4).T if policy().mean.ndim > 1 else policy().variance
            )
            fields["gradient"] = lambda: in_space(solution.gradient(points, t).T)
        if landscape:
            fields["landscape"] = lambda: landscape(points.T)
        if density:
            fields["log_density"] = logs
            fields["density"] = lambda: np.exp(logs())
            fields["current"] = lambda: in_space(density.current(points).T)
        if density and landscape:
            fields["nearest_gibbs"] = lambda: density.nearest_gibbs_density(points)
        return fields


def common_grid(snapshots: list[Snapshot], box: Array | None = None, detail: float = 1.0) -> Simplices:
    """A grid on which the fields of all look smooth. See `tessellate`."""
    logs = [snapshot.density.log for snapshot in snapshots if snapshot.density]
    return tessellate(snapshots[0].region, logs, box, detail)


def snapshots_of(solution: Any, t: Any, count: int, density: bool, start: Any) -> list[Snapshot]:
    """The solution at the times ``t`` or, on a finite horizon, by default at ``count`` even times."""
    horizon = solution.problem.horizon
    if horizon is None:
        if start is not None:
            raise InputError(
                f"start={quoted(start)} is for a problem with a horizon. "
                "Here, use solution.evolve(start, times), and plot or export those densities."
            )
        _checked_time(solution, t)
        return [Snapshot(solution, _stationary_density(solution) if density else None)]
    if t is None:  # a start at a point has no density at time 0
        t = np.linspace(0, horizon, count) if start is None else np.linspace(horizon, 0, count + 1)[:-1]
    times = sorted({_checked_time(solution, number("t", time)) for time in np.array(t, object).flat})
    if not times:
        raise InputError(f"t must be a time or a list of times, not {quoted(t)}.")
    densities = solution.evolve(start, times) if density and start is not None else [None] * len(times)
    return [Snapshot(solution, law, time) for law, time in zip(densities, times, strict=True)]


def _checked_time(solution: Any, t: float | None) -> float:
    """The solution itself refuses a time at which it has no value."""
    solution.value(np.empty((0, solution.problem.dim)), t)
    return float(np.clip(t or 0, 0, solution.problem.horizon))


def _stationary_density(solution: Any) -> Any:
    """None if there is no stationary law. A failure to compute one that may exist is raised."""
    try:
        return solution.stationary_density()
    except InputError as reason:
        logging.getLogger("femhjb").info("The density is left out. %s", reason)
        return None
    except ConvergenceError as failure:
        raise ConvergenceError(f"{failure} Or pass density=False to leave it out.", failure.best) from None
