"""The mesh on which an error should fall by a given factor."""

import math
from typing import NamedTuple

import numpy as np
from skfem import Mesh

from femhjb.adaptive.level import Level
from femhjb.adaptive.limits import unknowns_on
from femhjb.hjb.relaxation import mean_diagonal
from femhjb.mesh.generation import add_shells, onion, shell_factors
from femhjb.mesh.refinement import bisect
from femhjb.support.arrays import Array

__all__ = ["Demand", "next_mesh"]

_ORDER = 0.9  # the share of the degree that is counted on as the order of convergence
_ASPECT = 4  # how much longer than thick a bisected cell may become in a layer
_ONION_LAYERS = {2: 5, 3: 2}


class Demand(NamedTuple):
    """Each cell's share of an error, which is their sum or else the largest, and what is to become of it."""

    shares: Array
    additive: bool
    reduction: float
    growth: float
    """The factor by which the mesh has to reach further."""
    afresh: bool
    """Whether a problem with spherical symmetry may get a new mesh of shells."""


def next_mesh(level: Level, demand: Demand) -> tuple[Mesh, Array] | None:
    """The mesh that meets the demand, as far as the limit on unknowns allows, and its parent cells."""
    setting, reduction = level.setting, demand.reduction
    in_shells = demand.afresh and reduction > 1 and _spherical(level)
    metric = None if in_shells else _layer_metric(level)
    for _ in range(4):
        times = _bisections(level, demand, reduction)
        mesh, parents = _shells(level, times) if in_shells else bisect(level.geometry.mesh, times, metric)
        if demand.growth > 1 and setting.ball is not None:
            mesh, beneath = add_shells(mesh, setting.ball.center, shell_factors(mesh.dim(), demand.growth))
            parents = parents[beneath]
        if unknowns_on(mesh, setting.degree) <= setting.max_unknowns:
            return mesh, parents
        reduction = math.sqrt(min(reduction, 1e3))
        if reduction < 2:
            break
    return None


def _bisections(level: Level, demand: Demand, reduction: float) -> Array:
    """How often to halve each cell so that the error, spread evenly, falls by ``reduction``."""
    dim, shares = level.geometry.dim, np.maximum(demand.shares, 1e-300)
    if reduction == 1 or not demand.shares.any():
        return np.zeros(shares.size, int)
    gain, most = 2 ** (_ORDER * level.setting.degrees[0] / dim), dim + 2
    # Shares on a coarse mesh are too rough to be trusted with more than this.
    goal = 1 / min(reduction, gain**most)
    each = math.log(gain * (2 if demand.additive else 1))
    for threshold in shares.max() * np.geomspace(0.99, goal * (1e-3 if demand.additive else 0.99), 40):
        times = np.ceil(np.log(shares / threshold) / each).clip(0, most)
        if demand.additive and (shares / gain**times).sum() <= goal * shares.sum():
            break
    # A round costs the same however little the mesh has changed, so the next worst cells come along.
    floor = max(np.quantile(shares, 0.95), 0.1 * threshold)
    return np.maximum(times, shares > floor).astype(int)


def _layer_metric(level: Level) -> Array | None:
    """A metric at the vertices in which edges are long where they cross layers of the value's curvature."""
    space, mesh = level.spaces[0], level.geometry.mesh
    if space.dim == 1 or level.setting.problem.horizon is not None:
        return None
    curvature = mean_diagonal(level.low.relaxed.curvature).reshape(space.weights.shape)
    slopes = space.sample(space.gradient(space.fit(curvature, min(2, space.degree))))
    tensors = np.einsum("q,iqc,jqc->ijc", space.rule.weights, slopes, slopes)
    metric = np.zeros((mesh.nvertices, space.dim, space.dim))
    np.add.at(metric, mesh.t, (tensors / np.sqrt(np.trace(tensors) + 1e-300)).T)
    return metric.T / (np.trace(metric.T) + 1e-300) + np.eye(space.dim)[:, :, None] / _ASPECT**2


def _spherical(level: Level) -> bool:
    """Whether the problem looks alike in every direction from the centre. Only speed rests on this."""
    problem, ball = level.setting.problem, level.setting.ball
    if ball is None or problem.dim == 1 or not problem.isotropic or problem.horizon is not None:
        return False
    units = np.random.default_rng(0).normal(size=(problem.dim, 1, 6))
    offsets = units / np.linalg.norm(units, axis=0) * np.linspace(0.1, 1.2, 12)[:, None] * ball.radius
    offsets = offsets.reshape(problem.dim, -1)
    hamiltonian = problem.hamiltonian(ball.center[:, None] + offsets)
    values = hamiltonian.respond(offsets, np.ones(offsets.shape[1])).value.reshape(12, 6)
    return bool(np.isfinite(values).all() and np.ptp(values, axis=1).max() < 1e-6 * np.ptp(values))


def _shells(level: Level, times: Array) -> tuple[Mesh, Array]:
    """Shells as thin as the bisected cells would be. Around the centre they can stay as wide as they like."""
    geometry, ball = level.geometry, level.setting.ball
    assert ball is not None
    distances = ball.radius * ball.distances(geometry.corners)
    inner, outer = distances.min(axis=0), distances.max(axis=0)
    thickness = np.maximum(outer - inner, geometry.widths / 10) * 2.0 ** (-times / geometry.dim)
    layers, end = _ONION_LAYERS[geometry.dim], outer.max()

    def step(start: float) -> float:
        """The longest step that is short enough for every cell that it reaches well into."""
        return float(
            np.maximum(thickness, inner - start + thickness / 3)[outer > start + thickness / 3].min(
                initial=end
            )
        )

    radii = [min(layers * step(0.0), ball.radius / 2)]
    while radii[0] > layers * thickness[inner < radii[0]].min():
        radii[0] *= 0.8
    while radii[-1] < 0.999 * end:
        last = radii[-1]
        radii.append(min(last + step(last), 1.8 * last, max(end, 1.1 * last)))
    mesh = onion(ball.center, np.array(radii), layers)
    return mesh, geometry.nearest(mesh)
