"""Piecewise polynomials on a line, held as values of shape (panels, nodes) at Gauss nodes."""

from functools import cache

import numpy as np
from numpy.polynomial import legendre
from scipy import sparse
from scipy.sparse.linalg import splu

__all__ = ["Panels", "antiderivative_rows", "collocate"]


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

    def jet(self, state: np.ndarray, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """v and v′, from a `state` as `collocate` holds it."""
        panel, once = self.integral(state[:, 2:], x, 1)
        twice = self.integral(state[:, 2:], x, 2)[1]
        value, slope = state[panel, 0], state[panel, 1]
        return value + slope * (x - self.edges[panel]) + twice, slope + once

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


def collocate(
    panels: Panels, state: np.ndarray, drift: np.ndarray, decay: np.ndarray, load: np.ndarray
) -> tuple[np.ndarray, float]:
    """Solve v″ + drift·v′ − decay·v = load between reflecting walls; also give the change of v and v′.

    A row of `state`, the guess, holds v and v′ at a panel's start, then v″ at its nodes.
    """
    k = panels.order
    h, t = panels.widths[:, :, None], np.r_[panels.unit_nodes, 1]
    # Rows that take a panel's state to v and to v′, at its nodes and then at its end.
    value, slope = np.zeros((2, len(h), k + 1, k + 2))
    value[..., 0], value[..., 1], slope[..., 1] = 1, panels.widths * t, 1
    value[..., 2:], slope[..., 2:] = h**2 * antiderivative_rows(k, 2, t), h * antiderivative_rows(k, 1, t)
    equation = drift[..., None] * slope[:, :k] - decay[..., None] * value[:, :k]
    equation += np.eye(k, k + 2, 2)
    scale = abs(equation).max(2)
    blocks = np.concatenate([equation / scale[..., None], value[:, k:], slope[:, k:]], axis=1)
    load = np.pad(load / scale, [(0, 0), (0, 2)])
    # A block's last two rows join it to the next; the last block's close the ends with v′ = 0.
    blocks[-1, k] = 0
    joints = (np.arange(1, len(h))[:, None] * (k + 2) + [0, 1]).ravel()
    rows, columns = np.r_[joints - 2, load.size - 2], np.r_[joints, 1]
    matrix = sparse.bsr_array((blocks, np.arange(len(h)), np.arange(len(h) + 1))).tocsc()
    matrix -= sparse.csc_array((np.ones(rows.size), (rows, columns)), shape=matrix.shape)
    change = splu(matrix).solve(load.ravel() - matrix @ state.ravel()).reshape(load.shape)
    return state + change, (abs(change) / (1 + abs(state + change)))[:, :2].max()
