"""The named fields of a solution or a density, which pictures and exports both draw on."""

import logging
import os
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from femhjb.arrays import Array
from femhjb.density import Density, gibbs_density
from femhjb.errors import ConvergenceError, InputError
from femhjb.output.grid import Grid
from femhjb.output.tessellation import Domain, tessellate
from femhjb.problems.functions import Function
from femhjb.problems.temperature import TemperatureControl
from femhjb.problems.validation import number, quoted
from femhjb.solution import Solution

__all__ = ["Subject", "checked_path", "subjects_of"]

_BLOCK = 20_000  # points at which a policy is held at once
_DENSITY_DEGREE = 4


@dataclass(frozen=True, eq=False)
class Subject:
    """A solution at one time, a density, or both. Points are ``(dim, n)`` and fields ``(..., n)``."""

    solution: Solution | None
    density: Density | None
    t: float | None = None

    @property
    def domain(self) -> Domain:
        source = self.solution or self.density
        assert source is not None
        degree = self.solution.degree if self.solution else _DENSITY_DEGREE
        return Domain(source.mesh, degree, source.center, source.radius)

    @property
    def landscape(self) -> Function | None:
        if self.solution and isinstance(self.solution.problem, TemperatureControl):
            return self.solution.problem.landscape
        return self.density.landscape if self.density else None

    @cached_property
    def gibbs(self) -> Density | None:
        """The Gibbs law nearest to the density."""
        if self.density is None or self.landscape is None:
            return None
        return gibbs_density(
            self.landscape,
            self.density.nearest_gibbs().beta,
            tol=self.density.tol,
            geometry=None if self.density.whole_space else self.density.law.geometry,
        )

    def grid(self, box: Array | None = None, detail: float = 1.0) -> Grid:
        """A grid on which the fields look smooth. See `tessellate`."""
        density = self.density
        return tessellate(self.domain, (lambda x: density.log(x.T)) if density else None, box, detail)

    def fields(self, points: Array, vectors: Callable[[Array], Array] | None = None) -> dict[str, Array]:
        """Every field that applies. The gradient and the current are included if ``vectors`` shapes them."""
        blocks = [
            self._fields(block, vectors) for block in np.array_split(points.T, -(-points.shape[1] // _BLOCK))
        ]
        return {name: np.concatenate([block[name] for block in blocks], axis=-1) for name in blocks[0]}

    def _fields(self, points: Array, vectors: Callable[[Array], Array] | None) -> dict[str, Array]:
        fields = {}
        if solution := self.solution:
            policy = solution.policy(points, self.t)
            fields["value"] = solution.value(points, self.t)
            fields["temperature"] = solution.temperature(points, self.t)
            fields["policy_mean"] = policy.mean.T
            fields["policy_variance"] = (
                policy.variance.reshape(-1, 4).T if policy.controls == 2 else policy.variance
            )
            if vectors:
                fields["gradient"] = vectors(solution.gradient(points, self.t).T)
        if self.landscape:
            fields["landscape"] = self.landscape(points.T)
        if self.density:
            fields["log_density"] = self.density.log(points)
            fields["density"] = np.exp(fields["log_density"])
            if vectors:
                fields["current"] = vectors(self.density.current(points).T)
        if self.gibbs:
            fields["nearest_gibbs"] = self.gibbs(points)
        return fields


def subjects_of(solution: Solution, t: Any, count: int, density: bool, start: Any) -> list[Subject]:
    """The solution at the times ``t`` or, on a finite horizon, by default at ``count`` even times."""
    horizon = solution.problem.horizon
    if horizon is None:
        if start is not None:
            raise InputError(
                f"start={quoted(start)} is for a problem with a horizon. "
                "Here, use solution.evolve(start, times), and plot or export those densities."
            )
        solution.at(t)
        return [Subject(solution, _stationary_density(solution) if density else None)]
    if t is None:  # a start at a point has no density at time 0
        t = (
            np.linspace(0, horizon, count)
            if start is None
            else np.linspace(horizon, 0, count, endpoint=False)
        )
    times = sorted({solution.at(number("t", time)).time for time in np.array(t, object).flat})
    if not times:
        raise InputError(f"t must be a time or a list of times, not {quoted(t)}.")
    densities = solution.evolve(start, times) if density and start is not None else [None] * len(times)
    return [Subject(solution, law, time) for law, time in zip(densities, times, strict=True)]


def checked_path(path: Any, suffixes: Collection[str]) -> Path:
    if not isinstance(path, str | os.PathLike) or Path(path).suffix.lower() not in suffixes:
        shown = os.fspath(path) if isinstance(path, os.PathLike) else path
        raise InputError(
            f"path must be the name of a file that ends in {' or '.join(suffixes)}, not {quoted(shown)}."
        )
    return Path(os.path.expanduser(path))


def _stationary_density(solution: Solution) -> Density | None:
    """None if there is no stationary law. A failure to compute one that may exist is raised."""
    try:
        return solution.stationary_density()
    except InputError as reason:
        logging.getLogger("femhjb").info("The density is left out. %s", reason)
        return None
    except ConvergenceError as failure:
        raise ConvergenceError(f"{failure} Or pass density=False to leave it out.", failure.best) from None
