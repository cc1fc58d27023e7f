"""Meshes of balls, their refinement, and the search for points in them."""

import math
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial import ConvexHull

import femhjb
from femhjb.mesh.generation import add_shells, shell_factors, simplex_mesh
from femhjb.mesh.geometry import Geometry
from femhjb.mesh.refinement import bisect, fit_to_surface

quick = settings(max_examples=25, deadline=None, derandomize=True, database=None)
dims, seeds = st.integers(1, 3), st.integers(0, 10**6)


def unshared_facets(mesh):
    """The corners ``(dim, facets, dim)`` of the facets that only one cell has."""
    facets = np.hstack([np.array(rows) for rows in combinations(np.sort(mesh.t, axis=0), mesh.dim())])
    facets, counts = np.unique(facets, axis=1, return_counts=True)
    assert counts.max() <= 2
    return mesh.p[:, facets[:, counts == 1].T]


def assert_tiles_the_cube(mesh):
    """A hanging vertex would leave an unshared facet inside."""
    assert np.allclose(abs(unshared_facets(mesh).mean(axis=2) - 0.5).max(axis=0), 0.5)
    volumes = Geometry(mesh).volumes
    assert volumes.min() > 0 and volumes.sum() == pytest.approx(1, rel=1e-12)


def graded(mesh, rounds):
    for _ in range(rounds):
        at_origin = (abs(mesh.p[:, mesh.t]).sum(axis=0) == 0).any(axis=0)
        mesh, _ = bisect(mesh, at_origin * mesh.dim())
    return mesh


@quick
@given(dims, seeds)
def test_bisection_conforms_and_divides_each_parent(cube, dim, seed):
    rng, mesh = np.random.default_rng(seed), cube(dim, 2, seed)
    times = rng.integers(1, 4, mesh.nelements) * (rng.random(mesh.nelements) < 0.3)
    finer, parents = bisect(mesh, times)
    assert_tiles_the_cube(finer)
    old, new = Geometry(mesh), Geometry(finer)
    np.testing.assert_allclose(np.bincount(parents, new.volumes), old.volumes)
    assert old.depth(new.corners, parents).min() > -1e-12
    assert (new.volumes <= 1.000001 * (old.volumes / 2**times)[parents]).all()


@pytest.mark.parametrize("dim", [2, 3])
def test_repeated_bisection_makes_no_slivers(cube, dim):
    first = cube(dim, 2, seed=0)
    old, new = Geometry(first), Geometry(graded(first, 12))
    assert new.widths.min() < old.widths.max() / 2**12
    assert (new.widths / new.radii).min() > 0.5 * (old.widths / old.radii).min()


@quick
@given(dims, seeds)
def test_a_fitted_plane_cuts_no_cell(cube, dim, seed):
    rng = np.random.default_rng(seed)
    normal, through = rng.normal(size=dim), rng.uniform(0.2, 0.8, dim)
    mesh = fit_to_surface(cube(dim, 3, seed), lambda points: (points.T - through) @ normal > 0)
    assert_tiles_the_cube(mesh)
    heights = ((mesh.p.T - through) @ normal)[mesh.t]
    assert ((heights > -1e-9).all(axis=0) | (heights < 1e-9).all(axis=0)).all()


@pytest.mark.parametrize("count", [8, 16, 32])
def test_a_fitted_circle_is_matched_to_second_order(cube, count):
    def inside(points):
        return np.hypot(*(points - 0.47)) < 0.3

    geometry = Geometry(fit_to_surface(cube(2, count), inside))
    assert_tiles_the_cube(geometry.mesh)
    # Chords of length h cut off π h²/6 in all, and the longest edges have h² = 2/count².
    assert 0 < math.pi * 0.3**2 - geometry.volumes @ inside(geometry.centroids) < math.pi / 3 / count**2


@pytest.mark.parametrize("dim", [1, 2, 3])
def test_a_ball_and_its_shells_conform_and_fill_their_sphere(dim):
    ball = femhjb.ball(dim, 2, 0.7)
    grown, parents = add_shells(ball, np.zeros(dim), shell_factors(dim, 3.0))
    np.testing.assert_array_equal(parents[: ball.nelements], np.arange(ball.nelements))
    for mesh, radius in [(ball, 2), (grown, 6)]:
        np.testing.assert_allclose(np.linalg.norm(unshared_facets(mesh), axis=0), radius)
        geometry, hull = Geometry(mesh), ConvexHull(mesh.p.T).volume if dim > 1 else 2 * radius
        assert 0.98 * hull < geometry.volumes.sum() <= hull * (1 + 1e-12)
        assert 0.9 * radius < geometry.inradius(np.zeros(dim)) <= radius * (1 + 1e-12)


@quick
@given(dims, seeds)
def test_points_are_found_at_every_scale_of_a_graded_mesh(cube, dim, seed):
    rng, geometry = np.random.default_rng(seed), Geometry(graded(cube(dim, 2, seed), 10))
    points = np.hstack([rng.random((dim, 300)) * np.geomspace(1e-5, 1, 300), geometry.mesh.p])
    cells = geometry.locate(points)
    assert cells.min() >= 0
    corners = np.insert(geometry.corners[..., cells].transpose(2, 0, 1), 0, 1, axis=1)
    assert np.linalg.solve(corners, np.insert(points.T, 0, 1, axis=1)[:, :, None]).min() > -1e-8


@pytest.mark.parametrize("dim", [1, 2, 3])
def test_points_in_a_hole_or_beyond_the_mesh_are_not_found(cube, dim):
    def distance(points):
        return abs(points - 0.5).max(axis=0)

    full = cube(dim, 4)
    geometry = Geometry(simplex_mesh(full.p, full.t[:, distance(Geometry(full).centroids) > 0.25]))
    points = np.random.default_rng(0).uniform(-0.2, 1.2, (dim, 3000))
    wanted = (distance(points) > 0.25) & (distance(points) < 0.5)
    np.testing.assert_array_equal(geometry.locate(points) >= 0, wanted)
    assert geometry.pieces == (2 if dim == 1 else 1)
