"""XDMF as DOLFIN, DOLFINx, ParaView and meshio write it, with its data inline or in HDF5."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from string import ascii_letters
from xml.etree import ElementTree

import numpy as np
from meshio.xdmf.common import xdmf_idx_to_meshio_type, xdmf_to_meshio_type

from femhjb.mesh.cleaning import Blocks
from femhjb.mesh.formats.parts import Part, joined, named, numbers
from femhjb.mesh.splitting import CORNERS
from femhjb.support.arrays import Array
from femhjb.support.errors import InputError

__all__ = ["read", "write"]

_NAMES = {key.lower(): name for key, name in xdmf_to_meshio_type.items()}
_FILE = """<Xdmf Version="3.0"><Domain><Grid Name="mesh">
<Topology TopologyType="{kind}" NumberOfElements="{shape[0]}" NodesPerElement="{shape[1]}">
<DataItem NumberType="Int" Format="XML" Dimensions="{shape[0]} {shape[1]}">
{cells}
</DataItem></Topology>
<Geometry GeometryType="XYZ"><DataItem Precision="8" Format="XML" Dimensions="{nodes} 3">
{points}
</DataItem></Geometry>
</Grid></Domain></Xdmf>
"""


def write(path: Path, points: Array, cells: Array) -> None:
    """Write points ``(n, 3)`` and simplices ``(m, corners)`` inline. meshio would need h5py even for that."""
    kind = ("Polyline", "Triangle", "Tetrahedron")[cells.shape[1] - 2]
    rows = ["\n".join(" ".join(map(str, row)) for row in table.tolist()) for table in (points, cells)]
    path.write_text(
        _FILE.format(kind=kind, shape=cells.shape, nodes=len(points), points=rows[0], cells=rows[1])
    )


def read(path: Path) -> Part:
    """Every grid that has nodes and cells of its own. Grids of tags and functions borrow theirs."""
    parts = []
    for grid in _grids(ElementTree.parse(path).getroot()):
        topology, geometry = grid.find("Topology[DataItem]"), grid.find("Geometry[DataItem]")
        if topology is None or geometry is None:
            continue
        layout = geometry.get("GeometryType", geometry.get("Type", "XYZ")).upper()
        points = np.hstack([_data(item, path).ravel() for item in geometry.findall("DataItem")])
        points = (
            points.reshape(layout.count("_") + 1, -1) if "_" in layout else points.reshape(-1, len(layout)).T
        )
        kind = topology.get("TopologyType", topology.get("Type", "")).lower()
        cells = _data(topology.findall("DataItem")[0], path).astype(np.int64)
        if kind == "mixed":
            blocks = _mixed(cells.ravel().tolist())
        else:
            name = _NAMES.get(kind) or _NAMES.get(kind.partition("_")[0])
            if name is None:
                raise ValueError(f"the topology '{kind}' is not supported")
            width = cells.shape[1] if cells.ndim == 2 else int(kind.partition("_")[2] or CORNERS.get(name, 1))
            blocks = [(name, cells.reshape(-1, width) - int(topology.get("BaseOffset", 0)))]
        parts.append((points, named(blocks)))
    return joined(parts)


def _mixed(values: list[int]) -> Blocks:
    """Each cell is a type and its nodes. Polyvertices, polylines and polygons (1 to 3) count theirs first."""
    cells, end = defaultdict(list), 0
    while end < len(values):
        code, name = values[end], xdmf_idx_to_meshio_type.get(values[end], "")
        start = end + 1 + (code <= 3)
        size = values[end + 1] if code <= 3 else int(name.lstrip(ascii_letters) or CORNERS.get(name, 0))
        name, end = {3: "triangle", 4: "quad"}.get(size, "") if code == 3 else name, start + size
        if not name or not start < end <= len(values):
            raise ValueError(f"a cell of XDMF's type {code} is incomplete or not supported")
        cells[name, size].append(values[start:end])
    return [(name, np.array(rows)) for (name, _), rows in cells.items()]


def _grids(element: ElementTree.Element) -> Iterator[ElementTree.Element]:
    """The grids within an element; of a time series, only the first."""
    children = [child for child in element if child.tag in ("Domain", "Grid")]
    for child in children[: 1 if element.get("CollectionType") == "Temporal" else None]:
        yield child
        yield from _grids(child)


def _data(item: ElementTree.Element, path: Path) -> Array:
    shape, text = [int(size) for size in item.attrib["Dimensions"].split()], (item.text or "").strip()
    storage = item.get("Format", "XML")
    if storage == "XML":
        return numbers(text).reshape(shape)
    if storage != "HDF":
        raise ValueError(f"data stored as '{storage}' are not supported")
    try:
        import h5py
    except ImportError as error:
        raise InputError("its data are in HDF5. Install h5py with: pip install 'femhjb[xdmf]'") from error
    name, _, dataset = text.rpartition(":")
    with h5py.File(path.parent / name, "r") as file:
        return file[dataset][()].reshape(shape)
