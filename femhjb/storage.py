"""Saving a solution and loading it again. docs/file-formats.md describes the file.

Fields are stored cell by cell, beside the reference points at which they were taken, so that a file
depends neither on how unknowns are numbered nor on where an element has its nodes.
"""

import math
import os
from pathlib import Path
from typing import Any

import numpy as np

from femhjb.adaptive.level import Ball, Level, Setting, Solved
from femhjb.adaptive.limits import allowed_unknowns
from femhjb.adaptive.loop import Round
from femhjb.evaluation import with_policy
from femhjb.fem.space import Space
from femhjb.functions.formulas.statements import pinned
from femhjb.functions.function import Function
from femhjb.hjb.scheme import Scheme
from femhjb.hjb.value import Timeline, ValueFunction
from femhjb.mesh.generation import simplex_mesh
from femhjb.mesh.geometry import Geometry
from femhjb.problems.base import Problem
from femhjb.problems.controls.sets import Actions, control_names
from femhjb.problems.files import as_plain, from_table
from femhjb.problems.fixed_policy import FixedPolicy, Model, controls_of, model_of, temperature_control
from femhjb.solution import Solution
from femhjb.support.archive import Archive, opened, write_archive
from femhjb.support.arrays import Array
from femhjb.support.errors import InputError
from femhjb.support.validation import COORDINATES, described, integer, mapped, number, quoted
from femhjb.survey import survey

__all__ = ["load", "save"]

_CALLABLE = {"callable": True}
_PROBES = 128
_SETTINGS = ("temperature_range", "controls", "discount", "exploration", "horizon")
_PAYMENTS = ("landscape", "cost", "reward", "terminal", "exit_value")


def save(solution: Solution, path: str | os.PathLike[str]) -> Path:
    """Write one ``.npz`` file with no pickle in it. A write that fails leaves the old file whole."""
    return write_archive(path, *_contents(solution))


def load(path: str | os.PathLike[str], problem: Any = None, *, policy: Any = None) -> Solution:
    """Restore a saved solution.

    Python callables are not saved. Give the ``problem`` again if it had any, and likewise the ``policy``
    of a result of `evaluate`. Both are checked against samples of the saved ones.
    """
    if isinstance(problem, FixedPolicy):
        problem, policy = problem.model, problem.rule.source
    with opened(path) as archive:
        header = archive.header
        if "syntax" not in header:
            header = mapped(header, lambda value: pinned(value) if isinstance(value, str) else value)
        return _solution(archive, header, "", problem, policy)


def _contents(solution: Solution) -> tuple[dict[str, Any], dict[str, Array]]:
    """The header and the arrays. A solution that serves as the policy is nested in both."""
    level, problem = solution.level, solution.problem
    arguments, probes = problem.arguments(), _probes(problem, level.geometry)
    policy = arguments.pop("policy", None)
    arrays = {
        "points": solution.mesh.p,
        "cells": solution.mesh.t,
        "history": np.array(solution.history, float),
        "probes": probes,
        "samples": _samples(problem, probes),
    }
    for name, solved in ("low", level.low), ("high", level.high):
        arrays |= {f"{name}.{key}": array for key, array in _fields(solved).items()}
    if isinstance(policy, Solution):
        policy, nested = _contents(policy)
        arrays |= {f"policy.{key}": array for key, array in nested.items()}
    header = {
        "syntax": 2,
        "problem": arguments,
        "policy": policy,
        "dim": problem.dim,
        "degree": solution.degree,
        "center": solution.center,
        "radius": solution.radius,
        "adapt": bool(level.setting.adapt),
        "max_unknowns": level.setting.max_unknowns,
        "error": solution.error,
        "tol": level.tol,
        "enforced_tol": solution.tol,
    }
    return mapped(as_plain(header), lambda value: _CALLABLE if callable(value) else value), arrays


def _fields(solved: Solved) -> dict[str, Array]:
    snapshots, space = solved.timeline.snapshots, solved.timeline.space
    fields = {
        "nodes": space.element.nodes,
        "times": solved.timeline.times,
        "offsets": np.array([snapshot.offset for snapshot in snapshots]),
        "values": np.array([snapshot.values for snapshot in snapshots])[:, space.dofs],
        "viscosity": np.array(solved.scheme.viscosity, float),
    }
    if solved.value.rates is not None:
        fields["rates"] = np.array([snapshot.rates for snapshot in snapshots])[:, space.dofs]
    if solved.wall_effect is not None:
        fields["wall_effect"] = solved.wall_effect[space.dofs]
    return fields


def _solution(archive: Archive, header: dict[str, Any], prefix: str, model: Any, policy: Any) -> Solution:
    problem = _problem(archive, header, model, policy)
    dim = problem.dim
    probes = archive.array(f"{prefix}probes", None, None)
    _require_same(problem, probes, archive.array(f"{prefix}samples", None, probes.shape[1], finite=False))

    points = archive.array(f"{prefix}points", dim, None)
    cells = archive.array(f"{prefix}cells", dim + 1, None)
    if cells.min() < 0 or cells.max() >= points.shape[1] or (np.diff(cells, axis=0) <= 0).any():
        raise ValueError("its cells do not list vertices in ascending order")
    geometry, ball = Geometry(simplex_mesh(points, cells)), None
    if header["radius"] is not None:
        center = np.array([number("center", x) for x in header["center"]]).reshape(dim)
        ball = Ball(center, number("radius", header["radius"], positive=True))
    degree = integer("degree", header["degree"], low=1, high=10)
    thermal = temperature_control(problem) if ball else None
    found = survey(thermal.landscape, thermal.temperature_range[1]) if thermal else None
    limit = allowed_unknowns(header["max_unknowns"], dim)
    setting = Setting(problem, degree, ball, header["adapt"], limit, survey=found)
    low, high = (
        _solved(archive, f"{prefix}{name}.", setting, geometry, order)
        for name, order in zip(("low", "high"), setting.degrees, strict=True)
    )
    level = Level(setting, geometry, number("tol", header["tol"], positive=True)).holding(low, high)
    rounds = archive.array(f"{prefix}history", None, 3, finite=False).tolist()
    history = tuple(Round(int(unknowns), error, seconds) for unknowns, error, seconds in rounds)
    tol = header["enforced_tol"] and number("tol", header["enforced_tol"], positive=True)
    return Solution(level, float(header["error"]), history, tol)


def _solved(archive: Archive, prefix: str, setting: Setting, geometry: Geometry, degree: int) -> Solved:
    problem, count = setting.problem, math.comb(degree + geometry.dim, degree)
    nodes, times = archive.array(f"{prefix}nodes", geometry.dim, count), archive.array(f"{prefix}times", None)
    values = archive.array(f"{prefix}values", len(times), count, geometry.cells)  # bounds the space's size
    space = Space(geometry, degree)

    def vectors(local: Array) -> Array:
        moved = not np.array_equal(nodes, space.element.nodes)
        return space.gather(np.linalg.inv(space.element.basis(nodes)) @ local if moved else local)

    rates: Any = [None] * len(times)
    if problem.horizon is not None:
        rates = vectors(archive.array(f"{prefix}rates", *values.shape))
    effect = None
    if f"{prefix}wall_effect" in archive:
        effect = vectors(archive.array(f"{prefix}wall_effect", *values.shape[1:]))
    offsets = archive.array(f"{prefix}offsets", len(times)).tolist()
    rows = zip(vectors(values), offsets, times.tolist(), rates, strict=True)
    scheme = Scheme(problem, space, setting.ball is not None, float(archive.array(f"{prefix}viscosity")))
    timeline = Timeline(tuple(ValueFunction(problem, space, *row) for row in rows))
    return Solved(timeline, scheme, wall_effect=effect)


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


def _probes(problem: Problem, geometry: Geometry) -> Array:
    """Rows of coordinates, a time and controls: points all over the mesh, where functions are compared."""
    rng, controls = np.random.default_rng(0), controls_of(model_of(problem))
    corners = geometry.corners[..., np.resize(rng.permutation(geometry.cells), _PROBES)]
    points = (corners * rng.dirichlet(np.ones(geometry.dim + 1), _PROBES).T).sum(axis=1)
    if isinstance(controls, Actions):
        chosen = rng.choice(controls.table, _PROBES, axis=1)
    else:
        chosen = np.array([rng.permutation(side.spread(_PROBES)) for side in controls])
    return np.vstack([points, rng.random(_PROBES) * (problem.horizon or 0), chosen])


def _samples(problem: Problem, probes: Array) -> Array:
    """Each of the problem's functions at the probes, ``(functions, probes)``."""
    names = ("t", *control_names(controls_of(model_of(problem))))
    extra = dict(zip(names, probes[problem.dim :], strict=True))
    return np.array([function(probes[: problem.dim], **extra) for function in _functions(problem)])


def _require_same(problem: Problem, probes: Array, saved: Array) -> None:
    found = _samples(problem, probes)
    if found.shape != saved.shape:
        raise InputError(
            f"it was solved with {len(saved)} functions, not {len(found)}. Give the same problem."
        )
    for function, ours, theirs in zip(_functions(problem), found, saved, strict=True):
        typical = np.median(abs(np.nan_to_num(theirs, posinf=0, neginf=0)))
        if not (agree := np.isclose(ours, theirs, 1e-11, 1e-11 * typical, equal_nan=True)).all():
            first = agree.argmin()
            place = described(COORDINATES[: problem.dim], probes[: problem.dim, first])
            raise InputError(
                f"it was solved with another function than {quoted(function.source)}, which at {place} gives "
                f"{ours[first]:.12g} in place of {theirs[first]:.12g}. Give the same problem."
            )


def _functions(problem: Problem) -> tuple[Function, ...]:
    """A solution that serves as the policy is left out, as it has samples of its own."""
    nested = isinstance(problem, FixedPolicy) and isinstance(problem.rule.source, Solution)
    return model_of(problem).functions if nested else problem.functions
