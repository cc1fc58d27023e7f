"""A fitted mesh's quadrature sees narrow features, and a mesh with nothing to miss is left alone."""

import math

import numpy as np
import pytest
from scipy import integrate, stats

from femhjb import ControlProblem, landscapes, solve
from femhjb.domain.fitting import fit_to_data
from femhjb.functions.features import narrow_features
from femhjb.functions.function import as_function
from femhjb.mesh.generation import subdivided_ball
from femhjb.mesh.geometry import Geometry
from femhjb.mesh.quadrature import simplex_rule

pytestmark = pytest.mark.filterwarnings("error")

SHAPES = [
    "exp(-S)",
    "1/(1 + S)^2",
    "S < 1",
    "max(0, 1 - S)",
    "1 - tanh(S)",
    "sech(sqrt(S))",
    "where(S < 1, 0.5, 0)",
]


def problem_with(cost, dim, **more):
    return ControlProblem(["u - x", "-y", "-z"][:dim], 1, cost=cost, controls=(-1, 1), **more)


def ball(dim):
    return subdivided_ball(np.zeros(dim), 3, (8, 4, 2)[dim - 1])


def quadrature_points(mesh):
    return Geometry(mesh).to_physical(simplex_rule(mesh.dim(), 4)[0])


def square(centre, width):
    return "(" + " + ".join(f"(({x} - ({a}))/{width})^2" for x, a in zip("xyz", centre, strict=False)) + ")"


@pytest.mark.parametrize("dim", [1, 2, 3])
@pytest.mark.parametrize("shape", SHAPES)
def test_quadrature_points_come_to_lie_on_a_spike(dim, shape):
    rng = np.random.default_rng([dim, len(shape)])
    for centre in (rng.uniform(-1.5, 1.5, dim), np.zeros(dim)):
        spike = shape.replace("S", square(centre, 10 ** rng.uniform(-3, -2)))
        mesh = fit_to_data(ball(dim), problem_with(f"x^2 + cos(x) + u^2 - 0.3*({spike})", dim), 1e-4)
        assert as_function(spike, name="f", dim=dim)(quadrature_points(mesh)).max() > 0.3
        assert mesh.nelements < 60 * 10**dim


@pytest.mark.parametrize(
    ("cost", "feature"),
    [
        ("tanh((x - 0.7)/1e-3) - tanh((x - 0.71)/1e-3)", "0.7 < x < 0.71"),
        ("1 < x^2 + y^2 < 1.02", None),
        ("(x + 0.3*y - 0.77)^2 < 1e-5", None),
        ("(x^2 + y^2 < 2) + ((x - 0.3)^2 + (y - 0.2)^2 < 1e-6)", "(x - 0.3)^2 + (y - 0.2)^2 < 1e-6"),
        ("(7 < t < 7.25)*((x - 0.3)^2 + (y - 0.2)^2 < 1e-4)", "(x - 0.3)^2 + (y - 0.2)^2 < 1e-4"),
        ("max(u - 0.9, 0)*((x - 0.3)^2 + (y - 0.2)^2 < 1e-4)", "(x - 0.3)^2 + (y - 0.2)^2 < 1e-4"),
        ("exp(-1e5*(x^2 - 1.9*x*y + y^2 - 0.1*x - 0.1*y + 0.1))", "(x - 1)^2 + (y - 1)^2 < 1e-4"),
        (
            lambda x, y: x * x + np.exp(-((x - 0.3) ** 2 + (y - 0.2) ** 2) / 1e-4),
            "(x - 0.3)^2 + (y - 0.2)^2 < 1e-4",
        ),
    ],
)
def test_strips_and_parts_that_come_and_go_are_sampled(cost, feature):
    problem = problem_with(cost, 2, horizon=24)
    mesh = fit_to_data(ball(2), problem, 1e-4)
    assert as_function(feature or cost, name="f", dim=2)(quadrature_points(mesh)).any()
    assert fit_to_data(mesh, problem, 1e-4, cells=np.arange(mesh.nelements)).nelements < 1.2 * mesh.nelements


@pytest.mark.parametrize(
    "cost",
    [
        *(landscapes.rastrigin_2d, landscapes.two_wells, landscapes.three_hole, landscapes.mueller_brown),
        *("cos(40*x)*sin(31*y)", "x^2 + y^2 < 2", "abs(y - x^2)", "tanh(1000*(x - 0.3))", "sqrt(x^2 + y^2)"),
        *("abs(x) + max(y, 0)", lambda x, y: np.cos(9 * x) + abs(x * x + y * y - 1)),
    ],
)
def test_what_samples_show_anyway_needs_no_cells(cost):
    mesh = ball(2)
    assert fit_to_data(mesh, problem_with(cost, 2), 1e-4) is mesh


def test_a_flat_slab_gets_facets_and_no_small_cells():
    problem = problem_with("abs(x + y/3 - 0.7) < 1e-3", 3)
    mesh = fit_to_data(ball(3), problem, 1e-3)
    assert mesh.nelements < 10 * ball(3).nelements
    assert fit_to_data(mesh, problem, 1e-3) is mesh


def test_only_the_given_cells_are_searched():
    mesh, problem = ball(1), problem_with("exp(-1e6*(x - 0.7)^2)", 1)
    left = Geometry(mesh).centroids[0] < 0
    assert fit_to_data(mesh, problem, 1e-4, cells=left) is mesh
    assert fit_to_data(mesh, problem, 1e-4, cells=~left).nelements > mesh.nelements


def test_a_feature_in_a_far_box_has_its_place_and_width():
    f = as_function(f"x^2 + 5*exp(-{square([700, -300], 0.1)})", name="f")
    points, widths, *_ = narrow_features(f, np.array([[500.0], [-500]]), np.array([[1500.0], [500]]), 1e-6)
    assert np.hypot(*(points - [[700], [-300]])).max() < 0.5
    assert 0.03 < widths.min() < 0.3


@pytest.mark.parametrize(
    "cost",
    ["x^2 - exp(-((x + 0.4)/0.002)^2)/0.002", lambda x: x * x - np.exp(-(((x + 0.4) / 0.002) ** 2)) / 0.002],
)
def test_the_value_counts_a_narrow_reward(cost):
    def rate(t):
        return (
            math.exp(-t)
            * math.sqrt(math.pi)
            * stats.norm.pdf(0.4, scale=math.sqrt((1 - math.exp(-2 * t) + 4e-6) / 2))
        )

    solution = solve(ControlProblem("-x", 1, cost=cost, controls=(0, 1)))
    assert solution.value(0) == pytest.approx(1 / 3 - integrate.quad(rate, 0, 40)[0], abs=1e-4)
