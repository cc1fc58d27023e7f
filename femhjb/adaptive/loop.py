"""The one tolerance loop: solve, estimate, refine or enlarge the mesh, and solve again."""

import math
import time
from collections.abc import Callable
from typing import Any, Generic, NamedTuple, TypeVar

from femhjb.adaptive.level import Level
from femhjb.adaptive.limits import unknowns_on
from femhjb.adaptive.next_mesh import Demand, next_mesh
from femhjb.fem.linear import LinearSolveError
from femhjb.fem.newton import NewtonError
from femhjb.support.arrays import Array
from femhjb.support.errors import ConvergenceError
from femhjb.support.progress import status_line
from femhjb.support.threads import own_threads

__all__ = ["AIM", "Outcome", "Round", "Verdict", "refine"]

_MOST_ROUNDS = 80
_PATIENCE = 10  # rounds in which the error has to fall
_FRESH_MESHES = 3  # rounds in which the next mesh need not be a refinement of the last
AIM = 0.2  # of the tolerance, so that the next round is usually the last
_MORE = "Raise max_unknowns, as far as memory allows, or loosen tol"
_UNCONFINED = (
    "it depends on the process far beyond the mesh, where the drift holds it too weakly, or not at all. "
    "Solve with a larger radius, add a confining term or give a mesh"
)

R = TypeVar("R")


class Verdict(NamedTuple, Generic[R]):
    """A result on one mesh, with its estimated error and where that arises."""

    result: R
    error: float
    """In units of the tolerance's own quantity. It is inf if the mesh is too coarse to tell."""
    indicators: Array
    """Each cell's share of the error."""
    additive: bool = False
    """Whether the error is the sum of the shares, and not the largest."""
    growth: float = 1.0
    """The factor by which the mesh has to reach further."""
    symmetric: bool = False
    """Whether the result has every symmetry that the problem has."""


class Round(NamedTuple):
    """One pass of the loop."""

    unknowns: int
    error: float
    seconds: float


class Outcome(NamedTuple, Generic[R]):
    level: Level
    result: R
    error: float
    history: tuple[Round, ...]


@own_threads()
def refine(
    level: Level,
    assess: Callable[[Level], Verdict[R]],
    tol: float,
    subject: str,
    present: Callable[[Outcome[R]], Any] = lambda outcome: outcome.result,
    most_growth: float = math.inf,
) -> Outcome[R]:
    """Refine until ``assess`` finds an error of at most ``tol``.

    Otherwise raise ``ConvergenceError``, whose message names the ``subject`` and whose ``best`` is
    ``present(outcome)`` for the mesh with the least error. The mesh grows by ``most_growth`` at most.
    """
    setting, history, best, cause = level.setting, list[Round](), None, ""
    grown, since = 1.0, 0  # errors on a smaller mesh are no yardstick, so count from the last growth
    if (unknowns := unknowns_on(level.geometry.mesh, setting.degree)) > setting.max_unknowns:
        cause = f"it needs {unknowns:,} unknowns from the start, not {setting.max_unknowns:,}. {_MORE}"
    with status_line(setting.progress) as show:
        while not cause:
            started, unknowns = time.perf_counter(), unknowns_on(level.geometry.mesh, setting.degree)
            try:
                verdict = assess(level)
            except (NewtonError, LinearSolveError) as failure:
                cause = f"the solver failed ({failure}). Try a finer mesh, or more noise or exploration"
                break
            history.append(Round(unknowns, verdict.error, time.perf_counter() - started))
            show(
                f"{subject}: {unknowns:,} unknowns, error {verdict.error:.1e}"
                + f", aiming at {tol:.0e}" * (tol < 1)
            )
            outcome = Outcome(level, verdict.result, verdict.error, tuple(history))
            if verdict.error <= tol and verdict.error < math.inf and verdict.growth == 1:
                return outcome
            if verdict.error < (best.error if best else math.inf):
                best = outcome._replace(level=level.bare())
            if verdict.growth > 1:
                grown, since = grown * verdict.growth, len(history) - 1
            if grown > most_growth:
                best, cause = None, _UNCONFINED
            elif not setting.adapt:
                cause = "adapt=False keeps the mesh as it is. Give a finer one, or a higher degree"
            elif len(history) == _MOST_ROUNDS or _stalled([round_.error for round_ in history[since:]]):
                cause = "refinement has stopped helping, as it does at rounding or a singularity. Loosen tol"
            elif (finer := next_mesh(level, _demand(verdict, tol, history))) is None:
                cause = f"that takes more than {setting.max_unknowns:,} unknowns. {_MORE}"
            else:
                level = level.moved(*finer, min(level.tol, tol))
                del outcome, verdict  # their matrices are not needed beside those of the next mesh
    message = f"The {subject} did not reach tol={tol:g}: {cause}."
    if best:
        message += f" The best error was {best.error:.1e}, with {best.history[-1].unknowns:,} unknowns."
    if any(callable(function.source) for function in setting.problem.functions):
        message += (
            " Noise, single precision or a kink in a Python function can cause this. If so, give a formula "
            "or, for a landscape, its gradient."
        )
    raise ConvergenceError(message, best and present(best))


def _stalled(errors: list[float]) -> bool:
    earlier = min(errors[:-_PATIENCE], default=math.inf)
    return min(errors[-_PATIENCE:]) > 0.8 * earlier


def _demand(verdict: Verdict[R], tol: float, history: list[Round]) -> Demand:
    """What the next mesh has to achieve."""
    stuck = len(history) > 1 and verdict.error > 0.7 * history[-2].error
    reduction = 30.0 if math.isinf(verdict.error) else verdict.error / (AIM * tol)
    if verdict.error <= tol:
        reduction = 1.0
    elif stuck:
        reduction *= 5  # the last cells marked were not the only ones to blame
    afresh = verdict.symmetric and not stuck and len(history) <= _FRESH_MESHES
    return Demand(verdict.indicators, verdict.additive, reduction, verdict.growth, afresh)
