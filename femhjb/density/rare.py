"""The mass of a region that holds a well, to a relative tolerance however small it is."""

import math
from dataclasses import replace

import numpy as np
from scipy.spatial import KDTree

from femhjb.density.mass import HUGE, Mass, sparse_points
from femhjb.density.regions import showing, watching
from femhjb.domain.base import Domain
from femhjb.fem.cubature import integrate
from femhjb.fem.leaves import Field, Peaks
from femhjb.functions.function import Function
from femhjb.support.arrays import Array

__all__ = ["modes", "rare_mass"]

_CLIMB = 24  # steps of the search for a mode, of which about half halve its stride
_CEILING = 300.0  # on ln p over its greatest value in the region, so that p cannot overflow outside it


def modes(mass: Mass, domain: Domain) -> Array:
    """The local maxima ``(dim, n)`` of ln p, by pattern search from the cells that top their neighbours."""
    cells, dim = mass.pieces, len(mass.pieces.corners)
    (logs,) = cells.evaluate([mass.log], sparse_points(dim))
    points, tops = (cells.corners * sparse_points(dim)[:, logs.argmax(axis=0)]).sum(axis=1), logs.max(axis=0)
    near = KDTree(cells.balls[0].T).query(cells.balls[0].T, range(1, min(3**dim, len(cells)) + 1))[1]
    chosen = (tops >= tops[near].max(axis=1)) & (tops > -HUGE)
    chosen &= ~domain.boundary(mass.law.geometry).far_field[:, cells.cells].any(axis=0)
    points, strides = points[:, chosen], cells.balls[1][chosen] / 2
    steps = np.array([0, -1, 1])[np.indices((3,) * dim).reshape(dim, -1)]
    for _ in range(_CLIMB):
        best = mass.log_at(points[:, None] + steps[..., None] * strides).argmax(axis=0)
        points, strides = points + steps[:, best] * strides, np.where(best, strides, strides / 2)
    return points


def rare_mass(mass: Mass, condition: Function, holds: Field, wells: Array) -> float:
    """The mass where ``condition`` holds, to a relative ``10 * tol``. The ``wells`` (dim, n) lie there.

    ``holds`` is the condition as a field. The result is as good as ln p is in that region.
    """
    dim, tops = len(wells), mass.log_at(wells)
    radii = np.ptp(mass.law.geometry.mesh.p) * 0.5 ** np.arange(1, 44)
    steps = np.hstack([np.eye(dim), -np.eye(dim)])[:, :, None, None] * radii[:, None]
    around = mass.log_at(wells[:, None, None] + steps)
    steep = np.asarray(((around < tops - 1) & (around > -np.inf)).any(axis=0))
    widths = np.where(steep, radii[:, None] / 2, radii[0]).min(axis=0)
    weights = tops + dim * np.log(widths)
    heavy = weights > weights.max() + math.log(mass.tol / 1e3 / len(weights))
    peaks = Peaks(wells[:, heavy], widths[heavy])

    leaves = mass.pieces.split_while(peaks.hidden_by)
    if bounds := condition.bounds(*leaves.boxes):
        leaves = leaves[bounds[1] > 0]
    leaves = leaves.sampling(mass.log, holds)
    top = float(np.where(leaves.samples[1] > 0, leaves.samples[0], -HUGE).max(initial=tops.max()))

    def log(points: Array, cells: Array) -> Array:
        return np.minimum(mass.log(points, cells) - top, _CEILING)

    leaves = replace(leaves, fields=(), samples=()).sampling(log, holds)
    leaves = leaves.uncover(
        lambda logs, truths: np.where(truths.all(axis=0), logs, -HUGE), mass.tol, weights.max() - top
    )
    leaves = showing(condition, leaves, mass.tol * math.exp(weights.max() - top))
    integrand = watching(condition, mass.landscape, lambda logs, truths: np.exp(logs) * truths)
    return math.exp(top) * float(integrate(integrand, leaves, 2 * mass.tol, 0).value[0])
