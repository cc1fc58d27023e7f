"""The mesh on which an error should fall by a given factor."""

import math
from typing import Any

import numpy as np
from skfem import Mesh

from femhjb import tuning
from femhjb.adaptive.discrete import DiscreteSolution
from femhjb.adaptive.estimate import ErrorEstimate
from femhjb.adaptive.options import unknowns_on
from femhjb.adaptive.pair import degrees
from femhjb.hjb.pointwise import mean_diagonal
from femhjb.mesh.generation import shell_mesh
from femhjb.mesh.refinement import bisect
from femhjb.support.arrays import Array

__all__ = ["bisections", "next_mesh"]


def next_mesh(
    solved: DiscreteSolution,
    degree: int,
    estimate: ErrorEstimate[Any],
    reduction: float,
    afresh: bool,
    max_unknowns: int,
) -> tuple[Mesh, Array] | None:
    """The mesh on which the error falls by ``reduction``, as far as the limit allows, and its parents."""
    geometry, domain = solved.space.geometry, solved.norm.domain
    in_shells = afresh and reduction > 1 and _spherical(solved)
    metric = None if in_shells else _layer_metric(solved)
    for _ in range(4):
        times = bisections(
            estimate.indicators, estimate.additive, reduction, geometry.dim, degrees(degree)[0]
        )
        times *= geometry.widths > 1e-12 * abs(geometry.corners).max(axis=(0, 1))  # or rounding merges nodes
        mesh, parents = _shells(solved, times) if in_shells else bisect(geometry.mesh, times, metric)
        if estimate.truncation > 1 or estimate.reach > domain.reach(geometry):
            mesh, beneath = domain.grown(
                mesh, solved.norm.problem, solved.norm.tol, estimate.truncation, estimate.reach
            )
            parents = parents[beneath]
        if unknowns_on(mesh, degree) <= max_unknowns:
            return mesh, parents
        reduction = math.sqrt(min(reduction, 1e3))
        if reduction < 2:
            break
    return None


def bisections(indicators: Array, additive: bool, reduction: float, dim: int, degree: int) -> Array:
    """How often to halve each cell so that the error, spread evenly, falls by ``reduction``."""
    errors = np.maximum(indicators, 1e-300)
    if reduction == 1 or not indicators.any():
        return np.zeros(errors.size, int)
    gain, most = 2 ** (tuning.ORDER * degree / dim), dim + 2
    # Indicators on a coarse mesh are too rough to be trusted with more than this.
    goal = 1 / min(reduction, gain**most)
    each = math.log(gain * (2 if additive else 1))
    for threshold in errors.max() * np.geomspace(0.99, goal * (1e-3 if additive else 0.99), 40):
        times = np.ceil(np.log(errors / threshold) / each).clip(0, most)
        if additive and (errors / gain**times).sum() <= goal * errors.sum():
            break
    # A round costs the same however little the mesh has changed, so the next worst cells come along.
    floor = max(np.quantile(errors, 0.95), 0.1 * threshold)
    return np.maximum(times, errors > floor).astype(int)


def _layer_metric(solved: DiscreteSolution) -> Array | None:
    """A metric at the vertices in which edges are long where they cross layers of the value's curvature."""
    space, mesh = solved.space, solved.space.geometry.mesh
    if space.dim == 1 or solved.norm.problem.horizon is not None:
        return None
    curvature = mean_diagonal(solved.control.curvature).reshape(space.weights.shape)
    slopes = space.sample(space.gradient(space.fit(curvature, min(2, space.degree))))
    tensors = np.einsum("q,iqc,jqc->ijc", space.rule.weights, slopes, slopes)
    metric = np.zeros((mesh.nvertices, space.dim, space.dim))
    np.add.at(metric, mesh.t, (tensors / np.sqrt(np.trace(tensors) + 1e-300)).T)
    return metric.T / (np.trace(metric.T) + 1e-300) + np.eye(space.dim)[:, :, None] / tuning.ASPECT**2


def _spherical(solved: DiscreteSolution) -> bool:
    """Whether the problem looks alike in every direction from the centre. Only speed rests on this."""
    problem, ball = solved.norm.problem, solved.norm.domain
    if (
        ball.center is None
        or ball.radius is None
        or problem.dim == 1
        or not problem.isotropic
        or problem.horizon is not None
    ):
        return False
    units = np.random.default_rng(0).normal(size=(problem.dim, 1, 6))
    offsets = units / np.linalg.norm(units, axis=0) * np.linspace(0.1, 1.2, 12)[:, None] * ball.radius
    offsets = offsets.reshape(problem.dim, -1)
    hamiltonian = problem.hamiltonian(ball.center[:, None] + offsets)
    values = hamiltonian.respond(offsets, np.ones(offsets.shape[1])).value.reshape(12, 6)
    return bool(np.isfinite(values).all() and np.ptp(values, axis=1).max() < 1e-6 * np.ptp(values))


def _shells(solved: DiscreteSolution, times: Array) -> tuple[Mesh, Array]:
    """Shells as thin as the bisected cells would be. Around the centre they can stay as wide as they like."""
    geometry, ball = solved.space.geometry, solved.norm.domain
    assert ball.center is not None and ball.radius is not None
    distances = ball.radius * ball.distances(geometry.corners)
    inner, outer = distances.min(axis=0), distances.max(axis=0)
    thickness = np.maximum(outer - inner, geometry.widths / 10) * 2.0 ** (-times / geometry.dim)
    layers, end = tuning.SHELL_LAYERS[geometry.dim], outer.max()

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
    mesh = shell_mesh(ball.center, np.array(radii), layers)
    return mesh, geometry.nearest(mesh)
