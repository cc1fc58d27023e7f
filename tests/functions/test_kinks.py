import numpy as np
import pytest
from numpy.testing import assert_allclose
from skfem import MeshLine

from femhjb import ControlProblem, TemperatureControl, solve
from femhjb.domain.fitting import fit_to_data
from femhjb.problems.kinks import find_kinks, kink_sides

EDGES = np.linspace(-2, 2, 9)
KNOTS = np.sort(np.random.default_rng(0).uniform(-2, 2, 50))


@pytest.mark.parametrize(
    ("function", "places", "accuracy"),
    [
        (lambda s: abs(s - 0.25) + s * s, [0.25], 0),
        (lambda s: abs(s - 0.5001) + s * s + 1e4, [0.5001], 1e-10),
        (lambda s: np.sin(s) + (s > 0.3), [0.3], 0),
        (lambda s: np.maximum(s - 0.3, 0) ** 2, [0.3], 2e-3),
        (lambda s: np.interp(s, KNOTS, KNOTS**2), KNOTS, 1e-10),
        (lambda s: np.float32(abs(s - 0.31) + s * s).astype(float), [0.31], 1e-6),
        (lambda s: s * s - np.cos(40 * s), [], 0),
        (lambda s: np.log(np.cosh(100 * (s - 0.1))), [], 0),
        (lambda s: s * s + 1e-6 * np.sin(1e13 * s * s), [], 0),
        (np.sqrt, [], 0),
    ],
)
@pytest.mark.parametrize(("length", "centre"), [(1, 0), (1e-6, 0), (1e3, 1e5)])
def test_kinks_are_found_in_any_unit(function, places, accuracy, length, centre):
    found = (find_kinks(lambda x: function((x - centre) / length), centre + length * EDGES) - centre) / length
    assert_allclose(found[abs(found) > 1e-9], places, rtol=0, atol=accuracy + 1e-11)


@pytest.mark.parametrize(
    ("problem", "places"),
    [
        (TemperatureControl(lambda x: np.interp(x, KNOTS, KNOTS**2)), KNOTS),
        (TemperatureControl("x^2 + abs(cos(20x))"), (np.arange(-13, 13) + 0.5) * np.pi / 20),
        (ControlProblem("u", 1, controls=(1, 2), cost=lambda x, u: abs(x - 0.3) * np.log(u - 1)), [0.3]),
    ],
)
def test_the_mesh_gets_a_vertex_at_every_kink(problem, places):
    mesh = fit_to_data(MeshLine(EDGES), problem, 1e-4, cells=np.arange(8))
    assert_allclose(np.sort(mesh.p[0]), np.union1d(EDGES, places), rtol=0, atol=1e-10)


@pytest.mark.parametrize(
    ("dim", "function", "margins"),
    [
        (2, lambda p: abs(p[0] - p[1] - 0.003) + p[0] ** 2, [lambda p: p[0] - p[1] - 0.003]),
        (2, lambda p: abs(p[0]) + (p[1] > 0.4) + p[0] * p[1], [lambda p: p[0], lambda p: p[1] - 0.4]),
        (3, lambda p: np.maximum(p[0], 2 * p[2] - p[1]) + np.sin(p[1]), [lambda p: p[0] + p[1] - 2 * p[2]]),
        (2, lambda p: abs(p[0] ** 2 + p[1] ** 2 - 1), []),
        (3, lambda p: abs(p[0] ** 2 + p[1] ** 2 - 1) + p[2], []),
    ],
)
def test_flat_kinks_are_found_once_and_curved_ones_left(dim, function, margins):
    points = np.random.default_rng(0).uniform(-2, 2, (dim, 5000))
    sides = kink_sides(TemperatureControl(function, dim=dim).landscape, points)
    assert len(sides) == len(margins)
    for margin in margins:
        assert any(len(set(side(points) ^ (margin(points) > 0))) == 1 for side in sides)


@pytest.mark.parametrize(
    ("function", "formula"),
    [
        (lambda x: x * x + 0.5 * (x > 0.3), "x^2 + 0.5*(x > 0.3)"),
        (lambda x: 2 * min((x - 1) ** 2, (x + 1.1) ** 2 + 0.2), "2*min((x - 1)^2, (x + 1.1)^2 + 0.2)"),
        (lambda x: abs(x - 1e5 - 0.3) + (x - 1e5) ** 2, "abs(x - 1e5 - 0.3) + (x - 1e5)^2"),
    ],
)
def test_a_kinked_callable_gives_the_value_of_its_formula(function, formula):
    found = solve(TemperatureControl(function), tol=1e-6)
    wanted = solve(TemperatureControl(formula), tol=1e-8)
    points = found.center + 0.9 * found.radius * np.linspace(-1, 1, 101)
    assert_allclose(found.value(points), wanted.value(points), rtol=0, atol=1e-6)
