"""Files for ParaView and pyvista, written without VTK: one grid as VTU, and a time series as PVD."""

from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np

from femhjb.mesh.files import meshio_mesh
from femhjb.plotting.simplices import Simplices
from femhjb.plotting.snapshot import Snapshot, common_grid, snapshots_of
from femhjb.support.arrays import Array
from femhjb.support.atomic import replacing
from femhjb.support.errors import InputError
from femhjb.support.validation import output_path, quoted

__all__ = ["export_density", "export_solution", "write_pvd", "write_vtu"]

_STEPS = 21


def export_solution(
    solution: Any, path: Any, *, t: Any = None, start: Any = None, density: bool = True
) -> Path:
    """Write the fields, wherever the solution holds, to a ``.vtu`` file or a ``.pvd`` time series.

    Args:
        t: On a finite horizon, the time of a ``.vtu`` file, 0 by default, or the times of a series,
            by default 21 even ones.
        start: On a finite horizon, the point or density from which the exported density evolves.
        density: Whether to include the density, if there is one. It may need a finer solve.
    """
    path = output_path(path, ".vtu", ".pvd")
    series = path.suffix.lower() == ".pvd"
    snapshots = snapshots_of(solution, t, _STEPS if series else 1, density, start)
    if len(snapshots) > 1 and not series:
        raise InputError(
            f"A .vtu file holds one time, not t={quoted(t)}. For a series, end the path in .pvd."
        )
    grid = common_grid(snapshots)  # as ParaView's temporal filters need
    if series:
        write_pvd(path, grid, ((snapshot.t or 0.0, snapshot.fields(grid.points)) for snapshot in snapshots))
    else:
        write_vtu(path, grid, snapshots[0].fields(grid.points))
    return path


def export_density(density: Any, path: Any) -> Path:
    """Write a ``.vtu`` file of the density and its current, and of any landscape and nearest Gibbs law."""
    path = output_path(path, ".vtu")
    grid = common_grid([snapshot := Snapshot(None, density)])
    write_vtu(path, grid, snapshot.fields(grid.points))
    return path


def write_vtu(path: Path, grid: Simplices, arrays: Mapping[str, Array]) -> None:
    """Write the grid with arrays at its points, each of shape ``(n,)`` or ``(components, n)``."""
    finite = {name: np.where(np.isinf(values), np.nan, values) for name, values in arrays.items()}
    with replacing(path) as draft:  # zlib is slow and gains little
        meshio_mesh(*grid, **finite).write(draft, "vtu", compression=None, header_type="UInt64")


def write_pvd(path: Path, grid: Simplices, series: Iterable[tuple[float, Mapping[str, Array]]]) -> None:
    """Write an index, and each time's VTU file in a folder beside it. None changes until all are written."""
    root = ElementTree.Element("VTKFile", type="Collection", version="0.1")
    collection = ElementTree.SubElement(root, "Collection")
    with ExitStack() as drafts:
        index = drafts.enter_context(replacing(path))
        for step, (time, arrays) in enumerate(series):
            name = f"{path.stem}_steps/{step:04}.vtu"
            write_vtu(drafts.enter_context(replacing(path.parent / name)), grid, arrays)
            ElementTree.SubElement(collection, "DataSet", timestep=str(float(time)), part="0", file=name)
        ElementTree.indent(root)
        ElementTree.ElementTree(root).write(index, encoding="utf-8", xml_declaration=True)
