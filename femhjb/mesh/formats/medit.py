"""Medit's text format."""

import re
from pathlib import Path

import numpy as np

from femhjb.mesh.formats.parts import FEW_GAPS, Part, gaps, numbers
from femhjb.support.arrays import Array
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
    for keyword in ("Dimension", "Vertices"):
        if keyword.lower() not in bodies:
            raise ValueError(f"the keyword {keyword} is missing")
    points = _rows("vertices", numbers(bodies["vertices"]), int(bodies["dimension"]))
    blocks = []
    for keyword, body in sections:
        if keyword in _CELLS:
            shape, width = _CELLS[keyword]
            values = numbers(body, np.int64)
            if "end" in bodies and len(values) > 1 and len(values) - 1 != values[0] * (width + 1):
                width = len(body.strip().splitlines()[-1].split()) - 1  # gmsh's curved quadrilaterals
            blocks.append((shape, _rows(keyword, values, width) - 1))
        elif re.fullmatch(r"\w+[pq]\d|polygons|polyhedra", keyword):
            raise ValueError(f"cells of the kind '{keyword}' are not supported")
    blocks = [(shape, cells) for shape, cells in blocks if cells.size]
    if {shape for shape, _ in blocks} - {"line", "triangle"} == {"quad", "tetra"}:
        raise InputError("the cells behind its quadrilateral faces are missing. Save it as .msh instead.")
    if blocks and "end" not in bodies and (not fields[-1].strip() or gaps(points, blocks) > FEW_GAPS):
        raise ValueError("it seems to stop before its last cells; if it is whole, add a last line 'End'")
    return points, blocks


def _rows(keyword: str, values: Array, width: int) -> Array:
    """The entries ``(width, count)`` of a section, which holds the count and then each with a tag."""
    if not values.size or len(values) - 1 != values[0] * (width + 1):
        raise ValueError(f"it does not hold as many {keyword} as it announces")
    return values[1:].reshape(-1, width + 1)[:, :-1].T
