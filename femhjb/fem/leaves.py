"""Simplices inside the cells of a mesh, the fields sampled on them, and the search for what samples miss."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree
from scipy.special import comb, roots_jacobi

from femhjb.functions.features import narrow_features
from femhjb.functions.function import Function
from femhjb.mesh.quadrature import barycentric, simplex_rule
from femhjb.mesh.splitting import subdivision
from femhjb.support.arrays import Array
from femhjb.support.errors import ConvergenceError

__all__ = ["Field", "Leaves", "Peaks", "RulePair", "closed_rule", "inset", "jumps", "rule_pair"]

Field = Callable[[Array, Array], Array]
"""Values ``(q, m)`` at points ``(dim, q, m)`` that lie in the cells ``(m,)``."""

_MAX_SAMPLES = 30_000_000
_MAX_ROUNDS = 80
_BLOCK = 100_000  # points at a time
_UNSEEN = 2.5  # a logarithm that rises this far above all its samples escapes the error estimate


@cache
def closed_rule(dim: int, count: int) -> tuple[Array, Array]:
    """`simplex_rule` with Lobatto points, which reach the vertices: exact to degree ``2 * count - 3``."""
    if dim == 0:
        return simplex_rule(0, count)
    base, base_weights = closed_rule(dim - 1, count)
    roots = np.r_[-1, roots_jacobi(count - 2, dim, 1)[0], 1]
    gauss, gauss_weights = roots_jacobi(count, dim - 1, 0)
    vander = np.polynomial.legendre.legvander
    weights = np.linalg.solve(vander(roots, count - 1).T, gauss_weights @ vander(gauss, count - 1))
    height = (1 + roots) / 2
    points = np.vstack(
        [np.kron(1 - height, base).reshape(dim - 1, count**dim), height.repeat(base_weights.size)]
    )
    return points, np.kron(weights / weights.sum(), base_weights)


def inset(coordinates: Array) -> Array:
    """Barycentric ``coordinates`` moved just inside, so that a jump along a facet counts as outside."""
    return coordinates + 1e-11 * (1 / len(coordinates) - coordinates)


class RulePair(NamedTuple):
    """A Gauss rule, followed by a closed rule of lower degree that checks it."""

    order: int
    """Points along each direction."""
    points: Array
    """Barycentric, ``(dim + 1, q)``."""
    weights: Array
    """``(2, q)``: the Gauss rule, and its difference from the other."""
    vertices: Array
    """Which of the points are the vertices."""
    fit: Array
    """Samples to the Bernstein coefficients of a polynomial near them."""
    basis: Array
    """Those coefficients to samples."""
    hull: Array
    """Those coefficients to ones of a high degree, which bound the polynomial closely."""


@cache
def rule_pair(dim: int, order: int) -> RulePair:
    gauss, gauss_weights = simplex_rule(dim, order)
    closed, closed_weights = closed_rule(dim, order)
    closed, same = np.unique(closed, axis=1, return_inverse=True)
    points = inset(barycentric(np.hstack([gauss, closed])))
    weights = np.array([np.r_[gauss_weights, -share * np.bincount(same, closed_weights)] for share in (0, 1)])
    degree = min(order, 6 if dim == 1 else 4)
    low, high = (
        np.array(
            [np.bincount(c, minlength=dim + 1) for c in combinations_with_replacement(range(dim + 1), k)]
        )
        for k in (degree, (40, 14, 9)[dim - 1])
    )
    multinomials = comb(low.cumsum(axis=1), low).prod(axis=1)
    basis = multinomials * (points.T[:, None] ** low).prod(axis=2)
    hull = comb(high[:, None], low).prod(axis=2) / comb(high[0].sum(), degree)
    return RulePair(order, points, weights, points.argmax(axis=1), np.linalg.pinv(basis), basis, hull)


def jumps(samples: Array) -> Array:
    """A value ``(m,)`` inside the jump of each column of samples, or NaN if no jump outweighs all else."""
    low, high = samples.min(axis=0), samples.max(axis=0)
    middles = low / 2 + high / 2
    upper = samples > middles
    gaps = np.where(upper, samples, high).min(axis=0) - np.where(upper, low, samples).max(axis=0)
    return np.where(gaps > (high - low) / 2 + 1e-12 * abs(middles), middles, np.nan)


class Peaks:
    """Places ``(dim, n)`` that samples must not miss, with their widths ``(n,)``."""

    def __init__(self, points: Array, widths: Array) -> None:
        self.points, self.widths, octaves = points, widths, np.floor(np.log2(widths))
        self._groups = [(1.5 * 2**k, KDTree(points[:, octaves == k].T)) for k in np.unique(octaves)]

    def __or__(self, other: "Peaks") -> "Peaks":
        return Peaks(np.hstack([self.points, other.points]), np.r_[self.widths, other.widths])

    def hidden_by(self, leaves: "Leaves") -> Array:
        """Which leaves are near a peak, and so large that it could lie between their samples."""
        (centroids, radii), chosen = leaves.balls, np.zeros(len(leaves), bool)
        for width, tree in self._groups:
            if (large := np.flatnonzero(radii > leaves.rule.order * width)).size:
                chosen[large] |= tree.query(centroids[:, large].T)[0] < radii[large] + 2 * width
        return chosen


@dataclass(frozen=True, eq=False)
class Leaves:
    """Simplices with ``corners`` ``(dim, dim + 1, m)``, and ``samples`` ``(q, m)`` of each of some fields."""

    rule: RulePair
    corners: Array
    volumes: Array
    cells: Array
    fields: tuple[Field, ...] = ()
    samples: tuple[Array, ...] = ()

    @classmethod
    def of(cls, corners: Array, tol: float) -> "Leaves":
        """Each simplex as a cell of its own, under the rule that reaches a tolerance soonest."""
        dim = len(corners)
        order = (10, 5 + (tol < 3e-6) + (tol < 3e-8), 4 + (tol < 3e-4))[dim - 1]
        volumes = abs(np.linalg.det((corners[:, 1:] - corners[:, :1]).T)) / math.factorial(dim)
        return cls(rule_pair(dim, order), corners, volumes, np.arange(volumes.size))

    def __len__(self) -> int:
        return self.cells.size

    def __getitem__(self, chosen: Array) -> "Leaves":
        index = np.flatnonzero(chosen) if chosen.dtype == bool else chosen
        corners, volumes, cells, *samples = (array.take(index, axis=-1) for array in self._arrays)
        return Leaves(self.rule, corners, volumes, cells, self.fields, tuple(samples))

    def join(self, *others: "Leaves") -> "Leaves":
        """These leaves, then others that hold the same fields."""
        parts = zip(*(leaves._arrays for leaves in (self, *others)), strict=True)
        corners, volumes, cells, *samples = (np.concatenate(part, axis=-1) for part in parts)
        return Leaves(self.rule, corners, volumes, cells, self.fields, tuple(samples))

    @property
    def _arrays(self) -> tuple[Array, ...]:
        return self.corners, self.volumes, self.cells, *self.samples

    @cached_property
    def balls(self) -> tuple[Array, Array]:
        """The centroids ``(dim, m)``, and the distances from them to the farthest corners."""
        centroids = self.corners.mean(axis=1)
        return centroids, np.sqrt(((self.corners - centroids[:, None]) ** 2).sum(axis=0).max(axis=0))

    @property
    def boxes(self) -> tuple[Array, Array]:
        """The least and the greatest coordinates ``(dim, m)`` of each."""
        return self.corners.min(axis=1), self.corners.max(axis=1)

    def peaks_of(self, function: Function, tol: Array | float) -> Peaks:
        """The function's `narrow_features`, for a ``tol`` that may differ from leaf to leaf."""
        leaves, tols = (
            Leaves(self.rule, self.corners, self.volumes, np.arange(len(self))),
            np.full(len(self), tol),
        )
        peaks = Peaks(np.empty((function.dim, 0)), np.empty(0))
        while len(leaves):  # a ridge goes on past the points found
            points, widths, *_ = narrow_features(function, *leaves.boxes, tols[leaves.cells])
            found = Peaks(points, widths / 3)
            leaves, peaks = leaves[found.hidden_by(leaves)].split_while(found.hidden_by), peaks | found
        return peaks

    def evaluate(self, fields: Sequence[Field], at: Array | None = None) -> list[Array]:
        """The fields at the rule's points, or ``at`` other barycentric ones ``(dim + 1, q)``."""
        table = (self.rule.points if at is None else at).T
        step, blocks = _BLOCK // len(table), []
        for start in range(0, max(len(self), 1), step):
            points = table @ self.corners[..., start : start + step]
            blocks.append([field(points, self.cells[start : start + step]) for field in fields])
        return (
            blocks[0] if len(blocks) == 1 else [np.concatenate(b, axis=-1) for b in zip(*blocks, strict=True)]
        )

    def sampling(self, *fields: Field) -> "Leaves":
        """The same leaves, with more fields."""
        return replace(self, fields=self.fields + fields, samples=(*self.samples, *self.evaluate(fields)))

    def children(self, chosen: Array) -> "Leaves":
        """The ``2**dim`` parts of each leaf in a mask, sampled. Raises `ConvergenceError` past the limit."""
        dim, parts = len(self.corners), 2 ** len(self.corners)
        parents = self.corners[..., chosen]
        if (len(self) + (parts - 1) * chosen.sum()) * self.rule.points.shape[1] > _MAX_SAMPLES:
            raise ConvergenceError(
                f"An integral needs more than {_MAX_SAMPLES:,} points: the density or the function is too "
                "narrow or too rough. Raise tol, or smooth the function."
            )
        if (
            lost := abs(parents[:, 0] - parents[:, -1]).max(axis=0) < 1e-14 * abs(parents[:, 0]).max(axis=0)
        ).any():
            raise ConvergenceError(
                f"An integral cannot be taken near {parents[:, 0, lost.argmax()].tolist()}, where there is a "
                "pole or a peak that rounding hides. Smooth the function there, or move it nearer the origin."
            )
        corners = (_subdivision(dim) @ parents).reshape(dim, dim + 1, -1)
        volumes, cells = np.tile(self.volumes[chosen] / parts, parts), np.tile(self.cells[chosen], parts)
        return Leaves(self.rule, corners, volumes, cells).sampling(*self.fields)

    def split_while(self, coarse: Callable[["Leaves"], Array]) -> "Leaves":
        """Split the leaves that are in the mask ``coarse(leaves)``, and ask again of their children."""
        done: list[Leaves] = []
        fresh = self
        for _ in range(_MAX_ROUNDS):
            chosen = coarse(fresh)
            if not chosen.any():
                return fresh.join(*done) if done else fresh
            done.append(fresh[~chosen])
            fresh = fresh.children(chosen)
        raise ConvergenceError("A peak is too narrow to integrate, or it is a pole. Smooth the function.")

    def ceiling(self, samples: Array) -> Array:
        """An estimate ``(m,)``, erring high, of the most that a sampled field reaches on each leaf."""
        top = samples.max(axis=0)
        below = samples - top
        coefficients = self.rule.fit @ below
        misfit = abs(self.rule.basis @ coefficients - below).max(axis=0)
        excess = (self.rule.hull @ coefficients).max(axis=0) + 2 * misfit
        rough = np.flatnonzero(misfit > -0.02 * below.min(axis=0))
        excess[rough[np.isfinite(jumps(below[:, rough]))]] = 0  # a polynomial overshoots at a jump
        return top + np.maximum(excess, 0)

    def uncover(self, log: Callable[..., Array], share: float, total: float = -np.inf) -> "Leaves":
        """Split until no leaf hides, between its samples, a ``share`` of the integral of exp(log).

        ``log`` takes the samples. ``total`` is the logarithm of that integral, if it is known.
        """

        def coarse(leaves: Leaves) -> Array:
            nonlocal total
            logs, sizes = log(*leaves.samples), np.log(leaves.volumes)
            top = logs.max(axis=0)
            spread = top - logs.min(axis=0)
            # A steep leaf's mass lies in a small part of it.
            total = (top + sizes - len(self.corners) * np.log1p(spread)).max(initial=total)
            least = np.maximum(total + math.log(share) - sizes, top + _UNSEEN)
            chosen = top + spread > least
            chosen[chosen] = leaves.ceiling(logs[:, chosen]) > least[chosen]
            return chosen

        return self.split_while(coarse)


@cache
def _subdivision(dim: int) -> Array:
    """Freudenthal's halving: the barycentric coordinates of each vertex of each child, a row for each."""
    return subdivision(dim, 2).swapaxes(0, 1).reshape(-1, dim + 1) / 2
