"""Writing a result to a file. docs/file-formats.md describes it.

Fields are stored cell by cell, beside the reference points at which they were taken, so that a file
depends neither on how unknowns are numbered nor on where an element has its nodes.
"""

import os
from pathlib import Path
from typing import Any

import numpy as np

from femhjb.adaptive.discrete import DiscreteSolution
from femhjb.functions.function import Function
from femhjb.problems.base import Problem
from femhjb.problems.files import as_plain
from femhjb.problems.fixed_policy import FixedPolicy, Model
from femhjb.result import Result
from femhjb.support.archive import write_archive
from femhjb.support.arrays import Array
from femhjb.support.errors import InputError
from femhjb.support.validation import mapped

__all__ = ["save", "saved_functions"]


def save(result: Result, path: str | os.PathLike[str]) -> Path:
    """Write one ``.npz`` file with no pickle in it. A write that fails leaves the old file whole."""
    return write_archive(path, *_contents(result))


def saved_functions(problem: Problem) -> tuple[Function, ...]:
    """Those that a file has samples of. A solution that serves as the policy has samples of its own."""
    return (problem.model if isinstance(problem, FixedPolicy) and _followed(problem) else problem).functions


def _followed(problem: Problem) -> Result | None:
    return getattr(problem.rule.source, "_result", None) if isinstance(problem, FixedPolicy) else None


def _contents(result: Result) -> tuple[dict[str, Any], dict[str, Array]]:
    """The header and the arrays. A solution that serves as the policy is nested in both."""
    pair, options, problem = result.pair, result.options, result.pair.problem
    if not isinstance(problem, Model | FixedPolicy):
        raise InputError(
            f"Files hold a TemperatureControl or a ControlProblem, not {type(problem).__name__}."
        )
    arguments = problem.arguments()
    policy = arguments.pop("policy", None)
    arrays = {
        "points": pair.geometry.mesh.p,
        "cells": pair.geometry.mesh.t,
        "history": np.array(result.history, float),
        "probes": result.samples.probes,
        "samples": result.samples.values[: len(saved_functions(problem))],
    }
    for name, solved in ("low", pair.low), ("high", pair.high):
        arrays |= {f"{name}.{key}": array for key, array in _fields(solved).items()}
    if followed := _followed(problem):
        policy, nested = _contents(followed)
        arrays |= {f"policy.{key}": array for key, array in nested.items()}
    header = {
        "problem": arguments,
        "policy": policy,
        "dim": problem.dim,
        "degree": pair.degree,
        "center": pair.domain.center,
        "radius": pair.domain.radius,
        "adapt": options.adapt,
        "max_unknowns": options.max_unknowns,
        "error": result.error,
        "tol": pair.tol,
        "enforced_tol": pair.tol if options.enforced else None,
    }
    return mapped(as_plain(header), lambda value: {"callable": True} if callable(value) else value), arrays


def _fields(solved: DiscreteSolution) -> dict[str, Array]:
    snapshots, space = solved.timeline.snapshots, solved.timeline.space
    fields = {
        "nodes": space.element.nodes,
        "times": solved.timeline.times,
        "offsets": np.array([snapshot.offset for snapshot in snapshots]),
        "values": np.array([snapshot.values for snapshot in snapshots])[:, space.dofs],
    }
    if solved.value.rates is not None:
        fields["rates"] = np.array([snapshot.rates for snapshot in snapshots])[:, space.dofs]
    return fields
