"""Jumps, pulses and fast forcing in time, as `solve`, `evaluate`, `evolve` and `simulate` meet them."""

import math

import numpy as np
import pytest
import skfem

import femhjb
from femhjb.fem.space import Space
from femhjb.mesh.geometry import Geometry
from femhjb.problems.events import find_events

ROOT_PI = math.sqrt(math.pi)


def passive(drift="-x", volatility=1, cost=0, **options):
    return femhjb.ControlProblem([drift], volatility, cost=cost, controls=femhjb.Actions([0]), **options)


def events(cost):
    space = Space(Geometry(skfem.MeshLine(np.linspace(-5, 5, 21))), 4)
    return find_events(passive(cost=cost, horizon=10), space, 1e-4)


@pytest.mark.parametrize(
    ("cost", "times"),
    [
        ("sin(t) + x^2*(3 < t < 3.0000001)", [3, 3.0000001]),
        ("heaviside(t - 5)", [5]),
        ("floor(t/3)", [3, 6, 9]),
        ("(abs(x - 1.1) < 0.001)*(t > 2)", [2]),
        (lambda x, t: x * (7.1 < t < 7.102), [7.1, 7.102]),
        ("x > t - 5", []),
        ("abs(t - 3) + x*cos(t)", []),
    ],
)
def test_jumps_are_found_to_rounding(cost, times):
    assert events(cost).jumps == pytest.approx(np.array([times, times]), abs=1e-14)


@pytest.mark.parametrize(
    "cost", ["x^2 + exp(-((t - 3)/1e-3)^2 - ((x - 1.1)/1e-3)^2)", "t + sech(1e3*(t - 3))"]
)
def test_steps_shrink_only_near_a_feature(cost):
    assert events(cost).longest(3) < 2e-3 < 0.1 < events(cost).longest(8)


@pytest.mark.parametrize(
    ("cost", "wanted"),
    [
        ("40*(100 < t < 100.025)", 1),
        ("exp(-((t - 237)/0.02)^2)", 0.02 * ROOT_PI),
        (lambda t: 1.0 if 100 < t < 101 else 0.0, 1),
        ("0 < t < 1", 1),
        ("max(0, 1 - abs(t - 50))", 1),
    ],
)
def test_a_brief_cost_is_paid(cost, wanted):
    assert femhjb.solve(passive(cost=cost, horizon=365)).value(0) == pytest.approx(wanted, abs=1e-4)


def test_the_value_is_right_on_both_sides_of_a_jump_and_after_saving(tmp_path):
    solution = femhjb.solve(passive(0, "sqrt(2)*(1 + (3 < t < 3.01))", terminal="x^2", horizon=5))
    solution.save(tmp_path / "jump.npz")
    for each in solution, femhjb.load(tmp_path / "jump.npz"):
        for t in 0, 2.999, 3, 3.004, 3.01, 3.011:
            wanted = 2 * (5 - t) + 6 * np.clip(3.01 - t, 0, 0.01)
            assert each.value(0, t=t) == pytest.approx(wanted, rel=1e-4)


def test_a_pulse_in_a_fixed_policy():
    problem = femhjb.ControlProblem(["u"], 1, cost=0, terminal="x", horizon=50, controls=(-9, 9))
    assert femhjb.evaluate(problem, "8*(20 < t < 20.125)").value(0) == pytest.approx(1, abs=1e-4)


def test_a_pulse_in_the_exit_value():
    """The value is the pulse times the density of the time of exit from (−1, 1)."""
    problem = passive(0, math.sqrt(2), exit_value="exp(-((t - 0.5)/0.01)^2)", horizon=20)
    k = np.arange(20)
    rates = (np.pi * (k + 0.5)) ** 2
    wanted = 0.01 * ROOT_PI * (2 * (-1) ** k * rates**0.5 * np.exp((0.005 * rates) ** 2 - 0.5 * rates)).sum()
    solution = femhjb.solve(problem, mesh=skfem.MeshLine(np.linspace(-1, 1, 9)))
    assert solution.value(0) == pytest.approx(wanted, abs=1e-4)


@pytest.mark.parametrize(
    ("push", "wanted"),
    [
        ("20*(30 < t < 30.05)", 20 * (math.exp(-0.95) - math.exp(-1))),
        ("20*exp(-((t - 30)/0.02)^2)", 0.4 * ROOT_PI * math.exp(1e-4 - 1)),
    ],
)
def test_a_brief_push_moves_densities_and_paths(push, wanted):
    solution = femhjb.solve(passive(f"{push} - x", 0.5, horizon=100))
    assert solution.evolve(0.0, [31])[0].expectation("x") == pytest.approx(wanted, abs=3e-4)
    for step in None, 0.1:
        ends = solution.simulate(0.0, 31, paths=5000, seed=0, step=step).states[-1]
        assert ends.mean() == pytest.approx(wanted, abs=0.015)


@pytest.mark.parametrize("step", [None, 0.01])
def test_paths_follow_a_forcing_and_pay_for_it(step):
    problem = passive("cos(2*pi*t) - x", 0.1, cost="cos(2*pi*t)^2 + 50*(3 < t < 3.02)", horizon=6)
    paths = femhjb.solve(problem, tol=1e-2).simulate(0.0, 6, paths=4000, seed=0, step=step)
    assert paths.states[-1].mean() == pytest.approx(1 / (1 + 4 * math.pi**2), abs=4e-3)
    assert paths.payoff.mean() == pytest.approx(4, rel=3e-3)


def test_paths_feel_a_moving_pulse():
    """At rest but for the pulse, a path is carried by ∫ b/(c − b) dz while it passes at the speed c."""
    solution = femhjb.solve(passive("exp(-((x - 10*(t - 3))/0.2)^2)", 0.001, horizon=10), radius=3)
    wanted = 0.2 * ROOT_PI * sum(0.1**n / math.sqrt(n) for n in range(1, 9))
    assert solution.simulate(0.5, 10, paths=100, seed=0).states[-1].mean() == pytest.approx(
        0.5 + wanted, abs=1e-3
    )
