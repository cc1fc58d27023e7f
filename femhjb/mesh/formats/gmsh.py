"""Gmsh's MSH 2.2, 4.1 and 4.2, as text or binary."""

import re
from pathlib import Path

import numpy as np
from meshio.gmsh import gmsh_to_meshio_type

from femhjb.mesh.cleaning import Blocks
from femhjb.mesh.formats.parts import Part, labelled, named, numbers
from femhjb.mesh.splitting import CORNERS
from femhjb.support.arrays import Array
from femhjb.support.errors import InputError

__all__ = ["read"]


class _Section:
    """The numbers of one section, to be taken in turn."""

    def __init__(self, content: bytes, name: str, binary: bool, text_type: type) -> None:
        head = re.search(rf"\n[ \t]*\${name}[ \t\r]*\n".encode(), content)
        if not head or (end := content.find(f"$End{name}".encode(), head.end())) < 0:
            raise ValueError(f"it has no complete ${name} section, so it is cut short or was not meshed")
        self.body = content[head.end() : end]
        self.values = None if binary else numbers(self.body.decode(), text_type)
        self.position = 0

    def take(self, dtype: str, count: int) -> Array:
        """The next ``count`` numbers, which a binary file stores as ``dtype``."""
        if self.values is None:
            taken = np.frombuffer(self.body, dtype, int(count), self.position)
            self.position += taken.nbytes
            return taken
        self.position += int(count)
        return self.values[self.position - int(count) : self.position].astype(dtype).reshape(int(count))


def read(path: Path) -> Part:
    """The nodes and elements of a ``.msh`` file, whatever groups and partitions they belong to."""
    content = path.read_bytes()
    header = re.search(rb"\$MeshFormat\s+(2\S*|4\.[12])\s+([01])\s+([48])\s", content)
    if not header:
        raise ValueError("it does not start as a gmsh file of version 2.2, 4.1 or 4.2 does")
    if b"\n$ParametricNodes" in content:
        raise InputError("it has parametric nodes. Save it as version 4.1, or with Mesh.SaveParametric = 0.")
    if re.search(rb"\$Periodic[ \t\r]*\n(?!\s*0\s|\0{4})", content):
        raise InputError(
            "it is periodic, and periodic meshes are not supported. If its matched sides are meant as "
            "walls, mesh it without Periodic."
        )
    binary = header[2] == b"1"
    nodes = _Section(content, "Nodes", binary, float)
    elements = _Section(content, "Elements", binary, np.int64)
    if header[1].startswith(b"4"):
        labels, points, blocks, total = _version4(nodes, elements, f"<i{int(header[3])}")
    else:
        labels, points, blocks, total = _version2(nodes, elements)
    if (found := sum(len(cells) for _, cells in blocks)) != total:
        raise ValueError(f"it announces {total} elements and holds {found}")
    return labelled(labels, points.T, named(blocks))


def _version4(nodes: _Section, elements: _Section, size: str) -> tuple[Array, Array, Blocks, int]:
    labels, points, blocks = [np.empty(0, int)], [np.empty((0, 3))], []
    for _ in range(nodes.take(size, 4)[0]):
        dim, _, parametric = nodes.take("<i4", 3)
        count, width = nodes.take(size, 1)[0], 3 + dim * parametric
        labels.append(nodes.take(size, count))
        points.append(nodes.take("<f8", count * width).reshape(count, width)[:, :3])
    entities, total = elements.take(size, 4)[:2]
    for _ in range(entities):
        name, width = _element(elements.take("<i4", 3)[2])
        count = elements.take(size, 1)[0]
        blocks.append((name, elements.take(size, count * (1 + width)).reshape(count, 1 + width)[:, 1:]))
    return np.concatenate(labels), np.concatenate(points), blocks, total


def _version2(nodes: _Section, elements: _Section) -> tuple[Array, Array, Blocks, int]:
    if nodes.values is None or elements.values is None:
        count, body = nodes.body.split(b"\n", 1)
        table = np.frombuffer(body, [("label", "<i4"), ("point", "<f8", 3)], int(count))
        labels, points = table["label"], table["point"]
        count, body = elements.body.split(b"\n", 1)
        total, values = int(count), np.frombuffer(body, "<i4", len(body) // 4)
    else:
        table = nodes.values[1:].reshape(int(nodes.values[0]), 4)
        labels, points = table[:, 0], table[:, 1:]
        total, values = elements.values[0], elements.values[1:]
    blocks = []
    while values.size:
        # A binary record is (type, count, tags) and that many elements; a line is (number, type, tags, ...).
        if elements.values is None:
            (name, width), head = _element(values[0]), slice(0, 3)
            row, rows = 1 + int(values[2]) + width, int(values[1])
        else:
            (name, width), head = _element(values[1]), slice(1, 3)
            row, rows = int(values[2]) + width, 1
        stride = 3 + rows * row
        if rows < 1 or row < width or stride > len(values):
            raise ValueError("an element is incomplete")
        records = values[: stride * min(len(values) // stride, 1000)].reshape(-1, stride)
        alike = records[np.logical_and.accumulate((records[:, head] == values[head]).all(axis=1))]
        blocks.append((name, alike[:, 3:].reshape(-1, row)[:, -width:]))
        values = values[alike.size :]
    return labels, points, blocks, total


def _element(code: int) -> tuple[str, int]:
    """The name of an element type, and its number of nodes."""
    if code not in gmsh_to_meshio_type:
        raise ValueError(f"gmsh's element type {code} is not supported")
    name = gmsh_to_meshio_type[code]
    return name, int(re.sub(r"\D", "", name) or CORNERS.get(name, 1))
