import math

import numpy as np
import pytest
import sympy
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize

from femhjb.functions.function import as_function
from femhjb.support.errors import InputError

POINTS = np.random.default_rng(0).uniform(-2, 2, (2, 300))
x, y = POINTS


def read(source, **options):
    return as_function(source, name="f", **options)


def overwriting(x):
    x[x < 0] = 0
    return x


@pytest.mark.parametrize(
    ("function", "dim", "wanted"),
    [
        (lambda y, x: x - y, None, x - y),
        (lambda X, *, y: X - y, None, x - y),
        (lambda x, scale=3, y=0: scale * x - y, None, 3 * x - y),
        (lambda *point: sum(c**2 for c in point), 2, x**2 + y**2),
        (lambda x, y: math.hypot(x, y) if x > 0 else 0, None, np.hypot(x, y) * (x > 0)),
        (np.vectorize(lambda x, y: max(x, y)), None, np.maximum(x, y)),
        (np.cos, None, np.cos(x)),
        (math.cos, None, np.cos(x)),
        (overwriting, None, np.maximum(x, 0)),
        (lambda x: x**2, 2, x**2),
        (lambda x: x[0] ** 2, 1, x**2),
        (lambda x: 5, 2, 5 + 0 * x),
        (lambda p: p[0] * p[1], 2, x * y),
        (lambda p: np.sum(p**2, axis=-1), 2, x**2 + y**2),
        (lambda x: x @ x, 2, x**2 + y**2),
        (optimize.rosen, 2, 100 * (y - x**2) ** 2 + (1 - x) ** 2),
        (lambda x: np.sum(x**2) + x[0], 2, x**2 + y**2 + x),
        (lambda x, y: x * np.linalg.norm([x, y]), None, x * np.hypot(x, y)),
        (lambda x, y: x + np.max([x, y]), None, x + np.maximum(x, y)),
        (lambda x, y: np.linalg.norm([x - 1, y]) < 0.3, None, np.hypot(x - 1, y) < 0.3),
        (
            lambda x, y: x + np.exp(-300 * np.linalg.norm([x + 1.7, y - 1.7]) ** 2),
            None,
            x + np.exp(-300 * np.hypot(x + 1.7, y - 1.7) ** 2),
        ),
    ],
)
def test_ways_to_write_a_callable(function, dim, wanted):
    assert_allclose(read(function, dim=dim)(POINTS), wanted, rtol=1e-12)
    assert_allclose(read(function, dim=dim)(POINTS[:, :2]), wanted[:2], rtol=1e-12)
    assert read(function, dim=dim)(POINTS[:, :0]).shape == (0,)
    assert x.min() < 0


def test_time_controls_and_parameters_are_passed_by_name():
    u, options = np.arange(3.0)[:, None], {"extra": ("t", "u"), "parameters": {"k": 2}, "dim": 2}
    assert_allclose(read(lambda u, k, y, t: k * u * y + t, **options)(POINTS, u=u, t=1), 2 * u * y + 1)
    assert_allclose(read(lambda t, x, u, k: k * u * x[1] + t, **options)(POINTS, u=u, t=1), 2 * u * y + 1)
    assert_allclose(read(lambda u: u**2, **options)(POINTS, u=u), u**2 + 0 * x)


def test_a_vectorised_callable_gets_whole_arrays():
    calls = []
    function = read(lambda x: calls.append(0) or x[0] * np.exp(x[1]), dim=2)
    calls.clear()
    assert_allclose(function(POINTS), x * np.exp(y))
    assert len(calls) <= 5


def test_the_fallback_to_a_loop_is_logged_with_its_cause(caplog):
    with caplog.at_level("INFO", "femhjb"):
        read(lambda x: np.cos(x))(POINTS)
        assert not caplog.text
        read(lambda x: math.cos(x))(POINTS)
    assert "TypeError" in caplog.text and "point by point" in caplog.text


def test_errors_of_the_math_module_are_values_that_are_not_finite():
    values = read(lambda x: math.log(x) + math.exp(x))(np.array([[-1.0, 1.0, 1e4]]))
    assert_array_equal(values, [np.nan, math.e, np.inf])


@pytest.mark.parametrize(
    ("function", "dim", "cause"),
    [
        (lambda a, b: a, None, "Name its arguments"),
        (lambda x, t: x, None, "Name its arguments"),
        (lambda x, y: x, 1, "Name its arguments"),
        (lambda x: x[0] + x[1], None, "if dim is given"),
        (optimize.rosen, None, "if dim is given"),
        (lambda r: r**2, 2, "not 1 number"),
        (lambda x: None, None, "returned None"),
        (lambda x: x.typo, None, "typo"),
        ([1, 2], None, "must be a formula"),
        (True, None, "True"),
        ("x", 4, "dim"),
    ],
)
def test_unusable_functions_are_refused(function, dim, cause):
    with pytest.raises(InputError, match=cause):
        read(function, dim=dim)


SHAPES = {
    "quartic": (lambda s: (s * s - 1) ** 2 + 0.3 * s, lambda s: 4 * s * (s * s - 1) + 0.3),
    "ripples": (lambda s: s * s - np.cos(6 * s), lambda s: 2 * s + 6 * np.sin(6 * s)),
    "log cosh": (lambda s: np.log(np.cosh(s)), np.tanh),
    "kink": (lambda s: abs(s - 0.3) + s * s, lambda s: np.sign(s - 0.3) + 2 * s),
}


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(("length", "centre"), [(1, 0), (1e-3, 0), (1e3, 0), (1, 1e4), (1e-3, 40), (1e-6, 0)])
def test_differences_hold_in_any_unit_and_beside_a_kink(shape, length, centre):
    value, slope = SHAPES[shape]
    offsets = 10.0 ** -np.arange(1, 6)
    points = centre + length * np.r_[x, 0.3 + offsets, 0.3 - offsets, offsets]
    gradient = read(lambda x: value((x - centre) / length)).with_gradient(points[None])[1][0]
    exact = slope((points - centre) / length)
    assert_allclose(gradient * length, exact, rtol=0, atol=1e-10 * np.abs(exact).max())


def test_differences_cost_about_four_calls_a_coordinate():
    calls = []
    function = read(lambda x, y: calls.append(0) or math.pow(x * x - 1, 2) + y * y)
    calls.clear()
    assert_allclose(function.with_gradient(POINTS)[1], [4 * x * (x * x - 1), 2 * y], atol=1e-9)
    assert len(calls) < 10 * len(x)


def test_far_points_do_not_hide_a_well_from_near_ones():
    points = np.r_[1e7 * x, x[:50]]
    gradient = read(lambda x: x**2 - np.exp(-(x**2))).with_gradient(points[None])[1][0]
    assert_allclose(gradient, 2 * points * (1 + np.exp(-(points**2))), rtol=1e-9)


def test_differences_stay_inside_the_domain():
    points = np.array([[1e-7, 1e-3, 2.0]])
    assert_allclose(read(lambda x: math.log(x)).with_gradient(points)[1], 1 / points, rtol=1e-10)


@pytest.mark.parametrize("noise", [1e-3, 1e-6])
def test_the_step_suits_the_noise(noise):
    value, slope = SHAPES["quartic"]
    gradient = read(lambda x: value(x) + noise * np.sin(1e13 * x * x)).with_gradient(POINTS[:1])[1][0]
    assert_allclose(gradient, slope(x), rtol=0, atol=10 * noise**0.8)


@pytest.mark.parametrize("length", [1, 1e4])
def test_the_step_suits_single_precision(length):
    value, slope = SHAPES["quartic"]
    gradient = read(lambda x: np.float32(value(x / length))).with_gradient(length * POINTS[:1])[1][0]
    assert_allclose(gradient * length, slope(x), rtol=0, atol=3e-4)


def test_points_at_a_jump_are_not_taken_for_noise():
    points = np.r_[np.full(30, 0.3 + 1e-15), 0.3 + np.geomspace(1e-5, 1, 10)]
    gradient = read(lambda x: np.sin(x) + (x > 0.3)).with_gradient(points[None])[1][0]
    assert_allclose(gradient[30:], np.cos(points[30:]), rtol=1e-8)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, y: np.round(x * x + y * y, 2),
        lambda x, y: np.float16(9 + x * x + y * y),
        lambda x, y: np.round(x, 1) ** 2 + np.round(y, 1) ** 2,
    ],
)
def test_a_staircase_is_not_given_the_slope_zero(function):
    with pytest.raises(InputError, match="only by jumps"):
        read(function).with_gradient(POINTS)


def test_true_plateaus_have_the_slope_zero():
    gradient = read(lambda x: np.clip(x, -1, 1) + (x > 1.5)).with_gradient(POINTS[:1])[1][0]
    assert_allclose(gradient, abs(x) < 1, atol=1e-10)
    gradient = read(lambda x: np.tanh(10 * x)).with_gradient(POINTS[:1])[1][0]
    assert_allclose(gradient, 10 / np.cosh(10 * x) ** 2, atol=1e-8)


@pytest.mark.parametrize(
    "gradient",
    [
        lambda x, y: (2 * x * y, x**2),
        lambda x: np.array([2 * x[0] * x[1], math.pow(x[0], 2)]),
        ["2x y", lambda x: x**2],
        sympy.Matrix(sympy.sympify(["2*x*y", "x**2"])),
    ],
)
def test_a_given_gradient_is_used(gradient):
    function = read(lambda x, y: x**2 * y, gradient=gradient)
    assert_allclose(function.with_gradient(POINTS)[1], [2 * x * y, x**2], rtol=1e-15)


@pytest.mark.parametrize(
    "gradient", [["2*x", "1"], ["2*x", "-sign(y)"], ["2.001*x", "sign(y)"], "2*x", lambda x, y: 2 * x]
)
def test_a_wrong_gradient_is_refused(gradient):
    with pytest.raises(InputError, match="gradient"):
        read(lambda x, y: x**2 + abs(y), gradient=gradient)


@pytest.mark.parametrize("length", [1e-3, 1, 1e3])
@pytest.mark.parametrize("shape", SHAPES)
def test_a_right_gradient_is_accepted_in_any_unit(shape, length):
    value, slope = SHAPES[shape]
    function = read(lambda x: value(x / length), gradient=lambda x: slope(x / length) / length)
    assert_allclose(function.with_gradient(length * POINTS[:1])[1][0], slope(x) / length)
