"""The stationary density p = exp(−u)/β, found as its potential u.

So p is positive by construction, and u is as tame as a landscape however steeply p falls. The least
action gives a first u. Each pass then solves the linear equation for w = βp·exp(u) and takes ln w from u:
the first with edge fluxes alone, the others at high order in every cell that resolves exp(−u).
Far above every pass that matters, u is left at the least action.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import NamedTuple

import numpy as np

from femhjb import tuning
from femhjb.diffusion.action import least_action
from femhjb.diffusion.balance import Balance
from femhjb.diffusion.dynamics import Dynamics
from femhjb.diffusion.fluxes import LARGEST_GAIN, steepness
from femhjb.fem.assembly import Operator, cell_loads
from femhjb.fem.lattice import lattice
from femhjb.fem.newton import NewtonError
from femhjb.fem.space import Hosts, Space
from femhjb.mesh.geometry import Geometry
from femhjb.mesh.quadrature import barycentric
from femhjb.mesh.wells import Wells, find_wells
from femhjb.support.arrays import Array

__all__ = ["Potential", "least_values", "lift", "masses_of", "solve_potential"]

_EDGES_SUFFICE = 1e-2  # a tolerance that needs no high order
_SMOOTH = 0.1  # a cell in which u has higher terms than this holds a layer
_DEEPEST_DIP = 30
_WILD = 100  # a cell in which w swings by this many times its median goes back to edge fluxes
_MOST_PASSES = 25
_FINEST = 1e-11  # the least mass that a tolerance can ask for


class Support(NamedTuple):
    """The ``cells`` in which u is solved for. ``complete`` says that no well is left at the least action."""

    cells: Array
    geometry: Geometry
    complete: bool


@dataclass(frozen=True, eq=False)
class Potential:
    """The nodal ``values`` of u."""

    dynamics: Dynamics
    values: Array
    support: Support
    _resolved: Array
    _balance: Balance

    @cached_property
    def masses(self) -> Array:
        """The probability that belongs to each quadrature point, ``(q, cells)``."""
        return masses_of(self.dynamics, self.values)

    @cached_property
    def wells(self) -> Wells:
        """The wells of u on the mesh's vertices."""
        mesh = self.dynamics.space.mesh
        return find_wells(mesh.t, self.values[: mesh.nvertices], 3.0)

    @cached_property
    def departures(self) -> Array:
        """In each cell that has edge fluxes, their mean departure |ψ − Δu| from equilibrium, and else 0."""
        space, cells = self.dynamics.space, self.support.cells[~self._resolved]
        first, second = self.values[space.dofs[:, cells]][lattice(space.element).ends]
        weights = np.exp(np.minimum(first, second).min(axis=0) - (first + second) / 2) + 1e-300
        gaps = abs(self._balance.dynamics.rises[:, ~self._resolved] - (second - first))
        departures = np.zeros(space.geometry.cells)
        departures[cells] = np.minimum((gaps * weights).sum(axis=0) / weights.sum(axis=0), 1)
        return departures

    def influence(self, goal: Array, rises: Array) -> tuple[Array, Array]:
        """What each cell adds to the error of Σ goal·u, for a ``goal`` (q, cells) that adds up to zero.

        The first part has a row for each set of errors ``(m, e, cells)`` in the ``rises`` along the edges.
        The second comes from the low order of edge fluxes, in the cells that use them.
        """
        part, cells = self._balance.dynamics, self.support.cells
        sensitivities = self._balance.sensitivities(
            part.space.add_up(cell_loads(part.space, Operator(goal[:, cells])))
        )
        first, second = self.values[self.dynamics.space.dofs[:, cells]][lattice(part.space.element).ends]
        carried, coarse = np.zeros((len(rises), goal.shape[1])), np.zeros(goal.shape[1])
        changes = sensitivities * rises[..., cells]
        carried[:, cells] = abs(changes.sum(axis=1)) + 0.1 * abs(changes).sum(axis=1)
        currents = np.minimum(abs(part.rises - (second - first)), 1)
        coarse[cells] = ~self._resolved * (abs(sensitivities) * currents).sum(axis=0)
        return carried, coarse


def solve_potential(
    dynamics: Dynamics,
    guess: Array | None,
    tolerance: float,
    prune: bool = False,
    rarest: float = 1.0,
    like: Potential | None = None,
    spurious: Array | None = None,
    focus: Array | None = None,
) -> Potential:
    """Solve for u to a tolerance in total variation, from the nodal values ``guess`` if there are any.

    With ``prune``, wells that cannot hold any mass, and the passes to them, are left at the least action.
    Tails are followed down to a mass of ``rarest``, if that is below the tolerance. The cells on which a
    potential ``like`` this one was solved, at another degree, are tried first. Wells in the ``spurious``
    cells are false. The quadrature points in ``focus`` are held to the tolerance relative to their own mass.
    """
    space, tail_height = dynamics.space, -math.log(min(max(tolerance, _FINEST), rarest))
    values = least_action(dynamics) if guess is None else _levelled(dynamics, guess - guess.min())
    if (
        spurious is not None
        and spurious.any()
        and spurious[space.node_cells[_deep_floors(dynamics, values)]].any()
    ):
        values = least_action(dynamics, spurious)
    else:
        spurious = None
    wanted = np.ones(space.weights.shape, bool) if focus is None else focus

    def rarity(nodal: Array) -> float:
        """How far the lowest point in focus lies above the lowest node, with a margin for its set."""
        return 0.0 if focus is None else float(space.sample(nodal[space.dofs])[focus].min() - nodal.min() + 3)

    supports = _supports(dynamics, values, tail_height + rarity(values), prune, spurious)
    for support in chain([like.support] if like else [], supports):
        cells = support.cells
        part = dynamics if support.geometry is space.geometry else dynamics.within(cells, support.geometry)
        nodes = part.space.gather(space.dofs[:, cells])
        left_out = np.zeros(space.size, bool)
        left_out[np.delete(space.dofs, cells, axis=1)] = True
        on_border, height = left_out[nodes], tail_height + rarity(values)
        found, resolved, balance = _settle(
            part, values[nodes], np.flatnonzero(on_border), guess is None, tolerance, height, wanted[:, cells]
        )
        solved = values.copy()
        solved[nodes] = found
        beside_border = part.edges[:, on_border[part.edges].any(axis=0)]
        if found[beside_border].min(initial=np.inf) - found.min() > tail_height + rarity(solved) - 3:
            break
    return Potential(dynamics, solved - solved.min(), support, resolved, balance)


def _deep_floors(dynamics: Dynamics, values: Array) -> Array:
    """The floors of the wells that lie further below their pass than above the lowest."""
    wells = find_wells(dynamics.edges.reshape(2, -1), values, 3.0)
    return wells.floors[np.r_[True, 2 * values[wells.floors[1:]] < values[wells.passes]]]


def _supports(
    dynamics: Dynamics, values: Array, tail_height: float, prune: bool, spurious: Array | None
) -> Iterator[Support]:
    """Ever more of the mesh, from the cells in which u is within ``tail_height`` of a pass that matters."""
    space = dynamics.space
    wells = find_wells(dynamics.edges.reshape(2, -1), values, 3.0)
    floors, passes = values[wells.floors[1:]], values[wells.passes]
    contenders = (floors < tail_height + 10 + 0.15 * passes) | (not prune)
    edge = first = 1.1 * passes[contenders].max(initial=0) + tail_height + 8
    while True:
        cut_off = wells.groups[passes > edge].any(axis=0)[wells.labels]
        active = ((values < edge) & ~cut_off)[space.dofs].any(axis=0)
        if spurious is not None:
            active &= ~spurious | (values < (tail_height + 4) * edge / first)[space.dofs].any(axis=0)
        cells = np.flatnonzero(active)
        yield Support(
            cells,
            space.geometry if active.all() else space.geometry.part(cells),
            spurious is None and bool(contenders.all()),
        )
        edge *= 2


def _resolves(dynamics: Dynamics, values: Array) -> Array:
    """Whether each cell can be solved at high order.

    That magnifies errors at the upper end of a steep cell, which is worth more in the bulk of the mass.
    """
    space, local = dynamics.space, values[dynamics.space.dofs]
    bulk, inner, outer = tuning.STEEPEST[space.dim]
    in_bulk = local.min(axis=0) < values.min() + bulk
    gentle = steepness(dynamics, local) < np.minimum(np.where(in_bulk, inner, outer), 4 * space.degree)
    return gentle & (in_bulk | (space.projection_error(local, space.degree - 1) < _SMOOTH))


def _levelled(dynamics: Dynamics, values: Array) -> Array:
    """A guess without the spikes that interpolation leaves in steep cells: u rises as the drift allows."""
    steep = ~_resolves(dynamics, values)
    (first, second), rises = dynamics.edges[..., steep].reshape(2, -1), dynamics.rises[:, steep].ravel()
    tails, heads, costs = (
        np.r_[first, second],
        np.r_[second, first],
        np.maximum(np.r_[rises, -rises], 0) + 1.5,
    )
    for _ in range(dynamics.space.degree):
        np.minimum.at(values, heads, values[tails] + costs)
    return values


def _settle(
    dynamics: Dynamics,
    values: Array,
    border: Array,
    rough: bool,
    tolerance: float,
    tail_height: float,
    focus: Array,
) -> tuple[Array, Array, Balance]:
    """Make passes until u is found. Also returns which cells were resolved, and the last system."""
    space = dynamics.space
    low_order = np.zeros(space.geometry.cells, bool)
    for count in range(_MOST_PASSES):
        resolved = _resolves(dynamics, values) & ~low_order & (not rough)
        balance = Balance(dynamics, values, resolved, border, 0.3 * tolerance)
        factors = balance.solve()
        step, failed = _logarithm(space, factors, resolved, balance.smallest)
        values = values - step
        # Cells that flipped to and fro would never settle.
        low_order |= failed | (~resolved & (count > 2) & (not rough))

        masses = masses_of(dynamics, values) * focus
        left = (masses * np.where(failed, 1, resolved * _misfits(space, factors, step))).sum() / (
            masses.sum() + 1e-300
        )
        level = values[balance.wells.passes].max(initial=values.min()) + tail_height
        unfinished = (values[abs(step) > 0.7 * LARGEST_GAIN] < level).any()
        if not rough and tail_height <= -math.log(_FINEST):
            # Only the mass is wanted, so u need not settle where it no longer moves the wells.
            floors = balance.wells.floors
            weights = np.exp(values[floors].min() - values[floors])
            unfinished &= weights @ abs(step[floors] - step[floors][weights.argmax()]) > tolerance
        if not unfinished and (tolerance > _EDGES_SUFFICE if rough else left < tolerance):
            return values, resolved, balance
        rough = rough and unfinished
    raise NewtonError("the density did not settle")


def _logarithm(space: Space, factors: Array, resolved: Array, smallest: float) -> tuple[Array, Array]:
    """Nodal values for ln w, and the resolved cells in which w is too wild to have one.

    Galerkin's w is accurate where the mass is, and may swing at the upper end of a cell. Interpolating its
    logarithm would spread that over the cell. So there, ln w ≈ s + w·exp(−s) − 1, about a linear s.
    """
    local = factors[space.dofs]
    middles = np.median(local, axis=0)
    failed = resolved & ~(abs(local - middles).max(axis=0) < _WILD * middles)
    step, levels = np.log(np.maximum(factors, smallest)), np.log(np.maximum(middles, smallest))
    step[space.dofs[:, failed]] = levels[failed]
    cells = np.flatnonzero(resolved & ~failed)
    corners = space.mesh.t[:, cells].ravel()
    at_corners = np.bincount(corners, np.tile(levels[cells], space.dim + 1)) / np.bincount(corners).clip(1)
    s = barycentric(space.element.nodes).T @ at_corners[corners].reshape(space.dim + 1, -1)
    step[space.dofs[:, cells]] = s + (local[:, cells] * np.exp(-s) - 1).clip(-3, 3)
    return step, failed


def _misfits(space: Space, factors: Array, step: Array) -> Array:
    """Samples of the relative error that a pass leaves: exp(step) is not w, and the true w no polynomial."""
    local = factors[space.dofs]
    inverse = np.exp(-space.sample(step[space.dofs]).clip(-50, 50))
    highest = space.sample(local - space.element.projection(space.degree - 1) @ local)
    return np.minimum(abs(space.sample(local) * inverse - 1) + 0.15 * abs(highest) * inverse, 1)


def lift(space: Space, values: Array, target: Space, hosts: Hosts | None = None) -> Array:
    """`Space.transfer` for u, which keeps to `least_values`."""
    cells = target.node_cells if hosts is None else hosts.cells
    return np.maximum(space.transfer(values, target, hosts), least_values(space, values)[cells])


def least_values(space: Space, values: Array) -> Array:
    """A floor for u in each cell, so that a polynomial's undershoot in a steep tail is not taken for mass.

    Where u is smooth, a dip between the nodes is real, and the floor leaves it alone. Smoothness is judged
    two degrees down, since u may have been lifted from the degree below.
    """
    local = values[space.dofs]
    smooth, least = space.projection_error(local, max(space.degree - 2, 0)) < _SMOOTH, local.min(axis=0)
    return np.where(smooth, np.maximum(space.lower_bounds(local), least - _DEEPEST_DIP), least - 1)


def masses_of(dynamics: Dynamics, values: Array, slack: float = 0.0) -> Array:
    """The probability ``(q, cells)`` at each quadrature point, for u kept above its floor less ``slack``."""
    space = dynamics.space
    potential = np.maximum(space.sample(values[space.dofs]), least_values(space, values) - slack)
    masses = space.weights / dynamics.temperature * np.exp(np.maximum(potential.min() - potential, -600))
    return masses / masses.sum()
