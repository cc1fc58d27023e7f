"""Parts of a condition's region that are small or thin enough to lie between the samples."""

from collections.abc import Callable
from dataclasses import replace
from itertools import combinations

import numpy as np

from femhjb.density.mass import HUGE, switches_of
from femhjb.fem.cubature import Integrand
from femhjb.fem.leaves import Leaves, inset, jumps
from femhjb.functions.formulas.formula import Formula
from femhjb.functions.formulas.graph import Term, ancestors
from femhjb.functions.formulas.intervals import Bounds, enclosure
from femhjb.functions.function import Function
from femhjb.support.arrays import Array

__all__ = ["finely", "showing", "watching"]

_SLACK = 1e-9  # a surface this near a leaf's boundary lies on it
_UNSEEN_SHARE = 0.03  # of a leaf: about the most that fits between its samples


def finely(leaves: Leaves, tol: float) -> Leaves:
    """Split leaves that sample ln p until each is light. Only dense samples find a callable's small parts."""
    return leaves.split_while(lambda part: _masses(part) > max(10 * tol, 3e-4))


def showing(function: Function, leaves: Leaves, tol: float) -> Leaves:
    """Split leaves that sample ln p until they show the narrow features that move the integral by ``tol``.

    The regions of a formula's inequalities are left to `watching`, which needs far fewer leaves.
    """
    formula = function.evaluator
    for part in formula.parts() if isinstance(formula, Formula) else [formula]:
        masses = np.exp(leaves.samples[0].max(axis=0)) * leaves.volumes
        peaks = leaves.peaks_of(replace(function, evaluator=part), tol / 100 / (masses + 1 / HUGE))
        leaves = leaves.split_while(peaks.hidden_by)
    return leaves


def watching(function: Function, landscape: Function | None, values: Callable[..., Array]) -> Integrand:
    """The integrand with these ``values``, whose error covers what samples miss of the function's regions."""
    return Integrand(values, None, switches_of(function, landscape), _Comparisons(function).unseen_mass)


class _Comparisons:
    """A formula's comparisons. The *margin* of one is the difference of its sides, positive if it holds."""

    def __init__(self, function: Function) -> None:
        self._function, formula = function, function.evaluator
        self._root, margins = (formula.root, formula.margins()) if isinstance(formula, Formula) else (0.0, {})
        self._margins = {node: replace(function, evaluator=margin) for node, margin in margins.items()}

    def unseen_mass(self, leaves: Leaves) -> Array:
        """About how much of the region may lie between the samples of each leaf, whose first field is ln p.

        The risk is where a surface bends sharply, or where several meet in one leaf.
        """
        if not self._margins:
            return np.zeros(len(leaves))
        blind, outcomes = np.zeros(len(leaves), bool), dict[Term, Bounds]()
        surfaces: list[tuple[Array, Array]] = []
        for node, function in self._margins.items():
            margin, crossed, bent = _inspect(function, leaves)
            holds = margin.mean(axis=0) > 0
            outcomes[node] = 1.0 * (holds & ~(crossed | bent)), 1.0 * (holds | crossed | bent)
            blind |= bent
            margin *= np.where(holds, 1, -1)
            for other, _ in surfaces:  # two comparisons may share one surface
                crossed &= abs(margin - other).max(axis=0) > _SLACK
            surfaces.append((margin, crossed))

        count = np.sum([crossed for _, crossed in surfaces], axis=0)
        many = np.flatnonzero(count > 1)
        codes = np.zeros((leaves.rule.points.shape[1], many.size))
        for margin, crossed in surfaces:
            codes = np.where(crossed[many], 2 * codes + (margin[:, many] > 0), codes)
        shown = 1 + np.count_nonzero(np.diff(np.sort(codes, axis=0), axis=0), axis=0)
        blind[many] |= np.log2(shown) < count[many]
        for node in ancestors([self._root]):
            if node.name.startswith("logical_"):
                outcomes[node] = enclosure(
                    node.name, *(outcomes.get(part, (0, 1)) for part in node.arguments)
                )
        surely, possibly = outcomes.get(self._root, (0, 1))
        shares = np.where(blind, _UNSEEN_SHARE, (count > 1) * _UNSEEN_SHARE / 10)  # lines may miss a corner
        lower, upper = self._function.bounds(*leaves.boxes) or (0, 1)
        with np.errstate(invalid="ignore"):
            heights = np.where(np.isfinite(upper - lower), upper - lower, 1)
        return (possibly - surely) * shares * heights * _masses(leaves)


def _inspect(function: Function, leaves: Leaves) -> tuple[Array, Array, Array]:
    """A margin scaled to 1 on each leaf, where its samples change sign, and where it may do so unseen."""
    margin, switches = leaves.evaluate([lambda x, _: function(x), lambda x, _: function.switches(x)])
    margin = np.nan_to_num(margin, nan=-HUGE).clip(-HUGE, HUGE)
    margin /= np.maximum(abs(margin).max(axis=0), 1 / HUGE)
    low, high = margin.min(axis=0), margin.max(axis=0)
    crossed, clearance = (low < -_SLACK) & (high > _SLACK), np.maximum(low, -high)
    curved = abs(margin - leaves.rule.points.T @ margin[leaves.rule.vertices]).max(axis=0) > (high - low) / 5
    kinked = (switches != switches[:, :1]).any(axis=(0, 1)) & np.isnan(jumps(margin))
    bent = (kinked & (clearance < (high - low) / 2)) | (curved & crossed)
    bent &= abs((margin > 0).mean(axis=0) - 0.5) > 0.4  # many samples on each side leave no room to hide
    near = np.flatnonzero(~crossed & (clearance < high - low))
    bent[near] |= leaves.ceiling(margin[:, near] * np.where(high[near] > _SLACK, -1, 1)) > _SLACK
    bent[crossed] |= _bulges(function, leaves[crossed])
    return margin, crossed, bent


def _bulges(margin: Function, leaves: Leaves) -> Array:
    """Where the surface leaves through an edge and comes back through the same one."""
    vertices, t = np.eye(len(leaves.corners) + 1), np.linspace(0, 1, 65)
    edges = np.hstack([np.outer(a, 1 - t) + np.outer(b, t) for a, b in combinations(vertices, 2)])
    (holds,) = leaves.evaluate([lambda x, _: margin(x) > 0], inset(edges))
    changes = np.diff(holds.reshape(len(holds) // t.size, t.size, -1), axis=1).sum(axis=1)
    return (changes > 1).any(axis=0)


def _masses(leaves: Leaves) -> Array:
    return leaves.rule.weights[0] @ np.exp(leaves.samples[0]) * leaves.volumes
