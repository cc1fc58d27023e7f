"""Fitting a mesh to a problem's data: facets on flat kinks, and small cells on narrow features.

Either would otherwise lie between the quadrature points, where no error estimate sees it.
"""

from collections.abc import Sequence

import numpy as np
from skfem import Mesh

from femhjb.functions.features import Features, narrow_features
from femhjb.functions.function import Function
from femhjb.mesh.geometry import Geometry
from femhjb.mesh.refinement import bisect, fit_to_surface
from femhjb.problems.base import Problem
from femhjb.problems.controls.sets import Actions, control_names
from femhjb.problems.kinks import kink_sides
from femhjb.support.arrays import Array
from femhjb.support.errors import ConvergenceError

__all__ = ["fit_to_data", "fit_to_functions", "ranges_of", "typical_values"]

_MOST_CELLS = 200_000  # added for features; a solve on more would not fit in memory


def fit_to_data(
    mesh: Mesh, problem: Problem, tol: float, rigid: bool = True, cells: Array | None = None
) -> Mesh:
    """A mesh whose quadrature points miss nothing in the problem's functions that matters at ``tol``.

    A boundary that is not ``rigid`` may move a little, which spares the cells there from becoming slivers.
    Given ``cells``, indices or a mask, only they are searched and no vertex moves.
    A mesh that fits is returned as it is.
    """
    return fit_to_functions(mesh, problem.functions, tol / 10, rigid, cells, ranges_of(problem))


def ranges_of(problem: Problem) -> dict[str, tuple[float, float]]:
    """Finite ranges of the time and of each control, as `narrow_features` takes them."""
    controls = problem.controls
    if isinstance(controls, Actions):
        ends = [(row.min(), row.max()) for row in controls.table]
    else:
        ends = [side.within(3.0) for side in controls]
    return dict(zip(control_names(controls), ends, strict=True), t=(0.0, problem.horizon or 0.0))


def typical_values(ranges: dict[str, tuple[float, float]]) -> dict[str, float]:
    """The start of time, and a control that is nothing special."""
    return {name: 0.0 if name == "t" else a + 0.618 * (b - a) for name, (a, b) in ranges.items()}


def fit_to_functions(
    mesh: Mesh,
    functions: Sequence[Function],
    tol: float,
    rigid: bool = True,
    cells: Array | None = None,
    ranges: dict[str, tuple[float, float]] | None = None,
) -> Mesh:
    """`fit_to_data` for any functions, with the ``tol`` and ``ranges`` of `narrow_features`."""
    ranges, limit, movable = ranges or {}, mesh.nelements + _MOST_CELLS, cells is None
    typical = typical_values(ranges)
    fresh = np.zeros(mesh.nelements, bool)
    fresh[slice(None) if cells is None else cells] = True
    while fresh.any():
        fitted = _fit_to_kinks(
            mesh, functions, mesh.p[:, np.unique(mesh.t[:, fresh])], typical, rigid, movable
        )
        if fitted is not mesh:
            whole = fresh.all()
            fresh = np.ones(fitted.nelements, bool) if whole else fresh[Geometry(mesh).nearest(fitted)]
        mesh, corners, found = fitted, fitted.p[:, fitted.t[:, fresh]], []
        for function in functions:
            features = narrow_features(function, corners.min(axis=1), corners.max(axis=1), tol, **ranges)
            found += [(function, features)] if features.widths.size else []
        split = np.zeros(mesh.nelements, bool)
        while found and (coarse := fresh & _missing(Geometry(mesh), found)).any():
            mesh, parents = bisect(mesh, coarse)
            fresh, split = fresh[parents], (split | coarse)[parents]
            if mesh.nelements > limit:
                raise ConvergenceError(
                    f"A function has a feature only {min(f.widths.min() for _, f in found):.1g} wide, which "
                    f"takes more than {_MOST_CELLS:,} cells to resolve. Widen it, or raise tol."
                )
        fresh, movable = split, False  # a ridge goes on past the points found, and a strip's edges now show
    return mesh


def _fit_to_kinks(
    mesh: Mesh,
    functions: Sequence[Function],
    vertices: Array,
    others: dict[str, float],
    rigid: bool,
    movable: bool,
) -> Mesh:
    sides = [side for function in functions for side in kink_sides(function, vertices, **others)]
    for side in sides:
        snaps = movable and side is sides[0] and 1 in (len(sides), mesh.dim())  # else it could undo a fit
        fitted = fit_to_surface(mesh, side, 0.2 * snaps, rigid)
        if fitted.nvertices == mesh.nvertices and abs(fitted.p - mesh.p).max() <= 1e-12 * np.ptp(mesh.p):
            continue
        # Beside a chord of a curved kink lies a sliver that no quadrature point, so no estimate, would see.
        corners = fitted.p[:, fitted.t]
        middles, centroids = (corners + np.roll(corners, 1, axis=1)) / 2, corners.mean(axis=1, keepdims=True)
        mesh = fitted if (side(middles + 1e-4 * (centroids - middles)) == side(centroids)).all() else mesh
    return mesh


def _missing(geometry: Geometry, found: list[tuple[Function, Features]]) -> Array:
    """The cells that are far wider than a feature in them, and in which it does not follow from the rest.

    From the points a quarter, half and three quarters of the way to a vertex, f(p) ≈ 3f₁ − 3f₂ + f₃.
    """
    coarse, shares = np.zeros(geometry.cells, bool), np.arange(4)[:, None, None] / 4
    for function, (points, widths, heights, others) in found:
        held = np.flatnonzero((cells := geometry.locate(points)) >= 0)
        points, widths, heights, cells = points[:, held], widths[held], heights[held], cells[held]
        others = {name: value[held] for name, value in others.items()}
        lines = points[:, None, None] + shares * (geometry.corners[..., cells] - points[:, None])[:, None]
        misfits = abs(np.diff(function(lines, **others), 3, axis=0)[0]).max(axis=0)
        coarse[cells[(misfits > heights / 2) & (geometry.radii[cells] > 2 * widths)]] = True
    return coarse
