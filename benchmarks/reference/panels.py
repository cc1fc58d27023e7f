"""Piecewise polynomials on a line, held as values of shape (panels, nodes) at Gauss nodes."""

from functools import cache

import numpy as np
from numpy.polynomial import legendre

__all__ = ["Panels", "antiderivative_rows"]


@cache
def _rule(order: int) -> tuple[np.ndarray, np.ndarray]:
    nodes, weights = legendre.leggauss(order)
    return (nodes + 1) / 2, weights / 2


@cache
def _series(order: int, times: int) -> np.ndarray:
    cardinal = np.linalg.inv(legendre.legvander(2 * _rule(order)[0] - 1, order - 1))
    return legendre.legint(cardinal, times, lbnd=-1, scl=0.5)


def antiderivative_rows(order: int, times: int, t: np.ndarray) -> np.ndarray:
    """Rows (..., order) that take nodal values on [0, 1] to their `times`-fold integral from 0 to `t`."""
    return legendre.legvander(2 * t - 1, order - 1 + times) @ _series(order, times)


class Panels:
    """Intervals between sorted `edges`, each with `order` Gauss nodes."""

    def __init__(self, edges: np.ndarray, order: int) -> None:
        self.edges, self.order = np.unique(edges), order
        self.widths = np.diff(self.edges)[:, None]
        self.unit_nodes, unit_weights = _rule(order)
        self.nodes, self.weights = self.at(self.unit_nodes), self.widths * unit_weights
        self._partial = antiderivative_rows(order, 1, self.unit_nodes)

    def at(self, t: np.ndarray | float) -> np.ndarray:
        """The points at fractions `t` of every panel: (panels, len(t))."""
        return self.edges[:-1, None] + self.widths * t

    def integral(self, values: np.ndarray, x: np.ndarray, times: int) -> tuple[np.ndarray, np.ndarray]:
        """The panel of each x, and the `times`-fold integral of `values` from that panel's start to x."""
        panel = np.searchsorted(self.edges[1:-1], x, side="right")
        width = self.widths[panel, 0]
        rows = antiderivative_rows(self.order, times, (x - self.edges[panel]) / width)
        return panel, width**times * np.einsum("...k,...k", rows, values[panel])

    def before(self, values: np.ndarray) -> np.ndarray:
        """The integral from the first edge to each edge."""
        return np.r_[0, np.cumsum((self.weights * values).sum(1))]

    def from_left(self, values: np.ndarray) -> np.ndarray:
        """The integral from the first edge to each node."""
        return self.before(values)[:-1, None] + self.widths * (values @ self._partial.T)

    def from_right(self, values: np.ndarray) -> np.ndarray:
        """The integral from each node to the last edge, with no subtraction of large sums."""
        later = np.r_[np.cumsum((self.weights * values).sum(1)[:0:-1])[::-1], 0]
        return later[:, None] + self.widths * (values @ self._partial[::-1, ::-1].T)
