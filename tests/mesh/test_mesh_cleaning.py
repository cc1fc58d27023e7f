"""Cells of any kind become simplices that tile the same domain, or are refused."""

import math

import numpy as np
import pytest
import skfem

from femhjb.mesh.cleaning import clean_mesh
from femhjb.mesh.files import as_mesh
from femhjb.support.errors import InputError

HEX = [0, 3, 6, 2, 1, 5, 7, 4]
SQUARE = np.array([[0.0, 1, 1, 0], [0, 0, 1, 1]])
HALVES = np.array([[0, 1, 2], [0, 2, 3]]).T


def measure(points, cells):
    edges = (points[:, cells[1:]] - points[:, cells[:1]]).T
    return np.sqrt(np.linalg.det(edges @ edges.swapaxes(1, 2))).sum() / math.factorial(len(cells) - 1)


def assert_tiles_the_unit_cube(mesh):
    """A crack between cells would add to the boundary."""
    assert measure(mesh.p, mesh.t) == pytest.approx(1)
    assert measure(mesh.p, mesh.facets[:, mesh.boundary_facets()]) == pytest.approx(2 * len(mesh.p))


def solids(shape, points, bricks):
    if shape == "wedge":
        return points, np.hstack([bricks[[0, 1, 2, 4, 5, 6]], bricks[[0, 2, 3, 4, 6, 7]]])
    if shape == "pyramid":
        tips = points.shape[1] + np.arange(bricks.shape[1])
        faces = [[0, 1, 2, 3], [4, 5, 6, 7], [0, 1, 5, 4], [1, 2, 6, 5], [2, 3, 7, 6], [3, 0, 4, 7]]
        cells = np.hstack([np.vstack([bricks[face], tips]) for face in faces])
        return np.hstack([points, points[:, bricks].mean(axis=1)]), cells
    return points, bricks


@pytest.mark.parametrize(("shape", "shift"), [("hexahedron", 0.07), ("wedge", 0.04), ("pyramid", 0.04)])
@pytest.mark.parametrize("seed", range(15))
def test_distorted_solids_conform_under_any_numbering(shape, shift, seed):
    rng, grid = np.random.default_rng(seed), skfem.MeshHex().refined(2)
    points = grid.p + rng.uniform(-shift, shift, grid.p.shape) * (grid.p % 1 > 0)
    points, cells = solids(shape, points, grid.t[HEX])
    order = rng.permutation(points.shape[1])
    assert_tiles_the_unit_cube(clean_mesh(points[:, order], [(shape, np.argsort(order)[cells])]))


def test_collapsed_bricks_are_wedges():
    cube = skfem.MeshHex()
    cells = cube.t[HEX, 0][np.array([[0, 1, 2, 2, 4, 5, 6, 6], [0, 2, 3, 3, 4, 6, 7, 7]]).T]
    assert_tiles_the_unit_cube(clean_mesh(cube.p, [("hexahedron", cells)]))


@pytest.mark.parametrize("turn", range(4))
def test_a_dart_is_cut_along_its_inner_diagonal_though_that_is_the_longer(turn):
    points = np.roll([[0.0, 10, 8, 10], [0, -1, 0, 1]], turn, axis=1)
    mesh = clean_mesh(points, [("quad", np.arange(4)[:, None])])
    assert measure(mesh.p, mesh.t) == pytest.approx(8)


@pytest.mark.parametrize("name", ["Tri1", "Tri2", "Quad1", "Quad2", "Tet1", "Tet2", "Hex1", "Hex2", "Wedge1"])
def test_every_scikit_fem_mesh_is_taken(name):
    mesh = as_mesh(getattr(skfem, f"Mesh{name}")())
    assert type(mesh) in (skfem.MeshTri1, skfem.MeshTet1)
    assert_tiles_the_unit_cube(mesh)
    again = as_mesh(mesh)
    assert np.array_equal(again.p, mesh.p) and np.array_equal(again.t, mesh.t)


def test_curved_cells_keep_their_mid_nodes():
    mesh, sides = as_mesh(skfem.MeshTri2.init_circle(2)), 32
    assert measure(mesh.p, mesh.t) == pytest.approx(sides / 2 * math.sin(2 * math.pi / sides))


def test_bricks_without_centre_nodes_conform_in_any_node_order():
    curved = skfem.MeshHex2.from_mesh(skfem.MeshHex().refined(1))
    rows = [*HEX, *np.random.default_rng(0).permutation(range(8, 20))]
    x, y, z = curved.doflocs
    mesh = clean_mesh(np.array([x, y, z + x * x / 2]), [("hexahedron", curved.dofs.element_dofs[rows])])
    x, y, z = mesh.p
    assert_tiles_the_unit_cube(skfem.MeshTet1(np.array([x, y, z - x * x / 2]), mesh.t))


def test_what_is_not_the_domain_is_dropped():
    points = np.insert(np.hstack([SQUARE, [[7], [7]]]), 1, 3.0, axis=0)
    blocks = [("line", np.array([[0], [4]])), ("triangle", HALVES), ("triangle", HALVES[::-1])]
    mesh = clean_mesh(points, blocks)
    assert np.array_equal(mesh.p, SQUARE) and np.array_equal(mesh.t, HALVES)


def test_pieces_that_touch_are_joined_and_others_stay_apart():
    grid = skfem.MeshTet().refined(1)
    points = grid.p[:, grid.t].reshape(3, -1)
    points += np.random.default_rng(0).uniform(-1e-9, 1e-9, points.shape)
    assert_tiles_the_unit_cube(clean_mesh(points, [("tetra", np.arange(grid.t.size).reshape(4, -1))]))
    apart = clean_mesh(np.hstack([SQUARE, SQUARE + 2]), [("triangle", np.hstack([HALVES, HALVES + 4]))])
    assert measure(apart.p, apart.t) == pytest.approx(2)


@pytest.mark.parametrize(
    ("extra", "cells", "cause"),
    [
        ([[0.5, 0.5]], [[0, 1, 2], [0, 4, 3], [4, 2, 3]], "face to face"),
        ([[0.5, 0.2]], [[0, 1, 2], [0, 1, 4]], "overlap"),
        ([[0.6, 0.1], [0.7, 0.1], [0.7, 0.2]], [[0, 1, 2], [4, 5, 6]], "overlap"),
        ([[0.5, 0.5]], [[0, 1, 2], [0, 4, 2]], "degenerate"),
        ([[0.5, 0.5], [0, 0]], [[0, 1, 4], [1, 2, 4], [2, 3, 4], [3, 5, 4]], "slit"),
        ([[math.nan, 0]], [[0, 1, 4]], "not a number"),
        ([[2, 2]], [[0, 1, 5]], "does not exist"),
    ],
)
def test_cells_that_do_not_tile_a_domain_are_refused(extra, cells, cause):
    with pytest.raises(InputError, match=cause):
        clean_mesh(np.hstack([SQUARE, np.transpose(extra)]), [("triangle", np.transpose(cells))])


def test_a_surface_in_space_is_refused():
    with pytest.raises(InputError, match="surface in 3 dimensions"):
        clean_mesh(np.vstack([SQUARE, 1e-3 * SQUARE[0]]), [("triangle", HALVES)])
