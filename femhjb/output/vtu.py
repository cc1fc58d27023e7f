"""Grids as VTU files, and time series of them as PVD files, written without VTK."""

from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from femhjb.arrays import Array
from femhjb.atomic import replacing
from femhjb.output.grid import Grid

__all__ = ["in_space", "write_pvd", "write_vtu"]


def write_vtu(path: Path, grid: Grid) -> None:
    """Write the grid with its arrays, each of shape ``(n,)`` or ``(components, n)``."""
    with replacing(path) as draft:
        _write(draft, grid)


def write_pvd(path: Path, series: Iterable[tuple[float, Grid]]) -> None:
    """Write an index, and each time's VTU file in a folder beside it. None changes until all are written."""
    root = ElementTree.Element("VTKFile", type="Collection", version="0.1")
    collection = ElementTree.SubElement(root, "Collection")
    with ExitStack() as drafts:
        index = drafts.enter_context(replacing(path))
        for step, (time, grid) in enumerate(series):
            name = f"{path.stem}_steps/{step:04}.vtu"
            _write(drafts.enter_context(replacing(path.parent / name)), grid)
            ElementTree.SubElement(collection, "DataSet", timestep=str(float(time)), part="0", file=name)
        ElementTree.indent(root)
        ElementTree.ElementTree(root).write(index, encoding="utf-8", xml_declaration=True)


def in_space(vectors: Array) -> Array:
    """Vectors ``(dim, n)`` with the three components that VTK expects."""
    return np.pad(vectors, [(0, 3 - len(vectors)), (0, 0)])


def _write(path: Path, grid: Grid) -> None:
    import meshio

    cells, corners = grid.cells.astype(np.int32), grid.points[:, grid.cells]
    inverted = np.linalg.det((corners[:, 1:] - corners[:, :1]).T) < 0  # VTK's volumes have a sign
    cells[:2, inverted] = cells[1::-1, inverted]
    arrays = {name: np.where(np.isinf(values), np.nan, values).T for name, values in grid.arrays.items()}
    kind = ("line", "triangle", "tetra")[grid.dim - 1]
    mesh = meshio.Mesh(in_space(grid.points).T, [(kind, cells.T)], arrays)
    meshio.vtu.write(path, mesh, compression=None, header_type="UInt64")  # zlib is slow and gains little
