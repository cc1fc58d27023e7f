"""Cheap solves at low degrees, which find the ball and shape the mesh for the first accurate one."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from femhjb.adaptive.first_mesh import Terrain
from femhjb.adaptive.level import Level, Setting
from femhjb.adaptive.limits import unknowns_on
from femhjb.adaptive.loop import AIM, refine
from femhjb.adaptive.next_mesh import Demand, next_mesh
from femhjb.adaptive.policy import foreseen_policy_errors
from femhjb.adaptive.region import MOST_WIDENINGS, needed_ball
from femhjb.adaptive.stationary import low_potential
from femhjb.adaptive.value import assess_roughly, importance
from femhjb.fem.linear import LinearSolveError
from femhjb.fem.newton import NewtonError
from femhjb.mesh.geometry import Geometry
from femhjb.problems.fixed_policy import temperature_control
from femhjb.support.errors import ConvergenceError, InputError

__all__ = ["layers_for", "scout_for"]

_ROUGH = 6e-2  # an error of v at which the density already shows where its mass lies
_SCOUTING_DEGREE = {1: 6, 2: 5, 3: 4}
_SCOUTING_LAYERS = {1: 4, 2: 3, 3: 2}
_EASY = 2.2e-3  # the scout's error in 2D, below which a loose tolerance can do with one layer less
_REHEARSAL_DEGREE = 6
_GAIN = 3.5  # by which each further degree lowers the error


def layers_for(dim: int, tol: float) -> int:
    """How many layers of cells the ball starts with. An even mesh does more per cell than a bisected one."""
    return {
        1: 8,
        2: 4 if tol > 5e-4 else 5 if tol > 2e-5 else 6,
        3: 2 if tol > 5e-3 else 3 if tol > 2e-4 else 4,
    }[dim]


def scout_for(setting: Setting, terrain: Terrain, tol: float) -> tuple[Level, bool]:
    """The level to start from, and whether the process may have a stationary law to go by."""
    dim, ball = setting.problem.dim, setting.ball
    assert ball is not None
    geometry, has_law = Geometry(terrain.mesh(ball, _SCOUTING_LAYERS[dim])), True
    scout = Level(replace(setting, degree=min(setting.degree, _SCOUTING_DEGREE[dim])), geometry, _ROUGH)
    try:
        for _ in range(MOST_WIDENINGS):
            outcome = refine(scout, assess_roughly, math.inf, "first look")
            scout = outcome.level
            if outcome.result > 4 * _ROUGH or (needed := needed_ball(scout, tol, 0.4)) is None:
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
    easy = outcome.result < _EASY and scout.known.low and scout.known.low.steep_masses().sum() < 0.01
    layers = layers_for(dim, tol) - bool(easy and dim == 2 and 2e-5 < tol <= 5e-4)
    mesh = terrain.mesh(setting.ball, layers)
    return _rehearse(partial(scout.moved, mesh, scout.geometry.nearest(mesh), tol), setting), has_law


def _rehearse(level_for: Callable[[Setting], Level], setting: Setting) -> Level:
    """The first level, refined where its lower degree already shows that the higher would fall short.

    Before high degrees, a cheaper one shows that as well, and gives the density a good start too.
    """
    dim, degree = setting.problem.dim, setting.degree
    if dim == 1 or degree <= _SCOUTING_DEGREE[dim]:
        return level_for(setting)
    saved = degree - _REHEARSAL_DEGREE if degree > _REHEARSAL_DEGREE + 1 else 0
    level = level_for(replace(setting, degree=degree - saved))
    if unknowns_on(level.geometry.mesh, degree) > setting.max_unknowns:
        return level_for(setting)
    with suppress(InputError, NewtonError, LinearSolveError):  # the loop will meet these again, and explain
        shares = foreseen_policy_errors(level)
        if saved:  # errors of v just outside the ball count too
            shares = np.maximum(shares, 0.1 * assess_roughly(level).indicators * importance(level))
        shares /= _GAIN**saved
        if not saved and shares.max() < 4 * level.tol:
            return level
        if saved and temperature_control(setting.problem):
            potential = low_potential(level, 1e-3, prune=True, rarest=level.tol)
            # Edge fluxes err by a few percent of a cell's mass. One bisection usually does away with them.
            shares = np.maximum(shares, np.minimum(0.02 * potential.steep_masses(), level.tol))
        demand = Demand(shares, False, max(shares.max() / (AIM * level.tol), 1), 1.0, True)
        finer = next_mesh(level, demand)
        if finer and unknowns_on(finer[0], degree) <= setting.max_unknowns:
            return level.moved(*finer, level.tol, setting)
    return level_for(setting)
