import math

import numpy as np
import pytest
import sympy
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, optimize, stats

import femhjb

LINE = (-math.inf, math.inf)
X = np.linspace(-1, 1, 9)
REGULATOR = femhjb.ControlProblem(drift=["u"], volatility=1, cost="x**2 + u**2", controls=LINE, exploration=0)
WELLS = femhjb.TemperatureControl(femhjb.landscapes.double_well_1d)
STEERED = femhjb.ControlProblem(drift=["u - x"], volatility=0.5, cost="cos(2*x) + u**2/2", controls=(-1, 1))


def close(found, wanted, tol=1e-4):
    assert np.all(abs(found - wanted) <= tol * np.maximum(1, abs(wanted)))


@settings(max_examples=8, deadline=None, derandomize=True, database=None)
@given(st.floats(0.1, 5))
def test_a_linear_feedback_has_its_closed_form_and_no_negative_regret(gain):
    value = femhjb.evaluate(REGULATOR, f"-{gain}*x", radius=1).value(X)
    close(value, (1 + gain**2) / (1 + 2 * gain) * (X**2 + 1))
    assert (value - femhjb.solve(REGULATOR, radius=1).value(X) >= -2e-4).all()


@pytest.mark.parametrize("policy", ["-2x", ["-2*x"], lambda x: -2 * x, -2 * sympy.Symbol("x")])
def test_every_form_of_function_serves_and_earns_no_entropy(policy):
    result = femhjb.evaluate(REGULATOR.replace(exploration=3), policy, radius=1)
    close(result.value(X), X**2 + 1)
    close(result.policy(X).mean, -2 * X, 1e-12)
    close(result.stationary_density().expectation("x**2"), 0.25, 1e-3)


def test_two_controls_and_a_reward():
    problem = femhjb.ControlProblem(
        drift=["u1 + u2"], volatility=1, reward="-(x**2 + u1**2 + u2**2)", controls=[LINE, LINE]
    )
    close(femhjb.evaluate(problem, ["-x", "-x"]).value(X), -3 / 5 * (X**2 + 1))


def test_a_policy_that_depends_on_time():
    problem = REGULATOR.replace(cost="u**2", horizon=1, discount=0, terminal="x**2")
    result = femhjb.evaluate(problem, "t")
    for t in (0, 0.4):
        close(result.value(X, t=t), (1 - t**3) / 3 + (X + (1 - t**2) / 2) ** 2 + 1 - t)


@pytest.mark.parametrize(
    ("problem", "options"),
    [
        (WELLS, {}),
        (WELLS.replace(exploration=0), {}),
        (WELLS, {"mesh": femhjb.ball(1, 1.5, 0.5)}),
        (STEERED, {"radius": 3, "center": 0.5}),
        (STEERED.replace(controls=femhjb.Actions([-1, 0, 1])), {}),
        (STEERED.replace(exit_value="x"), {"mesh": femhjb.ball(1, 1, 0.5)}),
        (STEERED.replace(horizon=0.3, terminal="x"), {}),
    ],
)
def test_a_solution_has_no_regret(problem, options):
    solution = femhjb.solve(problem, **options)
    result = femhjb.evaluate(problem, solution)
    close(result.value(X), solution.value(X), 2e-4)
    assert result.radius is solution.radius is None or result.radius >= solution.radius


@pytest.mark.parametrize("weight", [0.01, 1])
def test_a_solution_of_another_exploration_has_regret(weight):
    other = femhjb.solve(WELLS.replace(exploration=weight))
    result = femhjb.evaluate(WELLS, other)
    assert (result.value(X) > femhjb.solve(WELLS).value(X) + 1e-2).all()
    respelt = WELLS.replace(landscape=f"0 + {WELLS.landscape.source}")
    close(femhjb.evaluate(respelt, other).value(X), result.value(X), 2e-4)


def test_a_gaussian_law_in_another_model_and_far_beyond_its_mesh():
    trained, weight = REGULATOR.replace(exploration=0.4), 0.1
    gain, variance = (math.sqrt(5) - 1) / 2, 0.4 / 2
    model = trained.replace(drift=["2*u"], exploration=weight)
    result, x = femhjb.evaluate(model, femhjb.solve(trained, radius=1), radius=30), 30 * X
    entropy = math.log(2 * math.pi * math.e * variance) / 2
    close(result.value(x), (1 + gain**2) / (1 + 4 * gain) * (x**2 + 1) + variance - weight * entropy)


def test_a_model_with_a_kink_or_a_jump_in_the_control():
    aimless = REGULATOR.replace(drift=["-x"], cost="(u - 0.1)**2", exploration=0.5)
    law, model = femhjb.solve(aimless), aimless.replace(cost="abs(u)", exploration=0)
    close(femhjb.evaluate(model, law).value(X), stats.foldnorm.mean(0.1 / 0.5, scale=0.5))
    with pytest.raises(femhjb.ConvergenceError, match="in the control"):
        femhjb.evaluate(model.replace(cost="sign(u)"), law, tol=1e-6)


def test_a_law_from_a_given_mesh_is_held_beyond_it():
    solution = femhjb.solve(WELLS, mesh=femhjb.ball(1, 1, 0.5))
    close(
        femhjb.evaluate(WELLS, solution, radius=2).temperature([-2, 2]), solution.temperature([-1, 1]), 1e-6
    )


def test_a_bang_bang_law_on_another_landscape_equals_its_formula():
    solution = femhjb.solve(WELLS.replace(exploration=0))
    low, high = (
        optimize.brentq(lambda x: solution.temperature(x) - 0.5, *ends) for ends in [(-1, 0), (0, 1.2)]
    )
    model = WELLS.replace(landscape="x**2")
    wanted = femhjb.evaluate(model, f"Piecewise((1, {low} < x < {high}), (0.1, True))", tol=1e-7, radius=1)
    result = femhjb.evaluate(model, solution)
    close(result.value(X), wanted.value(X))
    assert result.stationary_density().tv(wanted.stationary_density()) < 1e-4


def test_a_constant_schedule_settles_to_gibbs_far_from_the_origin():
    result = femhjb.evaluate(WELLS.replace(landscape="(x - 40)**2"), 0.3)
    close(result.value(40 + X), X**2 / 5 + 0.3 * 2 / 5)
    assert result.stationary_density().tv_to_gibbs(0.3) < 1e-4


def test_a_varying_schedule_settles_to_its_closed_form():
    x = np.linspace(-4, 4, 20_001)
    beta = 0.5 + 0.3 * np.tanh(x)
    exact = np.exp(-integrate.cumulative_trapezoid(2 * x / beta, x, initial=0)) / beta
    density = femhjb.evaluate(WELLS.replace(landscape="x**2"), "0.5 + 0.3*tanh(x)").stationary_density()
    assert integrate.trapezoid(abs(density(x) - exact / integrate.trapezoid(exact, x)), x) / 2 < 1e-4


@pytest.mark.parametrize(
    ("problem", "policy", "message"),
    [
        (WELLS, 1.00001, r"leaves the controls at x = .*1\.00001"),
        (STEERED, "-1.00001*tanh(9*x)", "leaves the controls at x = "),
        (STEERED.replace(controls=femhjb.Actions([0, 1])), 0.5, "leaves the controls"),
        (REGULATOR, "log(x)", "not finite at x = "),
        (REGULATOR, "t*x", "no horizon"),
        (REGULATOR, ["x", "x"], "one function for u"),
        (REGULATOR, None, "policy must be"),
        ("x**2", 1, "evaluate takes"),
    ],
)
def test_bad_policies_are_refused(problem, policy, message):
    with pytest.raises(femhjb.InputError, match=message):
        femhjb.evaluate(problem, policy)


def test_solutions_that_do_not_fit_are_refused():
    brief = femhjb.solve(REGULATOR.replace(horizon=0.1), tol=1e-2)
    for problem, message in [
        (REGULATOR, "no horizon"),
        (REGULATOR.replace(horizon=1), "ends at t = 0.1"),
        (WELLS.replace(dim=2), "dim=1"),
    ]:
        with pytest.raises(femhjb.InputError, match=message):
            femhjb.evaluate(problem, brief)
