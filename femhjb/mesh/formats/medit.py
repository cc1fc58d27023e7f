"""Medit's text format."""

import re
from pathlib import Path

import numpy as np

from femhjb.mesh.formats.parts import Part, numbers
from femhjb.support.errors import InputError

__all__ = ["read"]

_CELLS = {  # keyword: shape, nodes
    "edges": ("line", 2),
    "edgesp2": ("line", 3),
    "triangles": ("triangle", 3),
    "trianglesp2": ("triangle", 6),
    "quadrilaterals": ("quad", 4),
    "quadrilateralsq2": ("quad", 9),
    "tetrahedra": ("tetra", 4),
    "tetrahedrap2": ("tetra", 10),
    "pyramids": ("pyramid", 5),
    "prisms": ("wedge", 6),
    "pentahedra": ("wedge", 6),
    "hexahedra": ("hexahedron", 8),
    "hexaedra": ("hexahedron", 8),
    "hexahedraq2": ("hexahedron", 27),
}


def read(path: Path) -> Part:
    """The vertices and cells of a ``.mesh`` file."""
    text = re.sub("#.*", "", path.read_text(encoding="utf-8-sig", errors="replace")).lower()
    fields = re.split(r"\n[ \t]*([a-z]\w+)", "\n" + text)
    sections = list(zip(fields[1::2], fields[2::2], strict=True))
    bodies = dict(sections)
    for keyword in ("Dimension", "Vertices", "End"):
        if keyword.lower() not in bodies:
            raise ValueError(f"the keyword {keyword} is missing")
    values = numbers(bodies["vertices"])
    points = values[1:].reshape(int(values[0]), int(bodies["dimension"]) + 1)[:, :-1]
    blocks = []
    for keyword, body in sections:
        if keyword in _CELLS:
            shape, width = _CELLS[keyword]
            values = numbers(body, np.int64)
            if values[0] and len(values) - 1 != values[0] * (width + 1):  # gmsh's curved quadrilaterals
                width = len(body.strip().splitlines()[-1].split()) - 1
            blocks.append((shape, values[1:].reshape(values[0], width + 1)[:, :-1].T - 1))
        elif re.fullmatch(r"\w+[pq]\d|polygons|polyhedra", keyword):
            raise ValueError(f"cells of the kind '{keyword}' are not supported")
    shapes = {shape for shape, cells in blocks if cells.size}
    if shapes - {"line", "triangle"} == {"quad", "tetra"}:
        raise InputError("the cells behind its quadrilateral faces are missing. Save it as .msh instead.")
    return points.T, blocks
