"""The one tolerance loop: solve, estimate, refine or enlarge the mesh, and solve again."""

import math
import time
from collections.abc import Callable
from typing import Any, Generic, NamedTuple, TypeVar

from femhjb import tuning
from femhjb.adaptive.estimate import ErrorEstimate
from femhjb.adaptive.marking import next_mesh
from femhjb.adaptive.options import Options, unknowns_on
from femhjb.adaptive.pair import DegreePair, WarmStart
from femhjb.domain.base import Domain
from femhjb.fem.linear import LinearSolveError
from femhjb.fem.newton import NewtonError
from femhjb.support.errors import ConvergenceError
from femhjb.support.progress import status_line
from femhjb.support.threads import own_threads

__all__ = ["UNCONFINED", "Outcome", "Round", "Unsolved", "refine_until"]

_MOST_ROUNDS = 80
_PATIENCE = 10  # rounds in which the error has to fall
_FARTHEST = 1e8  # how many times as far as the first a mesh may have to reach
_MORE = "Raise max_unknowns, as far as memory allows, or loosen tol"
UNCONFINED = (
    "it depends on the process far beyond the mesh, where the drift holds it too weakly for what is paid "
    "there, so it may be infinite. Add a confining term or give a mesh"
)

R = TypeVar("R")


class Unsolved(NamedTuple):
    """The arguments of `DegreePair.solve`."""

    start: WarmStart
    domain: Domain
    degree: int
    tol: float


class Round(NamedTuple):
    """One pass of the loop."""

    unknowns: int
    error: float
    seconds: float


class Outcome(NamedTuple, Generic[R]):
    """The mesh that met the tolerance or, with the message of a ``failure``, the best one if there is any."""

    best: tuple[DegreePair, ErrorEstimate[R]] | None
    history: tuple[Round, ...]
    failure: str = ""

    def require(self, present: Callable[[DegreePair, ErrorEstimate[R]], Any]) -> Any:
        """``present`` of the best mesh: returned or, after a failure, raised in a `ConvergenceError`."""
        result = self.best and present(*self.best)
        if self.failure:
            raise ConvergenceError(self.failure, result)
        return result


@own_threads()
def refine_until(
    first: DegreePair | Unsolved,
    estimator: Callable[[DegreePair], ErrorEstimate[R]],
    tol: float,
    options: Options,
    subject: str,
) -> Outcome[R]:
    """Refine until the ``estimator`` finds an error of at most ``tol``. Messages name the ``subject``."""
    current, history, cause = first, list[Round](), ""
    best: tuple[DegreePair, ErrorEstimate[R]] | None = None
    value = first.start.value if isinstance(first, Unsolved) else first.low.value
    mesh, domain, degree, problem = value.space.mesh, first.domain, first.degree, value.problem
    farthest, since = _FARTHEST * domain.reach(value.space.geometry), 0
    if (unknowns := unknowns_on(mesh, degree)) > options.max_unknowns:
        cause = f"it needs {unknowns:,} unknowns from the start, not {options.max_unknowns:,}. {_MORE}"
    with status_line(options.progress) as show:
        while not cause:
            started, unknowns = time.perf_counter(), unknowns_on(mesh, degree)
            try:
                pair = DegreePair.solve(*current) if isinstance(current, Unsolved) else current
                estimate = estimator(pair)
            except (NewtonError, LinearSolveError) as failure:
                cause = f"the solver failed ({failure}). Try a finer mesh, or more noise or exploration"
                break
            except MemoryError:
                cause = f"memory ran out at {unknowns:,} unknowns. Free some, or loosen tol"
                break
            error, reach = estimate.error, domain.reach(pair.geometry)
            history.append(Round(unknowns, error, time.perf_counter() - started))
            show(f"{subject}: {unknowns:,} unknowns, error {error:.1e}, aiming at {tol:.0e}")
            cut_short = options.enforced and (estimate.truncation > 1 or estimate.reach > reach)
            if error < math.inf and not cut_short and (error <= tol or not options.enforced):
                return Outcome((pair, estimate), tuple(history))
            if cut_short:  # errors on a smaller mesh are no yardstick
                best, since = None, len(history) - 1
            if error < (best[1].error if best else math.inf):
                best = pair.without_matrices(), estimate
            errors = [round_.error for round_ in history[since:]]
            if cut_short and (reach > farthest or math.isinf(estimate.truncation + estimate.reach)):
                best, cause = None, UNCONFINED
            elif not options.adapt:
                cause = "adapt=False keeps the mesh as it is. Give a finer one, or a higher degree"
            elif len(history) == _MOST_ROUNDS or _stalled(errors):
                cause = "refinement has stopped helping, as it does at rounding or a singularity. Loosen tol"
            elif finer := next_mesh(
                pair.low, degree, estimate, *_demand(estimate, tol, history), options.max_unknowns
            ):
                mesh = finer[0]
                current = Unsolved(
                    pair.warm_start(*finer, estimate.potential), domain, degree, min(pair.tol, tol)
                )
                del pair, estimate  # their matrices are not needed beside those of the next mesh
            else:
                cause = f"that takes more than {options.max_unknowns:,} unknowns. {_MORE}"
    goal = f"did not reach tol={tol:g}" if options.enforced else "was not found"
    message = f"The {subject} {goal}: {cause}."
    if best:
        unknowns = unknowns_on(best[0].geometry.mesh, degree)
        message += f" The best error was {best[1].error:.1e}, with {unknowns:,} unknowns."
    if any(callable(function.source) for function in problem.functions):
        message += (
            " Noise, single precision or a kink in a Python function can cause this. If so, give a formula "
            "or, for a landscape, its gradient."
        )
    return Outcome(best, tuple(history), message)


def _stalled(errors: list[float]) -> bool:
    earlier = min(errors[:-_PATIENCE], default=math.inf)
    return min(errors[-_PATIENCE:]) > 0.8 * earlier


def _demand(estimate: ErrorEstimate[R], tol: float, history: list[Round]) -> tuple[float, bool]:
    """The factor by which the next mesh has to lower the error."""
    stuck = len(history) > 1 and estimate.error > 0.7 * history[-2].error
    reduction = 30.0 if math.isinf(estimate.error) else estimate.error / (tuning.AIM * tol)
    if estimate.error <= tol:
        reduction = 1.0
    elif stuck:
        reduction *= 5  # the last cells marked were not the only ones to blame
    return reduction, estimate.symmetric and not stuck and len(history) <= tuning.SHELL_ROUNDS
