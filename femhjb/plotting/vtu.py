"""Grids as VTU files, and time series of them as PVD files, written without VTK."""

from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from femhjb.mesh.files import meshio_mesh
from femhjb.plotting.simplices import Simplices
from femhjb.support.arrays import Array
from femhjb.support.atomic import replacing

__all__ = ["write_pvd", "write_vtu"]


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
