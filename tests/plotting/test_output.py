"""Grids, their level sets and their files."""

import math

import meshio
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from skfem import MeshLine, MeshTet, MeshTri

import femhjb
from femhjb.domain.bounded import Bounded
from femhjb.domain.whole_space import WholeSpace
from femhjb.mesh.files import as_mesh
from femhjb.plotting.export import write_pvd, write_vtu
from femhjb.plotting.picture import Scale
from femhjb.plotting.tessellation import ClippedMesh, tessellate

CUBES = {1: MeshLine(), 2: MeshTri(), 3: MeshTet()}


def measures(grid):
    corners = grid.points[:, grid.cells].T
    edges = corners[:, 1:] - corners[:, :1]
    return np.sqrt(abs(np.linalg.det(edges @ edges.swapaxes(1, 2)))) / math.factorial(edges.shape[1])


def cube(dim, degree=3):
    return tessellate(ClippedMesh(as_mesh(CUBES[dim]), degree, Bounded(as_mesh(CUBES[dim]))), detail=0.2)


@pytest.mark.parametrize("degree", [1, 4, 7, 10])
@pytest.mark.parametrize("dim", [1, 2, 3])
def test_a_tessellation_fills_its_mesh_with_no_cracks(dim, degree):
    grid = cube(dim, degree)
    assert measures(grid).sum() == pytest.approx(1, rel=1e-9)
    facets = np.hstack([np.sort(np.delete(grid.cells, i, axis=0), axis=0) for i in range(dim + 1)])
    facets, counts = np.unique(facets, axis=1, return_counts=True)
    middles = grid.points[:, facets].mean(axis=1)
    assert (counts == np.where(np.isclose(abs(middles - 0.5).max(axis=0), 0.5), 1, 2)).all()


@pytest.mark.parametrize("dim", [1, 2, 3])
def test_a_tessellation_stops_at_the_ball(dim):
    center = np.full(dim, 0.3)
    grid = tessellate(ClippedMesh(femhjb.ball(dim, 4, 2), 4, WholeSpace(center, 1.0)))
    assert np.linalg.norm(grid.points.T - center, axis=1).max() <= 1
    assert measures(grid).sum() == pytest.approx([2, np.pi, 4 * np.pi / 3][dim - 1], rel=1e-2)


@pytest.mark.parametrize("dim", [2, 3])
def test_the_rim_has_no_folds_and_no_cracks(dim):
    grid = tessellate(ClippedMesh(femhjb.ball(dim, 4, 2), 5, WholeSpace(np.full(dim, 0.3), 2.0)), detail=0.2)
    # Cells that share a facet lie on its two sides.
    cells = np.sort(grid.cells, axis=0)
    corners = grid.points[:, cells].T
    signs = np.sign(np.linalg.det(corners[:, 1:] - corners[:, :1]))
    sides = np.hstack([np.vstack([np.delete(cells, i, axis=0), signs * (-1) ** i]) for i in range(dim + 1)])
    assert np.unique(sides, axis=1).shape == sides.shape
    facets, counts = np.unique(sides[:-1].astype(int), axis=1, return_counts=True)
    assert np.linalg.norm(grid.points[:, facets[:, counts == 1]] - 0.3, axis=0).min() > 1.9


def test_a_peak_between_the_nodes_is_resolved():
    def log_density(x):
        return -((x - 0.3137) ** 2).sum(axis=1) / (2 * 1e-3**2)

    grid = tessellate(ClippedMesh(as_mesh(CUBES[2]), 4, Bounded(as_mesh(CUBES[2]))), [log_density])
    mass = measures(grid) @ np.exp(log_density(grid.points.T))[grid.cells].mean(axis=0)
    assert mass == pytest.approx(2 * np.pi * 1e-3**2, rel=1e-2)


def test_one_grid_resolves_each_peak_of_a_series_and_spends_little_on_noise():
    def peak(center, width, floor):
        def log_density(x):
            logs = -((x - center) ** 2).sum(axis=1) / (2 * width**2) - np.log(2 * np.pi * width**2)
            return np.where(logs > floor, logs, -700)

        return log_density

    peaks = [peak(0.3137, 1e-3, -np.inf), peak(0.6, 0.05, -20), peak(0.5, 0.06, -20)]
    grid = tessellate(ClippedMesh(as_mesh(CUBES[2]), 4, Bounded(as_mesh(CUBES[2]))), peaks)
    masses = [measures(grid) @ np.exp(log(grid.points.T))[grid.cells].mean(axis=0) for log in peaks]
    assert masses == pytest.approx([1, 1, 1], rel=1e-2)
    assert grid.points.shape[1] < 60_000


@settings(derandomize=True, database=None, max_examples=20, deadline=None)
@given(st.sampled_from([2, 3]), st.floats(-0.3, 0.3), st.floats(0.35, 0.65))
def test_the_level_set_of_a_linear_field_is_a_plane(dim, slope, level):
    grid = cube(dim)
    cut = grid.level_set(grid.points[1] + slope * grid.points[0], level)
    assert measures(cut).sum() == pytest.approx(math.hypot(1, slope), rel=1e-6)
    assert cut.points[1] + slope * cut.points[0] == pytest.approx(level)


@pytest.mark.parametrize("place", [0.37, 0.5, 1])
def test_a_section_covers_its_plane_once_even_along_facets(place):
    cut = cube(3).section(1, place)
    assert cut.points[1] == pytest.approx(place)
    assert measures(cut).sum() == pytest.approx(1)


@pytest.mark.parametrize(("scale", "middle"), [(Scale(-1, 3), 1), (Scale(1e-4, 1, log=True), 1e-2)])
def test_scales_go_both_ways(scale, middle):
    assert scale.at(0.5) == pytest.approx(middle)
    assert scale.share(middle) == pytest.approx(0.5)


def test_written_tetrahedra_have_positive_volumes(tmp_path):
    write_vtu(tmp_path / "cube.vtu", cube(3), {})
    mesh = meshio.vtu.read(tmp_path / "cube.vtu")
    corners = mesh.points[mesh.cells_dict["tetra"]]
    assert np.linalg.det(corners[:, 1:] - corners[:, :1]).sum() == pytest.approx(6)


def test_a_series_that_fails_leaves_the_old_one_whole(tmp_path):
    def files():
        return {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}

    def broken():
        yield 0.0, {}
        raise KeyboardInterrupt

    write_pvd(tmp_path / "run.pvd", cube(1), [(0.0, {}), (1.0, {})])
    before = files()
    with pytest.raises(KeyboardInterrupt):
        write_pvd(tmp_path / "run.pvd", cube(2), broken())
    assert len(before) == 3
    assert files() == before
