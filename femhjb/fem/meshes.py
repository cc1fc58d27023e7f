"""Simplex meshes of a ball, made with no mesher."""

import math
from itertools import permutations, product

import numpy as np
from skfem import Mesh, MeshLine1, MeshTet1, MeshTri1

from femhjb.arrays import Array

__all__ = ["add_shell", "add_shells", "onion", "simplex_mesh", "subdivided_ball"]


def simplex_mesh(points: Array, cells: Array) -> Mesh:
    """A scikit-fem mesh of points ``(dim, n)`` and cells ``(dim + 1, m)``, each cell in ascending order."""
    kind = (MeshLine1, MeshTri1, MeshTet1)[len(points) - 1]
    return kind(
        np.ascontiguousarray(points, float), np.ascontiguousarray(np.sort(cells, axis=0)), sort_t=True
    )


def subdivided_ball(center: Array, radius: float, layers: int) -> Mesh:
    """A ball of ``dim! * (2 * layers)**dim`` cells, with its vertices on equally spaced spheres.

    It is Kuhn's triangulation of a cube, mirrored into each orthant and pushed onto the spheres. The
    coordinate planes and their diagonals, where landscapes tend to have kinks, are made of facets.
    """
    dim = len(center)
    corners = np.indices([layers] * dim).reshape(dim, 1, -1)
    steps = [
        np.cumsum(np.c_[np.zeros(dim), np.eye(dim)[:, order]], axis=1) for order in permutations(range(dim))
    ]
    orthant = np.concatenate([corners + step[:, :, None].astype(int) for step in steps], axis=2)
    mirrors = np.array(list(product((1, -1), repeat=dim)))
    lattice = np.concatenate([orthant * signs[:, None, None] for signs in mirrors], axis=2)
    shape = [2 * layers + 1] * dim
    points = np.indices(shape).reshape(dim, -1) - layers
    layer = abs(points).max(axis=0)
    direction = np.tan(np.pi / 4 * points / np.maximum(layer, 1))  # equal angles, not equal steps
    direction /= np.maximum(np.linalg.norm(direction, axis=0), 1)
    cells = np.ravel_multi_index(tuple(lattice + layers), shape)
    return simplex_mesh(center[:, None] + radius * layer / layers * direction, cells)


def add_shell(mesh: Mesh, center: Array, factor: float) -> tuple[Mesh, Array]:
    """Extend a mesh of a ball to ``factor`` times its size.

    Also returns for each cell its old number or, for a new cell, that of the old cell beneath it.
    """
    boundary = mesh.boundary_facets()
    rim, outer = np.unique(mesh.facets[:, boundary], return_inverse=True)
    outer = outer.reshape(mesh.dim(), -1)
    column = np.vstack([rim[outer], outer + mesh.nvertices])
    # Each prism is cut by the order of its vertices, so that neighbours cut their common side alike.
    prisms = [column[start : start + mesh.dim() + 1] for start in range(mesh.dim())]
    points = np.hstack([mesh.p, center[:, None] + factor * (mesh.p[:, rim] - center[:, None])])
    parents = np.r_[np.arange(mesh.nelements), np.tile(mesh.f2t[0, boundary], mesh.dim())]
    return simplex_mesh(points, np.hstack([mesh.t, *prisms])), parents


def add_shells(mesh: Mesh, center: Array, factor: float) -> tuple[Mesh, Array]:
    """As `add_shell`, with as many shells as keep their cells about as deep as they are wide."""
    count = math.ceil(math.log(factor) / math.log(1.9 if mesh.dim() == 3 else 1.6))
    parents = np.arange(mesh.nelements)
    for _ in range(count):
        mesh, beneath = add_shell(mesh, center, max(factor ** (1 / count), 1.25))
        parents = parents[beneath]
    return mesh, parents


def onion(center: Array, radii: Array, layers: int) -> Mesh:
    """A `subdivided_ball` of the first of the ascending ``radii``, with a shell out to each of the others."""
    mesh = subdivided_ball(center, radii[0], layers)
    for factor in radii[1:] / radii[:-1]:
        mesh, _ = add_shell(mesh, center, factor)
    return mesh
