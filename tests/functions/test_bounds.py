"""Interval bounds of formulas enclose their values, and close in on them."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from femhjb.functions.formulas.operations import OPERATIONS
from femhjb.functions.function import as_function

pytestmark = pytest.mark.filterwarnings("error")


def call(name):
    arguments = ("x > 0", "y < 1") if name.startswith("logical") else ("x", "y", "z")
    return f"{name}({', '.join(arguments[: len(OPERATIONS[name].partials)])})"


FORMULAS = [
    *map(call, OPERATIONS),
    *("x^3", "x^-2", "x^0.3", "x^-0.3", "x^71", "x*x", "-3*x/-2", "mod(x, 0.7)", "mod(x, -2)", "2^x"),
    *("where(x > 0, log(x), y)", "Piecewise((x, x < y))", "x^2 - 1.9*x*y + y^2 - z", "(x - 1)*(y + z) + x^2"),
    *("exp(-3*x^2 + 4*x*(y - 2) - 2*y^2 + x)", "x^2 - 2*x", "7"),
]


def function(text):
    return as_function(text, name="f", dim=3, extra=("t", "u"))


@pytest.mark.parametrize("text", FORMULAS)
def test_bounds_enclose_samples(text):
    rng, f = np.random.default_rng(0), function(text)
    ends = rng.normal(size=(3, 2000)) * 3 + rng.normal(size=(2, 3, 2000)) * 10 ** rng.uniform(-3, 1, 2000)
    ends[..., ::2] = ends[..., ::2].round() + 0.0
    low, high = np.sort(ends, axis=0)
    points = low[:, None] + rng.uniform(-0.2, 1.2, (3, 40, 2000)).clip(0, 1) * (high - low)[:, None]
    values = f(points.clip(low[:, None], high[:, None]))
    low[rng.random(low.shape) < 0.05], high[rng.random(low.shape) < 0.05] = -np.inf, np.inf
    lower, upper = f.bounds(low, high)
    values[~np.isfinite(values)] = np.nan
    slack = 1e-12 * (1 + abs(values))
    assert (lower <= upper).all()
    assert not ((values < lower - slack) | (values > upper + slack)).any()


@pytest.mark.parametrize("text", FORMULAS)
def test_bounds_close_in_on_a_point(text):
    point, f = np.array([[1.3 if "acosh" in text else 0.3], [0.8], [0.45]]), function(text)
    assert_allclose(f.bounds(point - 1e-10, point + 1e-10), [f(point)] * 2, rtol=1e-6)


def test_ranges_of_time_and_controls():
    f, box = function("x + (7 < t < 8) + exp(-u^2)"), np.zeros((3, 1))
    assert_allclose(f.bounds(box, box + 1, t=([0, 6, 7.2], [6, 9, 7.5])), [[0, 0, 1], [2, 3, 3]])


def test_a_turned_quadratic_is_known_to_be_positive():
    lower, _ = function("x^2 - 1.9*x*y + y^2").bounds(np.ones((3, 1)), np.full((3, 1), np.inf))
    assert lower == pytest.approx(0.1)


def test_a_callable_has_no_bounds():
    assert as_function(np.sin, name="f").bounds(np.zeros((1, 1)), np.ones((1, 1))) is None
