"""Restoring a saved solution. docs/file-formats.md describes the file."""

import math
import os
from typing import Any

import numpy as np

from femhjb.adaptive.discrete import DiscreteSolution
from femhjb.adaptive.loop import Round
from femhjb.adaptive.options import Options, allowed_unknowns
from femhjb.adaptive.pair import DegreePair, degrees
from femhjb.domain.base import Domain
from femhjb.domain.bounded import Bounded
from femhjb.domain.whole_space import WholeSpace, survey_of
from femhjb.evaluation import with_policy
from femhjb.fem.space import Space
from femhjb.functions.formulas.statements import pinned
from femhjb.hjb.value import Timeline, ValueFunction
from femhjb.mesh.generation import simplex_mesh
from femhjb.mesh.geometry import Geometry
from femhjb.problems.base import Problem
from femhjb.problems.controls.sets import control_names
from femhjb.problems.files import as_plain, from_table
from femhjb.problems.fixed_policy import FixedPolicy, Model
from femhjb.problems.samples import Samples
from femhjb.result import Result
from femhjb.saving import saved_functions
from femhjb.solution import Solution
from femhjb.support.archive import Archive, opened
from femhjb.support.arrays import Array
from femhjb.support.errors import InputError
from femhjb.support.errstate import default_errstate
from femhjb.support.validation import integer, mapped, number, quoted

__all__ = ["load"]

_SETTINGS = ("temperature_range", "controls", "discount", "exploration", "horizon")
_PAYMENTS = ("landscape", "cost", "reward", "terminal", "exit_value")


@default_errstate()
def load(path: str | os.PathLike[str], problem: Any = None, *, policy: Any = None) -> Solution:
    """Restore a saved solution.

    Python callables are not saved. Give the ``problem`` again if it had any, and likewise the ``policy``
    of a result of `evaluate`. Both are checked against samples of the saved ones.
    """
    if isinstance(problem, FixedPolicy):
        problem, policy = problem.model, problem.rule.source
    with opened(path) as archive:
        header = archive.header
        if header["version"] == 1:
            header = mapped(header, lambda value: pinned(value) if isinstance(value, str) else value)
        return _solution(archive, header, "", problem, policy)


def _solution(archive: Archive, header: dict[str, Any], prefix: str, model: Any, policy: Any) -> Solution:
    problem = _problem(archive, header, model, policy)
    dim = problem.dim
    probes = archive.array(f"{prefix}probes", None, None)
    _require_same(problem, probes, archive.array(f"{prefix}samples", None, probes.shape[1], finite=False))

    points = archive.array(f"{prefix}points", dim, None)
    cells = archive.array(f"{prefix}cells", dim + 1, None)
    if cells.min() < 0 or cells.max() >= points.shape[1] or (np.diff(cells, axis=0) <= 0).any():
        raise ValueError("its cells do not list vertices in ascending order")
    geometry = Geometry(simplex_mesh(points, cells))
    domain: Domain = Bounded(geometry.mesh, problem.exit_value is not None)
    if header["radius"] is not None:
        center = np.array([number("center", x) for x in header["center"]]).reshape(dim)
        domain = WholeSpace(center, number("radius", header["radius"], positive=True), survey_of(problem))
    degree = integer("degree", header["degree"], low=1, high=10)
    tol = number("tol", header["tol"], positive=True)
    low, high = (
        _solved(archive, f"{prefix}{name}.", problem, domain, geometry, order, tol)
        for name, order in zip(("low", "high"), degrees(degree), strict=True)
    )
    rounds = archive.array(f"{prefix}history", None, 3, finite=False).tolist()
    history = tuple(Round(int(unknowns), error, seconds) for unknowns, error, seconds in rounds)
    limit = allowed_unknowns(header["max_unknowns"], dim)
    options = Options(bool(header["adapt"]), limit, enforced=header["enforced_tol"] is not None)
    samples = Samples.of(problem.functions, geometry, problem)
    return Solution(Result(DegreePair(low, high, degree), options, float(header["error"]), history, samples))


def _solved(
    archive: Archive,
    prefix: str,
    problem: Problem,
    domain: Domain,
    geometry: Geometry,
    degree: int,
    tol: float,
) -> DiscreteSolution:
    count = math.comb(degree + geometry.dim, degree)
    nodes, times = archive.array(f"{prefix}nodes", geometry.dim, count), archive.array(f"{prefix}times", None)
    values = archive.array(f"{prefix}values", len(times), count, geometry.cells)  # bounds the space's size
    space = Space(geometry, degree)

    def vectors(local: Array) -> Array:
        moved = not np.array_equal(nodes, space.element.nodes)
        return space.gather(np.linalg.inv(space.element.basis(nodes)) @ local if moved else local)

    rates: Any = [None] * len(times)
    if problem.horizon is not None:
        rates = vectors(archive.array(f"{prefix}rates", *values.shape))
    offsets = archive.array(f"{prefix}offsets", len(times)).tolist()
    rows = zip(vectors(values), offsets, times.tolist(), rates, strict=True)
    timeline = Timeline(tuple(ValueFunction(problem, space, *row) for row in rows))
    return DiscreteSolution.of(timeline, domain, tol)


def _problem(archive: Archive, header: dict[str, Any], model: Any, policy: Any) -> Problem:
    """The saved problem, or the given one if it has the same settings."""
    arguments, saved_policy = header["problem"], header["policy"]
    if model is None:
        if _has_callable(arguments):
            raise InputError("its problem has a Python callable. Give it again: load(path, problem=...).")
        model = from_table(arguments).problem
    if not isinstance(model, Model):
        raise InputError(f"problem must be a TemperatureControl or a ControlProblem, not {quoted(model)}.")
    ours, theirs = _outline(as_plain(model.arguments()), model.dim), _outline(arguments, header["dim"])
    for key, value in theirs.items():
        if ours[key] != value:
            raise InputError(f"it was solved with {key}={value}, not {ours[key]}. Give the same problem.")

    if isinstance(saved_policy, dict):
        source = policy.problem if isinstance(policy, Solution) else None
        if source is None and _has_callable(saved_policy["problem"]):
            if _outline(saved_policy["problem"], header["dim"]) != ours:
                raise InputError("its policy has a Python callable. Give that solution as policy=...")
            source = model
        policy = _solution(archive, saved_policy | {"policy": None}, "policy.", source, None)
        return with_policy(model, policy, header["tol"])
    if saved_policy is None:
        if policy is not None:
            raise InputError("it holds an optimal solution, not a result of evaluate. Leave policy out.")
        return model
    if policy is None and _has_callable(saved_policy):
        raise InputError("its policy is a Python callable. Give it again: load(path, policy=...).")
    return with_policy(model, saved_policy if policy is None else policy, header["tol"])


def _outline(arguments: dict[str, Any], dim: int) -> dict[str, Any]:
    """All that tells two problems apart, but for the values of their functions."""
    payments = [key for key in _PAYMENTS if key in arguments]
    return {"dim": dim, "payments": payments} | {key: arguments.get(key) for key in _SETTINGS}


def _has_callable(value: Any) -> bool:
    if isinstance(value, dict):
        return value.get("callable") is True or _has_callable(list(value.values()))
    return isinstance(value, list) and any(map(_has_callable, value))


def _require_same(problem: Problem, probes: Array, saved: Array) -> None:
    functions = saved_functions(problem)
    if len(functions) != len(saved):
        raise InputError(
            f"it was solved with {len(saved)} functions, not {len(functions)}. Give the same problem."
        )
    if mismatch := Samples(functions, ("t", *control_names(problem.controls)), probes, saved).mismatch(1e-11):
        raise InputError(f"it was solved with another function: {mismatch}. Give the same problem.")
