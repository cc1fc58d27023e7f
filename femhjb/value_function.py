"""The value function to a tolerance: a coarse solve finds the region, and the loop refines in it."""

import logging
import math
import time
from dataclasses import replace
from functools import partial

from femhjb import tuning
from femhjb.adaptive.discrete import solve_stationary
from femhjb.adaptive.loop import UNCONFINED, Outcome, Round, Unsolved, refine_until
from femhjb.adaptive.norm import ErrorNorm
from femhjb.adaptive.options import Options, unknowns_on
from femhjb.adaptive.pair import DegreePair, WarmStart, degrees
from femhjb.domain.base import Domain
from femhjb.domain.bounded import Bounded
from femhjb.estimators.region import needed_region
from femhjb.estimators.truncation import CLEARANCE, reach_of_payments
from femhjb.estimators.value import estimate_value, high_order_part
from femhjb.fem.linear import LinearSolveError
from femhjb.fem.newton import NewtonError
from femhjb.problems.base import Problem

__all__ = ["solve_value_function"]

_MOST_WIDENINGS = 10


def solve_value_function(
    problem: Problem, domain: Domain, degree: int, tol: float, options: Options
) -> Outcome[None]:
    """On the whole space and with no horizon, the region widens until it holds the stationary mass."""
    infinite = Outcome[None](None, (), f"The value function was not found: {UNCONFINED}.")
    if options.enforced and math.isinf(reach_of_payments(problem, domain, suspect=False)):
        return infinite
    outcome = _solve_and_widen(problem, domain, degree, tol, options)
    best = outcome.best and outcome.best[1]
    if not outcome.failure or (best and max(best.error, best.truncation, best.reach / CLEARANCE) <= 1):
        return outcome
    if math.isinf(reach := reach_of_payments(problem, domain, suspect=True)):
        return infinite
    if reach > 1 and options.adapt:  # a far field on the flank of a large payment may have no solution
        logging.getLogger("femhjb").info("Starting again in a region that holds the payments.")
        wider = _solve_and_widen(problem, domain.widened(CLEARANCE * reach), degree, tol, options)
        return outcome if wider.failure else wider
    return outcome


def _solve_and_widen(
    problem: Problem, domain: Domain, degree: int, tol: float, options: Options
) -> Outcome[None]:
    started = time.perf_counter()
    widens = options.adapt and problem.horizon is None and domain.radius is not None
    start = None
    if widens:
        start, domain, widens = _coarse_start(problem, domain, degree, tol, options.max_unknowns)
    if start is None:
        kept = isinstance(domain, Bounded) and not options.adapt and domain.mesh
        start = WarmStart.cold(problem, kept or domain.first_mesh(problem, tol), degrees(degree)[0])
    current: DegreePair | Unsolved = Unsolved(start, domain, degree, tol)
    history, outcomes = list[Round](), list[Outcome[None]]()
    for _ in range(_MOST_WIDENINGS):
        outcome = refine_until(current, partial(estimate_value, tol=tol), tol, options, "value function")
        history += outcome.history
        if history:  # all that came before or between the rounds counts for the first
            rest = sum(round_.seconds for round_ in history[1:])
            history[0] = history[0]._replace(seconds=time.perf_counter() - started - rest)
        outcomes.append(outcome := outcome._replace(history=tuple(history)))
        if outcome.failure or not widens or outcome.best is None:
            return outcome
        pair, estimate = outcome.best
        domain, potential = needed_region(pair.low, pair.potential, tol, 0.8, final=True)
        pair = replace(pair, potential=potential)
        if domain is pair.domain:
            return outcome._replace(best=(pair, estimate))
        current = pair.within(domain)
    if domain.survey is None:  # the value is well defined without a stationary law
        return outcomes[0]
    return outcome._replace(
        failure="The mass of the process reaches beyond every ball that was tried: its tails are too heavy "
        f"for tol={tol:g}, or it has no stationary law. Loosen tol or give a mesh."
    )


def _coarse_start(
    problem: Problem, domain: Domain, degree: int, tol: float, max_unknowns: int
) -> tuple[WarmStart | None, Domain, bool]:
    """A start from a low degree, a domain whose region holds its mass, and whether any region may do so."""
    first, confined, low = domain, True, degrees(degree)[0]
    start = WarmStart.cold(
        problem, domain.first_mesh(problem, tuning.COARSE_TOL), min(low, tuning.COARSE_DEGREE[problem.dim])
    )
    for _ in range(_MOST_WIDENINGS):
        space = start.value.space
        if unknowns_on(space.mesh, space.degree) > max_unknowns:
            return None, first, True
        norm = ErrorNorm(problem, domain, space, tuning.COARSE_TOL)
        try:
            solved = solve_stationary(start.value, start.viscosity, norm, 0.05 * tuning.COARSE_TOL)
        except (NewtonError, LinearSolveError) as failure:  # a finer mesh may do better, or will say why not
            logging.getLogger("femhjb").info("Starting without a coarse solution, as %s.", failure)
            return None, first, True
        roughness, potential = high_order_part(solved)[norm.inside[space.dofs].any(axis=0)].max(), None
        if roughness > 4 * tuning.COARSE_TOL:
            break
        domain, potential = needed_region(solved, start.potential, tol, 0.4)
        if domain is norm.domain or domain.reach(space.geometry) > 1.2:
            break
        mesh, parents = domain.grown(space.mesh, problem, tol, 0, CLEARANCE)
        start = WarmStart.transferred(solved, potential, mesh, parents, space.degree)
    else:
        domain, confined = first, domain.survey is not None
    mesh = domain.first_mesh(problem, tol)
    return WarmStart.transferred(solved, potential, mesh, space.geometry.nearest(mesh), low), domain, confined
