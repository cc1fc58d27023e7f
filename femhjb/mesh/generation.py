"""Simplex meshes of a ball, made with no mesher."""

import math
from itertools import pairwise, permutations, product

import numpy as np
from skfem import Mesh, MeshLine1, MeshTet1, MeshTri1

from femhjb.support.arrays import Array

__all__ = ["add_shells", "shell_factors", "shell_mesh", "simplex_mesh", "subdivided_ball"]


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


def shell_factors(dim: int, factor: float) -> Array:
    """Ascending factors, up to ``factor`` or just past it, for shells whose cells are about as deep as wide.

    The inner shells are the thinner, since errors in them reach the ball.
    """
    shares = np.linspace(1, 1.6, max(math.ceil(math.log(factor) / math.log(1.9 if dim == 3 else 1.7)), 0))
    return np.maximum(factor ** (shares / shares.sum()), 1.25).cumprod()


def add_shells(mesh: Mesh, center: Array, factors: Array) -> tuple[Mesh, Array]:
    """Extend a mesh of a ball by shells, out to each of the ascending ``factors`` times its size.

    Also returns for each cell its old number or, for a new cell, that of the old cell beneath it.
    """
    dim, boundary = mesh.dim(), mesh.boundary_facets()
    rim, corners = np.unique(mesh.facets[:, boundary], return_inverse=True)
    spheres = [rim[corners], *(mesh.nvertices + shell * rim.size + corners for shell in range(len(factors)))]
    # Each prism is cut by the order of its vertices, so that neighbours cut their common side alike.
    columns = [np.vstack(pair) for pair in pairwise(spheres)]
    prisms = [column[start : start + dim + 1] for column in columns for start in range(dim)]
    points = [center[:, None] + factor * (mesh.p[:, rim] - center[:, None]) for factor in factors]
    parents = np.r_[np.arange(mesh.nelements), np.tile(mesh.f2t[0, boundary], len(prisms))]
    return simplex_mesh(np.hstack([mesh.p, *points]), np.hstack([mesh.t, *prisms])), parents


def shell_mesh(center: Array, radii: Array, layers: int) -> Mesh:
    """A `subdivided_ball` of the first of the ascending ``radii``, with a shell out to each of the others."""
    return add_shells(subdivided_ball(center, radii[0], layers), center, radii[1:] / radii[0])[0]
