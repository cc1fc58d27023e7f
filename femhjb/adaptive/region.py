"""The value function on the whole space, in a ball that holds all but the tolerance of the mass."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from femhjb.adaptive.first_mesh import Terrain
from femhjb.adaptive.level import Ball, Level, Setting
from femhjb.adaptive.loop import AIM, Outcome, refine
from femhjb.adaptive.next_mesh import Demand, next_mesh
from femhjb.adaptive.policy import foreseen_policy_errors
from femhjb.adaptive.stationary import low_potential, settles
from femhjb.adaptive.value import assess_roughly, assess_value
from femhjb.errors import ConvergenceError, InputError
from femhjb.fem.geometry import Geometry
from femhjb.fem.linear import LinearSolveError
from femhjb.fem.newton import NewtonError

__all__ = ["layers_for", "solve_whole_space"]

_ROUGH = 6e-2  # an error of v at which the density already shows where its mass lies
_SCOUTING_DEGREE = {1: 6, 2: 5, 3: 4}
_SCOUTING_LAYERS = {1: 4, 2: 3, 3: 2}
_MOST_WIDENINGS = 10


def layers_for(dim: int, tol: float) -> int:
    """How many layers of cells the ball starts with. An even mesh does more per cell than a bisected one."""
    return {
        1: 8,
        2: 4 if tol > 5e-4 else 5 if tol > 2e-5 else 6,
        3: 2 if tol > 5e-3 else 3 if tol > 2e-4 else 4,
    }[dim]


def solve_whole_space(
    setting: Setting, terrain: Terrain, tol: float, present: Callable[[Outcome[float]], Any]
) -> Outcome[float]:
    """Find the ball cheaply at a low degree, solve in it to ``tol``, and widen it if need be."""
    level, has_law = _scout(setting, terrain, tol)
    level = _anticipate(level, tol)
    outcomes: list[Outcome[float]] = []
    for _ in range(_MOST_WIDENINGS):
        outcome = refine(level, partial(assess_value, tol=tol), tol, "value function", present)
        outcomes.append(outcome._replace(level=outcome.level.bare()))
        if not has_law or (needed := _needed_ball(outcome.level, tol, 0.8)) is None:
            return outcome._replace(history=sum((each.history for each in outcomes), ()))
        level = outcome.level.within(needed)
    if terrain.survey is None:  # the value is well defined without a stationary law
        return outcomes[0]
    raise ConvergenceError(
        "The mass of the process reaches beyond every ball that was tried: its tails are too heavy for "
        f"tol={tol:g}, or it has no stationary law. Loosen tol or give a mesh.",
        present(outcome),
    )


def _scout(setting: Setting, terrain: Terrain, tol: float) -> tuple[Level, bool]:
    """The level to start from, and whether the process may have a stationary law to go by."""
    dim, ball = setting.problem.dim, setting.ball
    assert ball is not None
    geometry, has_law = Geometry(terrain.mesh(ball, _SCOUTING_LAYERS[dim])), True
    scout = Level(replace(setting, degree=min(setting.degree, _SCOUTING_DEGREE[dim])), geometry, _ROUGH)
    try:
        for _ in range(_MOST_WIDENINGS):
            outcome = refine(scout, assess_roughly, math.inf, "first look")
            scout = outcome.level
            if outcome.result > 4 * _ROUGH or (needed := _needed_ball(scout, tol, 0.4)) is None:
                break
            scout = scout.within(needed)
            if 1.2 * needed.radius < scout.geometry.inradius(ball.center):
                break
        else:
            scout, has_law = scout.within(ball), terrain.survey is not None
    except ConvergenceError:  # the real mesh and degree may do better, and otherwise will say why not
        return Level(setting, Geometry(terrain.mesh(ball, layers_for(dim, tol))), tol), True

    setting = replace(setting, ball=scout.setting.ball)
    assert setting.ball is not None
    mesh = terrain.mesh(setting.ball, layers_for(dim, tol))
    return scout.moved(mesh, scout.geometry.nearest(mesh), tol, setting), has_law


def _anticipate(level: Level, tol: float) -> Level:
    """A finer level, if the lower degree already shows that the higher would be solved for in vain."""
    with suppress(NewtonError, LinearSolveError):  # the loop will meet these again, and explain them
        if level.geometry.dim > 1 and level.setting.degree > _SCOUTING_DEGREE[level.geometry.dim]:
            shares = foreseen_policy_errors(level)
            demand = Demand(shares, False, shares.max() / (AIM * tol), 1.0, True)
            if shares.max() > 2 * tol and (finer := next_mesh(level, demand)):
                return level.moved(*finer, tol)
    return level


def _needed_ball(level: Level, tol: float, share: float) -> Ball | None:
    """A larger ball, if this one leaves out a pass between its wells or ``share * tol`` of the mass."""
    ball, vertices = level.setting.ball, level.geometry.mesh.p
    assert ball is not None
    try:
        if not settles(level):
            return None
        potential = low_potential(level, 0.8 * max(tol, level.tol), prune=True, rarest=tol)
    except (InputError, NewtonError, LinearSolveError):  # there is no density, or none on this mesh
        return None
    distances = ball.distances(level.spaces[0].points).ravel()
    order = np.argsort(-distances)
    held = max(1, distances[order[np.searchsorted(np.cumsum(potential.masses.ravel()[order]), share * tol)]])

    wells = potential.wells
    within = ball.distances(vertices[:, wells.floors]) <= held
    linking = (wells.groups & within).any(axis=1) & (~wells.groups & within).any(axis=1)
    held = ball.distances(vertices[:, wells.passes[linking]]).max(initial=held)
    return Ball(ball.center, 1.02 * held * ball.radius) if held > 1 else None
