"""The norm in which errors of the value function are measured.

    ‖e‖ = max over the nodes of  w·|e| / s,        s = min(max(1, |v|), variation of v).

The weight w is 1 in the region where answers hold, and falls beyond it. The scale s is the one that ``tol``
promises, or less if v varies by less, so that the policy is right in any units.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from femhjb.domain.base import Domain
from femhjb.fem.space import Space
from femhjb.hjb.value import ValueFunction
from femhjb.problems.base import Problem
from femhjb.problems.events import Events, find_events
from femhjb.support.arrays import Array

__all__ = ["ROUGH", "ErrorNorm"]

ROUGH = 0.02  # the relative error of a value function that is roughly right


@dataclass(frozen=True, eq=False)
class ErrorNorm:
    problem: Problem
    domain: Domain
    space: Space
    tol: float

    def __call__(self, change: Array, values: Array, offset: float = 0.0) -> float:
        """The size of a step that takes ``change`` from the nodal ``values``."""
        after = values - change
        weights = np.maximum(self._weights, self.tol / ROUGH * self.attractive(after))
        scales = np.maximum(self._scales(values, offset), self._scales(after, offset))
        return float((abs(change) * weights / scales).max())

    def attractive(self, values: Array) -> Array:
        """Whether v at each node is low enough that a control might steer there from the region.

        The present policy may never go there, but it is known to be best only if v is roughly right there.
        """
        return (values < values[self.inside].max()) & (self.problem.landscape is None)

    @cached_property
    def inside(self) -> Array:
        """Whether each node lies in the region or next to it."""
        return self._distances <= 1

    def scales(self, value: ValueFunction) -> Array:
        """s at each node. Outside the region it stays within its range inside."""
        scales = self._scales(value.values, value.offset)
        return np.minimum(scales, scales[self.inside].max())

    def _scales(self, values: Array, offset: float) -> Array:
        inside, size = values[self.inside], abs(values + offset)
        variation = np.ptp(inside) + abs(values - inside.min()) + self._accrued
        return np.minimum(np.maximum(1, size), variation + 1e-11 / self.tol * size + 1e-300)

    @cached_property
    def _distances(self) -> Array:
        space = self.space
        spacing = space.geometry.widths[space.node_cells] / space.degree
        return self.domain.distances(space.nodes) - spacing / self.domain.length(space.geometry)

    @cached_property
    def _weights(self) -> Array:
        # Newton's steps show at once what far cells do to the region. Time steps show it only later.
        return np.maximum(self._distances, 1) ** (-16.0 if self.problem.horizon is None else -6.0)

    @cached_property
    def events(self) -> Events:
        return find_events(self.problem, self.space, self.tol)

    @cached_property
    def _accrued(self) -> float:
        """A small part of the payments, since v may be flat in the region, at first or at all times."""
        problem, points = self.problem, self.space.geometry.centroids
        if problem.landscape is not None:
            return 0.0
        flat = np.zeros(points.shape[1:] if problem.isotropic else (problem.dim, *points.shape))

        def cost(time: float) -> Array:
            value = problem.hamiltonian(points, time).respond(0 * points, flat).value
            return np.nan_to_num(abs(value), posinf=0)

        if problem.horizon is None or problem.terminal is None:
            return 0.01 * float(np.ptp(cost(0.0))) / problem.discount
        usual = np.array([cost(share * problem.horizon) for share in (0.1, 0.47, 0.8)])
        running = (usual.min(axis=1).max() + 0.1 * np.ptp(usual)) / (problem.discount + 1 / problem.horizon)
        sizes = [running, np.ptp(problem.terminal(points, t=problem.horizon))]
        exits = self.space.nodes[:, self.space.nodes_on(self.domain.boundary(self.space.geometry).exits)]
        for time, length in self.events.samples():
            change = abs(cost(time) - np.median(usual, axis=0)).max()
            paid = problem.exit_value(exits, t=time) if problem.exit_value else np.zeros(0)
            sizes += [change / (problem.discount + 1 / length), np.ptp(np.r_[0, paid])]
        return 0.1 * float(max(sizes))
