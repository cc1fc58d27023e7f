"""Abaqus input files, flat or as an assembly of parts."""

import re
from collections import defaultdict
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from femhjb.mesh.cleaning import Blocks
from femhjb.mesh.formats.parts import FEW_GAPS, Part, gaps, joined, labelled, numbers
from femhjb.support.arrays import Array

__all__ = ["read"]

# How the name of an element type starts: its possible shapes, with their numbers of nodes.
_FAMILIES: dict[str, dict[str, tuple[int, ...]]] = {
    r"(D|A|DC|Q|EM|E|F)?C3D|SC\d|CSS|COH3D": {
        "tetra": (4, 10),
        "pyramid": (5, 13),
        "wedge": (6, 15, 18),
        "hexahedron": (8, 20, 27),
    },
    r"CP[SE]|(D|A|DC|EM)?C(2D|G?AX)|COH2D|D?S\d|STRI|(SF)?M3D|R3D": {"triangle": (3, 6), "quad": (4, 8, 9)},
    r"T[23]D|B[23]|(D|A|DC)C1D|R2D|RB[23]D|PIPE": {"line": (2, 3)},
}
_WITHOUT_EXTENT = r"MASS|ROTARYI|HEATCAP|SPRING|DASHPOT|CONN|DCOUP"
_GENERATORS = {"NGEN", "NFILL", "NCOPY", "NMAP", "ELGEN", "ELCOPY", "IMPORT"}


def read(path: Path) -> Part:
    """The elements of an ``.inp`` file, with each instance of a part moved to its place."""
    text = _text(path)
    nodes: dict[str, list[Array]] = defaultdict(list)
    blocks: dict[str, Blocks] = defaultdict(list)
    instances, scopes, keyword = [], [""], ""
    for card in text.split("\n*")[1:]:
        line, _, body = card.partition("\n")
        keyword, *settings = re.sub(r'[\s"]', "", line).upper().split(",")
        options = dict(setting.partition("=")[::2] for setting in settings)
        if keyword in ("PART", "ASSEMBLY", "INSTANCE"):
            scopes.append(f"{keyword} {options.get('NAME')}")
            if keyword == "INSTANCE":
                instances.append((scopes[-1], f"PART {options['PART']}", numbers(_spaced(body))))
        elif keyword in ("ENDPART", "ENDASSEMBLY", "ENDINSTANCE"):
            scopes.pop()
        elif keyword in _GENERATORS or (keyword == "SYSTEM" and body.strip()) or _indirect(keyword, options):
            raise ValueError(f"*{line.strip()} is not supported: the nodes and elements must be listed")
        elif keyword == "NODE" and body.strip():
            rows = [f"{row} 0 0 0" for row in _spaced(body).splitlines() if row.strip()]  # omitted means 0
            nodes[scopes[-1]].append(np.loadtxt(rows, usecols=range(4), ndmin=2))
        elif keyword == "ELEMENT" and body.strip() and not re.match(_WITHOUT_EXTENT, options["TYPE"]):
            blocks[scopes[-1]].append(_elements(options["TYPE"], body))
    if scopes != [""] or (not instances and len(blocks) > 1):
        raise ValueError("a part or the assembly is incomplete")

    def part(scope: str) -> Part:
        table = np.concatenate([np.empty((0, 4)), *nodes[scope]])
        return labelled(table[:, 0], table[:, 1:].T, blocks[scope])

    parts = [part(scope) for scope in blocks if not instances or not scope.startswith(("PART", "INSTANCE"))]
    for own, shared, placement in instances:
        if own not in blocks and shared not in nodes:
            raise ValueError(f"{own} has no mesh")
        points, cells = part(own if own in blocks else shared)
        parts.append((_placed(points, placement), cells))
    points, cells = joined(parts)
    if keyword == "ELEMENT" and cells and gaps(points, cells) > FEW_GAPS * text.endswith("\n"):
        raise ValueError("it seems to stop among its elements; if it is whole, add a last line '*End'")
    return points, cells


def _text(path: Path) -> str:
    """A file with the files that it includes, without indents and comments, and each keyword on one line."""
    text = re.sub(r"\n\s+", "\n", "\n" + path.read_text(encoding="utf-8-sig", errors="replace"))
    text = re.sub(r"\n\*\*.*", "", text)
    text = re.sub(r"\n\*(?:.*,[ \t]*\n(?=[A-Za-z]))+", lambda card: "\n" + card[0].replace("\n", ""), text)
    include = r'(?i)\n\*include\s*,\s*input\s*=\s*"?([^"\n]+)"?'
    return re.sub(include, lambda match: _text(path.parent / match[1].strip()), text)


def _indirect(keyword: str, options: dict[str, str]) -> bool:
    return keyword in ("NODE", "ELEMENT") and ("INPUT" in options or options.get("SYSTEM", "R") != "R")


def _spaced(body: str) -> str:
    """Data lines with spaces for commas, 0 for an empty field, and E for Fortran's exponent D."""
    return re.sub(r",[ \t]*(?=,)", ",0", body).replace(",", " ").upper().replace("D", "E")


def _elements(kind: str, body: str) -> tuple[str, Array]:
    shapes = next((shapes for family, shapes in _FAMILIES.items() if re.match(family, kind)), {})
    least, width = int(match[1]) if (match := re.search(r"3D(\d\d)", kind)) else 0, -1
    for line in body.strip().split("\n", 5)[:5]:  # a long element goes on over several lines
        width += len(line.replace(",", " ").split())
        if width >= least and (least or width != 15 or line.rstrip()[-1] != ","):  # gmsh's C3D6 may have 18
            break
    shape = next((shape for shape, widths in shapes.items() if width in widths), None)
    if shape is None:
        raise ValueError(f"elements of type {kind} with {width} nodes are not supported")
    cells = numbers(body.replace(",", " "), np.int64)
    if len(cells) % (1 + width):
        raise ValueError(f"an element of type {kind} is incomplete")
    cells = cells.reshape(-1, 1 + width)[:, 1:].T
    return shape, cells[[0, 2, 1]] if (shape, width) == ("line", 3) else cells


def _placed(points: Array, placement: Array) -> Array:
    """Apply an instance's translation, and then its rotation: two points of the axis, and degrees."""
    if placement.size:
        points = points + placement[:3].reshape(3, 1)
    if placement.size > 3:
        (start, end), angle = placement[3:9].reshape(2, 3), placement[9]
        turn = Rotation.from_rotvec(angle * (end - start) / np.linalg.norm(end - start), degrees=True)
        points = (turn.apply(points.T - start) + start).T
    return points
