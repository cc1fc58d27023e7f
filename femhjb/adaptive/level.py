"""The value function on one mesh at two degrees. Their difference measures the error of the lower one."""

import math
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from skfem import Mesh

from femhjb.diffusion.dynamics import Dynamics
from femhjb.diffusion.stationary import Potential, lift
from femhjb.fem.linear import System
from femhjb.fem.newton import NewtonError
from femhjb.fem.space import Space
from femhjb.hjb.continuation import solve_by_continuation
from femhjb.hjb.horizon import step_back
from femhjb.hjb.relaxation import Relaxed
from femhjb.hjb.scheme import Scheme
from femhjb.hjb.value import Timeline, ValueFunction
from femhjb.mesh.geometry import Geometry
from femhjb.problems.base import Problem
from femhjb.support.arrays import Array
from femhjb.survey import Survey

__all__ = ["Ball", "Level", "Setting", "Solved"]


@dataclass(frozen=True, eq=False)
class Ball:
    center: Array
    radius: float

    def distances(self, points: Array) -> Array:
        """The distances of points ``(dim, ...)`` from the centre, in radii."""
        return np.linalg.norm(points.T - self.center, axis=-1).T / self.radius


@dataclass(frozen=True, eq=False)
class Setting:
    """What stays the same from mesh to mesh."""

    problem: Problem
    degree: int
    ball: Ball | None
    """Where answers are wanted on the whole space; None on a given mesh."""
    adapt: bool
    max_unknowns: int
    progress: Any = None
    survey: Survey | None = None
    """The wells of the landscape, if there is one and the domain is the whole space."""

    @property
    def degrees(self) -> tuple[int, int]:
        """Below 3 the other degree is higher, as linear elements have no curvature to check by."""
        return (self.degree - 1, self.degree) if self.degree > 2 else (self.degree, self.degree + 1)


@dataclass(frozen=True, eq=False)
class Solved:
    """The outcome at one degree."""

    timeline: Timeline
    scheme: Scheme
    jacobian: System | None = None
    """The last one that was built, where it will be needed again."""
    wall_effect: Array | None = None
    """On a finite horizon, the most by which a reflecting boundary would have changed each nodal value."""

    @property
    def value(self) -> ValueFunction:
        """v at time 0."""
        return self.timeline.snapshots[0]

    def bare(self) -> "Solved":
        """A copy without the matrices."""
        solved = replace(self, scheme=self.scheme.bare(), jacobian=None)
        vars(solved).update({name: vars(self)[name] for name in vars(self).keys() & {"relaxed", "dynamics"}})
        return solved

    @cached_property
    def linearised(self) -> System:
        """The Jacobian of a stationary problem."""
        return self.jacobian or self.scheme.equation(self.value)[1]()

    @cached_property
    def relaxed(self) -> Relaxed:
        """The control at time 0 at the quadrature points."""
        held = self.scheme.relaxed if self.scheme.problem.horizon is None else None
        return self.value.relaxed_samples(
            self.scheme.hamiltonian(), viscosity=self.scheme.viscosity, held=held
        )

    @cached_property
    def dynamics(self) -> Dynamics:
        """The coefficients of the optimal process at time 0."""
        _, drift, diffusion = self.relaxed.response
        return Dynamics(self.scheme.space, drift, diffusion, self.scheme.whole_space)


@dataclass(eq=False)
class KnownDensity:
    """What has been found out about the stationary density on a mesh, for later questions to take up."""

    start: tuple[Space, Array] | None = None
    """A guess at its potential."""
    low: Potential | None = None
    """That potential at the lower degree, to ``tol`` and down to a mass of ``rarest``."""
    tol: float = math.inf
    rarest: float = 1.0


@dataclass(frozen=True, eq=False)
class Level:
    """A mesh, on which each degree is solved when it is first asked for, to well within ``tol``."""

    setting: Setting
    geometry: Geometry
    tol: float
    guess: ValueFunction | None = None
    viscosity: float = 0.0
    """That of the guess."""
    time_share: float = 1 / 3
    """The error allowed in a time step of the lower degree, in tolerances. It shrinks from mesh to mesh."""
    known: KnownDensity = field(default_factory=KnownDensity)

    @cached_property
    def spaces(self) -> tuple[Space, Space]:
        low, high = self.setting.degrees
        return self.guess.space if self.guess else Space(self.geometry, low), Space(self.geometry, high)

    @cached_property
    def low(self) -> Solved:
        guess = self.guess or ValueFunction(
            self.setting.problem, self.spaces[0], np.zeros(self.spaces[0].size)
        )
        share = (
            1e-4 if self.geometry.dim == 1 else 0.05
        )  # 1D estimates are stricter, and would see the iteration
        return self._solve(guess, self.viscosity if self.guess else None, share * self.tol, 0.0)

    @cached_property
    def high(self) -> Solved:
        guess = self.low.value.transfer(self.spaces[1])
        return self._solve(guess, self.low.scheme.viscosity, 1e-4 * self.tol, 3e-3)

    @property
    def answer(self) -> Solved:
        """The outcome at the degree that was asked for."""
        return self.high if self.setting.degree == self.setting.degrees[1] else self.low

    @cached_property
    def low_control(self) -> Relaxed:
        """The control of the lower degree at time 0, at the quadrature points of the higher."""
        return self.low.value.relaxed_samples(
            self.high.scheme.hamiltonian(), self.spaces[1], accuracy=max(self.tol, 1e-9)
        )

    def scales(self, space: Space, values: Array, offset: float) -> Array:
        """What the error at each node is measured against: max(1, |v|), or less if v varies by less."""
        inside = values[self.inside(space)]
        natural = np.ptp(inside) + abs(values - inside.min()) + 1e-11 / self.tol * abs(values + offset)
        return np.minimum(np.maximum(1, abs(values + offset)), natural + self._accrual + 1e-300)

    def inside(self, space: Space) -> Array:
        """Whether answers are wanted at each node."""
        return self._closeness(space) == 1

    def moved(self, mesh: Mesh, parents: Array, tol: float, setting: Setting | None = None) -> "Level":
        """The level on another mesh, started from this one. ``parents`` are our cells nearest its own."""
        setting, best = setting or self.setting, vars(self).get("high") or self.low
        space = Space(Geometry(mesh), setting.degrees[0])
        hosts = best.value.space.hosts(space, parents)
        guess, start = best.value.transfer(space, hosts), self.known.start
        if setting.problem.horizon is None:
            shift = float(np.median(best.value.values[self.inside(best.value.space)]))
            guess = replace(guess, values=guess.values - shift, offset=guess.offset + shift)
        known = KnownDensity(start and (space, lift(*start, space, hosts)))
        return Level(setting, space.geometry, tol, guess, best.scheme.viscosity, self.time_share / 2, known)

    def holding(self, low: Solved, high: Solved) -> "Level":
        """A copy that is solved already."""
        level = replace(self, known=KnownDensity())
        vars(level).update(spaces=(low.value.space, high.value.space), low=low, high=high)
        return level

    def bare(self) -> "Level":
        """A copy that keeps what has been solved, but not the matrices of the value function."""
        level = copy(self)
        solved = {name: part.bare() for name, part in vars(self).items() if isinstance(part, Solved)}
        vars(level).update(solved, known=copy(self.known))
        return level

    def within(self, ball: Ball) -> "Level":
        """The same level, with answers wanted in another ball."""
        level = copy(self)
        vars(level).update(setting=replace(self.setting, ball=ball), _closenesses={})
        return level

    def _closeness(self, space: Space) -> Array:
        """1 at the nodes in the ball or next to it, and falling beyond."""
        if space.degree not in self._closenesses:
            ball, closeness = self.setting.ball, np.ones(space.size)
            if ball is not None:
                margin = self.geometry.widths[space.node_cells] / space.degree / ball.radius
                # Newton's steps show at once what far cells do to the ball. Time steps show it only later.
                falloff = 16.0 if self.setting.problem.horizon is None else 6.0
                closeness = np.maximum(ball.distances(space.nodes) - margin, 1) ** -falloff
            self._closenesses[space.degree] = closeness
        return self._closenesses[space.degree]

    @cached_property
    def _accrual(self) -> float:
        """A tenth of the least cost that accrues up to a horizon, since v may vary in time alone."""
        problem, points = self.setting.problem, self.geometry.centroids
        if problem.horizon is None:
            return 0.0
        flat = np.zeros(points.shape[1:] if problem.isotropic else (problem.dim, *points.shape))
        costs = [
            problem.hamiltonian(points, share * problem.horizon).respond(0 * points, flat).value
            for share in (0.1, 0.47, 0.8)
        ]
        duration = 1 / (problem.discount + 1 / problem.horizon)
        return 0.1 * duration * float(np.nan_to_num(np.abs(costs), posinf=0).min(axis=1).max())

    @cached_property
    def _closenesses(self) -> dict[int, Array]:
        return {}

    def _solve(
        self, guess: ValueFunction, viscosity: float | None, tolerance: float, reduction: float
    ) -> Solved:
        space, whole_space = guess.space, self.setting.ball is not None
        scheme = Scheme(self.setting.problem, space, whole_space)

        def norm(step: Array, values: Array) -> float:
            return float(
                (abs(step) * self._closeness(space) / self.scales(space, values - step, guess.offset)).max()
            )

        far_field = whole_space and not reduction  # the lower degree measures what the cut-off boundary does
        if self.setting.problem.horizon is None:
            value, root = solve_by_continuation(scheme, guess, viscosity, norm, tolerance, reduction)
            return Solved(Timeline((value,)), scheme, root.jacobian if far_field else None)

        allowed = self.tol * self.time_share / (10 if reduction else 2) / (10 if space.dim == 1 else 1)
        try:
            timeline, effect = step_back(scheme, norm, allowed, far_field)
        except NewtonError:
            if not whole_space:
                raise
            # A concave parabola, carried on for ever, can blow up in finite time. A straight line cannot.
            scheme = Scheme(self.setting.problem, space, whole_space, trend=1)
            timeline, effect = step_back(scheme, norm, allowed, far_field)
        return Solved(timeline, scheme, wall_effect=effect)
