"""Samples of functions, which show whether they are still the same."""

from dataclasses import dataclass

import numpy as np

from femhjb.functions.function import Function
from femhjb.mesh.geometry import Geometry
from femhjb.problems.base import Problem
from femhjb.problems.controls.sets import Actions, control_names
from femhjb.support.arrays import Array
from femhjb.support.errors import InputError
from femhjb.support.validation import COORDINATES, described, quoted

__all__ = ["Samples"]

_PROBES = 128


@dataclass(frozen=True, eq=False)
class Samples:
    """The ``values`` (functions, m) at ``probes``, whose rows are the coordinates and the other ``names``."""

    functions: tuple[Function, ...]
    names: tuple[str, ...]
    probes: Array
    values: Array

    @classmethod
    def of(
        cls, functions: tuple[Function, ...], geometry: Geometry, problem: Problem | None = None
    ) -> "Samples":
        """At points all over a mesh and, given a problem, over its times and controls."""
        rng, names = np.random.default_rng(0), tuple[str, ...]()
        corners = geometry.corners[..., np.resize(rng.permutation(geometry.cells), _PROBES)]
        probes = (corners * rng.dirichlet(np.ones(geometry.dim + 1), _PROBES).T).sum(axis=1)
        if problem is not None:
            if isinstance(controls := problem.controls, Actions):
                chosen = rng.choice(controls.table, _PROBES, axis=1)
            else:
                chosen = np.array([rng.permutation(side.spread(_PROBES)) for side in controls])
            probes = np.vstack([probes, rng.random(_PROBES) * (problem.horizon or 0), chosen])
            names = ("t", *control_names(controls))
        values = np.reshape([_at(function, names, probes) for function in functions], (-1, _PROBES))
        return cls(functions, names, probes, values)

    def mismatch(self, accuracy: float, formulas: bool = True) -> str:
        """In words, the first function that is now off by more than a relative ``accuracy``, if any."""
        for function, then in zip(self.functions, self.values, strict=True):
            if formulas or callable(function.source):
                now = _at(function, self.names, self.probes)
                if np.array_equal(now, then):
                    continue
                typical = np.median(abs(np.nan_to_num(then, posinf=0, neginf=0)))
                if not (agree := np.isclose(now, then, accuracy, accuracy * typical, equal_nan=True)).all():
                    first, dim = agree.argmin(), function.dim
                    place = described(COORDINATES[:dim], self.probes[:dim, first])
                    return (
                        f"{quoted(function.source)} gives {now[first]:.12g} at {place}, "
                        f"in place of {then[first]:.12g}"
                    )
        return ""

    def require_unchanged(self, tol: float) -> None:
        """Raise `InputError` if a callable has changed by enough to matter at this tolerance."""
        if mismatch := self.mismatch(tol / 100, formulas=False):
            raise InputError(
                f"A function has changed since this result was computed: {mismatch}. It reads a variable "
                "that has a new value, as a lambda in a loop does. Bind the value, as in "
                "`lambda x, a=a: ...` or with functools.partial, and solve again."
            )


def _at(function: Function, names: tuple[str, ...], probes: Array) -> Array:
    return function(probes[: function.dim], **dict(zip(names, probes[function.dim :], strict=True)))
