import math

import numpy as np
import pytest
from scipy.integrate import cumulative_trapezoid, trapezoid

import femhjb
from femhjb.domain.whole_space import WholeSpace
from femhjb.estimators.truncation import CLEARANCE, reach_of_payments, truncation

LINE = (-math.inf, math.inf)


def model(drift, volatility=1, controls=(-1, 1), **rest):
    return femhjb.ControlProblem(drift, volatility, controls=controls, exploration=0, **rest)


@pytest.mark.parametrize("rim", [4.0, 7.0, 10.0])
def test_the_effect_of_the_far_field_bounds_its_error(pair_on, rim):
    pair = pair_on(model("0", cost="x**4"), rim)
    x, inside = pair.low.space.nodes[0], pair.low.norm.inside
    exact = x**4 + 6 * x**2 + 6
    true = abs((pair.low.value.values + pair.low.value.offset) / exact - 1)[inside].max()
    assert true < 1e-9 * truncation(pair.low, 1e-9, final=False)[0] < 300 * true


def test_the_mesh_has_to_reach_a_payment_only_if_it_matters(pair_on):
    near, far = (pair_on(model("u", reward=f"x > {place}", discount=0.5)).low for place in (10, 100))
    assert 5 < truncation(near, 1e-5, final=True)[1] < 50
    assert truncation(far, 1e-5, final=True)[1] == CLEARANCE


def test_a_payment_that_is_both_far_and_brief_is_seen(pair_on):
    problem = model("0", 4, reward="1e4*(x > 12)*exp(-((t - 1.77)/0.001)**2)", horizon=2)
    assert truncation(pair_on(problem).low, 1e-5, final=True)[1] > 6


@pytest.mark.parametrize(
    "problem",
    [
        model("-x", cost="exp(1.2*x**2)"),
        model("x", cost="x**2"),
        model("0", cost="exp(2*x)"),
        model("u", controls=LINE, reward="x**4 - u**2"),
        model("0", cost=0, terminal="exp(x**2)", horizon=1),
        model(["-x", "-y"], cost="exp(0.6*(x + y)**2)"),
    ],
)
def test_an_infinite_value_is_refused_with_that_reason(problem):
    with pytest.raises(femhjb.ConvergenceError, match="may be infinite"):
        femhjb.solve(problem)


@pytest.mark.parametrize(
    "problem",
    [
        model("-x", cost="exp(0.9*x**2)"),
        model("0", cost="x**8"),
        model("x + u", controls=LINE, cost="x**2 + u**2"),
        model(["-x + 5*y", "-y"], cost="x**4"),
        model(["3*y - 0.1*x", "-3*x - 0.1*y"], cost="exp(x/2)"),
    ],
)
@pytest.mark.parametrize("suspect", [False, True])
def test_a_finite_value_is_not_taken_for_infinite(problem, suspect):
    assert reach_of_payments(problem, WholeSpace(np.zeros(problem.dim), 2.0), suspect) < math.inf


def test_exponential_growth_has_its_closed_form():
    assert femhjb.solve(model("0", cost="exp(x)")).value(1.0) == pytest.approx(2 * math.e, rel=1e-4)


@pytest.mark.parametrize("place", [5, 50])
def test_a_large_far_reward_gives_the_value_of_a_region_that_holds_it(place):
    problem = model("u", controls=LINE, cost=f"u**2 - {3 * place**2}*exp(-(x - {place})**2)")
    wide = femhjb.solve(problem, radius=1.2 * place).value(0.0)
    assert femhjb.solve(problem).value(0.0) == pytest.approx(wide, rel=2e-4) and wide < -(place**2) / 2


def raising(x):
    if np.any(abs(x) > 30):
        raise ValueError("beyond the table")
    return x**2


@pytest.mark.parametrize("cost", [raising, lambda x: np.where(abs(x) > 30, np.nan, x**2)])
def test_a_callable_need_not_be_defined_far_out(cost):
    assert femhjb.solve(model("-x", cost=cost)).value(0.0) == pytest.approx(1 / 3, abs=1e-4)


def test_a_strong_shear_is_not_taken_for_an_escape():
    """X is Gaussian, so v(0) = ∫ exp(−t) E (1 + X²)^1.5 dt."""
    t, (z, weights) = np.linspace(0, 25, 10_001), np.polynomial.hermite_e.hermegauss(80)
    variance = cumulative_trapezoid(0.09 * np.exp(-2 * t) * (1 + 64 * t**2), t, initial=0)
    means = (1 + variance[:, None] * z**2) ** 1.5 @ weights / weights.sum()
    solution = femhjb.solve(model(["-x + 8*y", "-y"], 0.3, cost="(1 + x**2)**1.5"))
    assert solution.value([0, 0]) == pytest.approx(trapezoid(np.exp(-t) * means, t), rel=1e-4)


def test_a_far_payment_too_small_to_follow_still_counts_in_the_error():
    problem = model("u", 0.7, reward="(x > 21.7)/80 - u**2/20000", discount=0.18)
    x = np.linspace(-2, 2, 9)
    rough, fine = (femhjb.solve(problem, tol=tol) for tol in (1e-2, 1e-6))
    true = abs(rough.value(x) - fine.value(x)).max()
    assert 3 * 0.03 * rough.tol < true < 3 * rough.error
