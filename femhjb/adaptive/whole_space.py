"""The value function on the whole space: scout, solve, and widen the ball if need be."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

from femhjb.adaptive.first_mesh import Terrain
from femhjb.adaptive.level import Setting
from femhjb.adaptive.loop import Outcome, refine
from femhjb.adaptive.region import MOST_WIDENINGS, needed_ball
from femhjb.adaptive.scouting import scout_for
from femhjb.adaptive.value import assess_value
from femhjb.support.errors import ConvergenceError

__all__ = ["solve_whole_space"]


def solve_whole_space(
    setting: Setting, terrain: Terrain, tol: float, present: Callable[[Outcome[float]], Any]
) -> Outcome[float]:
    """Find the ball cheaply at a low degree, solve in it to ``tol``, and widen it if need be."""
    started = time.perf_counter()
    level, has_law = scout_for(setting, terrain, tol)
    scouting = time.perf_counter() - started
    outcomes: list[Outcome[float]] = []
    for _ in range(MOST_WIDENINGS):
        outcome = refine(level, partial(assess_value, tol=tol), tol, "value function", present)
        outcomes.append(outcome._replace(level=outcome.level.bare()))
        if not has_law or (needed := needed_ball(outcome.level, tol, 0.8)) is None:
            first, *later = (step for each in outcomes for step in each.history)
            return outcome._replace(history=(first._replace(seconds=scouting + first.seconds), *later))
        level = outcome.level.within(needed)
    if terrain.survey is None:  # the value is well defined without a stationary law
        return outcomes[0]
    raise ConvergenceError(
        "The mass of the process reaches beyond every ball that was tried: its tails are too heavy for "
        f"tol={tol:g}, or it has no stationary law. Loosen tol or give a mesh.",
        present(outcome),
    )
