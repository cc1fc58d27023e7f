"""The stationary density on a level, its error in total variation, and where on the mesh that arises."""

import math
from dataclasses import dataclass

import numpy as np

from femhjb.adaptive.level import Level, Solved
from femhjb.adaptive.loop import Verdict
from femhjb.adaptive.value import assess_value
from femhjb.arrays import Array
from femhjb.fem.geometry import Geometry
from femhjb.fem.newton import NewtonError
from femhjb.fokker_planck.dynamics import Dynamics
from femhjb.fokker_planck.stationary import Potential, doubts, solve_potential
from femhjb.hjb.relaxation import mean_diagonal
from femhjb.hjb.value import ValueFunction

__all__ = ["StationaryLaw", "assess_density", "dynamics_of", "low_potential"]


@dataclass(frozen=True, eq=False)
class StationaryLaw:
    """The law p = exp(−u)/β, from the nodal values of u and the value function that gives β."""

    value: ValueFunction
    potential: Array
    bending: Array | None
    """Local values of div A, if the diffusion is not isotropic."""

    @property
    def geometry(self) -> Geometry:
        return self.value.space.geometry

    def log(self, points: Array, cells: Array) -> Array:
        space = self.value.space
        temperature = mean_diagonal(self.value.response(points, cells).diffusion)
        return -space.interpolate(self.potential[space.dofs], points, cells) - np.log(temperature).reshape(
            points.shape[1:]
        )

    def velocity(self, points: Array, cells: Array) -> Array:
        """drift + D∇u − β div A"""
        space, (_, drift, diffusion) = self.value.space, self.value.response(points, cells)
        slope = space.interpolate(space.gradient(self.potential[space.dofs]), points, cells).reshape(
            drift.shape
        )
        if self.bending is None:
            return (drift + diffusion * slope).reshape(points.shape)
        bending = space.interpolate(self.bending, points, cells).reshape(drift.shape)
        return (drift + (diffusion * slope).sum(axis=1) - mean_diagonal(diffusion) * bending).reshape(
            points.shape
        )


def dynamics_of(solved: Solved) -> Dynamics:
    """The coefficients of the optimal process."""
    scheme = solved.scheme
    _, drift, diffusion = solved.relaxed.response
    return Dynamics(scheme.space, drift, diffusion, scheme.whole_space)


def low_potential(level: Level, tol: float) -> Potential:
    """The density at the lower degree. It is kept on the level, with its tolerance."""
    known, accuracy = level.notes.get("low potential", (None, math.inf))
    if accuracy > tol:
        space, start = level.spaces[0], level.notes.get("potential", level.potential_guess)
        dynamics = known.dynamics if known else dynamics_of(level.low)
        try:
            known = solve_potential(dynamics, start and start[0].transfer(start[1], space), 0.05 * tol)
        except NewtonError:
            if start is None:
                raise
            known = solve_potential(dynamics, None, 0.05 * tol)
        level.notes.update({"low potential": (known, tol), "potential": (space, known.values)})
    return known


def assess_density(level: Level, tol: float) -> Verdict[StationaryLaw | None]:
    """Compare the densities of the two degrees, each under the policy of its own value function."""
    space = level.spaces[1]
    try:
        if level.low.scheme.viscosity or level.high.scheme.viscosity:
            raise NewtonError("the mesh is too coarse for the value function")
        low = low_potential(level, tol)
        lifted = level.spaces[0].transfer(low.values, space)
        high = solve_potential(dynamics_of(level.high), lifted, 1e-3 * tol, 0.01)
    except NewtonError:
        level.notes.pop("potential", None)
        return Verdict(None, math.inf, assess_value(level, tol).indicators)
    level.notes["potential"] = space, high.values

    coarse = level.low.value.relaxed_samples(level.high.scheme.hamiltonian(), space).response.diffusion
    warming = np.log(mean_diagonal(coarse).reshape(space.weights.shape) / high.dynamics.temperature)
    change = (lifted - high.values)[space.dofs]
    logarithms = np.log(high.masses + 1e-300) - space.sample(change) - warming
    others = np.exp(logarithms - logarithms.max())
    difference = high.masses - others / others.sum()
    doubtful = doubts(high.values, lifted - high.values, high.wells.floors)
    error = float(abs(difference).sum() / 2 + doubtful.sum())

    # An error in a cell shows in the mass there, and in the mass of all that lies beyond it.
    goal = high.masses * np.sign(difference) / 2
    goal[:, space.node_cells[high.wells.floors]] += space.rule.weights[:, None] * doubtful
    dual = high.sensitivity(goal - goal.sum() * high.masses)
    carried = (space.weights * np.einsum("iqc,iqc->qc", dual, space.sample(space.gradient(change)))).sum(
        axis=0
    )
    own = space.sample(change - space.element.projection(1) @ change) + warming
    leverage = (space.weights * np.linalg.norm(dual, axis=0)).sum(axis=0) / space.geometry.widths
    shares = (high.masses * np.minimum(abs(own), 1)).sum(axis=0) / 2 + abs(carried)
    shares += 0.1 * leverage * space.surplus(change, level.spaces[0].degree - 1)

    growth = 1.0
    if (
        level.setting.ball is not None
        and high.masses[:, space.geometry.on_boundary.any(axis=0)].sum() > 0.1 * tol
    ):
        growth = 1.4
    solved, potential = (level.high, high) if level.answer is level.high else (level.low, low)
    law = StationaryLaw(solved.value, potential.values, potential.dynamics.bending)
    return Verdict(law, error if solved is level.high else 2 * error, shares, additive=True, growth=growth)
