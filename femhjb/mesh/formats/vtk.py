"""The files of VTK and ParaView, through VTK's own readers."""

import io
import subprocess
import sys
from pathlib import Path

import numpy as np

from femhjb.mesh.formats.parts import Part

__all__ = ["read"]

_TYPES = {  # VTK's numbers for the straight, quadratic and Lagrange cells of each shape
    "line": (3, 21, 35, 68),
    "triangle": (5, 22, 69),
    "quad": (8, 9, 23, 28, 70),
    "tetra": (10, 24, 71),
    "pyramid": (14, 27),
    "wedge": (13, 26, 32, 73),
    "hexahedron": (11, 12, 25, 29, 72),
}
_SHAPES = {code: shape for shape, codes in _TYPES.items() for code in codes}
_GRID_ORDER = {8: [0, 1, 3, 2], 11: [0, 1, 3, 2, 4, 5, 7, 6]}  # pixels and voxels


def read(path: Path) -> Part:
    """The points and cells of a data set of any type, with all its pieces."""
    if path.suffix.lower() == ".vtk" and _last_number_may_be_cut(path.read_bytes()):
        raise ValueError("it stops in mid-line; if it is whole, end it with a line break")
    script = Path(__file__).with_name("vtk_process.py")
    run = subprocess.run([sys.executable, "-P", script, path], capture_output=True, check=False)
    if run.returncode:
        reason = run.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise ValueError(reason[:200].rstrip(".") or "VTK cannot make sense of it")
    arrays = np.load(io.BytesIO(run.stdout))
    points, types, nodes, offsets = (arrays[name] for name in ("points", "types", "nodes", "offsets"))
    sizes, blocks = np.diff(offsets), []
    for code in np.unique(types[(types > 2) | ((types < 2) & (sizes > 1))]):  # all but the points
        if code not in _SHAPES:
            raise ValueError(f"VTK's cell type {code} is not supported")
        for size in np.unique(sizes[types == code]):
            starts = offsets[:-1][(types == code) & (sizes == size)]
            blocks.append((_SHAPES[code], nodes[np.add.outer(_GRID_ORDER.get(code, range(size)), starts)]))
    return points.T, blocks


def _last_number_may_be_cut(content: bytes) -> bool:
    """A legacy file has no end mark, and the first digit of some cell types is a cell type too."""
    if not content[-1:].strip():
        return False
    return b"CELL_TYPES" not in content or content[-2:].strip() in (b"2", b"3", b"6", b"7")
