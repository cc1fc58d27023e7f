"""The value function to a tolerance: a coarse solve finds the region, and the loop refines in it."""

import logging
import math
import time
from dataclasses import replace
from functools import partial

from femhjb.adaptive.loop import UNCONFINED, Outcome, Round, Unsolved, refine_until
from femhjb.adaptive.options import Options
from femhjb.adaptive.pair import DegreePair, WarmStart, degrees
from femhjb.domain.base import Domain
from femhjb.estimators.coarse import coarse_start
from femhjb.estimators.potential import as_start
from femhjb.estimators.region import MOST_WIDENINGS, needed_region
from femhjb.estimators.truncation import CLEARANCE, reach_of_payments
from femhjb.estimators.value import estimate_value
from femhjb.problems.base import Problem

__all__ = ["solve_value_function"]

_INFINITE = Outcome[None](None, (), f"The value function was not found: {UNCONFINED}.")


def solve_value_function(
    problem: Problem, domain: Domain, degree: int, tol: float, options: Options
) -> Outcome[None]:
    """On the whole space and with no horizon, the region widens until it holds the stationary mass."""
    if options.enforced and math.isinf(reach_of_payments(problem, domain, suspect=False)):
        return _INFINITE
    outcome = _solve_and_widen(problem, domain, degree, tol, options)
    if not _may_miss_payments(outcome):
        return outcome
    reach = reach_of_payments(problem, domain, suspect=True)
    if math.isinf(reach):
        return _INFINITE
    if reach <= 1 or not options.adapt:
        return outcome
    logging.getLogger("femhjb").info("Starting again in a region that holds the payments.")
    wider = _solve_and_widen(problem, domain.widened(CLEARANCE * reach), degree, tol, options)
    return outcome if wider.failure else wider


def _may_miss_payments(outcome: Outcome[None]) -> bool:
    """Whether v itself was not found, as happens if the far field lies on the flank of a large payment."""
    if not outcome.failure or outcome.best is None:
        return bool(outcome.failure)
    _, estimate = outcome.best
    return max(estimate.error, estimate.truncation, estimate.reach / CLEARANCE) > 1


def _solve_and_widen(
    problem: Problem, domain: Domain, degree: int, tol: float, options: Options
) -> Outcome[None]:
    started = time.perf_counter()
    widens = options.adapt and problem.horizon is None and domain.unbounded
    current: DegreePair | Unsolved
    if widens and (coarse := coarse_start(problem, domain, degree, tol, options.max_unknowns)):
        current, widens = coarse
    else:
        mesh = domain.first_mesh(problem, tol, fitted=options.adapt)
        current = Unsolved(WarmStart.cold(problem, mesh, degrees(degree)[0]), domain, degree, tol)
    history, outcomes = list[Round](), list[Outcome[None]]()
    for _ in range(MOST_WIDENINGS):
        outcome = refine_until(current, partial(estimate_value, tol=tol), tol, options, "value function")
        history += outcome.history
        if history:  # all that came before or between the rounds counts for the first
            rest = sum(round_.seconds for round_ in history[1:])
            history[0] = history[0]._replace(seconds=time.perf_counter() - started - rest)
        outcomes.append(outcome := outcome._replace(history=tuple(history)))
        if outcome.failure or not widens or outcome.best is None:
            return outcome
        pair, estimate = outcome.best
        domain, density = needed_region(pair.low, pair.potential, tol, 0.8, final=True)
        pair = replace(pair, potential=as_start(density, pair.low), density=density)
        if domain is pair.domain:
            return outcome._replace(best=(pair, estimate))
        current = pair.within(domain)
    if domain.survey is None:  # the value is well defined without a stationary law
        return outcomes[0]
    return outcome._replace(
        failure="The mass of the process reaches beyond every ball that was tried: its tails are too heavy "
        f"for tol={tol:g}, or it has no stationary law. Loosen tol or give a mesh."
    )
