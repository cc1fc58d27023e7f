import numpy as np
import pytest

import femhjb
from femhjb.domain.rays import Rays, directions, far_features
from femhjb.domain.whole_space import WholeSpace
from femhjb.mesh.geometry import Geometry


def paying(cost, dim=1):
    return femhjb.ControlProblem(["u"] * dim, 1, cost=cost, controls=(-1, 1))


def rays_of(problem):
    return Rays.of(problem, np.zeros(problem.dim), 2.0, 4.0, directions(problem.dim))


@pytest.mark.parametrize(("dim", "angle"), [(1, 0.01), (2, 0.11), (3, 0.5)])
def test_every_direction_is_near_a_ray(dim, angle):
    others = np.random.default_rng(0).normal(size=(dim, 500))
    cosines = directions(dim).T @ (others / np.linalg.norm(others, axis=0))
    assert np.cos(angle) < cosines.max(axis=0).min() and cosines.max() <= 1 + 1e-12


def test_a_ray_ends_where_a_function_does():
    left, right = rays_of(paying("sqrt(50 - x)")).lengths[-1]
    assert left > 1e7 and 40 < right < 50


@pytest.mark.parametrize("place", [(9.0,), (-1e4,), (30.0, -70.0)])
def test_the_last_far_feature_is_the_peak(place):
    squares = " + ".join(f"({name} - {at})**2" for name, at in zip("xy", place, strict=False))
    problem = paying(f"1e3*exp(-100*({squares}))", len(place))
    assert far_features(problem, rays_of(problem), 1e-4)[:, -1] == pytest.approx(place, abs=0.1)


@pytest.mark.parametrize("dim", [1, 2])
def test_a_grown_mesh_reaches_as_far_as_asked(dim):
    problem, ball = paying("x**2", dim), WholeSpace(np.zeros(dim), 2.0)
    mesh = ball.first_mesh(problem, 1e-2)
    grown, parents = ball.grown(mesh, problem, 1e-2, 0, 40)
    assert 39.9 < ball.reach(Geometry(grown)) < 80
    assert parents.shape == (grown.nelements,) and set(parents) == set(range(mesh.nelements))


def test_a_region_widens_to_hold_points_and_never_shrinks():
    ball = WholeSpace(np.ones(1), 2.0)
    assert ball.holding(np.array([[2.0]])) is ball
    assert 8 <= ball.holding(np.array([[-7.0]])).radius < 9
