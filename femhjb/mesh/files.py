"""Meshes from files and from scikit-fem, and meshes to files."""

import os
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import skfem
from skfem import refdom

from femhjb.mesh.cleaning import clean_mesh
from femhjb.mesh.splitting import signed_volumes
from femhjb.support.arrays import Array
from femhjb.support.atomic import replacing
from femhjb.support.errors import InputError
from femhjb.support.errstate import default_errstate
from femhjb.support.validation import existing_file, output_path

__all__ = ["as_mesh", "in_space", "meshio_mesh", "read_mesh", "write_mesh"]

_READERS = {  # suffix: module of femhjb.mesh.formats
    **dict.fromkeys([".msh", ".msh2", ".msh22", ".msh4", ".msh41"], "gmsh"),
    **dict.fromkeys([".vtu", ".vtk", ".vtp", ".vts", ".vtr", ".vti", ".pvtu"], "vtk"),
    **dict.fromkeys([".xdmf", ".xmf"], "xdmf"),
    ".inp": "abaqus",
    ".mesh": "medit",
}
_WRITERS: dict[str, dict[str, Any]] = {  # suffix: meshio's options
    ".msh": {"file_format": "gmsh", "binary": False},
    ".vtu": {"file_format": "vtu"},
    ".vtk": {"file_format": "vtk42"},
    ".xdmf": {},
    ".inp": {"file_format": "abaqus"},
    ".mesh": {"file_format": "medit"},
}
_SHAPES = {
    refdom.RefLine: "line",
    refdom.RefTri: "triangle",
    refdom.RefQuad: "quad",
    refdom.RefTet: "tetra",
    refdom.RefWedge: "wedge",
    refdom.RefHex: "hexahedron",
}


@default_errstate()
def read_mesh(path: str | os.PathLike[str]) -> skfem.Mesh:
    """Read a file of gmsh, VTK, Abaqus, Medit or XDMF as a scikit-fem mesh of straight simplices.

    Other cells are split. Lower-dimensional cells, unused nodes, repeated cells and constant coordinates
    are dropped. Raises `InputError` if the file is broken or its cells do not tile a domain.
    """
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"A mesh is a scikit-fem mesh or the path of a mesh file, not {path!r:.80}.")
    file = existing_file("mesh file", path)
    if file.suffix.lower() not in _READERS:
        raise InputError(f"Cannot tell the format of '{path}'. Save the mesh as {', '.join(_READERS)}.")
    reader = import_module(f"femhjb.mesh.formats.{_READERS[file.suffix.lower()]}")
    try:
        with np.errstate(all="raise", under="ignore"):
            points, blocks = reader.read(file)
        return clean_mesh(points, blocks)
    except InputError as error:
        raise InputError(f"Cannot use the mesh '{path}': {error}") from error
    except (ValueError, LookupError, ArithmeticError, SyntaxError, OSError, RuntimeError) as error:
        cause = str(error).partition(" at row ")[0]  # NumPy's rows are not the file's lines
        raise InputError(
            f"Cannot read the mesh '{path}': {cause}. Export it again, whole and with cells of order 1 or 2."
        ) from error


def as_mesh(source: skfem.Mesh | str | os.PathLike[str]) -> skfem.Mesh:
    """Any scikit-fem mesh, or the path of a mesh file, in the form that `read_mesh` gives."""
    if not isinstance(source, skfem.Mesh):
        return read_mesh(source)
    if isinstance(source, skfem.mesh.mesh_dg.MeshDG):
        raise InputError(
            f"Periodic meshes ({type(source).__name__}) are not supported. Pass an ordinary one."
        )
    shape = _SHAPES[source.refdom]
    cells = source.dofs.element_dofs
    if shape == "hexahedron":
        cells = cells[[0, 3, 6, 2, 1, 5, 7, 4, *range(8, len(cells))]]
    try:
        return clean_mesh(source.doflocs, [(shape, cells)])
    except InputError as error:
        raise InputError(f"Cannot use this mesh: {error}") from error


@default_errstate()
def write_mesh(mesh: skfem.Mesh, path: str | os.PathLike[str]) -> Path:
    """Write a mesh as simplices, in the format that the suffix of ``path`` names, and return the path."""
    path = output_path(path, *_WRITERS)
    mesh, suffix = as_mesh(mesh), path.suffix.lower()
    content = meshio_mesh(mesh.p, mesh.t)
    with replacing(path) as draft:
        if suffix == ".xdmf":
            from femhjb.mesh.formats import xdmf

            xdmf.write(draft, content.points, content.cells[0].data)
        else:
            content.write(draft, **_WRITERS[suffix])
    return path


def meshio_mesh(points: Array, cells: Array, **arrays: Array) -> Any:
    """Simplices ``(dim + 1, m)`` as other programs expect them: in space, and of positive volume.

    ``points`` is ``(dim, n)``, and each array ``(n,)`` or ``(components, n)``.
    """
    import meshio

    dim = len(points)
    cells = np.where(signed_volumes(points[:, cells]) > 0, cells, cells[[1, 0, *range(2, dim + 1)]])
    block = ("line", "triangle", "tetra")[dim - 1], cells.T.astype(np.int32)
    return meshio.Mesh(in_space(points).T, [block], {name: values.T for name, values in arrays.items()})


def in_space(vectors: Array) -> Array:
    """Vectors ``(dim, n)`` with the three components that VTK expects."""
    return np.pad(vectors, [(0, 3 - len(vectors)), (0, 0)])
