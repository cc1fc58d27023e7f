"""A case of the trial, and what is true of it. Calls are Python text, in which `s` is the solution."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

__all__ = ["Case", "Field", "Figure", "Law", "Truth", "call"]


@dataclass(frozen=True)
class Figure:
    """The number that `call` should give, to `factor`·tol·max(floor, |truth|). `doubt` is its own error."""

    promise: str
    call: str
    truth: float
    doubt: float = 0
    factor: float = 1
    floor: float = 1


@dataclass(frozen=True)
class Field:
    """What `call` should give with points (n, dim) in its braces. `truth` gives that, and its own error."""

    promise: str
    call: str
    truth: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]
    floor: float = 1


@dataclass(frozen=True)
class Law:
    """The density `p` that `call` should give, with figures of it.

    `nodes` has the points, volumes and true density of a quadrature rule, and `doubt` is their error in TV.
    """

    promise: str
    call: str
    figures: Sequence[Figure]
    nodes: tuple[np.ndarray, np.ndarray, np.ndarray] | None = None
    doubt: float = 0


@dataclass(frozen=True)
class Truth:
    """`values` and `policy` are judged at those of the `probes` (n, dim) where the solution holds."""

    probes: np.ndarray
    values: Sequence[Field]
    policy: Sequence[Field] = ()
    laws: Sequence[Law] = ()
    dynamics: Sequence[Figure] = ()


@dataclass(frozen=True)
class Case:
    """`problem` builds the problem, and `options` go to `solve`.

    `truth` takes the folder of stored references, and raises ArithmeticError if it has no answer.
    It is None for a problem whose value is infinite, which has to be refused.
    """

    shape: str
    problem: str
    options: dict
    truth: Callable[[Path], Truth] | None


def call(name: str, *arguments: str, **keywords: object) -> str:
    """The text of a call. Keywords that are None are left out, and positional arguments are text already."""
    named = (f"{key}={item!r}" for key, item in keywords.items() if item is not None)
    return f"{name}({', '.join([*arguments, *named])})"
